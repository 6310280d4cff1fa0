"""Working out how a table of samples is laid out: its separator, its decimal mark, and where its numbers start.

There is no list of makers here. Every scope writes some lines of settings, perhaps a line of names and a line of
units, and then rows that all have one shape.
"""

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TextIO

import numpy as np

from hwloop.errors import InputError
from hwloop.formats.csv_columns import Column, Row, heading_rows, is_heading, is_number, signal_columns, statements
from hwloop.formats.rates import Rate, stated_rate

_PROBE_CHARACTERS = 2**16
_MOST_COLUMNS = 256
_MOST_HEADER_LINES = 1000
_SEPARATORS = ";", "\t", ",", "|", " "
_COMPLEX = re.compile(r"\d ?[-+] ?\d*\.?\d+(?:[eE][-+]?\d+)?[ij]\b")
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)? ?\w?[VA]")
# Between spaces, a unit in brackets belongs to the name before it, and a comment's mark is no cell.
_WORD = re.compile(r"[^\s(\[]\S*(?:\s+[(\[][^)\]]*[)\]])?|\S+")


@dataclass(frozen=True)
class TableLayout:
    separator: str
    decimal: str
    first_line: int
    """The lines before it are the header."""
    width: int
    """A number in a cell beyond this many has no column."""
    signals: list[Column]
    lead: int
    """The first column of numbers. A row with text there is not data."""
    stated: Rate


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def split(line: str, separator: str) -> Row:
    line = unicodedata.normalize("NFKC", line).replace("\N{MINUS SIGN}", "-")
    if separator == " ":
        return _WORD.findall(re.sub(r"^[#%] (?=\D)", "", line))
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _shape(row: Row) -> str:
    """A letter for each cell: number, text, or a space for nothing."""
    return "".join("n" if is_number(cell) else "t" if cell else " " for cell in row).rstrip()


