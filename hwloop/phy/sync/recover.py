"""Finding frames whose preamble or header the link spoiled.

Frames are sent back to back, so those that were found say where their neighbours lie and what their numbers are. A
neighbour is believed if its own pilots are there, which no other frame's and no noise can imitate.
"""

import numpy as np
from scipy.special import gammainccinv

from hwloop.arrays import TINY, Array, power
from hwloop.phy.identity import MAX_FRAMES, Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.blocks import Block
from hwloop.phy.sync.frames import Frames
from hwloop.phy.sync.gains import delay_profile
from hwloop.phy.sync.groups import KnownGroups
from hwloop.phy.sync.noise import group_means
from hwloop.phy.sync.placement import Placement, frame_pitch

_LONG_RUN = 12
"""So many frames that hang on one found frame show their own pitch better than that frame's clock does."""
_MOST_ROUNDS = 5
_CHANCE = 1e-10
"""That other values pass for a frame's pilots at one delay."""
_GROUPS_TESTED = 16


def missing_frames(
    placed: Placement, stream: Stream, numbers: Array, earliest: float, latest: float
) -> tuple[Placement, Array] | None:
    """More frames that start in that span of samples, and their numbers; None if there are none."""
    layout = placed.layout
    anchors, steps = _guesses(placed, numbers, earliest, latest)
    if not len(anchors):
        return None
    pitches, measured = layout.length * (1 + placed.clock[anchors]), frame_pitch(numbers, placed.mixer.reference)
    if measured is not None:  # They may have been sent with pauses between them.
        pitches = np.where(measured - pitches > layout.modem.oversampling, measured, pitches)
    numbers = numbers[anchors] + steps
    known = layout.known_values(stream, numbers)[1]
    for _ in range(_MOST_ROUNDS):
        guessed = placed.neighbours(anchors, steps * pitches, known)
        there = _pilots_show(layout, guessed) & (guessed.mixer.reference > earliest - layout.length / 2)
        drifts = np.zeros(len(anchors))
        for anchor in np.flatnonzero(np.bincount(anchors[there]) >= _LONG_RUN):
            run = there & (anchors == anchor)
            drifts[anchors == anchor] = _drift(guessed[run], steps[run])
        if np.abs(drifts * steps).max() < layout.modem.oversampling / 8:
            break
        pitches = pitches + drifts
    return (guessed[there], numbers[there]) if there.any() else None


def frames_after(
    layout: Layout, stream: Stream, block: Block, last: Frames, step: float
) -> tuple[Placement, Array] | None:
    """As `missing_frames`, for a block with no legible head: those that follow the `last` frame of the block before.

    `step` is the samples that `Frames.start` counts for each of the block's.
    """
    waveform, start = layout.waveform, last.start / step - block.offset
    if start[0] < block.begin - _LONG_RUN * layout.length:
        return None
    cfo = waveform.if_cycles + last.cfo_hz / waveform.sample_rate_hz
    # That frame's own samples are gone, so DC is first measured where this block begins.
    placed = Placement(layout, block.samples, np.array([block.begin]), cfo)
    placed.clock = 1 / (1 + 1e-6 * last.clock_ppm) - 1
    placed = placed.neighbours(np.arange(1), start - block.begin, placed.known)
    return missing_frames(placed, stream, last.number, max(start[0] + layout.length, block.begin), block.end)


def _guesses(placed: Placement, numbers: Array, earliest: float, latest: float) -> tuple[Array, Array]:
    """For each frame that would fit beside those found: its nearest found frame, and how many frames later it is."""
    layout, starts = placed.layout, placed.mixer.reference
    length, slack = layout.length * (1 + placed.clock), layout.modem.prefix + 4 * layout.modem.oversampling
    ends = np.append(starts[1:], min(latest + length[-1], len(placed.samples)))
    begins = np.append(earliest, starts[:-1] + length[:-1])
    ahead = np.minimum((ends + slack - starts) // length - 1, MAX_FRAMES - 1 - numbers)
    behind = np.minimum((starts + slack - begins) // length, numbers)
    found: dict[tuple[int, int], tuple[int, int]] = {}
    for anchor in np.flatnonzero((ahead > 0) | (behind > 0)).tolist():
        for step in range(-int(behind[anchor]), int(ahead[anchor]) + 1):
            # The same number in the same hole is the same frame.
            key = anchor + (step > 0), int(numbers[anchor]) + step
            if step and (key not in found or abs(step) < abs(found[key][1])):
                found[key] = anchor, step
    anchors, steps = np.array(list(found.values()), np.int64).reshape(-1, 2).T
    return anchors, steps


def _drift(run: Placement, steps: Array) -> float:
    """How many samples later than it was placed each frame of a `run` lies, for each of its `steps`."""
    layout = run.layout
    groups = KnownGroups(layout, run.demodulate(layout.known_rows), run.known)
    delays: Array
    if layout.modem.carriers == 1:
        delays = np.average(groups.lag.real, 1, groups.strength / groups.noise)
    else:
        delays = run.starts(groups.clearest) - run.origin
    order = np.argsort(steps)
    early, late = order[: len(order) // 2], order[-(len(order) // 2) :]
    return float(np.median((delays[late] - delays[early]) / (steps[late] - steps[early])))


def _pilots_show(layout: Layout, guessed: Placement) -> Array:
    """Each group gives its correlation with the pilots, over its power. That is 1 on average for other values."""
    modem, rows = layout.modem, slice(layout.head_rows, layout.head_rows + _GROUPS_TESTED * layout.group_rows)
    products = guessed.demodulate(layout.known_rows[rows]) * guessed.known[:, rows].conj()
    gains, powers = group_means(layout, products), group_means(layout, power(products).mean(axis=2))
    values = layout.group_rows * modem.carriers
    if modem.carriers > 1:
        # The profile's taper lets through 1.5 times the noise.
        gains = delay_profile(modem, gains)[1] / 1.5**0.5
    scores = (power(gains) * values / (powers[..., None] + TINY)).sum(axis=1).max(axis=1)
    return np.asarray(scores > gammainccinv(powers.shape[1], _CHANCE))
