"""Estimating each carrier's gain from the known rows.

A channel whose delays lie in a span has gains in the space of a few Slepian sequences. Fitting those, and no more
of them than the data supports, keeps most of the noise out of the estimate.
"""

from functools import lru_cache

import numpy as np
from scipy.linalg import eigh_tridiagonal

from hwloop.arrays import TINY, Array, phasor
from hwloop.jit import kernel
from hwloop.phy.modem import Modem

_ROUNDS = 30
_PENALTY = 2.0
"""A parameter is worth having if it explains this many times the noise (Akaike's rule)."""


class GainFit:
    """Least squares for `received = C diag(gains) known + noise`, both `(frames, rows, carriers)`.

    `known` is 0 where the value is not known. Delays are in samples after the start of the window.
    """

    def __init__(self, modem: Modem, received: Array, known: Array, noise: Array | None = None) -> None:
        self._modem, self._known = modem, np.ascontiguousarray(known)
        self._matched, self._energy = _match(self._known, received), _match(self._known, self._known).real
        self._even = modem.alpha == 1 and bool(np.ptp(self._energy, axis=1).max() < 1e-4 * self._energy.max())
        self._noise = noise
        settled = 1e-4 * np.vecdot(received, received).real.sum(axis=1) if noise is None else 0.1 * noise
        self._settled = settled + 1e4 * TINY  # Silence is settled too.

    def within(self, earliest: float, latest: float) -> tuple[Array, int]:
        """The gains `(frames, carriers)` of a channel with delays in that span, and how many numbers were fitted."""
        basis = delay_basis(self._modem, latest - earliest)
        return self._solve(self._matched, basis, np.array([(earliest + latest) / 2]))[0], basis.shape[1]

    def best(self, rough: Array) -> tuple[Array, Array]:
        """As `within`, for the model that fits each frame best: from one path to a free gain on every carrier."""
        assert self._noise is not None
        modem, prefix = self._modem, self._modem.prefix
        strongest = strongest_delay(modem, rough)
        single = delay_basis(modem, 0)
        flat, _ = self._solve(self._matched, single, strongest)
        gains, fitted, score = flat, np.full(len(flat), single.shape[1]), np.zeros(len(flat))
        if modem.carriers == 1:
            return gains, fitted

        cell, unexplained = modem.oversampling, self._matched - self._normal(flat)
        middle = np.array([prefix / 2])
        # Ever wider spans of delay, each with its centre. Echoes come after the strongest path more than before it.
        spans: list[tuple[float, Array]] = [
            (2 * cell, strongest),
            (6 * cell, strongest + cell),
            (prefix + 2 * cell, middle),
        ]
        spans += [(span * cell, strongest + span * cell * 3 / 8) for span in (16, 48) if span * cell < prefix]
        spans.append((np.inf if modem.alpha == 1 else 2 * prefix, middle))
        for span, centre in spans:
            basis = delay_basis(modem, span)
            extra, explained = self._solve(unexplained, basis, centre)
            merit = explained / self._noise - _PENALTY * (basis.shape[1] - single.shape[1])
            better = merit > score
            gains = np.where(better[:, None], flat + extra, gains)
            fitted, score = np.where(better, basis.shape[1], fitted), np.maximum(merit, score)
        return gains, fitted

    def _normal(self, gains: Array) -> Array:
        """The matrix of the normal equations, applied to `gains`."""
        if self._modem.alpha == 1:
            return np.asarray(self._energy * gains)
        return _match(self._known, self._modem.correlate(self._known * gains[:, None]))

    def _solve(self, matched: Array, basis: Array, centre: Array) -> tuple[Array, Array]:
        """Conjugate gradients in a basis moved to the delay `centre`: the gains, and the energy that they explain.

        OFDM needs one round. For SEFDM a few rounds cost far less than forming the matrix.
        """
        shift = phasor(-self._modem.frequencies * centre[:, None])
        direction = gradient = _times(matched * shift.conj(), basis)
        size = np.vecdot(gradient, gradient).real + TINY
        gains, explained = np.zeros_like(matched), np.zeros(len(matched))
        for _ in range(_ROUNDS):
            move = _times(direction, basis.T) * shift
            response = self._normal(move)
            length = (size / np.maximum(np.vecdot(move, response).real, 1e-3 * size))[:, None]
            gains += length * move
            explained += length[:, 0] * size
            if self._even:
                break
            gradient = gradient - length * _times(response * shift.conj(), basis)
            previous, size = size, np.vecdot(gradient, gradient).real + TINY
            if (length[:, 0] * size <= self._settled).all():
                break
            direction = gradient + (size / previous)[:, None] * direction
        return gains, explained


def _match(known: Array, received: Array) -> Array:
    """The sum over rows of `conj(known) * received`, `(frames, carriers)`. One frame of `known` may serve for all."""
    if received.shape[2] == 1:  # The kernel vectorises across carriers.
        return np.asarray(np.vecdot(known[..., 0], received[..., 0])[:, None])
    sums = np.zeros((len(received), received.shape[2]), np.complex64)
    _add_products(known, np.ascontiguousarray(received), sums)
    return sums


