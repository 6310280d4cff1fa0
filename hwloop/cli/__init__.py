"""The `hwloop` command. Each module parses, calls one public function and prints.

Modules here import the rest of hwloop inside their commands, so that `--help` stays quick.
"""

import atexit
import gc
import io
import os
import sys
from importlib import import_module

from hwloop.cli.app import app

__all__ = ["app", "main"]

# Importing a module registers its commands, and `--help` lists them in this order.
_MODULES = "benches", "hardware", "capture", "exchange", "receivers", "mapper", "ber", "twin", "report", "reproduce"
for _name in _MODULES:
    import_module(f"{__name__}.{_name}")


def main() -> None:
    # hwloop's matrices are small: more BLAS threads only spin, from the moment that NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Walking the objects of numba and torch, while they load and again at exit, takes a fifth of a short command.
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page may lack a letter of the user's notes.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="hwloop")
