"""Reading what can be read of a bench file that is not valid TOML, for `hwloop off` alone."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hwloop.bench.keys import assign, flatten
from hwloop.errors import HwloopError

_HEADER = re.compile(r"\s*\[+\s*([\w.\s\"'-]*)")
_MOST_STATEMENT_LINES = 40


def forgiving_table(text: str) -> dict[str, Any]:
    """A key that is given two values has both, as a list, so that neither is trusted."""
    values: dict[str, Any] = {}
    for key, value in _statements(text.splitlines()):
        values[key] = [values[key], value] if values.get(key, value) != value else value
    table: dict[str, Any] = {}
    for key, value in values.items():
        with suppress(HwloopError):
            assign(table, key, value)
    return table


def _statements(lines: list[str]) -> Iterator[tuple[str, Any]]:
    """Dotted keys in lower case, each with its value. One that TOML cannot read is taken as text."""
    prefix = ""
    place = 0
    while place < len(lines):
        line = lines[place]
        count = 1
        if header := _HEADER.match(line):
            prefix = re.sub(r"[\s\"']", "", header[1]) + "."
        elif statement := re.match(r"\s*([\w.-]+)\s*[=:\s]([^#]*)", line):
            found = {statement[1]: statement[2].strip().strip("\"'“”‘’")}  # noqa: RUF001
            for length in range(1, _MOST_STATEMENT_LINES):
                with suppress(tomllib.TOMLDecodeError, RecursionError):
                    found = flatten(tomllib.loads("\n".join(lines[place : place + length])))
                    count = length
                    break
            yield from ((f"{prefix}{key}".lower(), value) for key, value in found.items())
        place += count
