"""Scoring receivers against what was sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwloop.arrays import Array, decibels, one_blas_thread, power
from hwloop.capture.batches import Receiver, frame_batches
from hwloop.capture.intervals import ber_interval, least_cluster, variance_between, variance_of_total
from hwloop.capture.reader import Point
from hwloop.capture.splits import Source
from hwloop.phy.constellation import to_bits
from hwloop.phy.demap import bit_information
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.waveform import Waveform
from hwloop.results import Result

_LEAST_EVM = 1e-15
"""What float32 resolves. Soft symbols that are sure and right have no error at all."""


@dataclass
class Score(Result):
    """One receiver on one point. The figures are None if no frame was scored."""

    path: str
    point: int
    receiver: str
    simulated: bool
    settings: dict[str, Any]
    frames_scored: int
    frames_lost: int
    frames_excluded: int
    """Whole frames whose payload a model in the comparison has seen."""
    bits: int = 0
    bit_errors: int = 0
    ber: float | None = None
    ber_ci: tuple[float, float] | None = None
    """95%, allowing for clusters of errors and for a link that changes."""
    evm_db: float | None = None
    """Of the receiver's soft symbols."""
    evm_db_by_subcarrier: list[float] | None = None
    bmi: float | None = None
    """Bits per constellation symbol, from the LLRs as they are."""
    decides: bool = False
    """Whether the soft symbols lean on the receiver's own decisions. Their `evm_db` then only mirrors the BER."""

    @property
    def quotable_evm_db(self) -> float | None:
        """What tables and figures show."""
        return None if self.decides else self.evm_db

    def __post_init__(self) -> None:
        self.symbols: Array = np.empty(0, np.complex64)
        """The first soft symbols, as many as were asked for."""


@dataclass(frozen=True)
class Tally:
    """One receiver's sums over some frames."""

    frame_errors: Array
    frame_error_power: Array
    symbol_squares: float
    """The sum over symbols of their bit errors, squared."""
    error_power: Array
    sent_power: Array
    information: float
    symbols: Array

    @classmethod
    def of(cls, found: Detection, labels: Array, points: Array, keep: int) -> "Tally":
        errors, sent = np.bitwise_count(found.labels ^ labels).sum(axis=2, dtype=np.int64), points.take(labels)
        error_power = power(found.symbols - sent).sum(axis=1)
        return cls(
            frame_errors=errors.sum(axis=1),
            frame_error_power=error_power.sum(axis=1),
            symbol_squares=float((errors**2).sum()),
            error_power=error_power.sum(axis=0, dtype=np.float64),
            sent_power=power(sent).sum(axis=1).sum(axis=0, dtype=np.float64),
            information=bit_information(found.llrs, to_bits(labels, found.llrs.shape[-1])),
            symbols=found.symbols.reshape(-1)[:keep].copy(),
        )

    @classmethod
    def joined(cls, parts: Sequence["Tally"], keep: int) -> "Tally":
        return cls(
            np.concatenate([part.frame_errors for part in parts]),
            np.concatenate([part.frame_error_power for part in parts]),
            sum(part.symbol_squares for part in parts),
            np.sum([part.error_power for part in parts], axis=0),
            np.sum([part.sent_power for part in parts], axis=0),
            sum(part.information for part in parts),
            np.concatenate([part.symbols for part in parts])[:keep],
        )


def decides(kind: str, waveform: Waveform) -> bool:
    """Whether a classical receiver of that name, or a model of that kind, pulls its soft symbols onto the points."""
    if kind in ("id", "widely-linear"):
        return waveform.alpha < 1
    return kind in ("tree", "hybrid", "demapper", "mapper")


def tally(point: Point, rows: Array, receivers: Sequence[Receiver], keep: int = 0) -> list[Tally]:
    """Every receiver on the same `rows`, of which there must be some. The true labels stay here."""
    totals: list[Tally] = []
    with one_blas_thread():
        for batch, labels in frame_batches(point, rows):
            parts = [Tally.of(receiver(batch), labels, batch.layout.constellation, keep) for receiver in receivers]
            totals = [Tally.joined(pair, keep) for pair in zip(totals, parts, strict=True)] if totals else parts
    return totals


def score(source: Source, receiver: str, kind: str, sums: Tally | None, excluded: int) -> Score:
    """`kind` is a model's, or again the name of a classical receiver."""
    frames, waveform = len(source.rows), source.waveform
    result = Score(
        source.name,
        source.point,
        receiver,
        source.simulated,
        source.settings,
        frames,
        source.frames_lost,
        excluded,
        decides=decides(kind, waveform),
    )
    if sums is None:
        return result
    values = frames * waveform.symbols * waveform.carriers
    result.bits, result.bit_errors = values * waveform.bits_per_symbol, int(sums.frame_errors.sum())
    result.ber, result.bmi, result.symbols = result.bit_errors / result.bits, sums.information / values, sums.symbols
    within_symbols = sums.symbol_squares - result.bit_errors**2 / (frames * waveform.symbols)
    # A looping AWG repeats its payloads, and distortion then repeats their errors.
    payloads = np.unique(source.numbers, return_inverse=True)[1]
    between_payloads = variance_between(sums.frame_errors, payloads)
    over_time = variance_of_total(sums.frame_errors, source.bursts, [sums.frame_error_power])
    variance = max(within_symbols, between_payloads, over_time)
    result.ber_ci = ber_interval(sums.frame_errors, result.bits, variance, least_cluster(waveform))
    result.evm_db = float(decibels(sums.error_power.sum() / sums.sent_power.sum() + _LEAST_EVM))
    result.evm_db_by_subcarrier = decibels(sums.error_power / sums.sent_power + _LEAST_EVM).round(2).tolist()
    return result
