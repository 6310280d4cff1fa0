"""Keeping a command from writing over the files that it reads.

A command, or a function marked `@takes_paths`, has a list of inputs. Every path that it is given goes on the list,
except its output, and so does every file that a reader finds from those, such as a twin's weights. `hwloop.files`
asks the list before it writes anything. `--help` loads this module, so it imports nothing slow.
"""

import inspect
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

from hwloop.errors import InputError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_inputs: ContextVar[dict[str, str] | None] = ContextVar("inputs", default=None)
"""By its real path, the name by which each input was first read. None outside any command."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """`path` with a leading `~` expanded, which a shell does not do after `=` or inside quotes."""
    return Path(_expanded(os.fspath(path)))


def _expanded(text: str) -> str:
    return os.path.expanduser(text)  # noqa: PTH111 (`Path.expanduser` fails on a name such as ~old.h5)


def file_path(path: str | os.PathLike[str]) -> Path:
    """As `user_path`, for the name of a file. `Path` would drop the slash that marks a folder."""
    text = os.fspath(path)
    folder, name = os.path.split(text)
    if folder and name in ("", os.curdir):
        raise InputError(f"{text} names a folder. Give the name of a file.")
    return user_path(text)


def reading(path: str | os.PathLike[str]) -> Path:
    """`user_path`, noted as an input of the command that is running."""
    found = user_path(path)
    if (inputs := _inputs.get()) is not None:
        inputs.setdefault(os.path.realpath(found), str(found))
    return found


def is_input(path: Path) -> bool:
    """Whether the command that is running has noted `path` already."""
    return os.path.realpath(path) in (_inputs.get() or {})


def require_not_input(target: Path) -> None:
    """Refuse to write `target` if it is an input under any name. `--force` does not change this."""
    inputs = _inputs.get() or {}
    name = inputs.get(os.path.realpath(target))
    if name is None and target.exists():
        name = next((given for real, given in inputs.items() if same_file(real, target)), None)
    if name is not None:
        alias = "" if name == str(target) else f" as {target}"
        raise InputError(f"{name} is an input, and would replace itself{alias}. Choose another name for the output.")


def same_file(first: str | Path, second: str | Path) -> bool:
    """Whether both exist and are one file."""
    with suppress(OSError):
        return Path(first).samefile(second)
    return False


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """Start a list of inputs, or go on with the caller's."""
    outer = _inputs.get()
    with _listing({} if outer is None else outer):
        yield


@contextmanager
def reading_own_output() -> Iterator[None]:
    """What the block reads is the command's own work, which it may go on to change, as `--resume` does."""
    with _listing(dict(_inputs.get() or {})):
        yield


@contextmanager
def noting_reads() -> Iterator[list[Path]]:
    """A list that, once the block has ended, holds the real paths of what it read. They are the caller's inputs too."""
    files: list[Path] = []
    inputs: dict[str, str] = {}
    with _listing(inputs):
        yield files
    files += map(Path, inputs)
    if (outer := _inputs.get()) is not None:
        for real, name in inputs.items():
            outer.setdefault(real, name)


@contextmanager
def _listing(inputs: dict[str, str] | None) -> Iterator[None]:
    token = _inputs.set(inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def takes_paths(
    output: str = "out", folders: Collection[str] = ()
) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Mark a public function that reads or writes files.

    Each parameter whose type allows a path has its `~` expanded. The one called `output` is a file to write, those in
    `folders` are folders to write in, and all the others are inputs.
    """

    def decorate(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        signature = inspect.signature(function)
        names = [name for name, parameter in signature.parameters.items() if _allows_path(parameter.annotation)]

        @wraps(function)
        def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
            bound = signature.bind(*arguments, **options)
            with guarding_inputs():
                for name in names:
                    if name in bound.arguments:
                        given = bound.arguments[name]
                        bound.arguments[name] = take_paths(given, is_output=name == output, is_folder=name in folders)
                if callable(progress := bound.arguments.get("progress")):
                    bound.arguments["progress"] = _apart(progress)
                return function(*bound.args, **bound.kwargs)

        guarded.takes_paths = True  # type: ignore[attr-defined]
        return guarded

    return decorate


def _apart(callback: Callable[..., None]) -> Callable[..., None]:
    """What the caller's own code reads meanwhile, such as the checkpoint, is no input of the command."""

    def call(*arguments: Any) -> None:
        with _listing(None):
            callback(*arguments)

    return call


def take_paths(value: Any, *, is_output: bool = False, is_folder: bool = False) -> Any:
    """An argument with each `~` in it expanded. Unless it is to be written, the files that it names become inputs."""
    if isinstance(value, list | tuple | set | Iterator):
        taken = [take_paths(item, is_output=is_output, is_folder=is_folder) for item in value]
        return tuple(taken) if isinstance(value, tuple) else taken
    if not isinstance(value, str | os.PathLike):
        return value
    path = user_path(value) if is_folder else file_path(value)
    if not is_output and path.is_file():
        reading(path)
    # Text stays as it was typed, since it may be a name, such as a receiver's, and results repeat it.
    return _expanded(value) if isinstance(value, str) else path


def _allows_path(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) in (Path, os.PathLike) or any(map(_allows_path, get_args(annotation)))
