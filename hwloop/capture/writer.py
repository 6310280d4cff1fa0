"""Writing a capture: in commits, on a thread of its own."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from hwloop.arrays import Array
from hwloop.bench.signals import uninterrupted
from hwloop.capture.appender import Appender, add_rows
from hwloop.capture.journal import JournalledFile
from hwloop.capture.opening import SELF_CONTAINED
from hwloop.capture.paths import CapturePaths
from hwloop.capture.schema import RECORDING, TEXT_ATTRIBUTES, text_checksum
from hwloop.errors import RunError
from hwloop.formats.hdf5 import open_hdf5

_CHUNK_BYTES = 2**18
_COMMIT_INTERVAL_S = 0.5
_QUEUE_LENGTH = 6
"""Batches that may wait for the disk. After that the caller waits, between bursts."""


class CaptureWriter:
    """Calls return at once and take effect in order. What one call gives is saved whole or not at all."""

    def __init__(self, paths: CapturePaths) -> None:
        self.paths = paths
        self.complete = False
        """Set this once everything is recorded."""
        self.worth_keeping = False
        """Whether an incomplete run may replace an older file."""
        self.saved = 0
        """The `progress` of the last call that a crash can no longer undo."""
        self._written = 0
        self._failed = False
        self._committed_at = time.monotonic()
        self._waiting: deque[Future[None]] = deque()
        self._thread = ThreadPoolExecutor(1, "hwloop-writer")
        self._bytes = JournalledFile(paths.partial, paths.journal)
        mode = "r+" if self._bytes.size else "w"
        # The 1.10 format checksums all metadata, and is the newest that MATLAB reads.
        self._file = open_hdf5(self._bytes, mode, libver=("v110", "v110"), locking=False, rdcc_nbytes=2 * _CHUNK_BYTES)
        self._file.attrs.modify(SELF_CONTAINED, True)
        self._group: Any = None
        self._appenders: dict[str, Appender] = {}

    def describe(self, **attributes: Any) -> None:
        """Set attributes of the root."""

        def write() -> None:
            self._file.require_group("points")
            _set_attributes(self._file, attributes)

        self._submit(write, commit=True)

    def begin_point(
        self, group: str, columns: Mapping[str, tuple[Array, int]], constellation: Array | None, **attributes: Any
    ) -> None:
        """Start a point afresh. `columns` gives each dataset's type and row shape (as an array) and its likely rows."""

        def write() -> None:
            self._flush_rows()
            self._file.pop(group, None)
            self._group, self._appenders = self._file.create_group(group), {}
            _set_attributes(self._group, attributes | {"status": RECORDING})
            if constellation is not None:
                self._group.create_dataset("constellation", data=constellation, fletcher32=True)
            for name, (example, expected) in columns.items():
                row, rows = example.shape[1:], _chunk_rows(name, example, max(expected, 1))
                dataset = self._group.create_dataset(
                    name, (0, *row), example.dtype, maxshape=(None, *row), chunks=(rows, *row), fletcher32=True
                )
                self._appenders[name] = Appender(dataset)

        self._submit(write)

    def continue_point(self, group: str, kept: Mapping[str, int], frame_rows: int, **attributes: Any) -> None:
        """Go on with a point, cut back to the rows in `kept` and to `frame_rows` rows in the other datasets."""

        def write() -> None:
            self._flush_rows()
            self._group, self._appenders = self._file[group], {}
            self._group.attrs.pop("problem", None)
            _set_attributes(self._group, attributes)
            for name, dataset in self._group.items():
                if name != "constellation":
                    dataset.resize(kept.get(name, frame_rows), axis=0)
                    self._appenders[name] = Appender(dataset)

        self._submit(write)

    def append(self, columns: Mapping[str, Array], progress: int | None = None, **attributes: Any) -> None:
        """Add rows to datasets of the current point, and set its attributes. Do not change the arrays afterwards."""

        def write() -> None:
            add_rows(self._group, self._appenders, columns)
            _set_attributes(self._group, attributes)
            self._written = self._written if progress is None else progress

        self._submit(write)

    def _submit(self, write: Callable[[], None], commit: bool = False) -> None:
        def work() -> None:
            if self._failed:
                return
            self._failed = True  # Until the step is whole: half of one must never be committed.
            write()
            if commit or self._bytes.error or time.monotonic() - self._committed_at > _COMMIT_INTERVAL_S:
                self._flush_rows()
                self._file.flush()
                self._commit()
            self._failed = False

        with uninterrupted():
            self._waiting.append(self._thread.submit(work))
        while self._waiting and (self._waiting[0].done() or len(self._waiting) > _QUEUE_LENGTH):
            self._waiting[0].result()
            self._waiting.popleft()

    def _flush_rows(self) -> None:
        for appender in self._appenders.values():
            appender.flush()

    def _commit(self) -> None:
        try:
            self._bytes.commit()
        except OSError as error:
            raise RunError(f"Cannot write {self.paths.partial}: {error.strerror}.") from error
        self.saved, self._committed_at = self._written, time.monotonic()

    def close(self) -> bool:
        """Save what has been given. Returns whether all of it was saved."""
        self._thread.shutdown()
        with self._bytes:
            with self._file:
                self._flush_rows()
                self._file.attrs["complete"] = self.complete
            for waiting in self._waiting:
                waiting.result()
            if self._failed:
                return False
            self._commit()
            self._bytes.settle()
        self.paths.journal.unlink(missing_ok=True)
        return True


def _chunk_rows(name: str, example: Array, expected_rows: int) -> int:
    """Equal chunks, so that a point of the expected size leaves none half empty."""
    chunk_bytes = _CHUNK_BYTES if name.startswith("rx_") else _CHUNK_BYTES // 8
    most_rows = max(1, chunk_bytes // (example.itemsize * math.prod(example.shape[1:])))
    return math.ceil(expected_rows / math.ceil(expected_rows / most_rows))


def _set_attributes(group: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        group.attrs.modify(name, value)
    if not attributes.keys().isdisjoint(TEXT_ATTRIBUTES):
        group.attrs.modify("text_crc32", text_checksum(group.attrs))


def as_json(value: object) -> str:
    return json.dumps(value, default=str)
