"""`hwloop reproduce`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwloop.cli.app import Force, Json, Scheduler, Settings, chosen_bench, command
from hwloop.cli.display import print_json, print_table, progress_bar
from hwloop.errors import InputError

if TYPE_CHECKING:
    from hwloop.studies.papers import Reproduction


@command("reproduce")
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help="evm-loss or iq-imbalance.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the figures, table and models.")
    ],
    quick: Annotated[bool, typer.Option("--quick", help="A rougher run, in under 3 minutes.")] = False,
    bench: Annotated[
        str | None, typer.Option(metavar="BENCH", help="Repeat evm-loss on this bench, such as your own.")
    ] = None,
    settings: Settings = None,
    seed: Annotated[int, typer.Option(help="Decides payloads, noise and starting weights.")] = 1,
    jobs: Annotated[int | None, typer.Option(help="Processes to train in. Default: 2.")] = None,
    scheduler: Scheduler = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the captures and models that --out holds.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Repeat a paper: its figures, and its numbers beside ours."""
    from hwloop.executor import Executor
    from hwloop.studies import papers

    if settings and bench is None:
        raise InputError("--set changes the bench that --bench names. Give that too.")
    executor = Executor((1 if scheduler else 2) if jobs is None else jobs, scheduler)
    chosen = None if bench is None else chosen_bench(bench, settings)
    with progress_bar("done") as progress:
        found = papers.reproduce(
            paper,
            out,
            quick=quick,
            bench=chosen,
            seed=seed,
            resume=resume,
            force=force,
            executor=executor,
            progress=progress,
        )
    if as_json:
        print_json(found)
    else:
        _print_findings(found)


def _print_findings(found: "Reproduction") -> None:
    typer.echo(textwrap.fill(f"{'Simulated' if found.simulated else 'Measured'}: {found.setting}", 110))
    reasons = list(dict.fromkeys(row.reason for row in found.table if row.reason))
    marks = {reason: f"({number})" for number, reason in enumerate(reasons, 1)}
    rows = [[row.figure, row.quantity, row.paper, row.ours, row.best, marks.get(row.reason, "")] for row in found.table]
    print_table(rows, ["Figure", "Quantity", "Paper", "Ours, by its method", "By hwloop's", "Why"])
    for reason, mark in marks.items():
        typer.echo(textwrap.fill(f"{mark} {reason}", 110, subsequent_indent="    "))
    if found.quick:
        typer.echo("This was a quick run, which leaves the networks undertrained. Quote the full run.")
    typer.echo(f"Wrote {', '.join(path.name for path in found.files)} in {found.out}.")
