"""The guardian's own process. It touches no device unless the run goes without having dismissed it."""

import io
import json
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

import psutil

from hwloop.bench.locks import guarding
from hwloop.bench.off import Output, switch_off_one
from hwloop.bench.outputs import Outputs, read_outputs
from hwloop.errors import RunError

_POLL_S = 0.1
_SUSPENDED_S = 1.0
"""A profiler may stop the run for a moment."""
_ROUNDS = 3
"""An instrument that takes one connection may need a moment to let go of the run's."""
_IGNORED = ("INT", "TERM", "HUP", "QUIT", "BREAK", "USR1", "USR2", "ALRM", "TSTP")
"""A signal that is sent to every hwloop process must not take the guardian with the run."""
_VANISHED = "ended without switching off"
_SUSPENDED = "was suspended"


class _Watch:
    def __init__(self) -> None:
        # Its own copies of the pipes, so that a driver which prints can neither confuse the run nor fail.
        self._to_run = os.dup(1)
        self._from_run = io.FileIO(os.dup(0))
        with io.FileIO(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        self._heard: SimpleQueue[bytes] = SimpleQueue()
        self.orders = json.loads(self._from_run.readline())
        self.run = psutil.Process(self.orders["process"])
        self.commanded_a: float | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def say(self, line: str) -> None:
        with suppress(OSError):
            os.write(self._to_run, f"{line}\n".encode())

    def wait(self) -> str | None:
        """What became of the run, or None if it ended well."""
        running_at = time.monotonic()
        while True:
            try:
                word, _, value = self._heard.get(timeout=_POLL_S).decode().strip().partition(" ")
            except Empty:
                # A forked worker can keep the pipe open after the run has gone.
                if (status := self._status()) in (None, psutil.STATUS_ZOMBIE):
                    return _VANISHED
                if status not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                    running_at = time.monotonic()
                elif time.monotonic() - running_at > _SUSPENDED_S:
                    return _SUSPENDED
                continue
            running_at = time.monotonic()
            if word == "current":
                self.commanded_a = float(value)
            elif word == "ping":
                self.say(f"pong {value}")
            else:
                return None if word == "done" else _VANISHED

    def _status(self) -> str | None:
        with suppress(psutil.NoSuchProcess):
            if self.run.is_running():
                return str(self.run.status())
        return None

    def _listen(self) -> None:
        with suppress(OSError):
            for line in self._from_run:
                self._heard.put(line)
        self._heard.put(b"")


def _switch_off(outputs: Outputs, watch: _Watch, fate: str) -> list[Output]:
    results: dict[str, Output] = {}
    for _ in range(_ROUNDS):
        for role, bench in outputs.benches.items():
            if role in results and results[role].off:
                continue
            results[role] = switch_off_one(role, bench, watch.commanded_a)
            if fate == _SUSPENDED and not results[role].off:
                # The run still holds its connections. Once awake, it learns why, and switches off by itself.
                with suppress(psutil.Error):
                    watch.run.resume()
                    return []
        if all(output.off for output in results.values()):
            break
        time.sleep(1)
    return list(results.values())


def main() -> None:
    for name in _IGNORED:
        if hasattr(signal, f"SIG{name}"):
            signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
    watch = _Watch()
    with ExitStack() as locks:
        try:
            outputs = read_outputs(watch.orders["bench"])
            if outputs.unreadable:
                raise RunError(" ".join(outputs.unreadable.values()))
            configs = [config for bench in outputs.benches.values() for config in bench.devices.values()]
            locks.enter_context(guarding(configs))
        except Exception as error:
            watch.say(f"failed {' '.join(str(error).split())}")
            return
        watch.say("ready")
        if (fate := watch.wait()) is None:
            return
        watch.say("taken")
        results = _switch_off(outputs, watch, fate)
    states = [
        f"[{output.role}] is off now." if output.off else f"The [{output.role}] output may still be on: {output.detail}"
        for output in results
    ]
    with suppress(Exception):
        print(f"hwloop: the run {fate}.", *states, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
