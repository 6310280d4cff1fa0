"""Opening a capture's file as of its last commit, whether it is finished, being written, or left by a crash."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hwloop.capture.hdf5 import open_hdf5
from hwloop.capture.journal import JournalledFile
from hwloop.capture.paths import CapturePaths
from hwloop.errors import InputError
from hwloop.inputs import reading


class NothingSaved(InputError):
    """A run ended, or is still, before its first commit."""


def find_capture(path: str | Path) -> Path:
    """The file that a capture's name stands for."""
    paths = CapturePaths.of(path)
    for name in paths.target, paths.partial, paths.journal:
        reading(name)
    return paths.partial if paths.partial.exists() and not reading(path).exists() else reading(path)


def open_last_commit(path: Path, stack: ExitStack) -> Any:
    """An `h5py.File` to read, which `stack` closes."""
    paths = CapturePaths.of(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        if path != paths.partial or not paths.journal.exists():
            if path == paths.partial and not _stands_alone(path):
                raise InputError(f"{path} cannot be read without {paths.journal}. Put that beside it.")
            return stack.enter_context(open_hdf5(path, "r"))
        snapshot = stack.enter_context(JournalledFile(paths.partial, paths.journal, writable=False))
        if not snapshot.seek(0, os.SEEK_END):
            raise NothingSaved(f"{path} is empty: its run has saved nothing. If it ended, use --resume.")
        return stack.enter_context(open_hdf5(snapshot, "r", locking=False))
    except OSError as error:
        if "truncated" in str(error):
            cause = "is truncated: it is shorter than its header says. Copy it again"
        elif "signature" in str(error):
            cause = "is not an HDF5 file, so no capture. For a recording use `hwloop import`, for a model `export`"
        else:
            cause = f"is corrupt or cannot be read: {error}"
        raise InputError(f"{path} {cause}.") from None


def _stands_alone(partial: Path) -> bool:
    """Until its journal is copied in, a file's superblock gives the length that it had at its first commit."""
    with partial.open("rb") as file:
        return int.from_bytes(file.read(36)[28:], "little") == partial.stat().st_size
