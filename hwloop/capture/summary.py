"""What a capture holds, in figures."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import decibels, power
from hwloop.bench.sweep import OPERATING_KEYS
from hwloop.capture.intervals import error_free_bound
from hwloop.capture.reader import Capture, NothingSaved, Point, open_capture
from hwloop.capture.schema import DEAD, DONE, CapturePaths
from hwloop.capture.selection import PointChoice, chosen_points
from hwloop.errors import InputError, RunError
from hwloop.results import Result

_BATCH_VALUES = 2**18
_CLIPPING_TO_MENTION = 1e-3
_DRIFT_TO_MENTION_DB = 0.3
_CLOSING_S = 1.0


@dataclass
class PointSummary(Result):
    """Figures cover the frames that arrived whole. None stands for what is unknown."""

    point: int
    """Its index in the file."""
    settings: dict[str, Any]
    status: str
    samples: int
    sample_rate_hz: float
    faults: dict[str, int]
    """How many bursts had each kind."""
    rx_clipped_fraction: float
    tx_clipped_fraction: float | None = None
    waveform: str | None = None
    frames_sent: int | None = None
    frames_found: int | None = None
    frames_lost: int | None = None
    frames_damaged: int | None = None
    """Found, but with a gap or from a burst with a fault. They count as lost."""
    cfo_hz: float | None = None
    clock_ppm: float | None = None
    snr_db: float | None = None
    """Es/N0 on the known symbols."""
    gain_db: float | None = None
    """Received level over sent level, both against full scale."""
    evm_db: float | None = None
    evm_db_by_subcarrier: list[float] | None = None
    receiver: str | None = None
    ber: float | None = None
    ber_bound: float | None = None
    """With no errors, the top of the 95% interval."""
    bit_errors: int | None = None
    bits: int | None = None
    symbols: int | None = None
    """The values that EVM was measured on."""
    problem: str | None = None
    """Why the point failed, if it did."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class Drift(Result):
    """The end of a sweep against its start, at the same setting."""

    evm_db: float
    gain_db: float
    significant: bool


@dataclass
class Summary(Result):
    path: str
    complete: bool
    simulated: bool
    format_version: int
    swept: list[str]
    points: list[PointSummary]
    repeat: PointSummary | None = None
    """A sweep's first point, measured again at the end."""
    drift: Drift | None = None
    best_point: int | None = None
    """In a sweep of bias or drive, the file's index of the best operating point."""

    def require_success(self) -> None:
        """Raise `LinkError` if any point failed."""
        failed = [(point.point, point.problem) for point in self.points if point.problem]
        if not failed and self.repeat is not None and self.repeat.problem:
            raise LinkError(f"The first point failed when it was measured again. {self.repeat.problem}", self)
        if failed:
            index, problem = failed[0]
            if len(self.points) > 1:
                problem = f"{len(failed)} of {len(self.points)} points failed, first point {index}. {problem}"
            raise LinkError(problem, self)


class LinkError(RunError):
    """A recording gave no usable frames. `summary` has its figures."""

    def __init__(self, message: str, summary: Summary | None = None) -> None:
        super().__init__(message)
        self.summary = summary


def inspect_capture(path: str | Path, points: PointChoice = None, where: Mapping[str, Any] | None = None) -> Summary:
    """Check every dataset's checksums, and summarise the capture. `points` and `where` limit both to some points."""
    running = CapturePaths.of(path).journal.exists()
    try:
        with open_capture(path) as capture:
            chosen = chosen_points(capture, points, where)
            capture.verify(chosen)
            return summarise(capture, chosen)
    except InputError as error:
        if running and not isinstance(error, NothingSaved) and _has_finished(path):
            return inspect_capture(CapturePaths.of(path).target, points, where)
        raise


def _has_finished(path: str | Path) -> bool:
    """A run that closes while it is being read moves pages, and then the file, from under the reader."""
    time.sleep(_CLOSING_S)
    return not CapturePaths.of(path).journal.exists()


def summarise(capture: Capture, chosen: list[Point] | None = None) -> Summary:
    points = [summarise_point(point) for point in chosen or capture.points]
    version = capture.attributes["format_version"]
    summary = Summary(str(capture.path), capture.complete, capture.simulated, version, capture.swept, points)
    if capture.repeat is not None and chosen is None:
        summary.repeat = summarise_point(capture.repeat)
        summary.drift = _drift(points[0], summary.repeat)
    if any(key in OPERATING_KEYS for key in summary.swept):
        summary.best_point = best_point(points)
    return summary


