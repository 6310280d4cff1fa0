"""What a run will record, worked out and checked before any device is opened."""

from dataclasses import dataclass
from typing import Any

from hwloop.bench.config import Bench
from hwloop.bench.loading import load_bench
from hwloop.bench.sending import bench_for, takes_real_samples
from hwloop.bench.session import is_simulated
from hwloop.bench.sweep import grid
from hwloop.capture.schema import REPEAT, point_name
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.sent import Sent
from hwloop.phy.transmit import require_sendable
from hwloop.run import rows
from hwloop.run.runner import settle_s, warm_up_s

DEFAULT_REPEATS = 10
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
    marked: Marked | None = None
    """The user's own samples, which take the place of frames."""

    def frames_per_burst(self, max_samples: int) -> int:
        return rows.per_burst(self.bench, max_samples, self.marked)

    @property
    def bursts(self) -> int:
        return rows.burst_count(self.bench, self.marked)

    @property
    def samples(self) -> int:
        return rows.burst_samples(self.bench, self.marked)

    @property
    def bytes(self) -> int:
        rate_hz = self.bench.waveform.sample_rate_hz
        if self.marked is None:
            return rows.stored_bytes(self.bench, self.samples, rate_hz)
        return rows.stored_bytes(None, self.samples + self.bench.frames * len(self.marked.sent), rate_hz)

    @property
    def radio_s(self) -> float:
        """On the air, and waiting around each burst."""
        bench = self.bench
        waiting = self.bursts * bench.radio.seconds_per_burst if bench.radio else 0.0
        return self.samples / bench.waveform.sample_rate_hz + waiting


@dataclass(frozen=True)
class Plan:
    bench: Bench
    steps: list[Step]
    """The points in order. A sweep ends with its first point again, so that drift is not taken for an effect."""
    sent: Sent | None = None

    @classmethod
    def of(cls, bench: Bench, sent: Sent | None = None) -> "Plan":
        """For a bench with a seed. With `sent`, the bench is the one that `sending_bench` gives."""
        marked = None if sent is None else Marked(sent.samples, is_real=takes_real_samples(bench))
        points = grid(bench)
        names = [point_name(index) for index in range(len(points))]
        if len(points) > 1:
            points, names = [*points, points[0]], [*names, REPEAT]
        steps = []
        for index, (name, point) in enumerate(zip(names, points, strict=True)):
            assert point.run.seed is not None
            if marked is None:
                require_sendable(frame_layout(point.waveform))
            steps.append(Step(name, point, Stream(point.run.seed, index), marked))
        plan = cls(bench, steps, sent)
        if plan.bytes > MAX_FILE_BYTES:
            raise InputError(
                f"{plan.frames:,} {plan.unit} would make a file of {plan.bytes / 1e12:,.1f} TB: a capture may be at "
                f"most {MAX_FILE_BYTES / 1e12:g} TB. Ask for fewer frames or points."
            )
        return plan

    @property
    def unit(self) -> str:
        return "frames" if self.sent is None else "repeats"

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
        samples = sum(step.samples for step in self.steps)
        computing = samples * _SECONDS_PER_SAMPLE + len(self.steps) * _SECONDS_PER_POINT
        if is_simulated(self.bench):
            return computing
        waiting = warm_up_s(self.bench, self.is_comparing) + sum(settle_s(step.bench) for step in self.steps[1:])
        return computing + waiting + sum(step.radio_s for step in self.steps)

    def describe(self) -> str:
        points = f"{len(self.steps) - 1:,} points and the first again, " if len(self.steps) > 1 else ""
        cost = f"{self.bytes / 1e6:,.1f} MB and {_duration(self.seconds)}"
        return f"Seed {self.bench.run.seed}: {points}{self.frames:,} {self.unit}, about {cost}."


def sending_bench(bench: Bench, sent: Sent) -> Bench:
    """`bench`, with its sweep, as it sends the user's own samples."""
    rate_keys = () if sent.rate_hz else ("waveform.bandwidth_hz", "waveform.oversampling")
    for key in bench.sweep:
        if key.startswith("waveform.") and key not in rate_keys:
            raise InputError(
                f"{key} shapes hwloop's frames, and the samples of {sent.name} go out as given, so sweeping it would "
                "change nothing in them. For their level, sweep radio.tx_gain_db or drive.vpp."
            )
    overrides: dict[str, Any] = {} if bench.run.frames else {"run.frames": DEFAULT_REPEATS}
    channel = bench.channel
    # Such samples have no bits, so Eb/N0 only names a noise level, which a sweep of the gain must not move.
    if "radio.tx_gain_db" in bench.sweep and channel and channel.ebn0_db is not None and channel.led is None:
        overrides["channel.ebn0_at"] = "mapper"
    return bench_for(load_bench(bench, overrides | {"sweep": bench.sweep}), sent)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
