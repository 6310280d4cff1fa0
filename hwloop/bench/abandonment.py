"""Closing an open bench from a thread of its own, when the code that opened it cannot be counted on to."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hwloop.bench.gate import Gate

_POLL_S = 0.1
_HANDOVER_S = 2.0
"""How long a bench may wait for another thread to take it up, after those that used it have ended."""


@contextmanager
def closing_if_abandoned(gate: Gate, shut_down: Callable[[], None]) -> Iterator[None]:
    """It closes the bench if the guardian is lost, or if a bench that no signal can reach is left behind."""
    threads = _Threads(gate) if threading.current_thread() is not threading.main_thread() else None
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_S):
            if problem := (gate.guardian and gate.guardian.problem) or (threads and threads.problem()):
                gate.close(problem)
                shut_down()
                return

    threading.Thread(target=watch, name="hwloop-watcher", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


class _Threads:
    """Made in the thread that opens the bench."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._opener = self._user = threading.current_thread()
        self._used_at = time.monotonic()
        self._old_error = getattr(sys, "last_value", None)

    def problem(self) -> str:
        if self._opener.is_alive() or self._user.is_alive() or self._user is not self._gate.last_user:
            self._used_at = time.monotonic()
            self._user = self._gate.last_user
        if self._was_interrupted():
            return "The bench was switched off, because the program was interrupted."
        if not threading.main_thread().is_alive():
            return "The bench was switched off, because the main thread has ended. Join the thread that runs the bench."
        if time.monotonic() - self._used_at > _HANDOVER_S:
            return "The bench was switched off, because the thread that opened it ended without closing it."
        return ""

    def _was_interrupted(self) -> bool:
        """Ctrl-C has reached a prompt or a notebook, or is being handled, as it is while a pool waits for the run."""
        uncaught = getattr(sys, "last_value", None)
        handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
        if isinstance(handled, tuple):  # Before Python 3.12, it is a type, an exception and a traceback.
            handled = handled[1]
        return any(
            isinstance(error, KeyboardInterrupt) and error is not self._old_error for error in (uncaught, handled)
        )
