"""Two things in a stream that its frames' own rows do not show: dropouts filled with zeros, and a strong tone."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import fft

from hwloop.arrays import Array, phasor, power

DROPOUT_CELLS = 32
"""A run of zeros is a dropout from this many times `oversampling` samples."""
_PROBES = 8
"""A run is seen as this many zeros at even steps, so most samples are never looked at."""
_TONE_PIECE = 2**14


class Dropouts:
    """Notes where runs of at least `length` zeros begin, which some recorders put in place of lost samples."""

    def __init__(self, length: float) -> None:
        self._stride = max(1, round(length / _PROBES))
        self._starts = np.zeros(0, np.int64)

    def watch(self, chunks: Iterable[Array]) -> Iterator[Array]:
        count, recent = 0, np.ones(_PROBES, bool)
        for chunk in chunks:
            first = -count % self._stride
            zero = np.concatenate([recent, chunk[first :: self._stride] == 0])
            edges = np.flatnonzero(np.diff(zero, prepend=False, append=False))
            begun, ended = edges[0::2], edges[1::2]
            # A run that fills `recent` from its start was noted with the last chunk.
            begun = begun[(begun > 0) & (ended - begun >= _PROBES)]
            self._starts = np.append(self._starts, count + first + (begun - _PROBES) * self._stride)
            count, recent = count + len(chunk), zero[-_PROBES:]
            yield chunk

    def within(self, first: Array, last: Array) -> Array:
        """Whether one begins in each span. Spans must come in order, since earlier places are then forgotten."""
        self._starts = self._starts[self._starts >= first.min()]
        return np.asarray(np.searchsorted(self._starts, last) > np.searchsorted(self._starts, first))


def without_tone(samples: Array) -> Array | None:
    """`samples` less their strongest tone, or None unless it holds a tenth of their power.

    Such a tone repeats at every lag, which hides a preamble's repetition.
    """
    varying = samples - samples.mean()
    spectrum = power(fft.fft(varying, fft.next_fast_len(2 * len(samples))))
    peak = int(spectrum.argmax())
    if spectrum[np.arange(peak - 4, peak + 5) % len(spectrum)].sum() <= 0.1 * spectrum.sum():
        return None
    times = np.arange(len(samples))
    tone = phasor(peak / len(spectrum) * times)
    starts = np.linspace(0, len(samples), max(4, len(samples) // _TONE_PIECE), endpoint=False, dtype=int)
    counts = np.diff(starts, append=len(samples))
    # Following its amplitude piece by piece also takes up the error in its frequency.
    levels, centres = np.add.reduceat(varying * tone.conj(), starts) / counts, starts + counts / 2
    turn = np.angle(np.vdot(levels[:-1], levels[1:])) / (2 * np.pi * counts[0])
    level = np.interp(times, centres, levels * phasor(-turn * centres)) * phasor(turn * times)
    # A real tone has its other half at the opposite frequency.
    found = 2 * (level * tone).real if np.isrealobj(samples) else level * tone
    return np.asarray(samples - found, samples.dtype)
