"""Turning a recording into a capture."""

import logging
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from hwloop.bench.config import Bench
from hwloop.bench.keys import assign, flatten
from hwloop.bench.loading import BenchLike, load_bench
from hwloop.bench.problems import validated
from hwloop.bench.signals import interruptible
from hwloop.capture.lifecycle import claim, require_free, write_whole_capture
from hwloop.capture.reader import open_capture
from hwloop.capture.schema import REPEAT, point_name
from hwloop.capture.selection import PointChoice
from hwloop.errors import InputError
from hwloop.exchange.own_samples import read_samples
from hwloop.exchange.pairing import require_findable, store_pairs
from hwloop.exchange.sources import Source, open_source
from hwloop.exchange.storing import PointImport, store_point
from hwloop.files import require_space
from hwloop.formats.recording import Recording
from hwloop.inputs import takes_paths
from hwloop.phy.identity import Stream
from hwloop.phy.pairs.sent import Sent
from hwloop.results import Progress
from hwloop.run import rows
from hwloop.scoring.summary import LinkError, Summary, summarise

log = logging.getLogger("hwloop")

_NEEDED = "waveform", "sync", "run", "notes"
"""The tables of a stored bench that are read again. The rest may name drivers and files that are not here."""


@takes_paths(output="path")
def import_recording(
    source: str | Path,
    path: str | Path,
    bench: BenchLike | None = None,
    *,
    dtype: str | None = None,
    rate_hz: float | None = None,
    channel: str | None = None,
    sent: Any = None,
    sent_rate_hz: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Store a recording's samples and, given the `bench` that it was sent with, its frames.

    `channel` names one of the file's signals, or two as `"I,Q"`. `rate_hz` defaults to the file's, then to the
    waveform's. Given a capture, sync runs again with its stored bench unless there is a `bench`; `points` and
    `where` keep only some of its points, which are numbered afresh. `overrides` changes either bench.
    `sent` is a file or a vector of the samples that were played, which are then sought in place of frames and stored as
    pairs. Their rate is `sent_rate_hz`, or else their file's, the bench's or the recording's.
    If no frame is found, `LinkError` says why and nothing is written.
    """
    source = Path(source)
    bench = None if bench is None else load_bench(bench, {**(overrides or {}), "sweep": None})
    if rate_hz is not None and not 0 < rate_hz < math.inf:
        raise InputError(f"--rate {rate_hz:g}: must be a number of samples per second, above 0.")
    own = _own_samples(sent, sent_rate_hz, bench)
    complex_link = bench is not None and not bench.waveform.is_real if own is None else not own.is_real
    with interruptible(), open_source(source, dtype, channel, complex_link, points, where) as opened:
        if not (total := sum(recording.length for recording in opened.recordings)):
            raise InputError(f"{source} holds no samples.")
        indices = range(len(opened.recordings))
        planned = [_plan(source, opened, index, bench, overrides, rate_hz, own) for index in indices]
        require_space(Path(path), _checked_size(source, planned, own))
        done = 0

        def advance(samples: int) -> None:
            nonlocal done
            done += samples
            if progress:
                progress(done, total)

        with claim(path) as paths:
            require_free(paths, force)
            with write_whole_capture(paths, source=source.name, **_description(opened, planned)) as writer:
                if own is None:
                    problems = [store_point(writer, point, advance) for point in planned]
                else:
                    problems = store_pairs(writer, planned, own, advance)
                if all(problems):
                    raise LinkError(str(problems[0]))
            with open_capture(paths.target) as capture:
                summary = summarise(capture)
    if all(point.problem for point in summary.points):
        summary.require_success()
    return summary


def _own_samples(sent: Any, rate_hz: float | None, bench: Bench | None) -> Sent | None:
    if sent is None:
        if rate_hz is not None:
            raise InputError("--sent-rate is the rate of your own samples. Give --sent too.")
        return None
    own = read_samples(sent, rate_hz=rate_hz) if isinstance(sent, str | Path) else Sent.of(sent, rate_hz)
    return own if own.rate_hz or bench is None else Sent.of(own, bench.waveform.sample_rate_hz)


def _checked_size(path: Path, points: list[PointImport], sent: Sent | None) -> int:
    """About how many bytes the capture takes. What cannot be imported is refused here, before anything is written."""
    if sent is not None:
        require_findable(sent, points)
        return sum(rows.stored_bytes(None, 2 * point.recording.length, point.rate_hz) for point in points)
    for point in points:
        if point.earlier and point.earlier.has_pairs:
            raise InputError(
                f"{path} holds pairs of your own samples, and no frames. To align them again, give --sent."
            )
        point.receiver()  # It refuses a rate that cannot hold the waveform.
    return sum(rows.stored_bytes(point.bench, point.recording.length, point.rate_hz) for point in points)


def _description(source: Source, points: list[PointImport]) -> dict[str, Any]:
    table = tomllib.loads(points[0].settings)
    if table and len(points) > 1 and (sweep := _sweep(source)):
        table["sweep"] = sweep
    simulated = source.origin is not None and source.origin.simulated
    return {"bench": tomli_w.dumps(table), "simulated": simulated, "complete": source.complete}


def _sweep(source: Source) -> dict[str, Any]:
    return dict(tomllib.loads(source.origin.bench).get("sweep", {})) if source.origin else {}


def _plan(
    path: Path,
    source: Source,
    index: int,
    given: Bench | None,
    overrides: Mapping[str, Any] | None,
    rate_hz: float | None,
    sent: Sent | None,
) -> PointImport:
    origin = source.origin.points[index] if source.origin else None
    earlier = source.earlier[index] if source.earlier else None
    stored = tomllib.loads(origin.bench) if origin else {}
    if given is not None:
        table = _with_what_was_sent(given, stored, list(_sweep(source)))
    else:
        table = stored if earlier else {}
        table = _overridden(table, overrides) if overrides else table
    bench, recording = _frames_bench(table), source.recordings[index]
    seed = bench.run.seed if bench else None
    return PointImport(
        name=REPEAT if earlier and earlier.name == REPEAT else point_name(index),
        recording=recording,
        rate_hz=_rate(path, recording, bench, rate_hz, sent),
        bench=bench,
        settings=tomli_w.dumps(table),
        stream=None if seed is None else Stream(seed, origin.stream_point if origin else 0),
        earlier=earlier,
    )


def _frames_bench(table: dict[str, Any]) -> Bench | None:
    """The part of a bench that decides the frames."""
    return validated(Bench, {name: table[name] for name in _NEEDED if name in table}) if table else None


def _with_what_was_sent(given: Bench, stored: dict[str, Any], swept: list[str]) -> dict[str, Any]:
    """A new bench cannot know what the sweep set at a point, nor a seed that was drawn."""
    kept = swept + [f"run.{name}" for name in ("seed", "frames") if getattr(given.run, name) is None]
    if "waveform.modulation" in swept:
        kept.append("waveform.points")
    if "waveform.kind" in swept:
        kept += [f"waveform.{key}" for key in given.waveform.own_keys]
    table, settings = given.table(), flatten(stored)
    for key in kept:
        assign(table, key, settings.get(key))
    return table


def _overridden(table: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    if (bench := _frames_bench(table)) is None:
        raise InputError("--set and --seed change a bench. Give --bench too.")
    if others := [key for key in overrides if key.lower().partition(".")[0] not in _NEEDED]:
        raise InputError(f"{others[0]} cannot change after the recording. Set only keys of {', '.join(_NEEDED)}.")
    changed = load_bench(bench, overrides).table()
    return table | {name: changed[name] for name in _NEEDED}


def _rate(path: Path, recording: Recording, bench: Bench | None, given: float | None, sent: Sent | None) -> float:
    if given is not None:
        if recording.rate_doubt:
            log.warning(f"{path} is read as evenly sampled at {given:g} Hz, though {recording.rate_doubt}.")
        elif recording.rate_hz and not math.isclose(given, recording.rate_hz, rel_tol=1e-3):
            log.warning(f"{path} says {recording.rate_hz:g} Hz, and is read at {given:g} Hz as asked.")
        return given
    if recording.rate_doubt:
        raise InputError(
            f"The sample rate of {path} is ambiguous: {recording.rate_doubt}. Mend the file, or give --rate in Hz "
            "if its samples are evenly spaced."
        )
    if recording.rate_hz is not None:
        return recording.rate_hz
    if sent is not None:
        taken = f"that of the sent samples, {sent.rate_hz / 1e6:g} MS/s," if sent.rate_hz else "a nominal 1 MS/s"
        log.info(f"{path} does not say its sample rate, so {taken} is taken. --rate changes that.")
        return sent.rate_hz or 1e6
    if bench is None:
        raise InputError(f"{path} does not say its sample rate. Give --rate in Hz, or a --bench.")
    log.info(
        f"{path} does not say its sample rate, so the bench's {bench.waveform.sample_rate_hz / 1e6:g} MS/s is taken. "
        "--rate changes that."
    )
    return bench.waveform.sample_rate_hz
