"""Figures of any signal: its band, its peaks, and what it spills beside its band."""

import numpy as np

from hwloop.arrays import TINY, Array, cache_slices, decibels, power
from hwloop.phy.spectrum import welch

_MOST_BINS = 4096
_MOST_SEGMENTS = 256
_OUTSIDE = 0.005
"""The part of the power that lies beyond each edge of the occupied band."""
_CHANNEL_USE = 0.9
"""The occupied band over the spacing of channels, as in LTE."""


def spectrum(signal: Array) -> Array:
    """The power at each frequency from minus half the sample rate up, for `(..., samples)`, without the mean."""
    length = signal.shape[-1]
    bins = min(_MOST_BINS, 2 ** int(np.log2(max(length // 4, min(length, 64)))))
    step = max(bins // 4, length // _MOST_SEGMENTS, 1)
    return np.fft.fftshift(welch(signal - signal.mean(axis=-1, keepdims=True), bins, step))


def occupied_band(sent: Array, *, is_real: bool) -> tuple[float, float]:
    """The edges between which 99% of the power lies, in cycles per sample. A real signal's are from 0 up."""
    density = spectrum(sent)
    edges = (np.arange(len(density) + 1) - len(density) // 2 - 0.5) / len(density)
    if is_real:
        density = density * (edges[1:] > 0)
    if not density.any():
        return 0.0, 0.0
    below = np.concatenate([[0], np.cumsum(density)]) / density.sum()
    low, high = np.interp([_OUTSIDE, 1 - _OUTSIDE], below, edges)
    return max(float(low), 0.0 if is_real else -0.5), float(high)


def aclr_db(density: Array, band: tuple[float, float], *, is_real: bool) -> float | None:
    """The stronger adjacent channel over the main one, for a `spectrum`. None if the sample rate holds neither."""
    edges = (np.arange(len(density) + 1) - len(density) // 2 - 0.5) / len(density)
    below = np.concatenate([[0], np.cumsum(density)])

    def within(shift: float) -> float:
        return float(np.diff(np.interp(np.add(band, shift), edges, below))[0])

    spacing = (band[1] - band[0]) / _CHANNEL_USE
    lowest = 0.0 if is_real else -0.5
    shifts = [shift for shift in (-spacing, spacing) if band[0] + shift >= lowest and band[1] + shift <= 0.5]
    if not shifts or not within(0):
        return None
    return float(decibels(max(map(within, shifts)) / within(0)))


def papr_db(signal: Array) -> float:
    """The highest sample's power over the mean."""
    powers = power(signal)
    return float(decibels(powers.max() / (powers.mean(dtype=float) + TINY)))


def fit_gain(sent: Array, received: Array) -> tuple[complex, float]:
    """The complex gain that best turns `sent` into `received`, and the energy that it leaves unexplained."""
    # Sums over short parts keep their precision, and their temporaries stay in the cache.
    parts = [(sent[part], received[part]) for part in cache_slices(len(sent), 4)]
    gain = sum(complex(np.vdot(given, came)) for given, came in parts) / sum(_energy(given) for given, _ in parts)
    return gain, sum(_energy(came - gain * given) for given, came in parts)


def _energy(values: Array) -> float:
    return float(np.vdot(values, values).real)
