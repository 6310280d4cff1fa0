"""Dropouts that a recorder filled with zeros, which a frame's own rows do not show."""

from collections.abc import Iterable, Iterator

import numpy as np

from hwloop.arrays import Array

DROPOUT_CELLS = 32
"""A run of zeros is a dropout from this many times `oversampling` samples."""
_PROBES = 8
"""A run is seen as this many zeros at even steps, so most samples are never looked at."""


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
