"""A Kalman smoother for complex gains that fade, wander and now and then jump.

A gain is white noise through a third-order Chebyshev low-pass, which is about as flat and as sharp as the Jakes
spectrum, plus a random walk. Its state is its value and two derivatives, so the cost is linear in the frame's length.
"""

from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.special import betaln

from hwloop.arrays import Array
from hwloop.jit import inlined, kernel

_DYNAMICS = np.array([[0, 1, 0], [0, 0, 1], [-0.327, -1.022, -0.738]])
"""The low-pass with 2 dB of ripple and a cut-off of 1 rad, in companion form."""
_JUMP_NATS = 7.0
"""By how much a jump must raise the likelihood."""
_JUMP_VARIANCE = 0.25
"""Against the state's own."""
_LARGE_JUMP_VARIANCE = 2.0
_LARGE_JUMP_NATS = 1.5
"""By how much less likely a large jump is, such as one of 20 dB."""
_MOST_WEIGHT = 1e9

Number = TypeVar("Number", float, complex)
Triple = tuple[float, float, float]
Matrix = tuple[Triple, Triple, Triple]


class Motion(NamedTuple):
    doppler: float
    """The highest Doppler shift, in cycles per sample."""
    walk: float = 0.0
    """The variance per sample of the random walk, against the gain's power."""


class Smoother:
    """For gains of unit power that are measured at rising `times`, in samples.

    `measured` and `weights` are `(frames, nodes)`. A weight is one over a measurement's variance, and 0 where there is
    none. `jumps`, of the same shape, marks the nodes that a jump comes just before.
    """

    def __init__(self, times: Array) -> None:
        gaps, self._kinds = np.unique(np.diff(times, prepend=2 * times[0] - times[1]), return_inverse=True)
        self._gaps = tuple(gaps.tolist())
        self._long = gaps[self._kinds] > gaps.max() / 2

    def likelihood(self, motion: Motion, measured: Array, weights: Array, jumps: Array | None = None) -> float:
        """Its logarithm, less a constant. Without `jumps`, they are put wherever they pay."""
        total, found, _ = self._run(motion, measured, weights, jumps, smooth=False)
        return total if jumps is not None else total + _refund(found[:, self._long])

    def jumps(self, motion: Motion, measured: Array, weights: Array) -> Array:
        return self._run(motion, measured, weights, None, smooth=False)[1]

    def smoothed(self, motion: Motion, measured: Array, weights: Array, jumps: Array) -> Array:
        """The likeliest gain at every node."""
        return self._run(motion, measured, weights, jumps, smooth=True)[2]

    def _run(
        self, motion: Motion, measured: Array, weights: Array, jumps: Array | None, smooth: bool
    ) -> tuple[float, Array, Array]:
        found = np.zeros(measured.shape, bool) if jumps is None else np.ascontiguousarray(jumps)
        smoothed = np.empty(measured.shape if smooth else (0, 0), np.complex64)
        series = np.ascontiguousarray(measured, np.complex64), np.ascontiguousarray(weights, np.float64)
        total = _filter(_model(motion, self._gaps), self._kinds, *series, found, jumps is None, smoothed)
        return total, found, smoothed


def _refund(jumps: Array) -> float:
    """Each of the `jumps` was charged as a rare event. Where they are common, they cost only what any rate gives them.

    Between distant pilots, a gain that steps in every frame would otherwise pass for one that fades.
    """
    count = np.count_nonzero(jumps)
    return max(0.0, _JUMP_NATS * count + float(betaln(count + 1, jumps.size - count + 1)))


class _Model(NamedTuple):
    """The first axis of `steps` and `spreads` is the kind of gap between two nodes."""

    settled: Array
    """The state's covariance."""
    steps: Array
    spreads: Array


@lru_cache(maxsize=256)
def _model(motion: Motion, gaps: tuple[float, ...]) -> _Model:
    settled = solve_continuous_lyapunov(_DYNAMICS, -np.diag([0.0, 0.0, 1.0]))
    settled /= settled[0, 0]
    steps = np.array([expm(_DYNAMICS * (2 * np.pi * motion.doppler * gap)) for gap in gaps])
    spreads = settled - steps @ settled @ steps.swapaxes(1, 2)
    spreads[:, 0, 0] += motion.walk * np.array(gaps)
    return _Model(np.ascontiguousarray(settled), steps, spreads)


