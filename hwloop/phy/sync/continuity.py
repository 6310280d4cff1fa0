"""Telling a gap in the recording from what a link does to a frame.

After a short gap the known groups come early, and after a long one they are not there at all. A fade or a gain step
changes only their strength, and interference adds to their power.
"""

from statistics import median
from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array, phasor, power
from hwloop.phy.layout import Layout
from hwloop.phy.sync.compare import CLOCK_LIMIT
from hwloop.phy.sync.ends import ADDED_POWER, missing_ends
from hwloop.phy.sync.frames import Frames
from hwloop.phy.sync.gains import strongest_delay
from hwloop.phy.sync.groups import KnownGroups
from hwloop.phy.sync.placement import frame_pitch

_DEVIATIONS = 5
_LEAST_SLIP_CELLS, _LEAST_FADING_SLIP = 0.04, 0.6
"""A floor for links that have hardly any noise, and in samples for those that fade."""
_ALIKE = 0.75
"""The least correlation between the channel after a gap, moved back, and the one before."""
_DIP = 0.5
_LASTING = 0.7
"""The part of a jump that must still show between the clearest groups on its two sides."""
_WITNESSES = 4
"""Frames on each side whose places are compared."""
_LATEST_ECHO_CELLS = 6
"""For a waveform with a shorter prefix, or none."""
_NEARLY_ALL = 0.8
_HALF_OF_SQUARES = 0.455
"""The median of the square of a standard normal number."""


class Continuity(NamedTuple):
    """Each is `(frames,)`."""

    broken: Array
    slip: Array
    """Samples by which the delay jumps in a frame that fades, or 0. Its neighbours may show that this was no gap."""
    suspected_slip: Array
    """The same for a jump that fading could have made. It is a gap if the neighbours moved by as much."""
    head_missing: Array
    """The frame's first group does not show, and nothing in the frame says why. Its neighbour may."""
    tail_missing: Array
    tail_hidden: Array
    """The last group does not show, though a fade or interference may be why."""

    @classmethod
    def settled(cls, intact: Array) -> "Continuity":
        """For frames that leave no doubt."""
        return cls(~intact, *np.zeros((2, len(intact))), *np.zeros((3, len(intact)), bool))


def continuity(groups: KnownGroups, fading: Array) -> Continuity:
    """`fading` says which frames' channels move."""
    legible = groups.legible
    slip, suspected = _slips(groups, fading)
    broken = ~legible.any(axis=1) | (~fading & (_replaced(groups) | (slip != 0)))
    return Continuity(broken, slip, suspected, *missing_ends(groups, fading), ~legible[:, -1])


def cleared(layout: Layout, frames: Frames, starts: Array, doubts: Continuity, samples: int, fading: bool) -> Array:
    """Which `frames` lie within the recording's `samples`, with neighbours whose places settle their `doubts`."""
    modem = layout.modem
    lengths = layout.length / (1 + 1e-6 * frames.clock_ppm)
    slack = modem.oversampling * (2 if modem.carriers > 1 else 0.25)
    latest_echo = max(modem.prefix, _LATEST_ECHO_CELLS * modem.oversampling)
    whole = starts + lengths - (modem.lead - modem.prefix) <= samples + 4 * modem.oversampling
    if (pitch := frame_pitch(frames.number, starts)) is not None:  # They may have been sent with pauses between them.
        lengths = np.maximum(lengths, pitch)
    strays = np.diff(starts) - np.diff(frames.number) * lengths[:-1]
    if fading and len(strays) >= _WITNESSES:  # Echoes that fade move every frame's start.
        # A gap only ever brings a frame early, so the late ones show how far.
        scatter = float(np.quantile(strays, 0.75))
        slack = max(slack, min(_DEVIATIONS * scatter, latest_echo))
    adjoins = (np.diff(frames.number) == 1) & (np.abs(strays) <= slack)
    whole &= ~doubts.head_missing | np.append(False, adjoins)
    whole &= ~doubts.tail_missing | np.append(adjoins, False)
    # A frame that comes early shows that samples are lost, whatever else may have hidden the tail before it.
    early = np.diff(starts) < np.maximum(np.diff(frames.number), 1) * lengths[:-1] - 2 * slack
    whole &= ~(doubts.tail_hidden & np.append(early, False))
    whole &= ~_too_short(layout, frames.number, starts, latest_echo)
    return np.asarray(whole & ~_slipped(strays, doubts, CLOCK_LIMIT * layout.length))


