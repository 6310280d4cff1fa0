"""`hwloop init`."""

from typing import Annotated

import typer

from hwloop.cli.app import Force, Out, command
from hwloop.cli.completion import complete_bench
from hwloop.cli.display import print_table


@command("init")
def init(
    name: Annotated[
        str | None, typer.Argument(help="A shipped bench to copy here.", autocompletion=complete_bench)
    ] = None,
    out: Out = None,
    force: Force = False,
) -> None:
    """List the shipped benches, or copy one here to edit."""
    from hwloop.bench.shipped import init_bench, shipped_benches

    if name is None:
        print_table(list(shipped_benches().items()))
        typer.echo("Copy one with `hwloop init NAME`.")
    else:
        typer.echo(f"Wrote {init_bench(name, out, force=force)}. Edit it, then name it where a command takes a bench.")
