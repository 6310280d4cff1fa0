"""Doppler fading: Clarke's ring of scatterers on each tap of an exponential delay profile."""

import numpy as np
from pydantic import Field

from hwloop.arrays import Array, cache_slices, one_blas_thread, phasor
from hwloop.channel import impairments as impair
from hwloop.channel.impairments import Signal
from hwloop.section import Section

_WAVES = 32
_STEPS_PER_CYCLE = 200
"""Gains are computed this often and joined by straight lines, which leaves an error of -78 dB."""
_MOST_TAPS = 24
_PROFILE_LENGTH = 7
"""In rms delay spreads: the profile is cut where it is 30 dB down."""


class Fading(Section):
    """The `[channel.fading]` table."""

    doppler_hz: float = Field(50.0, ge=0)
    delay_spread_s: float = Field(0.0, ge=0)
    k_factor_db: float | None = Field(None, ge=-60, le=60)

    def profile(self, rate_hz: float) -> tuple[Array, Array]:
        """The taps' delays in samples, and their mean powers, which add up to 1."""
        spread = self.delay_spread_s * rate_hz
        if spread < 1e-3:
            return np.zeros(1, int), np.ones(1)
        stride = int(np.ceil(_PROFILE_LENGTH * spread / _MOST_TAPS))
        spread /= stride
        # Powers that fall by this ratio from tap to tap have an rms spread of sqrt(ratio) / (1 - ratio) taps.
        ratio = (2 * spread / (1 + np.sqrt(1 + 4 * spread**2))) ** 2
        taps = np.arange(2 + int(_PROFILE_LENGTH * spread))
        return stride * taps, ratio**taps / np.sum(ratio**taps)

    def apply(self, signal: Signal, rate_hz: float, rng: np.random.Generator) -> Signal:
        """`signal` `(..., samples)` through a new draw of the channel for each of its rows."""
        delays, powers = self.profile(rate_hz)
        direct = 0 if self.k_factor_db is None else 1 / (1 + 10 ** (-self.k_factor_db / 10))
        faded = 0
        for delay, share in zip(delays.tolist(), powers * (1 - direct), strict=True):
            gains = scattered_gains(signal.shape, self.doppler_hz / rate_hz, rng)
            gains *= np.float32(share**0.5)
            gains += np.float32(direct**0.5 * (delay == 0))
            faded = faded + impair.scale(impair.delayed(signal, delay), gains)
        return faded


def scattered_gains(shape: tuple[int, ...], doppler: float, rng: np.random.Generator) -> Array:
    """Complex Gaussian gains of unit power, whose correlation over `lag` samples is `J0(2 pi doppler lag)`.

    `doppler` is the highest shift in cycles per sample. Each row along the last axis is a draw of its own.
    """
    *rows, length = shape
    count, stride = int(np.prod(rows)), int(np.clip(1 / (_STEPS_PER_CYCLE * doppler + 1e-12), 1, max(length, 1)))
    angles = np.pi * (np.arange(_WAVES) + rng.random((count, _WAVES))) / _WAVES
    amplitudes = (rng.standard_normal((count, _WAVES, 2)).view(complex) / np.sqrt(2 * _WAVES)).astype(np.complex64)
    times = stride * np.arange(-(-length // stride) + 1)
    coarse = np.empty((count, len(times), 1), np.complex64)
    with one_blas_thread():
        for part in cache_slices(len(times), _WAVES * count):
            coarse[:, part] = phasor(doppler * times[part, None] * np.cos(angles)[:, None]) @ amplitudes
    gains = np.diff(coarse, axis=1) * (np.arange(stride) / stride).astype(np.complex64)
    gains += coarse[:, :-1]
    return gains.reshape(count, -1)[:, :length].reshape(shape)
