"""Following sent samples through a recording, block by block, from a rough idea of where they lie."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from hwloop.arrays import Array, phasor, power
from hwloop.phy.pairs.correlation import evidence, find_peaks
from hwloop.phy.pairs.figures import occupied_band
from hwloop.phy.pairs.placement import MOST_CLOCK_OFFSET, Phase, Placement, Recorded

_FREEDOM = 256
"""The least product of a block's length and the signal's bandwidth, if the signal is long enough."""
_LONGEST_BLOCK = 4096
_FIRST_BLOCKS, _LATER_BLOCKS = 32, 8
_WIDENING = 4
_MOST_MISSING = 0.2
_SIGNIFICANT = 3.0
"""In standard deviations."""
_NEAR = 0.5
"""In samples. A block whose delay is this near to the others' line is never left out."""
_SETTLED = 0.02
"""In samples. What is left after a correction this small is far smaller."""


class _Line(NamedTuple):
    """A weighted least-squares fit."""

    centre: float
    level: float
    """At `centre`."""
    slope: float
    level_error: float
    slope_error: float

    @classmethod
    def through(cls, times: Array, values: Array, weights: Array) -> "_Line":
        weights = weights / weights.sum() if weights.any() else np.full(len(times), 1 / len(times))
        centre = float(weights @ times)
        level = float(weights @ values)
        spread = float(weights @ (times - centre) ** 2)
        if len(times) < 3 or not spread:
            return cls(centre, level, 0.0, 0.0, math.inf)
        slope = float(weights @ ((times - centre) * values)) / spread
        variance = float(weights @ (values - level - slope * (times - centre)) ** 2) / (len(times) - 2)
        return cls(centre, level, slope, math.sqrt(variance), math.sqrt(variance / spread))

    def at(self, times: Array) -> Array:
        values: Array = self.level + self.slope * (times - self.centre)
        return values

    def preferring(self, slope: float) -> "_Line":
        """With that slope, unless the values speak against it."""
        return self._replace(slope=slope) if abs(self.slope - slope) <= _SIGNIFICANT * self.slope_error else self


