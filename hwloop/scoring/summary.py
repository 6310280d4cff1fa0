"""What a capture holds, in figures."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.bench.sweep import LEVEL_KEYS
from hwloop.capture.paths import CapturePaths
from hwloop.capture.powers import Powers, burst_of_frames
from hwloop.capture.reader import Capture, NothingSaved, Point, open_capture
from hwloop.capture.schema import DEAD, DONE
from hwloop.capture.selection import PointChoice, chosen_points
from hwloop.errors import InputError, RunError
from hwloop.results import Result
from hwloop.scoring.intervals import ber_interval, error_free_bound, variance_between, variance_of_total
from hwloop.scoring.pair_figures import PairPowers, pair_figures

_CLIPPING_TO_MENTION = 1e-3
_DRIFT_TO_MENTION_DB = 0.3
_MEAN_TO_MENTION = 0.1
_CLOSING_S = 1.0
_FRAMES_LOOKED_AT = 32
_TOLERATED_LOSS = 0.01
_FRAMES_FOR_ONE_LOSS = 20
"""Among this many frames or more, one that is lost may be chance."""


@dataclass
class PointSummary(Result):
    """Figures cover the frames that arrived whole. None stands for what is unknown."""

    brief = ("point", "frames_found", "frames_lost", "snr_db", "evm_db", "ber", "ber_bound", "nmse_db", "problem")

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
    """Rms error over rms reference after one-tap equalisation, before any decision."""
    evm_db_by_subcarrier: list[float] | None = None
    receiver: str | None = None
    ber: float | None = None
    ber_bound: float | None = None
    """With no errors, the top of the 95% interval."""
    bit_errors: int | None = None
    bits: int | None = None
    symbols: int | None = None
    """The values that EVM was measured on."""
    pair_samples: int | None = None
    """The length of a pair, if the user's own samples were sent. The counts of frames are then of their repeats."""
    sent_rate_hz: float | None = None
    nmse_db: float | None = None
    """What each repeat's best complex gain leaves unexplained, over the received power."""
    level_dbfs: float | None = None
    """The received power."""
    aclr_db: float | None = None
    """The stronger adjacent channel over the main one, as received. None if the sample rate holds neither."""
    sent_aclr_db: float | None = None
    papr_db: float | None = None
    """Of what was sent."""
    received_papr_db: float | None = None
    problem: str | None = None
    """Why the point failed, if it did."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class Drift(Result):
    """The end of a sweep against its start, at the same setting."""

    evm_db: float | None
    gain_db: float
    significant: bool
    nmse_db: float | None = None
    """For pairs, in place of `evm_db`."""

    @property
    def error(self) -> tuple[str, float]:
        """The name of the measure of error, and its change in dB."""
        return ("NMSE", self.nmse_db or 0.0) if self.evm_db is None else ("EVM", self.evm_db)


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
    """In a sweep of a level (bias, drive, gain or backoff), the file's index of the best operating point."""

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
        summary.drift = _drift(points[0], summary.repeat, [capture.points[0], capture.repeat])
    if any(key in LEVEL_KEYS for key in summary.swept):
        summary.best_point = best_point(points)
    return summary


def best_point(points: list[PointSummary]) -> int | None:
    """The one with the lowest BER. Among those that have too few errors to tell from it, the one with the lowest EVM.

    Lost frames are in no BER, so a point that lost over 1% of them counts only if no other point lost fewer. Among
    pairs, it is the one with the lowest NMSE.
    """
    working = [point for point in points if point.status == DONE and not point.problem]
    scored = [point for point in working if point.bits or point.nmse_db is not None]
    if not scored:
        return None
    losses = list(map(_loss, scored))
    most_loss = max(_TOLERATED_LOSS, min(losses))
    kept = [point for point, loss in zip(scored, losses, strict=True) if loss <= most_loss]
    if kept[0].nmse_db is not None:
        return min((point.nmse_db, point.point) for point in kept)[1]
    least_top = min(ber_interval(np.array([point.bit_errors]), point.bits or 0)[1] for point in kept)
    return min((point.evm_db, point.point) for point in kept if (point.ber or 0) <= least_top)[1]


def _loss(point: PointSummary) -> float:
    lost = point.frames_lost or 0
    sent = point.frames_sent or 1
    return 0.0 if lost == 1 and sent >= _FRAMES_FOR_ONE_LOSS else lost / sent


def _drift(first: PointSummary, again: PointSummary, recorded: list[Point]) -> Drift | None:
    has_pairs = recorded[0].has_pairs
    before, after = (summary.nmse_db if has_pairs else summary.evm_db for summary in (first, again))
    if before is None or after is None or first.gain_db is None or again.gain_db is None:
        return None
    error_db = after - before
    gain_db = again.gain_db - first.gain_db
    # A power measured on n values scatters by at least 1 / sqrt(n), and far more if the link fades.
    least_variance = 2 / min(summary.symbols or summary.pair_samples or 1 for summary in (first, again))
    variances = np.maximum(sum(map(_relative_variances, recorded)), least_variance)
    significant = np.abs([error_db, gain_db]) > _DRIFT_TO_MENTION_DB + 4 * 4.34 * np.sqrt(variances)
    if has_pairs:
        return Drift(None, gain_db, bool(significant.any()), error_db)
    return Drift(error_db, gain_db, bool(significant.any()))


