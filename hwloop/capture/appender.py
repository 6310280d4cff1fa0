"""Adding rows to a checksummed HDF5 dataset, as fast as a radio delivers them.

HDF5 spends about 0.2 ms on any write, so small ones are gathered. It also copies each chunk twice and checksums it a
word at a time, so whole chunks are handed over ready to store.
"""

import math
from typing import Any

import numpy as np

from hwloop.arrays import Array, split_pieces
from hwloop.jit import kernel

_MODULUS = 65535


class Appender:
    """For a dataset that is chunked along its first axis alone, with Fletcher's checksum as its only filter."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._dtype, self._chunk = dataset, dataset.dtype, dataset.chunks
        self._written = self._given = len(dataset)
        self._waiting: list[Array] = []

    def add(self, rows: Array) -> None:
        """They are written when they fill a chunk, or by `flush`."""
        self._waiting.append(rows)
        self._given += len(rows)
        self._write_up_to(self._given - self._given % self._chunk[0])

    def flush(self) -> None:
        self._write_up_to(self._given)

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
