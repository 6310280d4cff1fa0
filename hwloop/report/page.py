"""The report as one HTML file that needs no network. This gathers its contents, and `page.html` lays them out."""

import base64
import io
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from itertools import starmap
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from hwloop import __version__
from hwloop.bench.keys import flatten
from hwloop.report.findings import FILE, Entry, Findings
from hwloop.report.labels import ber_text, number, show
from hwloop.report.style import COLUMN, Plot
from hwloop.scoring.scores import Score
from hwloop.scoring.summary import PointSummary, best_point

_LIBRARIES = "numpy", "scipy", "numba", "h5py", "matplotlib", "torch"
_PAIR_COLUMNS = {"Level (dBFS)": "level_dbfs", "NMSE (dB)": "nmse_db", "ACLR (dB)": "aclr_db", "PAPR (dB)": "papr_db"}
_PIXELS_PER_INCH = 148


class _Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    numbers: Sequence[str] = ()
    """The headings of the columns that hold numbers."""


class _Figure(NamedTuple):
    name: str
    caption: str
    is_wide: bool
    pixels: int
    svg_base64: str


def render_page(findings: Findings, sections: Mapping[str, Mapping[str, Plot]]) -> str:
    """`sections` maps each heading to its figures, by name."""
    names = [file.name for file in findings.files]
    scores = [score for entry in findings.entries for score in entry.scores.values()]
    excluded = any(score.frames_excluded for score in scores)
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        title=", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more captures",
        marks=_marks(findings),
        facts=_facts(findings),
        results=_results(findings, excluded),
        best_points=_best_points(findings),
        scored=bool(findings.receivers),
        deciding=any(score.decides for score in scores),
        excluded=excluded,
        sections={heading: list(starmap(_figure, figures.items())) for heading, figures in sections.items()},
        faults=_faults(findings),
        settings=_settings(findings),
        few_files=len(names) <= 2,
        origins=_origins(findings),
        made=f"{datetime.now(UTC):%Y-%m-%d at %H:%M}",
        versions=_versions(),
    )


