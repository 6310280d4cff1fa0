"""A gain that steps, ramps or fades during a recording, as straight pieces that need not join."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import uniform_filter1d

from hwloop.arrays import Array, phasor, power
from hwloop.learn.twin.samples import FLOOR, Samples

_LEAST_BLOCK = 32
_LEAST_BLOCKS = 8
_MOST_BLOCKS = 1024
_PHASE_SAMPLES = 65
_EVIDENCE = 30.0
"""What a piece must take from the squared error, in variances of the noise."""
_WORTHWHILE = 0.03
"""The least part of the error that a moving gain must remove."""
_LEAST_DRIFT = 1e-3
"""The rms below which a gain counts as steady: 0.01 dB."""
_FADED = 0.2
"""Below this part of the rms gain, dividing by it would raise the noise too much for a sample to be of use."""
_LEAST_GAIN = 0.01
_SLOPE_REACH = 3.0
"""In standard deviations of the times at which a piece has signal. A slope does not run on through a silence."""
_MEDIAN_SQUARE = 0.455
"""Of a standard normal variable."""


@dataclass(frozen=True, eq=False)
class Drift:
    gain: Array
    """At each sample, with an rms of 1."""
    pivot: complex
    """The received value that the gain leaves alone: DC that is added after it."""
    freedom: int
    """How many real numbers were fitted."""

    def removed(self, recorded: Samples, derotation: Array | None = None) -> Samples:
        """As a steady link would have given them, without those in deep fades."""
        received = (recorded.received - self.pivot) / np.maximum(self.gain, _FADED) + self.pivot
        is_strong = self.gain > _FADED
        train = recorded.train[is_strong[recorded.train]]
        validation = recorded.validation[is_strong[recorded.validation]]
        if min(len(train), len(validation)) >= _LEAST_BLOCK:
            recorded = replace(recorded, train=train, validation=validation)
        steadied = replace(recorded, derotation=derotation, gain=self.gain)
        return replace(steadied, received=steadied.derotated(received))


def follow_gain(recorded: Samples, predicted: Array) -> Drift | None:
    """The gain that turns the `predicted` samples into the recorded ones, or None if it does as well held still."""
    used = recorded.used
    if len(used) < _LEAST_BLOCKS * _LEAST_BLOCK:
        return None
    kind = np.result_type(predicted, float)
    received = recorded.received[used].astype(kind)
    expected = predicted[used].astype(kind)
    pivot = expected.mean().item()
    varying = expected - pivot
    bias: complex = 0.0
    for _ in range(2):
        wanted = varying + bias
        weight = power(wanted) + FLOOR
        match = _in_phase(wanted.conj() * (received - pivot))
        gain, freedom = _straight_pieces(used, weight, match)
        mean = np.average(gain, weights=weight)
        explained = float(weight @ (gain - mean) ** 2)
        if explained < max(_WORTHWHILE * power(received - expected).sum(), _LEAST_DRIFT**2 * weight.sum()):
            return None
        gain, bias, pivot = _with_bias(gain, varying, received)
    gain = np.maximum(gain / np.average(gain**2, weights=weight) ** 0.5, _LEAST_GAIN)
    return Drift(np.interp(np.arange(len(predicted)), used, gain).astype(np.float32), pivot, freedom)


def _with_bias(gain: Array, varying: Array, received: Array) -> tuple[Array, complex, complex]:
    """The parts of `received = gain (varying + bias) + pivot`. A bias moves with the gain, and the receiver's DC not.

    The gain keeps its shape. Its depth is that of the `varying` part, which a bias that is a little off cannot skew.
    """
    swing = gain - gain.mean()
    shapes = np.array([np.ones(len(gain)), swing])
    slow = np.linalg.lstsq(shapes.T, received - gain * varying)[0] @ shapes
    turned = _in_phase(varying.conj() * (received - slow))
    level, depth = np.linalg.lstsq((shapes * power(varying)) @ shapes.T, shapes @ turned)[0]
    gain = level + depth * swing
    bias, pivot = np.linalg.lstsq(np.column_stack([gain, shapes[0]]), received - gain * varying)[0].tolist()
    return gain, bias, pivot


def _in_phase(match: Array) -> Array:
    """Without its slow phase, which would look like a loss of gain."""
    if not np.iscomplexobj(match):
        return match
    turned: Array = match * phasor(np.angle(uniform_filter1d(match, _PHASE_SAMPLES)) / (-2 * np.pi))
    return turned.real


def _straight_pieces(times: Array, weight: Array, match: Array) -> tuple[Array, int]:
    """The likeliest course of `match / weight`, and how many numbers describe it.

    The pieces are the best partition of blocks, by dynamic programming. Each edge then moves to its best sample.
    """
    level = match.sum() / weight.sum()
    lines = _Lines(times / times[-1] - 0.5, weight, match - level * weight)
    grid = lines.equal_blocks(min(len(times) // _LEAST_BLOCK, _MOST_BLOCKS))
    if len(grid) < _LEAST_BLOCKS // 2:
        return np.full(len(times), level), 0
    price = _EVIDENCE * lines.noise(grid)
    edges = _sharpened(lines, _partition(lines, grid, price), price)
    course = np.concatenate([lines.course(start, end, price / 3) for start, end in pairwise(edges)])
    if len(edges) == 2 and lines.explained(0, len(times)) < price:
        return np.full(len(times), level), 0
    return level + course, 3 * (len(edges) - 1)


class _Lines:
    """Weighted least-squares lines through any stretch of samples, from running sums."""

    def __init__(self, times: Array, weight: Array, match: Array) -> None:
        self._times = times
        moments = np.array([weight, weight * times, weight * times**2, match, match * times])
        self._sums = np.pad(moments.cumsum(axis=1), ((0, 0), (1, 0))).T

    def equal_blocks(self, count: int) -> Array:
        """The edges of blocks of equal energy, which are equally noisy however the signal's level moves."""
        energy = self._sums[:, 0]
        inner = np.searchsorted(energy, np.linspace(0, energy[-1], count + 1)[1:-1])
        return np.unique([0, *inner, len(self._times)])

    def noise(self, grid: Array) -> float:
        """From how each block differs from its two neighbours. That counts coloured noise, and passes over steps."""
        weight, _, _, match, _ = np.diff(self._sums[grid], axis=0).T
        squares = np.diff(match / weight, 2) ** 2 / np.convolve(1 / weight, [1, 4, 1], "valid")
        return float(np.median(squares)) / _MEDIAN_SQUARE + FLOOR

    def explained(self, start: Array | int, end: Array | int) -> Array:
        """What the line through each stretch takes from the squared error."""
        weight, mean, _, spread, slope = self._fit(start, end)
        explained: Array = weight * mean**2 + spread * slope**2
        return explained

    def course(self, start: int, end: int, price: float) -> Array:
        """Level, unless a slope explains more than `price`."""
        weight, mean, centre, spread, slope = self._fit(start, end)
        reach = _SLOPE_REACH * (spread / weight) ** 0.5
        since = np.clip(self._times[start:end] - centre, -reach, reach)
        course: Array = mean + (slope if spread * slope**2 > price else 0) * since
        return course

    def _fit(self, start: Array | int, end: Array | int) -> tuple[Array, Array, Array, Array, Array]:
        weight, first, second, match, moment = (self._sums[end] - self._sums[start]).T
        centre = first / weight
        # Rounding in the running sums must not give a short stretch a slope.
        spread = np.abs(second - first * centre) + 1e-13 * len(self._times)
        return weight, match / weight, centre, spread, (moment - match * centre) / spread


def _partition(lines: _Lines, grid: Array, price: float) -> list[int]:
    """The edges, among `grid`, of the pieces that explain most at that `price` for each."""
    best = np.zeros(len(grid))
    previous = np.zeros(len(grid), int)
    for end in range(1, len(grid)):
        totals = best[:end] + lines.explained(grid[:end], grid[end]) - price
        previous[end] = totals.argmax()
        best[end] = totals.max()
    chosen = [len(grid) - 1]
    while chosen[-1]:
        chosen.append(int(previous[chosen[-1]]))
    return [int(grid[index]) for index in reversed(chosen)]


def _sharpened(lines: _Lines, edges: list[int], price: float) -> list[int]:
    """Each edge at its best place between its neighbours, and gone if it no longer earns its `price` there."""
    for _ in range(3):
        kept = [0]
        for end in edges[2:]:
            places = np.arange(kept[-1] + 1, end)
            split = lines.explained(kept[-1], places) + lines.explained(places, end)
            if split.max() > lines.explained(kept[-1], end) + price:
                kept.append(int(places[split.argmax()]))
        edges = [*kept, edges[-1]]
    return edges
