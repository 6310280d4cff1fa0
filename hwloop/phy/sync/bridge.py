"""Reaching the first pilots when they are so far from the head that its carrier and clock do not carry that far.

The pilots' delay is searched for, which gives the clock. Their phase gives the carrier only up to whole turns, and the
payload in between chooses among those: raised to a power at which its constellation has a mean, it is a steady tone.
"""

import numpy as np

from hwloop.arrays import TINY, Array, cache_slices, phasor, power
from hwloop.phy.layout import Layout
from hwloop.phy.sync.gains import GainFit
from hwloop.phy.windows import Mixer

_SURE_RADIANS = 0.25
"""The head needs no help if it predicts the pilots' phase to this deviation. Their delay is then within 0.15 cells."""
_DELAY_CELLS = np.linspace(-3, 3, 19)
_TURNS = np.arange(-3, 4)


def first_rows(layout: Layout) -> Array:
    """The head, the first run of payload, and the pilots that end it."""
    return np.arange(layout.known_rows[layout.head_rows + layout.group_rows - 1] + 1)


def is_far(layout: Layout, snr: float) -> bool:
    """Whether the first pilots are too far for a head with that ratio of signal to noise."""
    return _phase_deviation(layout, snr) > _SURE_RADIANS


def bridge(layout: Layout, samples: Array, times: Array, mixer: Mixer, known: Array, snr: float) -> tuple[Array, Array]:
    """What to add to each frame's clock, and to its carrier offset in cycles per sample.

    `times` `(frames, rows)` is where the windows of `first_rows` open. The clock turns about the middle of the head.
    """
    parts = cache_slices(len(times), times.shape[1] * layout.modem.carriers)
    found = [_bridge(layout, samples, times[part], mixer[part], known[part], snr) for part in parts]
    clocks, cfos = zip(*found, strict=True)
    return np.concatenate(clocks), np.concatenate(cfos)


def _bridge(
    layout: Layout, samples: Array, times: Array, mixer: Mixer, known: Array, snr: float
) -> tuple[Array, Array]:
    modem, head, group = layout.modem, layout.head_rows, layout.group_rows
    cell = modem.oversampling
    fit = GainFit(modem, modem.demodulate(samples, times[:, :head], mixer), known[:, :head])
    gains = fit.within(-cell, modem.prefix + cell)[0][:, None]
    sent = known[:, head : head + group] * gains
    elapsed = layout.row_times[: times.shape[1]] - layout.row_times[:head].mean()
    distance = elapsed[-group:].mean()

    trials = (modem.demodulate(samples, times[:, -group:] + cell * delay, mixer) for delay in _DELAY_CELLS)
    matches = np.stack([np.vecdot(sent, pilots).sum(axis=1) for pilots in trials], axis=1)
    best = np.abs(matches).argmax(axis=1)
    clock = cell * _DELAY_CELLS[best] / distance
    phases = np.angle(matches[np.arange(len(best)), best])[:, None] + 2 * np.pi * _TURNS

    between = slice(head, -group)
    payload = modem.demodulate(samples, times[:, between] + clock[:, None] * elapsed[between], mixer)
    payload *= gains.conj() / (power(gains).mean(axis=2, keepdims=True) + TINY)
    order = _telling_power(layout.constellation)
    # Large values are mostly noise, so only their phase is raised to the full power.
    tone = power(payload) * phasor(order * np.angle(payload) / (2 * np.pi))
    undo = phasor(-order * phases[..., None] / (2 * np.pi) * elapsed[between] / distance)
    evidence = power((undo @ tone.sum(axis=2)[..., None])[..., 0]) / (power(tone).sum(axis=(1, 2))[:, None] + TINY)
    likeliest = (evidence - (phases / _phase_deviation(layout, snr)) ** 2 / 2).argmax(axis=1)
    return clock, phases[np.arange(len(best)), likeliest] / (2 * np.pi * distance)


def _phase_deviation(layout: Layout, snr: float) -> float:
    """Of a line through the head's phases, where it reaches the first pilots."""
    modem, groups = layout.modem, layout.head_rows // layout.group_rows
    distance = len(first_rows(layout)) / layout.group_rows - (groups + 1) / 2
    each = 1 / (2 * modem.alpha * snr * layout.group_rows * modem.carriers)
    return float(distance * np.sqrt(12 * each / (groups**3 - groups)))


def _telling_power(points: Array) -> int:
    """The power that leaves the constellation the largest mean, for the noise that it magnifies."""
    orders = np.array([1, 2, 3, 4, 8])
    means = (power(points) * np.exp(1j * orders[:, None] * np.angle(points))).mean(axis=1)
    return int(orders[(np.abs(means) / orders).argmax()])
