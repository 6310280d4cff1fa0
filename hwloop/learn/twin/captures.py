"""`hwloop twin`: a twin from capture files, and how far to trust it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array, decibels
from hwloop.bench.config import Bench
from hwloop.bench.loading import bench_from_table, load_bench
from hwloop.capture.reader import open_capture
from hwloop.capture.selection import PointChoice, reusable, select_points
from hwloop.capture.splits import Paths, path_list
from hwloop.errors import InputError
from hwloop.files import require_new
from hwloop.inputs import takes_paths
from hwloop.learn.twin.bench import BenchTwin, fit_sources, weights_path
from hwloop.learn.twin.excerpts import Source
from hwloop.learn.twin.figures import Figures
from hwloop.learn.twin.pairs import pair_source, replayed_nmse_db
from hwloop.phy.detectors import best_receiver
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.metrics import equalised
from hwloop.results import Result
from hwloop.run.rows import frame_rows
from hwloop.run.runner import running
from hwloop.scoring.intervals import error_free_bound
from hwloop.scoring.summary import PointSummary, summarise_point

MOST_POINTS = 64
_CHECK_SAMPLES = 2**20
_MOST_REPEATS = 16
_NEGLIGIBLE_DB = -55.0
_EVM_TO_MENTION_DB, _ERROR_TO_MENTION_DB, _DRIFT_TO_MENTION_DB = 0.5, 3.0, 0.5

_Place = tuple[str, int]
"""A capture's path, and a point of it."""


@dataclass
class Score(Result):
    """As in a capture's summary."""

    evm_db: float | None
    ber: float | None
    ber_bound: float | None
    bit_errors: int | None
    bits: int | None
    receiver: str | None
    frames_sent: int | None
    frames_lost: int | None
    nmse_db: float | None = None
    """For pairs, in place of EVM and BER."""


@dataclass
class Comparison(Result):
    """One recorded point beside fresh frames through the twin at the same setting."""

    path: str
    point: int
    recorded: Score
    twin: Score

    @property
    def agrees(self) -> bool:
        recorded, twin = (
            score.evm_db if score.nmse_db is None else score.nmse_db for score in (self.recorded, self.twin)
        )
        if recorded is None or twin is None:
            return False
        return abs(max(twin, _NEGLIGIBLE_DB) - max(recorded, _NEGLIGIBLE_DB)) <= _EVM_TO_MENTION_DB


@dataclass
class TwinReport(Result):
    path: str
    weights: str
    simulated: bool
    """Whether the recordings were themselves simulated."""
    figures: Figures
    points: list[Comparison]
    warnings: list[str]