def _figure(name: str, figure: Plot) -> _Figure:
    figure.savefig(drawing := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    width = float(figure.get_figwidth())
    encoded = base64.b64encode(drawing.getvalue()).decode()
    return _Figure(name, figure.caption, width > COLUMN, round(width * _PIXELS_PER_INCH), encoded)


def _marks(findings: Findings) -> Iterator[str]:
    if any(simulated := {entry.simulated for entry in findings.entries}):
        yield "Simulated" if all(simulated) else "Partly simulated"
    if not all(file.summary.complete for file in findings.files):
        yield "Incomplete"


def _facts(findings: Findings) -> Iterator[str]:
    summaries = [entry.summary for entry in findings.entries]
    waveforms = {summary.waveform or "Samples only" for summary in summaries}
    yield next(iter(waveforms)) if len(waveforms) == 1 else f"{len(waveforms)} waveforms"
    yield "1 point" if len(summaries) == 1 else f"{len(summaries):,} points"
    if any(summary.frames_found is not None for summary in summaries):
        found = f"{sum(summary.frames_found or 0 for summary in summaries):,} frames"
        lost = sum(summary.frames_lost or 0 for summary in summaries)
        yield f"{found}, {lost:,} lost" if any(summary.frames_sent for summary in summaries) else found


def _number(value: float | None, pattern: str = ".1f") -> str:
    return "" if value is None else number(value, pattern)


def _score_cells(score: Score) -> dict[str, str]:
    cells = {"Frames scored": f"{score.frames_scored:,}"}
    if score.ber_ci is None:
        return cells
    ber = {"BER": ber_text(score, ".2e" if score.ber else ".1e")}
    if score.ber:
        ber["95% interval"] = " to ".join(number(bound, ".2e") for bound in score.ber_ci)
    figures = {"EVM (dB)": _number(score.quotable_evm_db), "BMI": _number(score.bmi, ".3f")}
    figures["Net Mbit/s"] = "" if score.rate_bps is None else f"{score.rate_bps / 1e6:.4g}"
    return cells | ber | {"Errors": f"{score.bit_errors:,}"} | figures


def _place(findings: Findings, entry: Entry) -> dict[str, str]:
    cells = {"File": entry.file} if len(findings.files) > 1 else {}
    if any(len(file.summary.points) > 1 for file in findings.files):
        cells["Point"] = str(entry.index)
    if len({file.summary.simulated for file in findings.files}) > 1:
        cells["Source"] = "simulated" if entry.simulated else "recorded"
    return cells | {key: show(entry.value(key)) for key in findings.keys if key != FILE}


def _link_cells(summary: PointSummary) -> dict[str, str]:
    cells = {}
    if summary.frames_sent is None:
        cells = {"Samples": f"{summary.samples:,}", "Rate (MS/s)": f"{summary.sample_rate_hz / 1e6:g}"}
    cells |= {"Frames": _number(summary.frames_found, ","), "Lost": _number(summary.frames_lost, ",")}
    cells |= {heading: _number(summary[name]) for heading, name in _PAIR_COLUMNS.items()}
    return cells | {"SNR (dB)": _number(summary.snr_db), "Link EVM (dB)": _number(summary.evm_db)}


def _results(findings: Findings, excluded: bool) -> _Table:
    """A row for each receiver. A point's own figures stand in the first of its rows."""
    link = ["Samples", "Rate (MS/s)", "Frames", "Lost", "SNR (dB)", "Link EVM (dB)", *_PAIR_COLUMNS]
    scored = [
        *(["Frames scored"] if excluded else []),
        "BER",
        "95% interval",
        "Errors",
        "Net Mbit/s",
        "EVM (dB)",
        "BMI",
    ]
    rows = []
    for entry in findings.entries:
        scores = entry.scores if entry.summary.frames_found else {}
        first, *others = [{"Receiver": name} | _score_cells(score) for name, score in scores.items()] or [{}]
        rows += [_place(findings, entry) | _link_cells(entry.summary) | first, *others]
    wanted = [*_place(findings, findings.entries[0]), *link, "Receiver", *scored]
    headings = [heading for heading in wanted if any(row.get(heading) for row in rows)]
    return _Table(headings, [[row.get(heading, "") for heading in headings] for row in rows], link + scored)


def _best_points(findings: Findings) -> Iterator[str]:
    for file in findings.files:
        entries = [entry for entry in findings.entries if entry.path == file.path]
        if file.summary.best_point is None or len(entries) == 1:
            continue
        # Among the points that were chosen for the report.
        index = best_point([entry.summary for entry in entries])
        for best in (entry for entry in entries if entry.index == index):
            place = f"point {index} of {file.name} ({', '.join(findings.label(best))})"
            judge = "by NMSE" if best.summary.pair_samples else f"for the {best.summary.receiver} receiver"
            yield f"The best operating point {judge} is {place}."


def _faults(findings: Findings) -> _Table:
    rows = []
    for entry in findings.entries:
        summary = entry.summary
        remarks = [f"{name.capitalize()} in {count} of the bursts." for name, count in summary.faults.items()]
        remarks += [f"{summary.frames_lost:,} of {summary.frames_sent:,} frames lost."] if summary.frames_lost else []
        if (summary.tx_clipped_fraction or 0) > 1e-3:
            remarks.append(f"{summary.tx_clipped_fraction:.1%} of the sent samples were clipped.")
        if remarks := [*remarks, *summary.warnings, *filter(None, [summary.problem])]:
            rows.append((", ".join(findings.label(entry)) or entry.file, " ".join(remarks)))
    for file in findings.files:
        if not file.summary.complete:
            rows.append((file.name, "Incomplete: the run was stopped, or a point was dead."))
        if (drift := file.summary.drift) and drift.significant:
            measure, error_db = drift.error
            changes = f"{measure} had changed by {error_db:+.1f} dB and gain by {drift.gain_db:+.1f} dB"
            rows.append((file.name, f"Drift: when the first point was measured again at the end, {changes}."))
    return _Table(["Where", "What"], rows)


def _key_table(values: Mapping[str, Any]) -> _Table:
    return _Table(["Key", "Value"], [(key, show(value)[:2000]) for key, value in values.items()])


def _settings(findings: Findings) -> Iterator[tuple[str, _Table]]:
    for file in findings.files:
        points = [entry.summary.settings for entry in findings.entries if entry.path == file.path]
        keys = dict.fromkeys(key for settings in points for key in settings)
        values = {key: ", ".join(dict.fromkeys(show(settings.get(key)) for settings in points)) for key in keys}
        yield f"{file.name}: as asked", _key_table(values)
        yield f"{file.name}: as the devices reported", _key_table(flatten(file.read_back))
    for name, model in findings.models.items():
        yield f"{name}: model", _key_table({"kind": model.kind} | flatten(model.config))


def _origins(findings: Findings) -> _Table:
    keys = {"created": "Written", "hwloop_version": "hwloop", "format_version": "Format", "source": "Imported from"}
    keys = {key: title for key, title in keys.items() if any(key in file.attributes for file in findings.files)}
    rows = [[file.name, *(file.attributes.get(key, "") for key in keys)] for file in findings.files]
    return _Table(["Capture", *keys.values()], rows)


def _versions() -> Iterator[str]:
    yield f"hwloop {__version__}"
    yield f"Python {platform.python_version()}"
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            yield f"{library} {metadata.version(library)}"
