"""What a frame holds, as a function of its identity: (seed, sweep point, frame number).

Stored captures depend on every detail here, so none of it may change within a format version.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.phy.constellation import qam

MAX_FRAMES = 2**24
"""The header has 24 bits for the frame number."""
MAX_SEED = 2**63 - 1
"""The largest integer that TOML holds."""

_PAYLOAD, _PILOTS, _FIXED = range(3)


def require_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"--seed {seed}: must be from 0 to {MAX_SEED}.")


@dataclass(frozen=True)
class Stream:
    """The frames of one sweep point of one run."""

    seed: int
    point: int = 0

    def labels(self, numbers: Array, count: int, bits: int) -> Array:
        """The first `count` payload labels of each frame, uint8 `(frames, count)`."""
        labels: Array = self._bytes(_PAYLOAD, numbers, count) & np.uint8(2**bits - 1)
        return labels

    def pilots(self, numbers: Array, count: int) -> tuple[Array, Array]:
        """Each frame's 32-bit checksum `(frames,)` and its QPSK pilots `(frames, count)`."""
        drawn = self._bytes(_PILOTS, numbers, 4 + count)
        return drawn[:, :4].copy().view("<u4")[:, 0].astype(np.int64), qam(2).take(drawn[:, 4:] & 3)

    def _bytes(self, purpose: int, numbers: Array, count: int) -> Array:
        """Philox 4x64-10 output as little-endian bytes: key (seed, point), counter (1.., frame number, purpose, 0)."""
        generator = np.random.Philox(key=np.array([self.seed, self.point], np.uint64))
        state: Any = generator.state
        # NumPy reads plain lists several times faster than its own arrays.
        state["state"], state["buffer"] = {"counter": [0, 0, purpose, 0], "key": [self.seed, self.point]}, [0] * 4
        words = np.empty((len(numbers), -(-count // 8)), "<u8")
        for row, number in zip(words, numbers.tolist(), strict=True):
            state["state"]["counter"][1] = number
            generator.state = state
            row[:] = generator.random_raw(len(row))
        return words.view(np.uint8)[:, :count]


def fixed_bytes(table: int, count: int) -> Array:
    """Random bytes that are the same in every run, for the preamble and the header's scrambler."""
    drawn: Array = Stream(0)._bytes(_FIXED, np.array([table]), count)[0]
    return drawn
