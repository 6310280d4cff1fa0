"""Laying received frames over the sent ones, to a small part of a sample and of a turn."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import next_fast_len

from hwloop.arrays import Array, phasor, power
from hwloop.channel import impairments as impair
from hwloop.channel.twin import Jitter
from hwloop.learn.twin.carrier import is_locked, smooth_walks
from hwloop.learn.twin.excerpts import OCCUPIED, Piece
from hwloop.learn.twin.jitter import Readings, follow_jitter
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.samples import Samples, is_validation
from hwloop.phy.resample import resample

_TEST_EVERY = 4
_END = 32
"""Samples at the end of a piece that may hold a trace of what follows."""
_SEARCH_BLOCK, _PHASE_BLOCK, _JITTER_BLOCK = 64, 4, 2
"""In samples at oversampling 1."""
_LAGS = np.arange(-12, 13)
_DIFFERENTIATOR = np.divide((-1.0) ** _LAGS, _LAGS, where=_LAGS != 0, out=np.zeros(25)) * np.kaiser(25, 4.0)
_QUARTER_TURN = np.array([0.25])


@dataclass(eq=False)
class Track:
    """Where one piece's sent samples lie in its received ones."""

    piece: Piece
    place: slice
    """In the joined samples."""
    start: float
    clock: float
    """Received samples per sent sample, less 1."""
    phase: Array
    """In radians, at each sample."""
    gain: float = 1.0
    clock_weight: float = 0.0
    """The inverse variance of `clock`."""

    @property
    def inside(self) -> Array:
        """The indices between the piece's margins."""
        return np.arange(self.piece.margin, len(self.piece.sent) - min(_END, self.piece.margin))

    @property
    def usable(self) -> Array:
        """Which samples have a known past and were not clipped."""
        usable, clipped = np.zeros(len(self.piece.sent), bool), self.piece.clipped
        usable[self.inside] = True
        if len(clipped) < len(usable) / 4:
            near = (clipped[:, None] - self.start) / (1 + self.clock) + np.array([-1, 0, 1])
            usable[np.clip(np.rint(near), 0, len(usable) - 1).astype(int)] = False
        return usable

    def blocks(self, size: int) -> Array:
        """`inside` as `(blocks, size)`."""
        inside = self.inside
        return inside[: len(inside) // size * size].reshape(-1, size)

    def received(self) -> Array:
        """On the transmitter's clock and carrier."""
        piece, cycles = self.piece, self.phase / (-2 * np.pi)
        values = resample(piece.received, self.start, 1 + self.clock, len(piece.sent), OCCUPIED) / np.float32(self.gain)
        if not piece.waveform.is_real:
            return values * phasor(cycles)
        mean = values.real.mean()
        turned: Array = impair.rotate(values.real - mean, cycles) + mean
        return turned

    def search(self, expected: Array) -> None:
        """Find `expected` roughly. Short blocks are correlated apart, since the phase may wander between them."""
        piece = self.piece
        size, reach = _SEARCH_BLOCK * piece.waveform.oversampling, piece.context - 32
        blocks, span = len(expected) // size, len(expected) + 2 * reach
        if piece.waveform.is_real:
            expected = expected - 1j * impair.rotate(expected, _QUARTER_TURN)
        received = resample(piece.received, piece.context - reach, 1 + self.clock, span, OCCUPIED)
        received = (received - received.mean()) * phasor(-piece.cfo * (np.arange(span) - reach))
        windows = np.lib.stride_tricks.sliding_window_view(received, size + 2 * reach)[::size][:blocks]
        length = next_fast_len(windows.shape[1])
        spectra = np.fft.fft(windows, length) * np.fft.fft(expected[: blocks * size].reshape(blocks, -1), length).conj()

        whole_lag = power(np.fft.ifft(spectra)[:, : 2 * reach + 1]).sum(axis=0).argmax()
        lags = whole_lag + np.linspace(-1, 1, 33)
        correlations = spectra @ phasor(np.fft.fftfreq(length)[:, None] * lags)
        best = power(correlations).sum(axis=0).argmax()
        delay, peaks, times = float(lags[best] - reach), correlations[:, best], np.arange(len(expected))

        self.start = piece.context + delay * (1 + self.clock)
        wander = np.interp(times, (np.arange(blocks) + 0.5) * size, np.unwrap(np.angle(peaks)))
        self.phase = wander + 2 * np.pi * piece.cfo * (times + delay)
        self.gain = float(np.abs(peaks).mean() / length / size / power(expected).mean())

    def follow(self, slopes: Array, residual: Array) -> Readings:
        """Correct gain, start and clock by least squares. Returns what is left to say about the phase.

        `slopes` `(3, samples)` is how the expected signal changes with its gain, with coming early, and with its phase.
        """
        usable, length = self.usable, len(residual)
        ramp = np.linspace(-1, 1, length, dtype=np.float32)
        slopes, residual = slopes * usable, residual * usable
        by_phase, regressors = slopes[2], np.concatenate([slopes, slopes[1:] * ramp])
        rails, target = regressors.view(np.float32).astype(float), residual.view(np.float32)
        inverse = np.linalg.inv(rails @ rails.T)
        gain, early, phase, early_ramp, phase_ramp = changes = inverse @ (rails @ target)
        residual = residual - changes.astype(np.float32) @ regressors
        self.gain *= 1 + gain
        self.start -= early - early_ramp
        self.clock -= 2 * early_ramp / length
        # Noise that fills only the signal's band is denser there than its variance says.
        variance = 2 * self.piece.waveform.oversampling * power(residual).sum() / len(target) + 1e-12
        self.clock_weight = length**2 / (4 * variance * inverse[3, 3])
        return Readings.of(self.phase + phase + phase_ramp * ramp, slopes[0], by_phase, residual)

    def block_phases(self, readings: Readings, size: int) -> Array:
        """The noisy phase that each of `blocks` shows."""
        phases = readings.phase + readings.turn / readings.weight[self.usable].mean()
        means: Array = phases[self.blocks(size)].mean(axis=1)
        return means

    def set_phase(self, centres: Array, course: Array) -> None:
        """From its `course` at those samples. Beyond them it keeps its mean slope."""
        slope, times = (course[-1] - course[0]) / (centres[-1] - centres[0]), np.arange(len(self.phase))
        self.phase = np.interp(times, centres, course - slope * centres) + slope * times


class Alignment:
    """The pieces joined end to end, scaled to an rms near 1. Those of every fourth payload are kept for the test."""

    def __init__(self, pieces: list[Piece]) -> None:
        identities = list(dict.fromkeys(piece.identity for piece in pieces))
        tested = set(identities[_TEST_EVERY - 1 :: _TEST_EVERY])
        pieces = sorted(pieces, key=lambda piece: piece.identity in tested)
        lengths = [len(piece.sent) for piece in pieces]
        self.tracks = [
            Track(piece, slice(end - length, end), piece.context, piece.clock, np.zeros(length))
            for piece, length, end in zip(pieces, lengths, np.cumsum(lengths).tolist(), strict=True)
        ]
        self._is_test = np.repeat([piece.identity in tested for piece in pieces], lengths)
        self._is_validation = np.concatenate([is_validation(np.arange(length), length) for length in lengths])
        sent = np.concatenate([piece.sent for piece in pieces])
        self.sent_rms = float(power(sent).mean()) ** 0.5
        self.received_rms = float(np.mean([piece.received.var(dtype=complex).real for piece in pieces])) ** 0.5
        self.sent: Array = sent / np.float32(self.sent_rms)
        self.walk = 0.0
        """The phase's variance per sample, in rad^2."""
        self.jitter = Jitter()
        self.unfollowed = 0.0
        """The variance of the jitter that is left in the residual."""
        self.absorbed = 0.0
        """The part of the noise that following each piece has taken out of the residual."""

    @property
    def usable(self) -> Array:
        return np.concatenate([track.usable for track in self.tracks])

    @property
    def test(self) -> Array:
        """The indices that neither the weights nor the model's size have seen. There are none with few payloads."""
        return np.flatnonzero(self._is_test & self.usable)

    def samples(self, count: int | None = None) -> Samples:
        """Of the first `count` pieces."""
        tracks = self.tracks[:count]
        received = np.concatenate([track.received() for track in tracks]) / np.float32(self.received_rms)
        sent, used = self.sent[: len(received)], np.flatnonzero((self.usable & ~self._is_test)[: len(received)])
        train, validation = used[~self._is_validation[used]], used[self._is_validation[used]]
        if tracks[0].piece.waveform.is_real:
            return Samples(sent, received, train, validation)
        derotation = phasor(np.concatenate([track.phase for track in tracks]) / (-2 * np.pi))
        return Samples(sent, received, train, validation, derotation, abs((derotation * derotation).mean()) < 0.9)

    def first_piece(self) -> Samples:
        """At its own gain and mean phase: the one that the others are laid over."""
        first = self.tracks[0]
        first.search(self.sent[first.place])
        first.gain, first.phase = 1.0, first.phase - first.phase.mean()
        return self.samples(1)

    def search(self, model: Model) -> Samples:
        """Find every piece roughly."""
        expected = model.arriving(self.sent)
        for track in self.tracks:
            track.search(expected[track.place])
        self._centre_gains()
        return self.samples()

    def follow(self, model: Model, samples: Samples, *, with_jitter: bool = False) -> Samples:
        """Move each piece by what the residual says of its gain, delay, clock and phase.

        Following jitter takes up the errors of a rough model too, which would then never be mended.
        """
        expected = model.arriving(self.sent)
        expected = expected - expected.mean()
        by_timing = impair.convolve(expected, _DIFFERENTIATOR, int(_LAGS[0]))
        slopes = np.stack([expected, by_timing, impair.rotate(expected, _QUARTER_TURN)])
        residual = model.without_rx_image(model.residual(samples), samples)
        size = _PHASE_BLOCK * self.tracks[0].piece.waveform.oversampling
        readings = [track.follow(slopes[:, track.place], residual[track.place]) for track in self.tracks]
        measured = [track.block_phases(each, size) for track, each in zip(self.tracks, readings, strict=True)]
        courses, walk, freedom = smooth_walks(measured)
        for track, course in zip(self.tracks, courses, strict=True):
            track.set_phase(track.blocks(size).mean(axis=1), course)
        self.walk = walk / size
        self.jitter = Jitter()
        self.unfollowed = 0.0
        if with_jitter:
            freedom = self._follow_jitter(readings, not samples.is_real and is_locked(measured, walk)) or freedom
        self.absorbed = (freedom + 3 * len(self.tracks)) / (self.usable.sum() * (1 if samples.is_real else 2))
        self._centre_gains()
        return self.samples()

    def _follow_jitter(self, readings: list[Readings], locked: bool) -> float | None:
        """Returns the freedom used, or None if there is no jitter."""
        block = _JITTER_BLOCK * self.tracks[0].piece.waveform.oversampling
        shared = np.zeros(len(readings))
        if locked:
            # Each recorded point has a phase of its own, which is not noise.
            points = np.array([(track.piece.origin.seed, track.piece.origin.point) for track in self.tracks])
            means = np.array([np.exp(1j * each.phase).mean() for each in readings])
            shared = np.angle((points[:, None] == points).all(axis=-1) @ means)
            readings = [
                replace(each, phase=np.angle(np.exp(1j * (each.phase - phase))))
                for each, phase in zip(readings, shared, strict=True)
            ]
        followed = follow_jitter(readings, block, locked=locked, may_walk=bool(self.walk) and not locked)
        if followed is None:
            return None
        for track, course, phase in zip(self.tracks, followed.courses, shared, strict=True):
            track.phase = course + phase
        self.walk = followed.walk
        self.jitter = followed.jitter
        self.unfollowed = followed.unfollowed
        return followed.freedom

    def _centre_gains(self) -> None:
        """Only changes among equally driven pieces are drift. The rest is the model's to explain."""
        for level in {track.piece.level for track in self.tracks}:
            alike = [track for track in self.tracks if track.piece.level == level]
            mean = float(np.mean([track.gain for track in alike]))
            for track in alike:
                track.gain /= mean

    @property
    def cfo(self) -> float:
        """In cycles per sample: exactly 0 if the phase is steady, or if its walk could make such a slope."""
        if abs(np.mean([phasor(track.phase / (2 * np.pi)).mean() for track in self.tracks])) > 0.98:
            return 0.0
        slopes = [(track.phase[-1] - track.phase[0]) / (len(track.phase) - 1) for track in self.tracks]
        slope = float(np.mean(slopes))
        return slope / (2 * np.pi) if slope**2 > 9 * self.walk / len(self.sent) else 0.0

    @property
    def clock_ppm(self) -> float:
        """Above 0 for a transmitter that runs fast: exactly 0 unless it stands out."""
        weights = np.array([track.clock_weight for track in self.tracks])
        clock = float(np.average([track.clock for track in self.tracks], weights=weights))
        return -1e6 * clock / (1 + clock) if abs(clock) * weights.sum() ** 0.5 > 2.5 and abs(clock) > 1e-8 else 0.0

    def noise_floor(self, residual: Array) -> float | None:
        """The variance among preambles. They are the same signal, so the model's own error drops out of it."""
        first = max((track.piece for track in self.tracks), key=lambda piece: piece.preamble)
        alike = [track for track in self.tracks if track.piece.has_preamble_of(first)]
        usable = np.all([track.usable[: first.preamble] for track in alike], axis=0)
        if len(alike) < 2 or usable.sum() < 16:
            return None
        preambles = np.array([residual[track.place][: first.preamble][usable] for track in alike])
        return float(preambles.var(axis=0, ddof=1).mean())
