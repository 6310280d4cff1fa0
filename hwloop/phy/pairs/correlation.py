"""Finding known samples in others: roughly among many, and then to a small part of a sample."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from hwloop.arrays import TINY, Array, phasor, power

_SURE = 30.0
"""The evidence that chance reaches about once in 10^13 tries."""
_ALL_BUT_EQUAL = 0.9
"""A narrow signal has too few degrees of freedom to give evidence, so it must explain this part of the power."""
_AS_GOOD = 0.7
_EVEN = 0.1
_QUIETEST = 1e-4
_FINE = 4
"""Lags tried to a sample. A real signal's correlation can swing from one sign to the other within one."""


class Peaks(NamedTuple):
    """For each row."""

    delay: Array
    value: Array
    """The correlation there."""
    sharpness: Array
    """Its curvature there. The delay's variance falls with it."""


def find_peaks(cross: Array, reach: int, polarity: int = 0) -> Peaks:
    """The best delays within `reach` samples of 0, for cross-spectra `(rows, bins)`: received times sent, conjugated.

    With a `polarity`, only correlations of that sign count.
    """
    bins = cross.shape[1]
    padded = np.zeros((len(cross), _FINE * bins), np.complex64)
    half = (bins + 1) // 2
    padded[:, :half] = cross[:, :half]
    padded[:, 1 - half :] = cross[:, 1 - half :]
    lags = np.arange(-_FINE * reach, _FINE * reach + 1)
    coarse = fft.ifft(padded, overwrite_x=True)[:, lags]
    delay = lags[(polarity * coarse.real if polarity else power(coarse)).argmax(axis=1)] / _FINE

    cycles, derivatives = _derivatives(bins)
    for _ in range(2):  # Newton's method, on the correlation's power.
        value, slope, bend = ((cross * phasor(delay[:, None] * cycles)) @ derivatives).astype(complex).T
        sharpness = np.maximum(-power(slope) - (value.conj() * bend).real, 0)
        step = np.clip((value.conj() * slope).real / (sharpness + TINY), -1 / _FINE, 1 / _FINE)
        delay = delay + step
    return Peaks(delay, value + step * slope, sharpness / (np.abs(value) + TINY))


@lru_cache(maxsize=8)
def _derivatives(bins: int) -> tuple[Array, Array]:
    """Each bin's frequency, and the `(bins, 3)` weights that give a correlation and its first two derivatives."""
    cycles = fft.fftfreq(bins)
    cycles[np.abs(cycles) == 0.5] = 0  # Half the sample rate has no sign, and so says nothing of a delay.
    return cycles, np.vander(2j * np.pi * cycles, 3, increasing=True).astype(np.complex64)


def evidence(value: Array, received: Array, sent: Array) -> Array:
    """How unlikely correlations `value` are by chance, as minus the logarithm, given both spectra `(rows, bins)`."""
    received, sent = power(received).astype(float), power(sent).astype(float)
    energies = received.sum(axis=-1) * sent.sum(axis=-1) + 1e-300
    explained = np.minimum(power(value) / energies, 1 - 1e-6)
    freedom = energies / ((received * sent).sum(axis=-1) + 1e-300)
    unlikeliness: Array = -np.maximum(freedom - 1, 0) * np.log1p(-explained)
    return unlikeliness + np.where(explained > _ALL_BUT_EQUAL, _SURE, 0)


class Match(NamedTuple):
    position: int
    cfo: float
    """In cycles per sample."""
    gain: complex
    evidence: float


def find_piece(piece: Array, window: Array, *, is_real: bool, period: int) -> Match | None:
    """The first place at which all of `piece` lies in `window`, under any carrier offset.

    Copies of it are at least `period` samples apart.
    """
    if len(window) < len(piece):
        return None
    piece, window = _centred(piece), _centred(window)
    places = {_first_peak(piece, window, period)}
    if not is_real:
        # A sample times the conjugate of an earlier one only turns by a constant under a carrier offset.
        lag = _decorrelation_lag(piece)
        products = [_centred(signal[lag:] * signal[:-lag].conj()) for signal in (piece, window)]
        places.add(_first_peak(products[0], products[1], period))
        if power(piece).std() < _EVEN * power(piece).mean():
            # A tone fits anywhere, and a chirp does under some carrier offset. Where the power starts settles it.
            places.add(_first_peak(power(piece), power(window), period))
    matches = [_match(piece, window, place, is_real) for place in sorted(places)]
    sure = [match for match in matches if match.evidence >= _SURE]
    return max(sure, key=lambda match: abs(match.gain), default=None)


def _centred(signal: Array) -> Array:
    """With no mean and a peak of 1, so that products of it fit single precision."""
    centred = signal - signal.mean()
    scaled: Array = centred / np.float32(np.abs(centred).max() + TINY)
    return scaled


def _first_peak(piece: Array, window: Array, period: int) -> int:
    size = fft.next_fast_len(len(window))
    correlation = fft.ifft(fft.fft(window, size) * fft.fft(piece, size).conj())
    strength = np.abs(correlation[: len(window) - len(piece) + 1])
    # Against the energy at each place, so that a loud part does not outweigh the true one.
    running = np.concatenate([[0], np.cumsum(power(window), dtype=float)])
    energy = running[len(piece) :] - running[: -len(piece)]
    strength /= np.sqrt(energy + _QUIETEST * energy.max() + TINY)
    first = int(np.argmax(strength >= _AS_GOOD * strength.max()))
    return first + int(strength[first : first + max(1, period // 2)].argmax())


def _decorrelation_lag(piece: Array) -> int:
    likeness = np.abs(fft.ifft(power(fft.fft(piece)))[: max(2, len(piece) // 16)])
    return max(1, int(np.argmax(likeness < 0.5 * likeness[0])))


def _match(piece: Array, window: Array, place: int, is_real: bool) -> Match:
    there = window[place : place + len(piece)]
    there = there - there.mean()
    cfo = 0.0 if is_real else _strongest_frequency(there * piece.conj())
    there = there * phasor(-cfo * np.arange(len(piece)))
    received, sent = fft.fft(there), fft.fft(piece)
    value = np.vdot(sent, received)
    return Match(place, cfo, complex(value), float(evidence(np.asarray(value), received, sent)))


def _strongest_frequency(signal: Array) -> float:
    size = fft.next_fast_len(4 * len(signal))
    strength = np.abs(fft.fft(signal, size))
    best = int(strength.argmax())
    before, top, after = strength.take([best - 1, best, best + 1], mode="wrap").astype(float)
    between = (after - before) / (2 * (2 * top - before - after) + TINY)
    return float(((best + between) / size + 0.5) % 1 - 0.5)
