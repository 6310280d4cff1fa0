"""Phase noise: a random walk, measured on the known rows and on the receiver's own decisions."""

from functools import lru_cache

import numpy as np

from hwloop.arrays import Array, phasor
from hwloop.jit import kernel
from hwloop.phy import detectors
from hwloop.phy.constellation import spacing
from hwloop.phy.layout import Layout

_ROUNDS = 6


def walk_rate(times: Array, phases: Array, variances: Array) -> float:
    """The variance per sample (rad^2) of the walk in `phases` `(frames, groups)`; 0 unless it stands out of the noise.

    A line has been taken out of each frame, and `variances` is the noise of each measurement.
    """
    gaps = np.diff(times)
    noise = variances[:, 1:] + variances[:, :-1]
    # Long gaps show the walk best, and a fitted line hides its share of each.
    exposure = gaps * (1 - gaps / gaps.sum())
    excess = ((np.diff(phases) ** 2 - noise) * exposure).sum()
    if excess <= 3 * np.sqrt(3 * ((noise * exposure) ** 2).sum()):
        return 0.0
    return float(excess / (len(phases) * (exposure**2).sum()))


class PhaseTrack:
    """The likeliest walk through each frame, with one node per group of rows."""

    def __init__(self, layout: Layout, rate: float, phases: Array, variances: Array) -> None:
        self._layout, self._rate = layout, rate
        self._times, self._known, self._payload = group_nodes(layout)
        self._measured, self._weights = np.zeros((2, len(phases), len(self._times)))
        self._measured[:, self._known], self._weights[:, self._known] = phases, 1 / variances
        self._smooth()

    def undo(self, rows: Array) -> Array:
        """Phasors `(frames, rows, 1)` that take the walk out of those rows."""
        place = np.interp(self._layout.row_times[rows], self._times, np.arange(len(self._times)))
        left = np.minimum(place.astype(int), len(self._times) - 2)
        phases = self._walk[:, left] + (place - left) * (self._walk[:, left + 1] - self._walk[:, left])
        return phasor(phases / (-2 * np.pi))[..., None]

    def follow_decisions(self, received: Array, gains: Array, noise: Array) -> None:
        """Measure the payload against its own decisions, until the walk stops moving.

        Far from a pilot, a fast walk could make the decisions settle on a turned constellation. There they are first
        followed inward from the pilots, a group at a time.
        """
        points, groups = self._layout.constellation, np.arange(len(self._payload))
        after = np.searchsorted(self._known, self._payload)
        depth = np.minimum(self._payload - self._known[after - 1], self._known[after] - self._payload)
        deviation = np.sqrt(self._rate * np.diff(self._times[self._known]).max() / 4)
        if 4 * deviation > spacing(points) / (2 * np.abs(points).max()):
            for level in range(1, depth.max() + 1):
                self._measure(groups[depth == level], received, gains, noise)
        for _ in range(_ROUNDS):
            before = self._walk
            self._measure(groups, received, gains, noise)
            if np.mean((self._walk - before) ** 2 * np.mean(self._weights)) < 2:
                break

    def _measure(self, groups: Array, received: Array, gains: Array, noise: Array) -> None:
        layout, nodes = self._layout, self._payload[groups]
        symbols = np.flatnonzero(np.isin(np.arange(received.shape[1]) // layout.group_rows, groups))
        turned = received[:, symbols] * self.undo(layout.payload_rows[symbols])
        decided = layout.constellation.take(detectors.decide(layout, turned, gains, noise))
        expected = layout.modem.correlate(decided * gains[:, None])
        firsts = np.arange(0, len(symbols), layout.group_rows)
        products = np.add.reduceat(np.vecdot(expected, turned), firsts, axis=1)
        slope = _decision_slope(layout.constellation, np.mean(np.abs(gains) ** 2, axis=1) / noise)[:, None]
        self._measured[:, nodes] = self._walk[:, nodes] + np.angle(products) / slope
        self._weights[:, nodes] = 2 * layout.modem.alpha * np.abs(products) / noise[:, None] * slope**3
        if layout.modem.alpha < 1:
            # A SEFDM symbol can be decided wholly wrongly. It then fits far worse than noise would, and shows no phase.
            energy = np.vecdot(expected, expected).real + np.vecdot(turned, turned).real
            error = np.add.reduceat(energy, firsts, axis=1) - 2 * np.abs(products)
            usual = 1.5 * layout.group_rows * layout.modem.carriers * noise[:, None]
            self._weights[:, nodes] *= (usual / np.maximum(error, usual)) ** 2
        self._smooth()

    def _smooth(self) -> None:
        self._walk = np.empty_like(self._measured)
        _solve_chain(1 / (self._rate * np.diff(self._times)), self._weights, self._measured, self._walk)


def _decision_slope(points: Array, snr: Array) -> Array:
    """The part of a small phase error that shows against hard decisions; wrong ones hide the rest."""
    margin = np.maximum(spacing(points) * np.sqrt(snr / 2), 1)
    slope: Array = np.maximum(1 - 4 * margin * np.exp(-(margin**2) / 2) / np.sqrt(2 * np.pi), 0.2)
    return slope


def group_times(layout: Layout, rows: Array) -> Array:
    """The mean time origin of each group of `rows`."""
    starts = np.arange(0, len(rows), layout.group_rows)
    times: Array = np.add.reduceat(layout.row_times[rows], starts) / np.diff(starts, append=len(rows))
    return times


@lru_cache(maxsize=16)
def group_nodes(layout: Layout) -> tuple[Array, Array, Array]:
    """The nodes' times, and which nodes are the known groups and the payload's."""
    known, payload = group_times(layout, layout.known_rows), group_times(layout, layout.payload_rows)
    times = np.union1d(known, payload)
    return times, np.searchsorted(times, known), np.searchsorted(times, payload)


@kernel
def _solve_chain(stiffness: Array, weights: Array, measured: Array, walk: Array) -> None:
    """Minimise `sum(weights (walk - measured)^2) + sum(stiffness diff(walk)^2)`: a Kalman filter, then its smoother."""
    nodes = walk.shape[1]
    trust = np.empty(nodes)
    for frame in range(len(walk)):
        carried = estimate = 0.0
        for node in range(nodes):
            trust[node] = carried + weights[frame, node] + 1e-12
            estimate += weights[frame, node] * (measured[frame, node] - estimate) / trust[node]
            walk[frame, node] = estimate
            if node < nodes - 1:
                carried = trust[node] * stiffness[node] / (trust[node] + stiffness[node])
        for node in range(nodes - 2, -1, -1):
            pull = stiffness[node] / (trust[node] + stiffness[node])
            walk[frame, node] += pull * (walk[frame, node + 1] - walk[frame, node])
