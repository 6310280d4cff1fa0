"""Finding a complex signal in a recorded band that is wider than it: the spectrum proposes, and a header confirms."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from hwloop.arrays import TINY, Array, power
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.acquire import acquire
from hwloop.phy.sync.baseband import at_waveform_rate
from hwloop.phy.sync.blocks import Block
from hwloop.phy.sync.gains import window_advance
from hwloop.phy.sync.identify import identify
from hwloop.phy.windows import Mixer

_BAND_BINS, _FLANK_BINS = 32, 6
"""The spectrum's resolution: bins across the signal, and on each side of it."""
_SEGMENT_CELLS = 256
"""Cells from one segment of the spectrum to the next. The shortest frame has at least two segments."""
_LEAST_SEGMENTS, _SLICE_SEGMENTS = 128, 8
_STRONGEST_PLACES, _CLEAREST_PLACES = 4, 10
_MOST_LOOKAHEAD = 2**23
_PROBE_CELLS = 4096


class Tuner:
    """Watches blocks of a recording, which has `step` samples for each of the waveform's, until it has found `stream`.

    Another transmitter's frames do not count, and the centre does not change once it is found.
    """

    def __init__(self, layout: Layout, stream: Stream | None, step: float) -> None:
        waveform = layout.waveform
        self.layout = layout
        self.centre = 0.0
        """In cycles per recorded sample. It stays 0 for a signal that is near enough to be received as it is."""
        self._step = step
        self._cell = waveform.oversampling * step
        self._width = waveform.occupied_hz / waveform.sample_rate_hz / step
        # An offset must leave the band inside the filters that resample it and that search for its preamble.
        self._near = 1 / (8 * self._cell) if step == 1 else min(1 / (8 * self._cell), self._width / 20)
        if step > 1:
            self._near = min(self._near, (1 / step - self._width) / 4)
        has_room = step != 1 or 1 - self._width > 1 / self._cell
        self._sought = stream if has_room and not waveform.is_real else None
        head = step * layout.row_times[layout.head_rows] * 1.01 if layout.header_rows else 0
        self.lookahead = 0 if self._sought is None else min(int(head), _MOST_LOOKAHEAD)
        """Samples by which blocks must overlap, so that every header is whole in one of them."""

    def look(self, samples: Array) -> None:
        bins = fft.next_fast_len(round(_BAND_BINS / self._width))
        if self._sought is None or len(samples) < 2 * bins:
            return
        hop = max(bins // 2, min(int(_SEGMENT_CELLS * self._cell), len(samples) // _LEAST_SEGMENTS))
        slices = _spectrogram(samples, bins, hop)
        band = round(self._width * bins)
        places = [fft.fftfreq(bins)[peak] for peak in _humps(slices, band)]
        if all(abs(place) <= self._near for place in places):
            return
        reach = int(max(2 * self.layout.length * self._step, _PROBE_CELLS * self._cell))
        inside = np.arange(band) - band // 2
        levels = {place: slices[:, (round(place * bins) + inside) % bins].sum(axis=1) for place in [0.0, *places]}
        # A converter's images of the signal have its headers too, so the strongest place goes first.
        for place in sorted(levels, key=lambda place: -levels[place].max()):
            middle = int((levels[place].argmax() + 0.5) / len(slices) * len(samples))
            found = self._centres(samples[max(0, middle - reach) : middle + reach], place, self._sought)
            # From far off only a part of the band is seen, and perhaps through an alias.
            found = found[np.abs(found - place) < self._width / 2]
            if len(found):
                centre = float(np.median(found))
                self.centre = 0.0 if abs(centre) <= self._near else centre
                self._sought = None
                return

    def _centres(self, samples: Array, place: float, stream: Stream) -> Array:
        """The exact centre of each of the stream's frames that can be read around `place`."""
        layout = self.layout
        if self._step != 1:
            samples = at_waveform_rate(Block(samples, 0, 0, len(samples), place), layout.waveform, self._step)
        found = acquire(Block(samples, 0, 0, len(samples), place * self._step), layout)
        if not len(found.start):
            return np.zeros(0)
        advance = float(np.rint(window_advance(layout.modem, np.zeros(1))[0]))
        times = found.start[:, None] - advance + layout.row_times[: layout.head_rows]
        mixer = Mixer(np.full(len(times), samples.mean()), found.cfo, found.start)
        head = layout.modem.demodulate(samples, times, mixer)
        valid = identify(layout, stream, head, advance, np.ones(len(head), bool))[2]
        return np.asarray(found.cfo[valid] / self._step)


def _spectrogram(samples: Array, bins: int, hop: int) -> Array:
    """Power `(slices of time, bins)`. DC is taken out, and each slice is the mean of several segments."""
    segments = sliding_window_view(samples, bins)[::hop]
    spectra = power(fft.fft((segments - segments.mean()) * np.hanning(bins).astype(np.float32)))
    firsts = np.linspace(0, len(spectra), max(1, len(spectra) // _SLICE_SEGMENTS), endpoint=False, dtype=int)
    return np.asarray(np.add.reduceat(spectra, firsts) / np.diff(firsts, append=len(spectra))[:, None])


def _humps(slices: Array, band: int) -> Iterator[int]:
    """The middle bins of the strongest runs of `band` bins, and of those that stand most clearly over a side.

    The mean over time shows a weak signal that lasts, and a single slice shows a short burst.
    """
    # Logarithms keep a tone from counting for much. That of a mean of n segments scatters by 1 / sqrt(n).
    _, lasting = _contrast(np.log(slices.mean(axis=0, keepdims=True) + TINY), band)
    levels, brief = _contrast(np.log(slices + TINY), band)
    scatter = (2 / (_SLICE_SEGMENTS * _FLANK_BINS)) ** 0.5
    clearness = np.maximum(lasting[0] / (4 * scatter / len(slices) ** 0.5 + 0.02), brief.max(axis=0) / (5 * scatter))
    # In a clean recording, the ripples of a signal's skirts can be clearer than the signal.
    strength = levels.max(axis=0)
    yield from _peaks((strength - strength.min() + 1) * (clearness > 1), band, _STRONGEST_PLACES)
    yield from _peaks(clearness, band, _CLEAREST_PLACES)


def _peaks(score: Array, band: int, most: int) -> Iterator[int]:
    """The highest places of a circular `score`, which is used up, that reach 1 and lie most of a band apart."""
    for _ in range(most):
        peak = int(score.argmax())
        if score[peak] < 1:
            return
        yield peak
        score[(peak + np.arange(-(3 * band // 4), 3 * band // 4 + 1)) % len(score)] = 0


def _contrast(levels: Array, band: int) -> tuple[Array, Array]:
    """For each middle bin, the mean of `levels` `(rows, bins)` over the band, and its rise over the lower flank."""
    bins = levels.shape[1]
    totals = np.cumsum(np.tile(levels, 3), axis=1, dtype=np.float64)
    lowest = bins - band // 2 - 1

    def mean(first: int, count: int) -> Array:
        return np.asarray(totals[:, first + count :][:, :bins] - totals[:, first:][:, :bins]) / count

    inside = mean(lowest, band)
    return inside, inside - np.minimum(mean(lowest - _FLANK_BINS, _FLANK_BINS), mean(lowest + band, _FLANK_BINS))