def best_point(points: list[PointSummary]) -> int | None:
    """The one with the lowest EVM among those that lost at most 1% of their frames."""
    candidates = [
        (point.evm_db, point.point)
        for point in points
        if point.evm_db is not None and point.status == DONE and not point.problem
        if 100 * (point.frames_lost or 0) <= (point.frames_sent or 0)
    ]
    return min(candidates)[1] if candidates else None


def _drift(first: PointSummary, again: PointSummary) -> Drift | None:
    if first.evm_db is None or again.evm_db is None or first.gain_db is None or again.gain_db is None:
        return None
    # A power measured on n values scatters by 4.34 / sqrt(n) dB, and two measurements are compared.
    values = min(first.symbols or 1, again.symbols or 1)
    chance_db = 4 * 4.34 * (2 / values) ** 0.5
    evm_db, gain_db = again.evm_db - first.evm_db, again.gain_db - first.gain_db
    return Drift(evm_db, gain_db, max(abs(evm_db), abs(gain_db)) > _DRIFT_TO_MENTION_DB + chance_db)


def summarise_point(point: Point) -> PointSummary:
    bursts, samples = point.bursts, len(point.rx_samples)
    faults = Counter(fault for listed in bursts["faults"] for fault in listed.decode().split(",") if fault)
    clipped = float(bursts["rx_clipped"].sum() / max(samples, 1))
    summary = PointSummary(
        point.index, point.settings, point.status, samples, point.sample_rate_hz, dict(faults), clipped
    )
    if clipped > _CLIPPING_TO_MENTION:
        summary.warnings.append(f"Clipping: {clipped:.1%} of the received samples are at full scale. Lower the gain.")
    if point.status == DEAD:
        summary.problem = point.attributes["problem"]
    if "frame_ok" not in point.datasets:
        return summary

    ok, waveform = point.frame_ok, point.waveform
    summary.waveform = waveform.describe()
    summary.frames_found, summary.frames_damaged = int(ok.sum()), int((~ok).sum())
    if point.stream is not None:
        summary.frames_sent, summary.receiver = point.attributes["frames_sent"], point.attributes["receiver"]
        summary.frames_lost = point.attributes["frames_sent"] - summary.frames_found
    if sent := bursts["frames"].sum() * point.layout.length:
        summary.tx_clipped_fraction = float(bursts["tx_clipped"].sum() / sent)
    if ok.any():
        _measure(point, summary)
    return summary


def _measure(point: Point, summary: PointSummary) -> None:
    ok, waveform = point.frame_ok, point.waveform
    step = max(1, _BATCH_VALUES // waveform.carriers)

    def total(name: str) -> Any:
        column = point.column(name)
        batches = (column[first : first + step][ok[first : first + step]] for first in range(0, len(ok), step))
        return sum((power(rows) if name == "channel" else rows).sum(axis=0, dtype=np.float64) for rows in batches)

    summary.cfo_hz, summary.clock_ppm = float(total("cfo_hz") / ok.sum()), float(total("clock_ppm") / ok.sum())
    by_carrier = total("channel")
    strength = by_carrier.mean()
    if (missing := np.count_nonzero(by_carrier < strength / 100)) > waveform.carriers / 10:
        lost = f"{missing} of {waveform.carriers} subcarriers are over 20 dB below the mean"
        if abs(summary.cfo_hz) > waveform.bandwidth_hz / 4:
            summary.problem = f"Carrier offset out of range: at {summary.cfo_hz:+.4g} Hz, {lost}. Tune both ends alike."
        else:
            summary.warnings.append(f"Narrow link: {lost}. Lower waveform.bandwidth_hz, or check the filters.")
    summary.snr_db = float(decibels(strength / total("noise_variance")))
    if point.stream is None:
        return
    summary.gain_db = float(decibels(strength / ok.sum())) + waveform.backoff_db
    error, signal = total("error_power"), total("signal_power")
    summary.evm_db = float(decibels(error.sum() / signal.sum()))
    summary.evm_db_by_subcarrier = decibels(error / signal).round(2).tolist()
    summary.bit_errors = int(total("bit_errors"))
    summary.symbols = int(ok.sum()) * waveform.symbols * waveform.carriers
    summary.bits = summary.symbols * waveform.bits_per_symbol
    summary.ber = summary.bit_errors / summary.bits
    if not summary.bit_errors:
        summary.ber_bound = error_free_bound(waveform, summary.bits)
    if summary.ber > 0.25 and summary.evm_db > 0 and summary.snr_db > 6:
        summary.problem = (
            f"Wrong reference: BER is {summary.ber:.2f} although the pilots are clean (SNR {summary.snr_db:.0f} dB), "
            f"so the payload sent is not the one expected. Check waveform.modulation ({waveform.modulation})."
        )