@kernel
def _filter(
    model: _Model, kinds: Array, measured: Array, weights: Array, jumps: Array, find_jumps: bool, smoothed: Array
) -> float:
    """Fills `smoothed` if it is not empty, and otherwise returns the log likelihood."""
    nodes, total = len(kinds), 0.0
    settled = _matrix(model.settled.reshape(1, 3, 3), 0)
    values, reaches = np.empty((nodes, 2), np.complex128), np.empty((nodes, 4))
    for frame in range(len(measured)):
        state, doubt = (0j, 0j, 0j), settled
        for node in range(nodes):
            step = _matrix(model.steps, kinds[node])
            state = _apply(step, state)
            doubt = _sum(_sandwich(step, doubt), _matrix(model.spreads, kinds[node]), 1.0)
            weight, surprise = min(weights[frame, node], _MOST_WEIGHT), measured[frame, node] - state[0]
            size = surprise.real**2 + surprise.imag**2
            if not len(smoothed):
                cost = _cost(size, doubt[0][0], weight)
                if jumps[frame, node] or (find_jumps and node and cost > _JUMP_NATS):
                    with_jump = _jump_cost(size, doubt[0][0], weight)
                    if not find_jumps or with_jump < cost:
                        jumps[frame, node] = True
                        cost = with_jump
                total -= cost
            if jumps[frame, node]:
                doubt = _sum(doubt, settled, _JUMP_VARIANCE)
            reach = doubt[0]
            gain = weight / (1 + weight * max(reach[0], 0.0))
            values[node, 0], values[node, 1] = state[0], surprise
            reaches[node, 0], reaches[node, 1], reaches[node, 2], reaches[node, 3] = reach[0], reach[1], reach[2], gain
            state = _plus(state, reach, gain * surprise)
            doubt = _sum(doubt, _outer(reach), -gain)
        if len(smoothed):
            _smooth(model.steps, kinds, values, reaches, smoothed[frame])
    return total


@inlined
def _smooth(steps: Array, kinds: Array, values: Array, reaches: Array, smoothed: Array) -> None:
    """Durbin and Koopman's backward pass, which inverts nothing."""
    pull = (0j, 0j, 0j)
    for node in range(len(kinds) - 1, -1, -1):
        reach = reaches[node, 0], reaches[node, 1], reaches[node, 2]
        pull = pull[0] + reaches[node, 3] * (values[node, 1] - _dot(reach, pull)), pull[1], pull[2]
        smoothed[node] = values[node, 0] + _dot(reach, pull)
        pull = _apply(_transposed(_matrix(steps, kinds[node])), pull)


@inlined
def _cost(size: float, variance: float, weight: float) -> float:
    """Of a surprise whose square is `size`, in a measurement of a value that was known to that `variance`."""
    widening = 1 + weight * max(variance, 0.0)
    return float(size * weight / widening + np.log(widening))


@inlined
def _jump_cost(size: float, variance: float, weight: float) -> float:
    """The same if a jump came just before the measurement."""
    large = _LARGE_JUMP_NATS + _cost(size, variance + _LARGE_JUMP_VARIANCE, weight)
    return _JUMP_NATS + min(_cost(size, variance + _JUMP_VARIANCE, weight), large)


@inlined
def _matrix(stack: Array, index: int) -> Matrix:
    return (
        (stack[index, 0, 0], stack[index, 0, 1], stack[index, 0, 2]),
        (stack[index, 1, 0], stack[index, 1, 1], stack[index, 1, 2]),
        (stack[index, 2, 0], stack[index, 2, 1], stack[index, 2, 2]),
    )


@inlined
def _transposed(matrix: Matrix) -> Matrix:
    top, middle, bottom = matrix
    return (top[0], middle[0], bottom[0]), (top[1], middle[1], bottom[1]), (top[2], middle[2], bottom[2])


@inlined
def _dot(row: Triple, vector: tuple[Number, Number, Number]) -> Number:
    return row[0] * vector[0] + row[1] * vector[1] + row[2] * vector[2]


@inlined
def _apply(matrix: Matrix, vector: tuple[Number, Number, Number]) -> tuple[Number, Number, Number]:
    return _dot(matrix[0], vector), _dot(matrix[1], vector), _dot(matrix[2], vector)


@inlined
def _plus(vector: tuple[Number, Number, Number], other: Triple, times: Number) -> tuple[Number, Number, Number]:
    return vector[0] + times * other[0], vector[1] + times * other[1], vector[2] + times * other[2]


@inlined
def _sum(matrix: Matrix, other: Matrix, times: float) -> Matrix:
    return _plus(matrix[0], other[0], times), _plus(matrix[1], other[1], times), _plus(matrix[2], other[2], times)


@inlined
def _outer(vector: Triple) -> Matrix:
    zero = 0.0, 0.0, 0.0
    return _plus(zero, vector, vector[0]), _plus(zero, vector, vector[1]), _plus(zero, vector, vector[2])


@inlined
def _sandwich(outer: Matrix, symmetric: Matrix) -> Matrix:
    """`outer @ symmetric @ outer.T`."""
    half = _apply(symmetric, outer[0]), _apply(symmetric, outer[1]), _apply(symmetric, outer[2])
    top = _apply(outer, half[0])
    middle = top[1], _dot(outer[1], half[1]), _dot(outer[2], half[1])
    return top, middle, (top[2], middle[2], _dot(outer[2], half[2]))
