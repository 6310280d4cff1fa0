"""Closing a bench that was opened outside the main thread, where no signal reaches it, once nobody is left to."""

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
    opener = threading.current_thread()
    main = threading.main_thread()
    ended = threading.Event()

    def watch() -> None:
        used_at = time.monotonic()
        user = gate.last_user
        while not ended.wait(_POLL_S):
            if opener.is_alive() or user.is_alive() or user is not gate.last_user:
                used_at = time.monotonic()
                user = gate.last_user
            if _is_interrupted(main):
                reason = "the program was interrupted"
            elif not main.is_alive():
                reason = "the program's main thread has ended. Join the thread that runs the bench"
            elif time.monotonic() - used_at > _HANDOVER_S:
                reason = "the thread that opened it ended without closing it"
            else:
                continue
            gate.close(f"The bench was switched off, because {reason}.")
            shut_down()
            return

    if opener is not main:
        threading.Thread(target=watch, name="hwloop-watcher", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _is_interrupted(thread: threading.Thread) -> bool:
    """Whether it is handling Ctrl-C, as it is while a `with` or a `finally` waits for the run's thread."""
    handled = sys._current_exceptions().get(thread.ident or 0)
    # Before Python 3.12, it is a type, an exception and a traceback.
    return isinstance(handled[1] if isinstance(handled, tuple) else handled, KeyboardInterrupt)
