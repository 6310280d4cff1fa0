"""Printing a capture's summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from hwloop.cli.display import format_ber, format_number, print_coded_ebn0, print_json, print_table

if TYPE_CHECKING:
    from hwloop.scoring.summary import PointSummary, Summary

_LEVELS_THAT_NOISE_FOLLOWS = "waveform.backoff_db", "channel.gain_db", "radio.rx_gain_db"


@contextmanager
def showing_failures(as_json: bool) -> Iterator[None]:
    """A run whose link failed still has a summary to print."""
    from hwloop.scoring.summary import LinkError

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
        measure, error_db = drift.error
        change = (
            f"point 0, measured again, moved by {error_db:+z.2f} dB in {measure} and {drift.gain_db:+z.2f} dB in gain"
        )
        caution = " Smaller differences between points may be drift too."
        chance = ", which the link's own scatter explains" if max(abs(error_db), abs(drift.gain_db)) > 1 else ""
        typer.echo(f"Drift: {change}.{caution}" if drift.significant else f"No drift: {change}{chance}.")
    if summary.best_point is not None and len(summary.points) > 1:
        best = next(point for point in summary.points if point.point == summary.best_point)
        if best.nmse_db is None:
            figures = f"BER {format_ber(best.ber, best.ber_bound)} and EVM {best.evm_db:.1f} dB"
        else:
            figures = f"NMSE {best.nmse_db:.1f} dB"
        typer.echo(f"Best operating point: {best.point} ({_place(summary, best)}), with {figures}.")
        held = [key for key in summary.swept if key in _LEVELS_THAT_NOISE_FOLLOWS]
        if held and "channel.ebn0_db" in best.settings:
            typer.echo(
                f"channel.ebn0_db holds the SNR at every {' and '.join(held)}, so this is the best for that Eb/N0."
            )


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
        yield "Repeats" if point.pair_samples else "Frames", f"{point.frames_found:,} found{sent}{damaged}"
    if point.faults:
        yield "Faults", ", ".join(_faults(point))
    if point.tx_clipped_fraction or point.rx_clipped_fraction:
        yield "Clipped", f"{point.tx_clipped_fraction or 0:.3%} sent, {point.rx_clipped_fraction:.3%} received"
    if point.cfo_hz is not None:
        yield "Offsets", f"carrier {point.cfo_hz:+z,.1f} Hz, clock {point.clock_ppm:+z.1f} ppm"
    if point.nmse_db is not None:
        yield from _pair_details(point)
    if point.snr_db is not None:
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


def _pair_details(point: "PointSummary") -> Iterator[tuple[str, str]]:
    yield "Level", f"{point.level_dbfs:.1f} dBFS received, a gain of {point.gain_db:z.1f} dB"
    yield "NMSE", f"{point.nmse_db:.1f} dB, after the best complex gain"
    if point.aclr_db is None:
        yield "ACLR", "not measured: the sample rate holds no adjacent channel"
    else:
        yield "ACLR", f"{point.aclr_db:.1f} dB received, {format_number(point.sent_aclr_db, '{:.1f} dB')} sent"
    yield "PAPR", f"{point.papr_db:.1f} dB sent, {point.received_papr_db:.1f} dB received"


def _faults(point: "PointSummary") -> list[str]:
    return [f"{name} in {count} of the bursts" for name, count in point.faults.items()]


def _figures(point: "PointSummary") -> dict[str, str]:
    """A point's cells in the table of a sweep, by heading."""
    cells = {
        "Repeats" if point.pair_samples else "Frames": format_number(point.frames_found, "{:,}"),
        "Lost": format_number(point.frames_lost, "{:,}"),
    }
    if point.pair_samples:
        levels = {"Level dBFS": point.level_dbfs, "NMSE dB": point.nmse_db, "ACLR dB": point.aclr_db}
        return cells | {heading: format_number(value, "{:.1f}") for heading, value in levels.items()}
    return cells | {
        "SNR dB": format_number(point.snr_db, "{:.1f}"),
        "EVM dB": format_number(point.evm_db, "{:.1f}"),
        "BER": format_ber(point.ber, point.ber_bound),
        "Receiver": point.receiver or "-",
    }


def _print_points(summary: "Summary") -> None:
    rows = [
        [
            str(point.point),
            *(str(point.settings.get(key, "-")) for key in summary.swept),
            *_figures(point).values(),
            ", ".join([point.status] * (point.status != "done") + _faults(point)),
        ]
        for point in summary.points
    ]
    print_table(rows, ["Point", *summary.swept, *_figures(summary.points[0]), ""])
