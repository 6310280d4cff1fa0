"""A capture's files from start to finish: claiming the name, writing beside it, and taking it when they are whole."""

import filecmp
import logging
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hwloop import __version__
from hwloop.bench.locks import lock_path
from hwloop.bench.signals import uninterrupted
from hwloop.capture.journal import Snapshot, is_journal, start_journal
from hwloop.capture.opening import has_saved_nothing, journal_needed, read_header
from hwloop.capture.paths import CapturePaths
from hwloop.capture.schema import FORMAT, FORMAT_VERSION
from hwloop.capture.split_files import SplitFile
from hwloop.capture.writer import CaptureWriter
from hwloop.errors import InputError, RunError
from hwloop.files import naming_open_files, replacing, require_folder, require_new, require_space
from hwloop.inputs import require_not_input, same_file
from hwloop.scratch import clear_abandoned

log = logging.getLogger("hwloop")

_OTHER_FORMATS = ".sigmf", ".sigmf-meta", ".sigmf-data", ".mat", ".npy", ".npz", ".csv"
_FINGERPRINT_BYTES = 2**16


@contextmanager
def claim(path: str | Path) -> Iterator[CapturePaths]:
    """The sole right to write a capture. A lock dies with its process, so a crash leaves none."""
    paths = CapturePaths.following_links(path)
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
            refusal = f"Another hwloop is writing {paths.target}. Wait for it, or choose another name."
            stack.enter_context(_holding(paths.lock, refusal))
        except OSError as error:
            raise InputError(f"Cannot write {paths.target}: {error.strerror}. Choose another name.") from None
        yield paths


def require_free(paths: CapturePaths, force: bool) -> None:
    if not force and (paths.partial.exists() or _is_unfinished(paths.target)):
        begun = paths.partial if paths.partial.exists() else paths.target
        raise InputError(
            f"{begun} holds an unfinished capture. Finish it with `hwloop capture --resume`, choose another name, or "
            "give --force to discard it."
        )
    require_new(paths.target, force)


def _is_unfinished(path: Path) -> bool:
    header = read_header(path)
    return not header.get("complete", True) and "source" not in header


def begun_file(paths: CapturePaths) -> Path | None:
    """The file that a resumed run goes on with, under a `claim`. Only a forced run may replace one at the name."""
    if has_saved_nothing(paths.partial):
        paths.partial.unlink()
    if not paths.partial.exists():
        return paths.target if paths.target.exists() and not has_saved_nothing(paths.target) else None
    replaced = _fingerprint(paths)
    is_expected = not replaced or read_header(paths.partial).get("replaces") == replaced
    if not (is_expected or filecmp.cmp(paths.partial, paths.target, shallow=False)):
        raise InputError(
            f"Finishing {paths.partial} would replace {paths.target}, which is not the file that it was begun over. "
            "Rename the one or the other."
        )
    return paths.partial


def _fingerprint(paths: CapturePaths) -> str:
    """Of the file that the partial one would replace, if there is one. A copy of that file has the same."""
    if not paths.target.exists() or same_file(paths.partial, paths.target):
        return ""
    with paths.target.open("rb") as file:
        return f"{paths.target.stat().st_size} {zlib.crc32(file.read(_FINGERPRINT_BYTES))}"


def _set_aside(paths: CapturePaths) -> Path | None:
    """An unfinished capture stays, as a finished one does, until a forced run has something to put in its place.

    Returns its name if that is not the target's.
    """
    if not paths.partial.exists() or has_saved_nothing(paths.partial):
        paths.partial.unlink(missing_ok=True)
    elif not paths.target.exists() or same_file(paths.partial, paths.target):
        _take_name(paths, may_replace=False)
    else:
        return paths.partial.rename(_unused_name(paths.target, ".kept"))
    return None


@contextmanager
def write_capture(paths: CapturePaths, *, bench: str, simulated: bool, **attributes: Any) -> Iterator[CaptureWriter]:
    """Start a capture, under a `claim`."""
    kept = _set_aside(paths)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    root = {"format": FORMAT, "format_version": FORMAT_VERSION, "hwloop_version": __version__, "created": created}
    if replaced := _fingerprint(paths):
        root["replaces"] = replaced
    try:
        _start_journal(paths)
        paths.partial.touch()
        with _sole_writer(paths.partial), _writing(paths) as writer:
            writer.describe(**root, bench=bench, simulated=simulated, complete=False, **attributes)
            yield writer
        if kept and not paths.partial.exists():
            kept.unlink()
    finally:
        if kept and kept.exists():
            log.warning(f"The unfinished capture that was {paths.partial} is now {kept}, since nothing replaced it.")


