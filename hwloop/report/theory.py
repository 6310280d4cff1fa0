"""The BER that Gaussian noise alone would give on a point's channel."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hwloop.arrays import TINY, Array, decibels, one_blas_thread, power
from hwloop.capture.batches import FrameBatch, frame_batches
from hwloop.capture.reader import Point
from hwloop.report.traces import awgn_ber

_MOST_VALUES = 2**21
_SNRS_DB = np.arange(-40, 70, 0.02)
_FLAT_SPREAD = 0.03
"""Gains that vary by this part of their mean, 0.13 dB, raise a BER of 1e-4 by 3%."""
_LEAST_KNOWN_ROWS = 4


@dataclass(frozen=True)
class MeasuredLink:
    """Frames from all through a point. Both arrays are `(frames, symbols, carriers)`, or broadcast to that."""

    gains: Array
    """As powers."""
    noise: Array
    """Distortion counts as noise."""

    @classmethod
    def of(cls, point: Point) -> Self:
        rows = np.flatnonzero(point.frame_ok)
        step = -(-len(rows) * point.waveform.symbols * point.waveform.carriers // _MOST_VALUES)
        with one_blas_thread():
            parts = [_powers(batch, labels) for batch, labels in frame_batches(point, rows[::step])]
        gains, noise, errors = map(np.concatenate, zip(*parts, strict=True))
        # Sync knows the noise only from a few pilots, or as one figure for the band. The payload knows it better.
        for axes in (0, 1), (1, 2):
            noise = noise * _levels(errors / noise, axes)
        return cls(gains, noise)

    def ber(self, points: Array) -> float:
        """The mean of `awgn_ber` over every value's own SNR."""
        snrs_db = np.clip(decibels(self.gains / self.noise), _SNRS_DB[0], _SNRS_DB[-1])
        places = np.rint((snrs_db - _SNRS_DB[0]) / (_SNRS_DB[1] - _SNRS_DB[0])).astype(np.int64)
        counts = np.bincount(places.ravel(), minlength=len(_SNRS_DB))
        return float(np.average(awgn_ber(points, 10 ** (_SNRS_DB[counts > 0] / 10)), weights=counts[counts > 0]))

    @property
    def is_flat(self) -> bool:
        """Whether the gain is the same on all subcarriers and at all times, as far as the pilots can tell."""
        gains = self.gains / self.gains.mean()
        spread = gains.mean(axis=(0, 1)).var() + gains.mean(axis=2).var()
        frames, _, carriers = gains.shape
        of_one_gain = 2 * self.noise.mean() / self.gains.mean() / _LEAST_KNOWN_ROWS
        return bool(spread < _FLAT_SPREAD**2 + of_one_gain * (1 / frames + 1 / max(carriers, 16)))


def _powers(batch: FrameBatch, labels: Array) -> tuple[Array, Array, Array]:
    """Of the gains and the noise as sync estimated them, and of the errors against what was sent."""
    channel = batch.channel[:, None]
    expected = batch.layout.modem.correlate(batch.layout.constellation.take(labels) * channel)
    return power(channel), batch.noise_variance[:, None, None] + TINY, power(batch.rx_symbols - expected) + TINY


def _levels(ratios: Array, axes: tuple[int, int]) -> Array:
    """The means over `axes`, drawn together by as much as chance would have spread them (James and Stein)."""
    means = ratios.mean(axis=axes, keepdims=True, dtype=np.float64)
    by_chance = np.mean(means**2) * means.size / ratios.size
    trust = max(0.0, 1 - by_chance / (means.var() + TINY))
    return np.asarray(means.mean() + trust * (means - means.mean()))
