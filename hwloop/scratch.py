"""Folders for files that are not yet whole. What a killed process leaves is cleared by the next one to write there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "hwloop-unfinished-"
_LOCK = "lock"
_DISPOSABLE = "safe-to-delete-once-hwloop-has-ended"
"""A marker that is made while the lock is held. So a folder that has it, and whose lock is free, was abandoned."""


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`, which goes when the block ends, unless it is given to `keep`."""
    from filelock import FileLock  # It is slow to load, and tab completion loads this module.

    clear_abandoned(parent)
    folder = parent / f"{_PREFIX}{os.urandom(4).hex()}"
    folder.mkdir()
    try:
        with FileLock(folder / _LOCK):
            (folder / _DISPOSABLE).touch()
            (folder / "files").mkdir()
            yield folder / "files"
    finally:
        if (folder / _DISPOSABLE).exists() or not (folder / "files").exists():
            shutil.rmtree(folder, ignore_errors=True)


def keep(scratch: Path) -> None:
    """Leave a folder from `scratch_folder` for the user to deal with."""
    (scratch.parent / _DISPOSABLE).unlink()


def clear_abandoned(parent: Path) -> None:
    """Remove the scratch folders in `parent` whose processes have died."""
    from filelock import FileLock

    for marker in list(parent.glob(f"{_PREFIX}*/{_DISPOSABLE}")):
        with suppress(OSError):  # A lock that is held raises one too.
            with FileLock(marker.with_name(_LOCK), blocking=False):
                is_abandoned = marker.exists()
            if is_abandoned:
                shutil.rmtree(marker.parent)
            else:  # Its owner has just removed it, and taking the lock made it again.
                _remove_if_bare(marker.parent)


def _remove_if_bare(folder: Path) -> None:
    (folder / _LOCK).unlink(missing_ok=True)
    folder.rmdir()
