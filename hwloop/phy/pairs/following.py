"""Following sent samples through a recording, block by block, from a rough idea of where they lie."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from hwloop.arrays import Array, phasor, power
from hwloop.phy.pairs.correlation import Peaks, delay_errors, evidence, find_peaks, is_within
from hwloop.phy.pairs.figures import occupied_band
from hwloop.phy.pairs.lines import NEAR, SIGNIFICANT, Line, find_step, on_a_line
from hwloop.phy.pairs.placement import MOST_CLOCK_OFFSET, Phase, Placement, Recorded

_FREEDOM = 256
"""The least product of a block's length and the signal's bandwidth, if the signal is long enough."""
_SHORTEST_BLOCK, _LONGEST_BLOCK = 32, 4096
_FEWEST_BLOCKS = 4
_OVERLAPPING = 1.3
"""How deep few blocks are laid, to have more of them. The window keeps their errors nearly apart."""
_FIRST_BLOCKS, _LATER_BLOCKS = 32, 8
_WIDENING = 4
_MOST_MISSING = 0.2
_SETTLED = 0.02
"""In samples. What is left after a correction this small is far smaller."""


class _Blocks(NamedTuple):
    """Blocks as they were measured. Each array has a row for each."""

    times: Array
    """Of their middles, in sent samples."""
    sent: Array
    received: Array
    """Spectra, as `sent` are."""
    cross: Array
    peaks: Peaks
    found: Array

    @property
    def errors(self) -> Array:
        return delay_errors(self.peaks, self.received, self.sent)

    def in_line(self) -> Array:
        """Which are found, and agree with the others."""
        kept = self.found.copy()
        kept[self.found] = on_a_line(self.times[self.found], self.peaks.delay[self.found])
        return kept


class Follower:
    """For complex64 `sent`, on a link whose repeats share `phase`."""

    def __init__(self, sent: Array, phase: Phase) -> None:
        self._sent = sent
        self._phase = phase
        low, high = occupied_band(sent, is_real=phase.is_real)
        wanted = 2 ** math.ceil(math.log2(_FREEDOM / max(high - low, _FREEDOM / _LONGEST_BLOCK)))
        self.block, self.firsts = _lay_blocks(sent, wanted)
        """The blocks' length, and where those start that are not silent."""
        self.middle = float(self.firsts.mean()) + (self.block - 1) / 2
        """The sent sample whose place is best known."""
        self._few = _spread(self.firsts, _LATER_BLOCKS)
        self._window = _window(self.block)
        self._most_clock = MOST_CLOCK_OFFSET + 1 / (int(np.ptp(self.firsts)) + self.block)
        self._latest: tuple[Array, Array] = np.empty(0), np.empty(0)
        """The blocks that were last used, and their spectra. A loop uses the same ones again and again."""

    def widen(self, recording: Recorded, rough: Placement, known_at: int) -> Placement | None:
        """From a placement that holds near the sent sample `known_at`. None if the rest is not there whole."""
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

    def holds_end(self, recording: Recorded, placement: Placement, end: int, part: float = 1.0) -> bool:
        """Whether the outer `part` of the first block, for an `end` of 0, or of the last, for -1, is in its place."""
        count = math.ceil(part * self.block)
        first = int(self.firsts[end]) + (self.block - count if end else 0)
        return is_within(self._sent[first : first + count], placement.read(recording, count, first))

    def loop_step(self, recording: Recorded, first: Placement, second: Placement) -> float | None:
        """The step by the spacing of two repeats, if they may be back to back and that says more than one does.

        The link's echoes do the same to a block in both, so they do not blur the spacing as they do the drift in one.
        """
        second = replace(first, start=first.start + second.at(self.middle) - first.at(self.middle))
        earlier, later = (self._measure(recording, placement, self._few) for placement in (first, second))
        kept = earlier.in_line() & later.in_line()
        if not kept.any():
            return None
        times = earlier.times[kept]
        delays = earlier.peaks.delay[kept]
        weights = earlier.errors[kept] ** -2.0
        shift = Line.through(times, later.peaks.delay[kept] - delays, weights)
        spacing = (second.start - first.start) / first.step + shift.level
        if not first.clock and abs(spacing - round(spacing)) <= SIGNIFICANT * shift.level_error + 1e-4:
            return None  # One clock, and perhaps a gap of whole samples.
        drift = Line.through(times, delays, weights)
        error = max(drift.slope_error, (float(weights @ (times - drift.centre) ** 2) + 1e-300) ** -0.5)
        stretch = spacing / len(self._sent)
        is_loop = abs(stretch - 1 - drift.slope) <= SIGNIFICANT * error + NEAR / 2 / len(self._sent)
        is_possible = abs(first.with_step(first.step * stretch).clock) <= MOST_CLOCK_OFFSET
        return first.step * stretch if is_loop and is_possible else None

    def _settle(self, recording: Recorded, placement: Placement, firsts: Array, usual: Placement) -> Placement | None:
        for _ in range(6):
            if (better := self._correct(recording, placement, firsts, usual)) is None:
                return None
            moved = max(abs(better.at(end) - placement.at(end)) for end in (0, len(self._sent))) / better.step
            turned = abs(better.cfo - placement.cfo) * better.step * self.block
            placement = better
            if max(moved, turned) < _SETTLED:
                break
        return placement if abs(placement.clock) <= self._most_clock else None

    def _measure(self, recording: Recorded, placement: Placement, firsts: Array) -> _Blocks:
        if not np.array_equal(firsts, self._latest[0]):
            self._latest = firsts, self._spectra(self._sent[firsts[:, None] + np.arange(self.block)])
        sent = self._latest[1]
        received = self._spectra(placement.read_blocks(recording, firsts, self.block))
        cross = received * sent.conj()
        reach = max(2, self.block // 8)
        peaks = find_peaks(cross, reach, self._phase.polarity)
        # The window halves the degrees of freedom, and chance has a try at each lag.
        found = evidence(peaks.value, received, sent) / 2 >= math.log(2 * reach) + 3
        return _Blocks(firsts + (self.block - 1) / 2, sent, received, cross, peaks, found)

    def _has_slipped(self, blocks: _Blocks) -> bool:
        """Whether the recording lacks samples between two blocks, or has some too many."""
        found = np.flatnonzero(blocks.found)
        delays = blocks.peaks.delay[found]
        if np.ptp(delays) <= NEAR / 2 or not (step := find_step(blocks.times[found], delays, blocks.errors[found])):
            return False
        split, size = step
        before, after = np.split(found, [split])
        if not _share_a_band(blocks.sent[before], blocks.sent[after], self._phase.is_real):
            return False  # A link may delay one band more than another.
        # A block may have chosen an echo. Then it still has a peak where the others have theirs.
        moved, back = (after, -size) if len(after) < len(before) else (before, size)
        due = blocks.peaks.delay[moved] + back
        there = find_peaks(blocks.cross[moved] * phasor(due[:, None] * fft.fftfreq(self.block)), 1)
        is_echo = (np.abs(there.delay) < NEAR) & (np.abs(there.value) > np.abs(blocks.peaks.value[moved]) / 2)
        return not is_echo.all()

    def _correct(
        self, recording: Recorded, placement: Placement, firsts: Array, usual: Placement | None
    ) -> Placement | None:
        """One correction by the blocks at `firsts`. An offset that does not stand out becomes the `usual` one."""
        blocks = self._measure(recording, placement, firsts)
        found = blocks.in_line()
        if found.mean() < 1 - _MOST_MISSING or (usual is not None and self._has_slipped(blocks)):
            return None

        times = blocks.times[found]
        cross = blocks.cross[found]
        delays = Line.through(times, blocks.peaks.delay[found], blocks.peaks.sharpness[found])
        if usual is not None:
            delays = delays.preferring(usual.step / placement.step - 1)
        better = placement.moved(delays.level - delays.slope * delays.centre)
        better = better.with_step(placement.step * (1 + delays.slope))
        if usual is not None and abs(better.clock - usual.clock) < 1e-12:
            better = replace(better, clock=usual.clock)
        if better.step == 1 and abs(better.start - round(better.start)) <= SIGNIFICANT * delays.level_error + 1e-4:
            better = replace(better, start=float(round(better.start)))
        if self._phase.is_real:
            return better

        gains = (cross * phasor(delays.at(times)[:, None] * fft.fftfreq(self.block))).sum(axis=1)
        turns = Line.through(times, np.unwrap(np.angle(gains)) / (2 * np.pi), np.abs(gains).astype(float))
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


def _window(block: int) -> Array:
    return np.hanning(block + 2)[1:-1].astype(np.float32)


def _lay_blocks(sent: Array, wanted: int) -> tuple[int, Array]:
    """A length of at most `wanted`, and where the blocks start that are not silent. Silence does not lengthen them."""
    changes = sent[1:] != sent[:-1]
    shortest = min(len(sent), _SHORTEST_BLOCK)
    end = max(len(sent) - int(changes[::-1].argmax()), shortest)
    start = min(int(changes.argmax()), end - shortest)
    block = min(wanted, max((end - start) // _FEWEST_BLOCKS, shortest))
    while True:
        firsts = _sounding(sent, block, start, end, 1)
        if len(firsts) >= _LATER_BLOCKS:
            return block, firsts
        if len(firsts) >= _FEWEST_BLOCKS or block == shortest:
            return block, _sounding(sent, block, start, end, _OVERLAPPING)
        block = max(block // 2, shortest)


def _sounding(sent: Array, block: int, start: int, end: int, layers: float) -> Array:
    """Where the blocks start that are not silent, of those that cover `sent[start:end]` about `layers` deep."""
    firsts = np.linspace(start, end - block, 1 + math.ceil(layers * (end - start - block) / block)).astype(int)
    weights = _window(block) ** 2
    parts = (sent[first : first + block] for first in firsts)
    levels = np.array([power(part - part.mean()) @ weights for part in parts], float)
    kept: Array = firsts[levels >= levels[levels >= levels.max() / 1000].mean() / 10]
    return kept


def _share_a_band(one: Array, other: Array, is_real: bool) -> bool:
    """Whether two sets of spectra `(rows, bins)` have much the same mean frequency, against their width."""
    cycles = fft.fftfreq(one.shape[1])
    cycles = np.abs(cycles) if is_real else cycles
    powers = [power(spectra).sum(axis=0, dtype=float) for spectra in (one, other)]
    means = [np.average(cycles, weights=weights) for weights in powers]
    return bool((means[0] - means[1]) ** 2 < np.average((cycles - means[0]) ** 2, weights=powers[0]) / 2)