class Follower:
    """For complex64 `sent`, on a link whose repeats share `phase`."""

    def __init__(self, sent: Array, phase: Phase) -> None:
        self._sent = sent
        self._phase = phase
        low, high = occupied_band(sent, is_real=phase.is_real)
        wanted = 2 ** math.ceil(math.log2(_FREEDOM / max(high - low, _FREEDOM / _LONGEST_BLOCK)))
        self.block = min(wanted, max(len(sent) // 4, min(len(sent), 32)))
        count = -(-len(sent) // self.block)
        firsts = np.linspace(0, len(sent) - self.block, count).astype(int)
        levels = np.array([sent[first : first + self.block].var() for first in firsts])
        self.firsts: Array = firsts[levels >= levels.mean() / 10]
        """Where the blocks start that are not silent."""
        self._few = _spread(self.firsts, _LATER_BLOCKS)
        self._window = np.hanning(self.block + 2)[1:-1].astype(np.float32)
        self._latest: tuple[Array, Array] = np.empty(0), np.empty(0)
        """The blocks that were last used, and their spectra. A loop uses the same ones again and again."""

    def widen(self, recording: Recorded, rough: Placement, known_at: int) -> Placement | None:
        """From a placement that holds near the sent sample `known_at`. None if the rest is not there."""
        distances = np.abs(self.firsts - known_at)
        span = 2 * self.block
        nominal = Placement(0.0, rough.ratio)
        placement = rough
        while span < distances.max():
            if np.count_nonzero(distances <= span) > 2:
                firsts = _spread(self.firsts[distances <= span], _FIRST_BLOCKS)
                if (better := self._correct(recording, placement, firsts, None)) is None:
                    return None
                placement = better
            span *= _WIDENING
        return self._settle(recording, placement, _spread(self.firsts, _FIRST_BLOCKS), nominal)

    def check(self, recording: Recorded, due: Placement) -> Placement | None:
        """From a placement whose offsets are those of the repeat before."""
        return self._settle(recording, due, self._few, due)

    def _settle(self, recording: Recorded, placement: Placement, firsts: Array, usual: Placement) -> Placement | None:
        for _ in range(6):
            if (better := self._correct(recording, placement, firsts, usual)) is None:
                return None
            moved = max(abs(better.at(end) - placement.at(end)) for end in (0, len(self._sent))) / better.step
            turned = abs(better.cfo - placement.cfo) * better.step * self.block
            placement = better
            if max(moved, turned) < _SETTLED:
                break
        return placement if abs(placement.clock) <= MOST_CLOCK_OFFSET + 1 / len(self._sent) else None

    def _correct(
        self, recording: Recorded, placement: Placement, firsts: Array, usual: Placement | None
    ) -> Placement | None:
        """One correction by the blocks at `firsts`. An offset that does not stand out becomes the `usual` one."""
        if not np.array_equal(firsts, self._latest[0]):
            self._latest = firsts, self._spectra(self._sent[firsts[:, None] + np.arange(self.block)])
        sent = self._latest[1]
        received = self._spectra(placement.read_blocks(recording, firsts, self.block))
        cross = received * sent.conj()
        reach = max(2, self.block // 8)
        peaks = find_peaks(cross, reach, self._phase.polarity)
        times = firsts + (self.block - 1) / 2
        # The window halves the degrees of freedom, and chance has a try at each lag.
        found = evidence(peaks.value, received, sent) / 2 >= math.log(2 * reach) + 3
        if found.any() and np.ptp(peaks.delay[found]) > _NEAR:
            found[found] = _on_a_line(times[found], peaks.delay[found])
        if found.mean() < 1 - _MOST_MISSING:
            return None

        times, cross = times[found], cross[found]
        delays = _Line.through(times, peaks.delay[found], peaks.sharpness[found])
        if usual is not None:
            delays = delays.preferring(usual.step / placement.step - 1)
        better = placement.moved(delays.level - delays.slope * delays.centre)
        better = better.with_step(placement.step * (1 + delays.slope))
        if usual is not None and abs(better.clock - usual.clock) < 1e-12:
            better = replace(better, clock=usual.clock)
        if better.step == 1 and abs(better.start - round(better.start)) <= _SIGNIFICANT * delays.level_error + 1e-4:
            better = replace(better, start=float(round(better.start)))
        if self._phase.is_real:
            return better

        gains = (cross * phasor(delays.at(times)[:, None] * fft.fftfreq(self.block))).sum(axis=1)
        turns = _Line.through(times, np.unwrap(np.angle(gains)) / (2 * np.pi), np.abs(gains).astype(float))
        if usual is not None:
            turns = turns.preferring((usual.cfo - placement.cfo) * better.step)
        return replace(better, cfo=placement.cfo + turns.slope / better.step)

    def _spectra(self, blocks: Array) -> Array:
        """One window on both sides leaves the correlation's peak exactly at 0 where they are aligned."""
        centred = (blocks - blocks.mean(axis=1, keepdims=True)) * self._window
        spectra: Array = fft.fft(centred / np.float32(math.sqrt(power(centred).mean(dtype=float)) or 1))
        return spectra


def _spread(values: Array, most: int) -> Array:
    chosen: Array = values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]
    return chosen


def _on_a_line(times: Array, delays: Array) -> Array:
    """Which delays lie near the line through most of them (Theil and Sen's)."""
    if len(times) < 4:
        return np.ones(len(times), bool)
    earlier, later = np.triu_indices(len(times), 1)
    rest = delays - times * np.median((delays[later] - delays[earlier]) / (times[later] - times[earlier]))
    misses = np.abs(rest - np.median(rest))
    near: Array = misses <= _NEAR + 6 * np.median(misses)
    return near
