"""`hwloop twin`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hwloop.cli.app import Force, Json, Points, Where, command, log
from hwloop.cli.display import format_ber, format_number, print_json, print_table

if TYPE_CHECKING:
    from hwloop.learn.twin.captures import TwinReport
    from hwloop.learn.twin.figures import Figures


@command("twin")
def twin(
    paths: Annotated[list[Path], typer.Argument(metavar="CAPTURE", help="Recordings of one bench at one bias.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The bench file to write.")] = Path("twin.toml"),
    points: Points = None,
    where: Where = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit a simulated bench to recordings, and say how far to trust it."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.learn.twin.captures import fit_captures

    report = fit_captures(paths, out, points=points, where=parse_assignments(where or []), force=force)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    for warning in report.warnings:
        log.warning(warning)


def _print_report(report: "TwinReport") -> None:
    source = "simulated recordings" if report.simulated else "recordings"
    typer.echo(f"Wrote {report.path} and {report.weights}: a simulated bench, fitted to {source}.\n")
    print_table(_figure_rows(report.figures))
    typer.echo()
    rows = [
        [
            f"{each.path}, point {each.point}" if side == "recorded" else "",
            side,
            format_number(summary.evm_db if summary.nmse_db is None else summary.nmse_db, "{:.2f} dB"),
            format_ber(summary.ber, summary.ber_bound),
            summary.receiver or "-",
            f"{summary.frames_lost} of {summary.frames_sent}",
        ]
        for each in report.points
        for side, summary in (("recorded", each.recorded), ("twin", each.twin))
    ]
    measures = dict.fromkeys("EVM" if each.recorded.nmse_db is None else "NMSE" for each in report.points)
    print_table(rows, ["", "", " or ".join(measures), "BER", "Receiver", "Frames lost"])


def _figure_rows(figures: "Figures") -> list[tuple[str, str]]:
    def image(irr_db: float | None) -> str:
        return "no image found" if irr_db is None else f"{irr_db:.1f} dB"

    def band(edges_hz: tuple[float, float]) -> str:
        return f"{edges_hz[0] / 1e6:.3g} to {edges_hz[1] / 1e6:.3g} MHz"

    whole = figures.passband_hz == figures.band_hz
    within = f"all of the {band(figures.band_hz)} sent" if whole else band(figures.passband_hz)
    compression = "none found"
    if figures.distortion_db is not None:
        compression = (
            f"{figures.compression_db:.2f} dB, and {figures.peak_compression_db:.1f} dB at the peaks; "
            f"distortion {figures.distortion_db:.1f} dB"
        )
    if figures.distortion_db is not None and figures.trough_db is not None:
        compression += f"; against the smallest amplitude sent, {-figures.trough_db:.1f} dB below the rms"
    phase_noise = []
    if figures.phase_noise_deg:
        corner_khz = figures.phase_noise_corner_hz / 1e3
        phase_noise.append(f"{figures.phase_noise_deg:.2f} degrees rms, with its corner at {corner_khz:.3g} kHz")
    if figures.linewidth_hz:
        phase_noise.append(f"linewidth {figures.linewidth_hz:.3g} Hz")
    return [
        ("Held-out NMSE", f"{figures.nmse_db:.1f} dB, with {figures.weights} weights"),
        ("Noise floor", f"{figures.noise_floor_db:.1f} dB"),
        ("SNR in the band", f"{figures.snr_db:.1f} dB, {'coloured' if figures.coloured_noise else 'white'} noise"),
        ("Bandwidth (3 dB)", f"{'at least ' * whole}{figures.bandwidth_hz / 1e6:.3g} MHz: {within}"),
        ("Ripple", f"{figures.ripple_db:.1f} dB"),
        ("Compression", compression),
        ("Largest peak seen", f"{figures.crest_db:.1f} dB above the rms"),
        ("IRR", f"TX {image(figures.tx_irr_db)}, RX {image(figures.rx_irr_db)}"),
        ("I/Q skew", f"Q is {1e9 * figures.skew_s:+.3g} ns later than I" if figures.skew_s else "none found"),
        ("DC", f"{figures.dc_dbc:.0f} dBc"),
        ("Offsets", f"carrier {figures.cfo_hz:.1f} Hz, clock {figures.clock_ppm:.2f} ppm"),
        ("Phase noise", ", and ".join(phase_noise) or "none found"),
    ]
