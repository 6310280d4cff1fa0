"""A measured path from transmitter to receiver: a filter, a gain curve and a filter, plus small corrections."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from hwloop.arrays import Array
from hwloop.channel import impairments as impair
from hwloop.channel.impairments import Signal

HEADROOM = 2.0
"""The gain curve reaches this many times the largest amplitude that was measured. Beyond that the output is held."""

_RAIL_REACH = 0.8
"""One rail alone seldom passes this part of the peak."""
_HALF_STEP = (np.sinc(np.arange(-8, 8) + 0.5) * np.kaiser(16, 5.0)).astype(np.float32)


class Kind(IntEnum):
    """What a correction filters. `v` is the curve's input, and `T` a Chebyshev polynomial of a level."""

    CURVE = 0
    """The curve's output."""
    INPUT = 1
    """The response's input."""
    DIRECT = 2
    """`v[n] T(v[n - lag])`."""
    MIRROR = 3
    """`conj(v[n]) T(v[n - lag])`."""
    SQUARE = 4
    """`v[n]^2 conj(v[n - lag]) T(v[n])`."""
    SLOW = 5
    """`v[n] T(rms of the last lag samples)`: bias networks and heat."""
    RAIL = 6
    """`T` of the input's I (`lag` 0) or Q (`lag` 1) alone: a converter or a mixer that clips."""


Term = tuple[int, int, int]
"""A correction's kind, lag and polynomial order."""
Level = tuple[int, int]
"""What a polynomial is of: `(DIRECT, 0)` for the curve's input, or a `SLOW` or `RAIL` term's kind and lag."""


def level_of(kind: int, lag: int) -> Level:
    """The level whose polynomial a term of that kind and lag holds."""
    return (kind, lag) if kind in (Kind.SLOW, Kind.RAIL) else (Kind.DIRECT, 0)


@dataclass(frozen=True, eq=False)
class Response:
    """Arrays are complex64, or float32 for a real signal. On torch tensors it is differentiable."""

    taps: Array
    """After the curve, `(1 or 2, taps)`. A second row filters the curve's output halfway between samples, so that an
    analogue part's harmonics need not alias."""
    first: int
    """The delay of the first column of `taps`."""
    front: Array
    """Before the curve, centred."""
    curve: Array
    """The gain at equal steps of `level`, up to `HEADROOM`. Empty if the link is linear."""
    peak: float
    """The largest amplitude that was measured at the curve's input."""
    terms: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))
    term_taps: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """One centred filter for each of `terms`. Their sum joins the curve's output."""
    ceiling: float = math.inf
    """The largest output."""
    leak: complex = 0.0
    """The transmitter's carrier leakage."""
    mirror_front: Array = field(default_factory=lambda: np.empty(0, np.complex64))
    """Beside `front`, on the conjugate, so that I and Q may differ in delay and response. Centred, or empty."""
    mirror_taps: Array = field(default_factory=lambda: np.empty(0, np.complex64))
    """Likewise beside the first row of `taps`. The corrections do not pass through it."""
    spans: dict[Level, tuple[float, float]] = field(default_factory=dict)
    """The part of -1 to 1 in which each level was measured. Beyond it, its polynomials hold still."""

    def __call__(self, signal: Signal) -> Signal:
        parts = Parts(self, signal)
        shaped = parts.shaped
        if len(self.terms):
            terms = zip(self.terms.tolist(), self.term_taps, strict=True)
            correction = sum(centred(parts.term(*term), taps) for term, taps in terms)
            shaped = [main + extra for main, extra in zip(shaped, self.phases(correction), strict=True)]
        output = self.filter(shaped)
        if len(self.mirror_taps):
            output = output + self.mirrored(parts.shaped[0])
        output = output if math.isinf(self.ceiling) else impair.limited(output, self.ceiling)
        return output + self.leak if self.leak else output

    def filter(self, phases: list[Signal]) -> Signal:
        """What follows the curve."""
        return sum(impair.convolve(*branch, self.first) for branch in zip(phases, self.taps, strict=True))

    def mirrored(self, shaped: Signal) -> Signal:
        """The image that follows the curve."""
        return impair.convolve(array_namespace(shaped).conj(shaped), self.mirror_taps, self.first)

    def before_curve(self, signal: Signal) -> Signal:
        inner = centred(signal, self.front)
        if len(self.mirror_front):
            inner = inner + centred(array_namespace(signal).conj(signal), self.mirror_front)
        return inner

    def phases(self, signal: Signal) -> list[Signal]:
        """`signal` at the times at which the curve acts: one array for each row of `taps`."""
        return [signal] if len(self.taps) == 1 else [signal, impair.convolve(signal, _HALF_STEP, -8)]

    def level(self, signal: Signal) -> Signal:
        """In peaks: the envelope, or the value itself if it is real."""
        return (impair.magnitude(signal) if impair.is_complex(signal) else signal) / self.peak

    def read(self, table: Array, signal: Signal) -> Signal:
        """A table that is laid out like `curve`, at the level of each sample."""
        reach = self.level(signal) / HEADROOM
        return impair.look_up(table, array_namespace(signal).clip(_fraction(reach, signal), 0, 1))

    def shape(self, signal: Signal) -> Signal:
        """The curve alone."""
        if not len(self.curve):
            return signal
        return impair.limited(signal, HEADROOM * self.peak) * self.read(self.curve, signal)


