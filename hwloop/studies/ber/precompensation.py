"""Cancelling a transmitter's I/Q image before it arises, by sending `s + weight mirrored(s)`.

Undoing the transmitter's image at the receiver stretches the noise, while undoing the receiver's own does not. So the
shape of the noise that is left tells the two apart, and the weight needs nothing but known symbols through the link.
"""

import math

import numpy as np

from hwloop.arrays import Array, one_blas_thread, power
from hwloop.phy.layout import frame_layout
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import Imbalance, mirrored

SOUNDING_VALUES = 2**16
"""They give the weight so well that the image is left about 50 dB down."""


def image_weight(waveform: Waveform, outputs: Array, sent: Array) -> complex:
    """From the matched-filter `outputs` for known symbols, both `(frames, rows, carriers)`."""
    if waveform.is_real:
        return 0j
    with one_blas_thread():
        equaliser = Imbalance.fitted(frame_layout(waveform).modem, outputs, sent).equaliser()
    # Each pair of carriers counts alike, however much noise it has.
    variances = (equaliser.variance + equaliser.variance[:, ::-1]) / 2
    stretch = complex(np.mean(equaliser.pseudo_variance / variances))
    return stretch / (1 + math.sqrt(max(1 - abs(stretch) ** 2, 0)))


def precompensated(weight: complex, payload: Array, *others: Array) -> list[Array]:
    """Each of the arrays `(..., carriers)` as it is to be sent, scaled so that the payload keeps its power."""
    mixed = [values + np.complex64(weight) * mirrored(values) for values in (payload, *others)]
    scale = np.float32((power(payload).mean() / power(mixed[0]).mean()) ** 0.5)
    return [values * scale for values in mixed]
