"""Where sent samples lie in a recording, and reading them back from there."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from hwloop.arrays import Array, phasor
from hwloop.phy.resample import interpolator

MOST_CLOCK_OFFSET = 2e-3
_OCCUPIED = 0.95
"""Distortion fills more of the band than the signal does, so interpolation keeps this much of it."""
_RAMP = 256
_STRETCH = 2**15
_FREE_CARRIER_TURNS = 0.02
"""A carrier that turns by more than this within one repeat is not locked to the transmitter's."""


class Recorded(Protocol):
    """Complex64 samples, of which only the slices that are asked for need be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Array: ...


@dataclass(frozen=True)
class Placement:
    """Sent sample `n` lies at `start + n * step` in the recording."""

    start: float
    ratio: float = 1.0
    """The recording's nominal sample rate over the sent one."""
    clock: float = 0.0
    """Above 0 for a transmitter that runs fast."""
    cfo: float = 0.0
    """The carrier offset, in cycles per recorded sample."""

    @property
    def step(self) -> float:
        return self.ratio / (1 + self.clock)

    def at(self, sample: float) -> float:
        return self.start + sample * self.step

    def moved(self, samples: float) -> "Placement":
        """Later by that many sent samples."""
        return replace(self, start=self.at(samples))

    def with_step(self, step: float, fixed: float = 0.0) -> "Placement":
        """The sent sample `fixed` stays where it is."""
        return replace(self, start=self.start + fixed * (self.step - step), clock=self.ratio / step - 1)

    def read_blocks(self, recording: Recorded, firsts: Array, count: int) -> Array:
        """`(len(firsts), count)`: what arrived for the sent samples from each of `firsts` on.

        The carrier is stopped at the phase that it had at `start`. Beyond the recording's ends there are zeros.
        """
        read_at = interpolator(self.ratio, _OCCUPIED)
        is_whole = self.step == 1 and float(self.start).is_integer()
        reach = 0 if is_whole else read_at.reach + 1
        starts = self.start + self.step * firsts
        lows = np.floor(starts).astype(int) - reach
        width = math.ceil(count * self.step) + 2 * reach
        raw = np.zeros((len(firsts), -(-width // _RAMP) * _RAMP), np.complex64)
        for row, low in zip(raw, lows.tolist(), strict=True):
            part = recording[max(low, 0) : max(low + width, 0)]
            row[max(-low, 0) :][: len(part)] = part
        if self.cfo:
            runs = raw.reshape(len(raw), -1, _RAMP)
            runs *= phasor(-self.cfo * np.arange(_RAMP))
            runs *= phasor(-self.cfo * (lows[:, None] - self.start + np.arange(0, raw.shape[1], _RAMP)))[..., None]
        if is_whole:
            return raw[:, :count]
        return read_at(raw, (starts - lows)[:, None] + self.step * np.arange(count))

    def read(self, recording: Recorded, count: int, first: int = 0) -> Array:
        """One run of any length, as `read_blocks` gives it."""
        values = np.empty(count, np.complex64)
        for done in range(0, count, _STRETCH):
            part = values[done : done + _STRETCH]
            part[:] = self.read_blocks(recording, np.array([first + done]), len(part))[0]
        return values


class Repeat(NamedTuple):
    """One playing of the sent samples."""

    placement: Placement
    received: Array
    """Complex64, sample for sample with what was sent."""


@dataclass
class Phase:
    """Keeps the repeats of one link at one carrier phase, or for a real signal at one polarity."""

    is_real: bool
    radians: float | None = None
    """The first repeat sets it."""

    @property
    def polarity(self) -> int:
        """1 or -1 once a real signal's is known, and otherwise 0."""
        if not self.is_real or self.radians is None:
            return 0
        return -1 if self.radians else 1

    def note_polarity(self, gain: complex) -> None:
        if self.is_real and self.radians is None:
            self.radians = math.pi if gain.real < 0 else 0.0

    def turn(self, repeat: Repeat, sent: Array) -> Repeat:
        """A locked carrier keeps the link's own phase. A free one's is chance, and becomes 0."""
        if self.is_real:
            return repeat
        found = float(np.angle(np.vdot(sent, repeat.received)))
        if self.radians is None:
            turns = abs(repeat.placement.cfo) * repeat.placement.step * len(sent)
            self.radians = 0.0 if turns > _FREE_CARRIER_TURNS else found
        np.multiply(repeat.received, np.complex64(np.exp(1j * (self.radians - found))), out=repeat.received)
        return repeat
