"""Waveforms drawn from the whole range of `[waveform]`, and how far from theory each is received.

The link shares no code with hwloop. Its noise gives a BER near 1e-2 on orthogonal carriers.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import ValidationError
from scipy import fft, linalg, special, stats

from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Receiver
from hwloop.phy.transmit import build_frames
from hwloop.phy.waveform import Waveform

MOST_LOSS_DB = 0.3
ESN0_DB_BY_BITS = {1: 4.3, 2: 7.3, 3: 11.5, 4: 13.9, 5: 17.0, 6: 19.7, 7: 23.0, 8: 25.4}
_BURST_SAMPLES, _BURST_VALUES = 2**19, 6000
_MOST_VALUES, _MOST_SAMPLES = 60_000, 2**26


def draw_settings(seed, quick=False):
    """A `[waveform]` table. Each key is at an end of its range in a good part of the draws.

    If `quick`, the sizes that cost the most time are left out.
    """
    rng = np.random.default_rng([14, seed])

    def between(low, high):
        return float(rng.choice([low, high, rng.uniform(low, high)], p=[0.25, 0.15, 0.6]))

    def count(low, high):
        return round(np.exp(between(np.log(low), np.log(high))))

    real = rng.random() < 0.5
    oversampling = count(2 if real else 1, 8 if quick else 32)
    settings = {
        "oversampling": oversampling,
        "bandwidth_hz": 10 ** between(0, 12),
        "pilot_spacing": count(1, 64),
        "backoff_db": between(0, 80),
        "code_rate": between(0.01, 1),
    }
    if rng.random() < 0.2:
        settings |= {"kind": "single-carrier", "rolloff": between(0.1, 1), "symbols_per_frame": count(1, 20_000)}
        width = 1 + settings["rolloff"]
    else:
        subcarriers = count(8, 300 if quick else 1024)
        width = 1.0 if rng.random() < 0.6 else between(0.5, 0.999)
        settings |= {
            "subcarriers": subcarriers,
            "alpha": width,
            "symbols_per_frame": count(1, 20_000 // subcarriers + 30),
        }
        if rng.random() < 0.6:
            settings["prefix_samples"] = round(between(0, 1) ** 2 * subcarriers * oversampling)
    if real:
        # Half of the bands lie within a few subcarriers of an end.
        room = max(oversampling / 2 - width, 0)
        gap = between(0, 1) * (min(room, 0.1) if rng.random() < 0.5 else room)
        middle = width / 2 + (gap if rng.random() < 0.7 else room - gap)
        settings["if_hz"] = middle * settings["bandwidth_hz"]
    if rng.random() < 0.85:
        return settings | {"modulation": str(rng.choice(["bpsk", "qpsk", "qpsk", "16qam", "64qam", "256qam"]))}
    size = 2 ** int(rng.integers(1, 9))
    tables = {
        "ring": np.exp(2j * np.pi * np.arange(size) / size),
        "levels from 0": np.arange(size) + 0j,
        "cloud": rng.standard_normal(2 * size).view(complex),
    }
    points = tables[rng.choice(list(tables))]
    return settings | {"modulation": "table", "points": [(float(point.real), float(point.imag)) for point in points]}


def load(settings):
    """The waveform, or None if it is refused. Only a band that the sample rate cannot hold may be."""
    try:
        return Waveform(**settings)
    except ValidationError as error:
        reason = error.errors()[0]["ctx"]["error"]
        width = 1 + settings["rolloff"] if "rolloff" in settings else settings["alpha"]
        assert reason.key == "oversampling", reason
        assert settings["oversampling"] < width * (2 if "if_hz" in settings else 1)
        return None


@dataclass
class Outcome:
    frames: int = 0
    lost: int = 0
    values: int = 0
    error: float = 0.0
    """Summed over the values, in units of the noise."""
    floor: float = 1.0
    """What theory gives for each value."""
    wrong: int = 0
    """Symbol errors on orthogonal carriers."""
    wrong_in_theory: int = 0
    """Those of a link that is 0.3 dB worse than theory, among ten times as many."""

    @property
    def loss_db(self):
        """How much more `rx_symbols - C diag(channel) s` holds than theory says."""
        return 10 * np.log10(self.error / self.values / self.floor) if self.values else np.inf

    @property
    def margin_db(self):
        """To the limit above theory, or to that below the noise, which no honest receiver can pass."""
        return MOST_LOSS_DB - max(self.loss_db, -self.loss_db - 10 * np.log10(self.floor))

    @property
    def passed(self):
        too_many = stats.binom.sf(self.wrong - 1, self.wrong + self.wrong_in_theory, 1 / 11) < 1e-5
        return not self.lost and self.margin_db > 0 and not too_many


def measure(waveform, seed, offsets):
    """Send bursts until the loss is clearly under the limit, or is known to 0.02 dB."""
    layout, rng, outcome = frame_layout(waveform), np.random.default_rng(seed), Outcome()
    values = waveform.symbols * waveform.carriers
    frames = max(1, min(_BURST_SAMPLES // layout.length, -(-_BURST_VALUES // values)))
    while not outcome.lost and outcome.values < _MOST_VALUES and outcome.frames * layout.length < _MOST_SAMPLES:
        _add_burst(outcome, layout, Stream(seed), outcome.frames + np.arange(frames), rng, offsets)
        if outcome.margin_db > 2 * 4.34 / np.sqrt(max(1, waveform.alpha * outcome.values)):
            break
    return outcome


def _add_burst(outcome, layout, stream, numbers, rng, offsets):
    waveform, points = layout.waveform, layout.waveform.constellation
    noise = 10 ** (-ESN0_DB_BY_BITS[waveform.bits_per_symbol] / 10)
    sent = build_frames(layout, stream, numbers).ravel() / waveform.rms
    frames = Receiver(layout, stream).receive_all([link(sent, waveform, noise, rng, offsets)])
    frames = frames[frames.ok]
    outcome.frames += len(numbers)
    outcome.lost += len(numbers) - len(frames.number)
    assert set(frames.number) <= set(numbers)
    if not len(frames.number):
        return
    labels = layout.labels(stream, frames.number)
    expected = points[labels] * frames.channel[:, None]
    if waveform.alpha < 1:
        expected = expected @ _correlation(waveform).T
    outcome.floor = _real_sefdm_floor(waveform, noise)
    outcome.values += labels.size
    outcome.error += np.sum(np.abs(frames.symbols - expected) ** 2) / np.mean(np.abs(frames.channel) ** 2) / noise
    if waveform.alpha == 1:
        # A few thousand decisions show whether the errors are noise-like, or sit on one carrier.
        chosen = rng.permutation(labels.size)[: 100_000 // len(points)]
        equalised, labels = (frames.symbols / frames.channel[:, None]).ravel()[chosen], labels.ravel()[chosen]
        outcome.wrong += _symbol_errors(equalised, points, labels)
        labels = np.tile(labels, 10)
        deviation = np.sqrt(noise * 10 ** (MOST_LOSS_DB / 10) / 2)
        ideal = points[labels] + deviation * rng.standard_normal(2 * len(labels)).view(complex)
        outcome.wrong_in_theory += _symbol_errors(ideal, points, labels)


@lru_cache(maxsize=1)
def _correlation(waveform):
    """`C[l, n]`, the mean over a symbol of tone `n` times the conjugate of tone `l`, summed as a geometric series."""
    size = waveform.subcarriers * waveform.oversampling
    angles = 2 * np.pi * waveform.alpha / size * np.arange(waveform.subcarriers)
    return linalg.toeplitz(np.exp(-0.5j * angles * (size - 1)) * special.diric(angles, size)).astype(np.complex64)


@lru_cache(maxsize=1)
def _real_sefdm_floor(waveform, noise):
    """Real SEFDM's tones overlap their images. This is the error of the best linear canceller, over the noise."""
    if waveform.alpha == 1 or not waveform.is_real:
        return 1.0
    count, size = waveform.subcarriers, waveform.subcarriers * waveform.oversampling
    cycles = waveform.if_hz / waveform.sample_rate_hz + (np.arange(count) - (count - 1) / 2) * waveform.alpha / size
    own = linalg.toeplitz(special.diric(2 * np.pi * (cycles - cycles[0]), size))
    images = linalg.hankel(*(special.diric(2 * np.pi * (cycles + end), size) for end in cycles[[0, -1]]))
    error = 0.0
    for image in (images, -images):  # Cosines and sines are orthogonal, and are estimated apart.
        canceller = np.eye(count) - np.linalg.solve(own + image + noise * np.eye(count), image).T
        passed = canceller @ (own + image)
        error += np.sum((passed - own) ** 2) + noise * np.sum(passed * canceller)
    return max(1.0, error / (2 * count * noise))


