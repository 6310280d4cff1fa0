"""Frames that are not steady: their channel fades or steps, or interference hit their known rows."""

from dataclasses import replace

import numpy as np

from hwloop.arrays import TINY, Array, power
from hwloop.jit import kernel
from hwloop.phy.layout import Layout
from hwloop.phy.sync import echoes
from hwloop.phy.sync.compare import Comparison
from hwloop.phy.sync.continuity import continuity
from hwloop.phy.sync.dc import DcFit
from hwloop.phy.sync.dc_steps import dc_may_step
from hwloop.phy.sync.decisions import follow_decisions
from hwloop.phy.sync.groups import KnownGroups
from hwloop.phy.sync.moving import MovingChannel
from hwloop.phy.sync.noise import group_means, known_noise, noise_factors, pooled_noise
from hwloop.phy.sync.placement import Placement
from hwloop.phy.sync.steadiness import power_moves
from hwloop.phy.sync.track import Tracked
from hwloop.phy.variation import Measured

_LEAST_MARK = 0.003
"""Against the signal. A gap of one sample leaves more."""
_MARK_PER_SLIP, _CLEAR_MARK = 0.005, 0.03
"""A gap's mark grows with the square of its samples, until the decisions fail."""
_FADING_SHARE = 0.25
"""If the power of more of its frames moves, all of a fading batch is taken to fade."""
_MOST_DC_ROUNDS = 4
_WEAKEST = 0.01
"""A gain is raised to this part of the noise's power, so that dividing by it leaves a number that means something."""


def follow_unsteady(placement: Placement, fading: bool) -> Tracked:
    """As `Tracker.finish`, with the channel and the noise followed through each frame."""
    layout = placement.layout
    pilots = placement.demodulate(layout.known_rows)
    groups = KnownGroups(layout, pilots, placement.known)
    if layout.modem.carriers == 1:
        placement.origin = placement.origin + np.average(groups.lag.real, 1, groups.strength / groups.noise)
        pilots = placement.demodulate(layout.known_rows)
        groups = KnownGroups(layout, pilots, placement.known)
    else:
        groups = _without_most_dc(placement, groups, pilots)
    may_step = dc_may_step(placement, groups)
    follower = Follower(groups, pilots, placement.known)
    fit = _fit_dc(placement, groups, follower.residual, follower.channel.count)
    fit.remove_from(follower.residual)
    fit.remove_from(follower.pilots)
    symbols = placement.demodulate(layout.payload_rows)
    moves = power_moves(layout, symbols)
    # Gaps in most frames weaken their pilots as fading does, but move no frame's power.
    gaps = continuity(groups, moves | (fading and moves.mean() > _FADING_SHARE))
    measured = follower.steady(symbols)
    # Under fading, a jump of the delay that left no mark on the payload was the channel's own.
    least = np.clip(_MARK_PER_SLIP * gaps.slip**2, _LEAST_MARK, _CLEAR_MARK)
    gaps = gaps._replace(
        slip=gaps.slip * (follower.mark > least),
        suspected_slip=gaps.suspected_slip * (follower.mark > _LEAST_MARK),
    )
    return Tracked(symbols, pilots, *measured, placement.starts(groups.clearest), gaps, may_step)


class Follower:
    """Follows the channel through frames whose timing and offsets are settled, from their received `pilots`."""

    def __init__(self, groups: KnownGroups, pilots: Array, known: Array) -> None:
        self._layout = layout = groups.layout
        self._groups = groups
        self._known = known
        self.pilots = pilots
        self.channel = MovingChannel(groups, pooled_noise(layout, groups.noise))
        gains = np.repeat(self.channel.gains_of(self.channel.known_amounts), layout.group_rows, axis=1)
        self.residual = pilots - layout.modem.correlate(known * gains)
        """What each known group's own channel leaves of it."""

    def steady(self, symbols: Array) -> Measured:
        """Divide the payload's `symbols` and the pilots by the channel's change, in place."""
        layout, moving, groups = self._layout, self.channel, self._groups
        noise, colour = known_noise(layout, self.residual)
        noise = noise / (1 - moving.count / (layout.modem.alpha * groups.values)) + 1e-10 * groups.power.mean()
        moving.follow_known(noise)
        payload = follow_decisions(moving, symbols, noise, colour)
        leaps = np.diff(moving.amounts, axis=1)
        leaps = np.vecdot(leaps, leaps).real * moving.jumps[:, 1:] / layout.modem.carriers
        self.mark = np.maximum(payload.excess, leaps.max(axis=1)) / groups.strength.mean(axis=1)
        """Against each frame's signal: its largest jump, or how much worse than its known rows its payload fits."""

        noise = np.concatenate([payload.by_group, noise.astype(np.float32)], axis=1)
        change = moving.gains(np.concatenate([layout.payload_rows, layout.known_rows]))
        channel = _usual_channel(change, moving.gains_of(moving.amounts[:, moving.known_nodes]), symbols.shape[1])
        _steady(change, channel, moving.moves, _WEAKEST * noise.min(axis=1), symbols, self.pilots)
        if layout.modem.carriers == 1:
            noise = _remove_echoes(layout, symbols, self.pilots, self._known * channel[:, None], change, noise)
        mean = noise.mean(axis=1)
        factors = noise_factors(layout, noise, mean, colour, payload.interference)
        return Measured(channel, mean, replace(factors, channel_change=change if moving.moves.any() else None))


