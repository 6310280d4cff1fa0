"""The tree search's first pass: decision feedback, on many symbols side by side. tree.py derives what it is given.

At carrier n, a path's residual `u` is its target less the interference of its own decisions. I and Q each choose a
step, from 0 to `top`, for the level `(2 step - top) unit`. With steps and `aim u` both measured from the middle of the
grid, a choice adds `|u|^2 / N0 + curve (|step|^2 - 2 Re(conj(step) aim u))` to the path's metric.
A point's code is its two steps in one byte, with I's in the high half.
"""

from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel

LANES = 64
"""Symbols in one pass. The compiler unrolls loops of a fixed length."""
FAR = np.float32(1e30)
_HALF, _ONE = np.float32(0.5), np.float32(1)


class Factor(NamedTuple):
    """`T + D = L^T L`, in float32, as the loops need it."""

    columns: Array
    """`L^T`, with zeros to its right for the search's window."""
    feedback: Array
    """For each `block` of rows: `-L` to the left of the block, and the inverse of `L^T` from there on."""
    block: int
    loading: Array


class Grid(NamedTuple):
    labels: Array
    """By code."""
    unit: np.float32
    top: np.float32


@kernel
def metric_terms(
    gain_i: np.float32, gain_q: np.float32, pivot: np.float32, loading: np.float32, weight: np.float32, unit: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """`aim`'s I and Q, and `curve`, from a carrier's gain and its entries of `L` and `D`. `weight` is 1 / N0."""
    spacing = unit + unit
    curve = (pivot * pivot - loading) * (gain_i * gain_i + gain_q * gain_q) * weight * spacing * spacing
    curve = max(curve, np.float32(1e-9))
    scale = pivot * weight * spacing / curve
    return gain_i * scale, -gain_q * scale, curve


@kernel
def slice_rail(aimed: np.float32, top: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """The two best steps and, in units of `curve`, what the first costs and how much more the second."""
    middle = _HALF * top
    below = min(max(np.floor(aimed + middle), np.float32(0)), top - _ONE)
    beyond = aimed + middle - _HALF - below
    above = np.float32(beyond > 0)
    level = below + above - middle
    return below + above, below + _ONE - above, level * (level - aimed - aimed), abs(beyond + beyond)


@kernel
def encode(step_i: np.float32, step_q: np.float32) -> np.uint8:
    return np.uint8(np.int32(step_i) << 4 | np.int32(step_q))


@kernel
def greedy(
    state: Array, gains: Array, weights: Array, factor: Factor, grid: Grid, residuals: Array, codes: Array
) -> Array:
    """Fill `residuals` and `codes`, and return each symbol's narrowest margin. `state` holds `y`, and is left as `x`.

    `codes` is `(carriers, LANES)`. The other matrices are `(carriers, 2 LANES)`: each symbol's I, then each one's Q.
    """
    (columns, feedback, block, loading), (_, unit, top) = factor, grid
    margins, steps = np.full(LANES, FAR), np.empty(2 * LANES, np.float32)
    for first in range(0, len(state), block):
        stop = min(first + block, len(state))
        np.dot(feedback[first:stop], state, residuals[first:stop])
        for carrier in range(np.uint64(first), np.uint64(stop)):
            for earlier in range(np.uint64(first), carrier):
                tap = columns[earlier, carrier]
                for rail in range(2 * LANES):
                    residuals[carrier, rail] -= tap * state[earlier, rail]
            pivot, load = columns[carrier, carrier], loading[carrier]
            # The compiler vectorises only loops that write to few arrays.
            for lane in range(LANES):
                gain_i, gain_q = gains[carrier, lane], gains[carrier, LANES + lane]
                left_i, left_q = residuals[carrier, lane], residuals[carrier, LANES + lane]
                aim_i, aim_q, curve = metric_terms(gain_i, gain_q, pivot, load, weights[lane], unit)
                steps[lane], _, _, more_i = slice_rail(aim_i * left_i - aim_q * left_q, top)
                steps[LANES + lane], _, _, more_q = slice_rail(aim_i * left_q + aim_q * left_i, top)
                margins[lane] = min(margins[lane], curve * min(more_i, more_q))
            for lane in range(LANES):
                gain_i, gain_q = gains[carrier, lane], gains[carrier, LANES + lane]
                real = (steps[lane] + steps[lane] - top) * unit
                imag = (steps[LANES + lane] + steps[LANES + lane] - top) * unit
                state[carrier, lane] = gain_i * real - gain_q * imag
                state[carrier, LANES + lane] = gain_i * imag + gain_q * real
            for lane in range(LANES):
                codes[carrier, lane] = encode(steps[lane], steps[LANES + lane])
    return margins
