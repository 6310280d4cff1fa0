"""Lines through the delays and the phases of a repeat's blocks, and steps in them."""

import math
from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array

SIGNIFICANT = 3.0
"""In standard deviations."""
NEAR = 0.5
"""In samples. A block whose delay is this near to the others' line is never left out, and a smaller step is none."""
_PLAIN_STEP = 6.0
"""In standard deviations."""


class Line(NamedTuple):
    """A weighted least-squares fit. Under three values give no slope."""

    centre: float
    level: float
    """At `centre`."""
    slope: float
    level_error: float
    slope_error: float

    @classmethod
    def through(cls, times: Array, values: Array, weights: Array) -> "Line":
        weights = weights / weights.sum() if weights.any() else np.full(len(times), 1 / len(times))
        centre = float(weights @ times)
        level = float(weights @ values)
        spread = float(weights @ (times - centre) ** 2)
        if len(times) < 3 or not spread:
            return cls(centre, level, 0.0, 0.0, math.inf)
        slope = float(weights @ ((times - centre) * values)) / spread
        variance = float(weights @ (values - level - slope * (times - centre)) ** 2) / (len(times) - 2)
        return cls(centre, level, slope, math.sqrt(variance), math.sqrt(variance / spread))

    def at(self, times: Array) -> Array:
        values: Array = self.level + self.slope * (times - self.centre)
        return values

    def preferring(self, slope: float) -> "Line":
        """With that slope, if the values measure one and do not speak against it."""
        is_allowed = abs(self.slope - slope) <= SIGNIFICANT * self.slope_error < math.inf
        return self._replace(slope=slope) if is_allowed else self


def on_a_line(times: Array, delays: Array) -> Array:
    """Which delays lie near the line through most of them (Theil and Sen's)."""
    if len(times) < 4 or np.ptp(delays) <= NEAR:
        return np.ones(len(times), bool)
    earlier, later = np.triu_indices(len(times), 1)
    rest = delays - times * np.median((delays[later] - delays[earlier]) / (times[later] - times[earlier]))
    misses = np.abs(rest - np.median(rest))
    near: Array = misses <= NEAR + 6 * np.median(misses)
    return near


def find_step(times: Array, delays: Array, errors: Array) -> tuple[int, float] | None:
    """The first delay after a plain step in their line, and the step's size. `errors` are standard deviations."""
    if len(times) < 4:
        return None
    # With the best line taken out of the delays and out of every possible step, each step is a fit of one number.
    line, _ = np.linalg.qr(np.vander(times - times.mean(), 2) / errors[:, None])
    columns = np.column_stack([delays, np.tri(len(times), len(times) - 1, -1)]) / errors[:, None]
    columns -= line @ (line.T @ columns)
    rest = columns[:, 0]
    steps = columns[:, 1:]
    certainties = (steps**2).sum(axis=0) + 1e-300
    sizes = rest @ steps / certainties
    explained = sizes**2 * certainties
    best = int(explained.argmax())
    scatter = max(1.0, (rest @ rest - explained[best]) / (len(times) - 3))
    is_plain = abs(sizes[best]) > NEAR and explained[best] > _PLAIN_STEP**2 * scatter
    return (best + 1, float(sizes[best])) if is_plain else None
