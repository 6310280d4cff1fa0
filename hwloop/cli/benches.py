"""`hwloop init`."""

from pathlib import Path
from typing import Annotated

import typer

from hwloop.cli.app import Force, Json, command
from hwloop.cli.completion import complete_bench
from hwloop.cli.display import print_json, print_table
from hwloop.errors import InputError


@command("init")
def init(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A shipped bench to copy here.", autocompletion=complete_bench)
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The file to write. Default: NAME.toml.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """List the shipped benches, or copy one here to edit."""
    from hwloop.bench.shipped import init_bench, shipped_benches

    if name is None and out is not None:
        raise InputError(f"Name the bench to copy, as in `hwloop init sim-vlc --out {out}`.")
    if name is not None:
        path = init_bench(name, out, force=force)
        if as_json:
            print_json({"path": str(path)})
        else:
            typer.echo(f"Wrote {path}. Edit it, then give it to a command as the bench.")
    elif as_json:
        print_json({"benches": shipped_benches()})
    else:
        print_table(list(shipped_benches().items()))
        typer.echo("Copy one with `hwloop init NAME`.")
