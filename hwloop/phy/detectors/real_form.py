"""`C` as `diag(phases) T diag(conj(phases))` with a real `T`, which is four times cheaper to factor."""

from functools import lru_cache

import numpy as np

from hwloop.arrays import Array
from hwloop.phy.modem import Multicarrier


@lru_cache(maxsize=4)
def real_form(modem: Multicarrier) -> tuple[Array, Array]:
    """The phases, complex128 `(N,)`, and `T`, float64 `(N, N)`."""
    phases = np.exp(-1j * np.pi * modem.frequencies * (modem.size - 1))
    return phases, np.ascontiguousarray((phases.conj()[:, None] * modem.correlation * phases).real)
