"""Links that fade, step or suffer interference, each beside a receiver that is told the channel and the noise.

The fading is Sionna's, and that receiver takes nothing from hwloop's sync.
"""

from dataclasses import dataclass

import numpy as np

from hwloop.phy import detectors
from hwloop.phy.constellation import to_bits
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.llrs import bit_information, exact_llrs
from hwloop.phy.sync import Receiver
from hwloop.phy.transmit import build_frames
from hwloop.phy.waveform import Waveform
from tests.outside import tone_matrix

STREAM = Stream(5)
LEAD, EARLY, STRIDE, CARRIER_HZ = 200, 6, 32, 3.5e9


def tdl_taps(model, spread_s, doppler_hz, samples, rate_hz, seed):
    """Sionna's taps `(times, lags)` at every `STRIDE`th sample. The first path is at the lag `EARLY`."""
    import sionna.phy
    from sionna.phy.channel import cir_to_time_channel
    from sionna.phy.channel.tr38901 import TDL

    sionna.phy.config.seed = seed
    speed = doppler_hz * 299_792_458 / CARRIER_HZ
    gains, delays = TDL(model, spread_s, CARRIER_HZ, min_speed=speed)(1, samples // STRIDE + 2, rate_hz / STRIDE)
    last = int(delays.max() * rate_hz) + EARLY
    return cir_to_time_channel(rate_hz, gains, delays, -EARLY, last).numpy().reshape(-1, EARLY + last + 1)


@dataclass
class Tally:
    frames: int = 0
    scored: int = 0
    bits: int = 0
    errors: int = 0
    known_errors: int = 0
    information: float = 0.0
    known_information: float = 0.0

    def __add__(self, other):
        return Tally(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def ber_ratio(self):
        return self.errors / self.known_errors

    @property
    def bmi_ratio(self):
        return self.information / self.known_information


class MovingLink:
    """Frames back to back at unit power. Call `fade`, `step` or `interfere`, and then `score`."""

    def __init__(self, frames, esn0_db, seed=0, **waveform):
        self.waveform = Waveform(**waveform)
        self.layout, self.frames, self.seed = frame_layout(self.waveform), frames, seed
        self.rng = np.random.default_rng(seed)
        sent = build_frames(self.layout, STREAM, np.arange(frames)).ravel() / self.waveform.rms
        self.clean = np.pad(sent, LEAD)
        self.times = np.arange(len(self.clean))
        self.taps = None
        self.dc = 0.0
        """The receiver's, ahead of the gain. The receiver that knows the channel never meets it."""
        self.gain = np.ones(len(self.clean), complex)
        self.variance = np.full(len(self.clean), self.waveform.oversampling * 10 ** (-esn0_db / 10))

    def fade(self, model, spread_s, doppler_hz):
        self.taps = tdl_taps(model, spread_s, doppler_hz, len(self.clean), self.waveform.sample_rate_hz, self.seed)
        grid, padded = STRIDE * np.arange(len(self.taps)), np.pad(self.clean, (self.taps.shape[1], EARLY))
        self.clean = sum(
            np.interp(self.times, grid, tap) * padded[self.taps.shape[1] + EARLY - lag :][: len(self.times)]
            for lag, tap in enumerate(self.taps.T)
        )
        return self

    def step(self, step_db, every_frames, degrees=0.0, noise_too=True):
        """The gain goes up and down in turn, at a random place in each stretch of that many frames."""
        period = int(every_frames * self.layout.length)
        places = np.arange(0, len(self.times), period) + self.rng.integers(period, size=-(-len(self.times) // period))
        raised = np.searchsorted(places, self.times) % 2
        self.gain = self.gain * (10 ** (step_db / 20) * np.exp(1j * np.radians(degrees))) ** raised
        self.variance = self.variance * 10 ** (step_db * raised * noise_too / 10)
        return self

    def interfere(self, level_db, samples, every_frames):
        """Bursts of white noise, at `level_db` against the signal within its band."""
        period = int(every_frames * self.layout.length)
        for first in range(0, len(self.times), period):
            first += self.rng.integers(period)
            self.variance[first : first + samples] += self.waveform.oversampling * 10 ** (level_db / 10)
        return self

    def samples(self, cfo=0.0):
        noise = np.sqrt(self.variance / 2) * self.rng.standard_normal(2 * len(self.times)).view(complex)
        self.arrived = self.clean * self.gain + noise
        mixed = self.arrived * np.exp(2j * np.pi * cfo * self.times) + self.dc * self.gain
        return (0.05 * mixed).astype(np.complex64)

    def score(self, receiver=None, cfo=1.1e-3):
        """hwloop's receiver on every frame that it scores, and the one that knows the channel on the same frames."""
        frames = self.found = Receiver(self.layout, STREAM).receive_all([self.samples(cfo)])
        if not frames.ok.any():
            return Tally(self.frames)
        frames, receiver = frames[frames.ok], receiver or detectors.best_receiver(self.layout)
        inputs = frames.symbols, frames.channel, frames.noise_variance, frames.variation
        ours = detectors.detect(receiver, self.layout, *inputs).llrs
        known = self.known_llrs(frames.number, receiver)
        bits = to_bits(self.layout.labels(STREAM, frames.number), self.waveform.bits_per_symbol)
        errors = (int(np.count_nonzero((llrs > 0) != bits)) for llrs in (ours, known))
        information = (bit_information(llrs, bits) for llrs in (ours, known))
        return Tally(self.frames, len(frames.number), bits.size, *errors, *information)

    def known_llrs(self, numbers, receiver):
        """From each symbol's true gains and noise, both as means over its window."""
        waveform, layout = self.waveform, self.layout
        opens = (LEAD + numbers[:, None] * layout.length + layout.row_times[layout.payload_rows]).ravel()
        if waveform.kind == "single-carrier":
            pulse = layout.modem.pulse / waveform.oversampling
            outputs = np.convolve(self.arrived, pulse[::-1])[opens + len(pulse) - 1 - layout.modem.lead, None]
            early, windows = 0, opens[:, None]
        else:
            tones = tone_matrix(waveform.subcarriers, waveform.alpha, waveform.oversampling)
            early = min(EARLY if waveform.alpha == 1 else 3, waveform.prefix // 2)
            windows = opens[:, None] - early + np.arange(len(tones))
            outputs = self.arrived[windows] @ tones.conj() / waveform.oversampling
        frequencies = layout.modem.frequencies
        gains = self.gain[windows].mean(axis=1)[:, None] * np.exp(-2j * np.pi * frequencies * early)
        if self.taps is not None:
            taps = self.taps[np.rint(windows.mean(axis=1) / STRIDE).astype(int)]
            gains = gains * (taps @ np.exp(-2j * np.pi * np.outer(np.arange(taps.shape[1]) - EARLY, frequencies)))
        # A gain that steps inside a window spreads each carrier over the others.
        noise = self.variance[windows].mean(axis=1) / waveform.oversampling + self.gain[windows].var(axis=1)
        shape = len(numbers), waveform.symbols, waveform.carriers, waveform.bits_per_symbol
        if waveform.alpha == 1:
            return exact_llrs(outputs / gains, noise[:, None] / np.abs(gains) ** 2, waveform.constellation).reshape(
                shape
            )
        rows = outputs[:, None].astype(np.complex64), gains.astype(np.complex64), noise
        return detectors.detect(receiver, layout, *rows).llrs.reshape(shape)