def _too_short(layout: Layout, numbers: Array, starts: Array, latest_echo: float) -> Array:
    """The frames that lost samples, where so many did that the usual frame is shorter than any clock makes it.

    Fading moves each start by up to the `latest_echo`, but those moves do not add up from frame to frame.
    """
    adjacent = np.diff(numbers) == 1
    shortfall = (1 - CLOCK_LIMIT) * layout.length - np.diff(starts)
    pairs = np.count_nonzero(adjacent)
    if pairs < _WITNESSES or min(pairs * np.median(shortfall[adjacent]), shortfall[adjacent].sum()) <= latest_echo:
        return np.zeros(len(starts), bool)
    # A frame that the next one does not follow has no length to measure.
    unmeasured = np.mean(shortfall[adjacent] > 0) > _NEARLY_ALL
    return np.append(np.where(adjacent, shortfall > 0, unmeasured), unmeasured)


def _slipped(strays: Array, doubts: Continuity, most_drift: float) -> Array:
    """Which frames' slips are gaps, given how far each frame `strays` from where the one before it would put it.

    A clock explains up to `most_drift` samples of that.
    """
    slipped = doubts.slip != 0
    if len(strays) < 3 or slipped.mean() > 0.5:  # Gaps in most frames would pass for the pitch.
        return np.asarray(slipped)
    # A short gap among few frames passes for a fast clock.
    strays = strays - np.clip(np.median(strays), -most_drift, most_drift)
    places = np.cumsum(np.append(0, strays)).tolist()
    scatter = np.median(np.abs(strays)) / _HALF_OF_SQUARES**0.5
    for frame in 1 + np.flatnonzero((slipped | (doubts.suspected_slip != 0))[1:-1]):
        moved = median(places[frame + 1 : frame + 1 + _WITNESSES]) - median(places[max(frame - _WITNESSES, 0) : frame])
        shifts = doubts.suspected_slip[frame], places[frame + 1] - places[frame - 1]
        agrees = abs(moved) > 4 * scatter and all(abs(shift - moved) < 0.3 * abs(moved) for shift in shifts)
        slipped[frame] = agrees or (slipped[frame] and abs(moved) > 0.5 * abs(doubts.slip[frame]))
    return np.asarray(slipped)


def _replaced(groups: KnownGroups) -> Array:
    """Whether a group holds another signal in place of its own, as a stale buffer leaves."""
    usual, strength, noise = (
        np.median(values, axis=1, keepdims=True) for values in (groups.power, groups.strength, groups.noise)
    )
    as_strong = (groups.power < ADDED_POWER * usual) & (groups.power > usual / ADDED_POWER)
    return np.asarray((as_strong & (groups.strength < 0.25 * strength) & (strength > 4 * noise)).any(axis=1))


