"""Printing. Results go to stdout; progress and notices go to stderr."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from hwloop.results import Progress, Result


def print_json(result: "Result") -> None:
    typer.echo(json.dumps(result.to_json(), allow_nan=False))


def print_table(rows: Sequence[Sequence[str]], headings: Sequence[str] = ()) -> None:
    """Cells are plain text, never markup, and no figure is cut to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=box.SIMPLE_HEAD if headings else None, show_header=bool(headings), show_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


@contextmanager
def progress_bar(unit: str) -> Iterator["Progress"]:
    """A bar on a terminal; elsewhere, a line every few seconds."""
    if not sys.stderr.isatty():
        yield _progress_lines(unit)
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), unit, progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _progress_lines(unit: str) -> "Progress":
    shown_at, shown = time.monotonic(), 0

    def report(done: int, total: int) -> None:
        nonlocal shown_at, shown
        if done != shown and time.monotonic() - shown_at > 2:
            shown_at, shown = time.monotonic(), done
            typer.echo(f"{done}/{total} {unit}", err=True)

    return report


def format_ber(errors: int | None, bits: int | None) -> str:
    """With no errors, the bound that holds with 95% confidence."""
    if errors is None or not bits:
        return "-"
    return f"{errors / bits:.2e}" if errors else f"< {3 / bits:.1e}"


def format_number(value: float | None, pattern: str) -> str:
    return "-" if value is None else pattern.format(value)
