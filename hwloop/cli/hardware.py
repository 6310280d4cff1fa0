"""`hwloop check`, `hwloop monitor` and `hwloop off`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from hwloop.cli.app import BenchName, Json, Settings, chosen_bench, command, log
from hwloop.cli.display import print_json, print_table

if TYPE_CHECKING:
    from hwloop.diagnostics.check import Step


@command("check")
def check(
    bench: BenchName,
    response: Annotated[bool, typer.Option("--response", help="Also measure the link's frequency response.")] = False,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Test a bench step by step, and say what to do about each failure."""
    from hwloop.diagnostics.check import check_bench

    def print_step(step: "Step") -> None:
        typer.echo(f"{step.status:<8}{step.name:<10}{step.detail}", err=as_json)

    result = check_bench(chosen_bench(bench, settings), response=response, on_step=print_step)
    if as_json:
        print_json(result)
    elif result.response is not None:
        rows = [
            (f"{hz / 1e3:.1f}", "in the noise", "") if math.isnan(db) else (f"{hz / 1e3:.1f}", f"{db:.2f}", _bar(db))
            for hz, db in zip(result.response.frequencies_hz, result.response.gains_db, strict=True)
        ]
        print_table(rows, ("kHz", "dB", ""))
    result.require_success()
    if not as_json:
        typer.echo(f"The {'simulated ' if result.simulated else ''}bench is ready to capture.")


def _bar(gain_db: float) -> str:
    return "#" * max(0, round(40 + 2 * gain_db))


@command("monitor")
def monitor(
    bench: BenchName,
    seconds: Annotated[
        float | None, typer.Option("--seconds", help="Stop after this long. Default: when q is pressed.")
    ] = None,
    receiver: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|MODEL|FILE.py:NAME", help="Also show the BER and symbols of a receiver, as for evaluate."
        ),
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Show level, EVM, spectrum and constellation live, while you align a link."""
    from hwloop.bench.session import is_simulated
    from hwloop.cli.live import keyboard, screen
    from hwloop.diagnostics.monitor import monitor_link
    from hwloop.studies.receivers import load_receiver

    chosen = chosen_bench(bench, settings)
    title = chosen.origin + (", simulated" if is_simulated(chosen) else "")
    loaded = None if receiver is None else load_receiver(receiver)
    with keyboard() as keys, screen(title, stderr=as_json) as show:
        result = monitor_link(chosen, seconds, receiver=loaded, show=show, keys=keys)
    if as_json:
        print_json(result)
    elif result.changed:
        typer.echo("To keep these: " + " ".join(f"--set {key}={value:g}" for key, value in result.changed.items()))


@command("off")
def off(bench: BenchName, settings: Settings = None, as_json: Json = False) -> None:
    """Stop the drive and ramp the bias off, whatever left them on."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.bench.off import switch_off

    # Nothing is printed, and no slip in an option is refused, until the outputs are off.
    given = settings or []
    readable = [text for text in given if text.partition("=")[0].strip() and "=" in text]
    result = switch_off(bench, parse_assignments(readable))
    log.info(f"Bench: {result.bench}")
    for mistake in result.mistakes:
        log.warning(mistake)
    if as_json:
        print_json(result)
    else:
        for output in result.outputs:
            typer.echo(f"{'off' if output.off else 'not off':<9}{output.role:<7}{output.detail}")
    result.require_success()
    parse_assignments(given)
