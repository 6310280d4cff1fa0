"""Pairs cut into windows, which are told apart for training and testing by their place in what was sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.random_access import ScatteredReader
from hwloop.capture.reader import open_capture
from hwloop.capture.schema import ALIGNED
from hwloop.capture.selection import PointChoice, select_points
from hwloop.capture.splits import in_splits
from hwloop.errors import InputError

DEFAULT_WINDOW = 256
_LEAST_WINDOWS = 10
"""So that every split has one."""


@dataclass(frozen=True, eq=False)
class PairWindows:
    """Those of one point, repeat after repeat. Every repeat holds the same samples, so it cannot be held out."""

    path: Path
    point: int
    sent: Array
    is_real: bool
    repeats: int
    window: int
    firsts: Array
    """Where this split's windows start."""

    def __len__(self) -> int:
        return self.repeats * len(self.firsts)

    def read(self, reader: ScatteredReader, items: Array) -> tuple[Array, Array]:
        """Those windows as received and as sent, complex64 `(len(items), window)`."""
        repeats, places = np.divmod(items, len(self.firsts))
        received = np.empty((len(items), self.window), np.complex64)
        reader.read(self.point, ALIGNED, repeats, self.firsts[places], received)
        return received, self.sent[self.firsts[places, None] + np.arange(self.window)]


def pair_windows(
    paths: list[Path], points: PointChoice, where: Mapping[str, Any] | None, split: str, window: int | None
) -> list[PairWindows]:
    """Those of every chosen point. There are none if the first capture does not hold pairs."""
    found: list[PairWindows] = []
    for path in paths:
        with open_capture(path) as capture:
            chosen = select_points(capture, points, where)
            if not found and not chosen[0].has_pairs:
                return []
            sent = chosen[0].sent
            if window is None:
                window = max(1, min(DEFAULT_WINDOW, len(sent) // _LEAST_WINDOWS))
            if not isinstance(window, int | np.integer) or not 1 <= window <= len(sent):
                raise InputError(f"window = {window!r}: must be from 1 to {len(sent)}, the length of a pair in {path}.")
            firsts = window * np.flatnonzero(in_splits(np.arange(len(sent) // window), split))
            for point in chosen:
                is_real = point.attributes["is_real"]
                repeats = len(point.rx_aligned)
                found.append(PairWindows(path.resolve(), point.index, sent, is_real, repeats, window, firsts))
    return found