def _relative_variances(point: Point) -> Array:
    """Of its EVM and its gain, as powers, from how they vary within the point."""
    if point.has_pairs:
        pairs = PairPowers.of(point, point.sent)
        return np.array(
            [values.var() / (values.mean() ** 2 or 1) / len(values) for values in (pairs.error, pairs.gain)]
        )
    powers = Powers.of(point)
    bursts = burst_of_frames(point)[point.frame_ok]
    figures = powers.error.by_frame / powers.reference.by_frame, powers.gain.by_frame
    shares = [values / (values.sum() or 1) for values in figures]
    variances = np.array([variance_of_total(values, bursts) for values in shares])
    if len(np.unique(bursts)) > 2:  # A false alarm costs more here than a wide margin does.
        variances = np.maximum(variances, [variance_between(values, bursts) for values in shares])
    return variances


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
    if point.has_pairs:
        return _with_pairs(point, summary)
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


def _with_pairs(point: Point, summary: PointSummary) -> PointSummary:
    found, summary.pair_samples = point.rx_aligned.shape
    summary.sent_rate_hz = point.attributes["sent_rate_hz"]
    summary.waveform = f"your own {summary.pair_samples:,} samples at {point.attributes['sent_rate_hz'] / 1e6:g} MS/s"
    summary.frames_sent = point.attributes["frames_sent"]
    summary.frames_found = found
    summary.frames_lost = point.attributes["frames_sent"] - found
    bursts = point.bursts
    is_last_try = np.append(np.diff(bursts["first_frame"]) != 0, True)[: len(bursts)]
    summary.frames_damaged = int(bursts["frames"][is_last_try & (bursts["faults"] != b"")].sum())
    sent = point.sent
    if abs(sent.mean()) ** 2 > _MEAN_TO_MENTION * power(sent).mean():
        summary.warnings.append(
            "The sent samples have a large mean. A link that blocks DC loses it, and NMSE counts that as error."
        )
    return replace(summary, **pair_figures(point, sent)) if found else summary


def _measure(point: Point, summary: PointSummary) -> None:
    ok = point.frame_ok
    waveform = point.waveform
    powers = Powers.of(point)
    summary.cfo_hz = float(point.cfo_hz[ok].mean())
    summary.clock_ppm = float(point.clock_ppm[ok].mean())
    _check_band(point, powers.gain.by_carrier, summary)
    strength = powers.gain.by_carrier.mean() / ok.sum()
    summary.snr_db = float(decibels(strength / point.noise_variance[ok].mean(dtype=np.float64)))
    if point.stream is None:
        return
    summary.gain_db = float(decibels(strength)) + waveform.backoff_db
    summary.evm_db = powers.evm_db
    summary.evm_db_by_subcarrier = powers.evm_db_by_subcarrier.round(2).tolist()
    summary.bit_errors = int(point.bit_errors[ok].sum(dtype=np.int64))
    summary.symbols = int(ok.sum()) * waveform.symbols * waveform.carriers
    summary.bits = summary.symbols * waveform.bits_per_symbol
    summary.ber = summary.bit_errors / summary.bits
    if not summary.bit_errors:
        summary.ber_bound = error_free_bound(waveform, summary.bits)
    # EVM is no guide here: a few weak subcarriers or one deep fade take it past 0 dB.
    if summary.ber > 0.25 and _moves(point):
        summary.warnings.append(
            f"Fast fading: BER is {summary.ber:.2f} on a channel that moves within each frame. It may be too fast for "
            f"the pilots, so lower waveform.pilot_spacing. Otherwise check waveform.modulation ({waveform.modulation})."
        )
    elif summary.ber > 0.25 and np.median(powers.misfit) > 1 and summary.snr_db > 6:
        summary.problem = (
            f"Wrong reference: BER is {summary.ber:.2f} although the pilots are clean (SNR {summary.snr_db:.0f} dB), "
            f"so the payload sent is not the one expected. Check waveform.modulation ({waveform.modulation})."
        )


def _moves(point: Point) -> bool:
    """Whether sync followed a changing channel in most of the first frames."""
    if "channel_change" not in point.datasets:
        return False
    changes = point.column("channel_change")[:_FRAMES_LOOKED_AT]
    return bool((changes != 1).any(axis=(1, 2)).mean() > 0.5)


def _check_band(point: Point, gains: Array, summary: PointSummary) -> None:
    """Say so if many subcarriers are all but missing, and why."""
    waveform = point.waveform
    missing = np.count_nonzero(gains < gains.mean() / 100)
    if missing <= waveform.carriers / 10:
        return
    lost = f"{missing} of {waveform.carriers} subcarriers are over 20 dB below the mean"
    # An offset pushes part of the band out of the receiver's filter. A real signal has no carrier to be off.
    offset_hz = 0.0 if waveform.is_real else summary.cfo_hz or 0.0
    if abs(offset_hz) > waveform.bandwidth_hz / 4:
        summary.problem = f"Carrier offset out of range: at {offset_hz:+.4g} Hz, {lost}. Tune both ends alike."
    else:
        summary.warnings.append(f"Narrow link: {lost}. Lower waveform.bandwidth_hz, or check the filters.")
