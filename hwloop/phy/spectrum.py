"""The averaged spectrum. `scipy.signal.welch` gives the same, but importing it adds most of a second to a command."""

import numpy as np
from scipy.fft import fft

from hwloop.arrays import Array, power


def welch(signal: Array, bins: int, step: int | None = None) -> Array:
    """The power in each of `bins` frequencies, float64 in the order of the FFT, with a mean of the signal's power.

    Hann windows lie `step` samples apart (by default half a window) along the last axis, which needs `bins` samples or
    more. All other axes are averaged too.
    """
    window = np.hanning(bins + 2)[1:-1].astype(np.float32)
    segments = np.lib.stride_tricks.sliding_window_view(signal, bins, axis=-1)[..., :: step or -(-bins // 2), :]
    spectra = power(fft(segments * window)).reshape(-1, bins)
    density: Array = spectra.mean(axis=0, dtype=float) / power(window).sum()
    return density
