"""`hwloop train receiver` and `hwloop evaluate`."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwloop.cli.app import Captures, Force, Jobs, Json, Points, Scheduler, Where, command, train
from hwloop.cli.display import format_ber, format_number, print_coded_ebn0, print_json, print_table, progress_bar

if TYPE_CHECKING:
    from hwloop.learn.receivers.training import Training
    from hwloop.scoring.scores import Score


@command("receiver", train)
def train_receiver(
    paths: Captures,
    model: Annotated[
        str, typer.Option("--model", metavar="hybrid|mlp|split-mlp|demapper", help="Which network.")
    ] = "hybrid",
    loss: Annotated[
        str, typer.Option("--loss", metavar="evm|mse", help="The loss. The demapper always uses cross-entropy.")
    ] = "evm",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The model file to write. Default: CAPTURE-MODEL.safetensors.")
    ] = None,
    points: Points = None,
    where: Where = None,
    seeds: Annotated[
        list[int] | None,
        typer.Option(
            "--seed",
            metavar="<int>",
            help="Decides the starting weights and the order. Repeat it for one model each. Default: 0.",
        ),
    ] = None,
    each_point: Annotated[bool, typer.Option("--each-point", help="Train one model for each chosen point.")] = False,
    epochs: Annotated[int | None, typer.Option("--epochs", help="Stop after this many epochs at most.")] = None,
    device: Annotated[
        str, typer.Option("--device", metavar="auto|cpu|cuda", help="auto takes CUDA if there is one.")
    ] = "auto",
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue an interrupted run, or one that --epochs ended.")
    ] = False,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train a receiver on captures, and compare it with the classical ones on held-out frames."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.executor import Executor
    from hwloop.studies.training import train_receivers

    several = each_point or len(seeds or []) > 1
    with progress_bar("models" if several else "epochs at most") as progress:
        trained = train_receivers(
            paths,
            out or paths[0].parent / f"{paths[0].stem}-{model.lower()}.safetensors",
            seeds=seeds or [0],
            each_point=each_point,
            points=points,
            where=parse_assignments(where or []),
            executor=Executor(jobs, scheduler),
            progress=progress,
            model=model,
            loss=loss,
            epochs=epochs,
            device=device,
            resume=resume,
            force=force,
        )
    if as_json:
        print_json(trained if several else trained.models[0])
    else:
        for training in trained.models:
            _print_training(training)


def fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise typer.BadParameter(f"{text} must be a number such as 0.5, or a fraction such as 2/3.") from None


@command("evaluate")
def evaluate(
    paths: Captures,
    receivers: Annotated[
        list[str] | None,
        typer.Option(
            "--receiver",
            metavar="NAME|MODEL|FILE.py:NAME",
            help="linear, id, tree, widely-linear, a model file or your own function. Repeatable. "
            "Default: the classical ones that suit the link.",
        ),
    ] = None,
    code_rate: Annotated[
        float | None,
        typer.Option(metavar="R", parser=fraction, help="Also decode, with the NR LDPC code of this rate: 0.5 or 2/3."),
    ] = None,
    code_length: Annotated[int, typer.Option(help="Bits in a codeword, rounded to whole symbols.")] = 1500,
    points: Points = None,
    where: Where = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Score receivers side by side, on the same held-out frames."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.executor import Executor
    from hwloop.studies import evaluation

    chosen, executor = parse_assignments(where or []), Executor(jobs, scheduler)
    with progress_bar("parts scored") as progress:
        found = evaluation.evaluate(
            paths,
            receivers,
            code_rate=code_rate,
            code_length=code_length,
            points=points,
            where=chosen,
            executor=executor,
            progress=progress,
        )
    if as_json:
        print_json(found)
    else:
        _print_scores(found.results)


def _print_training(training: "Training") -> None:
    kept = f"kept epoch {training.best_epoch} of {training.epochs}"
    typer.echo(f"{training.path}: {training.model}, from {training.symbols:,} symbols, {kept}")
    if training.results:
        typer.echo("On the test frames, which training did not see:")
        _print_scores(training.results)


def _print_scores(scores: Sequence["Score"]) -> None:
    for path in dict.fromkeys(score.path for score in scores):
        own = [score for score in scores if score.path == path]
        typer.echo(path + " (simulated)" * own[0].simulated)
        swept = [key for key, value in own[0].settings.items() if any(s.settings.get(key) != value for s in own)]
        cells = [_figures(score) for score in own]
        rows = [
            [str(score.point), *(str(score.settings.get(key, "-")) for key in swept), *figures.values()]
            for score, figures in zip(own, cells, strict=True)
        ]
        print_table(rows, ["Point", *swept, *cells[0]])
    if scores[0].code_rate is None:
        typer.echo("The net rate allows 7% for a hard-decision code, which needs a BER under 3.8e-3.")
    else:
        typer.echo(f"Coded BER, BLER and net rate are under the NR LDPC code of rate {scores[0].code_rate:.3g}.")
    print_coded_ebn0([score.settings for score in scores])
    if any(score.decides for score in scores):
        typer.echo("Compare by BER. A receiver that decides has no EVM.")
    elif any(score.receiver not in ("linear", "id", "widely-linear") for score in scores):
        typer.echo("Compare by BER. A network's EVM is not an SNR.")


def _figures(score: "Score") -> dict[str, str]:
    """By heading."""
    ber = interval = "-"
    if score.ber_ci is not None:
        low, high = score.ber_ci
        ber = format_ber(score.ber, high)
        interval = f"{low:.2e} to {high:.2e}" if low else f"0 to {high:.1e}"
    coded = {
        "Coded BER": format_ber(score.coded_ber, score.coded_ber_ci[1] if score.coded_ber_ci else None),
        "BLER": format_ber(score.bler, score.bler_ci[1] if score.bler_ci else None),
    }
    return {
        "Receiver": score.receiver,
        "BER": ber,
        "95% interval": interval,
        "Errors": f"{score.bit_errors:,}",
        **({} if score.code_rate is None else coded),
        "Net Mbit/s": format_number(score.rate_bps and score.rate_bps / 1e6, "{:.4g}"),
        "EVM dB": format_number(score.quotable_evm_db, "{:.1f}"),
        "BMI": format_number(score.bmi, "{:.3f}"),
        "Frames": f"{score.frames_scored:,}",
        "Lost": f"{score.frames_lost:,}",
        "Excluded": f"{score.frames_excluded:,}",
    }
