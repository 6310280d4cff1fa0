"""Adding rows to a checksummed HDF5 dataset, as fast as a radio delivers them.

HDF5 spends about 0.2 ms on any write, so small ones are gathered. It also copies each chunk twice and checksums it a
word at a time, so whole chunks are handed over ready to store.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hwloop.arrays import Array, split_pieces
from hwloop.jit import kernel
from hwloop.phy.variation import FACTORS

_MODULUS = 65535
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
    """For a dataset that is chunked along its first axis alone, with Fletcher's checksum as its only filter."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._dtype, self._chunk = dataset, dataset.dtype, dataset.chunks
        self._written = self._given = len(dataset)
        self._waiting: list[Array] = []

    def __len__(self) -> int:
        return self._given

    def add(self, rows: Array) -> None:
        """They are written when they fill a chunk, or by `flush`."""
        self._waiting.append(rows)
        self._given += len(rows)
        self._write_up_to(self._given - self._given % self._chunk[0])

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
        while (first := self._written) < end:
            count = min(end - first, self._chunk[0] - first % self._chunk[0])
            pieces, self._waiting = split_pieces(self._waiting, count)
            if count == self._chunk[0]:
                place = (first,) + (0,) * (len(self._chunk) - 1)
                self._dataset.id.write_direct_chunk(place, self._stored_bytes(pieces))
            else:
                self._dataset[first : first + count] = np.concatenate(pieces)
            self._written += count

    def _stored_bytes(self, pieces: list[Array]) -> Array:
        """A whole chunk as HDF5's Fletcher-32 filter would leave it."""
        size = math.prod(self._chunk) * self._dtype.itemsize
        stored = np.empty(size + 4, np.uint8)
        np.concatenate(pieces, out=stored[:size].view(self._dtype).reshape(self._chunk))
        stored[size] = 0  # It completes the last word of an odd size.
        stored[size:].view("<u2")[:] = _fletcher_sums(stored[: size + size % 2].view("<u2"))
        return stored


@kernel
def _fletcher_sums(words: Array) -> tuple[int, int]:
    """The sum of the words with their bytes swapped, and the sum of its running totals, in ones' complement."""
    total = running = 0
    for first in range(0, len(words), 2**15):
        block = words[first : first + 2**15]
        plain = weighted = 0
        for index in range(len(block)):
            plain += block[index]
            weighted += (len(block) - index) * block[index]
        running = (running + total % _MODULUS * len(block) + weighted) % _MODULUS
        total += plain
    if total == 0:
        return 0, 0
    # Swapping a word's bytes multiplies it by 256, and ones' complement writes a zero remainder as 65535.
    return (256 * total - 1) % _MODULUS + 1, (256 * running - 1) % _MODULUS + 1
