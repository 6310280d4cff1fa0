"""Working out where an unfinished capture goes on."""

import tomllib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hwloop.bench.changes import describe_changes, lasting_settings
from hwloop.bench.config import DEFAULT_FRAMES, Bench
from hwloop.bench.loading import with_seed
from hwloop.capture.plan import Plan
from hwloop.capture.reader import Capture, Point
from hwloop.capture.recorder import Position
from hwloop.capture.schema import DONE
from hwloop.errors import InputError


def plan_resumption(capture: Capture, bench: Bench) -> tuple[Plan, dict[str, Position | None]]:
    """The plan with the file's seed, and by name the position of each point begun. None stands for finished."""
    stored = tomllib.loads(capture.attributes["bench"])
    if "source" in capture.attributes or "seed" not in stored.get("run", {}):
        raise InputError(f"{capture.path} was not made by `hwloop capture`, so it cannot be resumed.")
    bench = with_seed(bench, stored["run"]["seed"])
    _require_same(capture, stored, bench)
    plan, begun = Plan.of(bench), {point.name: point for point in capture.recorded}
    for step in plan.steps:
        if step.name in begun:  # A point can differ while the sweep does not: a mapper's file may have been replaced.
            _require_same(capture, begun[step.name].table, step.bench)
    return plan, {name: _position(point) for name, point in begun.items()}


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
    bursts, ok = point.bursts, point.frame_ok
    if not ok.any():
        return Position()
    kept = int(np.searchsorted(bursts["first_frame"], point.frame_number[ok][-1], side="right"))
    last = bursts[kept - 1]
    sent = int(last["first_frame"] + last["frames"])
    frame_rows = int(np.count_nonzero(point.frame_number < sent))
    return Position(sent, int(last["start"] + last["length"]), kept, frame_rows, int(ok.sum()), point.sample_rate_hz)
