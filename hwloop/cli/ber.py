"""`hwloop ber`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwloop.cli.app import BenchName, Force, Jobs, Json, Scheduler, Seed, Settings, chosen_bench, command
from hwloop.cli.display import print_json, print_table, progress_bar

if TYPE_CHECKING:
    from hwloop.studies.ber import BerCurves, CodedPoint


@command("ber")
def ber(
    bench: BenchName,
    bits: Annotated[
        int | None, typer.Option(help="Bits per symbol, 1 to 8. Default: the model's or the bench's.")
    ] = None,
    schemes: Annotated[
        list[str] | None,
        typer.Option(
            "--scheme",
            metavar="NAME|POINTS|MODEL",
            help="qam, qam-compensated, qam-precompensated, shaped, shaped-precompensated, table (the bench's own), "
            "a file of points, or a mapper. Repeatable. Default: qam and qam-compensated.",
        ),
    ] = None,
    receivers: Annotated[
        list[str] | None,
        typer.Option(
            "--receiver",
            metavar="NAME|MODEL|FILE.py:NAME",
            help="A receiver as for evaluate, with the bench's constellation. Repeatable. "
            "Default for SEFDM: linear and tree.",
        ),
    ] = None,
    ebn0: Annotated[
        str | None,
        typer.Option(metavar="DB", help="A,B,C or START:STOP:STEP. Default: channel.ebn0_db, or the code's waterfall."),
    ] = None,
    length: Annotated[int, typer.Option(help="Bits in a codeword, rounded to whole symbols.")] = 1500,
    interleave: Annotated[bool, typer.Option(help="Use the NR bit interleaver.")] = True,
    decoder: Annotated[
        str, typer.Option(metavar="fast|exact", help="exact is 20 rounds of sum-product, and much slower.")
    ] = "fast",
    errors: Annotated[int, typer.Option(help="End a point after this many failed codewords.")] = 200,
    max_bits: Annotated[int, typer.Option(help="End a point after this many message bits.")] = 10_000_000,
    through_bench: Annotated[
        bool, typer.Option("--through-bench", help="Send real frames, as on hardware, and keep the capture.")
    ] = False,
    frames: Annotated[
        int | None, typer.Option(help="With real frames, the most per point. Default: run.frames, or 100.")
    ] = None,
    seed: Seed = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="The folder for ber.pdf and ber.csv.")
    ] = None,
    settings: Settings = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Measure LDPC-coded BER, BLER and BMI against Eb/N0."""
    from hwloop.bench.sweep import axis_values
    from hwloop.executor import Executor
    from hwloop.studies.ber import ber_curves

    with progress_bar("points") as progress:
        curves = ber_curves(
            chosen_bench(bench, settings, frames=frames, seed=seed),
            schemes,
            None if ebn0 is None else axis_values("--ebn0", ebn0),
            receivers=receivers,
            bits=bits,
            length=length,
            interleave=interleave,
            decoder=decoder,
            errors=errors,
            max_bits=max_bits,
            through_bench=through_bench,
            out=out,
            force=force,
            executor=Executor(jobs, scheduler),
            progress=progress,
        )
    if as_json:
        print_json(curves)
    else:
        _print_curves(curves)
    curves.require_success()
    if out is not None:
        typer.echo(f"Wrote {out / 'ber.pdf'} and {out / 'ber.csv'}.", err=True)


def _print_curves(curves: "BerCurves") -> None:
    how = "with ideal sync" if curves.sync == "ideal" else f"with real frames, kept in {curves.capture}"
    typer.echo(f"NR LDPC ({curves.n}, {curves.k}), {curves.bits_per_symbol} bits per symbol, seed {curves.seed}.")
    typer.echo(f"{'Simulated' if curves.simulated else 'Measured'} {how}.")
    headings = ["Scheme", "Eb/N0 dB", "Es/N0 dB", "SDNR dB", "BER", "95% interval", "BLER", "BMI", "Net Mbit/s", "Bits"]
    print_table([_row(point) for point in curves.results], headings + ["Frames lost"] * (curves.sync != "ideal"))
    for scheme, ebn0_db in curves.threshold_db.items():
        if math.isfinite(ebn0_db):
            typer.echo(f"{scheme} reaches BER 1e-3 at Eb/N0 {ebn0_db:.2f} dB.")


def _row(point: "CodedPoint") -> list[str]:
    levels = [f"{db:.2f}" if not math.isnan(db) else "-" for db in (point.ebn0_db, point.esn0_db, point.sdnr_db)]
    low, high = point.ber_ci
    if not point.bits:
        figures = ["-"] * 4
    elif not point.bit_errors:
        figures = [f"< {high:.1e}", "no errors", f"< {point.bler_ci[1]:.1e}", f"{point.bmi:.3f}"]
    else:
        figures = [f"{point.ber:.2e}", f"{low:.2e} to {high:.2e}", f"{point.bler:.2e}", f"{point.bmi:.3f}"]
    lost = [] if point.frames_sent is None else [f"{point.frames_lost} of {point.frames_sent}"]
    return [point.scheme, *levels, *figures, f"{point.rate_bps / 1e6:.4g}", f"{point.bits:,}", *lost]
