"""Whether a frame's first and last known groups are missing, or only hidden by a fade or by interference."""

import numpy as np
from scipy import fft

from hwloop.arrays import TINY, Array, power
from hwloop.phy.sync.groups import KnownGroups

ADDED_POWER = 1.6
"""Times a group's usual power, from which it holds interference."""
_HIGHEST_PEAK = 3
"""Times its mean power that a fading signal may be taken to reach."""
_FAINT_MATCH, _DISPLACED_MATCH = 8, 16
"""Other values match a channel `x` times as well as usual once in `e^x` tries. The second is tried at every delay."""
_SIGNAL_POWER = 5
"""Times the least noise in a frame, from which a group holds more than noise."""


def missing_ends(groups: KnownGroups, fading: Array) -> tuple[Array, Array]:
    """Whether each frame's head does not show and nothing says why, and the same for its tail."""
    legible = groups.legible
    count = legible.shape[1]
    first = legible.argmax(axis=1)
    last = count - 1 - legible[:, ::-1].argmax(axis=1)
    head = _missing(groups, fading, np.arange(groups.layout.repeats)[::-1], first)
    tail = _missing(groups, fading, np.array([count - 1]), last)
    # After a gap, the groups hold other parts of the signal, whatever then happens to the last of them.
    foreign = groups.power > _SIGNAL_POWER * groups.noise.min(axis=1, keepdims=True)
    foreign &= (np.arange(count) > last[:, None]) & ~_jammed(groups, fading, last)
    return head, tail | foreign[:, :-1].any(axis=1)


def _missing(groups: KnownGroups, fading: Array, alike: Array, nearest: Array) -> Array:
    """For the end whose groups are `alike`, with the outermost last. `nearest` is each frame's next legible group."""
    end = alike[-1]
    frames = np.arange(len(nearest))
    gains = groups.raw_gains[:, alike].mean(axis=1)
    carriers = gains.shape[1]
    chance = groups.power[:, alike].mean(axis=1) * carriers**2 / (groups.layout.modem.alpha * groups.values)
    # Noise is far less likely to imitate one channel than any, so this sees groups that are too weak to be legible.
    channel = groups.gains[frames, nearest]
    faint = power(np.vecdot(channel, gains)) > _FAINT_MATCH * chance * (power(channel).mean(axis=1) + TINY)
    displaced = ~faint & (power(fft.fft(gains, 2 * carriers)).max(axis=1) > _DISPLACED_MATCH * chance)
    faded = groups.strength[frames, nearest] < 0.5 * groups.strength.mean()
    faded &= groups.power[:, end] < 2 * groups.noise[frames, nearest]
    jammed = _jammed(groups, fading, nearest)[:, end] & ~displaced
    return np.asarray(~(groups.legible[:, end] | jammed | (fading & (faded | faint))))


def _jammed(groups: KnownGroups, fading: Array, nearest: Array) -> Array:
    """Which groups `(frames, groups)` hold more power than the signal of each frame's `nearest` could give them."""
    usual = groups.power[np.arange(len(nearest)), nearest]
    most = np.maximum(ADDED_POWER * usual, fading * (usual + _HIGHEST_PEAK * groups.strength.mean()))
    return np.asarray(groups.power > most[:, None])
