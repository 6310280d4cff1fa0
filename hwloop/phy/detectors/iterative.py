"""Iterative soft decision ("ID"): cancel the interference, then decide the values that are no longer in doubt."""

import numpy as np

from hwloop.arrays import TINY, Array, cache_slices, power
from hwloop.jit import kernel
from hwloop.phy.constellation import bits_per_symbol
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.detectors.linear import equalise
from hwloop.phy.modem import Modem

ROUNDS = 100


def iterate(modem: Modem, points: Array, received: Array, channel: Array, noise_variance: Array) -> Detection:
    """The soft symbols are the last round's, before any decision. `points` must be square QAM.

    A band of doubt around each decision boundary starts as wide as the distance between points and shrinks to nothing.
    """
    strength = np.maximum(power(channel), TINY)
    inverse = (channel.conj() / strength)[:, None]
    unit, top = np.abs(points.real).min(), np.float32(2 ** (bits_per_symbol(points) // 2) - 1)
    estimates, misfit = np.empty(received.shape, np.complex64), np.empty((*received.shape[:2], 1))
    for part in cache_slices(len(received), 4 * received.shape[1] * received.shape[2]):  # A round holds four arrays.
        state = np.zeros_like(estimates[part])
        for doubt in np.linspace(1, 0, ROUNDS, dtype=np.float32):
            left = received[part] - modem.correlate(state * channel[part, None])
            np.add(state, left * inverse[part], out=estimates[part])
            _decide(estimates[part].reshape(-1).view(np.float32), unit, top, doubt, state.reshape(-1).view(np.float32))
        misfit[part] = power(left).mean(axis=2, keepdims=True)
    # Wrong decisions leave more than noise unexplained. Such a symbol is trusted no more than `linear`'s would be.
    noise = np.maximum(noise_variance, TINY, dtype=np.float64)[:, None, None]
    stuck, linear = np.clip(misfit / noise - 1, 0, 1), equalise(modem, received, channel, noise_variance)[1]
    variances = (1 - stuck) * noise / strength[:, None] + stuck * linear[:, None]
    return Detection.from_estimates(estimates, variances, points)


@kernel
def _decide(rails: Array, unit: np.float32, top: np.float32, doubt: np.float32, decided: Array) -> None:
    for index in range(len(rails)):
        value = min(max(rails[index] / unit, -top), top)
        level = np.float32(2) * np.floor(np.float32(0.5) * value) + np.float32(1)
        decided[index] = unit * (level if abs(value - level) < np.float32(1) - doubt else value)
