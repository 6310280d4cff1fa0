"""An unfinished training, kept as `MODEL.partial` beside the model that it will become."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from hwloop.bench.changes import describe_changes
from hwloop.errors import InputError
from hwloop.files import require_new
from hwloop.inputs import file_path, reading_own_output, require_not_input
from hwloop.modelfile import ModelFile, read_model, write_model

UNFINISHED = "checkpoint"
"""The kind of the `.partial` file."""
_EVERY_S = 2.0
_MOST_TIME_SHARE = 0.05


def checkpoint_path(out: Path) -> Path:
    return Path(f"{out}.partial")


class Checkpoint:
    """Applies `--resume` and `--force` to `out`, and refuses at once what would overwrite earlier work."""

    def __init__(self, out: str | Path, *, resume: bool, force: bool) -> None:
        self.out = file_path(out)
        self.path = checkpoint_path(self.out)
        require_not_input(self.out)
        require_not_input(self.path)
        self._force, self._due = force or resume, 0.0
        self._source = self.path if self.path.exists() or force else self.out
        with reading_own_output():
            self.earlier = read_model(self._source) if resume and self._source.exists() else None
            """What `resume` goes on from: the checkpoint, else the finished model, else nothing."""
        if self.path.exists() and not self._force:
            raise InputError(f"{self.path} is an interrupted run. Continue it with --resume, or restart with --force.")
        if not self.is_finished:
            require_new(out, self._force)

    @property
    def is_finished(self) -> bool:
        """Whether `earlier` is the finished model, so that nothing is left to do."""
        return self.earlier is not None and self._source == self.out

    def require_same(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Refuse to resume unless the settings that `earlier` holds are this run's."""
        if changes := describe_changes(before, now):
            raise InputError(
                f"{self._source} was begun with other settings: {changes}. "
                "Resume with the same ones, or give --force in place of --resume to start again."
            )

    def save(self, state: ModelFile) -> None:
        write_model(replace(state, kind=UNFINISHED), self.path, force=True)

    def save_if_due(self, state: Callable[[], ModelFile]) -> None:
        """At the first call, then every 2 s, or more seldom if saving is slow."""
        if (started := time.monotonic()) >= self._due:
            self.save(state())
            self._due = started + max(_EVERY_S, (time.monotonic() - started) / _MOST_TIME_SHARE)

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Whatever stops the block says how to go on."""
        try:
            yield
        except BaseException as error:
            if self.path.exists():
                error.add_note(f"The same command with --resume continues the training from {self.path}.")
            raise

    def finish(self, model: ModelFile) -> None:
        write_model(model, self.out, self._force)
        self.path.unlink(missing_ok=True)
