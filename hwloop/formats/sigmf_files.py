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
from hwloop.files import replacing
from hwloop.formats.origin import Origin
from hwloop.formats.raw import RawSamples, encode_raw, rail_type
from hwloop.formats.recording import Channel, Contents, Name
from hwloop.inputs import reading

_ORIGIN = "hwloop:export"
_Opened = tuple[dict[str, Any], Any, int]
"""The description, the data as an open file, and its length in bytes."""


def read(path: Path, stack: ExitStack) -> Contents:
    """The library reads the description. hwloop reads the data, a piece at a time, and scales it as any other."""
    metadata, file, length = (_open_pair if path.suffix.lower().startswith(".sigmf-") else _open_archive)(path, stack)
    handle = sigmf.SigMFFile(metadata)
    digest = handle.get_global_field("core:sha512")
    if digest and digest.lower() != hashlib.file_digest(file, "sha512").hexdigest():
        raise InputError(f"The samples of {path} do not match its hash, core:sha512. Copy the recording again.")
    stored = dtype_info(handle.get_global_field("core:datatype"))
    count = handle.get_global_field("core:num_channels", 1)
    size, captures = stored["sample_size"] * count, handle.get_captures()
    spans = [(0, length - handle.get_global_field("core:trailing_bytes", 0))]
    if any(capture.get("core:header_bytes") for capture in captures):
        handle.data_size_bytes = length
        spans = [handle.get_capture_byte_boundaries(index) for index in range(len(captures))]
    remedy = "Correct its core:datatype, perhaps to {}_le"
    samples = RawSamples(path, file, spans, stored["component_dtype"], stored["is_complex"], count, remedy)
    rate_hz = float(handle.get_global_field("core:sample_rate") or 0) or None
    if rate_hz is not None and not 0 < rate_hz < math.inf:
        raise InputError(f"{path} gives core:sample_rate as {rate_hz:g}. Correct it.")

    channels: dict[Name, Channel] = {}
    origin = Origin.model_validate(given) if (given := handle.get_global_field(_ORIGIN)) else None
    if origin is not None and len(origin.points) == len(captures) and count == 1:
        starts = [capture["core:sample_start"] * size for capture in captures]
        for point, start, end in zip(origin.points, starts, [*starts[1:], spans[0][1]], strict=True):
            load = partial(replace(samples, spans=[(start, end)]).recording, 0, rate_hz)
            channels[origin.variable("rx_samples", point.index),] = Channel(load, samples.dtype)
        return Contents(channels, origin)
    for channel in range(count):
        channels[str(channel),] = Channel(partial(samples.recording, channel, rate_hz), samples.dtype)
    return Contents(channels)


def _open_pair(path: Path, stack: ExitStack) -> _Opened:
    cased = str.upper if path.suffix.isupper() else str.lower
    meta, data = (path.with_suffix(cased(suffix)) for suffix in (".sigmf-meta", ".sigmf-data"))
    if not meta.is_file():
        raise InputError(f"{path} has no {meta.name} beside it. Put it there, or give --dtype and --rate.")
    metadata = json.loads(reading(meta).read_bytes())
    with warnings.catch_warnings(action="ignore"):
        data = get_dataset_filename_from_metadata(meta, metadata) or data
    if not data.is_file():
        raise InputError(f"{path} describes {data}, which is missing. Put it beside it.")
    return metadata, stack.enter_context(reading(data).open("rb")), data.stat().st_size


def _open_archive(path: Path, stack: ExitStack) -> _Opened:
    """The library would unpack a compressed one into memory, and of several recordings mix two."""
    open_member: Any
    if path.suffix.lower() == ".zip":
        zipped = stack.enter_context(zipfile.ZipFile(path))
        sizes, open_member = {member.filename: member.file_size for member in zipped.infolist()}, zipped.open
    else:
        tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
        sizes, open_member = {member.name: member.size for member in tar if member.isfile()}, tar.extractfile
    # macOS adds a `._` file for each member.
    described = [name for name in sizes if name.endswith(".sigmf-meta") and not Path(name).name.startswith("._")]
    if len(described) != 1 or (data := f"{described[0].removesuffix('meta')}data") not in sizes:
        raise InputError(
            f"{path} must hold one .sigmf-meta with its .sigmf-data, and holds {', '.join(sizes) or 'nothing'}. "
            "Unpack it, and import one recording."
        )
    metadata = json.load(stack.enter_context(open_member(described[0])))
    return metadata, stack.enter_context(open_member(data)), sizes[data]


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
    origin: dict[str, Any] | None = None,
    force: bool = False,
) -> list[Path]:
    """Write complex64 `chunks` as `dtype`, and return the files.

    The annotations must be in order. They, `captures` and `origin` are read only after the last chunk.
    """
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
        } | ({_ORIGIN: origin} if origin else {})
        with meta.open("w", encoding="utf-8") as text:
            json.dump({"global": described, "captures": captures, "annotations": annotations}, text, indent=1)
    return _targets(path)
