"""An oscilloscope's CSV, or any other table of samples in text."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.formats.csv_columns import is_number
from hwloop.formats.csv_layout import TableLayout, find_layout, open_text, split
from hwloop.formats.rates import axis_rate
from hwloop.formats.recording import Channel, Contents, Recording, to_samples

log = logging.getLogger("hwloop")

_BLOCK_CHARACTERS = 2**20
_BLOCK_ROWS = 2**17
_SLOW_LINES = 256


def read(path: Path, stack: ExitStack) -> Contents:
    layout = find_layout(path)
    table = _Table(path, layout, stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
    return Contents(
        {
            (column.name,): Channel(partial(table.recording, place), "r", column.named, column.aliases)
            for place, column in enumerate(layout.signals)
        }
    )


@dataclass
class _Extent:
    """The rows in which a column has values. Scopes leave cells empty at either end, where a channel had no data."""

    first: int | None = None
    end: int = 0
    gap_line: int | None = None
    problem: str | None = None


class _Table:
    """The text is parsed once, into a scratch file: the rate needs all the times before the first sample is used."""

    def __init__(self, path: Path, layout: TableLayout, spool: IO[bytes]) -> None:
        self._path, self._layout, self._spool = path, layout, spool
        self._columns = [*layout.signals, *dict.fromkeys(signal.time for signal in layout.signals if signal.time)]
        self._extents = [_Extent() for _ in self._columns]
        self._footer: tuple[int, str] | None = None

    def recording(self, place: int) -> Recording:
        rows, extent, layout = self._rows, self._extents[place], self._layout
        if extent.problem:
            raise InputError(extent.problem)
        first, end = extent.first or 0, extent.end
        if 0 < end - first < rows:
            log.warning(
                f"{self._path} has no value for {self._columns[place].name} in {rows - end + first} rows at its ends, "
                "which are left out."
            )
        rate = layout.stated
        if time := layout.signals[place].time:
            rate = axis_rate(self._read(self._columns.index(time), first, end), rate[0])
        return Recording(end - first, lambda: map(to_samples, self._read(place, first, end)), *rate)

    def _read(self, place: int, first: int, end: int) -> Iterator[Array]:
        row_bytes = 8 * len(self._columns)
        for row in range(first, end, _BLOCK_ROWS):
            self._spool.seek(row * row_bytes)
            block = np.frombuffer(self._spool.read(min(_BLOCK_ROWS, end - row) * row_bytes))
            yield block[place :: len(self._columns)] * self._columns[place].unit.scale

    @cached_property
    def _rows(self) -> int:
        rows, line = 0, self._layout.first_line + 1
        with open_text(self._path) as file:
            for _ in islice(file, self._layout.first_line):
                pass
            while text := file.read(_BLOCK_CHARACTERS) + file.readline():
                lines = text.removesuffix("\n").split("\n")
                for block, numbers in self._blocks(text, lines, line):
                    self._extend(block, rows, numbers)
                    self._spool.write(block.tobytes())
                    rows += len(block)
                line += len(lines)
        if self._footer:
            log.warning(
                f"{self._path} ends with text, from line {self._footer[0]} ({self._footer[1]!r}), which is left out."
            )
        return rows

    def _blocks(self, text: str, lines: list[str], first_line: int) -> Iterator[tuple[Array, list[int]]]:
        """Rows, and their lines if any cell may be empty. Only what the fast parser refuses is read cell by cell."""
        if (block := self._parse_quickly(text, lines)) is not None:
            yield block, []
        elif len(lines) <= _SLOW_LINES:
            yield self._parse(lines, first_line)
        else:
            for start in range(0, len(lines), _SLOW_LINES):
                part = lines[start : start + _SLOW_LINES]
                yield from self._blocks("\n".join(part), part, first_line + start)

    def _parse_quickly(self, text: str, lines: list[str]) -> Array | None:
        """Rows that are all alike and all numbers, or None."""
        layout, separator = self._layout, self._layout.separator
        if self._footer or not text.strip() or (layout.decimal == "," and ("." in text or separator == ",")):
            return None
        cells = split(next(filter(None, lines)), separator)
        if any(cells[layout.width :]):
            return None
        if layout.decimal == ",":
            lines = text.replace(",", ".").split("\n")
        wanted = [column.index for column in self._columns]
        wanted += [] if layout.lead in wanted else [layout.lead]
        delimiter = None if separator == " " else separator
        try:
            block = np.loadtxt(lines, delimiter=delimiter, usecols=wanted, comments=None, quotechar='"', ndmin=2)
        except ValueError:
            return None
        are_alike = delimiter is None or text.count(delimiter) == len(block) * (len(cells) - 1)
        return block[:, : len(self._columns)] if are_alike and np.isfinite(block).all() else None

    def _parse(self, lines: list[str], first_line: int) -> tuple[Array, list[int]]:
        """Cell by cell, with NaN for an empty one. Also gives each row's line."""
        layout, rows, numbers = self._layout, [], []
        for number, line in enumerate(lines, first_line):
            cells = split(line, layout.separator) + [""] * layout.width
            if not any(cells):
                continue
            lead, values = cells[layout.lead], [cells[column.index] for column in self._columns]
            if (lead and not is_number(lead)) or not any(map(is_number, [lead, *values])):
                self._footer = self._footer or (number, line.strip()[:60])
                continue
            if self._footer:
                raise InputError(
                    f"Line {self._footer[0]} of {self._path} ({self._footer[1]!r}) is not a row of numbers, and more "
                    "rows follow it. Mend that line, or save each record in a file of its own."
                )
            if any(map(is_number, cells[layout.width :])):
                raise InputError(
                    f"Line {number} of {self._path} ({line.strip()[:60]!r}) has more numbers than the others. Mend it."
                )
            rows.append([self._value(cell, place, number) for place, cell in enumerate(values)])
            numbers.append(number)
        return np.array(rows, float).reshape(-1, len(self._columns)), numbers

    def _value(self, cell: str, place: int, line: int) -> float:
        if not cell or cell.lower() == "nan":
            return np.nan
        if not is_number(cell):
            cause = "which is not a number. Mend it"
        elif {".", ","}.difference(self._layout.decimal).intersection(cell):
            cause = f"though the decimal mark elsewhere is {self._layout.decimal!r}. Save it with one kind"
        elif np.isfinite(value := float(cell.replace(",", ".").replace("∞", "inf"))):
            return value
        else:
            cause = "so the signal was out of the scope's range. Record it again on a wider range"
        extent = self._extents[place]
        extent.problem = (
            extent.problem or f"Line {line} of {self._path} has {cell[:40]!r} for {self._columns[place].name}, {cause}."
        )
        return np.nan

    def _extend(self, block: Array, row: int, lines: list[int]) -> None:
        """Note where each column has values in the `block` that starts at `row`, and any gap between them."""
        for column, extent, present in zip(self._columns, self._extents, ~np.isnan(block.T), strict=True):
            filled = np.flatnonzero(present)
            if len(filled) and extent.first is None:
                extent.first = extent.end = row + int(filled[0])
            if extent.first is None:
                continue
            start = max(0, extent.first - row)
            if extent.gap_line is None and not present[start:].all():
                extent.gap_line = lines[start + int(np.argmin(present[start:]))]
            if len(filled):
                if row + filled[-1] + 1 - extent.end > len(filled) and not extent.problem:
                    extent.problem = (
                        f"Line {extent.gap_line} of {self._path} has no value for {column.name}. "
                        "Mend it, or cut the file there."
                    )
                extent.end = row + int(filled[-1]) + 1
