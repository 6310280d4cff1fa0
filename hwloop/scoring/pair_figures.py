"""The figures of a point of pairs, in memory that does not grow with its repeats."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.capture.reader import Point
from hwloop.phy.pairs import figures

_EXCERPT_SAMPLES = 2**18


class PairPowers(NamedTuple):
    """For each repeat."""

    error: Array
    """The mean power that the best complex gain leaves unexplained."""
    explained: Array
    gain: Array
    """As a ratio of powers."""

    @classmethod
    def of(cls, point: Point, sent: Array) -> "PairPowers":
        fits = [figures.fit_gain(sent, received) for received in point.rx_aligned]
        gain = np.abs([gain for gain, _ in fits]) ** 2
        error = np.array([error for _, error in fits])
        return cls(error / len(sent), gain * power(sent).mean(dtype=float), gain)

    @property
    def nmse_db(self) -> float:
        """The error over the received power."""
        return float(decibels(self.error.sum() / (self.error + self.explained).sum()))


def some_repeats(point: Point) -> Iterator[Array]:
    """Repeats from all through the point, of about a quarter of a million samples in all."""
    aligned = point.rx_aligned
    count = min(len(aligned), 64, max(1, _EXCERPT_SAMPLES // aligned.shape[1]))
    return (aligned[row] for row in np.linspace(0, len(aligned) - 1, count).astype(int))


def pair_figures(point: Point, sent: Array) -> dict[str, Any]:
    """By the names that a summary gives them, for a point that has at least one pair."""
    is_real = point.attributes["is_real"]
    powers = PairPowers.of(point, sent)
    band = figures.occupied_band(sent, is_real=is_real)
    received = np.array(list(some_repeats(point)))
    return {
        "cfo_hz": float(point.cfo_hz.mean()),
        "clock_ppm": float(point.clock_ppm.mean()),
        "gain_db": float(decibels(powers.gain.mean())),
        "level_dbfs": float(decibels((powers.error + powers.explained).mean())),
        "nmse_db": powers.nmse_db,
        "aclr_db": figures.aclr_db(figures.spectrum(received), band, is_real=is_real),
        "sent_aclr_db": figures.aclr_db(figures.spectrum(sent), band, is_real=is_real),
        "papr_db": figures.papr_db(sent),
        "received_papr_db": float(np.mean([figures.papr_db(row) for row in received])),
    }
