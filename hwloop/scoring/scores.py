"""Scoring receivers against what was sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hwloop.arrays import Array, decibels, one_blas_thread, power
from hwloop.capture.batches import frame_batches
from hwloop.capture.reader import Point
from hwloop.capture.splits import Source
from hwloop.errors import InputError
from hwloop.modelfile import ModelFile
from hwloop.phy.constellation import to_bits
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.ldpc import NrLdpc
from hwloop.phy.llrs import bit_information
from hwloop.results import Result
from hwloop.scoring.decoding import HARD_DECISION_LIMIT, HARD_DECISION_OVERHEAD, Blocks, LateDecoder, frame_seconds
from hwloop.scoring.intervals import ber_interval, least_cluster, variance_between, variance_of_total
from hwloop.scoring.receivers import Decided, NamedReceiver, noting_models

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
    rate_bps: float | None = None
    """Net, over the time of the frames scored and their share of the lost ones. With no code, it is the rate after
    the overhead of a hard-decision code, and None unless that code would correct the errors."""
    code_rate: float | None = None
    """This and the fields below are None with no code."""
    coded_ber: float | None = None
    coded_ber_ci: tuple[float, float] | None = None
    bler: float | None = None
    bler_ci: tuple[float, float] | None = None
    blocks: int | None = None
    information_bits: int | None = None
    """In the blocks that decoded."""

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
    decided: bool
    blocks: Blocks

    @classmethod
    def of(cls, found: Detection, labels: Array, bits: Array, points: Array, keep: int) -> "Tally":
        errors, sent = np.bitwise_count(found.labels ^ labels).sum(axis=2, dtype=np.int64), points.take(labels)
        error_power = power(found.symbols - sent).sum(axis=1)
        return cls(
            frame_errors=errors.sum(axis=1),
            frame_error_power=error_power.sum(axis=1),
            symbol_squares=float((errors**2).sum()),
            error_power=error_power.sum(axis=0, dtype=np.float64),
            sent_power=power(sent).sum(axis=1).sum(axis=0, dtype=np.float64),
            information=bit_information(found.llrs, bits),
            symbols=found.symbols.reshape(-1)[:keep].copy(),
            decided=isinstance(found, Decided),
            blocks=Blocks.joined([]),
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
            any(part.decided for part in parts),
            Blocks.joined([part.blocks for part in parts]),
        )


def tally(
    point: Point, source: Source, receivers: Sequence[NamedReceiver], keep: int = 0, code: NrLdpc | None = None
) -> list[Tally]:
    """Every receiver on the source's frames, of which there must be some. The true labels stay here."""
    parts: list[list[Tally]] = [[] for _ in receivers]
    decoders = [LateDecoder(code, [source.point, source.rows[0]]) for _ in receivers] if code else []
    samples = any(receiver.needs_samples for receiver in receivers)
    done = 0
    with one_blas_thread(), noting_models() as models:
        for batch, labels in frame_batches(point, source.rows, samples=samples):
            bits = to_bits(labels, source.waveform.bits_per_symbol)
            for place, receiver in enumerate(receivers):
                found = receiver(batch)
                parts[place].append(Tally.of(found, labels, bits, batch.layout.constellation, keep))
                if decoders:
                    decoders[place].add(found.llrs, bits, source.bursts[done : done + len(labels)])
            _require_held_out(models, source, source.numbers[done : done + len(labels)])
            done += len(labels)
    totals = [Tally.joined(own, keep) for own in parts]
    if not decoders:
        return totals
    return [replace(total, blocks=decoder.blocks) for total, decoder in zip(totals, decoders, strict=True)]


def _require_held_out(models: Mapping[str, ModelFile], source: Source, numbers: Array) -> None:
    for name, model in models.items():
        if model.seen.holds(source.stream, numbers).any():
            raise InputError(
                f"A receiver calls the model {name}, which was trained on frames of {source.name}. List that model as "
                "one more receiver, so that they are left out, or record a capture with another seed."
            )


def score(
    source: Source, receiver: NamedReceiver, sums: Tally | None, excluded: int, whole: int, code: NrLdpc | None = None
) -> Score:
    """`whole` counts the point's whole frames, whether they were scored or not."""
    frames, waveform = len(source.rows), source.waveform
    result = Score(
        source.name,
        source.point,
        receiver.name,
        source.simulated,
        source.settings,
        frames,
        source.frames_lost,
        excluded,
        decides=receiver.decides(waveform) or (sums is not None and sums.decided),
        code_rate=code.k / code.n if code else None,
    )
    if sums is None:
        if code and source.frames_lost and not whole:
            result.information_bits = 0
            result.rate_bps = 0.0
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
    seconds = frames * (1 + source.frames_lost / whole) * frame_seconds(waveform)
    if code:
        _add_coded(result, sums.blocks, code, seconds)
    elif result.ber < HARD_DECISION_LIMIT:
        result.rate_bps = result.bits / (1 + HARD_DECISION_OVERHEAD) / seconds
    return result


def _add_coded(result: Score, blocks: Blocks, code: NrLdpc, seconds: float) -> None:
    result.blocks = len(blocks)
    if not blocks:
        return
    result.coded_ber = int(blocks.wrong.sum()) / (len(blocks) * code.k)
    result.coded_ber_ci = blocks.bit_interval(code.k)
    result.bler = blocks.failed / len(blocks)
    result.bler_ci = blocks.block_interval()
    result.information_bits = (len(blocks) - blocks.failed) * code.k
    result.rate_bps = result.information_bits / seconds
