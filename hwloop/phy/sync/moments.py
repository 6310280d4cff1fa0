"""What the samples alone say about the receiver: its DC and its I/Q imbalance."""

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel

_PIECES = 8


class Moments:
    """First and second moments over several pieces of each frame."""

    def __init__(self, samples: Array, starts: Array, length: int) -> None:
        edges = np.clip(starts[:, None] + np.linspace(0, length, _PIECES + 1).astype(np.int64), 0, len(samples))
        self._counts = np.diff(edges)
        sums = np.zeros((*self._counts.shape, 5))
        if np.isrealobj(samples):
            _add_real_moments(samples, edges, sums)
        else:
            _add_moments(samples.view(np.float32), edges, sums)
        i_sum, q_sum, i_square, q_square, cross = np.moveaxis(sums, -1, 0)
        # For each piece, the sums of r, r^2 and |r|^2.
        self._first, self._square = i_sum + 1j * q_sum, i_square - q_square + 2j * cross
        self._energy = i_square + q_square
        self.mean: Array = self._first.sum(axis=1) / np.maximum(self._counts.sum(axis=1), 1)

    @property
    def variance(self) -> Array:
        return np.asarray(self._energy.sum(axis=1) / np.maximum(self._counts.sum(axis=1), 1) - np.abs(self.mean) ** 2)

    def image(self) -> complex:
        """The `w` for which `r - w conj(r)` is proper, or 0 unless the pieces agree that there is one.

        This is the receiver's own imbalance only if a carrier offset spins the signal's impropriety away.
        """
        mean = self.mean[:, None]
        square = self._square - 2 * mean * self._first + self._counts * mean**2
        energy = self._energy.sum() - (self._counts * np.abs(mean) ** 2).sum()
        ratio = complex(square.sum() / energy)
        if abs(square.mean()) ** 2 * square.size < 12 * square.var() or abs(ratio) > 0.9:
            return 0
        # A constellation with a mean sends a pulse in each symbol, which is improper in a few pieces only.
        if np.median((square * np.conj(ratio)).real) < 0.5 * (square.mean() * np.conj(ratio)).real:
            return 0
        return ratio / (1 + float(np.sqrt(1 - abs(ratio) ** 2)))


@kernel
def _add_moments(rails: Array, edges: Array, sums: Array) -> None:
    for frame in range(len(edges)):
        for piece in range(edges.shape[1] - 1):
            values = rails[2 * edges[frame, piece] : 2 * edges[frame, piece + 1]]
            i_sum = q_sum = i_square = q_square = cross = 0.0
            for index in range(len(values) // 2):
                i, q = np.float64(values[2 * index]), np.float64(values[2 * index + 1])
                i_sum, q_sum = i_sum + i, q_sum + q
                i_square, q_square, cross = i_square + i * i, q_square + q * q, cross + i * q
            out = sums[frame, piece]
            out[0], out[1], out[2], out[3], out[4] = i_sum, q_sum, i_square, q_square, cross


@kernel
def _add_real_moments(samples: Array, edges: Array, sums: Array) -> None:
    for frame in range(len(edges)):
        for piece in range(edges.shape[1] - 1):
            values = samples[edges[frame, piece] : edges[frame, piece + 1]]
            total = square = 0.0
            for index in range(len(values)):
                value = np.float64(values[index])
                total += value
                square += value * value
            sums[frame, piece, 0] = total
            sums[frame, piece, 2] = square
