"""The unbiased linear minimum-mean-square-error receiver."""

import numpy as np
from scipy.linalg import lapack

from hwloop.arrays import TINY, Array, power
from hwloop.phy.detectors.real_form import real_form
from hwloop.phy.modem import Modem, Multicarrier

_MOST_SNR = 3e3
"""`C` is numerically singular, and its weakest directions hold the ringing of symbol edges rather than noise."""
_SHARE_WITHIN = 0.1
"""Frames whose noise-to-signal ratios all agree this closely share one inverse."""


def equalise(modem: Modem, received: Array, channel: Array, noise_variance: Array) -> tuple[Array, Array]:
    """Estimates of the sent points `(frames, symbols, carriers)`, and their error variances `(frames, carriers)`.

    With `H = diag(channel)` and `D = N0 / |H|^2`, the LMMSE estimate is `H^-1 (C + D)^-1 y`. Dividing by its gain
    `1 - diag((C + D)^-1 D)` removes the bias. For orthogonal carriers that leaves `y / H`.
    """
    strength = np.maximum(power(channel), TINY)
    inverse_gain = channel.conj() / strength
    loading = noise_variance[:, None].astype(np.float64) / strength
    if not isinstance(modem, Multicarrier) or modem.alpha == 1:
        return received * inverse_gain[:, None], loading

    phases, correlation = real_form(modem)
    # A carrier that is weaker than the inverse allows for has its errors magnified by that much more.
    weaker = np.maximum(loading / _MOST_SNR, 1)
    loading, phases = np.clip(loading, 1 / _MOST_SNR, _MOST_SNR), phases.astype(np.complex64)
    estimates, variances = np.empty_like(received), np.empty_like(loading)
    shared = np.full(modem.carriers, np.inf)
    for frame, wanted in enumerate(loading):
        if np.abs(wanted / shared - 1).max() > _SHARE_WITHIN:
            shared = wanted
            matrix, gain = _unbiased_inverse(correlation, shared)
        rails = np.ascontiguousarray((received[frame] * phases.conj()).T, np.complex64).view(np.float32)
        estimates[frame] = (matrix @ rails).view(np.complex64).T * (phases * inverse_gain[frame])
        variances[frame] = (1 / gain - 1) * weaker[frame]
    return estimates, variances


def equalise_real(modem: Multicarrier, received: Array, channel: Array, noise_variance: Array) -> tuple[Array, Array]:
    """As `equalise`, for real points such as BPSK's. With half the unknowns, SEFDM is no longer singular."""
    estimates, variances = np.empty_like(received), np.empty(channel.shape)
    correlation = modem.correlation.astype(np.complex64)
    for frame, gains in enumerate(channel):
        scale = power(gains).mean() + TINY
        loading = np.full(len(gains), np.clip(noise_variance[frame] / scale, 1 / _MOST_SNR, _MOST_SNR) / 2)
        matched = gains.conj() / scale
        matrix, gain = _unbiased_inverse((matched[:, None] * correlation * gains).real, loading)
        estimates[frame] = (received[frame] * matched).real @ matrix.T
        variances[frame] = 2 * (1 / gain - 1)
    return estimates, variances


def _unbiased_inverse(correlation: Array, loading: Array) -> tuple[Array, Array]:
    """The inverse of `correlation + diag(loading)`, as float32 with each row divided by its gain, and those gains."""
    upper = lapack.dpotri(lapack.dpotrf(correlation + np.diag(loading), overwrite_a=True)[0], overwrite_c=True)[0]
    gain = np.maximum(1 - upper.diagonal() * loading, 1e-9)
    return np.asarray((upper + np.triu(upper, 1).T) / gain[:, None], np.float32), gain
