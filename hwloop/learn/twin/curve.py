"""A gain curve's table: the shapes that a fit may give it, and what it does at amplitudes that were never sent."""

import numpy as np
from scipy.interpolate import BSpline

from hwloop.arrays import Array
from hwloop.channel.response import HEADROOM

ENTRIES = 257
_LAST_SLOPE_FROM = 0.8
"""Beyond the peak, the curve goes on at the slope that it has from this part of the peak up."""
_FAINT = 1e-5
"""The weakest samples, which together hold this part of the energy, say nothing about the gain."""
_LEAST_SIDE = 0.05
_LEVEL_STEPS = 1024
_MOST_DOUBT = 4.0
"""How much larger a fit's variance may be between the levels that were sent than at them."""


def curve_levels(is_real: bool) -> Array:
    """Of the entries of a gain curve's table, in peaks."""
    return np.linspace(-HEADROOM if is_real else 0, HEADROOM, ENTRIES)


def level_span(seen: Array, is_real: bool) -> tuple[float, float]:
    """The lowest and the highest of the levels `seen`, in peaks, at which the gain was measured."""
    if is_real:
        return min(float(seen.min()), -_LEAST_SIDE), max(float(seen.max()), _LEAST_SIDE)
    energy = np.bincount((seen * _LEVEL_STEPS).astype(int), seen * seen).cumsum()
    return float(np.searchsorted(energy, _FAINT * energy[-1]) / _LEVEL_STEPS), 1.0


def curve_shapes(pieces: int, seen: Array, is_real: bool) -> Array:
    """The tables `(shapes, entries)` that a fit may add to the curve: polynomials for 1 or 2 pieces, else splines.

    Knots follow the levels `seen`, so that the rare large ones do not get a piece to themselves.
    """
    lowest, highest = level_span(seen, is_real)
    levels = np.clip(curve_levels(is_real), lowest, highest)
    if pieces <= 2:
        return np.stack([levels**order for order in range(0, 2 * pieces + 1, 1 if is_real else 2)]).astype(np.float32)
    steps = np.linspace(0, 1, pieces + 1)[1:-1]
    rare = min(0.2, 30 / len(seen))
    low, high = np.quantile(seen, [rare if is_real else 0, 1 - rare])
    inner = 0.7 * (low + (high - low) * steps) + 0.3 * np.quantile(seen, steps)
    knots = np.concatenate([[lowest - 1e-6] * 3, np.clip(inner, lowest, highest), [highest + 1e-6] * 3])
    shapes: Array = BSpline.design_matrix(levels, knots, 2).toarray().T.astype(np.float32)
    return shapes


def can_fit_curve(pieces: int, seen: Array, is_real: bool) -> bool:
    """Whether the levels `seen` pin down a curve of so many pieces. The three of 16-QAM allow 2."""
    levels = curve_levels(is_real)
    seen = np.clip(seen, *level_span(seen, is_real))
    counts = np.bincount(np.rint(np.interp(seen, levels, np.arange(ENTRIES))).astype(int), minlength=ENTRIES)
    shapes = curve_shapes(pieces, seen, is_real)
    # A real signal's even shapes trade against the receiver's DC.
    return _are_pinned(np.vstack([shapes * levels, np.ones(ENTRIES)]) if is_real else shapes, counts)


def most_order(seen: Array, limit: int) -> int:
    """The highest order, up to `limit`, of the polynomials that the values `seen` pin down."""
    if np.ptp(seen) < 1e-3:
        return 0
    counts, _ = np.histogram(seen, ENTRIES // 2)
    shapes = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, len(counts)), limit).T
    return next((order - 1 for order in range(1, limit + 1) if not _are_pinned(shapes[: order + 1], counts)), limit)


def _are_pinned(shapes: Array, counts: Array) -> bool:
    """Whether a least-squares sum of `shapes` is about as sure between the entries that have `counts` as at them."""
    met = np.flatnonzero(counts)
    shapes = shapes.astype(float)
    square = (shapes * counts) @ shapes.T + 1e-7 * np.eye(len(shapes))
    variances = np.sum(shapes * np.linalg.solve(square, shapes), axis=0)
    return len(met) > 1 and bool(variances[met[0] : met[-1] + 1].max() <= _MOST_DOUBT * variances[met].max())


def extended(curve: Array, stretch: float, span: tuple[float, float]) -> Array:
    """The same curve for a peak `stretch` times as large, of which `span` was measured.

    Beyond the largest amplitude its output never falls or steepens. Below the smallest, its gain holds still.
    """
    is_real = not np.iscomplexobj(curve)
    levels = curve_levels(is_real)
    measured = levels if is_real else np.maximum(levels, levels[levels <= span[0]][-1])
    curve = np.interp(measured * stretch, levels, curve).astype(curve.dtype)
    for end in span if is_real else span[1:]:
        at_end, before = np.interp([end, end * _LAST_SLOPE_FROM], levels, curve)
        rise = 1 - _LAST_SLOPE_FROM * abs(before) / max(abs(at_end), 1e-12)
        slope = np.clip(rise / (1 - _LAST_SLOPE_FROM), 0, 1)
        beyond = levels / end > 1
        drive = levels[beyond] / end
        curve[beyond] = at_end * (1 + slope * (drive - 1)) / drive
    return curve
