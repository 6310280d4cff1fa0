"""Where a batch of frames lies in its samples: each frame's timing, clock, carrier offset and DC."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from hwloop.arrays import Array, cache_slices, phasor, running_median
from hwloop.phy.layout import Layout
from hwloop.phy.sync.compare import Comparison
from hwloop.phy.sync.dc import DcFit, dc_response
from hwloop.phy.sync.gains import strongest_delay, window_advance
from hwloop.phy.sync.moments import Moments
from hwloop.phy.windows import Mixer

_NEIGHBOURS = 7
"""Frames on each side whose offsets an unsteady frame takes the median of."""
_FEWEST_PAIRS = 3


class Placement:
    """Each array holds one entry per frame."""

    def __init__(self, layout: Layout, samples: Array, starts: Array, cfo: Array) -> None:
        self.layout, self.modem, self.samples = layout, layout.modem, samples
        self._advance = float(np.rint(window_advance(self.modem, np.zeros(1))[0]))
        self.origin = starts - self._advance
        """Where the frame would start if its windows were not early."""
        self.clock = np.zeros(len(starts))
        """Received samples per sent sample, less 1."""
        self.mixer = Mixer(Moments(samples, starts, layout.length).mean, cfo, starts)
        self.known = np.broadcast_to(layout.fixed, (len(starts), *layout.fixed.shape))
        self._leak = np.zeros(len(starts), np.complex64)
        """The transmitter's carrier leakage, which is DC once the offset is out."""
        self._stretched = False

    def __getitem__(self, frames: Array) -> Self:
        chosen = copy(self)
        chosen._keep(frames)
        return chosen

    def _keep(self, frames: Array) -> None:
        self.origin = self.origin[frames]
        self.clock = self.clock[frames]
        self.mixer = self.mixer[frames]
        self.known = self.known[frames]
        self._leak = self._leak[frames]

    def neighbours(self, anchors: Array, shifts: Array, known: Array) -> Self:
        """For the frames that lie `shifts` samples after the `anchors`, and have those `known` rows."""
        moved = self[anchors]
        moved.origin = moved.origin + shifts
        moved.mixer = replace(moved.mixer, reference=moved.mixer.reference + np.rint(shifts).astype(np.int64))
        moved.known = known
        return moved

    def joined(self, other: "Placement") -> "Placement":
        """These frames and then the `other`'s, which must be in the same samples."""
        both = copy(self)
        for name in "origin", "clock", "known", "_leak":
            setattr(both, name, np.concatenate([getattr(self, name), getattr(other, name)]))
        mixers = vars(self.mixer).values(), vars(other.mixer).values()
        both.mixer = Mixer(*map(np.concatenate, zip(*mixers, strict=True)))
        return both

    def share_offsets(self, frames: Array, pitch: float | None) -> None:
        """Give those `frames` their neighbours' carrier offset and DC, and the batch's clock.

        The `pitch` from frame to frame gives the clock best, unless the frames were sent with pauses between them.
        """

        def shared(values: Array) -> Array:
            return np.where(frames, running_median(values, _NEIGHBOURS), values)

        clock = float(np.median(self.clock))
        doubt = 3 * np.median(np.abs(self.clock - clock)) + 0.2 / self.layout.length
        if pitch is not None and abs(pitch / self.layout.length - 1 - clock) < doubt:
            clock = pitch / self.layout.length - 1
        clocks = np.where(frames, clock, self.clock)
        self.origin = self.origin + (self.clock - clocks) * (self.layout.length // 2)
        self.clock = clocks
        dc = self.mixer.dc
        dc = shared(dc.real) + 1j * shared(dc.imag) if np.iscomplexobj(dc) else shared(dc)
        self.mixer = replace(self.mixer, dc=dc, cfo=shared(self.mixer.cfo))
        self._leak = self._leak * ~frames

    def starts(self, gains: Array) -> Array:
        """Where each frame begins on the strongest path of those `gains`, in samples of the block."""
        first = self._times(np.arange(1))[:, 0] - self.layout.row_times[0]
        return np.asarray(first + strongest_delay(self.modem, gains))

    def demodulate(self, rows: Array) -> Array:
        """The matched-filter outputs `(frames, rows, carriers)`, with the offsets known so far taken out."""
        times = self._times(rows)
        outputs = np.empty((*times.shape, self.modem.carriers), np.complex64)
        for part in cache_slices(len(times), len(rows) * self.modem.row_samples):
            stretch = 1 + self.clock[part] if self._stretched else None
            outputs[part] = self.modem.demodulate(self.samples, times[part], self.mixer[part], stretch)
        if self._leak.any():
            outputs -= self._leak[:, None, None] * dc_response(self.modem, np.zeros(1))
        return outputs

    def follow_dc(self, comparison: Comparison) -> DcFit:
        rows = self.layout.known_rows[: comparison.residual.shape[1] * self.layout.group_rows]
        spin = self._spin(rows)
        fit = DcFit(self.layout, comparison, self.mixer.cfo, spin, self.known[0, : len(rows)] != 0, self._leak != 0)
        self.mixer = replace(self.mixer, dc=self.mixer.dc + fit.dc)
        self._leak = self._leak + fit.leak
        return fit

    def unit_dc(self, rows: Array) -> Array:
        """What `demodulate` makes of a DC of 1."""
        response = dc_response(self.modem, self.mixer.cfo, self.layout.waveform.is_real)
        return np.asarray(self._spin(rows)[..., None] * response)

    def group_spans(self) -> Array:
        """The first sample of each known group and the one after its last, `(frames, groups, 2)`."""
        layout = self.layout
        firsts = self._times(layout.known_rows[:: layout.group_rows]) + self._advance - self.modem.prefix
        return np.rint(firsts[..., None] + [0, layout.group_rows * self.modem.row_samples]).astype(np.int64)

    def _spin(self, rows: Array) -> Array:
        return phasor(-self.mixer.cycles(self._times(rows)))

    def _times(self, rows: Array) -> Array:
        """Where the windows of those rows open. With a prefix, the one at mid-frame is on a whole sample."""
        middle = self.layout.length // 2
        pivot = self.origin + middle * (1 + self.clock)
        pivot = np.rint(pivot) if self.modem.carriers > 1 and not self._stretched else pivot
        times: Array = pivot[:, None] + (self.layout.row_times[rows] - middle) * (1 + self.clock[:, None])
        return times

    def _elapsed(self, rows: Array) -> Array:
        """Samples from the mixer's reference to the middle of those rows."""
        half = (self.modem.row_samples - self.modem.prefix - 1) / 2 if self.modem.carriers > 1 else 0
        elapsed: Array = self._times(rows) + half - self.mixer.reference[:, None]
        return elapsed

    def _cycles(self, rows: Array) -> Array:
        """The mixer's phase in the middle of those rows."""
        return np.asarray(self.mixer.cfo[:, None] * self._elapsed(rows))


def frame_pitch(numbers: Array, starts: Array) -> float | None:
    """The usual number of samples from a frame's start to the next frame's, or None if too few frames show it."""
    pitches = np.diff(starts)[np.diff(numbers) == 1]
    if len(pitches) < _FEWEST_PAIRS:
        return None
    strays = np.abs(pitches - np.median(pitches))
    # Gaps are taken out. Fading then moves each start alone, which hardly shows over half of the batch.
    places = np.cumsum(np.append(0, np.where(strays <= 20 * np.median(strays) + 0.1, pitches, np.median(pitches))))
    lag = len(places) // 2
    return float(np.median(places[lag:] - places[:-lag]) / lag)