@contextmanager
def write_whole_capture(paths: CapturePaths, complete: bool = True, **attributes: Any) -> Iterator[CaptureWriter]:
    """As `write_capture`, for data that is safe elsewhere: unless the block ends well, nothing is left."""
    existed = paths.target.exists() or (paths.partial.exists() and not has_saved_nothing(paths.partial))
    try:
        with write_capture(paths, **attributes) as writer:
            yield writer
            writer.complete, writer.worth_keeping = complete, True
    except BaseException:
        paths.partial.unlink(missing_ok=True)
        if is_journal(paths.journal):
            paths.journal.unlink()
        if not existed:
            paths.target.unlink(missing_ok=True)
        raise


@contextmanager
def reopen_capture(paths: CapturePaths) -> Iterator[CaptureWriter]:
    """Go on with a capture, under a `claim`: the partial one if there is one."""
    begun = paths.partial if paths.partial.exists() else require_new(paths.target, force=True)
    with _sole_writer(begun):
        _join_halves(begun, paths)
        _start_journal(paths)
        if begun != paths.partial:
            begun.rename(paths.partial)
        with _writing(paths) as writer:
            # A format 1 capture is a format 2 one in which nothing varies within a frame.
            writer.describe(complete=False, format_version=FORMAT_VERSION)
            yield writer


def _join_halves(path: Path, paths: CapturePaths) -> None:
    """Make a capture whole, if part of it is in a journal. The journal stays, for any copy that needs it."""
    with Snapshot(path) as snapshot:
        journal = journal_needed(path, snapshot)
    if journal is None:
        return
    with SplitFile(path, journal, "r+b") as split:
        if split.unaccounted:
            kept = _unused_name(paths.target, ".kept")
            require_space(kept, split.stored_size + journal.stat().st_size)
            for original, copy in (journal, CapturePaths(kept).journal), (path, kept):
                with replacing(copy, force=True) as scratch:
                    shutil.copyfile(original, scratch)
            log.warning(f"{path} has bytes that {journal} does not account for, so it is first copied to {kept}.")
        split.join()


def _start_journal(paths: CapturePaths) -> None:
    """Any other file of that name may be half of a capture that was renamed, which will find it under its new name."""
    if paths.journal.is_file() and paths.journal.stat().st_size and not is_journal(paths.journal):
        paths.journal.rename(_unused_name(paths.target, ".journal"))
    start_journal(paths.journal)


def _unused_name(target: Path, suffix: str) -> Path:
    names = (Path(f"{target}.{number}{suffix}") for number in count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def _sole_writer(path: Path) -> Iterator[None]:
    """A `claim` is on a name, and this is on the file, which a link or a renaming gives other names."""
    status = path.stat()
    lock = lock_path(f"capture {status.st_dev} {status.st_ino or path.resolve()}")
    with ExitStack() as stack:
        with suppress(OSError):  # Where the lock cannot be made, the claim still holds.
            stack.enter_context(_holding(lock, f"Another hwloop is writing {path} under another name. Wait for it."))
        yield


@contextmanager
def _holding(lock: Path, refusal: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise InputError(refusal) from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


@contextmanager
def _writing(paths: CapturePaths) -> Iterator[CaptureWriter]:
    """However the block ends, close the file and give it its name; but an unfinished run never replaces a file."""
    writer = CaptureWriter(paths)
    try:
        yield writer
    finally:
        with uninterrupted(), naming_open_files(remedy="finish with --resume"):
            if writer.close():
                _take_name(paths, may_replace=writer.complete or writer.worth_keeping)


def _take_name(paths: CapturePaths, may_replace: bool) -> None:
    if not paths.partial.exists():
        raise RunError(f"{paths.partial} was moved or deleted during the run. If it was moved, it has all the frames.")
    is_one_file = same_file(paths.partial, paths.target)
    if is_one_file and (paths.partial.is_symlink() or not paths.target.is_symlink()):
        paths.partial.unlink()  # Renaming a link over its own file would do nothing, or would delete the file.
    elif is_one_file or may_replace or not paths.target.exists():
        paths.partial.replace(paths.target)
