"""The frame header: a 24-bit frame number and 18 bits of the identity's checksum.

Each of six 7-bit words chooses one of 128 biorthogonal codewords (a row of a 64-chip Hadamard matrix, or its
negative). The chips are repeated to fill the header, shuffled across the band, scrambled and sent as QPSK.
At Es/N0 0 dB the union bound on a word error is 126 Q(sqrt(32)) = 1e-6.
"""

import numpy as np
from scipy.linalg import hadamard

from hwloop.arrays import Array
from hwloop.phy.identity import fixed_bytes

_WORDS, _WORD_BITS, _CHIPS, _CHECK_BITS = 6, 7, 64, 18
_SHIFTS = _WORD_BITS * np.arange(_WORDS)
MIN_VALUES = _WORDS * _CHIPS // 2
"""QPSK values that hold every chip once."""

_HADAMARD = hadamard(_CHIPS, np.float32)
_CODEWORDS = np.concatenate([_HADAMARD, -_HADAMARD])


def message(numbers: Array, checksums: Array) -> Array:
    """The 42 bits of each frame's header, as integers."""
    messages: Array = numbers.astype(np.int64) << _CHECK_BITS | checksums % 2**_CHECK_BITS
    return messages


def frame_numbers(messages: Array) -> Array:
    return messages >> _CHECK_BITS


class HeaderCode:
    """The code for a header of `values` QPSK values, at least `MIN_VALUES`."""

    def __init__(self, values: int) -> None:
        self._order = np.argsort(fixed_bytes(0, 16 * values).view("<u8"), kind="stable")
        self._signs = 1 - 2 * (fixed_bytes(1, 2 * values) & 1).astype(np.float32)

    def encode(self, messages: Array) -> Array:
        """Unit-power QPSK, complex64 `(frames, values)`."""
        chips = _CODEWORDS[(messages[:, None] >> _SHIFTS) % 2**_WORD_BITS].reshape(-1, _WORDS * _CHIPS)
        values: Array = chips.take(self._order % (_WORDS * _CHIPS), axis=1) * (self._signs * 0.5**0.5)
        return values.view(np.complex64)

    def decode(self, matched: Array) -> Array:
        """The likeliest messages, given `conj(channel) * received`, complex64 `(frames, values)`."""
        repeats = -(-len(self._order) // (_WORDS * _CHIPS))
        chips = np.zeros((len(matched), repeats * _WORDS * _CHIPS), np.float32)
        chips[:, self._order] = np.ascontiguousarray(matched).view(np.float32) * self._signs
        scores = chips.reshape(-1, repeats, _WORDS * _CHIPS).sum(axis=1).reshape(-1, _CHIPS) @ _CODEWORDS.T
        messages: Array = (scores.argmax(axis=1).reshape(-1, _WORDS) << _SHIFTS).sum(axis=1)
        return messages
