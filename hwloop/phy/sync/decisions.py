"""Following a moving channel between its pilots, on the receiver's own decisions."""

from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array, power
from hwloop.jit import kernel
from hwloop.phy.constellation import spacing
from hwloop.phy.sync.jumps import doubt_near_jumps, explain, mend_jumps, place_jumps
from hwloop.phy.sync.moving import MovingChannel
from hwloop.phy.sync.noise import group_means, interference_shape, payload_noise

_MOST_ROUNDS = 5
_SETTLED = 0.25
"""Decisions are taken again until the channel moves by less than this part of the noise."""
_CARRIERS_SAMPLED = 8


class PayloadNoise(NamedTuple):
    by_group: Array
    interference: Array | None
    """Its shape over the band."""
    excess: Array
    """The most by which a group of each frame is noisier than its known ones."""


def follow_decisions(channel: MovingChannel, symbols: Array, known_noise: Array, colour: Array | None) -> PayloadNoise:
    """Refine `channel` on the payload's `symbols`, given the known groups' noise and its `colour`.

    A symbol that a jump of the gain falls in is mended in place.
    """
    layout, carriers = channel.layout, symbols.shape[2]
    after = np.searchsorted(channel.known_nodes, channel.payload_nodes)
    quiet = np.minimum(known_noise[:, after - 1], known_noise[:, after]).astype(np.float32)
    if channel.jumps.any():
        place_jumps(channel, symbols, quiet)
        if layout.modem.alpha == 1:
            mend_jumps(channel, symbols)
    groups = np.arange(symbols.shape[1]) // layout.group_rows
    whiten = np.ones(carriers, np.float32) if colour is None else 1 / colour
    margins = np.float32(spacing(layout.constellation) ** 2 / 2 * layout.modem.alpha) / quiet
    sampled = slice(None, None, max(1, carriers // _CARRIERS_SAMPLED))
    for _ in range(_MOST_ROUNDS):
        gains = channel.gains(layout.payload_rows)
        sent, residual = explain(layout, symbols, gains, quiet[:, groups])
        errors, sums = np.empty_like(residual), np.empty((2, *quiet.shape), np.float32)
        flat = tuple(values.reshape(len(symbols), -1) for values in (residual, sent, gains, errors))
        _weigh_errors(flat, np.tile(whiten, layout.group_rows), margins, sums)
        misfit, trust = sums
        strength = power(gains[:, :: layout.group_rows, sampled]) * whiten[sampled]
        noise = payload_noise(layout, misfit, strength, quiet)
        weights = trust * np.bincount(groups) * layout.modem.alpha / noise
        if channel.follow_payload(group_means(layout, errors), weights) < _SETTLED * layout.group_rows * carriers:
            break
    raised = (noise > 2 * quiet)[:, groups]
    if layout.group_rows > 1:
        noise = np.maximum(noise, doubt_near_jumps(channel))
    return PayloadNoise(
        noise,
        interference_shape(residual[raised], quiet[:, groups][raised], colour),
        (noise - quiet).max(axis=1),
    )


@kernel
def _weigh_errors(rows: tuple[Array, ...], whiten: Array, margins: Array, sums: Array) -> None:
    """Fill `errors` with what each value says is left of its gain, and `sums` with each group's misfit and trust.

    `rows` holds the residual, the decided points, the gains and `errors`, each with a frame's values in one row.
    Wrong decisions hide a channel's error, so a value counts fully only from 2.8 standard deviations between a point
    and its boundary, and not at all under 1.4. `margins` times a gain's power is the square of that number.
    """
    residual, sent, gains, errors = rows
    size, zero, one = len(whiten), np.float32(0), np.float32(1)
    for frame in range(len(residual)):
        for group in range(margins.shape[1]):
            count, margin = min(size, residual.shape[1] - group * size), margins[frame, group] / np.float32(6)
            misfit = shown = zero
            for index in range(count):
                place = np.uint64(group * size + index)
                left, point, gain = residual[frame, place], sent[frame, place], gains[frame, place]
                strength = (gain.real * gain.real + gain.imag * gain.imag) * whiten[index]
                trust = min(max(strength * margin - np.float32(1 / 3), zero), one)
                misfit += (left.real * left.real + left.imag * left.imag) * whiten[index]
                shown += trust * trust * (point.real * point.real + point.imag * point.imag)
                errors[frame, place] = left * complex(trust * point.real, -trust * point.imag)
            scale = np.float32(count) / max(shown, one)
            for index in range(count):
                errors[frame, np.uint64(group * size + index)] *= scale
            sums[0, frame, group] = misfit / count
            sums[1, frame, group] = shown / count
