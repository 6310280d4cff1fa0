"""What every receiver gives, classical or learned."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, cache_slices
from hwloop.jit import kernel
from hwloop.phy.constellation import is_square_qam, to_labels
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.llrs import exact_llrs


@dataclass(frozen=True)
class Detection:
    symbols: Array
    """Soft estimates of the sent points, complex64 `(frames, symbols, carriers)`."""
    labels: Array
    """The decisions, uint8, of the same shape."""
    llrs: Array
    """Float32 `(frames, symbols, carriers, bits)`, most significant bit first. Above 0 means bit 1."""

    @classmethod
    def from_estimates(cls, symbols: Array, variances: Array, points: Array) -> "Detection":
        """For unbiased estimates with Gaussian errors, whose `variances` broadcast against them."""
        symbols = np.asarray(symbols, np.complex64)
        return cls(symbols, nearest_labels(symbols, points), exact_llrs(symbols, variances, points))

    @classmethod
    def from_llrs(cls, llrs: Array, points: Array, labels: Array | None = None) -> "Detection":
        """Without `labels`, decides bit by bit. The soft symbols are the mean point, with bits taken as independent."""
        llrs = np.ascontiguousarray(llrs, np.float32)
        labels = to_labels(llrs > 0) if labels is None else labels
        means = np.empty(labels.size, np.complex64)
        flat, table, square = llrs.reshape(len(means), llrs.shape[-1]), np.array(points), is_square_qam(points)
        for part in cache_slices(*flat.shape):
            _mean_points(np.tanh(flat[part] * np.float32(0.5)), table, square, means[part])
        return cls(means.reshape(labels.shape), labels, llrs)


@kernel
def _mean_points(leanings: Array, points: Array, square: bool, means: Array) -> None:
    """`leanings` run from -1 for a sure 0 to 1 for a sure 1."""
    bits, half = leanings.shape[1], np.float32(0.5)
    unit, blend = np.abs(points.real).min(), np.empty_like(points)
    for index in range(len(means)):
        if square:  # The labelling rule of `qam`, which is linear in each bit.
            real = imag = np.float32(0)
            for depth in range(bits // 2):
                real = leanings[index, bits - 2 - 2 * depth] * (real - np.float32(1 << depth))
                imag = leanings[index, bits - 1 - 2 * depth] * (imag - np.float32(1 << depth))
            means[index] = complex(real * unit, imag * unit)
            continue
        for label in range(len(points)):
            blend[label] = points[label]
        for bit in range(bits):
            one, count = half + half * leanings[index, bit], len(points) >> (bit + 1)
            for label in range(count):
                blend[label] += one * (blend[count + label] - blend[label])
        means[index] = blend[0]
