"""`hwloop train mapper`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwloop.cli.app import BenchName, Force, Json, Settings, chosen_bench, command, train
from hwloop.cli.display import print_json, print_table, progress_bar
from hwloop.errors import InputError

if TYPE_CHECKING:
    from hwloop.learn.mapper.training import MapperTraining


@command("mapper", train)
def train_mapper(
    bench: BenchName,
    bits: Annotated[int | None, typer.Option(help="Bits per symbol, 2 to 8. Default: the bench's.")] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="conventional|rl|twin",
            help="Where gradients come from. Default: conventional on a simulated bench, twin on hardware.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="The model file to write.")] = Path("mapper.safetensors"),
    preset: Annotated[
        str, typer.Option(metavar="default|paper", help="paper: the I/Q paper's networks, a random start and SGD.")
    ] = "default",
    steps: Annotated[
        int | None, typer.Option(help="Training steps. With rl, each sends a burst through the bench.")
    ] = None,
    ebn0: Annotated[
        str | None,
        typer.Option(metavar="LOW,HIGH", help="The Eb/N0 in dB to train over. Default: the code's waterfall."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="Decides weights, payloads and noise. Default: run.seed, or random.")
    ] = None,
    settings: Settings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train a constellation and its demapper for a bench, and compare them with QAM on it."""
    chosen, ebn0_db = chosen_bench(bench, settings, seed=seed), _range(ebn0)
    from hwloop.learn import mapper

    with progress_bar("steps") as progress:
        training = mapper.train_mapper(
            chosen,
            out,
            bits=bits,
            method=method,
            preset=preset,
            steps=steps,
            ebn0_db=ebn0_db,
            resume=resume,
            force=force,
            progress=progress,
        )
    if as_json:
        print_json(training)
    else:
        _print_training(training)


def _range(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--ebn0 {text}: must be LOW,HIGH in dB, such as 4,8.") from None
    return low, high


def _print_training(found: "MapperTraining") -> None:
    low, high = found.sdnr_range_db
    span = f"SDNR {low:.1f}" + f" to {high:.1f}" * (high > low)
    typer.echo(f"{found.path}: {found.bits} bits per symbol, trained at {span} dB ({found.method}, seed {found.seed}).")
    lost = f", {found.frames_lost:,} frames lost" * bool(found.round_trips or found.frames_lost)
    typer.echo(f"{found.channel_uses:,} channel uses, {found.round_trips:,} round trips{lost}.")
    if math.isnan(found.bmi):
        return
    typer.echo(f"On fresh frames through the {'simulated ' * found.simulated}bench, at SDNR {found.sdnr_db:.1f} dB:")
    schemes = [
        ("learned", found.bmi, found.bmi_ci, found.ber),
        ("qam-compensated", found.baseline_bmi, found.baseline_bmi_ci, found.baseline_ber),
    ]
    rows = [
        [name, f"{bmi:.3f}", "{:.3f} to {:.3f}".format(*interval), f"{ber:.2e}" if ber else "no errors"]
        for name, bmi, interval, ber in schemes
    ]
    print_table(rows, ["Scheme", "BMI", "95% interval", "Uncoded BER"])
    typer.echo(
        "Classical shaping and pre-compensation may give the same gain. To see what learning adds, run `hwloop ber` "
        "with this mapper and --scheme shaped-precompensated."
    )
    if found.method == "twin" and found.bmi_ci[0] < found.baseline_bmi_ci[1]:
        typer.echo("So few frames do not show a gain. To see a small one, `capture` with each and `evaluate`.")
