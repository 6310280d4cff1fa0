"""Files of named arrays (.npy, .npz, .mat, HDF5, TDMS): which are signals, and what the others say about them."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.formats.origin import Origin
from hwloop.formats.rates import Rate, axis_rate, is_axis, is_index, stated_rate
from hwloop.formats.recording import CHUNK_SAMPLES, Channel, Contents, Name, Recording, dtype_name, to_samples
from hwloop.formats.units import Unit, parse_unit, plain, split_unit

ORIGIN = "hwloop_export"
_TIME_NAME = re.compile("t|x|time.*|seconds")
_SETTINGS_NAME = re.compile("param(?:eter)?s?|cfg|config|settings|meta(?:data)?|info|header")
_MOST_COLUMNS = 16
_LEAST_SAMPLES = 16
"""Beside a longer vector, a shorter one is a setting."""


@dataclass(frozen=True)
class Vector:
    length: int
    dtype: np.dtype[Any]
    pieces: Callable[[], Iterator[Array]]
    """The values as they are stored."""
    named: bool = True

    @property
    def head(self) -> Array:
        return next(self.pieces())[:1000]


@dataclass
class Variables:
    """A reader adds what it finds, and `contents` makes sense of it."""

    path: Path
    vectors: dict[Name, Vector] = field(default_factory=dict)
    scalars: dict[Name, dict[str, Any]] = field(default_factory=dict)
    """Numbers and texts, by the group or the vector that they belong to."""
    _flags: dict[Name, Vector] = field(default_factory=dict)
    """Booleans. Beside a signal they are a mask, and alone they are bits."""
    _unread: dict[Name, tuple[int, str]] = field(default_factory=dict)

    def skip(self, name: Name, what: str, size: int = 0) -> None:
        """Something that may hold the samples, but cannot be read as a signal."""
        self._unread[name] = size, f"In {self.path}, {'/'.join(name)} is {what}. Save the samples as a plain vector."

    def note(self, owner: Name, key: str, value: Any) -> None:
        if isinstance(value, np.ndarray | np.generic):
            value = value.item() if value.size == 1 else None
        self.scalars.setdefault(owner, {})[key] = value.decode(errors="replace") if isinstance(value, bytes) else value

    def add(self, name: Name, array: Any) -> None:
        """`array` has a shape and a dtype, and reads only what it is sliced for. A narrow matrix gives its columns."""
        shape, size = array.shape, math.prod(array.shape)
        if size == 1:
            self.note(name[:-1], name[-1], array[(0,) * len(shape)])
        elif array.dtype.names and dtype_name(array.dtype) is None:
            self.skip(name, "an array of records")
        if size <= 1 or dtype_name(array.dtype) is None:
            return
        along = int(np.argmax(shape))
        if size > _MOST_COLUMNS * shape[along]:
            self.skip(name, f"{' x '.join(map(str, shape))}, so the order of its samples is unknown", size)
            return
        columns = list(np.ndindex(*shape[:along], 1, *shape[along + 1 :]))
        for number, index in enumerate(columns):
            vector = Vector(shape[along], array.dtype, partial(_slices, array, along, index), len(columns) == 1)
            kept = self._flags if array.dtype.kind == "b" else self.vectors
            kept[name if vector.named else (*name, str(number))] = vector

    def contents(self) -> Contents:
        if text := self.scalars.get((), {}).get(ORIGIN):
            return self._exported(Origin.model_validate_json(text))
        if self._flags and not self._unread and not any(map(self._is_signal, self.vectors)):
            self.vectors |= self._flags
        longest = max((vector.length for vector in self.vectors.values()), default=0)
        if self._unread and longest < _LEAST_SAMPLES:
            raise InputError(max(self._unread.values())[1])
        kept = {name: vector for name, vector in self.vectors.items() if vector.length >= min(longest, _LEAST_SAMPLES)}
        axes = [name for name in kept if len(kept) > 1 and self._is_axis(name)]
        channels = {name: self._channel(name, axes) for name in kept if name not in axes}
        # A vector of pilots beside a matrix of frames must not pass for the only signal.
        for name, (size, problem) in self._unread.items():
            if size > longest:
                channels[name] = Channel(partial(_refuse, problem), "c")
        return Contents(channels)

    def _exported(self, origin: Origin) -> Contents:
        channels: dict[Name, Channel] = {}
        for point in origin.points:
            name, rate_hz = origin.variable("rx_samples", point.index), origin.variable("sample_rate_hz", point.index)
            point.bench = point.bench or self.scalars[()].get(origin.variable("bench", point.index), "")
            self.note((name,), "sample_rate_hz", self.scalars[()][rate_hz])
            channels[name,] = self._channel((name,), [])
        if ("sent",) not in self.vectors:
            return Contents(channels, origin)
        rate_hz = origin.variable("sent_rate_hz", origin.points[0].index)
        self.note(("sent",), "sample_rate_hz", self.scalars[()][rate_hz])
        return Contents(channels, origin, self._channel(("sent",), []))

    def _is_signal(self, name: Name) -> bool:
        return self.vectors[name].length >= _LEAST_SAMPLES and not self._is_axis(name)

    def _is_axis(self, name: Name) -> bool:
        vector = self.vectors[name]
        if not vector.named:
            return name[-1] == "0" and is_axis(vector.head)
        return _TIME_NAME.fullmatch(plain(split_unit(name[-1])[0])) is not None and is_axis(vector.head)

    def _unit(self, axis: Name) -> Unit | None:
        stated = self.scalars.get(axis, {})
        return parse_unit(str(stated.get("unit_string", stated.get("units")))) or split_unit(axis[-1])[1]

    def _rate(self, name: Name, axes: list[Name]) -> Rate:
        """The statement nearest to the vector, checked against the time axis nearest to it."""
        owners = [name[:depth] for depth in range(len(name), -1, -1)]
        settings = [
            other
            for other in self.scalars
            if other and other[:-1] in owners and _SETTINGS_NAME.fullmatch(plain(other[-1]))
        ]
        statements = (stated_rate(self.scalars.get(owner, {}).items()) for owner in owners + settings)
        stated, doubt = next((rate for rate in statements if any(rate)), (None, ""))
        for axis in sorted((axis for axis in axes if axis[:-1] in owners), key=len, reverse=True):
            times, unit = self.vectors[axis], self._unit(axis) or Unit()
            if times.length == self.vectors[name].length and (unit.kind == "s" or not is_index(times.head)):
                return axis_rate((piece * np.float64(unit.scale) for piece in times.pieces()), stated)
        return stated, doubt

    def _channel(self, name: Name, axes: list[Name]) -> Channel:
        vector, beside = self.vectors[name], self.scalars.get(name[:-1], {})
        # Keysight's scopes store converter codes, with the line that turns them into volts.
        is_coded = vector.dtype.kind in "iu" and "YInc" in beside

        def chunks() -> Iterator[Array]:
            for piece in vector.pieces():
                yield to_samples(piece * float(beside["YInc"]) + float(beside.get("YOrg", 0)) if is_coded else piece)

        return Channel(
            lambda: Recording(vector.length, chunks, *self._rate(name, axes)),
            str(dtype_name(vector.dtype)),
            vector.named,
        )


def _refuse(problem: str) -> Recording:
    raise InputError(problem)


def _slices(array: Any, along: int, index: tuple[int, ...]) -> Iterator[Array]:
    for first in range(0, array.shape[along], CHUNK_SAMPLES):
        yield array[(*index[:along], slice(first, first + CHUNK_SAMPLES), *index[along + 1 :])]
