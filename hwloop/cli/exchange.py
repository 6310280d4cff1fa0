"""`hwloop generate`, `import` and `export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from hwloop.cli.app import BenchName, Force, FrameCount, Json, Points, Seed, Settings, Where, chosen_bench, command
from hwloop.cli.completion import complete_bench
from hwloop.cli.display import print_json, progress_bar
from hwloop.cli.summaries import print_summary, showing_failures
from hwloop.errors import InputError

Dtype = Annotated[
    str | None, typer.Option("--dtype", help="The type of raw samples: cf32, ci16, rf32, ... Default: from the suffix.")
]


@command("generate")
def generate(
    bench: BenchName,
    frames: FrameCount = None,
    seed: Seed = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="The file to write: raw samples, .sigmf-meta, .mat, .npy or .csv. Default: tx.cf32."
        ),
    ] = None,
    dtype: Dtype = None,
    settings: Settings = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a bench's waveform for other equipment to play."""
    from hwloop.exchange.generating import generate

    chosen = chosen_bench(bench, settings, frames=frames, seed=seed)
    with progress_bar("frames") as progress:
        made = generate(chosen, out or f"tx.{dtype or 'cf32'}", dtype=dtype, force=force, progress=progress)
    if as_json:
        print_json(made)
        return
    typer.echo(
        f"Wrote {made.path}: {made.frames:,} frames with seed {made.seed}, {made.samples:,} {made.dtype} samples, "
        f"{made.clipped_fraction:.3%} clipped.\nPlay it at {made.sample_rate_hz / 1e6:g} MS/s, then read the recording "
        f"with `hwloop import FILE --bench {made.bench_path}`."
    )


@command("import")
def import_(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="SigMF, raw samples, .npy, .npz, .mat, TDMS, a scope's CSV, or a capture."),
    ],
    bench: Annotated[
        str | None,
        typer.Option(
            metavar="BENCH",
            help="The bench that it was sent with. Without one, only samples are stored; a capture keeps its own.",
            autocompletion=complete_bench,
        ),
    ] = None,
    dtype: Dtype = None,
    rate: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="Its sample rate, such as 20e6. Default: the file's, or the bench's."),
    ] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="One of its channels, or two as I,Q.")] = None,
    sent: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The samples that were played. They are aligned with it as pairs."),
    ] = None,
    sent_rate: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="Their rate. Default: the file's, the bench's or the recording's."),
    ] = None,
    sent_dtype: Annotated[str | None, typer.Option(help="As --dtype, for --sent.")] = None,
    sent_channel: Annotated[str | None, typer.Option(metavar="NAME", help="As --channel, for --sent.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed that it was sent with. Default: run.seed.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The HDF5 file to write. Default: captures/FILE.h5.")
    ] = None,
    points: Points = None,
    where: Where = None,
    settings: Settings = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Turn a recording into a capture, or run sync on a capture again."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.exchange.importing import import_recording
    from hwloop.exchange.own_samples import read_samples

    if sent is None and (sent_dtype or sent_channel):
        raise InputError("--sent-dtype and --sent-channel say how to read your own samples. Give --sent too.")
    try:
        played = sent and read_samples(sent, dtype=sent_dtype, channel=sent_channel, rate_hz=sent_rate)
    except InputError as error:
        raise InputError(re.sub(r"--(?=(dtype|channel)\b)", "--sent-", str(error))) from None
    chosen = chosen_bench(bench, settings, seed=seed) if bench else None
    overrides = None if bench else parse_assignments(settings or []) | ({} if seed is None else {"run.seed": seed})
    out = out or Path("captures") / f"{file.stem}.h5"
    with showing_failures(as_json), progress_bar("samples") as progress:
        summary = import_recording(
            file,
            out,
            chosen,
            dtype=dtype,
            rate_hz=rate,
            channel=channel,
            sent=played,
            sent_rate_hz=sent_rate,
            overrides=overrides,
            points=points,
            where=parse_assignments(where or []),
            force=force,
            progress=progress,
        )
    print_summary(summary, as_json)
    summary.require_success()


@command("export")
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A capture or a model.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The file to write: .sigmf-meta, .sigmf, .mat, .npz or .csv.")
    ],
    points: Points = None,
    where: Where = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a capture or a model for other tools."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.exchange.exporting import export

    made = export(file, out, points=points, where=parse_assignments(where or []), force=force)
    if as_json:
        print_json(made)
    else:
        typer.echo(f"Wrote {' and '.join(made.paths)}: {made.contents}.")
