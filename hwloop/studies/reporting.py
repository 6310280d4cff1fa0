"""Scoring captures, and writing their report."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hwloop import report
from hwloop.capture.reader import open_capture
from hwloop.capture.selection import PointChoice, reusable, select_points
from hwloop.capture.splits import Paths, path_list
from hwloop.errors import InputError
from hwloop.executor import Executor
from hwloop.files import replacing, require_new
from hwloop.inputs import takes_paths
from hwloop.modelfile import ModelFile
from hwloop.report.constellations import SYMBOLS_SHOWN
from hwloop.report.findings import CaptureFile, Entry, Findings, short_names, telling_keys
from hwloop.report.labels import is_number
from hwloop.report.page import render_page
from hwloop.report.parts import NothingToDraw
from hwloop.report.style import Plot, figure_paths, save_figure
from hwloop.results import Progress, Result
from hwloop.scoring.scores import Score
from hwloop.scoring.summary import summarise
from hwloop.studies.evaluation import evaluate
from hwloop.studies.receivers import Choices, load_receivers

FIGURE_FORMATS = "pdf", "png", "svg"


@dataclass
class Reported(Result):
    path: str
    figures: list[str]
    """By name."""
    files: list[str]
    """The figures and their tables, if they were saved."""
    x: str | None


@takes_paths()
def collect_findings(
    paths: Paths,
    receivers: Choices = None,
    *,
    x: str | None = None,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Findings:
    """Summarise captures and score `receivers` on them as `evaluate` does, for the figures in `hwloop.report`.

    `x` is the setting to draw against. By default it is a swept key, or else what differs between the captures.
    """
    listed = path_list(paths)
    points = reusable(points)
    files: list[CaptureFile] = []
    entries: list[Entry] = []
    for path, name in zip(listed, short_names(listed), strict=True):
        with open_capture(path) as capture:
            chosen, summary = select_points(capture, points, where), summarise(capture)
            files.append(file := CaptureFile(path.resolve(), name, capture.attributes, summary, chosen[0].read_back))
            for point in chosen:
                waveform, own = point.waveform if "frame_ok" in point.datasets else None, summary.points[point.index]
                entries.append(Entry(file.path, name, point.index, capture.simulated, waveform, own))
    findings = Findings(files, entries, telling_keys(entries, [key for file in files for key in file.summary.swept], x))
    if findings.keys and all(is_number(entry.value(findings.keys[0])) for entry in entries) and len(files) > 1:
        entries.sort(key=lambda entry: entry.value(findings.keys[0]))

    if (loaded := load_receivers(receivers)) or any(entry.summary.bits for entry in entries):
        labelled = list(dict.fromkeys(entry.path for entry in entries if entry.waveform and entry.summary.receiver))
        options: dict[str, Any] = {"points": points, "where": where, "executor": executor, "progress": progress}
        scores = evaluate(labelled or listed, loaded, keep_symbols=SYMBOLS_SHOWN, **options).results
        _add_scores(findings, scores, {each.name: each.model for each in loaded if each.model is not None})
    return findings


def _add_scores(findings: Findings, scores: list[Score], models: dict[str, ModelFile]) -> None:
    asked = list(dict.fromkeys(score.receiver for score in scores))
    names = dict(zip(asked, short_names(asked), strict=True))
    by_place = {(entry.path, entry.index): entry for entry in findings.entries}
    for score in scores:
        by_place[Path(score.path).resolve(), score.point].scores[names[score.receiver]] = score
    findings.receivers = list(names.values())
    findings.models = {names[given]: model for given, model in models.items()}


@takes_paths(folders=["figures"])
def write_report(
    paths: Paths,
    out: str | Path,
    receivers: Choices = None,
    *,
    figures: str | Path | None = None,
    figure_format: str = "pdf",
    force: bool = False,
    **options: Any,
) -> Reported:
    """Write one HTML page with every figure that the captures allow. `options` go to `collect_findings`.

    With `figures`, each is also saved in that folder, with its numbers as CSV.
    """
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so its name must end in .html, and {out} does not.")
    if figure_format not in FIGURE_FORMATS:
        raise InputError(f"--format {figure_format}: must be one of {', '.join(FIGURE_FORMATS)}.")
    if figures is None and figure_format != "pdf":
        raise InputError(f"--format {figure_format} is for the files that --figures DIR saves. Give that too.")
    require_new(out, force)
    findings = collect_findings(paths, receivers, **options)
    sections = _sections(findings)
    plots = {name: plot for drawn in sections.values() for name, plot in drawn.items()}
    saved = [] if figures is None else [path for name in plots for path in figure_paths(figures, name, figure_format)]
    for path in saved:
        require_new(path, force)
    with warnings.catch_warnings(), replacing(out, force) as scratch:
        # A note in a script that the figures' font lacks is still right in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for plot in plots.values():
            plot.fix_layout()
        scratch.write_text(render_page(findings, sections), "utf-8", "replace")
        if figures is not None:
            for name, plot in plots.items():
                save_figure(plot, figures, name, figure_format=figure_format, force=force)
    return Reported(str(out), list(plots), list(map(str, saved)), next(iter(findings.keys), None))


def _sections(findings: Findings) -> dict[str, dict[str, Plot]]:
    """Under each heading, the figures that the findings allow."""
    functions: dict[str, dict[str, Callable[[Findings], Plot]]] = {
        "Error rates": {
            "ber": report.ber_figure,
            "ber-map": report.ber_map_figure,
            "evm": report.evm_figure,
            "evm-map": report.evm_map_figure,
        },
        "Your own samples": {"nmse": report.nmse_figure, "transfer": report.transfer_figure},
        "Constellations": {"constellations": report.constellation_figure},
        "The link": {
            "evm-by-subcarrier": report.evm_by_subcarrier_figure,
            "evm-over-time": report.evm_over_time_figure,
            "spectrum": report.spectrum_figure,
            "channel": report.channel_figure,
        },
        "Training": {"training": report.training_figure},
        "Faults": {"lost-frames": report.frames_figure},
    }
    sections: dict[str, dict[str, Plot]] = {heading: {} for heading in functions}
    for heading, named in functions.items():
        for name, draw in named.items():
            with suppress(NothingToDraw):
                sections[heading][name] = draw(findings)
    return sections
