"""The slow decay with which a recording starts, if a bias was switched on or unseen samples went before."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from hwloop.arrays import Array
from hwloop.channel import impairments as impair
from hwloop.learn.twin.model import SLOW_TAIL_TIMES, Model
from hwloop.learn.twin.samples import Samples

_TIMES = (128, *SLOW_TAIL_TIMES)
"""Faster decays end within the margin of a run."""
_WORTHWHILE = 0.05
"""The least part of the error that the decays must remove."""


def has_past(model: Model, samples: Samples) -> bool:
    residual = model.residual(samples)
    left = residual - _decays(residual, samples)
    return samples.train_error(left) < samples.train_error(residual) * (1 - _WORTHWHILE - samples.luck(10))


def without_past(model: Model, samples: Samples) -> Samples:
    """Less the decays that start each run. They are fitted beside the tails that `model` may lack, or have wrong."""
    residual = model.residual(samples)
    shaped = model.response.shape(model.radiated(samples.sent))
    main = impair.delayed(shaped - shaped.mean(), model.size.centre)
    tails = np.array([np.ones_like(main), *(decayed(main, time) for time in _TIMES)])
    apart = np.array([(each - _decays(each, samples))[samples.used] for each in (*tails, residual)])
    weights = np.linalg.lstsq(apart[:-1].T, apart[-1])[0]
    decays = _decays(residual - weights @ tails, samples)
    return replace(samples, received=samples.received - decays)


def decayed(signal: Array, time: float) -> Array:
    """Through a low-pass filter with that time constant, in samples."""
    filtered: Array = lfilter([1 / time], [1, -np.exp(-1 / time)], signal).astype(signal.dtype)
    return filtered


def _decays(residual: Array, samples: Samples) -> Array:
    fitted = np.zeros_like(residual)
    for run in samples.runs:
        times = np.array([time for time in _TIMES if time <= len(run) / 2])
        shapes = np.exp(-np.arange(len(run))[:, None] / times)
        fitted[run] = shapes @ np.linalg.lstsq(shapes, residual[run])[0]
    return fitted
