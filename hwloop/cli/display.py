"""Printing. Results go to stdout; progress and notices go to stderr."""

import json
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from hwloop.tables import text_table

if TYPE_CHECKING:
    from hwloop.results import Progress, Result


def print_json(result: "Result | dict[str, object]") -> None:
    typer.echo(json.dumps(result if isinstance(result, dict) else result.to_json(), allow_nan=False))


def print_table(rows: Sequence[Sequence[str]], headings: Sequence[str] = ()) -> None:
    typer.echo(text_table(rows, headings))


def print_coded_ebn0(settings: Sequence[Mapping[str, Any]]) -> None:
    """Under uncoded BERs: what their Eb/N0 is, at the points whose setting of it is for a coded bit."""
    rates = {each.get("waveform.code_rate", 1) for each in settings if "channel.ebn0_db" in each}
    for rate in sorted(rates - {1}):
        typer.echo(
            f"BER is uncoded, so at waveform.code_rate = {rate:g} its Eb/N0 is {-10 * math.log10(rate):.2f} dB below "
            "channel.ebn0_db."
        )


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


def format_ber(ber: float | None, bound: float | None) -> str:
    """With no errors, the upper `bound`."""
    return f"< {bound:.1e}" if ber == 0 else format_number(ber, "{:.2e}")


def format_number(value: float | None, pattern: str) -> str:
    return "-" if value is None else pattern.format(value)
