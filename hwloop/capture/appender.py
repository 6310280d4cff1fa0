"""Adding rows to a capture's datasets. HDF5 spends about 0.2 ms on any write, so small ones are gathered."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hwloop.arrays import Array, split_pieces
from hwloop.phy.variation import FACTORS

_FACTOR_CHUNK_BYTES = 2**13


def add_rows(group: Any, appenders: dict[str, "Appender"], columns: Mapping[str, Array]) -> None:
    """Add rows to a point's datasets.

    A factor of `Variation` is 1 in the frames that come without it. Its dataset is made when it is first needed, and
    takes no room for such frames.
    """
    for name, rows in columns.items():
        if name not in FACTORS:
            appenders[name].add(rows)
    if "frame_number" not in columns:
        return
    frames = len(appenders["frame_number"])
    for name in FACTORS:
        if name in columns and name not in appenders:
            appenders[name] = Appender(_new_factor(group, name, columns[name]))
        if name in columns:
            _add_factors(appenders[name], columns[name], frames - len(columns[name]))
        if name in appenders:
            appenders[name].skip_to(frames)


def _new_factor(group: Any, name: str, example: Array) -> Any:
    row = example.shape[1:]
    chunk_rows = max(1, _FACTOR_CHUNK_BYTES // (example.itemsize * math.prod(row)))
    return group.create_dataset(
        name,
        (0, *row),
        example.dtype,
        maxshape=(None, *row),
        chunks=(chunk_rows, *row),
        fletcher32=True,
        fillvalue=example.dtype.type(1),
    )


def _add_factors(appender: "Appender", rows: Array, first: int) -> None:
    """Write the runs of `rows` that are not all 1, the first row's place being `first`."""
    varied = (rows != 1).any(axis=tuple(range(1, rows.ndim)))
    for start, stop in np.flatnonzero(np.diff(varied, prepend=False, append=False)).reshape(-1, 2).tolist():
        appender.skip_to(first + start)
        appender.add(rows[start:stop])


class Appender:
    """For a dataset that is chunked along its first axis alone."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._chunk_rows = dataset.chunks[0]
        self._written = self._given = len(dataset)
        self._waiting: list[Array] = []

    def __len__(self) -> int:
        return self._given

    def add(self, rows: Array) -> None:
        """They are written when they fill a chunk, or by `flush`."""
        self._waiting.append(rows)
        self._given += len(rows)
        self._write_up_to(self._given - self._given % self._chunk_rows)

    def flush(self) -> None:
        self._write_up_to(self._given)

    def skip_to(self, length: int) -> None:
        """Leave the rows up to there unwritten, so that they read as the dataset's fill value."""
        if length > self._given:
            self.flush()
            self._dataset.resize(length, axis=0)
            self._written = self._given = length

    def _write_up_to(self, end: int) -> None:
        if end > self._written:
            self._dataset.resize(end, axis=0)
            pieces, self._waiting = split_pieces(self._waiting, end - self._written)
            self._dataset[self._written : end] = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            self._written = end
