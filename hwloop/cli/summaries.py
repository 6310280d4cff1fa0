"""Printing a capture's summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from hwloop.cli.display import format_ber, format_number, print_coded_ebn0, print_json, print_table

if TYPE_CHECKING:
    from hwloop.capture.summary import PointSummary, Summary


@contextmanager
def showing_failures(as_json: bool) -> Iterator[None]:
    """A run whose link failed still has a summary to print."""
    from hwloop.capture.summary import LinkError

    try:
        yield
    except LinkError as error:
        if error.summary is not None:
            print_summary(error.summary, as_json)
        raise


def print_summary(summary: "Summary", as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    marks = ["simulated"] * summary.simulated + ["incomplete"] * (not summary.complete)
    typer.echo(summary.path + (f" ({', '.join(marks)})" if marks else ""))
    if len(summary.points) == 1:
        (only,) = summary.points
        place = [("Point", f"{only.point} ({_place(summary, only)})")] if summary.swept else []
        print_table([*place, *_details(only)])
    elif summary.points:
        _print_points(summary)
    for point in summary.points:
        for remark in filter(None, [point.problem, *point.warnings]):
            typer.echo(f"Point {point.point}: {remark}" if len(summary.points) > 1 else remark)
    print_coded_ebn0([point.settings for point in summary.points if point.bits])
    if drift := summary.drift:
        change = (
            f"point 0, measured again, moved by {drift.evm_db:+z.2f} dB in EVM and {drift.gain_db:+z.2f} dB in gain"
        )
        caution = " Smaller differences between points may be drift too."
        chance = ", which the link's own scatter explains" if max(abs(drift.evm_db), abs(drift.gain_db)) > 1 else ""
        typer.echo(f"Drift: {change}.{caution}" if drift.significant else f"No drift: {change}{chance}.")
    if summary.best_point is not None and len(summary.points) > 1:
        best = next(point for point in summary.points if point.point == summary.best_point)
        figures = f"BER {format_ber(best.ber, best.ber_bound)} and EVM {best.evm_db:.1f} dB"
        typer.echo(f"Best operating point: {best.point} ({_place(summary, best)}), with {figures}.")
        if "waveform.backoff_db" in summary.swept and "channel.ebn0_db" in best.settings:
            typer.echo("channel.ebn0_db holds the SNR at every backoff, so this is the best for that Eb/N0.")


def _place(summary: "Summary", point: "PointSummary") -> str:
    return ", ".join(f"{key} = {point.settings.get(key)}" for key in summary.swept)


def _details(point: "PointSummary") -> Iterator[tuple[str, str]]:
    if point.waveform:
        yield "Waveform", point.waveform
    if "run.seed" in point.settings:
        yield "Seed", str(point.settings["run.seed"])
    seconds = point.samples / point.sample_rate_hz
    yield "Samples", f"{point.samples:,} at {point.sample_rate_hz / 1e6:g} MS/s ({seconds:.3g} s)"
    if point.frames_found is not None:
        sent = "" if point.frames_sent is None else f" of {point.frames_sent:,} sent, {point.frames_lost:,} lost"
        damaged = f" ({point.frames_damaged:,} with a gap or a fault)" if point.frames_damaged else ""
        yield "Frames", f"{point.frames_found:,} found{sent}{damaged}"
    if point.faults:
        yield "Faults", ", ".join(_faults(point))
    if point.tx_clipped_fraction or point.rx_clipped_fraction:
        yield "Clipped", f"{point.tx_clipped_fraction or 0:.3%} sent, {point.rx_clipped_fraction:.3%} received"
    if point.snr_db is not None:
        yield "Offsets", f"carrier {point.cfo_hz:+z,.1f} Hz, clock {point.clock_ppm:+z.1f} ppm"
        yield "SNR", f"{point.snr_db:.1f} dB (Es/N0)"
    if by_subcarrier := point.evm_db_by_subcarrier:
        worst = max(by_subcarrier)
        spread = f"; by subcarrier {min(by_subcarrier):.1f} to {worst:.1f}, worst at {by_subcarrier.index(worst)}"
        yield "EVM", f"{point.evm_db:.1f} dB{spread * (len(by_subcarrier) > 1)}"
        counts = f"{point.bit_errors:,} error{'s' * (point.bit_errors != 1)} in {point.bits:,} bits"
        yield "BER", f"{format_ber(point.ber, point.ber_bound)} ({counts}, {point.receiver} receiver)"
    for key, value in point.settings.items():
        if key.startswith("notes."):
            yield key, str(value)


def _faults(point: "PointSummary") -> list[str]:
    return [f"{name} in {count} of the bursts" for name, count in point.faults.items()]


def _print_points(summary: "Summary") -> None:
    rows = [
        [
            str(point.point),
            *(str(point.settings.get(key, "-")) for key in summary.swept),
            format_number(point.frames_found, "{:,}"),
            format_number(point.frames_lost, "{:,}"),
            format_number(point.snr_db, "{:.1f}"),
            format_number(point.evm_db, "{:.1f}"),
            format_ber(point.ber, point.ber_bound),
            point.receiver or "-",
            ", ".join([point.status] * (point.status != "done") + _faults(point)),
        ]
        for point in summary.points
    ]
    print_table(rows, ["Point", *summary.swept, "Frames", "Lost", "SNR dB", "EVM dB", "BER", "Receiver", ""])
