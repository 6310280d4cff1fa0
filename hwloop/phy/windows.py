"""Cutting windows out of a stream, with DC and the carrier offset taken out on the way."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel

_STRIDE = 64
_PIECE = 1024


@dataclass(frozen=True)
class Mixer:
    """Each frame's `(samples[k] - dc) exp(-2j pi cfo (k - reference))`. The fields are `(frames,)`."""

    dc: Array
    cfo: Array
    """In cycles per sample."""
    reference: Array

    def __getitem__(self, frames: slice | Array) -> "Mixer":
        return Mixer(self.dc[frames], self.cfo[frames], self.reference[frames])

    def cycles(self, positions: Array) -> Array:
        """Its phase at `positions` `(frames, count)`."""
        return np.asarray(self.cfo[:, None] * (positions - self.reference[:, None]))

    def cut(self, samples: Array, starts: Array, length: int, taper: Array | None = None) -> Array:
        """Windows `(frames, rows, length)` from integer `starts` `(frames, rows)`, each multiplied by `taper`.

        Beyond the ends of `samples`, they hold zeros.
        """
        result = np.empty((*starts.shape, length), np.complex64)
        taper = np.ones(length, np.complex64) if taper is None else taper
        columns = self.dc.astype(np.complex64), self.cfo.astype(np.float64), self.reference.astype(np.float64)
        _cut(samples, np.ascontiguousarray(starts, np.int64), *columns, taper, result)
        return result


def shifted(samples: Array, cycles_per_sample: float, offset: int = 0, dc: complex = 0) -> Array:
    """`samples` less `dc`, moved down in frequency. They lie at `offset` in a stream that starts with no phase."""
    mixer = Mixer(np.array([dc]), np.array([cycles_per_sample]), np.array([-offset]))
    starts = np.arange(0, len(samples), _PIECE)
    return mixer.cut(samples, starts[None], _PIECE).reshape(-1)[: len(samples)]


@kernel
def _cut(samples: Array, starts: Array, dc: Array, cfo: Array, reference: Array, taper: Array, result: Array) -> None:
    """A window's phasors are a short `fine` ramp times a `coarse` step, so that a row costs one sine and cosine."""
    length = result.shape[2]
    ramp, fine = np.empty(length, np.complex64), np.empty(_STRIDE, np.complex64)
    for frame in range(starts.shape[0]):
        offset, rate = dc[frame], -2 * np.pi * cfo[frame]
        step, leap = complex(np.cos(rate), np.sin(rate)), 1 + 0j
        for index in range(_STRIDE):
            fine[index] = leap
            leap *= step
        coarse = 1 + 0j
        for first in range(0, length, _STRIDE):
            base = np.complex64(coarse)
            for index in range(min(_STRIDE, length - first)):
                ramp[np.uint64(first + index)] = fine[index] * base * taper[np.uint64(first + index)]
            coarse *= leap
        for row in range(starts.shape[1]):
            start = starts[frame, row]
            angle = rate * (start - reference[frame])
            turn = np.complex64(complex(np.cos(angle), np.sin(angle)))
            low = min(max(0, -start), length)
            high = max(min(length, len(samples) - start), low)
            if high - low < length:
                for index in range(length):
                    result[frame, row, index] = 0
            for index in range(low, high):
                place = np.uint64(index)
                result[frame, row, place] = (samples[np.uint64(start + index)] - offset) * (ramp[place] * turn)
