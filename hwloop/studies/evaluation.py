"""Receivers side by side, on the same held-out frames."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.capture.baselines import CLASSICAL, WIDELY_LINEAR, baselines, classical_receiver, shows_image
from hwloop.capture.batches import Receiver
from hwloop.capture.scoring import Score, Tally, score, tally
from hwloop.capture.selection import PointChoice
from hwloop.capture.splits import FrameSet, Paths, Source
from hwloop.errors import InputError, RunError
from hwloop.executor import Executor
from hwloop.inputs import takes_paths
from hwloop.modelfile import ModelFile, read_model
from hwloop.phy.layout import frame_layout
from hwloop.phy.waveform import waveform_differences
from hwloop.results import Progress, Result

log = logging.getLogger("hwloop")

_PIECE_VALUES = 2**22
"""A point is scored in pieces of this size, however the work is spread, so the numbers do not depend on that."""
_MOST_TASKS = 64

Choice = str | PathLike[str] | tuple[str | PathLike[str], Any]
"""A classical receiver's name, a model's path, or a path with the `torch.nn.Module` that its weights belong to."""


@dataclass
class Evaluation(Result):
    results: list[Score]
    """By file, then point, then receiver, each in the order asked."""


@dataclass(frozen=True)
class _Candidate:
    name: str
    model: ModelFile | None = None
    module: Any = None

    @property
    def kind(self) -> str:
        return self.name if self.model is None else self.model.kind

    def receiver(self, source: Source) -> Receiver:
        """Raises `InputError` if it does not suit the source."""
        layout = frame_layout(source.waveform)
        if self.model is None:
            return classical_receiver(self.name, layout)
        trained_for = None if self.model.kind == "mapper" else self.model.waveform
        if trained_for is not None and (differences := waveform_differences(trained_for, source.waveform)):
            raise InputError(
                f"{self.name} was trained for another waveform than point {source.point} of {source.name}: the "
                f"model's {differences}. Train one for this waveform, or choose with --points or --where."
            )
        from hwloop.learn.models import model_receiver

        return model_receiver(self.model, layout, self.name, self.module)


@takes_paths()
def evaluate(
    paths: Paths,
    receivers: Iterable[Choice] | str | PathLike[str] | None = None,
    *,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    keep_symbols: int = 0,
) -> Evaluation:
    """Score `receivers` on each chosen point: by default, `linear` and the classical ones that do better there.

    A frame whose payload any of the models has seen is left out for all. Each score keeps `keep_symbols` soft symbols.
    """
    frames = FrameSet.of(paths, points, where, pool=True)
    choices = [receivers] if isinstance(receivers, str | PathLike) else list(receivers or []) or baselines(frames)
    candidates = [_candidate(choice) for choice in choices]
    for source in {source.waveform: source for source in reversed(frames.sources)}.values():
        for candidate in candidates:  # Refuse now, not after some points are scored.
            candidate.receiver(source)
    models = [candidate.model for candidate in candidates if candidate.model is not None]
    sources = _held_out(frames.sources, models)
    if models and all(candidate.name != WIDELY_LINEAR for candidate in candidates) and shows_image(frames):
        log.info(f"The pilots show I/Q imbalance. For the strongest baseline, add --receiver {WIDELY_LINEAR}.")

    pieces = [piece for source in sources for piece in _pieces(source)]
    step = -(-len(pieces) // _MOST_TASKS)
    tasks = [FrameSet(tuple(pieces[first : first + step])) for first in range(0, len(pieces), step)]
    outcomes = (executor or Executor()).map(partial(_tally_pieces, candidates, keep_symbols), tasks, progress)

    results, by_piece = [], chain(*outcomes)
    for whole, source in zip(frames.sources, sources, strict=True):
        parts = [next(by_piece) for _ in _pieces(source)]
        for place, candidate in enumerate(candidates):
            sums = Tally.joined([tallies[place] for tallies in parts], keep_symbols) if parts else None
            results.append(score(source, candidate.name, candidate.kind, sums, len(whole.rows) - len(source.rows)))
    return Evaluation(results)


def _candidate(choice: Choice) -> _Candidate:
    path, module = choice if isinstance(choice, tuple) else (choice, None)
    if isinstance(path, str) and path.strip().lower() in CLASSICAL:
        return _Candidate(path.strip().lower())
    if not Path(path).is_file():
        nearest = get_close_matches(str(path).lower(), CLASSICAL, 1)
        raise InputError(
            f"--receiver {path}: must be {', '.join(CLASSICAL)} or a file that `hwloop train` wrote, and "
            "there is no such file." + "".join(f" Did you mean {name}?" for name in nearest)
        )
    return _Candidate(str(path), read_model(Path(path)), module)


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


def _tally_pieces(candidates: list[_Candidate], keep: int, pieces: FrameSet) -> list[list[Tally]]:
    """For each piece, each candidate's sums."""
    return [
        tally(point, source.rows, [candidate.receiver(source) for candidate in candidates], keep)
        for source, point in pieces.opened()
    ]
