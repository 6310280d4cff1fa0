"""Following a batch of frames from their preambles to their payload."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwloop.arrays import TINY, Array, phasor, power
from hwloop.phy import detectors
from hwloop.phy.identity import Stream
from hwloop.phy.layout import GROUP_VALUES, Layout
from hwloop.phy.modem import MOST_OCCUPIED
from hwloop.phy.sync import echoes
from hwloop.phy.sync.bridge import bridge, first_rows, is_far
from hwloop.phy.sync.compare import Comparison
from hwloop.phy.sync.continuity import Continuity
from hwloop.phy.sync.gains import GainFit, strongest_delay, window_shift
from hwloop.phy.sync.identify import identify
from hwloop.phy.sync.moments import Moments
from hwloop.phy.sync.noise import steady_variation
from hwloop.phy.sync.overlap import Overlap
from hwloop.phy.sync.phase import PhaseTrack, walk_rate
from hwloop.phy.sync.placement import Placement, frame_pitch
from hwloop.phy.sync.steadiness import Steadiness, power_moves, steadiness
from hwloop.phy.variation import STEADY, Variation

_FIRST_HORIZON = 4800
"""Cells over which 100 ppm of clock offset stays within what one measurement of delay can see."""
_MOST_PASSES = 4
_SETTLED_CELLS, _SETTLED_SHARE = 0.1, 0.9
"""Timing is refined until no row of that share of the frames moves by as much."""
_LOUDEST_GROUP = 4
_FAR_DC = 0.5
"""Against the power of a head. Its own mean stays well below that."""


class Tracked(NamedTuple):
    """The first axis of every array is the frame."""

    symbols: Array
    """The payload's matched-filter outputs."""
    pilots: Array
    """The same for the known rows."""
    channel: Array
    noise_variance: Array
    variation: Variation
    starts: Array
    """On the strongest path, in samples of the block."""
    continuity: Continuity
    dc_may_step: bool = False


