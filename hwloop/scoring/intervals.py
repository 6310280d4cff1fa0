"""How far a measured figure can be trusted, given that errors come in clusters and that links change."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from hwloop.arrays import Array
from hwloop.phy.waveform import Waveform

_SEFDM_CLUSTER = 4.0
"""Bits in a typical SEFDM error event, assumed for the upper bound until larger clusters have been seen."""
_STRETCHES = 32
_LONG_STRETCHES = 8
_BY_CHANCE = 0.01
"""How often a steady link may be taken for one that changes. Its interval is then wider than it need be."""
_WIDEST_SPREAD = 1.0
"""Doubt alone does not take the spread between two or three groups past this many times their mean."""


def least_cluster(waveform: Waveform) -> float:
    return _SEFDM_CLUSTER if waveform.alpha < 1 else 1.0


def error_free_bound(waveform: Waveform, bits: int) -> float:
    """The top of the interval when none of `bits` was wrong."""
    return ber_interval(np.zeros(1), bits, cluster=least_cluster(waveform))[1]


def ber_interval(frame_errors: Array, bits: int, variance: float = 0.0, cluster: float = 1.0) -> tuple[float, float]:
    """A 95% interval for BER from each frame's errors, in order of time.

    The count's variance is the largest of `variance`, that of independent bits, and `variance_of_total`. Its ratio to
    the second is the size of a cluster. The interval is Clopper and Pearson's for that many times fewer bits (Korn and
    Graubard, 1998). The upper end allows for one more cluster, of at least `cluster` bits, and as large as what the
    worst frame has beyond chance.
    """
    errors = float(frame_errors.sum())
    variance = max(variance, variance_of_total(frame_errors))
    size = max(1.0, variance / (errors * (1 - errors / bits))) if 0 < errors < bits else 1.0
    low = special.betaincinv(errors / size, (bits - errors) / size + 1, 0.025) if errors else 0.0
    # Where a rare peak makes most of the errors, the clusters that were seen understate the next one.
    usual = frame_errors.mean()
    more = max(size, cluster, frame_errors.max() - usual - 3 * np.sqrt(usual))
    size = (size * errors + more**2) / (errors + more)
    high = special.betaincinv((errors + more) / size, (bits - errors) / size, 0.975) if errors < bits else 1.0
    return float(low), float(high)


def variance_of_total(values: Array, bursts: Array | None = None, witnesses: Sequence[Array] = ()) -> float:
    """Of the sum of `values`, which are by frame in order of time: the largest that any grouping of them shows.

    `bursts` gives each frame's burst. A few bursts or long stretches would widen every interval several times
    over, so they count only if the link is seen to change, in `values` or in any of the `witnesses`.
    Those are other figures of the same frames, such as EVM, which shows a change long before a count of errors does.
    """
    frames = len(values)

    def stretches(count: int) -> Array:
        return np.arange(frames) * min(count, frames) // frames

    groupings = [stretches(frames), stretches(_STRETCHES)]
    coarse = [stretches(_LONG_STRETCHES), *([] if bursts is None else [bursts])]
    if any(_differ(figure, groups, groupings[1]) for groups in coarse for figure in (values, *witnesses)):
        groupings += coarse
    elif bursts is not None and len(np.unique(bursts)) >= _LONG_STRETCHES:
        groupings.append(bursts)
    return max(variance_between(values, groups) for groups in groupings)


def variance_between(values: Array, groups: Array) -> float:
    """Of the sum of `values`, if their `groups` are independent. Few groups widen it, as Student's t does."""
    sizes, between, within = _spread(values, groups)
    if len(sizes) == 1:
        return 0.0
    frames = len(values)
    between /= len(sizes) - 1
    within /= max(frames - len(sizes), 1)
    # One-way analysis of variance with random effects, for groups of any sizes.
    typical_size = (frames - sizes @ sizes / frames) / (len(sizes) - 1)
    of_groups = max(between - within, 0) / typical_size
    variance = of_groups * (sizes @ sizes) + min(between, within) * frames
    widened = variance * (special.stdtrit(len(sizes) - 1, 0.975) / special.ndtri(0.975)) ** 2
    # With two groups t is 12.7, for a spread that could be any size. That of a count, which is never negative, is not.
    most = max(variance, (_WIDEST_SPREAD * values.sum(dtype=np.float64) / frames) ** 2 * (sizes @ sizes))
    return float(widened if len(sizes) > 3 else min(widened, most))


def _differ(values: Array, groups: Array, stretches: Array) -> bool:
    """Fisher's test of `groups` against the `stretches` within them, since neighbouring frames may well be alike."""
    sizes, between, _ = _spread(values, groups)
    pieces, between_pieces, _ = _spread(values, groups * _STRETCHES + stretches)
    freedom = len(sizes) - 1
    spare = len(pieces) - len(sizes)
    if not freedom or not spare:
        return False
    return bool(between / freedom > (between_pieces - between) / spare * special.fdtri(freedom, spare, 1 - _BY_CHANCE))


def _spread(values: Array, groups: Array) -> tuple[Array, float, float]:
    """The sizes of the groups that have members, and the sums of squares between and within them."""
    deviations = values - values.mean(dtype=np.float64)
    members = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(members).astype(float)
    totals = np.bincount(members, deviations)
    between = float(totals @ (totals / sizes))
    return sizes, between, max(float(deviations @ deviations) - between, 0.0)
