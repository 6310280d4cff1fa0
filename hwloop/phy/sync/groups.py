"""The known rows a group at a time, with no assumption that one group's channel or noise is like another's."""

import numpy as np

from hwloop.arrays import TINY, Array, power
from hwloop.phy.layout import Layout
from hwloop.phy.sync.gains import GainFit
from hwloop.phy.sync.noise import group_means
from hwloop.phy.sync.phase import group_times

_WIDEST_SPAN = 0.4
"""Of a group's values, so that enough are left to measure its noise."""


class KnownGroups:
    """From the known rows `(frames, rows, carriers)`. Measurements are `(frames, groups)`; gains add the carrier."""

    def __init__(self, layout: Layout, received: Array, known: Array) -> None:
        modem, cell = layout.modem, layout.modem.oversampling
        self.layout = layout
        self.times = group_times(layout, layout.known_rows)
        self.values = layout.group_rows * modem.carriers
        shape = len(known), len(self.times)
        received, known = (rows.reshape(-1, layout.group_rows, modem.carriers) for rows in (received, known))
        latest = min(modem.prefix, _WIDEST_SPAN * self.values * cell) + cell
        gains, fitted = GainFit(modem, received, known).within(-cell, latest)
        residual = received - modem.correlate(known * gains[:, None])
        self.gains = gains.reshape(*shape, -1)
        self.raw_gains = self.gains + group_means(layout, residual * known.conj()).reshape(self.gains.shape)
        """The same, with the part that no delay within the prefix explains."""
        self.power = mean_power(received).reshape(shape)
        """Of signal and noise together."""
        self.lag = np.zeros(shape, np.complex64)
        """For a single carrier, its delay in samples. The imaginary part is a tilt across the band."""
        self.sensitivity = 0.0
        """The power that one sample of such a delay adds, against the signal's."""
        if modem.carriers == 1:
            residual = self._without_lag(known, residual)
        self.residual = residual.reshape(*shape, -1)
        """What each group's own channel leaves of its values."""
        self.spare = max(1 - fitted / (modem.alpha * self.values), 1 / 8)
        """The part of the noise that it leaves."""
        self.noise = mean_power(residual).reshape(shape) / self.spare + 1e-10 * self.power.mean() + TINY
        # A single carrier that is a whole symbol late looks in part like a lag, though none of it is in place.
        shown = power(self.gains[..., 0]) if modem.carriers == 1 else modem.alpha * (self.power - self.noise)
        self.strength = np.maximum(shown, 1e-3 * self.noise)
        """The power of the signal."""

    def _without_lag(self, known: Array, residual: Array) -> Array:
        slope = self.layout.modem.delay_slope(known)
        energy = np.vecdot(slope[..., 0], slope[..., 0]).real
        amount = np.vecdot(slope[..., 0], residual[..., 0]) / energy
        gains = self.gains[..., 0]
        self.lag = amount.reshape(gains.shape) * gains.conj() / (power(gains) + 0.01 * self.power + TINY)
        self.sensitivity = float(energy.mean() / self.values)
        return np.asarray(residual - amount[:, None, None] * slope)

    @property
    def legible(self) -> Array:
        """Where the known values show: about six standard deviations above what other values would give."""
        return np.asarray(self.strength > 6 / np.sqrt(self.layout.modem.alpha * self.values) * self.noise)

    @property
    def clearest(self) -> Array:
        """The gains `(frames, carriers)` of each frame's group with the best SNR."""
        return np.asarray(self.gains[np.arange(len(self.gains)), (self.strength / self.noise).argmax(axis=1)])


def mean_power(rows: Array) -> Array:
    """Over all but the first axis."""
    flat = rows.reshape(len(rows), -1)
    return np.asarray(np.vecdot(flat, flat).real / flat.shape[1], np.float64)
