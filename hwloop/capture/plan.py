"""What a run will record, worked out and checked before any device is opened."""

from dataclasses import dataclass

from hwloop.bench.config import Bench
from hwloop.bench.session import is_simulated
from hwloop.bench.sweep import grid
from hwloop.capture import rows
from hwloop.capture.schema import REPEAT, point_name
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.transmit import require_sendable
from hwloop.run.runner import settle_s, warm_up_s

MAX_FILE_BYTES = 4 * 10**12
_SECONDS_PER_SAMPLE, _SECONDS_PER_POINT = 1e-7, 0.02
"""Roughly what a desktop computer spends on sync and storage."""


@dataclass(frozen=True)
class Step:
    """One point to record."""

    name: str
    """Its group in the file."""
    bench: Bench
    stream: Stream

    @property
    def bytes(self) -> int:
        return rows.stored_bytes(self.bench, rows.burst_samples(self.bench), self.bench.waveform.sample_rate_hz)

    @property
    def radio_s(self) -> float:
        """On the air, and waiting around each burst."""
        bench = self.bench
        waiting = rows.burst_count(bench) * bench.radio.seconds_per_burst if bench.radio else 0.0
        return rows.burst_samples(bench) / bench.waveform.sample_rate_hz + waiting


@dataclass(frozen=True)
class Plan:
    bench: Bench
    steps: list[Step]
    """The points in order. A sweep ends with its first point again, so that drift is not taken for an effect."""

    @classmethod
    def of(cls, bench: Bench) -> "Plan":
        """For a bench with a seed."""
        points = grid(bench)
        names = [point_name(index) for index in range(len(points))]
        if len(points) > 1:
            points, names = [*points, points[0]], [*names, REPEAT]
        steps = []
        for index, (name, point) in enumerate(zip(names, points, strict=True)):
            assert point.run.seed is not None
            require_sendable(frame_layout(point.waveform))
            steps.append(Step(name, point, Stream(point.run.seed, index)))
        plan = cls(bench, steps)
        if plan.bytes > MAX_FILE_BYTES:
            raise InputError(
                f"{plan.frames:,} frames would make a file of {plan.bytes / 1e12:,.1f} TB: a capture may be at most "
                f"{MAX_FILE_BYTES / 1e12:g} TB. Ask for fewer frames or points."
            )
        return plan

    @property
    def frames(self) -> int:
        return sum(step.bench.frames for step in self.steps)

    @property
    def bytes(self) -> int:
        return sum(step.bytes for step in self.steps)

    @property
    def is_comparing(self) -> bool:
        return len(self.steps) > 1

    @property
    def seconds(self) -> float:
        """A rough estimate."""
        samples = sum(rows.burst_samples(step.bench) for step in self.steps)
        computing = samples * _SECONDS_PER_SAMPLE + len(self.steps) * _SECONDS_PER_POINT
        if is_simulated(self.bench):
            return computing
        waiting = warm_up_s(self.bench, self.is_comparing) + sum(settle_s(step.bench) for step in self.steps[1:])
        return computing + waiting + sum(step.radio_s for step in self.steps)

    def describe(self) -> str:
        points = f"{len(self.steps) - 1:,} points and the first again, " if len(self.steps) > 1 else ""
        cost = f"{self.bytes / 1e6:,.1f} MB and {_duration(self.seconds)}"
        return f"Seed {self.bench.run.seed}: {points}{self.frames:,} frames, about {cost}."


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