class Parts:
    """The signals inside a response, each made once."""

    def __init__(self, response: Response, signal: Signal) -> None:
        self._response, self._signal = response, signal
        self.inner = response.phases(response.before_curve(signal))
        self.shaped = [response.shape(inner) for inner in self.inner]
        self._polynomials: dict[Level, list[Signal]] = {}

    def term(self, kind: int, lag: int, order: int) -> Signal:
        """Corrections stop changing where the measured levels end, since nothing is known of them beyond."""
        xp, peak = array_namespace(self._signal), self._response.peak
        if kind == Kind.CURVE:
            return self.shaped[0]
        if kind == Kind.INPUT:
            return impair.limited(self._signal, peak)
        if kind == Kind.RAIL:
            at_rest = round(math.cos(order * math.pi / 2))
            return xp.astype(self._polynomial(order, Kind.RAIL, lag) - at_rest, self._signal.dtype)
        held = self._held
        if kind == Kind.SLOW:
            return held * self._polynomial(order, Kind.SLOW, lag)
        if kind == Kind.SQUARE:
            return held * held * xp.conj(impair.delayed(held, lag)) * (self._polynomial(order) / peak**2)
        return (xp.conj(held) if kind == Kind.MIRROR else held) * impair.delayed(self._polynomial(order), lag)

    @cached_property
    def _held(self) -> Signal:
        return impair.limited(self.inner[0], self._response.peak)

    def across(self, kind: int, lag: int) -> Signal:
        """A `Level` at each sample, from -1 to 1."""
        xp = array_namespace(self._held)
        peak = self._response.peak
        if kind == Kind.SLOW:
            mean = impair.convolve(impair.squared(self._held), np.full(lag, 1 / lag, np.float32))
            return xp.clip(mean, 1e-12, None) ** 0.5 * (2 / peak) - 1
        if kind == Kind.RAIL:
            return xp.clip((xp.imag if lag else xp.real)(self._signal) / (_RAIL_REACH * peak), -1, 1)
        return 2 * _fraction(self._response.level(self._held), self._held) - 1

    def _polynomial(self, order: int, kind: int = Kind.DIRECT, lag: int = 0) -> Signal:
        if (kind, lag) not in self._polynomials:
            xp = array_namespace(self._held)
            across = xp.clip(self.across(kind, lag), *self._response.spans.get((kind, lag), (-1, 1)))
            self._polynomials[kind, lag] = [xp.ones_like(across), across]
        known = self._polynomials[kind, lag]
        while len(known) <= order:
            known.append(2 * known[1] * known[-1] - known[-2])
        return known[order]


def centred(signal: Signal, taps: Array) -> Signal:
    """Through a filter whose middle tap has no delay."""
    return impair.convolve(signal, taps, -(len(taps) // 2))


def _fraction(level: Signal, signal: Signal) -> Signal:
    """From 0 to 1. An envelope starts at 0, and a real signal at -1."""
    return level if impair.is_complex(signal) else (level + 1) / 2
