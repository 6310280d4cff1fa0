"""Working out where an unfinished capture goes on."""

import tomllib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hwloop.bench.changes import describe_changes, lasting_settings
from hwloop.bench.config import DEFAULT_FRAMES, Bench
from hwloop.bench.loading import with_seed
from hwloop.capture.reader import Capture, Point
from hwloop.capture.schema import DONE
from hwloop.errors import InputError
from hwloop.phy.pairs.sent import Sent
from hwloop.run.plan import Plan
from hwloop.run.recorder import Position


def plan_resumption(
    capture: Capture, bench: Bench, sent: Sent | None = None
) -> tuple[Plan, dict[str, Position | None]]:
    """The plan with the file's seed, and by name the position of each point begun. None stands for finished."""
    stored = tomllib.loads(capture.attributes["bench"])
    if "source" in capture.attributes or "seed" not in stored.get("run", {}):
        raise InputError(f"{capture.path} was not made by `hwloop capture`, so it cannot be resumed.")
    _require_same_samples(capture, sent)
    bench = with_seed(bench, stored["run"]["seed"])
    _require_same(capture, stored, bench)
    plan, begun = Plan.of(bench, sent), {point.name: point for point in capture.recorded}
    for step in plan.steps:
        if step.name in begun:  # A point can differ while the sweep does not: a mapper's file may have been replaced.
            _require_same(capture, begun[step.name].table, step.bench)
    return plan, {name: _position(point) for name, point in begun.items()}


def _require_same_samples(capture: Capture, sent: Sent | None) -> None:
    if capture.attributes.get("sent_sha256") != (sent.sha256 if sent else None):
        source = capture.attributes.get("sent_source")
        before = "hwloop's frames" if source is None else f"the samples that were then in {source}"
        now = "hwloop's frames" if sent is None else f"other samples, from {sent.name}"
        raise InputError(
            f"{capture.path} was begun with {before}, and this would send {now}. "
            "Resume with the same --send and --normalise, or record to another file."
        )


def _require_same(capture: Capture, stored: Mapping[str, Any], bench: Bench) -> None:
    def settings(table: Mapping[str, Any]) -> dict[str, Any]:
        order = {"the order of the sweep": list(table.get("sweep", {}))}
        return {"run.frames": DEFAULT_FRAMES} | lasting_settings(bench, table) | order

    if changes := describe_changes(settings(stored), settings(tomllib.loads(bench.to_toml()))):
        raise InputError(
            f"{capture.path} was begun with other settings: {changes}. "
            "Resume with the same ones, or record to another file."
        )


def _position(point: Point) -> Position | None:
    """Bursts after the last whole frame hold nothing. They are dropped and sent again, which retries a dead point."""
    if point.status == DONE:
        return None
    bursts = point.bursts
    numbers = point.pair_number if point.has_pairs else point.frame_number
    whole = numbers if point.has_pairs else numbers[point.frame_ok]
    if not len(whole):
        return Position()
    kept = int(np.searchsorted(bursts["first_frame"], whole[-1], side="right"))
    last = bursts[kept - 1]
    sent = int(last["first_frame"] + last["frames"])
    frame_rows = int(np.count_nonzero(numbers < sent))
    samples = int(last["start"] + last["length"])
    return Position(
        sent, samples, kept, frame_rows, len(whole), point.sample_rate_hz, point.attributes.get("phase_rad")
    )
