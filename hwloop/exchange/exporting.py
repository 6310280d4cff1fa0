"""Writing a capture or a model in other tools' formats."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.signals import interruptible
from hwloop.capture.column import Column
from hwloop.capture.reader import Capture, Point
from hwloop.capture.selection import PointChoice, select_indices
from hwloop.errors import InputError
from hwloop.exchange.generating import SIGMF_SUFFIXES
from hwloop.exchange.origins import capture_origin, point_origin
from hwloop.files import free_space, replacing, require_folder, require_space
from hwloop.formats.csv_tables import write_table
from hwloop.formats.numpy_files import write_npz
from hwloop.formats.origin import variable_name
from hwloop.formats.recording import Batched, NamedValues
from hwloop.formats.spool import spooling
from hwloop.formats.variables import ORIGIN
from hwloop.inputs import require_not_input, takes_paths
from hwloop.modelfile import ModelFile, read_model
from hwloop.phy.constellation import bits_per_symbol, unit_power
from hwloop.results import Result
from hwloop.scoring.summary import summarise_point

_SUFFIXES = *SIGMF_SUFFIXES, ".mat", ".npz", ".csv"
_METRICS = (
    *("frames_sent", "frames_found", "frames_lost", "snr_db", "evm_db", "ber", "bit_errors", "bits", "receiver"),
    *("gain_db", "cfo_hz", "clock_ppm", "samples", "sample_rate_hz", "tx_clipped_fraction", "rx_clipped_fraction"),
    *("status", "problem"),
)
_PAIR_METRICS = (
    *("frames_sent", "frames_found", "frames_lost", "nmse_db", "aclr_db", "sent_aclr_db", "papr_db"),
    *("received_papr_db", "level_dbfs", "gain_db", "cfo_hz", "clock_ppm", "pair_samples", "sent_rate_hz", "samples"),
    *("sample_rate_hz", "rx_clipped_fraction", "status", "problem"),
)


@dataclass
class Exported(Result):
    paths: list[str]
    contents: str


@takes_paths(output="path")
def export(
    source: str | Path,
    path: str | Path,
    *,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Exported:
    """Write a capture or a model as the suffix of `path` says.

    A capture gives its samples as SigMF, all its arrays as .mat or .npz, or its figures by point as .csv. A model
    gives its weights as .mat or .npz, or its constellation as .csv.
    """
    source, path = Path(source), Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The name {path.name} does not say what to write. End it in {', '.join(_SUFFIXES)}.")
    require_not_input(path)
    if _is_model(source):
        if points is not None or where:
            raise InputError(f"{source} is a model, and has no points. Leave --points and --where out.")
        return _export_model(source, read_model(source), path, force)
    with interruptible(), Capture(source, hold_points=False) as capture:
        chosen = _Chosen(capture, select_indices(capture, points, where))
        counted = "1 point" if len(chosen) == 1 else f"{len(chosen)} points"
        counted += " (simulated)" if capture.simulated else ""
        if path.suffix.lower() == ".csv":
            return _table(path, _metrics(capture, chosen), f"the figures of {counted}", force)
        most_bytes = capture.path.stat().st_size  # Where this settles a matter, the points need not be read for it.
        if most_bytes > free_space(path):
            require_space(path, sum(8 * len(point.rx_samples) for point in chosen))
        if path.suffix.lower() in SIGMF_SUFFIXES:
            written = _export_sigmf(capture, chosen, path, force)
            return Exported(list(map(str, written)), f"the samples of {counted}, with frames as annotations")
        variables = partial(_variables, capture, chosen)
        held = "samples and pairs" if "sent_sha256" in capture.attributes else "samples, symbols and labels"
        return _arrays(path, variables, f"the {held} of {counted}", force, most_bytes)


@dataclass(frozen=True)
class _Chosen:
    """Points that are read as they are needed, so that memory does not grow with their number."""

    capture: Capture
    indices: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Point]:
        return map(self.capture.point, self.indices)


def _is_model(path: Path) -> bool:
    """A safetensors file starts with a length and then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _table(path: Path, rows: Iterable[Mapping[str, Any]], contents: str, force: bool) -> Exported:
    with replacing(path, force) as scratch, spooling(scratch) as spool:
        spool.extend(rows)
        write_table(scratch, spool)
    return Exported([str(path)], contents)


def _arrays(
    path: Path, variables: Callable[[], NamedValues], contents: str, force: bool, most_bytes: float = math.inf
) -> Exported:
    with replacing(path, force) as scratch:
        if path.suffix.lower() == ".mat":
            from hwloop.formats.matlab import write_matlab

            write_matlab(scratch, variables, most_bytes)
        else:
            write_npz(scratch, variables())
    return Exported([str(path)], contents)


def _metrics(capture: Capture, points: _Chosen) -> Iterator[dict[str, Any]]:
    swept = capture.swept
    for point in points:
        summary, settings = summarise_point(point), point.settings
        notes = [key for key in settings if key.startswith("notes.")]
        first = {key: settings.get(key) for key in [*swept, *notes]}
        faults = ", ".join(f"{name} x {count}" for name, count in summary.faults.items())
        metrics = _PAIR_METRICS if point.has_pairs else _METRICS
        figures = {name: summary[name] for name in metrics} | {"faults": faults, "simulated": capture.simulated}
        yield {"point": point.index} | first | figures | settings