class Tracker(Placement):
    """Call `read_headers`, `refine`, `survey` and `finish`, in that order."""

    def __init__(self, layout: Layout, samples: Array, starts: Array, cfo: Array) -> None:
        super().__init__(layout, samples, starts, cfo)
        self._noise: Array | None = None
        self._surveyed: tuple[Array, Comparison, Array] | None = None
        """The known rows as received, their comparison, and the head's gains."""
        self._overlap: Overlap | None = None

    def _keep(self, frames: Array) -> None:
        super()._keep(frames)
        self._noise = None if self._noise is None else self._noise[frames]
        self._surveyed = None

    def read_headers(self, stream: Stream | None, clear: Array) -> tuple[Array, Array, Array]:
        """Drop the frames that are not from `stream`, and place the others' windows. `clear` ones get more tries.

        Returns, for all frames as they were: the number, whether it was kept, and whether the header was legible.
        """
        layout = self.layout
        if stream is not None:
            self._take_head_dc()
        received = self.demodulate(np.arange(layout.head_rows))
        around = self._advance - self.modem.prefix, self._advance + self.modem.prefix
        numbers = np.zeros(len(received), np.int64)
        kept = legible = np.ones(len(received), bool)
        if stream is not None:
            numbers, self.known, kept, legible = identify(
                layout, stream, _limited(layout, received), self._advance, clear
            )
            received = received[kept]
            self._keep(kept)
        if kept.any():
            comparison, gains = self._compare(received, around)
            self._follow_carrier(comparison)
            self._follow_clock(comparison)
            if self.modem.prefix:
                self.origin = self.origin + window_shift(self.modem, gains, comparison.noise / layout.head_rows)
            snr = float(np.median(power(gains).mean(axis=1) / comparison.noise))
            if stream is not None and is_far(layout, snr):
                self._bridge(snr)
        return numbers, kept, legible

    def _take_head_dc(self) -> None:
        """Where DC steps within a frame, the frame's mean is so far from the head's that the header would drown."""
        head = Moments(self.samples, self.mixer.reference, self.layout.head_rows * self.modem.row_samples)
        far = power(head.mean - self.mixer.dc) > _FAR_DC * head.variance
        self.mixer = replace(self.mixer, dc=np.where(far, head.mean, self.mixer.dc))

    def _bridge(self, snr: float) -> None:
        layout = self.layout
        clock, cfo = bridge(layout, self.samples, self._times(first_rows(layout)), self.mixer, self.known, snr)
        self.clock = self.clock + clock
        self.origin = self.origin - clock * layout.row_times[: layout.head_rows].mean()
        self.mixer = replace(self.mixer, cfo=self.mixer.cfo + cfo)

    def refine(self, undo_rx_imbalance: bool) -> None:
        """Settle timing, carrier and DC on the pilots, reaching further into a long frame as the clock is learned."""
        layout, cell = self.layout, self.modem.oversampling
        ends = layout.row_times[layout.known_rows[layout.group_rows - 1 :: layout.group_rows]]
        groups, horizon = layout.head_rows // layout.group_rows, _FIRST_HORIZON * cell
        while groups < len(ends):
            groups = max(groups + 1, int(np.searchsorted(ends, horizon)))
            horizon = 4 * ends[groups - 1]
            for _ in range(_MOST_PASSES):
                comparison, _ = self._compare(self._demodulate_known(groups * layout.group_rows))
                self.follow_dc(comparison)
                self._follow_carrier(comparison)
                if np.mean(self._follow_clock(comparison) < _SETTLED_CELLS * cell) > _SETTLED_SHARE:
                    break
        if undo_rx_imbalance:
            self._undo_rx_imbalance()
        self._stretched = self._needs_resampling(comparison)
        if self.modem.short_prefix or cell == 1 > self.modem.alpha:
            self._try_exact_timing()

    def survey(self, numbers: Array) -> Steadiness:
        """Find the frames that are not steady. They mislead `refine`, so they are given their neighbours' offsets."""
        _, comparison, rough = self._survey()
        if not self.layout.header_rows:
            return Steadiness(np.zeros(len(rough), bool), False)
        found = steadiness(self.layout, comparison)
        mistimed = ~found.unsteady & ~comparison.intact(self.clock)
        if mistimed.any():  # Echoes that fade move the delay, as a gap does.
            found.unsteady[mistimed] = power_moves(self.layout, self[mistimed].demodulate(self.layout.payload_rows))
        if found.unsteady.any():
            self.share_offsets(found.unsteady, frame_pitch(numbers, self.starts(rough)))
            self._surveyed = None
        return found

    def _survey(self) -> tuple[Array, Comparison, Array]:
        if self._surveyed is None:
            received = self._demodulate_known(len(self.layout.known_rows))
            if self.layout.waveform.is_real and self.modem.alpha < 1:
                rows = self.layout.known_rows
                self._overlap = Overlap.find(
                    self.layout, received, self.known, self.mixer.cfo, self._image_cycles(rows)
                )
                self._remove_overlap(received, rows)
            self._surveyed = received, *self._compare(received)
        return self._surveyed

    def finish(self) -> Tracked:
        """For steady frames: follow the phase through each, fit its channel, and demodulate its payload."""
        layout, modem = self.layout, self.modem
        received, comparison, rough = self._survey()
        intact = comparison.intact(self.clock)
        self.follow_dc(comparison).remove_from(received)
        start, growth = self._follow_carrier(comparison)
        received *= phasor(-growth[:, None] / (2 * np.pi) * self._elapsed(layout.known_rows))[..., None]

        wander = comparison.phases - start[:, None] - growth[:, None] * comparison.times
        track = None
        if rate := walk_rate(comparison.times, wander[intact], comparison.phase_variances[intact]):
            track = PhaseTrack(layout, rate, wander, comparison.phase_variances)
            received *= track.undo(layout.known_rows)

        gains, noise = self._fit_channel(received, rough)
        expected = modem.correlate(self.known * gains[:, None])
        symbols = self.demodulate(layout.payload_rows)[..., layout.payload_carriers]
        self._remove_overlap(symbols, layout.payload_rows)
        if modem.carriers == 1:
            symbols, received, noise = self._without_echoes(symbols, received, expected, noise, track)
        if track is not None:
            if layout.header_rows and (modem.alpha == 1 or detectors.best_receiver(layout) != "linear"):
                track.follow_decisions(symbols, gains, noise)
            symbols *= track.undo(layout.payload_rows)
        variation = (
            steady_variation(layout, symbols, received - expected, gains, noise) if layout.header_rows else STEADY
        )
        channel = gains[:, layout.payload_carriers]
        return Tracked(symbols, received, channel, noise, variation, self.starts(gains), Continuity.settled(intact))

    def _remove_overlap(self, outputs: Array, rows: Array) -> None:
        if self._overlap is not None:
            self._overlap.remove(outputs, rows, self._image_cycles(rows))

    def _image_cycles(self, rows: Array) -> Array:
        """A band at half the sample rate is mirrored about that frequency, which has no phase between samples."""
        waveform, times = self.layout.waveform, self._times(rows)
        at_top = waveform.if_cycles > 0.25 and waveform.least_rate_hz >= MOST_OCCUPIED * waveform.sample_rate_hz
        return np.asarray(self._cycles(rows) - 0.5 * at_top * (times - np.rint(times)))

    def _try_exact_timing(self) -> None:
        """A window on whole samples can take in the edges of its neighbours. Read between them, if that helps."""
        count = len(self.layout.known_rows)
        comparison, gains = self._compare(self._demodulate_known(count))
        before = self.origin, self._stretched, self._noise
        delay = strongest_delay(self.modem, gains)
        opens = self._times(np.arange(1))[:, 0] - self.layout.row_times[0] * (1 + self.clock)
        self.origin = opens + delay - (self._advance if self.modem.short_prefix else np.rint(delay))
        self._stretched = True
        exact, _ = self._compare(self._demodulate_known(count))
        if power(exact.residual).sum() > 0.99 * power(comparison.residual).sum():
            self.origin, self._stretched, self._noise = before

    def _needs_resampling(self, comparison: Comparison) -> bool:
        """Turning the outputs stands in for resampling only as long as the error of doing so is lost in the noise."""
        modem, drift = self.modem, np.median(self.clock)
        # Both are against the signal's power. A clock offset makes the carriers leak into each other.
        noise = 2 * GROUP_VALUES * np.median(comparison.phase_variances[:, 0])
        error = (np.pi * modem.carriers * drift) ** 2 / 36
        if modem.alpha < 1:
            error += min(abs(drift) * self.layout.length, 1) ** 2 / (6 * modem.carriers * modem.oversampling**2)
        has_guard_band = modem.alpha / modem.oversampling < 0.85
        return bool(has_guard_band and error > 0.01 * noise)

    def _demodulate_known(self, count: int) -> Array:
        received = self.demodulate(self.layout.known_rows[:count])
        return received if self.layout.header_rows else received * (self.known[:, :count] != 0)

    def _compare(self, received: Array, span: tuple[float, float] | None = None) -> tuple[Comparison, Array]:
        head, known = self.layout.head_rows, self.known[:, : received.shape[1]]
        span = span or (-self.modem.oversampling, self.modem.prefix + self.modem.oversampling)
        gains, fitted = GainFit(self.modem, received[:, :head], known[:, :head], self._noise).within(*span)
        comparison = Comparison(self.layout, received, known, gains, fitted)
        self._noise = comparison.noise
        return comparison, gains

    def _follow_carrier(self, comparison: Comparison) -> tuple[Array, Array]:
        start, growth = comparison.phase_line()
        self.mixer = replace(self.mixer, cfo=self.mixer.cfo + growth / (2 * np.pi))
        return start, growth

    def _follow_clock(self, comparison: Comparison) -> Array:
        """Returns the largest move of any of the rows compared."""
        start, growth = comparison.delay_line()
        self.clock = self.clock + growth
        if self.modem.carriers == 1:  # With more, a common delay is part of the channel.
            self.origin = self.origin + start
        moved: Array = np.maximum(np.abs(start), np.abs(start + growth * comparison.times[-1]))
        return moved

    def _undo_rx_imbalance(self) -> None:
        """Without a carrier offset the image stays on its mirror carrier, and is left for a receiver to learn."""
        turns = abs(np.median(self.mixer.cfo)) * self.layout.length
        if turns < 0.1 or turns * len(self.origin) < 1:
            return
        if image := Moments(self.samples, self.mixer.reference, self.layout.length).image():
            balanced = self.samples.conj()
            balanced *= np.complex64(-image)
            balanced += self.samples
            self.samples = balanced
            self.mixer = replace(self.mixer, dc=self.mixer.dc - image * self.mixer.dc.conj())
            self.follow_dc(self._compare(self._demodulate_known(len(self.layout.known_rows)))[0])

    def _fit_channel(self, received: Array, rough: Array) -> tuple[Array, Array]:
        """The gains and the noise variance, from all known rows."""
        assert self._noise is not None
        # A link distorts every period of the preamble alike, so they count for less than fresh rows do.
        weights = np.ones((received.shape[1], 1), np.float32)
        weights[: self.layout.preamble_rows] = 0.5**0.5 if self.layout.header_rows else 1
        received, known = received * weights, self.known * weights
        gains, fitted = GainFit(self.modem, received, known, self._noise).best(rough)
        residual = (received - self.modem.correlate(known * gains[:, None])).reshape(len(gains), -1)
        values = float(((known[0] != 0) * weights**2).sum())
        noise = np.vecdot(residual, residual).real / np.maximum(values - fitted / self.modem.alpha, values / 8)
        return gains, noise + 1e-10 * power(gains).mean(axis=1) + TINY

    def _without_echoes(
        self, symbols: Array, known: Array, expected: Array, noise: Array, track: PhaseTrack | None
    ) -> tuple[Array, Array, Array]:
        layout = self.layout
        groups = len(known), -1, layout.group_rows
        if not echoes.has_echoes((known - expected).reshape(groups), expected.reshape(groups)):
            return symbols, known, noise
        undo = np.ones(1, np.complex64) if track is None else track.undo(layout.payload_rows)
        rows = np.empty((len(known), len(layout.row_times)), np.complex64)
        rows[:, layout.known_rows], rows[:, layout.payload_rows] = known[..., 0], (symbols * undo)[..., 0]
        rows, noise = echoes.remove_echoes(rows, layout.known_rows, expected[..., 0])
        return rows[:, layout.payload_rows, None] * undo.conj(), rows[:, layout.known_rows, None], noise


def _limited(layout: Layout, head: Array) -> Array:
    """The rows of the `head`, with each group that interference has made far stronger than the rest turned down."""
    groups = head.reshape(len(head), layout.head_rows // layout.group_rows, -1)
    powers = np.vecdot(groups, groups).real + TINY
    most = _LOUDEST_GROUP * powers.min(axis=1, keepdims=True)
    return head if (powers <= most).all() else (groups * np.minimum(most / powers, 1)[..., None]).reshape(head.shape)
