"""Bounded phase noise, as a locked oscillator has: its size, its corner frequency and its likeliest course."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.fft import dct, idct
from scipy.optimize import Bounds, minimize

from hwloop.arrays import Array, power
from hwloop.channel.twin import Jitter, noise_width

_EVIDENCE = 20.0
"""The log-likelihood by which jitter must beat its absence, and a walk beside it must beat jitter alone."""
_SPOILED = 3
"""The slowest cosines lose power to a line that is taken out."""
_LEAST_BLOCKS = 64
_LEAST_RMS = np.radians(0.05)
_FASTEST_BEND = 2.0
_STRONGEST = 1e3


@dataclass(frozen=True, eq=False)
class Readings:
    """What each sample of an unbroken run shows of the carrier."""

    phase: Array
    """That has been taken out of it so far."""
    weight: Array
    """The signal's power."""
    turn: Array
    """The phase that is left, times `weight`."""
    swell: Array
    """Likewise the error of gain. Added noise shows as much here as in `turn`, and phase noise does not."""

    @classmethod
    def of(cls, phase: Array, by_gain: Array, by_phase: Array, residual: Array) -> "Readings":
        """`by_gain` and `by_phase` are how the expected signal changes with each."""
        return cls(phase, power(by_phase), (by_phase.conj() * residual).real, (by_gain.conj() * residual).real)


@dataclass(frozen=True, eq=False)
class Followed:
    jitter: Jitter
    courses: list[Array]
    """The phase at each sample of each run."""
    walk: float
    """The variance per sample of a random walk beside the jitter."""
    freedom: float
    """How many real numbers the courses have taken from the noise."""
    unfollowed: float
    """The variance of the jitter that is too fast for the courses, and so stays in the residual."""


def noise_part(residual: float, absorbed: float, unfollowed: float) -> float:
    """The added noise over the `residual`'s power, for a signal of power 1 whose phase has been followed.

    Following has `absorbed` a part of the noise, and has left the variance `unfollowed` of the jitter.
    """
    return max(1 / (1 - absorbed) - unfollowed / residual, 0.2)


def follow_jitter(runs: list[Readings], block: int, *, locked: bool, may_walk: bool = False) -> Followed | None:
    """None unless jitter stands out. Unless the carrier is `locked`, each run has a phase and a slope of its own.

    Cosines nearly diagonalise both jitter and a walk, so the likelihood and the smoother (Wiener's) take each alone.
    """
    blocks = [_Blocks(run, block, locked) for run in runs]
    if sum(len(each.bends[each.sound]) for each in blocks) < _LEAST_BLOCKS:
        return None
    spectrum = _Spectrum(blocks)
    shape = spectrum.likeliest(may_walk)
    if shape is None:
        return None
    noise = spectrum.noise(shape)
    courses = []
    variance = freedom = in_phase = in_gain = 0.0
    for each in blocks:
        floor = noise * spectrum.colour(each.bends)
        walk, jitter = (noise * part for part in shape.parts(each.bends))
        gains = (walk + jitter) / (walk + jitter + floor)
        courses.append(each.course(gains))
        freedom += gains.sum() + (0 if locked else 2)
        # The cosines themselves give the variance, since a real loop's spectrum has another shape.
        measured = (each.phases**2 - floor) * jitter / (walk + jitter)
        variance += np.where(each.sound, measured, jitter).sum()
        weights = each.sound * gains * jitter / (walk + jitter)
        in_phase += weights @ each.phases**2
        in_gain += weights @ each.swells**2
    variance /= sum(len(each.bends) for each in blocks)
    if in_phase < 2 * in_gain or variance < _LEAST_RMS**2:
        return None
    # The corner that gives the fitted slope this variance, in radians per block.
    slope = noise * shape.jitter * noise_width(shape.poles) / (2 * np.pi)
    corner = float(np.arcsinh((slope / variance) ** (1 / (2 * shape.poles - 1))))
    lost_in_blocks = corner / 3 if shape.poles == 1 else corner**2 / 12
    rms_deg = float(np.degrees((variance * (1 + lost_in_blocks)) ** 0.5))
    duration = float(np.median([each.duration for each in blocks]))
    jitter_found = Jitter(rms_deg, corner / (2 * np.pi * duration), shape.poles)
    return Followed(
        jitter_found, courses, noise * shape.walk / duration, float(freedom), float(variance * lost_in_blocks)
    )


