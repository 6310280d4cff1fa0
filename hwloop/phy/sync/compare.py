"""Comparing the known rows with what they should be: phase, timing and what is left over."""

import numpy as np

from hwloop.arrays import TINY, Array, phasor, power
from hwloop.phy.layout import Layout
from hwloop.phy.sync.phase import group_times

CLOCK_LIMIT = 3e-4
"""A frame that seems to drift faster than this has lost samples."""


class Comparison:
    """The first known rows, `(frames, rows, carriers)`, against a channel fitted to the head with `fitted` numbers.

    Measurements are `(frames, groups)`. Phases are in radians, delays in samples.
    """

    def __init__(self, layout: Layout, received: Array, known: Array, gains: Array, fitted: int) -> None:
        modem = layout.modem
        self._cell = modem.oversampling
        self.times = group_times(layout, layout.known_rows[: known.shape[1]])
        shape = len(known), len(self.times), -1
        sent = known * gains[:, None]
        self.expected = modem.correlate(sent).reshape(shape)
        slope, received = modem.delay_slope(sent).reshape(shape), received.reshape(shape)

        energy = np.vecdot(self.expected, self.expected).real.astype(np.float64) + TINY
        self._level = np.vecdot(self.expected, received) / energy
        """Each group's complex gain against the head's channel: 1 if nothing has changed."""
        # Steps are unwrapped around their common part, which is what is left of the carrier offset.
        moves, gaps = self._level[:, 1:] * self._level[:, :-1].conj(), np.diff(self.times)
        common = np.angle(moves[:, gaps == gaps.max()].sum(axis=1, keepdims=True)) * gaps / gaps.max()
        steps = common + np.angle(moves * np.exp(-1j * common))
        self.phases = np.cumsum(np.concatenate([np.angle(self._level[:, :1]), steps], axis=1), axis=1)
        self.turns = phasor(self.phases / (-2 * np.pi))[..., None]
        self.residual = received * self.turns - self.expected

        values = np.count_nonzero(known[0].reshape(shape[1:]), axis=1)
        self._signal, self._left = energy / values, np.vecdot(self.residual, self.residual).real / values
        # The fit has taken up part of the head's noise, so the rest is spread over fewer values.
        head = slice(layout.head_rows // layout.group_rows)
        spare = max(values[head].sum() - fitted / modem.alpha, values[head].sum() / 8)
        self.noise = self._left[:, head] @ values[head] / spare + 1e-10 * self._signal[:, 0]
        # It is in the gains too, which makes the head fit them too well, and the other groups seem weak and noisy.
        self._taken = np.minimum(self.noise * fitted / modem.alpha / energy[:, head].sum(axis=1), 0.5)[:, None]
        self._in_head = np.arange(len(values)) < head.stop
        self.phase_variances = self.noise[:, None] / (2 * modem.alpha * energy)

        # The delay is the size of the part of the residual that looks like the slope and not like a gain.
        overlap = np.vecdot(slope, self.expected)
        sensitivity = np.maximum(np.vecdot(slope, slope).real - power(overlap) / energy, 1e-6 * energy)
        lead = (np.vecdot(slope, received) - overlap * self._level) * self._level.conj()
        self._trust = np.clip(power(self._level), 1e-6, 1)
        delays = lead.real / (sensitivity * (power(self._level) + 1e-6))
        self.delays = np.clip(delays, -0.6 * self._cell, 0.6 * self._cell)
        self._delay_variances = self.noise[:, None] / (2 * modem.alpha * sensitivity)

    def phase_line(self) -> tuple[Array, Array]:
        """The phase at the start of the frame, and its growth per sample."""
        return _line(self.times, self.phases, self._trust / self.phase_variances, 0)

    def delay_line(self) -> tuple[Array, Array]:
        """The delay at the start of the frame, and its growth per sample."""
        return _line(self.times, self.delays, self._trust / self._delay_variances, CLOCK_LIMIT**-2)

    @property
    def levels(self) -> Array:
        """Each group's amplitude against the head's."""
        return np.asarray(np.abs(self._level) / np.where(self._in_head, 1, 1 - self._taken))

    @property
    def scatter(self) -> Array:
        """The power that no gain explains in each group, against that of the head's signal."""
        scatter = np.maximum(self._left / self._signal - (np.abs(self._level) - 1) ** 2, 0)
        return np.asarray(scatter + np.where(self._in_head, 2 * self._taken, 0))

    @property
    def spoiled(self) -> Array:
        """Whether a frame has a group that is far weaker than its head, or far less like what was sent."""
        faded = self.levels < np.minimum(0.5, 1 - 4.5 * np.sqrt(self.phase_variances))
        wrong = (self._left > 4 * self.noise[:, None]) & (self._left > 0.25 * self._signal)
        return np.asarray((faded | wrong).any(axis=1))

    def intact(self, clock: Array) -> Array:
        """Whether every known group is as a steady link leaves it. After a gap of even one sample, one is not.

        Each test allows four or five standard deviations of noise, and a floor for links that have hardly any.
        """
        sound: Array = ~(self.spoiled | self._mistimed(clock))
        return sound

    def _mistimed(self, clock: Array) -> Array:
        """Whether a frame's delays are not those of a steady, plausible clock."""
        start, growth = self.delay_line()
        stray = np.abs(self.delays - start[:, None] - growth[:, None] * self.times)
        # A gap within the head moves all the groups after it, so one of them alone needs more to be believed.
        moved = stray > np.where(self._in_head, 6.5, 5) * np.sqrt(self._delay_variances) + 0.04 * self._cell
        doubt = 5 * np.sqrt(2 * self._delay_variances.max(axis=1))
        racing = np.abs(clock) > CLOCK_LIMIT + doubt / np.ptp(self.times)
        # One lost sample can pass for a fast clock, but not for the other frames' clock, and its line fits badly.
        misfit = (stray**2 / (self._delay_variances + (0.01 * self._cell) ** 2)).sum(axis=1)
        slipped = np.abs(clock - np.median(clock)) * np.ptp(self.times) > np.maximum(doubt / 2, 0.4)
        slipped &= misfit > len(self.times) + 4 * np.sqrt(2 * len(self.times))
        mistimed: Array = moved.any(axis=1) | racing | slipped
        return mistimed


def _line(times: Array, values: Array, weights: Array, reluctance: float) -> tuple[Array, Array]:
    """Weighted least squares for each frame. `reluctance` is one over the prior variance of the slope."""
    total = weights.sum(axis=1)
    centre = weights @ times / total
    lever = times - centre[:, None]
    slope = (weights * lever * values).sum(axis=1) / ((weights * lever**2).sum(axis=1) + reluctance)
    return (weights * values).sum(axis=1) / total - slope * centre, slope
