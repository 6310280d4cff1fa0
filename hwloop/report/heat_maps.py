"""BER and EVM over two keys."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import NullFormatter

from hwloop.report.findings import Entry, Findings
from hwloop.report.labels import axis_label, ber_text, literal, number, tick_label
from hwloop.report.parts import NothingToDraw, chosen, lost_frames, name_ticks, new_panels, record_score
from hwloop.report.style import Plot, styled

_MOST_LABELLED_CELLS = 8
_MARKS = {"<": "\N{WHITE DOWN-POINTING SMALL TRIANGLE}", "lost": "\N{MULTIPLICATION SIGN}"}
"""What is left of a cell's text where there is no room for it."""


def _grid(findings: Findings, has: Callable[[Entry], object]) -> tuple[list[Entry], list[list[Any]]]:
    """The entries that fill a heat map, and the values along each of its sides."""
    keys = findings.keys
    entries, _ = chosen(
        findings, lambda entry: has(entry) and all(entry.value(key) is not None for key in keys), "a known payload"
    )
    sides = [findings.ordered(entries, key) for key in keys]
    if len(keys) != 2 or min(map(len, sides)) < 2:
        raise NothingToDraw("A heat map needs points that differ in exactly two keys. Choose among them with `where`.")
    return entries, sides


def _draw_map(
    axes: Axes, findings: Findings, sides: list[list[Any]], cells: dict[Entry, tuple[float, str]], scale: Normalize
) -> Any:
    """`cells` gives each entry's value and its text. A value of NaN leaves the cell grey."""
    grid = np.full((len(sides[1]), len(sides[0])), np.nan)
    colours = colormaps["viridis_r"].with_extremes(bad="#eeeeee")
    for entry, (value, text) in cells.items():
        column, row = (side.index(entry.value(key)) for side, key in zip(sides, findings.keys, strict=True))
        grid[row, column] = value
        if max(grid.shape) > _MOST_LABELLED_CELLS:
            text = next((mark for start, mark in _MARKS.items() if text.startswith(start)), "")
        ink = "white" if np.isfinite(value) and scale(value) > 0.45 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=5.5, color=ink, in_layout=False)
    mesh = axes.pcolormesh(*(np.arange(len(side) + 1) - 0.5 for side in sides), grid, norm=scale, cmap=colours)
    name_ticks(axes, sides[0])
    ticks = range(0, len(sides[1]), -(-len(sides[1]) // 12))
    axes.set_yticks(ticks, [tick_label(sides[1][tick], 16) for tick in ticks])
    axes.set(xlabel=axis_label(findings.keys[0]), ylabel=axis_label(findings.keys[1]))
    axes.grid(False)
    return mesh


@styled
def ber_map_figure(findings: Findings) -> Plot:
    """BER over two keys, for each receiver."""
    entries, sides = _grid(findings, lambda entry: entry.scores)
    figure, panels = new_panels(entries, len(findings.receivers), 2.5, sharey=True)
    maps = [{entry: _ber_cell(entry, name) for entry in entries} for name in findings.receivers]
    rates = [value for cells in maps for value, _ in cells.values() if value > 0] or [1e-2]
    scale = LogNorm(10 ** np.floor(np.log10(min(rates))), 10 ** np.floor(np.log10(max(rates)) + 1))
    for axes, name, cells in zip(panels, findings.receivers, maps, strict=True):
        mesh = _draw_map(axes, findings, sides, cells, scale)
        axes.set_title(literal(name, 30))
        axes.set_ylabel(axes.get_ylabel() if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
        for entry in entries:
            record_score(figure, findings, entry, name)
    figure.mark(lost_frames(entries))
    figure.colorbar(mesh, ax=panels, label="BER", pad=0.02).ax.yaxis.set_minor_formatter(NullFormatter())
    figure.caption = (
        "Uncoded BER over both keys. A grey cell had no errors (< its 95% upper bound, or a triangle) or no frames."
    )
    return figure


def _ber_cell(entry: Entry, name: str) -> tuple[float, str]:
    score = entry.scores[name]
    if score.ber is None or score.ber_ci is None:
        return np.nan, "" if entry.summary.frames_found else "lost"
    # A bound can exceed a neighbour's measured rate, so it gets no colour.
    return score.ber or np.nan, ber_text(score, ".0e").replace(" ", "")


@styled
def evm_map_figure(findings: Findings) -> Plot:
    """The link's EVM over two keys."""
    entries, sides = _grid(findings, lambda entry: entry.summary.frames_sent)
    figure, (axes,) = new_panels(entries, 1, 2.5)
    known = {entry: evm_db for entry in entries if (evm_db := entry.summary.evm_db) is not None and np.isfinite(evm_db)}
    cells = {entry: (known[entry], number(known[entry])) if entry in known else (np.nan, "lost") for entry in entries}
    low, high = min(known.values(), default=0), max(known.values(), default=0)
    mesh = _draw_map(axes, findings, sides, cells, Normalize(low, max(high, low + 3)))
    figure.colorbar(mesh, ax=axes, label="Link EVM (dB)", pad=0.02)
    for entry in entries:
        figure.record(**findings.columns(entry), evm_db=entry.summary.evm_db, frames_lost=entry.summary.frames_lost)
    figure.caption = (
        "The link's EVM over both keys. The brightest cell has the lowest, though not always the lowest BER."
    )
    return figure
