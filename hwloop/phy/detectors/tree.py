"""Near-maximum-likelihood detection of SEFDM by a breadth-first tree search.

`C` is a real matrix `T` between two diagonals of phases. With those phases and the channel put into `x = g s`, the
likelihood's metric is `|t - L x|^2 - x^H D x` for any diagonal `D`, where `T + D = L^T L` and `L^T t = y`. `L` is
lower triangular, so the carriers can be decided one after another. With `D = N0 / |g|^2`, a partial metric treats the
undecided carriers as Gaussian noise, which ranks paths best. A `D` near that is as good, so frames share a few factors.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from hwloop.arrays import Array, power
from hwloop.phy.constellation import bits_per_symbol
from hwloop.phy.detectors import search
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.modem import Multicarrier

_PATHS, _SHORT_SYMBOL = 32, 16
_LEAST_NOISE = 0.01
"""In squared half distances between points. Below it lies the ringing of symbol edges, which is not white noise."""
_BANDS = 32


class _Factor(NamedTuple):
    lower: Array
    forward: Array
    """The inverse of `lower.T`."""
    ring: Array
    """Row n holds the column of `lower` below its diagonal, each entry at its own row modulo the search's window."""
    loading: Array


def tree_decisions(
    modem: Multicarrier,
    points: Array,
    received: Array,
    channel: Array,
    noise_variance: Array,
    soft: bool = False,
) -> tuple[Array, Array]:
    """The likeliest path's labels and, if `soft`, as LLRs its lead over the best path that has the other bit.

    `points` must be square QAM.
    """
    levels = np.unique(points.real)
    table = nearest_labels(levels[:, None] + 1j * levels, points)
    strength = power(channel).astype(np.float64) + 1e-60
    scale = strength.mean(axis=1, keepdims=True)
    noise = np.clip(noise_variance / scale[:, 0], _LEAST_NOISE * np.abs(levels).min() ** 2, 100).astype(np.float32)
    turn = (_phases(modem).conj() / np.sqrt(scale)).astype(np.complex64)
    gains, received = (channel * turn).astype(np.complex64), np.ascontiguousarray(received, np.complex64)

    paths, spreads = _effort(modem, np.abs(levels).min() ** 2 / noise)

    labels = np.empty(received.shape, np.uint8)
    llrs = np.empty((*received.shape, bits_per_symbol(points) * soft), np.float32)
    sharing: dict[bytes, list[int]] = {}
    for frame, key in enumerate(_loading_steps(strength / scale, noise)):
        sharing.setdefault(key.tobytes(), []).append(frame)
    for steps, frames in sharing.items():
        factor = _factor(modem, steps)
        search.run(
            np.array(frames),
            received,
            turn,
            gains,
            noise,
            spreads,
            *factor,
            np.array(points),
            table,
            paths,
            labels,
            llrs,
        )
    return labels, llrs


def _effort(modem: Multicarrier, snr: Array) -> tuple[int, Array]:
    """The most paths to keep, and how far behind the best, in N0, a path of each frame may fall.

    The right path is dropped with a chance near `exp(-spread)`. That must stay well below the chance that it loses
    anyway, which is near `exp(-alpha snr)` or higher. Short symbols can afford a search that is as good as exhaustive.
    """
    if modem.carriers <= _SHORT_SYMBOL:
        return 4 * _PATHS, np.full(len(snr), 16, np.float32)
    return _PATHS, np.clip(modem.alpha * snr + 5.5, 10, 16).astype(np.float32)


def _loading_steps(strength: Array, noise: Array) -> Array:
    """`N0 / |g|^2` in a few bands, rounded to powers of sqrt(2). It depends on no other frame, and so do decisions."""
    starts = _band_starts(strength.shape[1])
    bands = np.add.reduceat(strength, starts, axis=1) / np.diff(starts, append=strength.shape[1])
    steps = np.ceil(2 * np.log2(noise))[:, None] - 2 * np.rint(np.log2(np.maximum(bands, 1e-4)))
    return np.asarray(steps, np.int8)


def _band_starts(carriers: int) -> Array:
    return np.arange(0, carriers, -(-carriers // _BANDS))


@lru_cache(maxsize=4)
def _phases(modem: Multicarrier) -> Array:
    return np.asarray(np.exp(-1j * np.pi * modem.frequencies * (modem.size - 1)))


@lru_cache(maxsize=4)
def _real_correlation(modem: Multicarrier) -> Array:
    return np.ascontiguousarray((_phases(modem).conj()[:, None] * modem.correlation * _phases(modem)).real)


@lru_cache(maxsize=8)
def _factor(modem: Multicarrier, steps: bytes) -> _Factor:
    carriers = modem.carriers
    loading = np.repeat(2 ** (np.frombuffer(steps, np.int8) / 2), np.diff(_band_starts(carriers), append=carriers))
    flipped = cholesky(_real_correlation(modem) + np.diag(loading[::-1]), check_finite=False)
    lower = np.ascontiguousarray(flipped[::-1, ::-1], np.float32)
    forward = np.ascontiguousarray(lapack.strtri(lower.T)[0])
    columns = np.arange(carriers)[:, None]
    rows = columns + 1 + (np.arange(search.WINDOW) - columns - 1) % search.WINDOW
    ring = np.where(rows < carriers, lower[np.minimum(rows, carriers - 1), columns], np.float32(0))
    return _Factor(lower, forward, ring, loading.astype(np.float32))