@kernel
def _add_products(known: Array, received: Array, sums: Array) -> None:
    for frame in range(received.shape[0]):
        source = min(frame, len(known) - 1)
        for row in range(received.shape[1]):
            for carrier in range(received.shape[2]):
                sums[frame, carrier] += np.conj(known[source, row, carrier]) * received[frame, row, carrier]


def _times(values: Array, basis: Array) -> Array:
    """`values @ basis`, where a square basis is the identity."""
    return values if basis.shape[0] == basis.shape[1] else values @ basis


@lru_cache(maxsize=64)
def delay_basis(modem: Modem, span: float) -> Array:
    """Real, orthonormal columns that hold, to about -60 dB, any gains whose delays lie within `span` / 2 of zero."""
    carriers = modem.carriers
    width = min(span * np.ptp(modem.frequencies) / max(carriers - 1, 1), 1) if carriers > 1 else 1
    count = int(np.ceil(width * carriers + 2.2 * np.log1p(width * carriers) + 2))
    if count >= carriers:
        return np.eye(carriers, dtype=np.complex64)
    # Slepian's tridiagonal form, as in `scipy.signal.windows.dpss`, which takes most of a second to import.
    index = np.arange(carriers)
    diagonal = ((carriers - 1) / 2 - index) ** 2 * np.cos(np.pi * width)
    _, vectors = eigh_tridiagonal(
        diagonal, index[1:] * (carriers - index[1:]) / 2, select="i", select_range=(carriers - count, carriers - 1)
    )
    return vectors.astype(np.complex64)


def delay_profile(modem: Modem, gains: Array) -> tuple[Array, Array]:
    """A grid of delays around the prefix, and the amplitude `(frames, delays)` at each. Sidelobes are at -31 dB."""
    delays, steering = _steering(modem)
    return delays, np.abs(gains @ steering)


@lru_cache(maxsize=16)
def _steering(modem: Modem) -> tuple[Array, Array]:
    reach = min(1.5 * modem.prefix + 2 * modem.oversampling, modem.carriers * modem.oversampling / modem.alpha / 2)
    delays = modem.prefix / 2 + np.arange(-reach, reach, modem.oversampling / 2)
    taper = np.hanning(modem.carriers + 2)[1:-1, None]
    return delays, (phasor(modem.frequencies[:, None] * delays) * taper / taper.sum()).astype(np.complex64)


def strongest_delay(modem: Modem, gains: Array) -> Array:
    """The delay `(frames,)` of the strongest path, to a small part of a sample."""
    if modem.carriers == 1:
        return np.zeros(len(gains))
    delays, profile = delay_profile(modem, gains)
    coarse, half = delays[profile.argmax(axis=1)], modem.carriers // 2
    turned = gains * phasor(modem.frequencies * coarse[:, None])
    step = np.angle(turned[:, -half:].sum(axis=1) * turned[:, :half].sum(axis=1).conj())
    delay: Array = coarse - step / (2 * np.pi * (modem.frequencies[-half] - modem.frequencies[0]))
    return delay


def window_advance(modem: Modem, spread: Array) -> Array:
    """How many samples before the first path's symbol its window should open, given the spread of the paths.

    Filters ring ahead of their peak, so some is always needed. SEFDM gets little: the distances between its
    symbols depend on the time origin, and shrink at alpha 0.6 as the window moves earlier.
    """
    slack = (modem.prefix - spread) / 2
    room = np.maximum(slack - modem.taper, np.minimum(slack, 0))
    advance: Array = np.minimum((4 if modem.alpha == 1 else 1.5) * modem.oversampling, room)
    return advance


def window_shift(modem: Modem, gains: Array, noise: Array) -> Array:
    """Samples `(frames,)` by which to move the window so that every path is inside the prefix.

    `noise` is the variance of a single carrier's gain.
    """
    delays, profile = delay_profile(modem, gains)
    strongest = delays[profile.argmax(axis=1)]
    # A path is a peak that clears the strongest one's sidelobes and the noise.
    floor = 0.03 * profile.max(axis=1) + 3.3 * np.sqrt(1.5 * noise / (modem.carriers * modem.alpha))
    paths = (profile > floor[:, None]) & (np.abs(delays - strongest[:, None]) <= modem.prefix + 1)
    paths &= (profile >= np.roll(profile, 1, axis=1)) & (profile >= np.roll(profile, -1, axis=1))
    first = np.where(paths, delays, strongest[:, None]).min(axis=1)
    last = np.where(paths, delays, strongest[:, None]).max(axis=1)
    shift: Array = np.clip(first - window_advance(modem, last - first), strongest - modem.prefix, strongest)
    return np.rint(shift)
