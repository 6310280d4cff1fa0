"""How far a measured BER can be trusted, given that errors come in bursts."""

import numpy as np
from scipy import special

from hwloop.arrays import Array
from hwloop.phy.waveform import Waveform

_SEFDM_BURST = 4.0
"""Bits in a typical SEFDM error event, assumed for the upper bound until larger bursts have been seen."""
_STRETCHES = 32


def least_burst(waveform: Waveform) -> float:
    return _SEFDM_BURST if waveform.alpha < 1 else 1.0


def error_free_bound(waveform: Waveform, bits: int) -> float:
    """The top of the interval when none of `bits` was wrong."""
    return ber_interval(np.zeros(1), bits, burst=least_burst(waveform))[1]


def ber_interval(frame_errors: Array, bits: int, variance: float = 0.0, burst: float = 1.0) -> tuple[float, float]:
    """A 95% interval for BER from each frame's errors, in order of time.

    The count's variance is the largest of: `variance`, that of independent bits, and those seen between frames and
    between long stretches of frames. Its ratio to the second is the size of a burst. The interval is Clopper and
    Pearson's for that many times fewer bits (Korn and Graubard, 1998). The upper end allows for one more burst, of at
    least `burst` bits.
    """
    errors, frames = float(frame_errors.sum()), len(frame_errors)
    for count in {frames, min(frames, _STRETCHES)}:
        variance = max(variance, variance_of_count(frame_errors, np.arange(frames) * count // frames))
    size = max(1.0, variance / (errors * (1 - errors / bits))) if 0 < errors < bits else 1.0
    wrong, right = errors / size, (bits - errors) / size
    low = special.betaincinv(wrong, right + 1, 0.025) if errors else 0.0
    more = max(size, burst)
    size = (size * errors + more**2) / (errors + more)
    high = special.betaincinv((errors + more) / size, (bits - errors) / size, 0.975) if errors < bits else 1.0
    return float(low), float(high)


def variance_of_count(frame_errors: Array, groups: Array) -> float:
    """Of all the errors, if the frames' `groups` (numbered from 0) are independent. Few groups widen it, as t does."""
    surplus = np.bincount(groups, frame_errors - frame_errors.mean())
    if (count := len(surplus)) == 1:
        return 0.0
    doubt = (special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)) ** 2
    return float(surplus @ surplus * count / (count - 1) * doubt)
