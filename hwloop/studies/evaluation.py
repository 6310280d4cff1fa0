"""Receivers side by side, on the same held-out frames."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hwloop.capture.selection import PointChoice
from hwloop.capture.splits import FrameSet, Paths, Source
from hwloop.errors import InputError, RunError
from hwloop.executor import Executor
from hwloop.inputs import takes_paths
from hwloop.modelfile import ModelFile
from hwloop.phy.layout import frame_layout
from hwloop.phy.ldpc import NrLdpc
from hwloop.phy.waveform import waveform_differences
from hwloop.results import Progress, Result
from hwloop.scoring.baselines import baselines, shows_image
from hwloop.scoring.decoding import CODE_LENGTH, nr_code
from hwloop.scoring.receivers import CLASSICAL, WIDELY_LINEAR, NamedReceiver
from hwloop.scoring.scores import Score, Tally, score, tally
from hwloop.studies.receivers import Choices, load_receivers

log = logging.getLogger("hwloop")

_PIECE_VALUES = 2**22
"""A point is scored in pieces of this size, however the work is spread, so the numbers do not depend on that."""
_MOST_TASKS = 64
_INVERTED_BER = 0.6


@dataclass
class Evaluation(Result):
    results: list[Score]
    """By file, then point, then receiver, each in the order asked."""


@takes_paths()
def evaluate(
    paths: Paths,
    receivers: Choices = None,
    *,
    code_rate: float | None = None,
    code_length: int = CODE_LENGTH,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    keep_symbols: int = 0,
) -> Evaluation:
    """Score `receivers` on each chosen point: by default, `linear` and the classical ones that do better there.

    A receiver is whatever `load_receiver` takes, such as your own function. With `code_rate`, each one's LLRs also go
    through the NR LDPC code of that rate and about `code_length` bits.

    A frame whose payload any of the models has seen is left out for all. Each score keeps `keep_symbols` soft symbols.
    """
    frames = FrameSet.of(paths, points, where, pool=True)
    candidates = load_receivers(receivers) or load_receivers(baselines(frames))
    codes = {}
    for source in {source.waveform: source for source in reversed(frames.sources)}.values():
        for candidate in candidates:  # Refuse now, not after some points are scored.
            _require_suits(candidate, source)
        if code_rate is not None:
            bits = source.waveform.bits_per_symbol
            codes[bits] = nr_code(bits, code_rate, code_length)
    models = [candidate.model for candidate in candidates if candidate.model is not None]
    sources = _held_out(frames.sources, models)
    names = {candidate.name for candidate in candidates}
    if names - {*CLASSICAL} and WIDELY_LINEAR not in names and shows_image(frames):
        log.info(f"The pilots show I/Q imbalance. For the strongest baseline, add --receiver {WIDELY_LINEAR}.")

    pieces = [piece for source in sources for piece in _pieces(source)]
    step = -(-len(pieces) // _MOST_TASKS)
    tasks = [FrameSet(tuple(pieces[first : first + step])) for first in range(0, len(pieces), step)]
    outcomes = (executor or Executor()).map(partial(_tally_pieces, candidates, keep_symbols, codes), tasks, progress)

    results, by_piece = [], chain(*outcomes)
    for whole, source in zip(frames.sources, sources, strict=True):
        parts = [next(by_piece) for _ in _pieces(source)]
        code = codes.get(source.waveform.bits_per_symbol)
        excluded = len(whole.rows) - len(source.rows)
        for place, candidate in enumerate(candidates):
            sums = Tally.joined([tallies[place] for tallies in parts], keep_symbols) if parts else None
            results.append(score(source, candidate, sums, excluded, len(whole.rows), code))
    _warn_of_slips(results)
    return Evaluation(results)


def _require_suits(receiver: NamedReceiver, source: Source) -> None:
    model = receiver.model
    trained_for = None if model is None or model.kind == "mapper" else model.waveform
    if trained_for is not None and (differences := waveform_differences(trained_for, source.waveform)):
        raise InputError(
            f"{receiver.name} was trained for another waveform than point {source.point} of {source.name}: the "
            f"model's {differences}. Train one for this waveform, or choose with --points or --where."
        )
    receiver.require_suits(frame_layout(source.waveform))


def _warn_of_slips(results: list[Score]) -> None:
    for name in dict.fromkeys(result.receiver for result in results if (result.ber or 0) > _INVERTED_BER):
        log.warning(f"The receiver {name} gets most bits wrong. Check its signs: an LLR above 0 means bit 1.")
    if any(result.blocks == 0 for result in results):
        log.warning("A point has fewer bits than one codeword, so it has no coded results. Record more frames.")


def _held_out(found: Iterable[Source], models: list[ModelFile]) -> list[Source]:
    sources, excluded = [], 0
    for source in found:
        seen = np.zeros(len(source.rows), bool)
        for model in models:
            seen |= model.seen.holds(source.stream, source.numbers)
        sources.append(source.only(~seen))
        excluded += int(seen.sum())
    scored = sum(len(source.rows) for source in sources)
    if excluded and not scored:
        raise InputError(
            f"A model was trained on the payloads of all {excluded:,} frames, so none is left to score. "
            "Record a capture with another --seed."
        )
    if not scored:
        raise RunError("There is no whole frame to score. `hwloop inspect` says why.")
    if excluded:
        log.info(f"Left out {excluded:,} frames whose payload a model was trained on, and kept {scored:,} to score.")
    return sources


def _pieces(source: Source) -> list[Source]:
    step = max(1, _PIECE_VALUES // (source.waveform.symbols * source.waveform.carriers))
    return [source.only(slice(first, first + step)) for first in range(0, len(source.rows), step)]


def _tally_pieces(
    receivers: list[NamedReceiver], keep: int, codes: dict[int, NrLdpc], pieces: FrameSet
) -> list[list[Tally]]:
    """For each piece, each receiver's sums. `codes` are by bits per symbol."""
    return [
        tally(point, source, receivers, keep, codes.get(source.waveform.bits_per_symbol))
        for source, point in pieces.opened()
    ]
