"""The look that all figures share, and saving one with its numbers."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike

from hwloop.files import replacing
from hwloop.formats.csv_tables import write_table
from hwloop.inputs import user_path

COLUMN, PAGE = 3.5, 7.16
"""Widths in inches of one column of an IEEE paper, and of both."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
THEORY: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
"""For a curve that was computed or quoted, not measured."""
UPPER_BOUND: dict[str, Any] = {"linestyle": "", "marker": "v", "markersize": 5, "markerfacecolor": "none"}

_MARKERS = "osD^PX*h"
_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # Left unset, it is searched for at every drawing.
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.useoffset": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "grid.color": "#e3e3e3",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "savefig.dpi": 300,
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "hwloop",
}

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def styled(draw: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Draw in hwloop's style, and leave the caller's matplotlib settings alone."""

    @wraps(draw)
    def in_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Made:
        with mpl.rc_context(_STYLE):
            return draw(*arguments, **options)

    return in_style


class Plot(Figure):
    """A matplotlib figure that carries the numbers it shows. It needs no display and no pyplot."""

    def __init__(self, width: float = COLUMN, height: float = 2.6, *, simulated: bool = False) -> None:
        super().__init__(figsize=(width, height), layout="constrained")
        self.rows: list[dict[str, Any]] = []
        self.caption = ""
        if simulated:
            self.mark("Simulated")

    def mark(self, text: str) -> None:
        """Add to the small print above the figure."""
        shown = " · ".join(filter(None, [self.get_suptitle(), text]))
        self.suptitle(shown, x=0.99, horizontalalignment="right", fontsize=6.5, color="#666666")

    def record(self, **columns: Any) -> None:
        """Add rows to the figure's table. Each column is a sequence, or one value for all the rows."""
        count = max((len(values) for values in columns.values() if np.ndim(values)), default=1)
        lists = [values if np.ndim(values) else [values] * count for values in columns.values()]
        self.rows += [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]

    @styled
    def fix_layout(self) -> None:
        """Place the panels now, for good. Otherwise each save does it again, in a trial drawing of its own."""
        FigureCanvasAgg(self)
        if engine := self.get_layout_engine():
            engine.execute(self)
        self.set_layout_engine(None)

    @styled
    def savefig(self, *arguments: Any, **options: Any) -> None:
        super().savefig(*arguments, **options)


def series(index: int) -> dict[str, Any]:
    """The colour and the marker of a curve. Markers keep curves apart in black and white."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[(index + index // 8) % len(_MARKERS)]}


def draw_ber(axes: Axes, x: ArrayLike, ber: ArrayLike, intervals: Sequence[Sequence[float]], **style: Any) -> None:
    """A BER curve on a log axis, with a (low, high) bar at each point. NaN leaves a gap.

    A point with no errors is drawn at its 95% upper bound, as a hollow triangle that points down.
    """
    x, ber = np.asarray(x), np.asarray(ber, float)
    low, high = np.asarray(intervals, float).reshape(-1, 2).T
    axes.set_yscale("log")
    (line,) = axes.plot(x, np.where(ber > 0, ber, np.nan), **style)
    axes.vlines(x[ber > 0], low[ber > 0], high[ber > 0], color=line.get_color(), linewidth=0.8)
    axes.plot(x[ber == 0], high[ber == 0], color=line.get_color(), **UPPER_BOUND)


def widen(axes: Axes, least_span: float) -> None:
    """Keep a flat curve from being magnified until its noise looks like a finding."""
    low, high = axes.get_ylim()
    if high - low < least_span:
        axes.set_ylim((low + high - least_span) / 2, (low + high + least_span) / 2)


def add_legend(figure: Plot, title: str | None = None, last: Sequence[str] = ()) -> None:
    """One legend under all the panels, where it hides no data. The figure grows to make room."""
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handles:
        return
    handles = dict(sorted(handles.items(), key=lambda item: item[0] in last))
    width, height = figure.get_size_inches()
    lengths = [0.42 + 0.058 * len(label) for label in handles]

    def fits(columns: int) -> bool:
        return bool(sum(part.max() for part in np.array_split(lengths, columns)) <= width)

    columns = max(filter(fits, range(1, min(len(handles), 6) + 1)), default=1)
    options = {"ncols": columns, "title": title or None, "columnspacing": 1.2, "handletextpad": 0.5, "borderpad": 0}
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", **options)
    figure.set_figheight(height + 0.15 * (-(-len(handles) // columns) + bool(title)))


def figure_paths(folder: str | Path, name: str, figure_format: str = "pdf") -> list[Path]:
    return [user_path(folder) / f"{name}.{figure_format}", user_path(folder) / f"{name}.csv"]


def save_figure(
    figure: Plot, folder: str | Path, name: str, *, figure_format: str = "pdf", force: bool = False
) -> list[Path]:
    """Write `folder/name.pdf`, and the figure's numbers as `folder/name.csv`."""
    drawing, numbers = paths = figure_paths(folder, name, figure_format)
    with replacing(drawing, force) as drawing_scratch, replacing(numbers, force) as numbers_scratch:
        figure.savefig(drawing_scratch, metadata={"CreationDate": None} if figure_format == "pdf" else None)
        write_table(numbers_scratch, figure.rows)
    return paths
