"""Adding rows to a checksummed HDF5 dataset, as fast as a radio delivers them.

HDF5 spends about 0.2 ms on any write, so small ones are gathered. It also copies each chunk twice and checksums it a
word at a time, so whole chunks are handed over ready to store.
"""

from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel

_GATHER_BYTES = 2**20
_MODULUS = 65535


class Appender:
    """For a dataset that is chunked along its first axis alone, with Fletcher's checksum as its only filter."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._waiting: list[Array] = []
        self._waiting_bytes = 0

    def add(self, rows: Array) -> None:
        """They are in the dataset after `flush` at the latest."""
        if len(rows):
            self._waiting.append(rows)
            self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= _GATHER_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        dataset, waiting = self._dataset, self._waiting
        rows = np.ascontiguousarray(waiting[0] if len(waiting) == 1 else np.concatenate(waiting), dataset.dtype)
        self._waiting, self._waiting_bytes = [], 0
        start, size = len(dataset), dataset.chunks[0]
        dataset.resize(start + len(rows), axis=0)

        head = min(-start % size, len(rows))
        tail = len(rows) - (len(rows) - head) % size
        if head:
            dataset[start : start + head] = rows[:head]
        for first in range(head, tail, size):
            place = (start + first,) + (0,) * (rows.ndim - 1)
            dataset.id.write_direct_chunk(place, _with_checksum(rows[first : first + size]))
        if tail < len(rows):
            dataset[start + tail :] = rows[tail:]


def _with_checksum(chunk: Array) -> Array:
    """The bytes that HDF5's Fletcher-32 filter would store."""
    size = chunk.nbytes
    stored = np.zeros(size + 4, np.uint8)
    stored[:size] = chunk.reshape(-1).view(np.uint8)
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
            weighted += np.uint32(len(block) - index) * np.uint32(block[index])
        running = (running + total % _MODULUS * len(block) + weighted) % _MODULUS
        total += plain
    if total == 0:
        return 0, 0
    # Swapping a word's bytes multiplies it by 256, and ones' complement writes a zero remainder as 65535.
    return (256 * total - 1) % _MODULUS + 1, (256 * running - 1) % _MODULUS + 1
