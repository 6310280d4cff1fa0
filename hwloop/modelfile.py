"""A trained model as one safetensors file: arrays, and JSON in its header. Nothing here unpickles or needs torch."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from hwloop import __version__
from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.files import replacing
from hwloop.inputs import reading
from hwloop.phy.identity import Stream
from hwloop.phy.waveform import Waveform
from hwloop.section import KeyProblem

FORMAT = "hwloop-model"
FORMAT_VERSION = 1
_SEEN = "frames_seen"


class FramesSeen:
    """Payload identities, as `runs`: int64 rows of seed, sweep point, first frame number and count."""

    def __init__(self, runs: Array | None = None) -> None:
        self.runs = np.empty((0, 4), np.int64) if runs is None else runs.reshape(-1, 4)

    @classmethod
    def of(cls, frames: Iterable[tuple[Stream, Array]]) -> "FramesSeen":
        """From pairs of a stream and frame numbers."""
        runs = [cls().runs]
        for stream, numbers in frames:
            ordered = np.unique(numbers).astype(np.int64)
            starts = np.flatnonzero(np.diff(ordered, prepend=-2) > 1)
            columns = stream.seed, stream.point, ordered[starts], np.diff(starts, append=len(ordered))
            runs.append(np.column_stack(np.broadcast_arrays(*columns)))
        return cls(np.unique(np.concatenate(runs), axis=0))

    def holds(self, stream: Stream, numbers: Array) -> Array:
        """For each of that stream's frame `numbers`, whether it was seen."""
        runs = self.runs[(self.runs[:, 0] == stream.seed) & (self.runs[:, 1] == stream.point)]
        begun = np.searchsorted(np.sort(runs[:, 2]), numbers, "right")
        ended = np.searchsorted(np.sort(runs[:, 2] + runs[:, 3]), numbers, "right")
        return np.asarray(begun > ended)


@dataclass(frozen=True, eq=False)
class ModelFile:
    kind: str
    """Such as `hybrid`, `mlp`, `demapper` or `mapper`."""
    tensors: dict[str, Array]
    config: dict[str, Any] = field(default_factory=dict)
    """JSON values: what rebuilds the model, and how it was trained."""
    waveform: Waveform | None = None
    seen: FramesSeen = field(default_factory=FramesSeen)
    """The frames that shaped the weights, by training or by validation."""
    history: dict[str, list[float | None]] = field(default_factory=dict)
    """Training curves of one length. The first is the x axis, such as `epoch`."""


class _Header(BaseModel):
    model_config = ConfigDict(defer_build=True)

    kind: str
    config: dict[str, Any]
    waveform: dict[str, Any] | None
    history: dict[str, list[float | None]]


def write_model(model: ModelFile, path: str | Path, force: bool = False) -> None:
    """`path` appears whole or not at all."""
    waveform = model.waveform and model.waveform.model_dump(mode="json", exclude_none=True)
    header = _Header(kind=model.kind, config=model.config, waveform=waveform, history=model.history)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "hwloop_version": __version__,
        "model": header.model_dump_json(),
    }
    tensors = {name: np.array(array, order="C") for name, array in (model.tensors | {_SEEN: model.seen.runs}).items()}
    metadata["crc32"] = _checksum(metadata["model"], tensors)
    with replacing(path, force) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read_model(path: str | Path) -> ModelFile:
    path = reading(path)
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} is not an hwloop model, or is truncated ({error}). Give a file that `hwloop train` wrote."
        ) from None
    if metadata.get("crc32") != _checksum(metadata.get("model", ""), tensors):
        raise InputError(f"{path} is corrupt: its checksum does not match. Restore it from a copy.")
    try:
        header = _Header.model_validate_json(metadata["model"])
        waveform = None if header.waveform is None else Waveform.chosen_by(header.waveform)(**header.waveform)
        seen = FramesSeen(tensors.pop(_SEEN))
    except KeyProblem as problem:
        raise InputError(f"{path} was trained for waveform.kind = {problem.value!r}, which {problem}.") from None
    except (ValidationError, KeyError, ValueError):
        raise InputError(f"{path} is corrupt: its description cannot be read. Restore it from a copy.") from None
    return ModelFile(header.kind, tensors, header.config, waveform, seen, header.history)


def _checksum(description: str, tensors: dict[str, Array]) -> str:
    total = zlib.crc32(description.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].tobytes(), total)
    return f"{total:08x}"


def _check_format(path: str | Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise InputError(f"{path} is a safetensors file, but not an hwloop model. Give one that `hwloop train` wrote.")
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, which is newer than this hwloop reads ({FORMAT_VERSION}). "
            "Upgrade hwloop."
        )
