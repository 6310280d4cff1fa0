"""Headerless samples, as GNU Radio's file sink and UHD's examples write them, and as SigMF stores them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.formats.recording import CHUNK_SAMPLES, Recording, to_full_scale

_RAILS = {"f32": "<f4", "f64": "<f8", "i32": "<i4", "i16": "<i2", "i8": "i1", "u8": "u1"}
DTYPES = [kind + rail for kind in "cr" for rail in _RAILS]
"""SigMF's names: `c` is interleaved I and Q, `r` is real."""
_ALIASES = {"fc32": "cf32", "cfile": "cf32", "complex64": "cf32", "fc64": "cf64", "complex128": "cf64"}
_ALIASES |= {"sc16": "ci16", "cs16": "ci16", "sc8": "ci8", "cs8": "ci8", "f32": "rf32"}
_LARGEST, _SMALLEST = 1e9, 1e-15


def known_dtype(name: str) -> str | None:
    """SigMF's name for a type that is given by that name or by UHD's."""
    name = name.lower().removesuffix("_le")
    return _ALIASES.get(name, name if name in DTYPES else None)


def resolve_dtype(dtype: str) -> str:
    if (name := known_dtype(dtype)) is None:
        raise InputError(f"--dtype {dtype} is unknown. Give one of {', '.join(DTYPES)}.")
    return name


def rail_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(_RAILS[dtype[1:]])


@dataclass(frozen=True)
class RawSamples:
    """Samples in the byte ranges `spans` of an open file, with `channels` interleaved."""

    path: Path
    file: IO[bytes]
    spans: Sequence[tuple[int, int]]
    rail: np.dtype[Any]
    is_complex: bool
    channels: int = 1
    remedy: str = "Try --dtype {}"

    @property
    def dtype(self) -> str:
        return f"{'c' if self.is_complex else 'r'}{self.rail.kind}{8 * self.rail.itemsize}"

    def recording(self, channel: int = 0, rate_hz: float | None = None) -> Recording:
        rails_per_sample = 1 + self.is_complex
        size = self.rail.itemsize * rails_per_sample * self.channels
        if spare := (self.spans[-1][1] - self.spans[-1][0]) % size:
            logging.getLogger("hwloop").warning(
                f"{self.path} ends {spare} bytes into a {self.dtype} sample, which is left out."
            )
        likely = self._likelier_dtype()

        def chunks() -> Iterator[Array]:
            done = 0
            for stored in self._blocks(size):
                rails = stored.view(self.rail).reshape(-1, self.channels, rails_per_sample)[:, channel].reshape(-1)
                if self.rail.kind == "f" and not _in_range(rails):
                    raise InputError(self._implausible(rails, done, likely))
                scaled, done = np.ascontiguousarray(to_full_scale(rails)), done + len(stored)
                yield scaled.view(np.complex64) if self.is_complex else scaled.astype(np.complex64)

        return Recording(sum((end - start) // size for start, end in self.spans), chunks, rate_hz)

    def _blocks(self, size: int) -> Iterator[Array]:
        """Bytes, as `(samples, size)`."""
        for start, end in self.spans:
            for place in range(start, end - size + 1, CHUNK_SAMPLES * size):
                block = np.empty((min(CHUNK_SAMPLES, (end - place) // size), size), np.uint8)
                self.file.seek(place)
                if self.file.readinto(block.data) < block.nbytes:  # type: ignore[attr-defined]
                    raise InputError(f"{self.path} is shorter than it should be. Copy it again.")
                yield block

    def _likelier_dtype(self) -> str:
        """What to suggest if the samples prove implausible. Floats read as integers never do, so that stops here."""
        (start, end), probe = self.spans[0], b""
        # The middle as well, since recordings often open with zeros.
        for place in start, start + (end - start) // 32 * 16:
            self.file.seek(place)
            probe += self.file.read(min(2**16, (end - place) // 16 * 16))
        kind = self.dtype[0]
        floats = [kind + width for width in ("f32", "f64") if _plausible(np.frombuffer(probe, _RAILS[width]))]
        if self.rail.kind != "f" and floats and np.count_nonzero(np.frombuffer(probe, np.uint8)) > 256:
            raise InputError(
                f"{self.path} holds floating-point numbers, not {self.dtype}. {self.remedy.format(floats[0])}."
            )
        return next((other for other in floats if other != self.dtype), kind + "i16")

    def _implausible(self, rails: Array, first: int, likely: str) -> str:
        with np.errstate(invalid="ignore"):
            wrong = ~(np.abs(rails) < _LARGEST)
        index = int(np.argmax(wrong if wrong.any() else rails != 0))
        remedy = "Cut that part out" if 0 < wrong.mean() < 0.01 else self.remedy.format(likely)
        return (
            f"Read as {self.dtype}, sample {first + index // (1 + self.is_complex)} of {self.path} is "
            f"{rails[index]:.3g}, which no receiver gives. {remedy}."
        )


def _in_range(rails: Array) -> bool:
    """Integers read as floats come out as NaN, near 1e19, or all far below any signal."""
    with np.errstate(invalid="ignore"):
        peak = np.maximum(rails.max(initial=0), -rails.min(initial=0))
    return bool(peak == 0 or _SMALLEST < peak < _LARGEST)


def _plausible(rails: Array) -> bool:
    return _in_range(rails) and bool(np.count_nonzero(np.abs(rails) > _SMALLEST) > 0.99 * np.count_nonzero(rails))


def encode_raw(samples: Array, dtype: str) -> Array:
    """Complex64 `samples` within full scale as the rails of a raw file."""
    rails, rail = samples.view(np.float32) if dtype[0] == "c" else samples.real, rail_type(dtype)
    if rail.kind == "f":
        return np.ascontiguousarray(rails, rail)
    half = 2 ** (8 * rail.itemsize - 1)
    exact = rails.astype(np.float64) if rail.itemsize > 2 else rails
    codes: Array = np.clip(np.rint(exact * half), -half, half - 1) + (half if rail.kind == "u" else 0)
    return codes.astype(rail)
