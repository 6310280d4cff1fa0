"""Whether a frame's known groups show one channel and one noise, so that following it any further is a waste."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from hwloop.arrays import TINY, Array, power
from hwloop.phy.layout import Layout
from hwloop.phy.sync.compare import Comparison
from hwloop.phy.sync.noise import unusual_ratio

_LEAST_CHANGE = 1e-3
"""Of the amplitude. Less is taken for none, however clean the link."""
_LEAST_STEP = 0.15
"""A row whose peaks were clipped comes out weaker, but not by this much."""
_MOST_DISTORTION = 0.25
"""Against the signal. Below it, a group must stand out further, since distortion varies from group to group too."""
_FEWEST_FRAMES = 4
_LEAST_INTERFERENCE = 0.03
"""Against the signal. Less only needs to be weighed, and does not upset the channel's estimate."""
_STRETCHES, _BANDS = 4, 4
"""A payload's power is compared over this many parts of its time and of its band."""
_CHANCE = 1e-4


class Steadiness(NamedTuple):
    unsteady: Array
    """`(frames,)`."""
    fading: bool
    """Whether the strength of most frames changes as they go."""


def steadiness(layout: Layout, comparison: Comparison) -> Steadiness:
    """Phase is left out, since a steady link's oscillators turn it too. Fading always changes the strength as well."""
    fresh, levels = slice(layout.repeats, None), comparison.levels
    values = layout.group_rows * layout.modem.carriers * layout.modem.alpha
    scatter = comparison.scatter + TINY
    variances = scatter / (2 * values) + _LEAST_CHANGE**2

    usual = np.median(levels, axis=1, keepdims=True)
    change = (levels - usual) ** 2
    # A saturating link moves each group's level by more than its noise would. A third of such moves' squares lie
    # under 0.19 of their mean, and the median group is left out, since it does not move.
    chance = np.sort(change / variances, axis=1)[:, 1:]
    widening = max(1.0, float(np.quantile(chance, 1 / 3)) / 0.19) if len(levels) >= _FEWEST_FRAMES else 1.0
    stepped = change > np.clip((_LEAST_STEP * usual) ** 2, 30 * variances, 100 * variances)
    stepped &= change > 30 * widening * variances
    quiet = np.median(scatter[:, fresh], axis=1, keepdims=True)
    rise = unusual_ratio(layout, 9)
    noisy = (scatter > rise**2 * quiet) & (scatter > _LEAST_INTERFERENCE * levels**2)
    noisy |= (scatter > rise * quiet) & (scatter > _MOST_DISTORTION * levels**2)
    noisy |= (scatter < quiet / rise**2) & (quiet > _LEAST_INTERFERENCE * usual**2)

    trend, rest, whole = _trend(comparison.times[fresh], levels[:, fresh], variances[:, fresh])
    drifting = (trend > 40 * widening) & (trend > 20 * rest)
    typical = np.median([trend, rest, whole], axis=1)
    fading = typical[0] > max(2 + 30 / len(levels), 3 * typical[1]) or typical[2] > values / 2
    unsteady = (stepped | noisy).any(axis=1) | drifting | comparison.spoiled
    # SEFDM shows weak interference only on its pilots, so what hit a few frames' may have hit any frame's payload.
    suspect = layout.modem.alpha < 1 and np.count_nonzero(noisy.any(axis=1)) > 1 + len(levels) / 20
    return Steadiness(unsteady | fading | suspect, bool(fading))


def power_moves(layout: Layout, symbols: Array) -> Array:
    """Whether each frame's power changes as it goes, in any part of the band, given its payload's `symbols`.

    A gap moves the symbols in time and leaves their power alone, so this tells a fade from a gap in a single frame.
    """
    frames, rows, carriers = symbols.shape
    stretches = min(_STRETCHES, rows)
    bands = min(_BANDS, carriers)
    if stretches < 2:
        return np.zeros(frames, bool)
    used = power(symbols[:, : rows - rows % stretches, : carriers - carriers % bands])
    powers = used.reshape(frames, stretches, -1, used.shape[2]).sum(axis=2).reshape(frames, stretches, bands, -1)
    powers = powers.sum(axis=3, dtype=np.float64) + TINY
    # The mean power of n independent Gaussian values has a variance of 1 / n, against its square.
    values = layout.modem.alpha * used[0].size / (stretches * bands)
    chi_square = values * ((powers / powers.mean(axis=1, keepdims=True) - 1) ** 2).sum(axis=(1, 2))
    return np.asarray(chi_square > chdtri((stretches - 1) * bands, _CHANCE))


def _trend(times: Array, levels: Array, variances: Array) -> tuple[Array, Array, Array]:
    """Each frame's chi-square that a slope explains, and per degree of freedom what it leaves and the two together."""
    weights = 1 / variances
    weights_sum = weights.sum(axis=1, keepdims=True)
    lever = times - (weights * times).sum(axis=1, keepdims=True) / weights_sum
    levels = levels - (weights * levels).sum(axis=1, keepdims=True) / weights_sum
    trend = (weights * lever * levels).sum(axis=1) ** 2 / (weights * lever**2).sum(axis=1)
    whole = (weights * levels**2).sum(axis=1)
    return trend, (whole - trend) / max(len(times) - 2, 1), whole / (len(times) - 1)
