"""What a table's header says about its columns: which are times and which are signals, their names and their units."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.formats.rates import is_axis, is_index
from hwloop.formats.units import Unit, parse_unit, plain, split_unit

_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf|infinity|∞)", re.IGNORECASE)
_AXIS_NAME = re.compile(r"t|x|xaxis|xvalue|time.*|seconds?|index|n|nr|no|samples?|sequence")
_SIGNAL_NAME = re.compile(r"i|q|re|im|real|imag|(?:c|ch|channel)(?:\d+|[a-h]).*")
_LABEL_KEY = re.compile("channel(?:data|name)?|source|labels?|tracename")
_AXIS_UNIT_KEY = re.compile("(?:horizontal|h|x)units?")

Row = list[str]


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    unit: Unit
    aliases: tuple[str, ...] = ()
    """What else the header calls it, such as the label that it had on the scope's screen."""
    named: bool = True
    time: "Column | None" = None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_heading(cell: str) -> bool:
    """Whether it is one of the usual names for a column."""
    key = plain(split_unit(cell)[0])
    return bool(_AXIS_NAME.fullmatch(key) or _SIGNAL_NAME.fullmatch(key))


def heading_rows(header: list[Row], indices: list[int]) -> list[Row]:
    """The line of names and the line of units, as far as the header ends with them."""
    if not header:
        return []
    rows = header[-2:] if (has_units := _is_units(_cells(header[-1], indices))) else header[-1:]
    if has_units and len(rows) == 1:
        return rows
    names = _cells(rows[0], indices)
    # Keysight and pandas call their columns 1 and 2.
    may_count = has_units or not rows[0][0] or is_heading(rows[0][0])
    if all(names[1:] or names) and all(not is_number(name) or (may_count and len(name) <= 2) for name in names):
        return rows
    return rows[1:]


def signal_columns(
    path: Path, header: list[Row], beside: list[Row], indices: list[int], values: Array, states_rate: bool
) -> list[Column]:
    """Each with its time column, if it has one. `values` are some rows of the columns at `indices`."""
    columns, second_names = _headed_columns(header, indices)
    places = [place for place, column in enumerate(columns) if not _is_axis(column, place, values)]
    axis_units = (row[1] for row in header + beside if row[1:] and _AXIS_UNIT_KEY.fullmatch(plain(row[0])))
    stated_unit = parse_unit(next(axis_units, ""))
    times = [
        column if column.unit.kind else replace(column, unit=stated_unit or Unit())
        for place, column in enumerate(columns)
        if place not in places and (not is_index(values[:, place]) or (column.unit.kind and not states_rate))
    ]
    if times and times[0].unit.kind == "hz":
        raise InputError(f"{path} is a spectrum: its axis is in Hz. Save the waveform against time.")
    signals = [columns[place] for place in places]
    namings = [[signal.name for signal in signals], [second_names[place] for place in places]]
    namings += _labels(header, beside, [signal.index for signal in signals])
    return [replace(signal, time=_time_of(signal, times)) for signal in _named(signals, namings)]


def _headed_columns(header: list[Row], indices: list[int]) -> tuple[list[Column], Row]:
    """The columns as their headings give them, and any names that stand in the line of units."""
    headings, blank = [_cells(row, indices) for row in heading_rows(header, indices)], [""] * len(indices)
    units = headings.pop() if headings and _is_units(headings[-1]) else blank
    columns = []
    for index, heading, below in zip(indices, headings[0] if headings else blank, units, strict=True):
        name, unit = split_unit(heading)
        unit = parse_unit(below) or split_unit(below)[1] or unit or Unit()
        columns.append(Column(index, name, unit, tuple(filter(None, [heading, below]))))
    return columns, ["" if parse_unit(cell) else split_unit(cell)[0] for cell in units]


def _time_of(signal: Column, times: list[Column]) -> Column | None:
    """Where each channel has its own time column, that stands to its left."""
    to_the_left = [time for time in times if time.index < signal.index]
    return to_the_left[-1] if to_the_left else next(iter(times), None)


def statements(rows: list[Row]) -> Iterator[tuple[str, str]]:
    """Keys with their values, which stand in the same cell, in the next one, or (Rigol's `Increment`) below."""
    for row, below in pairwise([*rows, []]):
        for index, cell in enumerate(row):
            key, *value = re.split("[=:]", cell, maxsplit=1)
            places = *value, *row[index + 1 : index + 2], *below[index : index + 1]
            yield key.strip(), next((text for text in places if re.search(r"\d", text)), "")


def _cells(row: Row, indices: list[int]) -> Row:
    return [row[index] if index < len(row) else "" for index in indices]


def _is_units(cells: Row) -> bool:
    """`Second,Volt`, `(us),(bar)` and `ms,counts` are units. `A,B` are names, and `s,s` is a setting."""
    kinds = [unit.kind if (unit := parse_unit(cell)) else None for cell in cells]
    if not cells[-1] or set(kinds) == {"s"}:
        return False
    return kinds[0] == "s" or all(
        kind is not None or not plain(cell) or re.fullmatch(r"\(\D*\)", cell)
        for kind, cell in zip(kinds, cells, strict=True)
    )


def _is_axis(column: Column, place: int, values: Array) -> bool:
    key = plain(column.name)
    if column.unit.kind in ("s", "hz"):
        return place == 0 or is_heading(column.name) or is_axis(values[:, place])
    if values.shape[1] == 1 or column.unit.kind or _SIGNAL_NAME.fullmatch(key):
        return False
    if key.startswith("time"):
        return True
    repeats_first = place > 0 and np.array_equal(values[:, place], values[:, 0])
    return (place == 0 or repeats_first or _AXIS_NAME.fullmatch(key) is not None) and is_axis(values[:, place])


def _labels(header: list[Row], beside: list[Row], indices: list[int]) -> Iterator[Row]:
    """The signals' names by each of the settings that gives some."""
    for row in header:
        key = plain(row[0])
        given = [cell for cell in row if cell and plain(cell) != key]
        if not (_LABEL_KEY.fullmatch(key) or (not key and all(_SIGNAL_NAME.fullmatch(plain(cell)) for cell in given))):
            continue
        # In `Channel,CH1,,Channel,CH2`, a name need not stand above its column.
        if len(given) == len(indices):
            yield given
        elif row.count(row[0]) == 1:
            yield _cells(["", *row[1:]], indices)
    for row in beside:
        yield [
            row[index - 3] if 4 <= index < len(row) and plain(row[index - 4]) == "source" else "" for index in indices
        ]


def _named(signals: list[Column], namings: list[Row]) -> list[Column]:
    """By a naming that tells them all apart, and rather by one like CH1 and CH2."""
    whole = [names for names in namings if len(set(map(plain, names)) - {""}) == len(signals)]
    best = max(whole, key=lambda names: all(_SIGNAL_NAME.fullmatch(plain(name)) for name in names), default=None)
    return [
        replace(
            signal,
            name=best[place] if best else f"CH{place + 1}",
            named=best is not None,
            aliases=(*signal.aliases, *(names[place] for names in namings if names[place])),
        )
        for place, signal in enumerate(signals)
    ]
