"""Figures of coded error rates."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from hwloop.report.findings import short_names
from hwloop.report.labels import EBN0_LABEL, literal
from hwloop.report.style import PAGE, Plot, draw_ber, series, styled

Curve = Sequence[Mapping[str, Any]]
"""Points as `hwloop ber --json` gives them, in rising order of Eb/N0."""


@styled
def coded_figure(curves: Mapping[str, Curve], title: str, *, simulated: bool) -> Plot:
    """BER, BLER and BMI against Eb/N0, with a curve for each scheme."""
    figure = Plot(PAGE, 2.8, simulated=simulated)
    bits, blocks, information = figure.subplots(1, 3, sharex=True)
    for index, (name, curve) in enumerate(zip(short_names(list(curves)), curves.values(), strict=True)):
        label = literal(name)
        if lost := sum(point["frames_lost"] or 0 for point in curve):
            label += f" ({lost} of {sum(point['frames_sent'] for point in curve)} frames lost)"
        draw_rate(bits, curve, "ber", label=label, **series(index))
        draw_rate(blocks, curve, "bler", **series(index))
        information.plot(_column(curve, "ebn0_db"), _column(curve, "bmi"), **series(index))
        record_curve(figure, curve)
    for axes, name in ((bits, "BER"), (blocks, "BLER"), (information, "BMI (bits per symbol)")):
        axes.set(xlabel=EBN0_LABEL, ylabel=name)
    blocks.set_title(title)
    figure.legend(loc="outside lower center", ncols=min(len(curves), 4))
    return figure


def draw_rate(axes: Axes, curve: Curve, rate: str, **style: Any) -> None:
    """`rate` is `ber` or `bler`."""
    draw_ber(axes, *(_column(curve, key) for key in ("ebn0_db", rate, f"{rate}_ci")), **style)


def record_curve(figure: Plot, curve: Curve, **columns: Any) -> None:
    """Add the points to the figure's table, with each interval as two columns."""
    for point in curve:
        row = dict(columns)
        for key, value in point.items():
            if key.endswith("_ci"):
                row[f"{key[:-3]}_low"], row[f"{key[:-3]}_high"] = value
            elif value is not None:
                row.setdefault(key, value)
        figure.record(**row)


def _column(curve: Curve, key: str) -> list[Any]:
    return [point[key] for point in curve]
