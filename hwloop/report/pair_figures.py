"""Figures of pairs: how the link bends the user's own samples, and their figures along a sweep."""

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.reader import Point
from hwloop.phy.pairs.figures import fit_gain
from hwloop.report.findings import Findings
from hwloop.report.labels import literal, title
from hwloop.report.parts import NothingToDraw, chosen, new_plot
from hwloop.report.style import Plot, add_legend, series, styled, widen
from hwloop.report.sweep_figures import SweepAxis
from hwloop.scoring.pair_figures import some_repeats

_MOST_CURVES = 5
_LEVELS = 24
_LEAST_SAMPLES = 16
"""At one level, for it to be drawn."""


@styled
def nmse_figure(findings: Findings) -> Plot:
    """NMSE against the first key, and ACLR where the sample rate holds an adjacent channel."""
    chosen(findings, lambda entry: entry.summary.nmse_db is not None, "pairs")
    if not findings.keys:
        raise NothingToDraw("These captures hold one point, so there is no sweep to draw.")
    axis = SweepAxis(findings, lambda entry: entry.summary.pair_samples)
    labels = {"nmse_db": "NMSE (dB)"}
    if any(entry.summary.aclr_db is not None for entry in axis.entries):
        labels |= {"aclr_db": "ACLR (dB)", "level_dbfs": "Level (dBFS)"}
    figure = new_plot(axis.entries, height=1.4 + 1.1 * len(labels))
    panels = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        for index, (group, entries) in enumerate(axis.groups.items()):
            values = np.array([entry.summary[name] for entry in entries], float)
            axes.plot(axis.places(entries, index, len(axis.groups)), values, label=literal(group), **axis.style(index))
        axes.set_ylabel(label)
        widen(axes, 3)
    for entry in axis.entries:
        figure.record(**findings.columns(entry), **{name: entry.summary[name] for name in labels})
    axis.finish(panels[-1])
    figure.align_ylabels()
    add_legend(figure, title(findings.keys[1:]))
    figure.caption = f"NMSE is what the best complex gain leaves: noise, filtering and distortion together.{axis.note}"
    return figure


@styled
def transfer_figure(findings: Findings) -> Plot:
    """The mean output against the sent level: AM/AM, and on a complex link AM/PM."""
    entries, note = chosen(findings, lambda entry: entry.summary.nmse_db is not None, "pairs", _MOST_CURVES)
    curves = []
    for entry in entries:
        with entry.opened() as point:
            curves.append(_transfer(point))
    has_phase = any(np.iscomplexobj(outputs) for _, outputs in curves)
    figure = new_plot(entries, height=3.2 if has_phase else 2.4)
    panels = figure.subplots(1 + has_phase, sharex=True, squeeze=False)[:, 0]
    for index, (entry, (inputs, outputs)) in enumerate(zip(entries, curves, strict=True)):
        style = series(index) | {"markersize": 3}
        columns = {"sent": inputs, "received": np.abs(outputs) if np.iscomplexobj(outputs) else outputs}
        panels[0].plot(inputs, columns["received"], label=literal(entry.values(findings.keys)), **style)
        if has_phase:
            columns["phase_deg"] = np.angle(outputs, deg=True) if np.iscomplexobj(outputs) else np.zeros(len(inputs))
            panels[1].plot(inputs, columns["phase_deg"], **style)
        figure.record(**findings.columns(entry), **columns)
    panels[0].set_ylabel("Received / gain")
    panels[-1].set_xlabel("Sent amplitude" if has_phase else "Sent value")
    if has_phase:
        panels[1].set_ylabel("Phase (°)")
        widen(panels[1], 10)
    figure.align_ylabels()
    add_legend(figure, title(findings.keys))
    figure.caption = f"The mean of what arrived at each sent level, divided by the best gain.{note}"
    return figure


def _transfer(point: Point) -> tuple[Array, Array]:
    """Sent levels, and the mean output at each. A complex output is turned back by the phase that was sent."""
    sent = point.sent
    received = np.mean(list(some_repeats(point)), axis=0)
    received = received / (fit_gain(sent, received)[0] or 1)
    if point.attributes["is_real"]:
        inputs = sent.real
        outputs = received.real
    else:
        inputs = np.abs(sent)
        outputs = (received * np.exp(-1j * np.angle(sent)))[inputs > 0]
        inputs = inputs[inputs > 0]
    levels = np.digitize(inputs, np.linspace(inputs.min(), inputs.max(), _LEVELS + 1)[1:-1])
    counts = np.bincount(levels)
    drawn = np.flatnonzero(counts >= min(_LEAST_SAMPLES, counts.max()))
    means = [np.array([values[levels == level].mean() for level in drawn]) for values in (inputs, outputs)]
    return means[0], means[1]
