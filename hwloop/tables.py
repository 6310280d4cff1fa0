"""Showing an object as a short table, in a terminal or a notebook, and giving its rows to pandas."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from hwloop.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_MOST_ROWS = 40
_MOST_LETTERS = 90


class Tabular:
    """A subclass gives `rows`, and may choose what is shown of them."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__repr__" not in vars(cls):  # A dataclass leaves alone only a method of the class's own.
            cls.__repr__ = Tabular.__repr__  # type: ignore[method-assign]

    def rows(self) -> list[Row]:
        """One dictionary for each row of `to_pandas`."""
        raise NotImplementedError

    def _title(self) -> str:
        return type(self).__name__

    def _shown_rows(self) -> list[Row]:
        return self.rows()

    def to_pandas(self) -> "pd.DataFrame":
        try:
            import pandas as pd
        except ImportError:
            raise InputError("to_pandas needs pandas. Install it with `pip install pandas`.") from None
        return pd.DataFrame(self.rows())

    def __repr__(self) -> str:
        headings, cells = _cells(self._shown_rows())
        return f"{self._title()}\n{text_table(cells, headings)}" if cells else self._title()

    def _repr_html_(self) -> str:
        headings, cells = _cells(self._shown_rows())
        lines = [_html_row("th", headings), *(_html_row("td", row) for row in cells)]
        # Jupyter would take what lies between two dollar signs for mathematics.
        opening = f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(self._title())}</caption>'
        return "\n".join([opening, *lines, "</table>"])


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _cells(rows: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """Headings, and the text under them. Empty columns are left out, and a single row is turned on its side."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    names = [name for name in names if any(row.get(name) is not None for row in rows)]
    if len(rows) == 1:
        return [], [[name, _text(rows[0][name])] for name in names]
    cells = [[_text(row.get(name)) for name in names] for row in rows]
    if len(cells) > _MOST_ROWS:
        cells[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [["..."] * len(names)]
    return names, cells


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value)) if len(value) <= 4 else f"{len(value)} values"
    text = "-" if value is None else " ".join(str(value).split())
    return text if len(text) <= _MOST_LETTERS else f"{text[: _MOST_LETTERS - 3]}..."


def text_table(rows: Sequence[Sequence[str]], headings: Sequence[str] = ()) -> str:
    """Cells are plain text, never markup, and no figure is cut to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # A box adds a space of its own between columns.
    rule, gap = (box.SIMPLE_HEAD, 1) if headings else (None, 2)
    table = Table(*headings, box=rule, show_header=bool(headings), show_edge=False, padding=(0, gap, 0, 0))
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=1000, color_system=None, force_jupyter=False)
    with console.capture() as drawn:
        console.print(table)
    # Padding at the end of a short row would wrap into an empty line on a narrow terminal.
    return "\n".join(line.rstrip() for line in drawn.get().splitlines())
