"""The BER that Gaussian noise alone would give on a point's channel."""

import numpy as np

from hwloop.arrays import TINY, Array, decibels, one_blas_thread, power
from hwloop.capture.batches import FrameBatch, frame_batches
from hwloop.capture.reader import Point
from hwloop.report.traces import awgn_ber, some_frames

_MOST_VALUES = 2**24
_BATCH_VALUES = 2**19
_STEP_DB = 0.02
_SNRS_DB = np.arange(-40, 70, _STEP_DB)
_FLAT_SPREAD = 0.03
"""Gains that vary by this part of their mean, 0.13 dB, raise a BER of 1e-4 by 3%."""
_LEAST_KNOWN_ROWS = 4
_FLAT_FRAMES = 16


def is_flat(point: Point) -> bool:
    """Whether the gain is the same on all subcarriers and in all frames, as far as the pilots can tell."""
    gains = power(some_frames(point, "channel", _FLAT_FRAMES))
    snr = gains.mean() / (point.noise_variance[point.frame_ok].mean() + TINY)
    spread = (gains.mean(axis=0).var() + gains.mean(axis=1).var()) / gains.mean() ** 2
    frames, carriers = gains.shape
    by_chance = 2 / snr / _LEAST_KNOWN_ROWS * (1 / frames + 1 / max(carriers, 16))
    return bool(spread < _FLAT_SPREAD**2 + by_chance)


def measured_ber(point: Point) -> float:
    """The mean of `awgn_ber` over every payload value's own SNR. A very long point is sampled evenly."""
    waveform = point.waveform
    rows = np.flatnonzero(point.frame_ok)
    step = -(-len(rows) * waveform.symbols * waveform.carriers // _MOST_VALUES)
    weights = np.zeros(len(_SNRS_DB))
    with one_blas_thread():
        for batch, labels in frame_batches(point, rows[::step], _BATCH_VALUES):
            places = np.rint((decibels(_snrs(batch, labels)) - _SNRS_DB[0]) / _STEP_DB).clip(0, len(weights) - 1)
            weights += np.bincount(places.astype(np.int64).ravel(), minlength=len(weights)) * labels.size / places.size
    met = weights > 0
    return float(np.average(awgn_ber(waveform.constellation, 10 ** (_SNRS_DB[met] / 10)), weights=weights[met]))


def _snrs(batch: FrameBatch, labels: Array) -> Array:
    """They broadcast to `(frames, symbols, carriers)`. Distortion counts as noise."""
    channel = batch.channel[:, None]
    expected = batch.layout.modem.correlate(batch.layout.constellation.take(labels) * channel)
    noise = batch.noise + TINY
    # Sync knows the noise only from a few pilots, or as one figure for the band. The payload knows it better.
    excess = (power(batch.rx_symbols - expected) / noise).mean(axis=1, keepdims=True, dtype=np.float64) + TINY
    by_carrier = _levels(excess.mean(axis=0, keepdims=True), labels[..., 0].size)
    by_frame = _levels((excess / by_carrier).mean(axis=2, keepdims=True), labels[0].size)
    return np.asarray(power(channel) / (noise * by_carrier * by_frame))


def _levels(means: Array, count: int) -> Array:
    """Means of `count` powers each, drawn together by as much as chance would have spread them (James and Stein)."""
    trust = max(0.0, 1 - np.mean(means**2) / count / (means.var() + TINY))
    return np.asarray(means.mean() + trust * (means - means.mean()))
