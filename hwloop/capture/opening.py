"""Opening a capture's file as of its last commit, whether it is finished, being written, or left by a crash.

Which of these it is goes by its contents, so a file may be renamed, linked or copied.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hwloop.capture.journal import Snapshot
from hwloop.capture.pages import PagedFile
from hwloop.capture.paths import CapturePaths, journal_names
from hwloop.capture.schema import FORMAT
from hwloop.capture.split_files import SplitFile, find_other_half, missing_journal
from hwloop.errors import InputError
from hwloop.formats.hdf5 import open_hdf5
from hwloop.inputs import file_path, is_input, reading, same_file

log = logging.getLogger("hwloop")

SELF_CONTAINED = "self_contained"
"""The root attribute of a file that is whole as of its last commit, so that any bytes after that were never saved."""


class NothingSaved(InputError):
    """A run ended, or is still, before its first commit."""


def find_capture(name: str | Path) -> Path:
    """The file that a capture's name stands for. Warns if an unfinished rerun lies beside it."""
    path = file_path(name)
    partial = CapturePaths.following_links(path).partial
    if not path.exists() and partial.exists():
        path = partial
    elif path.exists() and partial.exists() and not same_file(path, partial) and not is_input(partial):
        age = "a newer" if partial.stat().st_mtime >= path.stat().st_mtime else "an older"
        log.warning(f"{partial} holds {age}, unfinished run, and this reads {path}. Give that name to read it.")
    for member in path, partial, CapturePaths.of(path).target:
        reading(member)
    return path


def open_last_commit(path: Path, stack: ExitStack) -> Any:
    """An `h5py.File` to read, which `stack` closes."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with _explaining_failure(path):
        snapshot = stack.enter_context(Snapshot(path, journal_names(path)))
        if _is_unborn(snapshot):
            raise NothingSaved(f"{path} is empty: its run has saved nothing. If it ended, use --resume.")
        if journal := journal_needed(path, snapshot):
            return _open_split(path, journal, stack)
        for journal in journal_names(path):
            reading(journal)
        if snapshot.is_plain:
            snapshot.close()
            return stack.enter_context(open_hdf5(path, "r"))
        return stack.enter_context(open_hdf5(snapshot, "r", locking=False))


def journal_needed(path: Path, snapshot: Snapshot) -> Path | None:
    """The journal that holds part of a capture, if one does. Raises `InputError` if it is missing."""
    header = _header(snapshot)
    if header is not None and (header.get(SELF_CONTAINED) or header.get("format") != FORMAT):
        return None
    return find_other_half(path, snapshot, header)


def read_header(path: Path) -> dict[str, Any]:
    """What an HDF5 file's root says of it as a capture. Empty for any other file."""
    with suppress(OSError), Snapshot(path, journal_names(path)) as snapshot:
        return _header(snapshot) or {}
    return {}


def _header(view: PagedFile) -> dict[str, Any] | None:
    names = "format", "created", "bench", "complete", "source", "replaces", SELF_CONTAINED
    with suppress(OSError, KeyError, RuntimeError, ValueError), open_hdf5(view, "r", locking=False) as file:
        values = {name: file.attrs[name] for name in names if name in file.attrs}
        # Another program's file may have arrays under these names.
        return {name: value for name, value in values.items() if getattr(value, "ndim", 0) == 0}
    return None


def has_saved_nothing(path: Path) -> bool:
    """Whether it is the file of a run that ended before its first commit."""
    with suppress(OSError), Snapshot(path, journal_names(path)) as snapshot:
        return _is_unborn(snapshot)
    return False


def _is_unborn(snapshot: Snapshot) -> bool:
    return not snapshot.size or (snapshot.recorded_size is None and snapshot.has_only_a_torn_record_after(0))


def _open_split(path: Path, journal: Path, stack: ExitStack) -> Any:
    is_first_time = not is_input(journal)
    split = stack.enter_context(SplitFile(path, reading(journal)))
    file = stack.enter_context(open_hdf5(split, "r", locking=False))
    if split.unaccounted and not split.overlay and not len(file.get("points", ())):
        raise missing_journal(path, split.unaccounted)
    if split.lost_last_commit and is_first_time:
        log.warning("The capture's last commit is damaged, so the one before is used.")
    if split.unaccounted and is_first_time:
        log.warning(
            f"{journal} does not account for the last {split.unaccounted / 1e6:,.1f} MB of {path}, so they are not "
            "read. If there is a later copy of that journal, put it in the same folder."
        )
    return file


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if "truncated" in str(error):
            cause = "is truncated: it is shorter than its header says. Copy it again"
        elif "signature" in str(error):
            cause = "is not an HDF5 file, so no capture. For a recording use `hwloop import`, for a model `export`"
        else:
            cause = f"is corrupt or cannot be read: {error}"
        raise InputError(f"{path} {cause}.") from None
