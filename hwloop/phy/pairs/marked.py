"""Sending any samples between markers, by which they are found again whatever they are.

A burst is marker, samples, marker, samples, ..., marker, with silence between the parts. The link does the same to
every marker, so two of them give the clock and the carrier offset without bias, even where the samples are a tone or
a chirp that could not.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import fft

from hwloop.arrays import TINY, Array, one_blas_thread, peak_rail, phasor, power, rms
from hwloop.phy.pairs.correlation import Piece, evidence, find_peaks
from hwloop.phy.pairs.figures import occupied_band, spectrum
from hwloop.phy.pairs.placement import MOST_CLOCK_OFFSET, Phase, Placement, Repeat

SILENCE = 256
"""Samples on each side of a marker, for echoes to die in."""
_NARROWEST, _HIGHEST = 1 / 32, 0.4
"""A marker's least bandwidth and its highest frequency, in cycles per sample."""
_FREEDOM = 256
"""The least product of a marker's length and its bandwidth."""
_UNEVEN = 4.0
_SHORTEST = 1024
_LONGEST = 8192
_SEARCH = 2**13
_REACH = 16
_EXPECTED = 12.0
"""The evidence needed for a marker at the place where one is due."""
_BLOCK = 256
_SLIP = 0.5
"""By how many samples two repeats' lengths may differ. More is a gap in the recording."""


class _Mark(NamedTuple):
    """A marker as it was found."""

    centre: float
    """In the recording."""
    turns: float
    """The carrier's phase there."""
    strength: float


class Marked:
    """`sent` is complex64 `(samples,)`. On a link that `is_real`, the marker too has Q = 0."""

    def __init__(self, sent: Array, *, is_real: bool) -> None:
        self.sent = sent
        self.is_real = is_real
        self.marker = _marker(sent, is_real)
        self._frequency = 0.0 if is_real else _mean_frequency(self.marker)
        self._centre = _timing_centre(self.marker, self._frequency)
        self.period = len(self.marker) + len(sent) + 2 * SILENCE
        self._piece = Piece(self.marker, is_real=is_real, period=self.period)

    def length(self, repeats: int) -> int:
        return repeats * self.period + len(self.marker)

    def burst(self, repeats: int) -> Array:
        """What to play."""
        silence = np.zeros(SILENCE, np.complex64)
        return np.concatenate([self.marker, *[silence, self.sent, silence, self.marker] * repeats])

    def find(self, recording: Array, repeats: int, ratio: float, phase: Phase) -> list[Repeat]:
        """At most that many, from a recording at `ratio` times the sent rate. A looping source may start anywhere."""
        if self.is_real and recording.imag.any():
            recording = recording.real.astype(np.complex64)
        with one_blas_thread():
            found = list(islice(self._repeats(recording, ratio, phase), repeats))
        lengths = np.array([self.period / (1 + repeat.placement.clock) for repeat in found])
        if len(found) > 2:
            is_whole = np.abs(lengths - np.median(lengths)) <= _SLIP + 4 * _scatter(lengths)
            found = [repeat for repeat, whole in zip(found, is_whole, strict=True) if whole]
        elif len(found) == 2 and np.ptp(lengths) > _SLIP:
            # Two cannot outvote each other, but a gap stretches its repeat out of step with what was sent.
            misfits = [_misfit(self.sent, repeat.received) for repeat in found]
            found = [repeat for repeat, misfit in zip(found, misfits, strict=True) if misfit <= 2 * min(misfits)]
        return [phase.turn(repeat, self.sent) for repeat in found]

    def _repeats(self, recording: Array, ratio: float, phase: Phase) -> Iterator[Repeat]:
        cursor = Placement(0.0, ratio)
        while cursor.start < len(recording):
            window = cursor.read(recording, _SEARCH + len(self.marker))
            match = self._piece.find(window)
            if match is None:
                cursor = cursor.moved(_SEARCH)
                continue
            placement = replace(cursor.moved(match.position), cfo=match.cfo / ratio)
            mark = self._measure(recording, placement, _REACH, phase)
            reach = _REACH + math.ceil(MOST_CLOCK_OFFSET * self.period)
            cursor = cursor.moved(match.position + len(self.marker))
            while mark is not None:
                cursor = Placement(float(round(mark.centre + ratio * len(self.marker))), ratio)
                # A change of the carrier offset that they are read with would move a narrow marker a little.
                due = replace(placement, start=mark.centre, cfo=match.cfo / ratio).moved(self.period - self._centre)
                following = self._measure(recording, due, reach, phase)
                if following is not None:
                    repeat = self._between(recording, mark, following, placement)
                    placement = repeat.placement
                    yield repeat
                mark = following

    def _measure(self, recording: Array, due: Placement, reach: int, phase: Phase) -> _Mark | None:
        """The marker that starts within `reach` samples of where it is due."""
        length = len(self.marker)
        if due.at(length) > len(recording):
            return None
        # Any clock smears every marker alike, as long as they are all read at the nominal rate.
        placement = Placement(float(round(due.start)), due.ratio, 0.0, due.cfo)
        margin = reach + _REACH
        window = placement.read(recording, fft.next_fast_len(length + 2 * margin), -margin)
        received = fft.fft(window - window.mean())[None]
        sent = fft.fft(np.pad(self.marker, (margin, len(window) - length - margin)))[None]
        peaks = find_peaks(received * sent.conj(), reach, phase.polarity)
        if evidence(peaks.value, received, sent)[0] < _EXPECTED:
            return None
        value = complex(peaks.value[0])
        phase.note_polarity(value)
        centre = placement.at(float(peaks.delay[0]) + self._centre)
        turns = np.angle(value) / (2 * np.pi) + placement.cfo * (centre - placement.start)
        return _Mark(centre, float(turns), abs(value) / len(window))

    def _between(self, recording: Array, first: _Mark, second: _Mark, earlier: Placement) -> Repeat:
        distance = second.centre - first.centre
        lead = len(self.marker) - self._centre + SILENCE
        placement = replace(earlier, start=first.centre).with_step(distance / self.period).moved(lead)
        if self.is_real:
            return Repeat(placement, placement.read(recording, len(self.sent)))
        # The clock moves a marker's frequencies too, and the search took that for part of the carrier offset.
        rough = earlier.cfo - self._frequency * (1 / placement.step - 1 / earlier.step)
        spare = (second.turns - first.turns - rough * distance + 0.5) % 1 - 0.5
        placement = replace(placement, cfo=rough + spare / distance)
        received = placement.read(recording, len(self.sent))
        at_start = first.turns + placement.cfo * (placement.start - first.centre)
        markers = (first.strength + second.strength) * complex(phasor(at_start))
        if turns := self._whole_turns(received, markers, lead):
            placement = replace(placement, cfo=placement.cfo + turns / distance)
            received = placement.read(recording, len(self.sent))
        return Repeat(placement, received)

    def _whole_turns(self, received: Array, markers: complex, lead: float) -> int:
        """Two markers cannot count the carrier's whole turns between them. The samples between them can."""
        most = self.period // (4 * len(self.marker))
        blocks = len(received) // _BLOCK
        if not most:
            return 0
        sent, received = (signal[: blocks * _BLOCK].reshape(blocks, -1) for signal in (self.sent, received))
        products = np.vecdot(sent, received)
        turns = np.arange(-most, most + 1)
        size = fft.next_fast_len(16 * blocks)
        sums = fft.fft(products, size)[np.rint(turns * _BLOCK * size / self.period).astype(int)]
        agreement = np.abs(markers + sums * phasor(-turns * (lead + _BLOCK / 2) / self.period))
        return int(turns[agreement.argmax()]) if agreement.max() > 1.05 * agreement[most] else 0


