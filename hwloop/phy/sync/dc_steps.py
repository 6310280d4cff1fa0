"""DC that steps with the gain, as it does when the gain control comes after the mixer.

Each known group measures its own DC. Where the signal's strength jumps, and DC is steady on both sides but not the
same, the step is placed among the samples and taken out of them.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv

from hwloop.arrays import TINY, Array, power
from hwloop.phy.sync.groups import KnownGroups
from hwloop.phy.sync.placement import Placement

_CHANCE = 1e-4
"""That noise passes for a change of DC."""
_LEAST_JUMP = 0.25
"""In the logarithm of the strength. It is about 1 dB."""
_JUMP_DEVIATIONS = 4
_MOST_UNEXPLAINED = 0.1
"""The part of DC's change that steps may leave. Carrier leakage turns all the time, so they leave more of it."""
_LEAST_STEPPED = 1 / 3


class _Levels(NamedTuple):
    """Each is `(frames, groups)`, or one frame's row of that."""

    dc: Array
    weights: Array
    """One over the variance of `dc`."""
    log_strength: Array
    strength_weights: Array


def dc_may_step(placement: Placement, groups: KnownGroups) -> bool:
    """A quick look at the `groups` of `placement`, which spares most links the work of `without_dc_steps`."""
    layout = placement.layout
    shape = placement.unit_dc(layout.known_rows)
    # The part of DC that a channel imitates is much the same in every frame, so the first stands for all.
    distinct = KnownGroups(layout, shape[:1], placement.known[:1]).residual
    energy = np.vecdot(distinct, distinct).real.mean() + TINY
    dc = np.vecdot(shape.reshape(groups.residual.shape), groups.residual) / energy
    return bool(_changes(dc, layout.modem.alpha * energy / groups.noise).any())


def without_dc_steps(placement: Placement) -> Array | None:
    """The samples of `placement` less their DC, or None unless it steps within one of the frames."""
    levels = _measure(placement)
    by_frame = [_Levels(*rows) for rows in zip(*levels, strict=True)]
    changing = _changes(levels.dc, levels.weights)
    whole = [0, levels.dc.shape[1]]
    edges = [_edges(frame) if changes else whole for frame, changes in zip(by_frame, changing, strict=True)]
    # Under fading, leakage passes for a step in a few of the frames whose DC it changes.
    if sum(frame != whole for frame in edges) <= _LEAST_STEPPED * changing.sum():
        return None
    samples = placement.samples
    spans = np.clip(placement.group_spans(), 0, len(samples))
    places: list[int] = []
    values: list[complex] = []
    for index in np.argsort(spans[:, 0, 0]):
        for place, dc in _runs(placement, by_frame[index], edges[index], spans[index]):
            places.append(place)
            values.append(dc)
    lengths = np.diff(np.maximum.accumulate([0, *places[1:], len(samples)]))
    offsets = np.real(values) if np.isrealobj(samples) else np.array(values)
    return np.asarray(samples - np.repeat(offsets.astype(samples.dtype), lengths))


def _runs(placement: Placement, frame: _Levels, edges: list[int], spans: Array) -> Iterator[tuple[int, complex]]:
    """The first sample and the DC of each run of a frame's groups, given the groups' `spans` of samples."""
    samples = placement.samples
    runs = [slice(*pair) for pair in pairwise(edges)]
    dcs = [np.average(frame.dc[run], weights=frame.weights[run]) for run in runs]
    places = [spans[0, 0]]
    for edge, (before, after) in zip(edges[1:-1], pairwise(dcs), strict=True):
        first = max(spans[edge - 1, 0], places[-1])
        ratio = np.exp(frame.log_strength[edge] - frame.log_strength[edge - 1])
        places.append(first + _step_place(samples[first : spans[edge, 1]], before, after, ratio))
    for run, dc, (first, last) in zip(runs, dcs, pairwise([*places, spans[-1, 1]]), strict=True):
        yield first, _blended(samples[first:last], dc, frame.weights[run].sum(), placement.modem.oversampling)


def _blended(samples: Array, dc: complex, weight: float, cell: int) -> complex:
    """The known groups' `dc` of some `samples`, weighed against their mean, which is better on a band at 0 Hz."""
    if len(samples) < 2:
        return dc
    mean_weight = len(samples) / cell / (samples.var() + TINY)
    return complex((weight * dc + mean_weight * samples.mean()) / (weight + mean_weight))


def _measure(placement: Placement) -> _Levels:
    """Each known group's DC, fitted together with its own channel."""
    layout, known = placement.layout, placement.known
    pilots = placement.demodulate(layout.known_rows)
    groups = KnownGroups(layout, pilots, known)
    shape = placement.unit_dc(layout.known_rows)
    # Only the part of DC that no channel imitates can be measured.
    distinct = KnownGroups(layout, shape, known).residual
    energy = np.vecdot(distinct, distinct).real + TINY
    dc = np.vecdot(distinct, groups.residual) / energy
    dc = dc.real if np.isrealobj(placement.samples) else dc
    groups = KnownGroups(layout, pilots - np.repeat(dc, layout.group_rows, axis=1)[..., None] * shape, known)
    variance = 2 * groups.noise / (layout.modem.alpha * groups.values * groups.strength)
    return _Levels(
        dc=dc + placement.mixer.dc[:, None],
        weights=layout.modem.alpha * energy / groups.noise,
        log_strength=np.log(groups.strength),
        strength_weights=1 / (variance + (_LEAST_JUMP / _JUMP_DEVIATIONS) ** 2),
    )


def _scatter(values: Array, weights: Array) -> Array:
    """The chi-square of `values` about their mean, along the last axis."""
    mean = np.average(values, axis=-1, weights=weights, keepdims=True)
    return np.asarray((weights * power(values - mean)).sum(axis=-1))


def _changes(dc: Array, weights: Array) -> Array:
    return np.asarray(_scatter(dc, weights) > gammainccinv(dc.shape[-1] - 1, _CHANCE))


def _edges(frame: _Levels) -> list[int]:
    """The bounds of a frame's runs of groups with one DC each. There is one run unless steps explain its DC."""
    count = len(frame.dc)
    edges = [0, *_jumps(frame, 0, count), count]
    left = sum(_scatter(frame.dc[first:last], frame.weights[first:last]) for first, last in pairwise(edges))
    allowed = _MOST_UNEXPLAINED * _scatter(frame.dc, frame.weights) + 2 * count
    return edges if left < allowed else [0, count]


def _jumps(frame: _Levels, first: int, last: int) -> list[int]:
    """The groups in that span that the strength jumps just before."""
    if last - first < 2:
        return []
    values, weights = frame.log_strength[first:last], frame.strength_weights[first:last]
    sums = np.cumsum(weights * (values - np.average(values, weights=weights)))[:-1]
    before = np.cumsum(weights)[:-1]
    explained = sums**2 * (1 / before + 1 / (weights.sum() - before))
    if explained.max() < _JUMP_DEVIATIONS**2:
        return []
    split = first + 1 + int(explained.argmax())
    return [*_jumps(frame, first, split), split, *_jumps(frame, split, last)]


def _step_place(samples: Array, before: complex, after: complex, ratio: float) -> int:
    """The likeliest number of Gaussian `samples` that have the mean `before`. The rest have the mean `after`, and
    `ratio` times their variance."""
    count = len(samples)
    early = np.cumsum(np.append(0, power(samples - before)))
    late = np.cumsum(np.append(0, power(samples - after)[::-1]))[::-1] / ratio
    return int(np.argmin(count * np.log(early + late + TINY) + np.arange(count, -1, -1) * np.log(ratio)))
