"""SigMF recordings: a pair of .sigmf-meta and .sigmf-data, or a .sigmf archive."""

import hashlib
import json
import math
import tarfile
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import sigmf
from sigmf.sigmffile import dtype_info, get_dataset_filename_from_metadata

from hwloop import __version__
from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.exchange.origin import Origin
from hwloop.exchange.raw import RawSamples, encode_raw, rail_type
from hwloop.exchange.recording import Channel, Contents, Name
from hwloop.files import replacing

_ORIGIN = "hwloop:export"


def read(path: Path, stack: ExitStack) -> Contents:
    """The library finds and checks the data. hwloop reads it, so that it is scaled as on every other path."""
    with warnings.catch_warnings(action="ignore"):
        handle = _open_pair(path) if path.suffix.lower().startswith(".sigmf-") else _open_archive(path)
    stored = dtype_info(handle.get_global_field("core:datatype"))
    count = handle.get_global_field("core:num_channels", 1)
    size, captures = stored["sample_size"] * count, handle.get_captures()
    spans = [(handle.data_offset, handle.data_offset + handle.sample_count * size)]
    if any(capture.get("core:header_bytes") for capture in captures):
        spans = [handle.get_capture_byte_boundaries(index) for index in range(len(captures))]
    file = handle.data_buffer or stack.enter_context(handle.data_file.open("rb"))
    remedy = "Correct its core:datatype, perhaps to {}_le"
    samples = RawSamples(path, file, spans, stored["component_dtype"], stored["is_complex"], count, remedy)
    rate_hz = float(handle.get_global_field("core:sample_rate") or 0) or None
    if rate_hz is not None and not 0 < rate_hz < math.inf:
        raise InputError(f"{path} gives core:sample_rate as {rate_hz:g}. Correct it.")

    channels: dict[Name, Channel] = {}
    origin = Origin.model_validate(given) if (given := handle.get_global_field(_ORIGIN)) else None
    if origin is not None and len(origin.points) == len(captures) and count == 1:
        starts = [spans[0][0] + capture["core:sample_start"] * size for capture in captures]
        for point, start, end in zip(origin.points, starts, [*starts[1:], spans[0][1]], strict=True):
            load = partial(replace(samples, spans=[(start, end)]).recording, 0, rate_hz)
            channels[origin.variable("rx_samples", point.index),] = Channel(load, samples.dtype)
        return Contents(channels, origin)
    for channel in range(count):
        channels[str(channel),] = Channel(partial(samples.recording, channel, rate_hz), samples.dtype)
    return Contents(channels)


def _open_pair(path: Path) -> Any:
    if not (meta := path.with_suffix(".sigmf-meta")).is_file():
        raise InputError(f"{path} has no {meta.name} beside it. Put it there, or give --dtype and --rate.")
    metadata = json.loads(meta.read_bytes())
    if (data := get_dataset_filename_from_metadata(meta, metadata)) is None:
        raise InputError(f"{path} describes {path.with_suffix('.sigmf-data')}, which is missing. Put it beside it.")
    return sigmf.SigMFFile(metadata, data, skip_checksum="core:sha512" not in metadata["global"])


def _open_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) if path.suffix == ".zip" else tarfile.open(path) as archive:
        names = archive.namelist() if isinstance(archive, zipfile.ZipFile) else archive.getnames()
    # Of several, the library would take one's data with another's description.
    if len(described := [name for name in names if name.endswith(".sigmf-meta")]) > 1:
        raise InputError(
            f"{path} holds {len(described)} recordings: {', '.join(described)}. Unpack it, and import one."
        )
    return sigmf.fromarchive(path)


def _targets(path: Path) -> list[Path]:
    """The archive, or the description and the data."""
    if path.suffix.lower() == ".sigmf":
        return [path]
    return [path.with_suffix(".sigmf-meta"), path.with_suffix(".sigmf-data")]


@contextmanager
def _pair(path: Path, force: bool) -> Iterator[tuple[Path, Path]]:
    """Scratch names for the data and its description, which end up as a pair of files or as one archive."""
    with ExitStack() as stack:
        scratches = [stack.enter_context(replacing(target, force)) for target in _targets(path)]
        if len(scratches) == 2:
            yield scratches[1], scratches[0]
            return
        (scratch,) = scratches
        data, meta = scratch.with_suffix(".sigmf-data"), scratch.with_suffix(".sigmf-meta")
        for part in data, meta:
            stack.callback(part.unlink, missing_ok=True)
        yield data, meta
        with tarfile.open(scratch, "w", format=tarfile.PAX_FORMAT) as archive:
            for part in data, meta:
                archive.add(part, f"{path.stem}/{path.stem}{part.suffix}")


def frame_annotation(start: int, length: int, number: int, ok: bool = True) -> dict[str, Any]:
    label = f"frame {number}" if ok else f"frame {number} (damaged)"
    return {"core:sample_start": start, "core:sample_count": length, "core:label": label, "hwloop:frame": number}


def write_sigmf(
    path: Path,
    chunks: Iterable[Array],
    dtype: str,
    rate_hz: float,
    *,
    description: str,
    captures: list[dict[str, Any]],
    annotations: list[dict[str, Any]],
    origin: Origin | None = None,
    force: bool = False,
) -> list[Path]:
    """Write complex64 `chunks` as `dtype`, and return the files."""
    with _pair(path, force) as (data, meta):
        digest = hashlib.sha512()
        with data.open("wb") as file:
            for chunk in chunks:
                file.write(rails := encode_raw(chunk, dtype).data)
                digest.update(rails)
        described = {
            "core:datatype": f"{dtype}_le" if rail_type(dtype).itemsize > 1 else dtype,
            "core:sample_rate": rate_hz,
            "core:version": sigmf.__specification__,
            "core:sha512": digest.hexdigest(),
            "core:description": description,
            "core:recorder": f"hwloop {__version__}",
            "core:extensions": [{"name": "hwloop", "version": "1.0.0", "optional": True}],
        } | ({_ORIGIN: origin.model_dump()} if origin else {})
        # The library's own `add_annotation` sorts them all again each time.
        ordered = sorted(annotations, key=lambda annotation: annotation["core:sample_start"])
        meta.write_text(
            json.dumps({"global": described, "captures": captures, "annotations": ordered}, indent=1), "utf-8"
        )
    return _targets(path)
