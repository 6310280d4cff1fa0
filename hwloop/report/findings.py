"""What a report is about: points of captures, their scores, and the settings that tell them apart."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hwloop.arrays import decibels
from hwloop.capture.reader import Point, open_capture
from hwloop.errors import InputError
from hwloop.modelfile import ModelFile
from hwloop.phy.waveform import Waveform
from hwloop.report.labels import EBN0, UNCODED_EBN0, is_number, name_and_unit, with_unit
from hwloop.scoring.scores import Score
from hwloop.scoring.summary import PointSummary, Summary

FILE = "file"
"""Stands for a key where no setting tells two captures apart."""

Item = TypeVar("Item")


@dataclass(eq=False)
class Entry:
    """One point of one capture."""

    path: Path
    file: str
    """A short name that no other capture in the report has."""
    index: int
    simulated: bool
    waveform: Waveform | None
    summary: PointSummary
    scores: dict[str, Score] = field(default_factory=dict)
    """By receiver."""

    @property
    def code_rate(self) -> float:
        return self.waveform.code_rate if self.waveform else 1.0

    def value(self, key: str) -> Any:
        if key == UNCODED_EBN0:
            ebn0_db = self.value(EBN0)
            return None if ebn0_db is None else ebn0_db + round(float(decibels(self.code_rate)), 4)
        value = self.file if key == FILE else self.summary.settings.get(key)
        return str(value) if isinstance(value, list) else value

    def values(self, keys: Sequence[str]) -> str:
        """Such as `2 Vpp, 1 m`, for a legend whose title names the keys."""
        return ", ".join(with_unit(key, self.value(key)) for key in keys)

    @contextmanager
    def opened(self) -> Iterator[Point]:
        with open_capture(self.path) as capture:
            yield capture.points[self.index]


def each_opened(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Point]]:
    """Each with its point, a file at a time. Opening a long sweep once for each point would be slow."""
    for path in dict.fromkeys(entry.path for entry in entries):
        with open_capture(path) as capture:
            yield from ((entry, capture.points[entry.index]) for entry in entries if entry.path == path)


@dataclass
class CaptureFile:
    path: Path
    name: str
    attributes: dict[str, Any]
    summary: Summary
    read_back: dict[str, Any]
    """Of its first point."""


@dataclass
class Findings:
    """Every figure is drawn from one of these. `hwloop.collect_findings` makes it."""

    files: list[CaptureFile]
    entries: list[Entry]
    keys: list[str]
    """The fewest settings that tell the entries apart. The first is the x axis."""
    receivers: list[str] = field(default_factory=list)
    models: dict[str, ModelFile] = field(default_factory=dict)

    def label(self, entry: Entry) -> list[str]:
        """Such as `["drive = 2 Vpp", "distance = 1 m"]`."""
        plain = FILE, "waveform.modulation"
        return [
            entry.values([key]) if key in plain else f"{name_and_unit(key)[0]} = {entry.values([key])}"
            for key in self.keys
        ]

    def columns(self, entry: Entry) -> dict[str, Any]:
        """What identifies an entry in a table of numbers."""
        identity = {"file": entry.file, "point": entry.index, "simulated": entry.simulated}
        return identity | {key: entry.value(key) for key in self.keys}

    def ordered(self, entries: Sequence[Entry], key: str) -> list[Any]:
        """The values that a key takes: numbers rising, anything else as it comes."""
        taken = list(dict.fromkeys(entry.value(key) for entry in entries if entry.value(key) is not None))
        return sorted(taken) if all(map(is_number, taken)) else taken


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most that many, evenly from the first to the last."""
    return [items[place] for place in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def short_names(paths: Sequence[str | Path]) -> list[str]:
    names = [Path(path).name for path in paths]
    return [name if names.count(name) == 1 else str(path) for name, path in zip(names, paths, strict=True)]


def telling_keys(entries: list[Entry], swept: Sequence[str], x: str | None) -> list[str]:
    """A key that only follows the ones before it is left out, so a note of the distance draws one curve, not many."""
    known = list(dict.fromkeys(key for entry in entries for key in entry.summary.settings))
    taken = {key: {entry.value(key) for entry in entries} for key in known if not key.startswith(("run.", "sweep."))}

    def merit(key: str) -> tuple[int, ...]:
        """Swept keys; Eb/N0; numeric notes, numeric settings, other settings, other notes; the most values."""
        numeric, note = all(map(is_number, taken[key])), key.startswith("notes.")
        return key in swept, key == EBN0 and numeric, numeric, note == numeric, len(taken[key])

    candidates = sorted(taken, key=merit, reverse=True)
    keys = [] if x is None else [_known_key(x, known)]

    def kinds(chosen: list[str]) -> int:
        return len({tuple(entry.value(key) for key in chosen) for entry in entries})

    for key in [*candidates, FILE]:
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    if any(entry.code_rate < 1 for entry in entries):
        return [UNCODED_EBN0 if key == EBN0 else key for key in keys]
    return keys


def _known_key(key: str, known: list[str]) -> str:
    for whole in key, f"notes.{key}":
        if whole in [*known, FILE]:
            return whole
    if len(matches := [other for other in known if f".{other}".lower().endswith(f".{key.lower()}")]) == 1:
        return matches[0]
    nearest = matches or get_close_matches(key, known, 1, 0.5)
    raise InputError(
        f"--x {key}: no capture has that setting." + (f" Did you mean {' or '.join(nearest)}?" if nearest else "")
    )
