"""The paths on a command line, which are treated alike for every command."""

from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from hwloop.inputs import take_paths

_TYPED = "hwloop.typed"


class CommandWithPaths(TyperCommand):
    """Keeps each argument as it was typed, since `Path` drops the slash at the end of a folder's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        left = super().parse_args(ctx, args)
        ctx.meta[_TYPED] = self.make_parser(ctx).parse_args(given)[0]
        return left


def with_paths(arguments: dict[str, Any], context: typer.Context) -> dict[str, Any]:
    """A command's arguments with each `~` expanded. All its paths but `--out` and any DIR become its inputs."""
    taken = dict(arguments)
    for parameter in context.command.params:
        name = parameter.name or ""
        value = arguments.get(name)
        is_list = isinstance(value, list) and any(isinstance(item, Path) for item in value)
        if is_list or isinstance(value, Path):
            typed = context.meta[_TYPED].get(name)
            typed = typed if isinstance(typed, str | list | tuple) else value
            paths = take_paths(typed, is_output=name == "out", is_folder=parameter.metavar == "DIR")
            taken[name] = list(map(Path, paths)) if is_list else Path(paths)
    return taken
