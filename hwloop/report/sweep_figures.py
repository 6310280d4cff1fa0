"""Figures across points: the axis of a sweep, and EVM and lost frames along it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hwloop.arrays import Array
from hwloop.report.findings import Entry, Findings, spread
from hwloop.report.labels import axis_label, is_number, literal, title
from hwloop.report.parts import NothingToDraw, chosen, name_ticks, new_plot
from hwloop.report.style import COLOURS, Plot, add_legend, series, styled, widen

_MOST_CURVES = 8


class SweepAxis:
    """The x axis of a sweep: numbers, or names at whole positions. `groups` are the curves that other keys give."""

    def __init__(self, findings: Findings, has: Callable[[Entry], object]) -> None:
        self.key = findings.keys[0]
        self.entries, _ = chosen(
            findings, lambda entry: has(entry) and entry.value(self.key) is not None, f"a known payload and {self.key}"
        )
        self.values = findings.ordered(self.entries, self.key)
        self.is_numeric = all(map(is_number, self.values))
        groups: dict[str, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(entry.values(findings.keys[1:]), []).append(entry)
        self.groups = {label: sorted(groups[label], key=self.place) for label in spread(list(groups), _MOST_CURVES)}
        self.note = f" {len(self.groups)} of {len(groups)} curves are shown." if len(groups) > _MOST_CURVES else ""
        if unplaced := sum(bool(has(entry)) for entry in findings.entries) - len(self.entries):
            self.note += f" {unplaced} of the points have no {self.key}, and are left out."

    def place(self, entry: Entry) -> float:
        return float(entry.value(self.key) if self.is_numeric else self.values.index(entry.value(self.key)))

    def places(self, entries: list[Entry], curve: int = 0, curves: int = 1) -> Array:
        """Curves stand side by side at each name."""
        shift = 0 if self.is_numeric else 0.4 * (curve - (curves - 1) / 2) / curves
        return np.array([self.place(entry) + shift for entry in entries])

    def style(self, index: int) -> dict[str, Any]:
        return series(index) | ({} if self.is_numeric else {"linestyle": ""})

    def finish(self, axes: Axes) -> None:
        axes.set_xlabel(axis_label(self.key))
        if not self.is_numeric:
            name_ticks(axes, self.values)
        elif not self.key.endswith("_db") and _is_geometric(self.values):
            axes.set_xscale("log")


def _is_geometric(rising: list[float]) -> bool:
    return bool(0 < 30 * rising[0] < rising[-1] and np.median(rising) < rising[-1] / 4)


@styled
def evm_figure(findings: Findings) -> Plot:
    """The link's EVM against the first key."""
    if not findings.keys:
        raise NothingToDraw("These captures hold one point, so there is no sweep to draw.")
    axis = SweepAxis(findings, lambda entry: entry.summary.frames_sent)
    chosen(findings, lambda entry: entry.summary.bits, "a known payload")
    figure = new_plot(axis.entries, height=2.5)
    axes = figure.subplots()
    for index, (group, entries) in enumerate(axis.groups.items()):
        evm_db = np.array([entry.summary.evm_db for entry in entries], float)
        axes.plot(axis.places(entries, index, len(axis.groups)), evm_db, label=literal(group), **axis.style(index))
    for entry in axis.entries:
        figure.record(
            **findings.columns(entry), **{name: entry.summary[name] for name in ("evm_db", "snr_db", "frames_lost")}
        )
    axes.set_ylabel("Link EVM (dB)")
    axis.finish(axes)
    widen(axes, 3)
    add_legend(figure, title(findings.keys[1:]))
    figure.caption = f"The link's EVM before any decision: noise and distortion together.{axis.note}"
    return figure


@styled
def frames_figure(findings: Findings) -> Plot:
    """The share of each point's frames that was lost, and how."""
    chosen(findings, lambda entry: entry.summary.frames_lost, "lost frames")
    entries, _ = chosen(findings, lambda entry: entry.summary.frames_sent, "frames")
    figure = new_plot(entries)
    axes = figure.subplots()
    sent, lost, damaged = (
        np.array([entry.summary[name] for entry in entries])
        for name in ("frames_sent", "frames_lost", "frames_damaged")
    )
    damaged, places = np.minimum(damaged, lost), np.arange(len(entries))
    missing = 100 * (lost - damaged) / sent
    if missing.any():
        axes.bar(places, missing, 0.7, color=COLOURS[0], label="not found")
    if damaged.any():
        axes.bar(places, 100 * damaged / sent, 0.7, missing, color=COLOURS[1], label="found with a gap or a fault")
    name_ticks(axes, [entry.values(findings.keys) or entry.file for entry in entries])
    axes.set_xlabel(title(findings.keys))
    axes.set(ylabel="Frames lost (%)", xlim=(-1, len(entries)))
    axes.grid(False, axis="x")
    for entry in entries:
        counts = {name: entry.summary[name] for name in ("frames_sent", "frames_lost", "frames_damaged")}
        figure.record(**findings.columns(entry), **counts)
    add_legend(figure)
    figure.caption = "Frames that were sent and did not arrive whole. They count in no BER or EVM."
    return figure
