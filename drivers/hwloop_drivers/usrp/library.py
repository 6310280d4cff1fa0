"""Importing UHD safely, and turning its exceptions into sentences."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.errors import RunError

_INSTALL = 'Use a conda environment with `conda install -c conda-forge uhd=4.10 "numpy>=2"`, and install hwloop in it.'


def load_uhd() -> Any:
    """The `uhd` module, if it can stream in this process."""
    # UHD would print a banner, and a letter for each fault, across our output. Its warnings still show.
    os.environ.setdefault("UHD_LOG_CONSOLE_LEVEL", "warning")
    os.environ.setdefault("UHD_LOG_FASTPATH_DISABLE", "1")
    try:
        with redirect_stderr(io.StringIO()) as printed:
            uhd: Any = import_module("uhd")
            if not hasattr(uhd, "usrp"):
                import_module("uhd.libpyuhd")  # From 4.10 the package hides why its extension did not load.
                raise ImportError("it has no uhd.usrp")
    except ImportError as error:
        if error.name == "uhd":
            raise RunError(f"The usrp driver needs UHD, which this Python does not have. {_INSTALL}") from None
        if "GLIBCXX" in str(error):
            raise RunError(
                "UHD cannot load, because an older C++ library was loaded first, as pip's torch does. Put "
                "`import uhd` before `import torch`, or take torch from conda-forge (pytorch-cpu or pytorch-gpu)."
            ) from None
        raise RunError(f"UHD is installed but cannot load ({one_line(error)}). {_INSTALL}") from None

    # A UHD built for NumPy 1 prints a traceback, imports all the same, and crashes in its first send.
    if "_ARRAY_API" in printed.getvalue() or _built_for_numpy_1(uhd):
        raise RunError(f"This UHD was built for NumPy 1, and would crash with NumPy {np.__version__}. {_INSTALL}")
    return uhd


def _built_for_numpy_1(uhd: Any) -> bool:
    """For a UHD that was imported earlier. NumPy's headers compile in the name of the module that holds its C API."""
    path = getattr(getattr(uhd, "libpyuhd", None), "__file__", None)
    code = Path(path).read_bytes() if path else b""
    return b"numpy.core._multiarray_umath" in code and b"numpy._core" not in code


@contextmanager
def uhd_errors(doing: str) -> Iterator[None]:
    """The bindings raise `RuntimeError` for everything."""
    try:
        yield
    except RuntimeError as error:
        raise RunError(f"UHD failed while {doing}: {one_line(error)}. Check the USRP's power and its cable.") from error


def one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")
