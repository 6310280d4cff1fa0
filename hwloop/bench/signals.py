"""Ctrl-C, SIGTERM and a closed terminal stop a run once, and never cut its clean-up short."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_DEAF_S = 10.0
_CTRL_CLOSE_EVENT = 2

console_closed = threading.Event()
"""Set when the console window has been closed on Windows, which ends the process 5 s later."""


@contextmanager
def _handled(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # Under nohup a hang-up is meant to be ignored.
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


class _Interrupt:
    """Python drops an exception that lands in a finaliser, so a run that carries on listens again after a while."""

    def __init__(self) -> None:
        self._raised_at = -math.inf

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() - self._raised_at > _DEAF_S and not isinstance(sys.exception(), KeyboardInterrupt):
            self._raised_at = time.monotonic()
            raise KeyboardInterrupt


@contextmanager
def _outliving_the_console() -> Iterator[None]:
    """Windows announces a closed console on a new thread, and ends the process as soon as that thread returns."""
    ended = threading.Event()

    def on_event(event: int) -> bool:
        if event < _CTRL_CLOSE_EVENT:  # Ctrl-C and Ctrl-Break go on to become signals.
            return False
        console_closed.set()
        signal.raise_signal(signal.SIGINT)
        return ended.wait()

    with ExitStack() as stack:
        if sys.platform == "win32" and threading.current_thread() is threading.main_thread():
            import ctypes

            handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(on_event)
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
            stack.callback(ctypes.windll.kernel32.SetConsoleCtrlHandler, handler, False)
            stack.callback(ended.set)
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal raises `KeyboardInterrupt`, so that the stack unwinds. Those that follow it are ignored."""
    if isinstance(signal.getsignal(signal.SIGTERM), _Interrupt):  # An outer block does it already.
        yield
    else:
        with _handled(_Interrupt()), _outliving_the_console():
            yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block has ended."""
    arrived: list[int] = []
    with _handled(lambda number, frame: arrived.append(number)):
        yield
    if arrived:
        signal.raise_signal(arrived[0])
