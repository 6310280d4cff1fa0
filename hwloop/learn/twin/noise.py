"""What a model leaves unexplained, as noise: its level, its colour and its impropriety."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_toeplitz

from hwloop.arrays import Array, power
from hwloop.phy.spectrum import welch

_ORDERS = (1, 2, 4, 8, 16, 32, 64)
_COLOUR_TAPS = 256
_BINS = 512
_LINE_BINS = 5
_EDGE = 0.44
"""Cycles per sample beyond which interpolation has dimmed the noise."""


@dataclass(frozen=True, eq=False)
class Noise:
    variance: float
    """Of white noise as dense as this is in the signal's band."""
    colour: Array
    """The filter that shapes white noise, with a mean power gain of 1 in the signal's band."""
    image: complex
    """The `w` in `n + w conj(n)`."""


def fit_noise(residual: Array, sent: Array, resampled: bool = False) -> Noise:
    """The noise in `residual`, whose level counts in the band of `sent`."""
    is_real = not np.iscomplexobj(residual)
    density = spectrum(residual) + 1e-12
    band = band_density(sent, len(density))
    if resampled:
        edge = np.abs(np.fft.fftfreq(len(density))) > _EDGE
        density[edge] = np.maximum(density[edge], np.median(density))
    correlation: Array = np.fft.ifft(density)
    whitener = _whitener(correlation.real if is_real else correlation, len(residual))
    colour: Array = np.fft.ifft(1 / np.fft.fft(whitener, 64 * _COLOUR_TAPS))[: _COLOUR_TAPS if len(whitener) > 1 else 1]
    colour = colour.real if is_real else colour
    gain = np.average(power(np.fft.fft(colour, _BINS))[:: _BINS // len(band)], weights=band)
    variance = float(np.average(density, weights=band))
    return Noise(variance, (colour / gain**0.5).astype(residual.dtype), 0.0 if is_real else noise_image(residual))


def _whitener(correlation: Array, count: int) -> Array:
    """An autoregression's prediction error filter, of the order that the Bayesian information criterion picks."""
    best, least = np.ones(1), count * np.log(correlation[0].real) - 5
    for order in _ORDERS:
        if 4 * order < len(correlation):
            taps = np.concatenate([[1], -solve_toeplitz(correlation[:order], correlation[1 : order + 1])])
            score = count * np.log(np.vdot(correlation[: order + 1], taps).real) + 2 * order * np.log(count)
            if score < least:
                best, least = taps, score
    return best


def noise_image(residual: Array) -> complex:
    """The `w` that makes `residual` of proper noise `n`, as `n + w conj(n)`. It is 0 unless it stands out."""
    squares = np.array([part.mean() for part in np.array_split(residual.astype(complex) ** 2, 32)])
    if abs(squares.mean()) ** 2 * len(squares) <= 8 * squares.var():
        return 0.0
    ratio = complex(squares.mean() / power(residual).mean())
    return complex(ratio / (1 + max(1 - abs(ratio) ** 2, 1e-4) ** 0.5))


def band_density(sent: Array, most_bins: int = _BINS) -> Array:
    """The spectrum without DC, and without a carrier or pilot tone, however strong: those are no part of the band."""
    density = spectrum(sent - sent.mean(), most_bins)
    around = np.median([np.roll(density, shift) for shift in range(-_LINE_BINS, _LINE_BINS + 1)], axis=0)
    without_lines: Array = np.where(density > 4 * around, around, density)
    return without_lines if without_lines.sum() > 0.01 * density.sum() else density


def spectrum(signal: Array, most_bins: int = _BINS) -> Array:
    """Welch's estimate, in a power of two of bins that is at most a quarter of the signal."""
    bins = min(most_bins, 2 ** int(np.log2(len(signal) // 4)))
    return welch(signal, bins, step=bins // 4)
