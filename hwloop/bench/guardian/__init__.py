"""The guardian: a process of its own, which switches the bench off if the run vanishes or is suspended.

This is the run's side of it, and `__main__` is the guardian's. They exchange lines of text:

| The run says | The guardian |
|---|---|
| Its process and its devices, as JSON | Loads the drivers, takes its locks, and says `ready`, or `failed WHY` |
| `current AMPS`, before it sets one | Will never command more |
| `ping COUNT` | Says `pong COUNT`. If it has begun to switch off, it has said `taken` instead |
| `done` | Ends |
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from hwloop.bench.config import Bench
from hwloop.bench.locks import LONGEST_TAKEOVER_S
from hwloop.errors import RunError

_STARTING_S = 120.0
_ANSWERING_S = 10.0
_HURRIED_S = 0.5
"""The wait for an answer when there is an output to switch off."""
_ENDED = "ended"
_LAUNCHER = "import subprocess as p, sys; p.Popen(sys.argv[1:], stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr)"
"""It ends at once, so the guardian is no child of the run. Editors and notebooks kill a process with its children."""


class Guardian:
    """It is ready when it has been made. It acts unless it is dismissed."""

    def __init__(self, bench: Bench, roles: Sequence[str]) -> None:
        self._process = _launch()
        self._heard: SimpleQueue[str] = SimpleQueue()
        self._pings = 0
        self._has_taken_over = False
        self._has_ended = False
        threading.Thread(target=self._listen, name="hwloop-guardian", daemon=True).start()
        try:
            tables = {role: bench.devices[role].model_dump(mode="json", exclude_none=True) for role in roles}
            limits = bench.limits.model_dump(exclude_none=True)
            self._say(json.dumps({"process": os.getpid(), "bench": tables | {"limits": limits}}))
            answer = self._await(("ready", "failed"), _STARTING_S)
            if answer != "ready":
                why = answer.partition(" ")[2] or "It did not answer."
                raise RunError(
                    "Nothing is switched on, because the process that would switch it off after a crash did not "
                    f"start. {why}"
                )
        except BaseException:
            self.dismiss()
            raise

    def note_current(self, current_a: float) -> None:
        self._say(f"current {current_a!r}")

    def problem(self, wait_s: float = _ANSWERING_S) -> str:
        """Why the run must stop, or nothing if the guardian is watching."""
        self._pings += 1
        self._say(f"ping {self._pings}")
        if self._await((f"pong {self._pings}", "taken"), wait_s).startswith("pong"):
            return ""
        if self._has_taken_over:
            return "The run was suspended, so it was stopped and its outputs were switched off."
        return "The process that would switch the outputs off after a crash has been ended, so the run stops too."

    def await_takeover(self) -> None:
        """If the guardian is switching off, let it finish."""
        if self.problem(_HURRIED_S) and self._has_taken_over:
            self._await((), LONGEST_TAKEOVER_S)

    def dismiss(self) -> None:
        assert self._process.stdin is not None
        if not self._process.stdin.closed:
            self._say("done")
            self._process.stdin.close()
            self._await((), _ANSWERING_S)
            self._process.wait()

    def _say(self, line: str) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def _await(self, beginnings: tuple[str, ...], seconds: float) -> str:
        """The next line that begins so, or nothing if none comes. Time that this process spent suspended is free."""
        while not self._has_ended and seconds > 0:
            try:
                line = self._heard.get(timeout=min(seconds, _HURRIED_S))
            except Empty:
                seconds -= _HURRIED_S
                continue
            self._has_ended = line == _ENDED
            self._has_taken_over |= line == "taken"
            if line.startswith(beginnings):
                return line
        return ""

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._heard.put(line.decode(errors="replace").strip())
        self._heard.put(_ENDED)


def _launch() -> "subprocess.Popen[bytes]":
    """Outside the run's process group, terminal and, where Windows allows it, job. It finds the same drivers."""
    command = [sys.executable, "-I", "-S", "-c", _LAUNCHER, sys.executable, "-P", "-m", __name__]
    paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}

    def start(flags: int) -> "subprocess.Popen[bytes]":
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, 0, stdin=pipe, stdout=pipe, env=environment, start_new_session=True, creationflags=flags
        )

    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with suppress(PermissionError):
            return start(flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    return start(flags)
