"""Uncoded BER beside theory: against the swept key, or by receiver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from hwloop.arrays import Array
from hwloop.report import traces
from hwloop.report.findings import Entry, Findings, each_opened
from hwloop.report.labels import EBN0, UNCODED_EBN0, literal, title
from hwloop.report.parts import chosen, lost_frames, name_ticks, new_panels, record_score
from hwloop.report.style import THEORY, UPPER_BOUND, Plot, add_legend, draw_ber, series, styled
from hwloop.report.sweep_figures import SweepAxis
from hwloop.report.theory import is_flat, measured_ber
from hwloop.scoring.scores import Score

_DASH: dict[str, Any] = {"linestyle": "", "marker": "_", "markersize": 14}
_BOUND, _DEAD = "no errors: upper bound", "no frame arrived"


@dataclass(frozen=True)
class Theory:
    ber: dict[Entry, float]
    is_textbook: bool
    """If so it is at the Eb/N0 that was set, and otherwise at the SNR that was measured."""

    @classmethod
    def of(cls, entries: list[Entry]) -> "Theory":
        """The textbook's holds only where a simulation set the noise, on a channel that neither slopes nor fades."""
        alive = [entry for entry in entries if entry.summary.frames_found]
        is_set = all(entry.simulated and entry.value(EBN0) is not None for entry in entries)
        if is_set and all(is_flat(point) for _, point in each_opened(alive)):
            return cls({entry: float(_textbook(entry, entry.value(UNCODED_EBN0))) for entry in entries}, True)
        measured = {entry: measured_ber(point) for entry, point in each_opened(alive)}
        return cls(dict.fromkeys(entries, np.nan) | measured, False)


@styled
def ber_figure(findings: Findings) -> Plot:
    """BER with 95% intervals and theory against the first key; with one point, against the receiver."""
    chosen(findings, lambda entry: any(score.bits for score in entry.scores.values()), "frames that can be scored")
    entries = [entry for entry in findings.entries if entry.scores]
    scores = [score for entry in entries for score in entry.scores.values()]
    theory = Theory.of(entries)
    floor, ceiling = _limits(scores)
    in_view = theory if any(ber > floor for ber in theory.ber.values()) else None
    axis = SweepAxis(findings, lambda entry: entry.scores) if findings.keys else None
    figure, first = _against_key(findings, axis, in_view) if axis else _by_receiver(entries[0], in_view)
    first.set(ylabel="BER", ylim=(min(floor, ceiling / 30), ceiling))
    first.yaxis.set_minor_formatter(NullFormatter())
    figure.mark(lost_frames(entries))
    figure.caption = f"Uncoded BER with 95% intervals, over the frames that arrived whole.{axis.note if axis else ''}"

    theory_label = "AWGN theory" if theory.is_textbook else "AWGN theory at measured SNR"
    if in_view:
        first.plot([], [], label=theory_label, **THEORY | (_DASH if axis and not axis.is_numeric else {}))
        figure.caption += " Theory is for Gray-labelled QAM on orthogonal carriers in white noise."
        if not theory.is_textbook:
            figure.caption += " The SNR is measured by subcarrier and over time, and counts distortion as noise."
    elif not np.isnan(list(theory.ber.values())).all():
        figure.caption += " The BER that white noise alone would give lies below the axis."
    if any(score.ber == 0 for score in scores):
        first.plot([], [], color="#555555", label=_BOUND, **UPPER_BOUND)
    add_legend(figure, title(findings.keys[1:]), [theory_label, _BOUND, _DEAD])
    for entry in entries:
        for name in findings.receivers:
            record_score(figure, findings, entry, name, theory_ber=theory.ber[entry])
    return figure


def _limits(scores: list[Score]) -> tuple[float, float]:
    """Of the BER axis. The long lower bar of a point with one or two errors is cut short."""
    intervals = [score.ber_ci for score in scores if score.ber_ci]
    lowest, highs = min(low or high for low, high in intervals), [high for _, high in intervals]
    floor = max(lowest, min(highs) / 20) / 4
    return floor, min(1.0, max(3 * max(highs), 30 * floor))


def _by_receiver(entry: Entry, theory: Theory | None) -> tuple[Plot, Axes]:
    figure, (axes,) = new_panels([entry], 1, 2.3)
    for place, score in enumerate(entry.scores.values()):
        _draw_scores(axes, np.array([place]), [score], linestyle="", **series(place))
    if theory:
        axes.axhline(theory.ber[entry], **THEORY)
    name_ticks(axes, list(entry.scores))
    axes.set_xlabel("Receiver")
    return figure, axes


def _against_key(findings: Findings, axis: SweepAxis, theory: Theory | None) -> tuple[Plot, Axes]:
    """A curve for each receiver. If a second key varies, a panel for each receiver and a curve for each value."""
    names, groups = findings.receivers, axis.groups
    if len(groups) == 1:
        (entries,) = groups.values()
        figure, panels = new_panels(entries, 1, 2.5)
        for curve, name in enumerate(names):
            places, scores = axis.places(entries, curve, len(names)), [entry.scores[name] for entry in entries]
            _draw_scores(panels[0], places, scores, label=literal(name), **axis.style(curve))
        _draw_theory(panels[0], axis, entries, theory, "black")
    else:
        figure, panels = new_panels(axis.entries, len(names), 2.5, sharey=True)
        for axes, name in zip(panels, names, strict=True):
            for curve, (label, entries) in enumerate(groups.items()):
                places, scores = axis.places(entries, curve, len(groups)), [entry.scores[name] for entry in entries]
                _draw_scores(axes, places, scores, label=literal(label), **axis.style(curve))
                _draw_theory(axes, axis, entries, theory, series(curve)["color"])
            axes.set_title(literal(name, 30) if len(names) > 1 else "")
    dead = [entry for entries in groups.values() for entry in entries if not entry.summary.frames_found]
    for axes in panels:
        if dead:
            on_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(axis.places(dead), [1] * len(dead), "x", color="black", markersize=5, label=_DEAD, **on_top)
        axis.finish(axes)
    return figure, panels[0]


def _draw_scores(axes: Axes, places: Array, scores: list[Score], **style: Any) -> None:
    intervals = [score.ber_ci or (np.nan, np.nan) for score in scores]
    draw_ber(axes, places, [np.nan if score.ber is None else score.ber for score in scores], intervals, **style)


def _draw_theory(axes: Axes, axis: SweepAxis, entries: list[Entry], theory: Theory | None, colour: str) -> None:
    if not theory:
        return
    places, ber = axis.places(entries), np.array([theory.ber[entry] for entry in entries])
    is_one_curve = len({entry.waveform for entry in entries}) == 1 and theory.is_textbook
    if axis.key in (EBN0, UNCODED_EBN0) and is_one_curve and len(entries) > 1:
        places = np.linspace(places[0], places[-1], 100)
        ber = _textbook(entries[0], places)
    dashes = {} if axis.is_numeric and len(entries) > 1 else _DASH
    style: dict[str, Any] = THEORY | dashes | {"color": colour}
    axes.plot(places, np.maximum(ber, 1e-99), zorder=1.9, **style)


def _textbook(entry: Entry, uncoded_ebn0_db: Array) -> Array:
    assert entry.waveform is not None
    esn0 = entry.waveform.bits_per_symbol * 10 ** (uncoded_ebn0_db / 10)
    return traces.awgn_ber(entry.waveform.constellation, esn0)