@takes_paths()
def fit_captures(
    paths: Paths,
    out: str | Path,
    *,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    force: bool = False,
) -> TwinReport:
    """Write a simulated bench that behaves like the recorded one to `out`, with its weights beside it."""
    files, out = path_list(paths), Path(out)
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out {out}: must end in .toml, since a twin is a bench file.")
    for target in (out, weights_path(out)):
        require_new(target, force)
    points = reusable(points)
    sources: dict[_Place, Source] = {}
    recorded: dict[_Place, PointSummary] = {}
    simulated = True
    for path in files:
        with open_capture(path) as capture:
            selected = select_points(capture, points, where, pool=False)
            chosen = {(str(capture.path), point.index): point for point in selected}
            if len(sources.keys() | chosen) > MOST_POINTS:
                raise InputError(
                    f"A twin pools at most {MOST_POINTS} points, and with {path} there are more. "
                    "Give fewer captures, or choose with --points."
                )
            recorded |= {place: summarise_point(point) for place, point in chosen.items()}
            for place, point in chosen.items():
                sources[place] = (
                    pair_source(path, point, len(sources)) if point.has_pairs else Source.of_point(path, point)
                )
            simulated &= capture.simulated
    sources = _poolable(sources, recorded)
    twin = fit_sources(list(sources.values()), simulated)

    first, comparisons = next(iter(sources.values())), []
    for place, source in sources.items():
        as_recorded = Score(*(recorded[place][each.name] for each in fields(Score)))
        bench = _set_like(twin, first, source)
        if source.own_samples is None:
            replayed = _replay(bench, _CHECK_SAMPLES // len(sources))
        else:
            replayed = _replay_pairs(bench, source.own_samples, _CHECK_SAMPLES // len(sources))
        comparisons.append(Comparison(*place, as_recorded, replayed))
    weights = twin.save(out, force)
    warnings = _warnings(twin.figures, comparisons)
    return TwinReport(str(out), str(weights), simulated, twin.figures, comparisons, warnings)


def _poolable(sources: dict[_Place, Source], recorded: Mapping[_Place, PointSummary]) -> dict[_Place, Source]:
    """Those with frames. One twin serves many waveforms and drives, but one bias and one sample rate."""
    usable = {place: source for place, source in sources.items() if len(source.numbers) and not recorded[place].problem}
    if not usable:
        path, index = next(iter(sources))
        why = recorded[path, index].problem or "No frame arrived whole. Record again."
        raise InputError(f"Point {index} of {path} has no frames to fit a twin to. {why}")

    def conditions(source: Source) -> dict[str, Any]:
        return {
            "bias.current_a": source.setting("bias", "current_a"),
            "sample rate": source.waveform.sample_rate_hz,
            "kind of signal": "real" if source.waveform.is_real else "complex",
        }

    ((first_path, first_index), first), *others = usable.items()
    for (path, index), source in others:
        for name, value in conditions(source).items():
            if value != (wanted := conditions(first)[name]):
                raise InputError(
                    f"Point {index} of {path} cannot be pooled with point {first_index} of {first_path}: its {name} is "
                    f"{value}, not {wanted}, and a twin has only one. Choose with --points or --where."
                )
    return usable


def _set_like(twin: BenchTwin, first: Source, source: Source) -> Bench:
    """The twin at the setting at which `source` was recorded."""
    table = twin.bench.table()
    table["waveform"] = (
        source.waveform.model_dump(exclude_none=True) if source.own_samples is not None else source.table["waveform"]
    )
    for key in ("tx_gain_db", "rx_gain_db"):
        table["radio"][key] += source.setting("radio", key, 0) - first.setting("radio", key, 0)
    if "drive" in table:
        table["drive"], table["limits"] = source.table["drive"], source.table["limits"] | {"max_tx_gain_db": None}
    return bench_from_table(table, twin.bench.origin)


def _replay(bench: Bench, samples: int) -> Score:
    """Fresh frames of about that many samples in all."""
    layout, stream = frame_layout(bench.waveform), Stream(0)
    count = int(np.clip(samples // layout.length, 4, 1000))
    error = signal = 0.0
    found = bit_errors = 0
    with running(bench) as runner:
        step = runner.frames_per_burst
        for first in range(0, count, step):
            burst = runner.send(stream, np.arange(first, min(first + step, count)))[-1]
            if burst.frames.ok.any():
                rows = frame_rows(layout, stream, burst.frames[burst.frames.ok])
                error += float(equalised(rows["error_power"], rows["channel"]).sum())
                signal += float(equalised(rows["signal_power"], rows["channel"]).sum())
                found += len(rows["bit_errors"])
                bit_errors += int(rows["bit_errors"].sum())
    waveform = bench.waveform
    bits = found * waveform.symbols * waveform.carriers * waveform.bits_per_symbol
    evm_db, ber = (float(decibels(error / signal)), bit_errors / bits) if found else (None, None)
    bound = error_free_bound(waveform, bits) if ber == 0 else None
    return Score(evm_db, ber, bound, bit_errors, bits, best_receiver(layout), count, count - found)


def _replay_pairs(bench: Bench, sent: Array, samples: int) -> Score:
    repeats = int(np.clip(samples // len(sent), 1, _MOST_REPEATS))
    nmse_db, lost = replayed_nmse_db(load_bench(bench, {"run.seed": 0}), sent, repeats)
    return Score(None, None, None, None, None, None, frames_sent=repeats, frames_lost=lost, nmse_db=nmse_db)


def _warnings(figures: Figures, comparisons: list[Comparison]) -> list[str]:
    warnings = []
    excess = figures.nmse_db - figures.noise_floor_db
    if excess > _ERROR_TO_MENTION_DB and figures.nmse_db > _NEGLIGIBLE_DB:
        warnings.append(
            f"The twin's error is {excess:.1f} dB above the noise floor. It plays what it could not model as noise, so "
            "a receiver cannot learn to undo that part from it."
        )
    if figures.gain_drift_db > _DRIFT_TO_MENTION_DB:
        warnings.append(f"The recorded gain moves by {figures.gain_drift_db:.1f} dB rms, and the twin's is steady.")
    return warnings + [
        f"The twin does not give the {'EVM' if each.recorded.nmse_db is None else 'NMSE'} of point {each.point} of "
        f"{each.path}. Check that the link was steady, "
        "that waveform.oversampling is 2 or more, and that pooled points differ only in waveform and drive."
        for each in comparisons
        if not each.agrees
    ]
