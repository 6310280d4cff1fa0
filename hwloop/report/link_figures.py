"""Figures of single points: EVM, spectrum and channel. A long sweep is shown by a few of its points."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hwloop.report import traces
from hwloop.report.findings import Entry, Findings
from hwloop.report.labels import literal, title
from hwloop.report.parts import chosen, new_plot
from hwloop.report.style import Plot, add_legend, series, styled, widen

_MOST_CURVES = 5


def _style(findings: Findings, entries: list[Entry], entry: Entry, length: int) -> dict[str, Any]:
    """Of a curve of `length` values. Among several, each has a few markers, in places of its own."""
    label, index, step = literal(entry.values(findings.keys)), entries.index(entry), max(1, length // 6)
    if entry.simulated and not all(other.simulated for other in entries):
        label += " (simulated)"
    markers = {"markevery": (step * index // len(entries), step), "markersize": 3} if entries[1:] else {"marker": ""}
    return series(index) | {"label": label} | markers


def _scaled(largest: float, units: dict[str, float]) -> tuple[str, float]:
    """The largest of the rising `units` that is at most `largest`, else the first."""
    first, *others = units.items()
    return [first, *(unit for unit in others if unit[1] <= largest)][-1]


def _by_subcarrier(axes: Axes) -> None:
    axes.set_xlabel("Subcarrier")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 8, 10]))
    axes.margins(x=0.01)


@styled
def evm_by_subcarrier_figure(findings: Findings) -> Plot:
    """The link's EVM on each subcarrier."""
    entries, note = chosen(
        findings, lambda entry: len(entry.summary.evm_db_by_subcarrier or []) > 1, "EVM by subcarrier", _MOST_CURVES
    )
    figure = new_plot(entries)
    axes = figure.subplots()
    for entry in entries:
        evm_db = np.array(entry.summary.evm_db_by_subcarrier)
        axes.plot(evm_db, **_style(findings, entries, entry, len(evm_db)))
        figure.record(**findings.columns(entry), subcarrier=range(len(evm_db)), evm_db=evm_db)
    axes.set_ylabel("Link EVM (dB)")
    _by_subcarrier(axes)
    widen(axes, 3)
    add_legend(figure, title(findings.keys))
    figure.caption = f"The link's EVM before any decision, from the lowest subcarrier to the highest.{note}"
    return figure


@styled
def evm_over_time_figure(findings: Findings) -> Plot:
    """The link's EVM from the start of each point to its end."""
    entries, note = chosen(
        findings,
        lambda entry: entry.summary.bits and (entry.summary.frames_found or 0) > 1,
        "frames to compare",
        _MOST_CURVES,
    )
    figure, curves = new_plot(entries), []
    axes = figure.subplots()
    for entry in entries:
        with entry.opened() as point:
            curves.append(traces.evm_over_time(point, entry.simulated))
    unit, size = _scaled(max(seconds[-1] for seconds, _ in curves), {"µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60})
    for entry, (seconds, evm_db) in zip(entries, curves, strict=True):
        axes.plot(seconds / size, evm_db, linewidth=0.8, **_style(findings, entries, entry, len(seconds)))
        figure.record(**findings.columns(entry), time_s=seconds, evm_db=evm_db)
    axes.set(xlabel=f"Time ({unit})", ylabel="Link EVM (dB)")
    widen(axes, 3)
    add_legend(figure, title(findings.keys))
    figure.caption = f"The link's EVM frame by frame, or pooled over neighbouring frames where they are many.{note}"
    return figure


@styled
def spectrum_figure(findings: Findings) -> Plot:
    """The power spectral density of the received samples."""
    entries, note = chosen(findings, lambda entry: entry.summary.samples > 1, "samples", _MOST_CURVES)
    figure, curves = new_plot(entries), []
    axes = figure.subplots()
    for entry in entries:
        with entry.opened() as point:
            curves.append(traces.spectrum(point, entry.waveform.sample_rate_hz if entry.waveform else None))
    unit, size = _scaled(max(np.abs(hertz).max() for hertz, _ in curves), {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9})
    for entry, (hertz, density_db) in zip(entries, curves, strict=True):
        axes.plot(hertz / size, density_db, linewidth=0.8, **_style(findings, entries, entry, len(hertz)))
        figure.record(**findings.columns(entry), frequency_hz=hertz, density_db_per_hz=density_db)
    axes.set(xlabel=f"Frequency ({unit})", ylabel="Power density (dB/Hz)")
    axes.margins(x=0)
    widen(axes, 20)
    add_legend(figure, title(findings.keys))
    figure.caption = f"Spectrum of the received samples, where 0 dB is full scale, or 1 V for a scope's file.{note}"
    return figure


@styled
def channel_figure(findings: Findings) -> Plot:
    """The estimated gain and phase of each subcarrier."""
    entries, note = chosen(
        findings,
        lambda entry: entry.summary.frames_found and entry.waveform and entry.waveform.carriers > 1,
        "a channel estimate by subcarrier",
        _MOST_CURVES,
    )
    figure = new_plot(entries)
    gain, phase = figure.subplots(2, sharex=True)
    for entry in entries:
        with entry.opened() as point:
            gain_db, phase_deg = traces.channel_response(point)
        style = _style(findings, entries, entry, len(gain_db))
        gain.plot(gain_db, **style)
        phase.plot(phase_deg, **style | {"label": ""})
        figure.record(**findings.columns(entry), subcarrier=range(len(gain_db)), gain_db=gain_db, phase_deg=phase_deg)
    gain.set_ylabel("Gain (dB)")
    phase.set_ylabel("Phase (°)")
    _by_subcarrier(phase)
    widen(gain, 2)
    widen(phase, 10)
    figure.align_ylabels()
    add_legend(figure, title(findings.keys))
    figure.caption = f"The estimated channel. The common phase and the delay are taken out of its phase.{note}"
    return figure