def _misfit(sent: Array, received: Array) -> float:
    """The share of what arrived that no gain on the sent samples explains."""
    explained = abs(np.vdot(sent, received)) ** 2 / (power(sent).sum() * power(received).sum() + TINY)
    return max(1 - float(explained), 1e-6)


def _scatter(values: Array) -> float:
    """Their standard deviation, judged by those near the median."""
    return 1.5 * float(np.median(np.abs(values - np.median(values))))


def _mean_frequency(marker: Array) -> float:
    return float(np.average(fft.fftfreq(len(marker)), weights=power(fft.fft(marker))))


def _timing_centre(marker: Array, frequency: float) -> float:
    """The sample whose delay a correlation gives, if a clock offset stretches the marker.

    What a delay does at its mean `frequency` is taken for the carrier's phase.
    """
    slopes = fft.ifft(fft.fft(marker) * (fft.fftfreq(len(marker)) - frequency))
    return float(np.average(np.arange(len(marker)), weights=power(slopes)))


def _marker(sent: Array, is_real: bool) -> Array:
    """Noise with a nearly even envelope, in the band of `sent`, about as strong, and with no higher peak."""
    lowest = 0.0 if is_real else -_HIGHEST
    low, high = np.clip(occupied_band(sent, is_real=is_real), lowest, _HIGHEST)
    width = max(high - low, _NARROWEST)
    low = min(max((low + high - width) / 2, lowest), _HIGHEST - width)
    density = spectrum(sent)

    def shaped(length: int) -> Array:
        """Like the samples, so that its delay suits them on a link with echoes, but never far from flat."""
        cycles = fft.fftfreq(length)
        in_band = (cycles >= low) & (cycles <= low + width) & (cycles != 0)
        powers = np.interp(cycles, fft.fftshift(fft.fftfreq(len(density))), density)
        limited: Array = np.clip(powers / (powers[in_band].mean() + TINY), 1 / _UNEVEN, _UNEVEN) * in_band
        return limited

    powers = shaped(_LONGEST)
    even_width = powers.mean() ** 2 / (powers**2).mean()
    wanted = np.clip(_FREEDOM / even_width, _SHORTEST, _LONGEST)
    length = 2 ** math.ceil(math.log2(wanted))
    shape = np.sqrt(shaped(length))
    turns = np.random.Generator(np.random.PCG64(0)).random(length)
    marker = fft.ifft(shape * phasor(turns))
    for _ in range(8):
        marker = fft.ifft(shape * np.exp(1j * np.angle(fft.fft(np.exp(1j * np.angle(marker))))))
    # Ends that rise slowly keep it within its band.
    from_end = np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1)) / length
    marker *= np.sin(np.pi / 2 * np.minimum(16 * from_end, 1))
    marker = (marker.real if is_real else marker).astype(np.complex64)
    highest = min(peak_rail(sent) / peak_rail(marker), math.sqrt(power(sent).max() / power(marker).max()))
    # A lone pulse has next to no mean power, and its marker must still be heard.
    scale = np.clip(rms(sent) / rms(marker), highest / 4, highest * (1 - 1e-6))
    scaled: Array = marker * np.float32(scale)
    return scaled
