"""Writing files without destroying any."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hwloop.errors import HwloopError, InputError, RunError
from hwloop.inputs import file_path, require_not_input
from hwloop.scratch import keep, scratch_folder


def require_new(path: str | Path, force: bool) -> Path:
    """`path`, in a folder that exists and can be written, and not itself there unless `force`. Never an input."""
    target = file_path(path)
    require_not_input(target)
    if target.is_file() and not force:
        raise InputError(f"{target} exists. Choose another name, or give --force to replace it.")
    require_folder(target)
    if target.exists():
        with naming_open_files(InputError):
            target.rename(target)  # Windows refuses this, as it would the final rename. Elsewhere it does nothing.
    return target


def require_folder(target: Path) -> None:
    """Make the folder for the file `target`, and check that it can be written."""
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a file. Give the name of a file to write.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {target.parent}: {error.strerror}.") from None
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write in {target.parent}. Choose another folder.")


@contextmanager
def naming_open_files(kind: type[HwloopError] = RunError, remedy: str = "try again") -> Iterator[None]:
    """Windows cannot rename, replace or delete a file while another program has it open."""
    try:
        yield
    except PermissionError as error:
        names = " or ".join(dict.fromkeys(str(name) for name in (error.filename2, error.filename) if name))
        raise kind(f"{names} is protected, or open in another program. Close it there, and {remedy}.") from error


@contextmanager
def replacing(path: str | Path, force: bool) -> Iterator[Path]:
    """The same name in a scratch folder, which becomes `path` only if the block ends well."""
    target = require_new(path, force)
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder(target.parent)) / target.name
            yield scratch
            if target.exists():  # A power cut must leave the old file or the new one.
                with scratch.open("r+b") as file:
                    os.fsync(file.fileno())
        except OSError as error:
            raise RunError(f"Cannot write {target}: {error.strerror}.") from error
        require_not_input(target)
        with naming_open_files(remedy=f"rename {scratch}, which holds the result"):
            try:
                scratch.replace(target)
            except OSError:
                keep(scratch.parent)
                raise


def free_space(path: Path) -> int:
    """In bytes, on the disk where the file `path` would be."""
    return shutil.disk_usage(next(parent for parent in path.absolute().parents if parent.exists())).free


def require_space(path: Path, needed: int) -> None:
    """Refuse now what would fill the disk later."""
    if needed > (free := free_space(path)):
        raise InputError(
            f"{path} needs about {needed / 1e6:,.1f} MB, and its disk has {free / 1e6:,.1f} MB of free space. "
            "Make room, write elsewhere, or ask for less."
        )
