"""A capture's files from start to finish: claiming the name, writing beside it, and taking it when they are whole."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hwloop import __version__
from hwloop.bench.signals import uninterrupted
from hwloop.capture.hdf5 import open_hdf5
from hwloop.capture.paths import CapturePaths
from hwloop.capture.schema import FORMAT, FORMAT_VERSION
from hwloop.capture.writer import CaptureWriter
from hwloop.errors import InputError
from hwloop.files import naming_open_files, require_folder, require_new
from hwloop.inputs import require_not_input
from hwloop.scratch import clear_abandoned

_OTHER_FORMATS = ".sigmf", ".sigmf-meta", ".sigmf-data", ".mat", ".npy", ".npz", ".csv"


@contextmanager
def claim(path: str | Path) -> Iterator[CapturePaths]:
    """The sole right to write a capture. A lock dies with its process, so a crash leaves none."""
    paths = CapturePaths.of(path)
    if paths.target.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"A capture is HDF5, which the name {paths.target.name} would hide. End it in .h5; `hwloop export` then "
            "converts it."
        )
    for name in paths.target, paths.partial, paths.journal, paths.lock:
        require_not_input(name)
    require_folder(paths.target)
    clear_abandoned(paths.target.parent)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(paths.lock, blocking=False))
        except Timeout:
            raise InputError(
                f"Another hwloop is writing {paths.target}. Wait for it, or choose another name."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write {paths.target}: {error.strerror}. Choose another name.") from None
        try:
            yield paths
        finally:
            with suppress(OSError):
                paths.lock.unlink()


def require_free(paths: CapturePaths, force: bool) -> None:
    if not force and (paths.partial.exists() or _is_unfinished(paths.target)):
        begun = paths.partial if paths.partial.exists() else paths.target
        raise InputError(
            f"{begun} holds an unfinished capture. Finish it with `hwloop capture --resume`, choose another name, or "
            "give --force to discard it."
        )
    require_new(paths.target, force)


def _is_unfinished(path: Path) -> bool:
    with suppress(OSError, KeyError), open_hdf5(path, "r") as file:
        return not file.attrs["complete"] and "source" not in file.attrs
    return False


@contextmanager
def write_capture(paths: CapturePaths, *, bench: str, simulated: bool, **attributes: Any) -> Iterator[CaptureWriter]:
    """Start a capture, under a `claim`."""
    paths.partial.unlink(missing_ok=True)
    paths.journal.write_bytes(b"")
    paths.partial.touch()
    with _writing(paths) as writer:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        root = {"format": FORMAT, "format_version": FORMAT_VERSION, "hwloop_version": __version__, "created": created}
        writer.describe(**root, bench=bench, simulated=simulated, complete=False, **attributes)
        yield writer


@contextmanager
def write_whole_capture(paths: CapturePaths, complete: bool = True, **attributes: Any) -> Iterator[CaptureWriter]:
    """As `write_capture`, for data that is safe elsewhere: unless the block ends well, nothing is left."""
    existed = paths.target.exists()
    try:
        with write_capture(paths, **attributes) as writer:
            yield writer
            writer.complete, writer.worth_keeping = complete, True
    except BaseException:
        paths.partial.unlink(missing_ok=True)
        paths.journal.unlink(missing_ok=True)
        if not existed:
            paths.target.unlink(missing_ok=True)
        raise


@contextmanager
def reopen_capture(paths: CapturePaths) -> Iterator[CaptureWriter]:
    """Go on with a capture, under a `claim`: the partial one if there is one."""
    if not paths.partial.exists():
        require_new(paths.target, force=True)
        paths.journal.write_bytes(b"")
        paths.target.rename(paths.partial)
    paths.journal.touch()
    with _writing(paths) as writer:
        writer.describe(complete=False)
        yield writer


@contextmanager
def _writing(paths: CapturePaths) -> Iterator[CaptureWriter]:
    """However the block ends, close the file and give it its name; but an unfinished run never replaces a file."""
    writer = CaptureWriter(paths)
    try:
        yield writer
    finally:
        with uninterrupted(), naming_open_files(remedy="finish with --resume"):
            if writer.close() and (writer.complete or writer.worth_keeping or not paths.target.exists()):
                paths.partial.replace(paths.target)
