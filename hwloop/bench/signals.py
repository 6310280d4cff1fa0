"""Ctrl-C, SIGTERM and a closed terminal stop a run once, and never cut its clean-up short."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_DEAF_S = 10.0


@contextmanager
def _handled(
    handler: Callable[[int, FrameType | None], None], numbers: Sequence[signal.Signals] = _SIGNALS
) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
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
def interruptible() -> Iterator[None]:
    """The first signal raises `KeyboardInterrupt`, so that the stack unwinds. Those that follow it are ignored."""
    if isinstance(signal.getsignal(signal.SIGTERM), _Interrupt):  # An outer block does it already.
        yield
    else:
        with _handled(_Interrupt()):
            yield


@contextmanager
def never_suspended() -> Iterator[None]:
    """Ctrl-Z acts as Ctrl-C, since a suspended run would leave its LED on and unwatched."""
    numbers = [signal.SIGTSTP] if hasattr(signal, "SIGTSTP") else []
    with _handled(lambda number, frame: signal.raise_signal(signal.SIGINT), numbers):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block has ended."""
    arrived: list[int] = []
    with _handled(lambda number, frame: arrived.append(number)):
        yield
    if arrived:
        signal.raise_signal(arrived[0])
