"""The guardian: a process of its own, which switches the bench off if the run vanishes or is suspended.

This is the run's side of it, and `__main__` is the guardian's. They exchange lines of text:

| The run says | The guardian |
|---|---|
| Its process and its bench, as JSON | Loads the drivers, takes its locks, and says `ready`, or `failed WHY` |
| `current AMPS`, before it sets one | Will never command more |
| `ping COUNT` | Says `pong COUNT` |
| `done` | Ends |
| `unconfirmed ROLES` | Keeps trying to switch those off |

If the run is suspended, the guardian says `taken` before it switches off, and `tried` afterwards.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from hwloop.bench.config import Bench
from hwloop.bench.locks import LONGEST_TAKEOVER_S
from hwloop.errors import RunError

RETRYING_S = 120.0
"""How long the guardian keeps trying an output that it could not confirm."""
_STARTING_S = 60 + LONGEST_TAKEOVER_S
_ANSWERING_S = 10.0
_HURRIED_S = 0.5
"""The wait for an answer when there is an output to switch off."""
_SUSPENDED = "The run was suspended, so it was stopped and its outputs were switched off."
_LOST = "The process that would switch the outputs off after a crash has been ended, so the run stops too."
_LAUNCHER = "import subprocess as p, sys; p.Popen(sys.argv[1:], stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr)"
"""It ends at once, so the guardian is no child of the run. Editors and notebooks kill a process with its children."""


class Guardian:
    """It is ready when it has been made. It acts unless it is dismissed."""

    def __init__(self, bench: Bench, roles: Sequence[str]) -> None:
        self._process = _launch()
        self._heard: dict[str, str] = {}
        """By its first word, the rest of the latest such line. `ended` stands for the end of them."""
        self._news = threading.Condition()
        self._pings = 0
        threading.Thread(target=self._listen, name="hwloop-guardian", daemon=True).start()
        try:
            table = bench.model_dump(mode="json", exclude_none=True, exclude={"channel", "sweep"})
            self._say(json.dumps({"process": os.getpid(), "roles": list(roles), "bench": table}))
            if not self._await(lambda: "ready" in self._heard, _STARTING_S):
                raise RunError(
                    "Nothing is switched on, because the process that would switch it off after a crash did not "
                    f"start. {self._heard.get('failed', f'It runs in {sys.executable}, and did not answer.')}"
                )
        except BaseException:
            self.dismiss()
            raise

    def note_current(self, current_a: float) -> None:
        self._say(f"current {current_a!r}")

    @property
    def problem(self) -> str:
        """Why the run must stop, as far as is known."""
        if "taken" in self._heard:
            return _SUSPENDED
        return _LOST if "ended" in self._heard else ""

    def ask_problem(self, wait_s: float = _ANSWERING_S) -> str:
        """Why the run must stop, or nothing if the guardian is watching at this moment."""
        self._pings += 1
        self._say(f"ping {self._pings}")
        answered = self._await(lambda: self._heard.get("pong") == str(self._pings) or "taken" in self._heard, wait_s)
        return self.problem or ("" if answered else _LOST)

    def await_takeover(self) -> None:
        """If the guardian is switching off, let it finish."""
        if self.ask_problem(_HURRIED_S) == _SUSPENDED:
            self._await(lambda: "tried" in self._heard, LONGEST_TAKEOVER_S)

    def dismiss(self) -> None:
        """Every output is off."""
        if self._part_with("done"):
            self._await(lambda: False, _ANSWERING_S)

    def hand_over(self, roles: Sequence[str]) -> None:
        """Those outputs may still be on."""
        self._part_with(f"unconfirmed {' '.join(roles)}")

    def _part_with(self, line: str) -> bool:
        """Returns whether it had not been done already."""
        assert self._process.stdin is not None
        if self._process.stdin.closed:
            return False
        self._say(line)
        self._process.stdin.close()
        self._process.wait()
        return True

    def _say(self, line: str) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def _await(self, condition: Callable[[], bool], seconds: float) -> bool:
        """It gives up if the guardian ends. The waits are short, so that time spent suspended hardly counts."""
        with self._news:
            for _ in range(round(seconds / _HURRIED_S)):
                if self._news.wait_for(lambda: condition() or "ended" in self._heard, _HURRIED_S):
                    break
            return condition()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in chain(lines, [b"ended"]):
                word, _, rest = line.decode(errors="replace").strip().partition(" ")
                with self._news:
                    self._heard[word] = rest
                    self._news.notify_all()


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
