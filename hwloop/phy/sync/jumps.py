"""A gain that jumps between two pilots, as under automatic gain control: where, and what that does to a symbol."""

import numpy as np
from scipy import fft

from hwloop.arrays import TINY, Array, power
from hwloop.phy import detectors
from hwloop.phy.layout import Layout
from hwloop.phy.sync.groups import mean_power
from hwloop.phy.sync.moving import MovingChannel

_PLACES = 16
"""Within a group of rows, so many places are tried, and then those around the best."""
_DOUBTFUL_SHARE = 1 / 32
_MENDED = 0.8
"""A symbol is mended only if that brings its misfit down to this."""


def explain(layout: Layout, symbols: Array, gains: Array, noise: Array) -> tuple[Array, Array]:
    """The likeliest points, given each row's `gains` and `noise`, and what they leave of `symbols`."""
    sent = layout.constellation.take(detectors.decide_rows(layout, symbols, gains, noise))
    residual = layout.modem.correlate(sent * gains)
    return sent, np.subtract(symbols, residual, out=residual)


def place_jumps(channel: MovingChannel, symbols: Array, quiet: Array) -> None:
    """Move each jump from the known group that showed it to where the payload changes from one channel to the other."""
    layout, known = channel.layout, channel.known_nodes
    frames, ends = np.nonzero(channel.jumps)
    begins = known[np.searchsorted(known, ends) - 1] + 1
    frames, begins, ends = (values[ends > begins] for values in (frames, begins, ends))
    if not len(frames):
        return
    early = channel.jumps.copy()
    early[frames, ends] = False
    early[frames, begins] = True
    # Short runs are filled up with their last group.
    nodes = np.minimum(begins[:, None] + np.arange((ends - begins).max()), ends[:, None] - 1)
    groups = np.searchsorted(channel.payload_nodes, nodes)
    rows = np.minimum(groups[..., None] * layout.group_rows + np.arange(layout.group_rows), symbols.shape[1] - 1)
    received = symbols[frames[:, None], rows.reshape(len(rows), -1)]
    noise = quiet[frames[:, None], groups]
    old, new = (
        _mismatch(layout, received, channel.gains_of(amounts[frames[:, None], nodes], frames), noise)
        for amounts in (channel.amounts, channel.smoothed(early))
    )
    real = begins[:, None] + np.arange(nodes.shape[1]) < ends[:, None]
    kept = np.cumsum(np.pad((old - new) * real, ((0, 0), (1, 0))), axis=1).argmin(axis=1)
    channel.jumps[frames, ends] = False
    channel.jumps[frames, begins + kept] = True
    channel.amounts = channel.smoothed(channel.jumps)


def _mismatch(layout: Layout, received: Array, gains: Array, noise: Array) -> Array:
    """Minus the log likelihood, for each value, of groups `(runs, groups)` with those `gains` and an unknown noise.

    A group's distance from its decisions counts, and so does its power, since a small grid fits anything closely.
    """
    by_row = (np.repeat(values, layout.group_rows, axis=1) for values in (gains, noise))
    distance, strength, level = (
        mean_power(values.reshape(noise.size, -1)).reshape(noise.shape)
        for values in (explain(layout, received, *by_row)[1], gains, received)
    )
    return np.asarray(np.log(distance + TINY) + level / (strength + noise) + np.log(strength + noise))


def mend_jumps(channel: MovingChannel, symbols: Array) -> None:
    """A jump inside a symbol spreads each carrier over the others. Undo that in place, for orthogonal carriers."""
    layout = channel.layout
    frames, nodes = np.nonzero(channel.jumps)
    old, new = (channel.gains_of(channel.amounts[frames, side, None], frames) for side in (nodes - 1, nodes))
    for side, own, other in (nodes - 1, old, new), (nodes, new, old):
        groups = np.searchsorted(channel.payload_nodes, side)
        whole = np.isin(side, channel.payload_nodes) & ((groups + 1) * layout.group_rows <= symbols.shape[1])
        if whole.any():
            rows = frames[whole, None], groups[whole, None] * layout.group_rows + np.arange(layout.group_rows)
            symbols[rows] = _mended(layout, symbols[rows], own[whole], other[whole], at_end=own is old)


def doubt_near_jumps(channel: MovingChannel) -> Array:
    """The least noise `(frames, payload groups)` to expect where a group of several symbols may hold a jump.

    The few symbols that it spoils add little to their group's misfit, and would otherwise be trusted like the rest.
    """
    layout = channel.layout
    sizes = power(np.diff(channel.amounts, axis=1)).sum(axis=2) * channel.jumps[:, 1:] / layout.modem.carriers
    beside = np.maximum(sizes[:, channel.payload_nodes - 1], sizes[:, channel.payload_nodes])
    return np.asarray(beside * _DOUBTFUL_SHARE, np.float32)


def _mended(layout: Layout, received: Array, gains: Array, other: Array, at_end: bool) -> Array:
    """Groups `(count, rows, carriers)` with the `gains`, of which a part at one end may have had the `other` gains."""
    count, size = len(received), received[0].size
    ratios = (np.vecdot(other, gains) / (np.vecdot(other, other) + TINY))[..., None]
    cells = fft.ifft(received).reshape(count, 1, size)
    depth = np.arange(size)[::-1] if at_end else np.arange(size)
    lengths = np.broadcast_to(np.arange(_PLACES + 1) * size / _PLACES, (count, _PLACES + 1))
    for _ in range(2):
        trials = fft.fft(np.where(depth < lengths[..., None], cells * ratios, cells).reshape(count, -1, gains.shape[2]))
        residual = explain(layout, trials, np.broadcast_to(gains, trials.shape), np.ones(0))[1]
        misfits = mean_power(residual.reshape(lengths.size, size)).reshape(lengths.shape)
        best = np.arange(count), misfits.argmin(axis=1)
        # The first trial is always the group as it came.
        lengths = np.hstack([np.zeros((count, 1)), lengths[best][:, None] + np.arange(-2, 3) * size / _PLACES / 4])
    better = misfits[best] < _MENDED * misfits[:, 0]
    return np.where(better[:, None, None], trials.reshape(count, -1, *received.shape[1:])[best], received)
