"""What every format's reader gives, and the one rule by which stored numbers become samples."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.formats.origin import Origin

CHUNK_SAMPLES = 2**19

Name = tuple[str, ...]
"""A channel's place in its file, outermost first: a group and a channel, or a struct and a field."""
NamedValues = Iterable[tuple[str, Any]]
"""Variables to write, one at a time: texts, numbers and arrays, which may be `Batched`."""


@dataclass(frozen=True)
class Recording:
    length: int
    chunks: Callable[[], Iterator[Array]]
    """The samples in order, as complex64 where 1 is full scale. A real signal has Q = 0."""
    rate_hz: float | None = None
    """If the file says."""
    rate_doubt: str = ""
    """What is wrong with the file's own account of its rate. Only `--rate` settles it."""


@dataclass(frozen=True)
class Channel:
    """A signal that a file holds. Nothing is read until it is chosen."""

    load: Callable[[], Recording]
    dtype: str
    """By SigMF's names, such as `ri16`. Numbers in text are `r`."""
    named: bool = True
    """False if only its position tells it from the others."""
    aliases: tuple[str, ...] = ()
    """Other names that `--channel` takes for it."""


@dataclass(frozen=True)
class Contents:
    channels: dict[Name, Channel]
    origin: Origin | None = None
    """If hwloop exported the file. Then there is one channel for each of its points."""
    sent: Channel | None = None
    """What was sent, if it is an export of pairs."""


@dataclass(frozen=True)
class Batched:
    """An array to be written that need not fit in memory: its rows come a batch at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batches: Callable[[], Iterable[Array]]

    @classmethod
    def of(cls, values: Any) -> "Batched":
        if isinstance(values, Batched):
            return values
        array = np.asarray(values)
        return cls(array.shape, array.dtype, lambda: [array])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> Array:
        array, first = np.empty(math.prod(self.shape), self.dtype), 0
        for batch in self.batches():
            array[first : first + batch.size], first = batch.reshape(-1), first + batch.size
        return array.reshape(self.shape)


def to_full_scale(rails: Array) -> Array:
    """Float32 where 1 is full scale. A signed integer of b bits is divided by 2^(b-1), whatever file it came from.

    No converter has 64 bits, so such integers are plain numbers, as booleans are.
    """
    if rails.dtype.kind in "fb" or rails.dtype.itemsize == 8:
        with np.errstate(over="ignore"):
            return rails.astype(np.float32, copy=False)
    half = 2 ** (8 * rails.dtype.itemsize - 1)
    scaled: Array = np.multiply(rails, np.float32(1 / half), dtype=np.float32)
    return scaled - np.float32(1) if rails.dtype.kind == "u" else scaled


def to_samples(values: Array) -> Array:
    """A vector that is real, complex, or records of I and Q (as HDF5 keeps complex numbers), as complex64."""
    if values.dtype.names:
        samples = np.empty(len(values), np.complex64)
        samples.real, samples.imag = (to_full_scale(values[part]) for part in parts_of(values.dtype))
        return samples
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values if values.dtype.kind == "c" else to_full_scale(values), np.complex64)


def parts_of(dtype: np.dtype[Any]) -> tuple[str, ...]:
    """A record's fields for I and Q, or nothing if it is not a complex number."""
    names = {name.lower(): name for name in dtype.names or ()}
    pairs = ("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q")
    return next((tuple(names[part] for part in pair) for pair in pairs if set(pair) == set(names)), ())


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """SigMF's name for what an array holds, or None if that is not numbers."""
    if parts := parts_of(dtype):
        rail = dtype_name(dtype[parts[0]])
        return rail and f"c{rail[1:]}"
    if dtype.kind == "c":
        return f"cf{4 * dtype.itemsize}"
    if dtype.kind == "b":
        return "rf32"
    return f"r{dtype.kind}{8 * dtype.itemsize}" if dtype.kind in "fiu" else None


def in_chunks(pieces: Iterable[Array], size: int | None = None) -> Iterator[Array]:
    """The same values, `size` or else `CHUNK_SAMPLES` at a time. A piece of that size is not copied."""
    size, held, count = size or CHUNK_SAMPLES, [], 0
    for piece in pieces:
        held.append(piece)
        if (count := count + len(piece)) >= size:
            joined, count = held[0] if len(held) == 1 else np.concatenate(held), count % size
            yield from (joined[first : first + size] for first in range(0, len(joined) - count, size))
            held = [joined[-count:]] if count else []
    if count:
        yield np.concatenate(held)
