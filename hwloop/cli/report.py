"""`hwloop report`."""

from pathlib import Path
from typing import Annotated

import typer

from hwloop.cli.app import Captures, Force, Jobs, Json, Points, Scheduler, Where, command
from hwloop.cli.display import print_json, progress_bar


@command("report")
def report(
    files: Captures,
    out: Annotated[Path, typer.Option("--out", "-o", help="The page to write.")] = Path("report.html"),
    x: Annotated[
        str | None, typer.Option("--x", metavar="KEY", help="The setting or note on the x axis. Default: what varies.")
    ] = None,
    receiver: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|MODEL|FILE.py:NAME",
            help="A classical receiver, a model file or your own function. Repeatable. Default: as for evaluate.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure here, with its numbers as CSV.")
    ] = None,
    figure_format: Annotated[
        str, typer.Option("--format", metavar="pdf|png|svg", help="The format of the files in --figures.")
    ] = "pdf",
    points: Points = None,
    where: Where = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained page of figures about captures."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.executor import Executor
    from hwloop.studies.reporting import write_report

    with progress_bar("parts scored") as progress:
        made = write_report(
            files,
            out,
            receiver,
            figures=figures,
            figure_format=figure_format,
            force=force,
            x=x,
            points=points,
            where=parse_assignments(where or []),
            executor=Executor(jobs, scheduler),
            progress=progress,
        )
    if as_json:
        print_json(made)
        return
    typer.echo(f"Wrote {made.path}: {', '.join(made.figures)}.")
    if figures is not None:
        typer.echo(f"Each figure is also in {figures}, as .{figure_format} and .csv.")