def _probe(path: Path) -> tuple[list[str], list[str]]:
    """The first lines, and some from the middle: those have no header, nor the empty cells that scopes start with."""
    with open_text(path) as file:
        text = file.read(_PROBE_CHARACTERS)
        head = middle = text.split("\n")
        if len(text) == _PROBE_CHARACTERS:
            file.seek(path.stat().st_size // 2 - 1024)
            head, middle = head[:-1], file.read(_PROBE_CHARACTERS).split("\n")[1:-1]
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8. If it holds raw samples, end its name in .bin.")
    if len(re.split("[,;\t]", text.strip().partition("\n")[0])) > _MOST_COLUMNS:
        raise InputError(f"{path} has its samples along a row. Save them as a column, one sample to a line.")
    filled = [line for line in middle if line.strip(' \t,;|"')]
    lines = filled[max(0, len(filled) // 2 - 100) :][:200]
    if 2 * sum(_COMPLEX.search(line) is not None for line in lines) > len(lines):
        raise InputError(f"{path} has complex numbers as text. Save I and Q in two columns, or save a .mat or .npy.")
    return head[:_MOST_HEADER_LINES], lines


def find_layout(path: Path) -> TableLayout:
    head, lines = _probe(path)
    separator = _separator(path, lines, head)
    shapes = Counter(shape for line in lines if "n" in (shape := _shape(split(line, separator))))
    # The commonest shape, where rows without text count for far more than settings do.
    shape = max(shapes, key=lambda shape: shapes[shape] * (1 if "t" in shape else 100))
    indices = [index for index, kind in enumerate(shape) if kind == "n"]
    body = [row for line in lines if _is_data(row := split(line, separator), shape)]
    rows = [split(line, separator) for line in head]
    first = _first_data_row(path, rows, shape, body[-1])
    # Such a column would pass for a note, and another for the signal.
    if quantities := [cell for cell in body[-1][indices[0] :] if _WITH_UNIT.fullmatch(cell)]:
        raise InputError(f"{path} has units in its cells, as in {quantities[0]!r}. Put them in the columns' names.")
    decimal = _decimal_mark(path, [row[index] for row in body for index in indices])

    header = [row for row in rows[:first] if any(row)]
    # Tektronix writes its settings to the left of the first rows.
    beside = rows[first : first + 32] if indices[0] >= 2 else []
    values = np.array([[row[index].replace(",", ".").replace("∞", "inf") for index in indices] for row in body], float)
    _require_own_decimal_mark(path, header, indices, separator)
    if not header and len(shape) > 1 and rows[first] == list(map(str, range(len(shape)))) and (values % 1).any():
        raise InputError(
            f"{path} opens with {separator.join(rows[first])!r}, which is either a sample or pandas' column numbers. "
            "Put names in its place, or above it."
        )
    stated = stated_rate((key, value.replace(decimal, ".")) for key, value in statements(header + beside))
    # Names with spaces in them cannot be matched to their columns.
    named = header if separator != " " or all(len(row) == len(shape) for row in header[-1:]) else []
    signals = signal_columns(path, named, beside, indices, values, stated[0] is not None)
    signals, stated = _doubting_times(signals, stated, body[-1][0] if shape[0] == "t" else None)
    width = max([len(shape), *map(len, heading_rows(named, indices)[:1])])
    return TableLayout(separator, decimal, first, width, signals, indices[0], stated)


def _doubting_times(signals: list[Column], stated: Rate, first_text: str | None) -> tuple[list[Column], Rate]:
    """Times in an unknown unit or as text give no rate, and nor may the bench's be assumed in their place."""
    time = next((signal.time for signal in signals), None)
    if time and not time.unit.kind and re.search(r"[(\[]\D+[)\]]", heading := " ".join(time.aliases)):
        doubt = f"the unit of {heading!r} is not one of s, ms, us, ns or ps"
        return [replace(signal, time=None) for signal in signals], stated if stated[0] else (None, doubt)
    if not time and not any(stated) and first_text is not None:
        return signals, (None, f"its first column holds {first_text[:40]!r}, not a number of seconds")
    return signals, stated


def _separator(path: Path, lines: list[str], head: list[str]) -> str:
    """The one that leaves the most rows without text; else the most rows with a number."""
    shapes = {separator: [_shape(split(line, separator)) for line in lines] for separator in _SEPARATORS}

    def score(separator: str) -> tuple[int, int, bool]:
        numeric = [shape for shape in shapes[separator] if "n" in shape]
        clean = sum("t" not in shape for shape in numeric)
        return clean if clean > 1 else 0, len(numeric), 2 * sum(separator in line for line in lines) > len(lines)

    best = max(_SEPARATORS, key=score)
    if not score(best)[1]:
        raise InputError(f"{path} holds no rows of numbers. Save one sample to a line, with I and Q in two columns.")
    is_one_number = set(shapes[";"][len(lines) // 2 :]) == {"n"} and re.search(r",\d", "\n".join(lines[-20:]))
    return _comma_or_none(path, lines, head) if best == "," and is_one_number else best


def _comma_or_none(path: Path, lines: list[str], head: list[str]) -> str:
    """For rows such as `0,25`: a comma if they hold two numbers, and a separator that they lack if they hold one."""
    titles = [shape for line in head[:100] if "t" in (shape := _shape(split(line, ",")))]
    if titles and len(titles[-1]) >= 2:
        return ","
    if titles and any(re.fullmatch(r"-0,\d+|.*,0\d+|.*e.*", line, re.IGNORECASE) for line in lines):
        return ";"
    raise InputError(
        f"In {path}, {lines[-1].strip()!r} is either two numbers or one with a decimal comma. "
        "Add a line that names the two columns, or save it with decimal points."
    )


def _is_data(row: Row, shape: str) -> bool:
    """Tektronix writes its settings beside the first rows, which is why those start with empty cells."""
    own, lead = _shape(row).ljust(len(shape)), shape.index("n")
    return all(own[index] == "n" for index, kind in enumerate(shape) if kind == "n") and (
        lead >= 2 or own[:lead] == shape[:lead]
    )


def _first_data_row(path: Path, rows: list[Row], shape: str, typical: Row) -> int:
    lead, filled = shape.index("n"), [index for index, row in enumerate(rows) if any(row)]
    for index, after in pairwise([*filled, len(rows)]):
        own, next_own = (_shape(rows[at] if at < len(rows) else []).ljust(len(shape)) for at in (index, after))
        # A row may lack values, but a lone row of numbers above the names is a setting.
        begins = own[lead] == "n" and (lead >= 2 or own[:lead] == shape[:lead])
        if begins and own[0] == "t" and typical[0][:1].isdigit():  # a date, not LabVIEW's `delta t`
            begins = rows[index][0][:1].isdigit()
        if begins and not (shape.count("n") > 1 and next_own[lead] != "n" and "t" in next_own):
            above = [at for at in filled if at < index][-2:]
            return above[1] if len(above) == 2 and _is_spoilt(rows[above[0]], rows[above[1]], shape) else index
    raise InputError(f"{path} has no row of samples in its first {len(rows)} lines. Shorten its header.")


def _is_spoilt(heading: Row, row: Row, shape: str) -> bool:
    """Whether `row` is the first row of samples with a bad first cell, rather than one more line of the header."""
    if len(heading) < len(shape) or _shape(row)[1:] != shape[1:] or "n" not in shape[1:]:
        return False
    return is_heading(heading[0]) and heading[1][:1].isalpha()


def _decimal_mark(path: Path, cells: list[str]) -> str:
    point, comma = (next((cell for cell in cells if mark in cell), None) for mark in ".,")
    if point and comma:
        raise InputError(
            f"{path} has both {point} and {comma}, so its decimal mark is ambiguous. Save it with one kind."
        )
    return "," if comma else "."


def _require_own_decimal_mark(path: Path, header: list[Row], indices: list[int], separator: str) -> None:
    if separator == "," and header and 2 <= len(header[-1]) == len(indices) / 2 and all(header[-1]):
        raise InputError(
            f"{path} names {len(indices) // 2} columns, and its rows have {len(indices)} numbers. If commas are both "
            "its separator and its decimal mark, save it again with semicolons or decimal points."
        )
