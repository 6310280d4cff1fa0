"""Reading a sampled signal between its samples."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel

_PHASES = 2048
"""Rounding a position to this part of a sample costs -77 dB at a quarter of the sample rate."""


class Polyphase:
    """A continuous-time filter `pulse(t)`, zero beyond `reach` samples, evaluated at any position."""

    def __init__(self, pulse: Callable[[Array], Array], reach: int, phases: int = _PHASES) -> None:
        self.reach = reach
        times = np.arange(1 - reach, reach + 1) - np.arange(phases + 1)[:, None] / phases
        self._table = pulse(times).astype(np.float32)

    def __call__(self, samples: Array, positions: Array) -> Array:
        """Filter complex64 `(rows, samples)` and read each row at `(rows, count)` positions; outside it is zero."""
        result = np.empty(positions.shape, np.complex64)
        _filter(np.ascontiguousarray(samples).view(np.float32), np.ascontiguousarray(positions), self._table, result)
        return result


def interpolator(step: float = 1.0, occupied: float = 0.8) -> Polyphase:
    """A Kaiser-windowed sinc for reading every `step` samples, good to about -65 dB.

    `occupied` is the part of the slower side's band that the signal fills.
    """
    return _sinc_filter(step if step > 1.01 else 1.0, occupied)


@lru_cache(maxsize=8)
def _sinc_filter(stretch: float, occupied: float) -> Polyphase:
    reach = int(np.ceil(stretch * min(2.2 / max(1 - occupied, 1e-3), 48) / 4)) * 4

    def pulse(times: Array) -> Array:
        window = np.i0(6.5 * np.sqrt(np.maximum(1 - (times / reach) ** 2, 0))) / np.i0(6.5)
        taps: Array = np.sinc(times / stretch) * window / stretch
        return taps

    return Polyphase(pulse, reach, max(1, int(_PHASES / stretch)))


def resample(samples: Array, start: float, step: float, count: int, occupied: float = 0.8) -> Array:
    """`count` values of a complex64 signal, at positions `start`, `start + step`, ..."""
    resampled: Array = interpolator(step, occupied)(samples[None], (start + step * np.arange(count))[None])[0]
    return resampled


@kernel
def _filter(pairs: Array, positions: Array, table: Array, result: Array) -> None:
    phases, taps = table.shape[0] - 1, table.shape[1]
    for row in range(positions.shape[0]):
        for index in range(positions.shape[1]):
            whole = int(np.floor(positions[row, index]))
            first = whole + 1 - taps // 2
            low, high = max(0, -first), min(taps, pairs.shape[1] // 2 - first)
            real = imag = np.float32(0)
            phase = np.uint64((positions[row, index] - whole) * phases + 0.5)
            for tap in range(max(0, high - low)):
                weight, rail = table[phase, np.uint64(low + tap)], 2 * (first + low + tap)
                real += weight * pairs[row, np.uint64(rail)]
                imag += weight * pairs[row, np.uint64(rail + 1)]
            result[row, index] = complex(real, imag)