def _without_most_dc(placement: Placement, groups: KnownGroups, pilots: Array) -> KnownGroups:
    """Take DC out of the `pilots` in place, until what is left is under the noise, and measure their groups again.

    The channel's shapes would otherwise learn the carriers that DC leaks into, and hide it from any later fit.
    """
    for _ in range(_MOST_DC_ROUNDS):
        before = pilots[:, 0].copy()
        # The gains took up a part of the DC, which the division makes up for.
        unexplained = groups.residual.reshape(pilots.shape) / np.float32(groups.spare)
        _fit_dc(placement, groups, unexplained, 0).remove_from(pilots)
        if np.mean(power(pilots[:, 0] - before).sum(axis=1) / np.median(groups.noise, axis=1)) < 1:
            break
        groups = KnownGroups(placement.layout, pilots, placement.known)
    return groups


def _fit_dc(placement: Placement, groups: KnownGroups, residual: Array, fitted: int) -> DcFit:
    """What is left of DC is fitted as on a steady link with the same residual, less that of the noisiest groups."""
    layout, gains = placement.layout, groups.clearest
    clean = np.minimum(np.median(groups.noise, axis=1, keepdims=True) * 2 / groups.noise, 1).astype(np.float32)
    steady = layout.modem.correlate(placement.known * gains[:, None])
    steady += residual * np.repeat(clean, layout.group_rows, axis=1)[..., None]
    return placement.follow_dc(Comparison(layout, steady, placement.known, gains, fitted))


def _usual_channel(gains: Array, known_gains: Array, symbols: int) -> Array:
    """The rms of `gains` over the payload's `symbols`, at the phase of the strongest known group."""
    strongest = known_gains[np.arange(len(gains)), np.vecdot(known_gains, known_gains).real.argmax(axis=1)]
    rails = gains[:, :symbols].view(np.float32)
    squares = np.einsum("frc,frc->fc", rails, rails)
    level = np.sqrt((squares[:, 0::2] + squares[:, 1::2]) / symbols + TINY)
    return np.asarray(level * np.exp(1j * np.angle(strongest)), np.complex64)


def _steady(gains: Array, channel: Array, moves: Array, weakest: Array, symbols: Array, pilots: Array) -> None:
    """Turn `gains` into their change against `channel`, and divide `symbols` and `pilots` by that. All in place."""
    gains *= (1 / channel)[:, None]
    gains[~moves] = 1
    least = np.minimum(weakest / power(channel).mean(axis=1), 1e-2).astype(np.float32)
    changes = gains.reshape(len(gains), -1)
    _divide(symbols.reshape(len(gains), -1), changes, 0, least)
    _divide(pilots.reshape(len(gains), -1), changes, symbols[0].size, least)


@kernel
def _divide(values: Array, changes: Array, first: int, least: Array) -> None:
    """By `changes` from `first` on, which are first raised to a power of `least`."""
    for frame in range(len(values)):
        row, floor = changes[frame, first : first + values.shape[1]], least[frame]
        weak = np.float32(0)
        for index in range(len(row)):
            weak += np.float32(row[index].real * row[index].real + row[index].imag * row[index].imag < floor)
        if weak:  # It is rare, and this loop does not vectorise.
            for index in range(len(row)):
                if row[index].real ** 2 + row[index].imag ** 2 < floor:
                    row[index] = np.sqrt(floor) * np.exp(1j * np.angle(row[index]))
        for index in range(len(row)):
            change = row[index]
            scale = np.float32(1) / (change.real * change.real + change.imag * change.imag)
            values[frame, index] *= complex(change.real * scale, -change.imag * scale)


def _remove_echoes(
    layout: Layout, symbols: Array, pilots: Array, expected: Array, change: Array, noise: Array
) -> Array:
    """Filter a single carrier's steadied `symbols` and `pilots` in place. Returns each group's `noise` after that.

    The filter learns from the known groups that are not much noisier than most.
    """
    shape = len(pilots), -1, layout.group_rows
    strength = power(change[..., 0])
    strength = np.hstack([group_means(layout, rows) for rows in np.split(strength, [symbols.shape[1]], axis=1)])
    steadied = noise / strength
    known = steadied[:, -pilots.shape[1] // layout.group_rows :]
    usual = np.median(known, axis=1, keepdims=True)
    clean = known <= 2 * usual
    if not echoes.has_echoes((pilots - expected).reshape(shape) * clean[..., None], expected.reshape(shape)):
        return noise
    rows = np.empty((1, len(layout.row_times)), np.complex64)
    for frame, chosen in enumerate(np.repeat(clean, layout.group_rows, axis=1)):
        rows[0, layout.payload_rows] = symbols[frame, :, 0]
        rows[0, layout.known_rows] = pilots[frame, :, 0]
        filtered, left = echoes.remove_echoes(rows, layout.known_rows[chosen], expected[None, frame, chosen, 0])
        symbols[frame, :, 0] = filtered[0, layout.payload_rows]
        pilots[frame, :, 0] = filtered[0, layout.known_rows]
        # The echoes counted as noise, in proportion to the signal.
        steadied[frame] = np.where(steadied[frame] > 2 * usual[frame], steadied[frame] - usual[frame], 0) + left
    return np.asarray(steadied * strength, np.float32)
