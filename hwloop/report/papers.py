"""The figures of the two papers that `hwloop reproduce` repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwloop.report.coded import Curve, draw_rate, record_curve
from hwloop.report.labels import EBN0_LABEL, verdict
from hwloop.report.style import COLOURS, PAGE, Plot, series, styled
from hwloop.scoring.scores import Score

_LIMITS = -1.6, 1.6
_QUOTED: dict[str, Any] = {"linestyle": "", "marker": "*", "markersize": 9, "zorder": 3}
_QUOTED |= {"markeredgewidth": 0.5, "markeredgecolor": "black"}


def _family(alpha: float) -> str:
    return "OFDM" if alpha == 1 else rf"SEFDM, $\alpha$ = {alpha:g}"


@styled
def constellations_figure(scores: Mapping[float, Mapping[str, Score]], *, simulated: bool) -> Plot:
    """Soft symbols, with a row for each alpha and a column for each receiver."""
    figure = Plot(PAGE, 1.8 * len(scores) + 0.6, simulated=simulated)
    grid = figure.subplots(len(scores), len(next(iter(scores.values()))), sharex=True, sharey=True, squeeze=False)
    for row, (alpha, found) in zip(grid, scores.items(), strict=True):
        row[0].set_ylabel(f"{_family(alpha)}\nQuadrature")
        for index, (axes, (name, score)) in enumerate(zip(row, found.items(), strict=True)):
            rails = score.symbols.real, score.symbols.imag
            axes.plot(*rails, ".", markersize=1.5, markeredgewidth=0, alpha=0.6, color=COLOURS[index], rasterized=True)
            axes.set_title(f"{name}\n{verdict(score)}" if row[0] is grid[0, 0] else verdict(score), fontsize=6.5)
            axes.set(xlim=_LIMITS, ylim=_LIMITS, aspect="equal", xticks=(-1, 0, 1), yticks=(-1, 0, 1))
            figure.record(alpha=alpha, receiver=name, in_phase=rails[0], quadrature=rails[1])
    for axes in grid[-1]:
        axes.set_xlabel("In-phase")
    return figure


@styled
def subcarriers_figure(
    alpha: float, scores: Mapping[str, Score], by_subcarrier: Sequence[str], *, simulated: bool
) -> Plot:
    """The EVM of the receivers `by_subcarrier`, beside the BER of all."""
    figure = Plot(PAGE, 2.9, simulated=simulated)
    evm, ber = figure.subplots(1, 2, width_ratios=(2, 1))
    names = [*by_subcarrier, *(name for name in scores if name not in by_subcarrier)]
    for index, name in enumerate(names):
        score, style = scores[name], series(index)
        assert score.evm_db_by_subcarrier is not None
        assert score.ber is not None
        assert score.ber_ci is not None
        carriers, (low, high) = np.arange(len(score.evm_db_by_subcarrier)), score.ber_ci
        if name in by_subcarrier:
            evm.plot(carriers, score.evm_db_by_subcarrier, label=name, markevery=(2 * index, 8), **style)
        if score.ber:
            ber.plot([low, high], [index, index], color=style["color"])
            ber.plot(score.ber, index, **style)
        else:
            ber.plot(high, index, "<", markersize=5, markerfacecolor="none", color=style["color"])
        counts = {"ber": score.ber, "ber_low": low, "ber_high": high, "frames_lost": score.frames_lost}
        evm_db = None if score.decides else score.evm_db_by_subcarrier
        figure.record(alpha=alpha, receiver=name, subcarrier=carriers, evm_db=evm_db, **counts)
    evm.set(xlabel="Subcarrier", ylabel="EVM (dB)", title=_family(alpha))
    lost = next(iter(scores.values())).frames_lost
    ber.set(xscale="log", xlabel="BER (hollow: upper bound)", title=f"{lost} frames lost" if lost else "")
    ber.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    ber.set_xlim(min(score.ber or score.ber_ci[1] for score in scores.values() if score.ber_ci) / 4, 1)
    figure.legend(loc="outside lower center", ncols=len(by_subcarrier))
    return figure


@dataclass(frozen=True)
class Panel:
    title: str
    curves: Mapping[str, Curve]
    quoted: Mapping[str, Mapping[float, float]]
    """By curve: the BER that the paper's text gives at each Eb/N0."""


@styled
def coded_panels_figure(rows: Mapping[str, Sequence[Panel]], order: Sequence[str]) -> Plot:
    """Coded BER, with a row for each reading of the link. A curve's place in `order` gives its colour."""
    figure = Plot(PAGE, 2.3 * len(rows) + 0.9, simulated=True)
    grid = figure.subplots(len(rows), len(next(iter(rows.values()))), sharex="col", sharey=True, squeeze=False)
    for row, (reading, panels) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(f"{reading}\nBER")
        for axes, panel in zip(row, panels, strict=True):
            for name, curve in panel.curves.items():
                style = series(order.index(name))
                draw_rate(axes, curve, "ber", label=name, **style)
                record_curve(figure, curve, reading=reading, case=panel.title, scheme=name)
                if quoted := panel.quoted.get(name):
                    levels, rates = list(quoted), list(quoted.values())
                    axes.plot(levels, rates, color=style["color"], **_QUOTED)
                    source = f"{name}, as the paper gives it"
                    figure.record(reading=reading, case=panel.title, scheme=source, ebn0_db=levels, ber=rates)
            axes.set(title=panel.title, ylim=(1e-5, 0.5))
    for axes in grid[-1]:
        axes.set_xlabel(EBN0_LABEL)
    handles = {line.get_label(): line for axes in grid.flat for line in axes.get_legend_handles_labels()[0]}
    (star,) = grid[0, 0].plot([], [], color="white", **_QUOTED)
    labels = [name for name in order if name in handles]
    figure.legend(
        [*map(handles.__getitem__, labels), star], [*labels, "Quoted in the paper"], loc="outside lower center", ncols=4
    )
    return figure
