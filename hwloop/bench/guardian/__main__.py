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

from hwloop.bench.config import Bench
from hwloop.bench.guardian import RETRYING_S
from hwloop.bench.loading import bench_from_table
from hwloop.bench.locks import guarding
from hwloop.bench.off import Output, switch_off_one
from hwloop.bench.outputs import read_outputs
from hwloop.errors import HwloopError, RunError

_POLL_S = 0.1
_SUSPENDED_S = 1.0
"""A profiler may stop the run for a moment."""
_PAUSE_S = 1.0
_IGNORED = ("INT", "TERM", "HUP", "QUIT", "BREAK", "USR1", "USR2", "ALRM", "TSTP")
"""A signal that is sent to every hwloop process must not take the guardian with the run."""
_VANISHED = "ended without switching off"
_SUSPENDED = "was suspended"
_UNCONFIRMED = "could not confirm an output"


class _Watch:
    def __init__(self) -> None:
        # Its own copies of the pipes, so that a driver which prints can neither confuse the run nor fail.
        self._to_run = os.dup(1)
        self._from_run = io.FileIO(os.dup(0))
        _silence(1)
        self._heard: SimpleQueue[bytes] = SimpleQueue()
        self.orders = json.loads(self._from_run.readline())
        self.run = psutil.Process(self.orders["process"])
        self.commanded_a: float | None = None
        self.roles: list[str] = self.orders["roles"]
        """Those that may be on."""
        self.whole: Bench | None = None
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
            elif word == "unconfirmed":
                self.roles = value.split()
                return _UNCONFIRMED
            else:
                return None if word == "done" else _VANISHED

    def was_dismissed(self) -> bool:
        """By a run that has woken, and switched off."""
        with suppress(Empty):
            while self._heard.get_nowait().strip() != b"done":
                pass
            return True
        return False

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


def _silence(descriptor: int) -> None:
    with io.FileIO(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def _take_over(benches: dict[str, Bench], watch: _Watch, fate: str) -> list[Output]:
    watch.say("taken")
    results = []
    for role, bench in benches.items():
        results.append(switch_off_one(role, bench, watch.whole, watch.commanded_a))
        if fate == _SUSPENDED and not results[-1].off:
            # The run may hold the instrument's only connection. Once awake, it switches off by itself.
            with suppress(psutil.Error):
                watch.run.resume()
                return []
    return results


def _report(fate: str, results: list[Output]) -> None:
    states = [
        f"[{output.role}] is off now." if output.off else f"The [{output.role}] output may still be on: {output.detail}"
        for output in results
    ]
    with suppress(Exception):
        print(f"hwloop: the run {fate}.", *states, file=sys.stderr, flush=True)


def _keep_trying(benches: dict[str, Bench], watch: _Watch) -> None:
    """A network may come back. An instrument whose lock has been taken is a new run's, or has been switched off."""
    deadline = time.monotonic() + RETRYING_S
    while benches and time.monotonic() < deadline:
        time.sleep(_PAUSE_S)
        for role, bench in list(benches.items()):
            if watch.was_dismissed():
                return
            with suppress(RunError), guarding(bench.devices.values(), 0):
                if not switch_off_one(role, bench, watch.whole, watch.commanded_a).off:
                    continue
            del benches[role]


def main() -> None:
    for name in _IGNORED:
        if hasattr(signal, f"SIG{name}"):
            signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
    watch = _Watch()
    with ExitStack() as locks:
        try:
            table = watch.orders["bench"]
            outputs = read_outputs({name: table[name] for name in (*watch.roles, "limits")})
            with suppress(HwloopError):
                watch.whole = bench_from_table(table, "the run's bench")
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
        benches = {role: bench for role, bench in outputs.benches.items() if role in watch.roles}
        results = [] if fate == _UNCONFIRMED else _take_over(benches, watch, fate)
    watch.say("tried")
    if results:
        _report(fate, results)
    _silence(2)  # Whoever reads the run's errors is waiting for their end.
    confirmed = {output.role for output in results if output.off}
    _keep_trying({role: bench for role, bench in benches.items() if role not in confirmed}, watch)


if __name__ == "__main__":
    main()
