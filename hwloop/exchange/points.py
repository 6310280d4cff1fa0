"""Reading a user's table of constellation points."""

import re
from pathlib import Path

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.exchange.sources import open_source
from hwloop.formats.csv_columns import Row, is_number
from hwloop.formats.csv_layout import open_text, split
from hwloop.formats.units import plain
from hwloop.phy.constellation import unit_power

_TEXT_SUFFIXES = ".csv", ".tsv", ".txt"
SUFFIXES = *_TEXT_SUFFIXES, ".npy", ".npz", ".mat"
_SIZES = [2**bits for bits in range(1, 9)]
_MOST_CHARACTERS = 2**18
_HEADINGS = {
    "I": re.compile("i|x|re|real(?:part)?|inphase"),
    "Q": re.compile("q|y|im|imag(?:inary)?(?:part)?|quadrature"),
    "label": re.compile("|labels?|bits|index|symbol|n|k"),
}
_COMMENT = re.compile(r"(?:# |%).*\d")
"""One without a digit is kept, since NumPy writes the columns' names as a comment."""
_FORM = "Write one point to a line, as I,Q in the order of the labels, or as label,I,Q."


def read_points(path: Path) -> Array:
    """Complex64 `(2^m,)` at unit power, indexed by label."""
    return checked_points(_read_text(path) if path.suffix.lower() in _TEXT_SUFFIXES else _read_array(path), str(path))


def checked_points(points: Array, name: str) -> Array:
    """The same for a vector, or for rows of I and Q. Errors call it `name`."""
    if points.dtype.kind in "iuf" and points.shape[1:] == (2,):
        points = points @ np.array([1, 1j])
    if points.dtype.kind not in "iufc" or points.ndim != 1:
        raise InputError(f"{name} must be a vector of complex numbers, or rows of I and Q.")
    if len(points) not in _SIZES:
        raise InputError(f"{name} holds {len(points)} points: it must hold 2, 4, 8, ... or 256.")
    if not np.isfinite(points).all():
        raise InputError(f"In {name}, point {np.argmin(np.isfinite(points))} is not a finite number.")
    scaled = unit_power(points / np.abs(points).max()) if points.any() else points
    first, second = np.nonzero(np.triu(scaled[:, None] == scaled, 1))
    if len(first):
        raise InputError(f"In {name}, labels {first[0]} and {second[0]} have the same point. Each needs its own.")
    return scaled


def _read_array(path: Path) -> Array:
    with open_source(path, complex_link=True) as source:
        recording = source.recordings[0]
        if recording.length > _SIZES[-1]:
            raise InputError(f"{path} holds {recording.length} values, and a table of points at most {_SIZES[-1]}.")
        return np.concatenate(list(recording.chunks())).astype(complex)


def _read_text(path: Path) -> Array:
    with open_text(path) as file:
        text = file.read(_MOST_CHARACTERS)
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = ["" if _COMMENT.match(line) else line for line in text.split("\n")]
    # The first that fits is taken, so a semicolon or a tab makes a comma a decimal mark.
    readings = [[split(line, separator) for line in lines] for separator in ";\t,| "]
    rows = max(readings, key=_fit)
    places = [place for place, row in enumerate(rows) if _is_point(row)]
    if not places:
        raise InputError(f"{path} holds no points. {_FORM}")
    first = rows[places[0]]
    named_at = [place for place in range(places[0]) if {"I", "Q"} & set(map(_role, rows[place]))]
    for place in range(named_at[-1] + 1 if named_at else 0, len(rows)):
        is_title = place < places[0] and len(rows[place]) == 1
        if _numbers(rows[place]) not in ([], _numbers(first)) and not is_title:
            line = f"Line {place + 1} of {path}, {lines[place][:60]!r},"
            raise InputError(f"{line} is unlike line {places[0] + 1}, {lines[places[0]][:60]!r}. {_FORM}")
    heading = rows[named_at[-1]] if named_at else next(filter(None, reversed(rows[: places[0]])), [])
    named = _named(path, heading, [rows[place] for place in places])
    points = np.array([_value(cell) for cell in named["I"]])
    if "Q" in named:
        points.imag = [_value(cell).real for cell in named["Q"]]
    return points[np.argsort(_labels(path, named["label"]))] if "label" in named else points


def _numbers(row: Row) -> list[int]:
    """The columns that hold one."""
    return [column for column, cell in enumerate(row) if is_number(cell) or _is_complex(cell)]


def _is_point(row: Row) -> bool:
    return len(_numbers(row)) > 1 or any(map(_is_complex, row))


def _fit(rows: list[Row]) -> tuple[int, int]:
    """How many rows are points and nothing else, and how many are points."""
    points = list(filter(_is_point, rows))
    return sum(len(_numbers(row)) == sum(map(bool, row)) for row in points), len(points)


def _is_complex(cell: str) -> bool:
    """As NumPy or MATLAB writes it."""
    try:
        _value(cell)
    except ValueError:
        return False
    return re.search(r"[\d.][ij]\)?$", cell) is not None and "," not in cell


def _value(cell: str) -> complex:
    number = cell.replace(",", ".").replace(" ", "").replace("∞", "inf")
    return complex(re.sub(r"i(\)?)$", r"j\1", number))


def _role(heading: str) -> str:
    return next((role for role, rule in _HEADINGS.items() if rule.fullmatch(plain(heading))), "")


def _named(path: Path, heading: Row, rows: list[Row]) -> dict[str, list[str]]:
    """The columns of numbers, under `I`, `Q` and `label`. One of complex numbers stands under `I`."""
    columns = _numbers(rows[0])
    is_complex = _is_complex(rows[0][columns[-1]])
    roles = ["label", "I"] if is_complex else ["label", "I", "Q"]
    if len(columns) > len(roles):
        raise InputError(f"{path} has {len(columns)} numbers to a line. {_FORM}")
    roles = roles[-len(columns) :]
    if len(heading) > columns[-1] and heading[columns[-1]] and not is_complex:
        stated = [_role(heading[column]) for column in columns]
        if sorted(stated) != sorted(roles):
            found = ", ".join(heading[column] for column in columns)
            raise InputError(f"The numbers in {path} stand under {found}, and must be {', '.join(roles)}.")
        roles = stated
    return {role: [row[column] for row in rows] for role, column in zip(roles, columns, strict=True)}


def _labels(path: Path, cells: list[str]) -> Array:
    """Numbers from 0 or from 1, or strings of bits."""
    readings = [np.array([_value(cell).real for cell in cells])]
    if all(re.fullmatch("[01]{1,8}", cell) for cell in cells):
        readings.append(np.array([int(cell, 2) for cell in cells]))
    for labels in readings:
        if any(np.array_equal(np.sort(labels), start + np.arange(len(cells))) for start in (0, 1)):
            return labels
    raise InputError(f"The labels in {path} must run from 0 to {len(cells) - 1}, each once, as numbers or as bits.")
