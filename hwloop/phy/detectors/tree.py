"""Near-maximum-likelihood detection of SEFDM by a breadth-first tree search.

`C` is a real matrix `T` between two diagonals of phases. With those phases and the channel put into `x = g s`, the
likelihood's metric is `|t - L x|^2 - x^H D x` for any diagonal `D`, where `T + D = L^T L` and `L^T t = y`. `L` is
lower triangular, so the carriers can be decided one after another. With `D = N0 / |g|^2`, a partial metric treats the
undecided carriers as Gaussian noise, which ranks paths best. A `D` near that is as good, so frames share a few factors.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from hwloop.arrays import Array, power
from hwloop.jit import kernel
from hwloop.phy.constellation import bits_per_symbol, qam
from hwloop.phy.detectors.greedy import LANES, Factor, Grid, greedy, metric_terms
from hwloop.phy.detectors.real_form import real_form
from hwloop.phy.detectors.search import WINDOW, Symbol, new_paths, search
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.modem import Multicarrier

_PATHS = 32
SHORT_SYMBOL = 16
"""Up to this many carriers, the search is as good as exhaustive."""
_LEAST_NOISE = 0.01
"""In squared half distances between points. Below it lies the ringing of symbol edges, which is not white noise."""
_BANDS = 32
_SIGNS = np.array([-1, 1], np.float32)


class _Frames(NamedTuple):
    """At unit channel power. The first axis is the frame."""

    received: Array
    turn: Array
    """What takes `received` to `y`."""
    gains: Array
    weights: Array
    """1 / N0."""
    spreads: Array


def tree_decisions(
    modem: Multicarrier,
    points: Array,
    received: Array,
    channel: Array,
    noise_variance: Array,
    soft: bool = False,
) -> tuple[Array, Array]:
    """The likeliest path's labels and, if `soft`, as LLRs its lead over the best path that has the other bit.

    `points` must be square QAM. `channel` is `(frames, runs, carriers)` and `noise_variance` `(frames, runs)`, for
    equal runs of each frame's symbols. That axis may be left out for one run.
    """
    bits, shape = bits_per_symbol(points), received.shape
    if not len(received):
        return np.empty(shape, np.uint8), np.empty((*shape, bits if soft else 0), np.float32)
    channel = channel.reshape(-1, modem.carriers)
    received = received.reshape(len(channel), -1, modem.carriers)
    grid, strength = _grid(bits), power(channel).astype(np.float64) + 1e-60
    scale = strength.mean(axis=1, keepdims=True)
    noise = np.clip(noise_variance.reshape(-1) / scale[:, 0], _LEAST_NOISE * grid.unit**2, 100).astype(np.float32)
    turn = (real_form(modem)[0].conj() / np.sqrt(scale)).astype(np.complex64)
    paths, spreads = _effort(modem, grid.unit**2 / noise)
    gains = (channel * turn).astype(np.complex64)
    frames = _Frames(np.ascontiguousarray(received, np.complex64), turn, gains, 1 / noise, spreads)

    labels = np.empty(received.shape, np.uint8)
    llrs = np.empty((*received.shape, bits if soft else 0), np.float32)
    sharing: dict[bytes, list[int]] = {}
    typical = (strength / scale).reshape(shape[0], -1, modem.carriers).mean(axis=1)
    for frame, steps in enumerate(_loading_steps(typical, noise.reshape(shape[0], -1))):
        sharing.setdefault(steps.tobytes(), []).append(frame)
    for key, chosen in sharing.items():
        _decide(frames, np.array(chosen, np.uint64), _factor(modem, key), grid, paths, labels, llrs)
    return labels.reshape(shape), llrs.reshape(*shape, llrs.shape[-1])


@kernel
def _decide(
    frames: _Frames, chosen: Array, factor: Factor, grid: Grid, most_paths: int, labels: Array, llrs: Array
) -> None:
    """Fill `labels` and `llrs` for the `chosen` frames, searching only the symbols that the greedy pass doubts."""
    (received, turn, gains, weights, spreads), (_, rows, carriers, bits) = frames, llrs.shape
    state, lane_weights = np.zeros((carriers, 2 * LANES), np.float32), np.ones(LANES, np.float32)
    lane_gains, lane_residuals = np.zeros_like(state), np.empty_like(state)
    lane_codes, codes = np.empty((carriers, LANES), np.uint8), np.empty(carriers, np.uint8)
    residuals, terms = np.empty((2, carriers), np.float32), np.empty((3, carriers), np.float32)
    paths = new_paths(most_paths)
    for first in range(0, len(chosen) * rows, LANES):
        lanes = range(min(LANES, len(chosen) * rows - first))
        for lane in lanes:
            frame, row = chosen[(first + lane) // rows], np.uint64((first + lane) % rows)
            lane_weights[lane] = weights[frame]
            for carrier in range(carriers):
                value, gain = received[frame, row, carrier] * turn[frame, carrier], gains[frame, carrier]
                state[carrier, lane], state[carrier, LANES + lane] = value.real, value.imag
                lane_gains[carrier, lane], lane_gains[carrier, LANES + lane] = gain.real, gain.imag
        margins = greedy(state, lane_gains, lane_weights, factor, grid, lane_residuals, lane_codes)
        for lane in lanes:
            frame, row = chosen[(first + lane) // rows], np.uint64((first + lane) % rows)
            if row == 0:
                _fill_terms(terms, gains[frame], weights[frame], factor, grid.unit)
            for carrier in range(carriers):
                codes[carrier] = lane_codes[carrier, lane]
            if bits:
                llrs[frame, row].reshape(-1)[:] = spreads[frame]
            if margins[lane] < spreads[frame]:
                for carrier in range(carriers):
                    residuals[0, carrier] = lane_residuals[carrier, lane]
                    residuals[1, carrier] = lane_residuals[carrier, LANES + lane]
                symbol = Symbol(residuals, terms, gains[frame], codes, llrs[frame, row])
                search(symbol, weights[frame], spreads[frame], factor.columns, grid, paths)
            for carrier in range(carriers):
                labels[frame, row, carrier] = label = grid.labels[codes[carrier]]
                for pair in range(bits // 2):
                    ones = label >> (bits - 2 - 2 * pair)
                    llrs[frame, row, carrier, 2 * pair] *= _SIGNS[ones >> 1 & 1]
                    llrs[frame, row, carrier, 2 * pair + 1] *= _SIGNS[ones & 1]


@kernel
def _fill_terms(terms: Array, gains: Array, weight: np.float32, factor: Factor, unit: np.float32) -> None:
    for carrier, gain in enumerate(gains):
        pivot, loading = factor.columns[carrier, carrier], factor.loading[carrier]
        found = metric_terms(gain.real, gain.imag, pivot, loading, weight, unit)
        terms[0, carrier], terms[1, carrier], terms[2, carrier] = found


@cache
def _grid(bits: int) -> Grid:
    levels, labels = np.unique(qam(bits).real), np.zeros((16, 16), np.uint8)
    labels[: len(levels), : len(levels)] = nearest_labels(levels[:, None] + 1j * levels, qam(bits))
    return Grid(labels.ravel(), np.abs(levels).min(), np.float32(len(levels) - 1))


def _effort(modem: Multicarrier, snr: Array) -> tuple[int, Array]:
    """The most paths to keep, and how far behind the best, in N0, a path of each frame may fall.

    The right path is dropped with a chance near `exp(-spread)`. That must stay well below the chance that it loses
    anyway, which is near `exp(-alpha snr)` or higher. Short symbols can afford a search that is as good as exhaustive.
    """
    if modem.carriers <= SHORT_SYMBOL:
        return 4 * _PATHS, np.full(len(snr), 16, np.float32)
    return _PATHS, np.clip(modem.alpha * snr + 5.5, 10, 16).astype(np.float32)


def _loading_steps(strength: Array, noise: Array) -> Array:
    """`N0 / |g|^2` in a few bands, rounded to powers of sqrt(2). It depends on no other frame, and so do decisions.

    Several runs of a frame share its mean `strength`, and are rounded to powers of 4, or each would need a factor.
    """
    starts = _band_starts(strength.shape[1])
    bands = np.add.reduceat(strength, starts, axis=1) / np.diff(starts, append=strength.shape[1])
    levels, shape = np.log2(noise), np.log2(np.maximum(bands, 1e-4))[:, None]
    if noise.shape[1] == 1:
        steps = np.ceil(2 * levels)[..., None] - 2 * np.rint(shape)
    else:
        steps = 4 * (np.ceil(levels / 2)[..., None] - np.rint(shape / 2))
    return np.asarray(steps, np.int8).reshape(-1, len(starts))


def _band_starts(carriers: int) -> Array:
    return np.arange(0, carriers, -(-carriers // _BANDS))


@lru_cache(maxsize=16)
def _factor(modem: Multicarrier, steps: bytes) -> Factor:
    carriers = modem.carriers
    loading = np.repeat(2 ** (np.frombuffer(steps, np.int8) / 2), np.diff(_band_starts(carriers), append=carriers))
    flipped = cholesky(real_form(modem)[1] + np.diag(loading[::-1]), check_finite=False)
    lower = np.ascontiguousarray(flipped[::-1, ::-1], np.float32)
    block = int(np.clip(carriers // 8, 16, 128))
    blocks = np.arange(carriers) // block
    feedback = np.ascontiguousarray(np.where(blocks[:, None] > blocks, -lower, lapack.strtri(lower.T)[0]))
    columns = np.ascontiguousarray(np.pad(lower.T, ((0, 0), (0, WINDOW))))
    return Factor(columns, feedback, block, loading.astype(np.float32))
