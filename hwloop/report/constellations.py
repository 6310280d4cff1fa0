"""Each receiver's soft symbols."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from hwloop.arrays import Array
from hwloop.report import traces
from hwloop.report.findings import Entry, Findings
from hwloop.report.labels import literal, verdict
from hwloop.report.parts import chosen, new_plot
from hwloop.report.style import COLOURS, COLUMN, PAGE, Plot, styled

SYMBOLS_SHOWN = 3000
_ON_POINT = 0.01
"""A symbol this close to a point is hidden by its cross."""


@styled
def constellation_figure(findings: Findings) -> Plot:
    """Each receiver's soft symbols, at each of a few points."""
    names = findings.receivers or ["linear"]
    entries, note = chosen(findings, _has_symbols, "frames", 4 if len(names) <= 2 else 3)
    across = len(entries) > len(names)
    columns, rows = sorted([len(entries), len(names)], reverse=True)
    width = min(PAGE, max(COLUMN, 2.2 * columns))
    side = min(2.3, (width - 0.7) / columns)
    label_lines = len(findings.keys) * (1 if across else rows)
    figure = new_plot(entries, width, rows * (side + 0.36) + 0.12 * label_lines + 0.55)
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    reach = 0.0
    for entry, own in zip(entries, panels.T if across else panels, strict=True):
        assert entry.waveform is not None
        clouds, points = _clouds(entry), entry.waveform.constellation
        for name, axes in zip(names, own, strict=True):
            cloud, score = clouds.get(name, np.empty(0, complex)), entry.scores.get(name)
            _draw(axes, cloud, points)
            lines = [*findings.label(entry), name] if axes is own[0] else [name]
            shown = [literal(line, int(side * 20)) for line in lines]
            axes.set_title("\n".join([*shown, verdict(score)]).rstrip(), fontsize=6.5)
            reach = max(reach, _reach(cloud, points))
            figure.record(**findings.columns(entry), receiver=name, i=cloud.real, q=cloud.imag)
    reach = max(reach, 1.2 * int(reach))  # so that neighbouring panels' outer ticks stay apart
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(4, symmetric=True, steps=[1, 2, 5, 10]))
    figure.caption = f"Received symbols after each receiver, with crosses at the constellation's points.{note}"
    if not {"linear", "widely-linear"}.issuperset(names):
        figure.caption += " A nonlinear receiver pulls symbols onto the points, right or wrong, so judge it by its BER."
    return figure


def _has_symbols(entry: Entry) -> bool:
    return (
        any(score.bits for score in entry.scores.values())
        if entry.scores
        else bool(entry.waveform and entry.summary.frames_found)
    )


def _clouds(entry: Entry) -> dict[str, Array]:
    if entry.scores:
        return {name: score.symbols for name, score in entry.scores.items()}
    with entry.opened() as point:
        return {"linear": traces.equalised_symbols(point, SYMBOLS_SHOWN)}


def _reach(cloud: Array, points: Array) -> float:
    """How far the axes must go to hold the points and all but stray symbols."""
    rails = np.abs(np.concatenate([cloud.real, cloud.imag, [0]]))
    return float(max(1.35 * np.abs(points.view(np.float32)).max(), min(1.1 * np.quantile(rails, 0.995), 3)))


def _draw(axes: Axes, cloud: Array, points: Array) -> None:
    """The crosses lie on top, edged in white. If many symbols lie under them, those get dots that show around them."""
    cross = float(np.clip(28 / len(points) ** 0.5, 2.5, 6))
    dots: dict[str, Any] = {"color": COLOURS[0], "markeredgewidth": 0, "alpha": 0.55, "rasterized": True}
    axes.plot(cloud.real, cloud.imag, ".", markersize=2.2, **dots)
    hidden = cloud[np.abs(cloud[:, None] - points).min(axis=1) < _ON_POINT]
    if is_tight := len(hidden) > len(cloud) / 4:
        axes.plot(hidden.real, hidden.imag, ".", markersize=1.5 * cross, **dots)
    width = min(0.7, cross / 6)
    edge = [] if is_tight else [withStroke(linewidth=2 * width, foreground="white")]
    axes.plot(points.real, points.imag, "+", color="black", markersize=cross, markeredgewidth=width, path_effects=edge)
    axes.set(aspect="equal", xlabel="In-phase", ylabel="Quadrature")
    axes.label_outer()