def _variables(capture: Capture, points: _Chosen) -> Iterator[tuple[str, Any]]:
    origins: list[dict[str, Any]] = []
    swept: dict[str, list[Any]] = {key: [] for key in capture.swept} if len(points) > 1 else {}
    for point in points:
        arrays: dict[str, Any] = {name: _batched(point.column(name)) for name in point.datasets if name != "bursts"}
        arrays |= {"sample_rate_hz": point.sample_rate_hz, "bench": point.attributes["bench"]}
        if point.has_pairs:
            arrays["sent_rate_hz"] = point.attributes["sent_rate_hz"]
        if point.has_pairs and not origins:
            yield "sent", point.sent
        for name, array in arrays.items():
            yield variable_name(name, point.index, len(points)), array
        origins.append(point_origin(point).model_dump(exclude={"bench"}))
        settings = point.settings if swept else {}
        for key, values in swept.items():
            values.append(settings.get(key))
    yield ORIGIN, json.dumps(_origin(capture, origins), separators=(",", ":"))
    yield "simulated", capture.simulated
    if len(points) > 1:
        yield "points", points.indices
    numeric = {key: values for key, values in swept.items() if all(isinstance(value, int | float) for value in values)}
    yield from {_identifier(key): np.array(values, float) for key, values in numeric.items()}.items()


def _origin(capture: Capture, points: list[dict[str, Any]]) -> dict[str, Any]:
    """An `Origin` as JSON values."""
    return capture_origin(capture, []).model_dump() | {"points": points}


def _batched(column: Column) -> Batched:
    return Batched(column.shape, column.dtype, column.batches)


def _identifier(name: str) -> str:
    """A name that MATLAB accepts for a variable."""
    return re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))[:63]


def _export_sigmf(capture: Capture, points: _Chosen, path: Path, force: bool) -> list[Path]:
    from hwloop.formats.sigmf_files import frame_annotation, write_sigmf

    rate_hz = next(iter(points)).sample_rate_hz
    require_folder(path)
    with spooling(path) as segments, spooling(path) as annotations, spooling(path) as origins:

        def samples() -> Iterator[Array]:
            """The description is gathered meanwhile, since it is written after them."""
            offset = 0
            for point in points:
                if point.sample_rate_hz != rate_hz:
                    rates = {point.sample_rate_hz for point in points}
                    raise InputError(
                        f"SigMF has one sample rate, and these points of {capture.path} have {len(rates)}. "
                        "Choose among them with --points or --where."
                    )
                segments.append(_segment(point, offset))
                annotations.extend(frame_annotation(*frame) for frame in sorted(_frames(point, offset)))
                origins.append(point_origin(point).model_dump())
                column = point.rx_samples
                yield from column.batches()
                offset += len(column)

        return write_sigmf(
            path,
            samples(),
            "cf32",
            rate_hz,
            description=f"{'Simulated' if capture.simulated else 'Received'} samples from {capture.path.name}",
            captures=segments,
            annotations=annotations,
            origin=_origin(capture, origins),
            force=force,
        )


def _segment(point: Point, offset: int) -> dict[str, Any]:
    segment: dict[str, Any] = {"core:sample_start": offset, "hwloop:point": point.index}
    settings = point.settings
    if frequency_hz := settings.get("radio.rx_frequency_hz") or settings.get("radio.frequency_hz"):
        segment["core:frequency"] = frequency_hz
    if len(times := point.bursts["utc_s"]) and math.isfinite(times[0]):
        segment["core:datetime"] = f"{datetime.fromtimestamp(times[0], UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
    return segment


def _frames(point: Point, offset: int) -> Iterator[tuple[Any, ...]]:
    """Each frame's start, length and number, and whether it is whole."""
    if point.has_pairs:
        length = round(point.rx_aligned.shape[1] * point.sample_rate_hz / point.attributes["sent_rate_hz"])
        for start, number in zip(
            np.rint(point.pair_start).astype(int).tolist(), point.pair_number.tolist(), strict=True
        ):
            first = max(start, 0)
            yield offset + first, min(start + length, len(point.rx_samples)) - first, number, True
    elif "frame_start" in point.datasets:
        length = round(point.layout.length * point.sample_rate_hz / point.waveform.sample_rate_hz)
        starts, ends = (np.clip(point.frame_start + edge, 0, len(point.rx_samples)) for edge in (0, length))
        columns = offset + starts, ends - starts, point.frame_number, point.frame_ok
        yield from zip(*(column.tolist() for column in columns), strict=True)


def _export_model(source: Path, model: ModelFile, path: Path, force: bool) -> Exported:
    pairs = model.tensors.get("constellation")
    constellation = None if pairs is None else unit_power(pairs @ np.array([1, 1j]))
    if path.suffix.lower() in (".mat", ".npz"):
        rename = _identifier if path.suffix.lower() == ".mat" else str
        variables: dict[str, Any] = {rename(name): array for name, array in model.tensors.items()}
        variables |= {} if constellation is None else {"constellation": constellation}
        variables |= {f"history_{_identifier(name)}": np.array(curve, float) for name, curve in model.history.items()}
        variables["model"] = json.dumps({"kind": model.kind, "config": model.config})
        return _arrays(path, variables.items, f"the {len(model.tensors)} arrays of a {model.kind} model", force)
    if path.suffix.lower() != ".csv" or constellation is None:
        remedy = ".mat or .npz" if constellation is None else ".mat or .npz, or its constellation as .csv"
        raise InputError(
            f"{source} is a {model.kind} model, which {path.suffix} cannot hold. Export its weights as {remedy}."
        )
    bits = bits_per_symbol(constellation)
    # A spreadsheet would drop the leading zeros of 0011, so each bit has a column.
    rows = [
        {"label": label, "i": point.real, "q": point.imag}
        | {f"bit{at}": int(bit) for at, bit in enumerate(f"{label:0{bits}b}")}
        for label, point in enumerate(constellation)
    ]
    return _table(path, rows, f"a constellation of {len(rows)} points at unit power", force)