class _Blocks:
    """A run in blocks of equal energy, which are equally noisy however the signal's level moves, as cosines."""

    def __init__(self, run: Readings, block: int, locked: bool) -> None:
        self._times = np.arange(len(run.phase))
        weight = run.weight.astype(float) + 1e-9
        energy = np.concatenate([[0], weight.cumsum()])
        edges = np.linspace(0, energy[-1], max(len(weight) // block, _SPOILED + 1) + 1)

        def means(weighted: Array) -> Array:
            sums: Array = np.diff(np.interp(edges, energy, np.concatenate([[0], weighted.cumsum(dtype=float)])))
            return sums / float(edges[1])

        self._centres = means(self._times * weight)
        stride = min(32, len(self._centres) - 1)
        self.duration = float(np.median(self._centres[stride:] - self._centres[:-stride])) / stride
        """Of the usual block, in samples. Silence makes the blocks elsewhere shorter."""
        phases = means(run.phase * weight + run.turn)
        self._line = np.zeros(2) if locked else np.polyfit(self._centres, phases, 1)
        self.phases: Array = dct(phases - np.polyval(self._line, self._centres), norm="ortho")
        self.swells: Array = dct(means(run.swell), norm="ortho")
        self.bends: Array = 4 * np.sin(np.pi * np.maximum(np.arange(len(phases)), 0.5) / (2 * len(phases))) ** 2
        """Each cosine's gain in a second difference: about the square of its frequency in radians per block."""
        self.sound: Array = np.arange(len(phases)) >= (0 if locked else _SPOILED)

    def course(self, gains: Array) -> Array:
        smooth = np.interp(self._times, self._centres, idct(gains * self.phases, norm="ortho"))
        course: Array = smooth + np.polyval(self._line, self._times)
        return course


@dataclass(frozen=True)
class _Shape:
    """A phase's spectrum, over that of the noise."""

    poles: int = 1
    jitter: float = 0.0
    corner_bend: float = 1.0
    walk: float = 0.0

    def parts(self, bends: Array) -> tuple[Array, Array]:
        """The walk's and the jitter's, which averaging over a block has dimmed at the fastest."""
        dimming = 1 - bends / 6
        return dimming * self.walk / bends, dimming * self.jitter / (bends**self.poles + self.corner_bend**self.poles)


class _Spectrum:
    """The squares of all the cosines, averaged in narrow bands."""

    def __init__(self, blocks: list[_Blocks]) -> None:
        bends = np.concatenate([each.bends[each.sound] for each in blocks])
        phases = np.concatenate([each.phases[each.sound] for each in blocks])
        swells = np.concatenate([each.swells[each.sound] for each in blocks])
        _, band, self._counts = np.unique(np.rint(6 * np.log(bends)), return_inverse=True, return_counts=True)
        self._bends = np.bincount(band, bends) / self._counts
        self._squares = np.bincount(band, phases**2) / self._counts + 1e-20
        self._slowest = float(min(each.bends[0 if each.sound[0] else 1] for each in blocks))
        # The gain's errors show the colour of the noise. Medians pass over a gain that drifts.
        parts = np.array_split(np.argsort(bends), np.clip(len(bends) // 1024, 1, 8))
        levels = np.array([np.median(swells[part] ** 2) for part in parts]) + 1e-30
        self._colour = [bends[part].mean() for part in parts], levels / levels.mean()

    def colour(self, bends: Array) -> Array:
        colour: Array = np.interp(bends, *self._colour)
        return colour

    def _expected(self, shape: _Shape) -> Array:
        walk, jitter = shape.parts(self._bends)
        expected: Array = self.colour(self._bends) + walk + jitter
        return expected

    def noise(self, shape: _Shape) -> float:
        return float(self._counts @ (self._squares / self._expected(shape)) / self._counts.sum())

    def _misfit(self, shape: _Shape) -> float:
        """Minus the log-likelihood."""
        return float(self._counts @ np.log(self.noise(shape) * self._expected(shape))) / 2

    def _best(self, poles: int, **ranges: tuple[float, float]) -> _Shape:
        """The likeliest shape with each named field in its range: the best of a grid, and then from there."""
        bounds = np.log(list(ranges.values()))

        def shape(logs: Array) -> _Shape:
            return _Shape(poles, **dict(zip(ranges, np.exp(logs).tolist(), strict=True)))

        def misfit(logs: Array) -> float:
            return self._misfit(shape(logs))

        start = min(map(np.array, product(*(np.linspace(low, high, 5) for low, high in bounds))), key=misfit)
        return shape(minimize(misfit, start, bounds=Bounds(*bounds.T), method="L-BFGS-B").x)

    def likeliest(self, may_walk: bool) -> _Shape | None:
        """None if it does as well without jitter."""
        walks = self._slowest, _STRONGEST

        def with_jitter(**others: tuple[float, float]) -> _Shape:
            corners = self._slowest, _FASTEST_BEND
            one, two = (
                self._best(poles, jitter=(self._slowest**poles, _STRONGEST), corner_bend=corners, **others)
                for poles in (1, 2)
            )
            return two if self._misfit(two) < self._misfit(one) - _EVIDENCE / 4 else one

        best = with_jitter()
        without = _Shape()
        if may_walk:
            without = self._best(1, walk=walks)
            both = with_jitter(walk=walks)
            best = both if self._misfit(both) < self._misfit(best) - _EVIDENCE / 2 else best
        return best if self._misfit(best) < self._misfit(without) - _EVIDENCE else None
