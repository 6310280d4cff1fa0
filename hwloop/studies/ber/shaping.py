"""Ordinary geometric shaping: the points with the highest BMI in white noise, whatever the link."""

from functools import cache

import numpy as np
from scipy import optimize

from hwloop.arrays import Array, one_blas_thread, power
from hwloop.learn.mapper.starting_points import gray_rings
from hwloop.phy.constellation import bits_per_symbol, qam, to_bits, unit_power

_ABOVE_CAPACITY = 10**0.2
"""The code's threshold lies about 2 dB above Shannon's limit."""
_NODES = 6
_STEPS = 60


@cache
def shaped_points(bits: int, code_rate: float) -> Array:
    """Complex64 `(2^bits,)` of unit power, for the SNR at which a code of that rate begins to work.

    The surest bit levels come first, where the NR interleaver puts the message bits.
    """
    if bits <= 2:
        return qam(bits)
    variance = 1 / (_ABOVE_CAPACITY * (2 ** (bits * code_rate) - 1))
    with one_blas_thread():
        # Moving points never relabels them. Rings end better at low rates, and QAM at high ones.
        ends = [_improved(start, variance) for start in (gray_rings(bits), qam(bits))]
        doubts = [_uncertainty(points, variance)[0] for points in ends]
    best = int(np.argmin(np.sum(doubts, axis=1)))
    order = np.argsort(doubts[best].round(3), kind="stable")
    points = unit_power(ends[best].reshape([2] * bits).transpose(order).ravel())
    points.flags.writeable = False
    return points


def _improved(start: Array, variance: float) -> Array:
    def loss(rails: Array) -> tuple[float, Array]:
        free = rails.view(complex)
        size = power(free).mean() ** 0.5
        points = free / size
        by_level, slope = _uncertainty(points, variance)
        # Growing or shrinking all the points changes nothing, since they are scaled to unit power.
        slope = (slope - points * (slope * points.conj()).real.mean()) / size
        return float(by_level.sum()), slope.view(float)

    rails = start.astype(complex).view(float)
    found = optimize.minimize(loss, rails, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "ftol": 1e-6})
    points: Array = found.x.view(complex)
    return np.asarray(points / power(points).mean() ** 0.5)


def _uncertainty(points: Array, variance: float) -> tuple[Array, Array]:
    """What the noise leaves unknown of each bit level, in nats, and the gradient of their sum for each point.

    The mean over the noise is taken by Gauss-Hermite quadrature.
    """
    nodes, weights = np.polynomial.hermite.hermgauss(_NODES)
    noise = variance**0.5 * (nodes[:, None] + 1j * nodes).ravel()
    weights = np.outer(weights, weights).reshape(-1, 1) / np.pi / len(points)
    labels = to_bits(np.arange(len(points)), bits_per_symbol(points))
    by_level = np.zeros(labels.shape[1])
    slope = np.zeros(len(points), complex)
    for sent, label in enumerate(labels):
        offsets = (points[sent] + noise)[:, None] - points
        likelihoods = np.exp(-power(offsets) / variance)
        agrees = (labels == label).astype(float)
        of_all = likelihoods.sum(axis=1, keepdims=True)
        of_right = likelihoods @ agrees
        by_level += (weights * np.log(of_all / of_right)).sum(axis=0)
        shares = weights * likelihoods * (len(label) / of_all - (1 / of_right) @ agrees.T)
        pulls = 2 / variance * (shares * offsets).sum(axis=0)
        slope += pulls
        slope[sent] -= pulls.sum()
    return by_level, slope
