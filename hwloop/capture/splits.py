"""Training, validation and test frames, told apart by payload identity alone."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.batches import BATCH_VALUES, FrameBatch, frame_batches
from hwloop.capture.powers import burst_of_frames
from hwloop.capture.reader import Point, open_capture
from hwloop.capture.selection import PointChoice, reusable, select_points
from hwloop.errors import InputError
from hwloop.inputs import file_path
from hwloop.modelfile import FramesSeen
from hwloop.phy.identity import Stream
from hwloop.phy.waveform import Waveform, waveform_differences

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]

_LAST_DIGITS = {"train": (0, 3, 4, 5, 6, 7, 8, 9), "validation": (1,), "test": (2,), "all": tuple(range(10))}
"""Of the frame number. A payload is then in the same split in every file, and three frames fill all the splits."""


def in_splits(numbers: Array, *names: str) -> Array:
    """Which of those numbers belong to any of the splits."""
    if unknown := [name for name in names if name not in _LAST_DIGITS]:
        raise InputError(f"split = {unknown[0]!r}: must be one of {', '.join(_LAST_DIGITS)}.")
    return np.isin(numbers % 10, [digit for name in names for digit in _LAST_DIGITS[name]])


def path_list(paths: Paths) -> list[Path]:
    """Each file once, however often and by whatever names it was given."""
    listed = [file_path(paths)] if isinstance(paths, str | PathLike) else [file_path(path) for path in paths]
    if not listed:
        raise InputError("Give at least one capture.")
    return list({path.resolve(): path for path in listed}.values())


@dataclass(frozen=True, eq=False)
class Source:
    """Some whole frames of one sweep point."""

    path: Path
    """Absolute, for other processes."""
    name: str
    """The path as it was given."""
    point: int
    waveform: Waveform
    simulated: bool
    settings: dict[str, Any]
    frames_lost: int
    stream: Stream
    rows: Array
    numbers: Array
    bursts: Array
    """The burst that each frame arrived in."""

    @classmethod
    def of(cls, path: Path, point: Point, simulated: bool) -> "Source":
        point.column("tx_labels")  # Says why, if the payload is unknown.
        assert point.stream is not None
        rows = np.flatnonzero(point.frame_ok)
        lost, numbers = max(0, point.attributes["frames_sent"] - len(rows)), point.frame_number[rows]
        return cls(
            path.resolve(),
            str(path),
            point.index,
            point.waveform,
            simulated,
            point.settings,
            lost,
            point.stream,
            rows,
            numbers,
            burst_of_frames(point)[rows],
        )

    def only(self, kept: Array | slice) -> "Source":
        return replace(self, rows=self.rows[kept], numbers=self.numbers[kept], bursts=self.bursts[kept])


@dataclass(frozen=True)
class FrameSet:
    """Frames of one waveform, from one capture or many. It holds no open file, so it can go to another process."""

    sources: tuple[Source, ...]

    @classmethod
    def of(
        cls, paths: Paths, points: PointChoice = None, where: Mapping[str, Any] | None = None, *, pool: bool = False
    ) -> "FrameSet":
        """Every whole frame. Unless `pool`, several points of one capture must have been asked for."""
        sources: list[Source] = []
        points = reusable(points)
        for path in path_list(paths):
            with open_capture(path) as capture:
                for point in select_points(capture, points, where, pool=pool):
                    sources.append(Source.of(path, point, capture.simulated))
        return cls(tuple(sources))

    @property
    def waveform(self) -> Waveform:
        """Raises `InputError` if the sources differ in it."""
        first = self.sources[0]
        for source in self.sources[1:]:
            if differences := waveform_differences(source.waveform, first.waveform):
                raise InputError(
                    f"Point {source.point} of {source.name} cannot be pooled with point {first.point} of "
                    f"{first.name}: its {differences}. Choose with --points or --where."
                )
        return first.waveform

    @property
    def frames(self) -> int:
        return sum(len(source.rows) for source in self.sources)

    @property
    def symbols(self) -> int:
        return sum(len(source.rows) * source.waveform.symbols for source in self.sources)

    @property
    def identities(self) -> FramesSeen:
        return FramesSeen.of((source.stream, source.numbers) for source in self.sources)

    def split(self, *names: str) -> "FrameSet":
        """The frames in any of those splits: `train` (80%), `validation`, `test` (10% each) or `all`."""
        return FrameSet(tuple(source.only(in_splits(source.numbers, *names)) for source in self.sources))

    def for_training(self) -> tuple["FrameSet", "FrameSet", "FrameSet"]:
        """The frames to train, validate and test on. Raises `InputError` if there are too few."""
        train, validation, test = (self.split(name) for name in ("train", "validation", "test"))
        if train.frames and not validation.frames:  # A short recording can miss every tenth frame.
            last = max(source.numbers.max(initial=0) for source in train.sources)
            validation = FrameSet(tuple(source.only(source.numbers == last) for source in train.sources))
            train = FrameSet(tuple(source.only(source.numbers != last) for source in train.sources))
        if not train.frames:
            first, others = self.sources[0], " and the others" if len(self.sources) > 1 else ""
            raise InputError(
                f"Point {first.point} of {first.name}{others}: too few whole frames ({self.frames}) of different "
                "payloads to learn from and to validate on. Record 10 or more, or choose with --points."
            )
        return train, validation, test

    def thinned(self, symbols: int) -> "FrameSet":
        """Evenly spaced frames, at least one from each source, that hold at most about that many symbols."""
        step = max(1, self.symbols / symbols)
        return FrameSet(
            tuple(source.only(np.arange(0, len(source.rows) - 0.5, step).astype(int)) for source in self.sources)
        )

    def batches(self, values: int = BATCH_VALUES, *, samples: bool = False) -> Iterator[tuple[FrameBatch, Array]]:
        """Each batch with its true labels, in the order of the files. With `samples`, it holds `rx_samples`."""
        for source, point in self.opened():
            yield from frame_batches(point, source.rows, values, samples=samples)

    def opened(self) -> Iterator[tuple[Source, Point]]:
        """Each source with its point, which is open until the next file's turn."""
        for path, sources in groupby(self.sources, lambda source: source.path):
            with open_capture(path) as capture:
                for source in sources:
                    yield source, capture.points[source.point]
