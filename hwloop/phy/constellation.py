"""Tables of points. A point's index is its label, read most significant bit first."""

from functools import cache
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from hwloop.arrays import Array
from hwloop.errors import InputError

BITS_BY_NAME = {"bpsk": 1, "qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8}


@cache
def qam(bits: int) -> Array:
    """Gray-labelled BPSK (`bits` = 1) or square QAM of unit power, complex64 `(2^bits,)`.

    The labels are those of 3GPP TS 38.211, section 5.1: even bits choose I, odd bits Q, and the first two are signs.

    >>> (qam(2) * 2**0.5).round().tolist()
    [(1+1j), (1-1j), (-1+1j), (-1-1j)]
    """
    signs = 1 - 2 * to_bits(np.arange(2**bits), bits).astype(float)

    def level(axis: Array) -> Array:
        value = np.zeros(len(axis))
        for depth, sign in enumerate(axis.T[::-1]):
            value = sign * (2**depth - value)
        return value

    points = unit_power(level(signs[:, 0::2]) + 1j * level(signs[:, 1::2]))
    points.flags.writeable = False
    return points


def unit_power(points: Array) -> Array:
    """`points` scaled to a mean power of 1, as complex64."""
    scaled: Array = (points / np.sqrt(np.mean(np.abs(points) ** 2))).astype(np.complex64)
    return scaled


def bits_per_symbol(points: Array) -> int:
    return len(points).bit_length() - 1


def spacing(points: Array) -> float:
    """The typical distance from a point to its nearest neighbour."""
    return float(np.median(np.partition(np.abs(points - points[:, None]), 1, axis=1)[:, 1]))


def is_square_qam(points: Array) -> bool:
    """Whether `points` is QPSK or QAM as `qam` gives it, so that I and Q can be decided apart."""
    bits = bits_per_symbol(points)
    return bits % 2 == 0 and bool(np.abs(points - qam(bits)).max() < 1e-6)


def to_bits(labels: Array, bits: int) -> Array:
    """Labels `(...)` as uint8 bits `(..., bits)`, most significant first."""
    return ((labels[..., None] >> np.arange(bits - 1, -1, -1, dtype=np.uint8)) & 1).astype(np.uint8)


def to_labels(bits: Array) -> Array:
    """The inverse of `to_bits`, for at most 8 bits."""
    labels: Array = np.packbits(bits, axis=-1)[..., 0] >> (8 - bits.shape[-1])
    return labels


def read_table(path: Path) -> list[list[float]]:
    """The [I, Q] pairs in a mapper's safetensors file, which holds them as the tensor `constellation` `(2^m, 2)`."""
    try:
        with safe_open(path, "np") as model:
            pairs: list[list[float]] = model.get_tensor("constellation").tolist()
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"waveform.modulation = {str(path)!r}: must be a mapper's file, and is not ({error})."
        ) from None
    return pairs