def _symbol_errors(received, points, labels):
    return int(np.count_nonzero(np.abs(received.astype(np.complex64)[:, None] - points).argmin(axis=1) != labels))


def link(sent, waveform, noise, rng, offsets):
    """`sent`, of unit power, after a delay, a gain and white noise of `noise` per symbol.

    With `offsets` it also has DC, a part of a sample's delay, clocks up to 100 ppm apart, and a carrier offset.
    """
    samples = np.pad(sent, rng.integers(0, 100 * waveform.oversampling, 2) + 40 * waveform.oversampling * offsets)
    if offsets:
        samples = _with_offsets(samples, waveform, rng)
    deviation = np.float32(np.sqrt(noise * waveform.oversampling / 2))
    samples = samples + deviation * rng.standard_normal(2 * len(samples), np.float32).view(np.complex64)
    if waveform.is_real:
        return samples.real * np.float32(rng.choice([-0.01, 0.01]))
    return samples * np.complex64(0.01 * np.exp(2j * np.pi * rng.random()))


def _with_offsets(samples, waveform, rng):
    """No converter makes a band that reaches half its rate, so only one that stops short is read between samples."""
    rate_hz = waveform.sample_rate_hz
    if waveform.least_rate_hz <= 0.85 * rate_hz:
        size = fft.next_fast_len(len(samples))
        read = size + int(rng.uniform(-1e-4, 1e-4) * size)
        spectrum = fft.fft(samples, size) * _turns(-rng.random() * fft.fftfreq(size))
        kept = min(size, read) // 2
        samples = fft.ifft(np.concatenate([spectrum[:kept], np.zeros(read - 2 * kept, np.complex64), spectrum[-kept:]]))
    if not waveform.is_real:
        # Anywhere in the recorded band in half of the draws, and otherwise within 3% of the bandwidth.
        reach_hz = max((rate_hz - waveform.occupied_hz) / 2 * rng.integers(2), 0.03 * waveform.bandwidth_hz)
        cycles = rng.uniform(-1, 1) * reach_hz / rate_hz * np.arange(len(samples))
        samples = samples * _turns(cycles)
    return samples + np.complex64(0.3 + 0.2j)


def _turns(cycles):
    angles = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    return np.cos(angles) + 1j * np.sin(angles)
