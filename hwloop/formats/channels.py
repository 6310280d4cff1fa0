"""Choosing among a file's channels, as `--channel` does, and making complex ones of real ones."""

import logging
import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.formats.recording import Channel, Name, Recording, in_chunks
from hwloop.formats.units import plain

_RAIL_NAMES = {"i": "q", "re": "im", "real": "imag", "inphase": "quadrature", "r": "i", "idata": "qdata"}
_MOST_LISTED = 24


def choose_channel(path: Path, channels: dict[Name, Channel], wanted: str | None, complex_link: bool) -> Channel:
    """The channel called `wanted`, or two real ones as `"I,Q"`; else the only one that the file can mean.

    On a `complex_link`, two columns without names are I and Q. If they are not, no frame is found in them.
    """
    if not channels:
        raise InputError(f"{path} holds no samples.")
    real = [name for name, channel in channels.items() if channel.dtype[0] == "r"]
    if wanted is not None:
        if len(matches := _matches(channels, wanted)) == 1:
            return channels[matches[0]]
        rails = [_matches(channels, part) for part in wanted.split(",")]
        if len(rails) == 2 and all(len(rail) == 1 and rail[0] in real for rail in rails) and rails[0] != rails[1]:
            return _paired(path, channels[rails[0][0]], channels[rails[1][0]])
        problem = f"{path} has {'more than one' if len(matches) > 1 else 'no'} channel {wanted!r}."
    elif len(channels) == 1:
        return next(iter(channels.values()))
    else:
        if len(channels) == len(real) == 2:
            for first, second in real, real[::-1]:
                if _are_rails(first, second):
                    return _paired(path, channels[first], channels[second])
            if complex_link and not any(channel.named for channel in channels.values()):
                logging.getLogger("hwloop").info(f"The two columns of {path} are taken as I and Q.")
                return _paired(path, *channels.values())
        problem = f"{path} has {len(channels)} channels."
    raise InputError(f"{problem} Give --channel with {_choices(list(channels), real)}.")


def _choices(names: list[Name], real: list[Name]) -> str:
    labels = _labels(names)
    choices = "one of " + ", ".join(f'"{labels[name]}"' for name in names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        choices += ", ..."
    if len(real) > 1:
        choices += f', or two as I and Q (--channel "{labels[real[0]]},{labels[real[1]]}")'
    return choices


def _labels(names: list[Name]) -> dict[Name, str]:
    """Names without the groups that they all share."""
    shared = 0
    while all(len(name) > shared + 1 and name[shared] == names[0][shared] for name in names):
        shared += 1
    return {name: "/".join(name[shared:]) for name in names}


def _matches(channels: dict[Name, Channel], wanted: str) -> list[Name]:
    """By the exact label; else by any run of a name's parts, however spelt; else `2` for `CH2`; else by an alias."""
    exact = [name for name, label in _labels(list(channels)).items() if label == wanted]
    key, runs = plain(wanted), {name: _runs(name) for name in channels}
    spelt = [name for name in channels if key in runs[name]]
    numbered = [name for name in channels if _number(key) in map(_number, runs[name])]
    aliased = [name for name, channel in channels.items() if key in map(plain, channel.aliases)]
    return exact or spelt or numbered or aliased


def _runs(name: Name) -> set[str]:
    """`run`, `rx` and `runrx` for `run/rx`."""
    parts = "/".join(name).split("/")
    return {plain("".join(parts[low:high])) for low, high in combinations(range(len(parts) + 1), 2)}


def _number(key: str) -> str:
    return re.sub(r"^(?:channel|chan|ch|c)?(\d+|[a-h])v?$", r"\1", key)


def _are_rails(first: Name, second: Name) -> bool:
    """Whether two names differ in one word, which says I in the first and Q in the second."""
    one, other = (
        [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", " ".join(name))]
        for name in (first, second)
    )
    differing = [pair for pair in zip(one, other, strict=False) if pair[0] != pair[1]]
    return len(one) == len(other) and len(differing) == 1 and _RAIL_NAMES.get(differing[0][0]) == differing[0][1]


def interleaved(channel: Channel) -> Channel:
    """A real channel read as I, Q, I, Q, ..."""

    def load() -> Recording:
        rails = channel.load()
        if rails.length % 2:
            raise InputError(f"A channel of {rails.length} values, an odd number, cannot be interleaved I and Q.")

        def chunks() -> Iterator[Array]:
            return (np.ascontiguousarray(chunk.real).view(np.complex64) for chunk in in_chunks(rails.chunks()))

        return Recording(rails.length // 2, chunks, rails.rate_hz, rails.rate_doubt)

    return Channel(load, f"c{channel.dtype[1:]}", channel.named)


def _paired(path: Path, first: Channel, second: Channel) -> Channel:
    def load() -> Recording:
        real, imaginary = first.load(), second.load()
        if (real.length, real.rate_hz) != (imaginary.length, imaginary.rate_hz):
            raise InputError(
                f"In {path}, I has {real.length} samples and Q has {imaginary.length}, or their rates differ. "
                "Give --channel two channels that were recorded together."
            )

        def chunks() -> Iterator[Array]:
            for i, q in zip(in_chunks(real.chunks()), in_chunks(imaginary.chunks()), strict=True):
                samples = i.copy()
                samples.imag = q.real
                yield samples

        return Recording(real.length, chunks, real.rate_hz, real.rate_doubt)

    return Channel(load, f"c{first.dtype[1:]}")