def _slips(groups: KnownGroups, fading: Array) -> tuple[Array, Array]:
    """By how many samples the delay jumps between legible groups in each frame, or 0: surely, and perhaps.

    Echoes that fade move the delay too. But they tilt the channel across the band just as much, which no gap does, so
    the tilt says how far the delay may stray.
    """
    layout, modem = groups.layout, groups.layout.modem
    used = np.r_[0, layout.head_rows // layout.group_rows - 1 : len(groups.times)]
    legible, snrs = groups.legible[:, used], groups.strength / groups.noise
    # A group that a gap cuts in two, or one at the bottom of a fade, is passed over for those on its two sides.
    legible[:, 1:-1] &= snrs[:, used[1:-1]] > _DIP * np.sqrt(snrs[:, used[:-2]] * snrs[:, used[2:]])
    latest = np.maximum.accumulate(np.where(legible, used, -1), axis=1)[:, :-1]
    frames, places = np.nonzero(legible[:, 1:] & (latest >= 0))
    slips, suspected = np.zeros((2, len(legible)))
    if not len(frames):
        return slips, suspected
    before, after = (frames, latest[frames, places]), (frames, used[places + 1])
    delays, tilts, sensitivity, alike = _steps(groups, before, after)
    elapsed = (groups.times[after[1]] - groups.times[before[1]]) / np.diff(groups.times).max()
    if len(frames) > 3:
        delays = delays - elapsed * np.median(delays / elapsed)

    noise = (1 / snrs[before] + 1 / snrs[after]) / (1.5 * modem.alpha * groups.values * sensitivity)
    weakness = groups.strength.mean() / groups.strength
    exposure = (weakness[before] + 1) * (weakness[after] + 1) * np.maximum(elapsed, 1) ** 2
    usual = np.median((tilts**2 / _HALF_OF_SQUARES - 4 * noise) / exposure)
    own = np.bincount(frames, (tilts**2 - 4 * noise) / exposure)[frames] / np.bincount(frames)[frames]
    allowed = _DEVIATIONS * np.sqrt(noise + exposure * np.maximum(own, max(usual, 0)))
    allowed = np.maximum(allowed + _LEAST_SLIP_CELLS * modem.oversampling, _LEAST_FADING_SLIP * fading[frames])
    large = np.flatnonzero(alike & (np.abs(delays) > np.maximum(_DEVIATIONS * np.sqrt(noise), _LEAST_FADING_SLIP)))
    large = large[np.argsort(np.abs(delays[large]))]
    suspected[frames[large]] = delays[large]
    for pair in np.flatnonzero((alike | ~fading[frames]) & (np.abs(delays) > allowed)):
        frame = frames[pair]
        if fading[frame]:
            # In a fade the delay swings out and back. After a gap it stays.
            path = np.zeros(len(groups.times))
            path[after[1][frames == frame]] = delays[frames == frame]
            path, split = np.cumsum(path), after[1][pair]
            lasting = path[split + snrs[frame, split:].argmax()] - path[snrs[frame, :split].argmax()]
            if lasting / delays[pair] < _LASTING:
                continue
        slips[frame] += delays[pair]
    return slips, suspected


def _steps(
    groups: KnownGroups, before: tuple[Array, Array], after: tuple[Array, Array]
) -> tuple[Array, Array, Array | float, Array | bool]:
    """For pairs of groups: the changes of delay and of tilt, in samples; the power that a sample of delay adds; and
    whether the delay is most of what changed."""
    modem = groups.layout.modem
    if modem.carriers == 1:
        step = groups.lag[after] - groups.lag[before]
        return step.real, step.imag, groups.sensitivity, True
    radians = (2 * np.pi * modem.frequencies).astype(np.float32)
    earlier, later = groups.gains[before], groups.gains[after]
    moments = [power(gains) @ radians[:, None] ** np.arange(3, dtype=np.float32) for gains in (earlier, later)]
    centres = [sums[:, 1] / sums[:, 0] for sums in moments]
    sensitivity = np.maximum(moments[0][:, 2] / moments[0][:, 0] - centres[0] ** 2, 1e-3 * radians.var())
    change = later * earlier.conj()
    delays = strongest_delay(modem, change)
    match = np.abs(np.vecdot(phasor(-modem.frequencies * delays[:, None]), change)) / modem.carriers
    alike = match > _ALIKE * np.sqrt(groups.strength[before]) * np.sqrt(groups.strength[after])
    return delays, (centres[1] - centres[0]) / (2 * sensitivity), sensitivity, alike
