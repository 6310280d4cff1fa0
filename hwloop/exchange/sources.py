"""Opening a recording of any format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array, peak_rail
from hwloop.capture.opening import find_capture, read_header
from hwloop.capture.reader import Point, open_capture
from hwloop.capture.schema import FORMAT, RECORDING
from hwloop.capture.selection import PointChoice, chosen_points
from hwloop.errors import HwloopError, InputError
from hwloop.exchange.origins import capture_origin
from hwloop.formats.channels import choose_channel, interleaved
from hwloop.formats.origin import Origin
from hwloop.formats.raw import DTYPES, RawSamples, known_dtype, rail_type, resolve_dtype
from hwloop.formats.recording import Channel, Contents, Recording

_FORMATS = {
    (".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"): ("SigMF", "sigmf_files"),
    (".npy", ".npz"): ("a NumPy file", "numpy_files"),
    (".mat",): ("a MATLAB file", "matlab"),
    (".h5", ".hdf5"): ("HDF5", "matlab"),
    (".tdms",): ("TDMS", "tdms"),
    (".csv", ".tsv", ".txt", ".lvm"): ("a table of samples", "scope_csv"),
}
"""By suffix: what to call the format, and the module whose `read` opens it. That is imported only when needed."""
_RAW = "raw samples"
_LARGEST = 1e12


@dataclass(frozen=True)
class Source:
    recordings: list[Recording]
    """One, or one for each point of a capture or of its export."""
    origin: Origin | None = None
    earlier: list[Point] | None = None
    """If the file is a capture, each recording's point."""
    complete: bool = True
    sent: Recording | None = None
    """What was sent, if the file is an export of pairs."""
    dtype: str = "cf32"
    """How the file stores the first recording, by SigMF's names."""


@contextmanager
def open_source(
    path: Path,
    dtype: str | None = None,
    channel: str | None = None,
    complex_link: bool = False,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
) -> Iterator[Source]:
    """The format goes by the suffix. With another suffix, a file is raw samples of `dtype`."""
    if not path.is_file():
        path = find_capture(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not path.stat().st_size:
        raise InputError(f"{path} holds no samples: it is empty.")
    dtype = dtype and resolve_dtype(dtype)
    with ExitStack() as stack:
        if not _is_capture(path):
            if points is not None or where:
                raise InputError(f"{path} is not a capture, so --points and --where do not apply. Leave them out.")
            yield _open_recording(path, dtype, channel, complex_link, stack)
            return
        if dtype or channel:
            raise InputError(f"{path} is a capture, so --dtype and --channel do not apply. Leave them out.")
        capture = stack.enter_context(open_capture(path))
        earlier = chosen_points(capture, points, where) or capture.recorded
        if len(earlier) > 1 and earlier[-1].status == RECORDING and not len(earlier[-1].rx_samples):
            earlier = earlier[:-1]  # The run was cut short as this point began.
        columns = [(point.rx_samples, point.sample_rate_hz) for point in earlier]
        recordings = [Recording(len(samples), samples.batches, rate_hz) for samples, rate_hz in columns]
        yield Source(recordings, capture_origin(capture, earlier), earlier, capture.complete)


def _open_recording(path: Path, dtype: str | None, channel: str | None, complex_link: bool, stack: ExitStack) -> Source:
    kind, read = _reader(path, dtype)
    with _reading(path, kind):
        contents = read(path, stack)
        chosen, origin = list(contents.channels.values()), contents.origin
        if origin is None or channel is not None:
            one = choose_channel(path, contents.channels, channel, complex_link)
            origin = origin and origin.model_copy(update={"points": [origin.points[chosen.index(one)]]})
            chosen = [one]
        chosen = [_as_dtype(path, one, dtype) for one in chosen]
        recordings = [one.load() for one in chosen]
        sent = contents.sent.load() if contents.sent else None
    if kind != _RAW:  # Raw samples check themselves, and suggest another dtype.
        recordings = [replace(one, chunks=partial(_checked, path, kind, one)) for one in recordings]
        sent = sent and replace(sent, chunks=partial(_checked, path, kind, sent))
    return Source(recordings, origin, sent=sent, dtype=chosen[0].dtype)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    """Each format's library has its own ways to fail on a bad file. To the user they are all one."""
    try:
        yield
    except (HwloopError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")[:200]
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        raise InputError(f"{path} cannot be read as {kind}: {cause}. Check that it is one, and is whole.") from error


def _is_capture(path: Path) -> bool:
    return path.suffix == ".partial" or read_header(path).get("format") == FORMAT


def _reader(path: Path, dtype: str | None) -> tuple[str, Callable[[Path, ExitStack], Contents]]:
    is_bare = dtype and path.suffix == ".sigmf-data" and not path.with_suffix(".sigmf-meta").exists()
    for suffixes, (kind, module) in _FORMATS.items():
        if path.name.lower().endswith(suffixes) and not is_bare:
            return kind, import_module(f"hwloop.formats.{module}").read
    if (name := dtype or known_dtype(path.suffix[1:])) is None:
        raise InputError(
            f"The name {path.name} does not say how samples are stored. For raw samples, give --dtype as one of "
            f"{', '.join(DTYPES)}. Other files go by their suffix: "
            ".sigmf-meta, .sigmf, .npy, .npz, .mat, .h5, .tdms, .csv."
        )
    return _RAW, partial(_read_raw, name)


def _read_raw(dtype: str, path: Path, stack: ExitStack) -> Contents:
    file = stack.enter_context(path.open("rb"))
    samples = RawSamples(path, file, [(0, path.stat().st_size)], rail_type(dtype), dtype[0] == "c")
    return Contents({("0",): Channel(samples.recording, dtype)})


def _as_dtype(path: Path, channel: Channel, dtype: str | None) -> Channel:
    """Where the file states its type, `--dtype` can only add that a real vector holds I and Q in turn."""
    # Floats of any width, and numbers in text, are all read as 32-bit floats.
    read_as = {"r": "rf32", "c": "cf32", "rf64": "rf32", "cf64": "cf32"}.get(channel.dtype)
    if dtype in (None, channel.dtype, read_as):
        return channel
    if channel.dtype[0] == "r" and dtype in (f"c{stored[1:]}" for stored in (channel.dtype, read_as) if stored):
        return interleaved(channel)
    stored = channel.dtype if channel.dtype[1:] else "text"
    raise InputError(f"{path} stores its samples as {stored}, not {dtype}. Leave --dtype out.")


def _checked(path: Path, kind: str, recording: Recording) -> Iterator[Array]:
    done = 0
    with _reading(path, kind):
        for chunk in recording.chunks():
            if not peak_rail(chunk) < _LARGEST:
                rails = chunk.view(np.float32)
                index = int(np.argmin(np.abs(rails) < _LARGEST))
                raise InputError(
                    f"Sample {done + index // 2} of {path} is {rails[index]:.3g}, which no receiver gives. Instruments "
                    "mark a sample that was missing or out of range so. Cut that part out, or record it again."
                )
            done += len(chunk)
            yield chunk
