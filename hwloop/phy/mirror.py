"""A real multicarrier signal's mirror image, at negative frequencies, and how to take it out of each symbol.

No filter can part a band that touches 0 Hz or half the sample rate from its image, and a long one outlasts the prefix.
But within one symbol's window both are sums of known tones. With time counted from the middle of the window, the
matched filter gives `C u + K conj(u)` for the carriers' amplitudes `u`, where `C` and `K` are real. So its real part is
`(C + K) Re(u)`, its imaginary part is `(C - K) Im(u)`, and least squares gives the image's share of each. `K` has only
a few eigenvalues that matter, and none for OFDM whose IF is a whole number of half subcarriers.
"""

from functools import lru_cache

import numpy as np
from scipy.linalg import hankel, toeplitz
from scipy.special import diric

from hwloop.arrays import Array, phasor

_MOST_RANK = 40
_NEGLIGIBLE = 3e-4
"""A part of the image that is this weak (-70 dB) is left in."""
_RIDGES = np.logspace(-6, -1, 11)
_MOST_NOISE = 1.005
"""SEFDM's `C` is singular, so its image is cancelled only as deeply as raises the noise by this much (0.02 dB)."""


class Mirror:
    """The image of `carriers` tones that lie `spacing` apart around `centre`, in a window of `size` samples.

    Frequencies are in cycles per sample.
    """

    def __init__(self, carriers: int, size: int, spacing: float, centre: float) -> None:
        offsets = (np.arange(carriers) - (carriers - 1) / 2) * spacing
        sums = diric(2 * np.pi * (2 * (centre + offsets[0]) + spacing * np.arange(2 * carriers - 1)), size)
        shapes, strengths = _strongest_parts(hankel(sums[:carriers], sums[carriers - 1 :]))
        weights, ridge = _least_squares(shapes, strengths, size, spacing)
        self.shapes = shapes
        self.strengths = strengths
        """`K` is `shapes diag(strengths) shapes.T`."""
        self.ridge = ridge
        self.to_middle = phasor(offsets * (size - 1) / 2)
        """What refers each carrier's phase to the middle of the window, apart from the mixer's phase there."""
        kept = np.abs(strengths) > _NEGLIGIBLE
        kept |= np.linalg.norm(weights, axis=1).max(axis=0) > 30 * _NEGLIGIBLE
        self.rank = int(kept.sum())
        self._measures = (self.to_middle[:, None] * np.hstack(list(weights[..., kept]))).astype(np.complex64)
        self._shapes = (shapes[:, kept].T * self.to_middle.conj()).astype(np.complex64)
        self._size = size
        self._spacing = spacing

    def own(self) -> Array:
        """`C`."""
        return _own(len(self.shapes), self._size, self._spacing)

    def left(self, amplitudes: Array, cycles: Array) -> Array:
        """What remains of the image of those `amplitudes`, once `image` has been subtracted."""
        return np.float32(self.ridge) * self.image(amplitudes, cycles)

    def image(self, outputs: Array, cycles: Array) -> Array:
        """Its share of the matched filter's `outputs` `(frames, rows, carriers)`.

        `cycles` `(frames, rows)` is the mixer's phase in the middle of each window.
        """
        turn = phasor(cycles).reshape(-1, 1)
        measured = (outputs.reshape(-1, outputs.shape[-1]) @ self._measures) * turn
        amounts = (measured[:, : self.rank].real - 1j * measured[:, self.rank :].imag) * turn.conj()
        return np.asarray(amounts @ self._shapes).reshape(outputs.shape)


def mirrors_at(carriers: int, size: int, spacing: float, centres: Array) -> list[tuple[Array, Mirror]]:
    """The frames whose `centres` agree, and their `Mirror`, for each such set of frames that has an image to remove.

    The centre is rounded to 1/2048 of a subcarrier, which leaves under -60 dB of the image.
    """
    order = np.argsort(centres)
    found = []
    for frames in np.split(order, 1 + np.flatnonzero(np.diff(centres[order]) > spacing / 4)):
        centre = round(2048 * size * float(centres[frames[len(frames) // 2]])) / (2048 * size)
        if (mirror := _cached_mirror(carriers, size, spacing, centre)).rank:
            found.append((frames, mirror))
    return found


def remove_mirrors(mirrors: list[tuple[Array, Mirror]], outputs: Array, cycles: Array) -> None:
    for frames, mirror in mirrors:
        chosen = slice(None) if len(frames) == len(outputs) else frames
        outputs[chosen] -= mirror.image(outputs[chosen], cycles[chosen])


_cached_mirror = lru_cache(maxsize=32)(Mirror)


def _strongest_parts(matrix: Array) -> tuple[Array, Array]:
    """The eigenvectors `(carriers, parts)` and the eigenvalues that are not 0, of a symmetric matrix of low rank."""
    probes = np.random.default_rng(0).standard_normal((len(matrix), min(len(matrix), _MOST_RANK)))
    basis = np.linalg.qr(matrix @ probes).Q
    values, vectors = np.linalg.eigh(basis.T @ matrix @ basis)
    kept = np.abs(values) > 1e-9
    return basis @ vectors[:, kept], values[kept]


def _least_squares(shapes: Array, strengths: Array, size: int, spacing: float) -> tuple[Array, float]:
    """`(C +- K + ridge)^-1 K shapes` `(2, carriers, parts)`, which measures the image in each rail, and the ridge."""
    carriers = len(shapes)
    if abs(spacing * size - 1) < 1e-12:
        # A carrier that an offset has moved onto 0 Hz has lost one rail, which must not be divided by.
        return np.stack([shapes * strengths / np.maximum(1 + sign * strengths, 0.1) for sign in (1, -1)]), 0.0
    energies, modes = _modes(carriers, size, spacing)
    shapes = modes.T @ shapes
    for ridge in _RIDGES:
        solved = shapes / (energies[:, None] + ridge)
        noise = 0.0
        rails = []
        for sign in (1, -1):
            # Woodbury's identity, since only K changes with the carrier offset.
            inner = np.eye(len(strengths)) + sign * strengths[:, None] * (shapes.T @ solved)
            weights = solved @ np.linalg.inv(inner) * strengths
            coloured = energies[:, None] * weights + sign * (shapes * strengths) @ (shapes.T @ weights)
            noise += (carriers + np.sum((weights - 2 * sign * shapes) * coloured)) / 2
            rails.append(weights)
        if noise <= _MOST_NOISE * carriers:
            break
    return modes @ np.stack(rails), float(ridge)


@lru_cache(maxsize=4)
def _modes(carriers: int, size: int, spacing: float) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of `C`."""
    energies, modes = np.linalg.eigh(_own(carriers, size, spacing))
    return np.maximum(energies, 0), modes


def _own(carriers: int, size: int, spacing: float) -> Array:
    return np.asarray(toeplitz(diric(2 * np.pi * spacing * np.arange(carriers), size)))
