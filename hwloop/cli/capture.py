"""`hwloop capture` and `hwloop inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from hwloop.cli.app import Force, FrameCount, Json, Points, Seed, Settings, Where, chosen_bench, command
from hwloop.cli.completion import complete_bench, complete_key
from hwloop.cli.display import progress_bar
from hwloop.cli.summaries import print_summary, showing_failures
from hwloop.errors import InputError


@command("capture")
def capture(
    bench: Annotated[
        str | None,
        typer.Argument(
            metavar="BENCH",
            help="A TOML file, or a name from `hwloop init`. Default: sim-vlc.",
            autocompletion=complete_bench,
        ),
    ] = None,
    frames: FrameCount = None,
    seed: Seed = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The HDF5 file to write. Default: a new one in captures/.")
    ] = None,
    settings: Settings = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="Record at each of A,B,C or START:STOP:STEP. Repeat it for a grid; the last key changes fastest.",
            autocompletion=complete_key,
        ),
    ] = None,
    send: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Send these samples in place of frames. --frames counts repeats (10)."),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The rate to --send at. Default: the file's, or the bench's.")
    ] = None,
    normalise: Annotated[bool, typer.Option("--normalise", help="Scale the peak of --send to full scale.")] = False,
    dtype: Annotated[str | None, typer.Option(help="The type of raw samples to --send, such as cf32.")] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's channel to --send, or two as I,Q.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="If --out is an unfinished capture, finish it.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Send frames or your own samples through a bench, and record them to HDF5."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.bench.sweep import parse_sweeps
    from hwloop.run.capturing import default_capture_path, run_capture

    axes = parse_sweeps(sweep or [])
    if both := axes.keys() & parse_assignments(settings or []):
        raise InputError(f"{min(both)} is given to both --set and --sweep. Choose one.")
    for flag, value in (("frames", frames), ("seed", seed)):
        if value is not None and f"run.{flag}" in axes:
            raise InputError(f"run.{flag} is given to both --{flag} and --sweep. Choose one.")
    if resume and out is None:
        raise InputError("--resume needs --out, to know which capture to finish.")
    chosen = chosen_bench(bench, settings, frames=frames, seed=seed)
    out = out or default_capture_path(bench or "sim-vlc")
    sent = None
    if send is not None:
        from hwloop.exchange.own_samples import read_samples

        sent = read_samples(send, dtype=dtype, channel=channel, rate_hz=rate)
    elif dtype or channel:
        raise InputError("--dtype and --channel say how to read your own samples. Give --send too.")
    with showing_failures(as_json), progress_bar("repeats saved" if send else "frames saved") as progress:
        summary = run_capture(
            chosen,
            out,
            sweep=axes,
            send=sent,
            rate_hz=rate,
            normalise=normalise,
            resume=resume,
            force=force,
            progress=progress,
        )
    print_summary(summary, as_json)
    summary.require_success()


@command("inspect")
def inspect(
    path: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A capture file.")],
    points: Points = None,
    where: Where = None,
    as_json: Json = False,
) -> None:
    """Check a capture, and show what is in it."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.scoring.summary import inspect_capture

    print_summary(inspect_capture(path, points=points, where=parse_assignments(where or [])), as_json)
