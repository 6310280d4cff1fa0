"""A point's error, reference and channel powers, summed by frame and by subcarrier."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.capture.reader import Point
from hwloop.phy.metrics import equalised

_BATCH_VALUES = 2**18


@dataclass(frozen=True)
class Sums:
    """Of a figure that each whole frame has for each subcarrier."""

    by_frame: Array
    by_carrier: Array


@dataclass(frozen=True)
class Powers:
    """The whole frames' powers. Where what was sent is unknown, only `gain` has any frames."""

    gain: Sums
    """Of `|channel|^2`."""
    error: Sums
    """After one-tap equalisation, as `reference` is."""
    reference: Sums
    misfit: Array
    """By frame: the error's power over the signal's as they arrived, where a weak subcarrier counts for little."""

    @classmethod
    def of(cls, point: Point) -> Self:
        ok = point.frame_ok
        carriers = point.waveform.carriers
        names = ["channel"] if point.stream is None else ["channel", "error_power", "signal_power"]
        columns = [point.column(name) for name in names]
        by_frame: list[list[Array]] = [[np.empty(0)] for _ in range(3)]
        by_carrier = np.zeros((3, carriers))
        misfit = [np.empty(0)]
        step = max(1, _BATCH_VALUES // carriers)
        for first in range(0, len(ok), step):
            channel, *arrived = (column[first : first + step][ok[first : first + step]] for column in columns)
            for place, rows in enumerate([power(channel), *(equalised(each, channel) for each in arrived)]):
                by_frame[place].append(rows.sum(axis=1, dtype=np.float64))
                by_carrier[place] += rows.sum(axis=0, dtype=np.float64)
            if arrived:
                misfit.append(arrived[0].sum(axis=1) / arrived[1].sum(axis=1))
        gain, error, reference = map(Sums, map(np.concatenate, by_frame), by_carrier)
        return cls(gain, error, reference, np.concatenate(misfit))

    @property
    def evm_db(self) -> float:
        return float(decibels(self.error.by_frame.sum() / self.reference.by_frame.sum()))

    @property
    def evm_db_by_subcarrier(self) -> Array:
        return np.asarray(decibels(self.error.by_carrier / self.reference.by_carrier))


def burst_of_frames(point: Point) -> Array:
    """For each frame's row, the row of `bursts` that it arrived in."""
    return np.asarray(np.maximum(np.searchsorted(point.bursts["start"], point.frame_start, "right") - 1, 0))
