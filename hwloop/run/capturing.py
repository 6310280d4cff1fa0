"""The capture loop: take a bench through its points, and store what comes back."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench, with_seed
from hwloop.bench.session import Rig, is_simulated, require_radio
from hwloop.bench.signals import interruptible
from hwloop.bench.sweep import with_sweep
from hwloop.capture.lifecycle import begun_file, claim, reopen_capture, require_free, write_capture
from hwloop.capture.paths import CapturePaths
from hwloop.capture.reader import open_capture
from hwloop.capture.writer import CaptureWriter
from hwloop.errors import InputError
from hwloop.files import require_space
from hwloop.inputs import reading_own_output, takes_paths
from hwloop.phy.pairs.sent import Sent
from hwloop.results import Progress
from hwloop.run.pair_rows import describe_sent, store_sent
from hwloop.run.plan import Plan, Step, sending_bench
from hwloop.run.recorder import PairRecorder, PointRecorder, Position, Recorder
from hwloop.run.resume import plan_resumption
from hwloop.run.runner import Runner, running
from hwloop.scoring.summary import Summary, summarise

log = logging.getLogger("hwloop")

Positions = dict[str, Position | None]
"""By name, how far each point that was begun has got. None stands for finished."""


def default_capture_path(bench_name: str) -> Path:
    """A new name in `captures/`."""
    stem = f"{Path(bench_name).stem}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (Path("captures", f"{stem}.h5" if number == 1 else f"{stem}-{number}.h5") for number in count(1))
    return next(name for name in names if not name.exists() and not CapturePaths(name).partial.exists())


@takes_paths(output="path")
def run_capture(
    bench: BenchLike,
    path: str | Path,
    *,
    sweep: Mapping[str, Any] | None = None,
    send: Any = None,
    rate_hz: float | None = None,
    normalise: bool = False,
    resume: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Record `run.frames` frames at each point of the bench's sweep, and return the summary.

    `sweep` adds axes: dotted keys, each with its values. With `resume`, a capture that was begun is finished.
    `send` is a vector of your own samples, or what `read_samples` gives, to repeat `run.frames` times (by default 10)
    in place of frames. They go out as given, where 1 is full scale, unless `normalise` scales their peak to that; at
    `rate_hz`, or else at their file's rate, or else at the bench's.
    `progress` counts frames that are safely on disk. A dead point is in the summary with its `problem`; if no point
    works, `LinkError` is raised.
    """
    if resume and force:
        raise InputError("--resume keeps what is recorded and --force discards it. Choose one.")
    bench = with_sweep(load_bench(bench), sweep)
    sent = None if send is None else Sent.of(send, rate_hz)
    if sent is not None:
        bench = sending_bench(bench, sent)
        sent = sent.for_sending(normalise=normalise)
    elif rate_hz is not None or normalise:
        raise InputError("--rate and --normalise are for your own samples. Give --send too.")
    fresh = Plan.of(with_seed(bench), sent)
    require_radio(bench)
    with interruptible(), claim(path) as paths:
        plan, positions = (_begun(paths, bench, sent) if resume else None) or (fresh, None)
        if not resume:
            require_free(paths, force)
        if positions is not None and not paths.partial.exists() and not _remaining(plan, positions):
            log.info(f"{paths.target} is complete, so there is nothing to do.")
        else:
            _run(plan, positions, paths, progress or (lambda done, total: None))
        with reading_own_output(), open_capture(paths.partial if paths.partial.exists() else paths.target) as capture:
            summary = summarise(capture)
    if all(point.problem for point in summary.points):
        summary.require_success()
    return summary


def _begun(paths: CapturePaths, bench: Bench, sent: Sent | None) -> tuple[Plan, Positions] | None:
    if (existing := begun_file(paths)) is None:
        return None
    with reading_own_output(), open_capture(existing) as capture:
        resumption = plan_resumption(capture, bench, sent)
        capture.verify()
        return resumption


def _remaining(plan: Plan, positions: Positions) -> list[Step]:
    return [step for step in plan.steps if step.name not in positions or positions[step.name] is not None]


def _run(plan: Plan, begun: Positions | None, paths: CapturePaths, progress: Progress) -> None:
    steps, positions = _remaining(plan, begun or {}), begun or {}
    left = [step.bench.frames - (positions.get(step.name) or Position()).frames_sent for step in steps]
    needed = sum(step.bytes * frames // step.bench.frames for step, frames in zip(steps, left, strict=True))
    require_space(paths.target, needed)
    log.info(plan.describe() + ("" if begun is None else f" Resuming with {sum(left):,} {plan.unit} to go."))
    if not steps:  # It was killed while closing.
        with reopen_capture(paths) as writer:
            writer.complete = True
        return

    # The bench closes first: its outputs must not wait for a slow disk.
    with ExitStack() as files, running(steps[0].bench) as runner:
        _try_settings(runner.rig, steps)
        files.enter_context(_noting_what_is_saved(paths))
        if begun is None:
            source = describe_sent(plan.sent) if plan.sent else {}
            opening = write_capture(paths, bench=plan.bench.to_toml(), simulated=is_simulated(plan.bench), **source)
        else:
            opening = reopen_capture(paths)
        writer = files.enter_context(opening)
        if plan.sent and not begun:  # Any point on disk was saved after them.
            store_sent(writer, plan.sent)
        runner.warm_up(plan.is_comparing)
        done = saved_before = plan.frames - sum(left)
        dead, intact = False, 0
        for step in steps:
            if step is not steps[0]:
                runner.move_to(step.bench)
            recorder = _recorder(runner, writer, step, positions.get(step.name))
            position = recorder.position
            batch = step.frames_per_burst(runner.rig.radio.max_samples)
            while position.frames_sent < step.bench.frames and not runner.is_dead:
                frames = min(batch, step.bench.frames - position.frames_sent)
                done += frames
                recorder.send(frames, progress=done)
                progress(max(writer.saved, saved_before), plan.frames)
            dead |= recorder.finish() is not None
            intact += position.intact
        writer.complete, writer.worth_keeping = not dead, intact > 0
    progress(done, plan.frames)


def _recorder(runner: Runner, writer: CaptureWriter, step: Step, position: Position | None) -> Recorder:
    if step.marked is None:
        return PointRecorder(runner, writer, step.name, step.stream, position)
    return PairRecorder(runner, writer, step, position)


@contextmanager
def _noting_what_is_saved(paths: CapturePaths) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        where = paths.partial if paths.partial.exists() else paths.target
        if where.exists():
            error.add_note(f"What was recorded is saved in {where}; the same command with --resume finishes it.")
        raise


def _try_settings(rig: Rig, steps: list[Step]) -> None:
    """Find out now, not hours in, that the radio cannot give a point's rate or gain, or hold its frame."""
    for step in steps:
        step.frames_per_burst(rig.radio.max_samples)
    distinct = {(step.bench.waveform.sample_rate_hz, repr(step.bench.radio)): step.bench for step in reversed(steps)}
    if len(distinct) > 1:
        for bench in [*distinct.values(), steps[0].bench]:
            rig.apply(bench)
