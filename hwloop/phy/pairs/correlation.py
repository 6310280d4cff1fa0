"""Finding known samples in others: roughly among many, and then to a small part of a sample."""

from collections.abc import Callable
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
_WEAK, _PROMINENT = 0.02, 14.0
"""A peak is worth testing if it explains the first part of the power, or is the second times the mean."""
_EVEN = 0.1
_FEW = 256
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
    explained, freedom = _explained(value, received, sent)
    unlikeliness: Array = -np.maximum(freedom - 1, 0) * np.log1p(-explained)
    return unlikeliness + np.where(explained > _ALL_BUT_EQUAL, _SURE, 0)


def delay_errors(peaks: Peaks, received: Array, sent: Array) -> Array:
    """About the standard deviation of each delay, if all that its peak leaves unexplained is like noise."""
    explained, freedom = _explained(peaks.value, received, sent)
    curvature = peaks.sharpness / (np.abs(peaks.value) + TINY)
    errors: Array = np.sqrt((1 - explained) / (explained * freedom * curvature + 1e-12))
    return errors


def is_within(piece: Array, there: Array) -> bool:
    """Whether samples that are aligned with `piece` surely hold some of it."""
    received, sent = fft.fft(_centred(there)), fft.fft(_centred(piece))
    return bool(evidence(np.asarray(np.vdot(sent, received)), received, sent) >= _SURE)


def _explained(value: Array, received: Array, sent: Array) -> tuple[Array, Array]:
    """The part of the power that correlations `value` explain, and their degrees of freedom."""
    received, sent = power(received).astype(float), power(sent).astype(float)
    energies = received.sum(axis=-1) * sent.sum(axis=-1) + 1e-300
    return np.minimum(power(value) / energies, 1 - 1e-6), energies / ((received * sent).sum(axis=-1) + 1e-300)


class Match(NamedTuple):
    position: int
    cfo: float
    """In cycles per sample."""
    gain: complex
    evidence: float


class Piece:
    """Known samples, to be sought in one window after another. Copies of them are at least `period` samples apart."""

    def __init__(self, samples: Array, *, is_real: bool, period: int) -> None:
        self._samples = _centred(samples)
        self._is_real = is_real
        self._period = period
        self._views: list[Callable[[Array], Array]] = [lambda signal: signal]
        """Each turns a signal into one whose correlation may show the place."""
        if not is_real:
            # A sample times the conjugate of an earlier one only turns by a constant under a carrier offset.
            lag = _decorrelation_lag(self._samples)
            self._views.append(lambda signal: _centred(signal[lag:] * signal[:-lag].conj()))
        if not is_real and power(self._samples).std() < _EVEN * power(self._samples).mean():
            # A tone fits anywhere, and a chirp does under some carrier offset. Where the power starts settles it.
            self._views.append(power)
        self._spectra: list[Array] = []
        """Of the views, conjugated, at the size of the latest window."""

    def __len__(self) -> int:
        return len(self._samples)

    def find(self, window: Array) -> Match | None:
        """The first place at which all of it lies in `window`, under any carrier offset."""
        if len(window) < len(self):
            return None
        window = _centred(window)
        size = fft.next_fast_len(len(window))
        if not self._spectra or len(self._spectra[0]) != size:
            self._spectra = [fft.fft(view(self._samples), size).conj() for view in self._views]
        lags = len(window) - len(self) + 1
        views = zip(self._views, self._spectra, strict=True)
        places = {self._first_peak(view(window), spectrum, lags) for view, spectrum in views}
        matches = [_match(self._samples, window, place, self._is_real) for place in places if place is not None]
        sure = [match for match in matches if match.evidence >= _SURE]
        return max(sure, key=lambda match: abs(match.gain), default=None)

    def _first_peak(self, window: Array, spectrum: Array, lags: int) -> int | None:
        """None if the correlation is plainly chance."""
        strength = np.abs(fft.ifft(fft.fft(window, len(spectrum)) * spectrum, overwrite_x=True)[:lags])
        # Against the energy at each place, so that a loud part does not outweigh the true one.
        running = np.concatenate([[0], np.cumsum(power(window), dtype=float)])
        energy = (running[-lags:] - running[:lags]).astype(np.float32)
        strength /= np.sqrt(energy + _QUIETEST * energy.max() + TINY)
        highest = strength.max()
        is_weak = highest**2 < _WEAK * np.vdot(spectrum, spectrum).real / len(spectrum)
        if is_weak and lags > len(self) and highest**2 < _PROMINENT * np.mean(strength**2):
            return None
        first = int(np.argmax(strength >= _AS_GOOD * highest))
        return first + int(strength[first : first + max(1, self._period // 2)].argmax())


def _centred(signal: Array) -> Array:
    """With no mean and a peak of 1, so that products of it fit single precision."""
    centred = signal - signal.mean()
    scaled: Array = centred / np.float32(np.abs(centred).max() + TINY)
    return scaled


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
    # Few samples have no evidence to spare for what a delay of part of a sample takes from it.
    best = find_peaks((received * sent.conj())[None], 1).value[0] if len(piece) <= _FEW else value
    return Match(place, cfo, complex(value), float(evidence(np.asarray(best), received, sent)))


def _strongest_frequency(signal: Array) -> float:
    size = fft.next_fast_len(4 * len(signal))
    strength = np.abs(fft.fft(signal, size))
    best = int(strength.argmax())
    before, top, after = strength.take([best - 1, best, best + 1], mode="wrap").astype(float)
    between = (after - before) / (2 * (2 * top - before - after) + TINY)
    return float(((best + between) / size + 0.5) % 1 - 0.5)
