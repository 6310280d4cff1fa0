"""The two kinds of DC. The receiver's stays at 0 Hz; the transmitter's carrier leakage moves with the offset.

Both leak into the carriers near them, so they are fitted to what the known rows leave unexplained.
"""

from functools import lru_cache

import numpy as np

from hwloop.arrays import TINY, Array, power
from hwloop.phy.layout import Layout
from hwloop.phy.modem import Modem
from hwloop.phy.sync.compare import Comparison
from hwloop.phy.windows import Mixer


def dc_response(modem: Modem, cfo: Array, real: bool = False) -> Array:
    """What the mixer and the modem make of unit DC, `(frames, 1, carriers)`, in a row at the mixer's reference."""
    silence = np.zeros(2 * (modem.lead + modem.row_samples), np.float32 if real else np.complex64)
    at = np.full(len(cfo), modem.lead)
    return modem.demodulate(silence, at[:, None].astype(float), Mixer(-np.ones(len(cfo)), cfo, at))


@lru_cache(maxsize=16)
def _leak_response(modem: Modem) -> Array:
    return np.asarray(dc_response(modem, np.zeros(1))[0, 0])


class DcFit:
    """What is left of each frame's `dc`, and of its `leak` where that shows or is `leaking` already.

    `spin` `(frames, rows)` is the mixer's phasor at each row, and `known` `(rows, carriers)` marks the values compared.
    """

    def __init__(
        self, layout: Layout, comparison: Comparison, cfo: Array, spin: Array, known: Array, leaking: Array
    ) -> None:
        modem, mask = layout.modem, known.astype(np.float32)
        real = layout.waveform.is_real
        self._dc_shape = dc_response(modem, cfo, real)
        self._leak_shape = _leak_response(modem)
        self._spin = spin
        self._mask = mask
        # Each shape is a phasor per row times a response per carrier, which keeps the sums short.
        rows = spin * np.repeat(comparison.turns[..., 0], layout.group_rows, axis=1)
        residual = comparison.residual.reshape(len(cfo), *known.shape)
        dc_match = np.vecdot(rows, np.vecdot(self._dc_shape, residual))
        leak_match = residual.sum(axis=1) @ self._leak_shape.conj()
        overlap = np.vecdot(rows, (self._dc_shape[:, 0].conj() * self._leak_shape) @ mask.T)

        # The frame's mean, which was the first guess, is off by about the signal's rms over the root of its cells.
        doubt = power(comparison.expected[:, 0]).mean(axis=1) * modem.oversampling / layout.length
        dc_energy = power(self._dc_shape[:, 0]) @ mask.sum(axis=0) + comparison.noise / (doubt + TINY)
        leak_energy = 1.001 * (power(self._leak_shape) @ mask.sum(axis=0)) - power(overlap) / dc_energy + 1e-6
        leak = (leak_match - overlap.conj() * dc_match / dc_energy) / leak_energy
        # A leak is believed from three standard deviations.
        leak *= (power(leak) * leak_energy > 9 * comparison.noise / modem.alpha) | leaking
        dc = (dc_match - leak * overlap) / dc_energy
        self.dc: Array = (dc.real if real else dc).astype(np.complex64)
        self.leak: Array = leak.astype(np.complex64)

    def remove_from(self, received: Array) -> None:
        """Take both out of the rows that were compared, in place."""
        fit = (self.dc[:, None] * self._spin)[..., None] * self._dc_shape
        if self.leak.any():
            fit += self.leak[:, None, None] * self._leak_shape
        received -= fit if self._mask.all() else fit * self._mask
