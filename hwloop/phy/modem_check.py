"""Checking a lab's own modem for what sync assumes. One that breaks it would still give numbers, but wrong ones."""

import numpy as np

from hwloop.arrays import phasor, power
from hwloop.phy.constellation import qam
from hwloop.phy.modem import Modem
from hwloop.phy.windows import Mixer

_ROWS = 64
_MOST_ERROR = 0.01
"""Against the signal's power. It leaves room for a pulse that is cut short, or for a little filtering."""


def modem_fault(modem: Modem) -> str | None:
    """What is wrong with it, if anything."""
    steps = np.diff(modem.frequencies)
    if len(steps) and (steps[0] <= 0 or np.ptp(steps) > 1e-3 * steps[0]):
        return "its carriers' frequencies must rise in equal steps"
    grid = np.random.default_rng(0).choice(qam(2), (1, _ROWS, modem.carriers))
    samples = modem.modulate(grid)[0]
    times = modem.lead + modem.row_samples * np.arange(_ROWS, dtype=float)[None]
    untouched = Mixer(np.zeros(1), np.zeros(1), np.zeros(1))
    faults = [
        (0, "demodulate must give back what modulate was given, as correlate describes it"),
        ((modem.prefix - modem.taper) // 2, "a delay within the prefix must turn each carrier, and not mix them"),
    ]
    for delay, fault in faults:
        expected = modem.correlate(grid * phasor(-modem.frequencies * delay))
        error = modem.demodulate(samples, times - delay, untouched) - expected
        if power(error).mean() > _MOST_ERROR * power(expected).mean():
            return fault
    return None
