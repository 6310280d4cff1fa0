"""Compilation of the loops that NumPy cannot vectorise."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"cache": True, "fastmath": True, "nogil": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. The result releases the GIL and does no bounds checking.

    In a hot loop, index with `np.uint64`: a signed index is tested for wrapping around, which stops vectorising, and
    a slice costs about 10 ns.
    """
    return cast("Function", numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part of a kernel that runs too often to afford a call. It counts no references, so it cannot make arrays."""
    return cast("Function", numba.njit(**_OPTIONS, forceinline=True, _nrt=False)(function))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, compiling: Any) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__module__.startswith("hwloop"):
            self.said = True
            logging.getLogger("hwloop").info(
                "Compiling a part of hwloop that is new to this computer. It takes some seconds, once."
            )

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
