"""The curves that one point of a capture gives. None needs memory in proportion to the capture."""

from typing import Any

import numpy as np
from scipy import special

from hwloop.arrays import Array, decibels, power
from hwloop.capture.powers import Powers, burst_of_frames
from hwloop.capture.reader import Point
from hwloop.phy.constellation import bits_per_symbol, is_square_qam, qam
from hwloop.phy.detectors import detect
from hwloop.phy.spectrum import welch
from hwloop.scoring.pair_figures import some_repeats

_FRAMES = 128
_TIME_BINS = 250
_BINS, _MOST_BINS = 512, 2**16
_EXCERPTS, _SEGMENTS = 16, 16


def _some_rows(point: Point, most: int) -> Array:
    """Of whole frames from all through the point."""
    rows = np.flatnonzero(point.frame_ok)
    return rows[:: -(-len(rows) // most)]


def some_frames(point: Point, name: str, most: int = _FRAMES) -> Array:
    column = point.column(name)
    return np.array([column[row] for row in _some_rows(point, most)])


def spectrum(point: Point, band_hz: float | None) -> tuple[Array, Array]:
    """Frequencies in Hz, and Welch's estimate of the density there in dB/Hz. A real signal's is one-sided.

    `band_hz` is the waveform's own sample rate. Of a recording that is much faster, only that part is kept.
    """
    samples: Any = point.rx_samples
    rate_hz = point.sample_rate_hz
    if point.has_pairs and len(point.rx_aligned):  # The recording has markers and silence too.
        samples = next(some_repeats(point))
        rate_hz = point.attributes["sent_rate_hz"]
    band_hz = min(rate_hz, 2 * (band_hz or rate_hz))
    wanted = min(2 ** int(np.log2(_BINS * rate_hz / band_hz)), _MOST_BINS)
    size = min(wanted, len(samples), max(len(samples) // 4, 16))
    span = min(len(samples), size * _SEGMENTS)
    starts = np.linspace(0, len(samples) - span, min(_EXCERPTS, -(-len(samples) // span))).astype(int)
    density, is_real = np.zeros(size), True
    for start in starts:
        excerpt = samples[start : start + span]
        density += welch(excerpt, size) / (len(starts) * rate_hz)
        is_real &= not excerpt.imag.any()
    frequencies, density = np.fft.fftshift(np.fft.fftfreq(size, 1 / rate_hz)), np.fft.fftshift(density)
    kept = (np.abs(frequencies) <= band_hz / 2) & (frequencies >= (0 if is_real else -np.inf))
    return frequencies[kept], decibels(density * np.where(is_real & (frequencies > 0), 2, 1))[kept]


def channel_response(point: Point) -> tuple[Array, Array]:
    """Each subcarrier's gain in dB, and its phase in degrees once the common phase and delay are taken out."""
    gains = some_frames(point, "channel")
    places = np.arange(point.layout.modem.carriers)[point.layout.payload_carriers]
    # Each frame has its own phase and delay, so it is the steps between subcarriers that can be averaged.
    turns, gaps = gains[:, 1:] * gains[:, :-1].conj(), np.diff(places)
    delays = np.angle(turns[:, gaps == 1].sum(axis=1, keepdims=True))
    phase = np.concatenate([[0], np.cumsum(np.angle((turns * np.exp(-1j * delays * gaps)).mean(axis=0)))])
    sent_db = 0 if point.stream is None else -point.waveform.backoff_db
    flattened = phase - np.polyval(np.polyfit(places, phase, 1), places)
    return decibels(power(gains).mean(axis=0)) - sent_db, np.degrees(flattened)


def evm_over_time(point: Point, simulated: bool) -> tuple[Array, Array]:
    """Seconds from the point's start, and the link's EVM in dB there. Neighbouring frames are pooled, if many."""
    powers = Powers.of(point)
    bursts = point.bursts
    seconds = point.frame_start / point.sample_rate_hz
    if not simulated and np.isfinite(bursts["utc_s"]).all():
        own = bursts[burst_of_frames(point)]
        seconds += own["utc_s"] - bursts["utc_s"][0] - own["start"] / point.sample_rate_hz
    seconds = seconds[point.frame_ok]
    edges = np.arange(0, len(seconds), -(-len(seconds) // _TIME_BINS))
    error, reference = (np.add.reduceat(sums.by_frame, edges) for sums in (powers.error, powers.reference))
    return seconds[edges], decibels(error / reference)


def equalised_symbols(point: Point, most: int) -> Array:
    """The linear receiver's output, for frames whose payload is unknown."""
    frames = min(_FRAMES, -(-most // (point.waveform.symbols * point.waveform.carriers)))
    columns = [point.column(name) for name in ("rx_symbols", "channel", "noise_variance")]
    symbols = []
    for row in _some_rows(point, frames):
        frame = slice(row, row + 1)
        received, channel, noise = (column[frame] for column in columns)
        symbols.append(detect("linear", point.layout, received, channel, noise, point.variation(frame)).symbols)
    return np.concatenate(symbols).reshape(-1)[:most]


def awgn_ber(points: Array, esn0: Array) -> Array:
    """The exact BER of Gray-labelled BPSK or square QAM in white noise, at ratios `esn0`. NaN for other tables."""
    if not (is_square_qam(points) or np.array_equal(points, qam(1))):
        return np.full(np.shape(esn0), np.nan)
    # I and Q are alike and independent, so it is enough to go along one row of the constellation.
    row = np.flatnonzero(np.isclose(points.imag, points.imag.max()))
    labels = row[np.argsort(points.real[row])]
    levels = points.real[labels].astype(float)
    wrong_bits = np.bitwise_count(labels[:, None] ^ labels).astype(float)
    # Crossing the threshold between two neighbours changes the count of wrong bits by this much.
    distances = (levels[1:] + levels[:-1]) / 2 - levels[:, None]
    changes = np.diff(wrong_bits, axis=1) * np.sign(distances)
    crossings = special.erfc(np.abs(distances) * np.sqrt(np.asarray(esn0))[..., None, None]) / 2
    ber: Array = (changes * crossings).sum(axis=(-2, -1)) / (len(levels) * max(1, bits_per_symbol(points) // 2))
    return ber
