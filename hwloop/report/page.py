"""The report as one HTML file that needs no network. Every text passes through `escape` in this module."""

import base64
import io
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from html import escape
from importlib import metadata
from typing import Any

from hwloop import __version__
from hwloop.bench.keys import flatten
from hwloop.capture.scoring import Score
from hwloop.capture.summary import PointSummary, best_point
from hwloop.report.findings import FILE, Entry, Findings
from hwloop.report.labels import ber_text, number, show
from hwloop.report.style import COLUMN, Plot

_LIBRARIES = "numpy", "scipy", "numba", "h5py", "matplotlib", "torch"
_PAIR_COLUMNS = {"Level (dBFS)": "level_dbfs", "NMSE (dB)": "nmse_db", "ACLR (dB)": "aclr_db", "PAPR (dB)": "papr_db"}
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1080px; margin: 2em auto;
  padding: 0 1.2em; overflow-wrap: anywhere }
h1 { font-size: 1.6em; margin-bottom: .2em }
h2 { font-size: 1.2em; margin-top: 1.8em; border-bottom: 1px solid #ddd }
h3 { font-size: 1em; margin: 1.2em 0 .3em }
p { margin: .5em 0 }
.mark { background: #fdf0d5; border-radius: 4px; padding: .1em .5em; font-weight: 600; margin-right: .4em }
.note, figcaption { color: #555; font-size: .9em }
.figures, .files { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr));
  gap: 1.6em 2.4em }
figure { margin: 0; break-inside: avoid }
figure.wide { grid-column: 1 / -1 }
img { max-width: 100%; display: block }
.table { overflow: auto; max-height: 38em; margin-bottom: .6em }
table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: .2em .9em .2em 0; text-align: left; vertical-align: top; border-bottom: 1px solid #eee;
  overflow-wrap: break-word }
th { position: sticky; top: 0; background: #fff; border-bottom: 1px solid #999 }
.number { text-align: right; white-space: nowrap }
summary { cursor: pointer; font-weight: 600 }
@media print { .table { max-height: none } }
"""
_PIXELS_PER_INCH = 148


def render_page(findings: Findings, sections: Mapping[str, Mapping[str, Plot]]) -> str:
    """`sections` maps each heading to its figures, by name."""
    names = [file.name for file in findings.files]
    title = escape(", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more captures")
    parts = [f"<h1>{title}</h1>", _overview(findings), "<h2>Results</h2>", *_results(findings)]
    for heading, figures in sections.items():
        text = [_faults(findings)] if heading == "Faults" else []
        if drawn := [_figure(name, figure) for name, figure in figures.items()]:
            text += ['<div class="figures">', *drawn, "</div>"]
        if text:
            parts += [f"<h2>{escape(heading)}</h2>", *text]
    parts += ["<h2>Settings</h2>", *_settings(findings), "<h2>Versions</h2>", *_versions(findings)]
    head = (
        '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
        f"style-src 'unsafe-inline'\">\n<title>{title}</title>\n<style>{_CSS}</style>"
    )
    body = "\n".join(parts)
    return f'<!DOCTYPE html>\n<html lang="en">\n<head>\n{head}\n</head>\n<body>\n{body}\n</body>\n</html>\n'


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> str:
    kinds = [' class="number"' * (heading in numbers) for heading in headings]

    def line(tag: str, cells: Sequence[object]) -> str:
        marked = (f"<{tag}{kind}>{escape(str(cell))}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(marked)}</tr>"

    # A dotted key may wrap at its dots.
    lines = "\n".join([line("th", headings).replace(".", ".<wbr>"), *(line("td", row) for row in rows)])
    return f'<div class="table"><table>\n{lines}\n</table></div>'


def _figure(name: str, figure: Plot) -> str:
    figure.savefig(drawing := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    width, caption = float(figure.get_figwidth()), escape(figure.caption)
    return (
        f'<figure id="{name}"{" class=wide" * (width > COLUMN)}><img alt="{caption}" '
        f'width="{width * _PIXELS_PER_INCH:.0f}" src="data:image/svg+xml;base64,'
        f'{base64.b64encode(drawing.getvalue()).decode()}"><figcaption>{caption}</figcaption></figure>'
    )


def _overview(findings: Findings) -> str:
    entries, simulated = findings.entries, {entry.simulated for entry in findings.entries}
    marks = ["Simulated" if all(simulated) else "Partly simulated"] * any(simulated)
    marks += ["Incomplete"] * any(not file.summary.complete for file in findings.files)
    waveforms = {entry.summary.waveform or "Samples only" for entry in entries}
    facts = [next(iter(waveforms)) if len(waveforms) == 1 else f"{len(waveforms)} waveforms"]
    facts.append(f"{len(entries):,} point{'s' * (len(entries) > 1)}")
    if any(entry.summary.frames_found is not None for entry in entries):
        found, lost = (sum(entry.summary[name] or 0 for entry in entries) for name in ("frames_found", "frames_lost"))
        facts.append(f"{found:,} frames" + f", {lost:,} lost" * any(entry.summary.frames_sent for entry in entries))
    shown = "".join(f'<span class="mark">{mark}</span>' for mark in marks)
    return f"<p>{shown}{escape(' · '.join(facts))}</p>"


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


def _results(findings: Findings) -> Iterator[str]:
    """A row for each receiver. A point's own figures stand in the first of its rows."""
    excluded = any(score.frames_excluded for entry in findings.entries for score in entry.scores.values())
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
    yield _table(headings, ([row.get(heading, "") for heading in headings] for row in rows), link + scored)
    yield from _best_points(findings)
    if findings.receivers:
        deciding = any(score.decides for entry in findings.entries for score in entry.scores.values())
        yield (
            '<p class="note">Link EVM is measured after one-tap equalisation, and EVM after the receiver. BER is '
            "uncoded; with no errors, it is the 95% upper bound. BMI is in bits per symbol."
            + (" A receiver that decides has no EVM." if deciding else "")
            + " Frames whose payload a model was trained on are left out for every receiver." * excluded
            + "</p>"
        )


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
            yield f"<p>The best operating point {judge} is {escape(place)}.</p>"


def _faults(findings: Findings) -> str:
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
    return (
        _table(["Where", "What"], rows) if rows else "<p>No fault was reported, and no frame is known to be lost.</p>"
    )


def _details(title: str, values: Mapping[str, Any], is_open: bool) -> str:
    table = _table(["Key", "Value"], ((key, show(value)[:2000]) for key, value in values.items()))
    return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{table}</details>" if values else ""


def _settings(findings: Findings) -> Iterator[str]:
    few = len(findings.files) <= 2
    yield '<div class="files">'
    for file in findings.files:
        points = [entry.summary.settings for entry in findings.entries if entry.path == file.path]
        keys = dict.fromkeys(key for settings in points for key in settings)
        values = {key: ", ".join(dict.fromkeys(show(settings.get(key)) for settings in points)) for key in keys}
        yield _details(f"{file.name}: as asked", values, few)
        yield _details(f"{file.name}: as the devices reported", flatten(file.read_back), few)
    for name, model in findings.models.items():
        yield _details(f"{name}: model", {"kind": model.kind} | flatten(model.config), few)
    yield "</div>"


def _versions(findings: Findings) -> Iterator[str]:
    keys = {"created": "Written", "hwloop_version": "hwloop", "format_version": "Format", "source": "Imported from"}
    keys = {key: title for key, title in keys.items() if any(key in file.attributes for file in findings.files)}
    rows = ([file.name, *(file.attributes.get(key, "") for key in keys)] for file in findings.files)
    yield _table(["Capture", *keys.values()], rows)
    versions = [f"hwloop {__version__}", f"Python {platform.python_version()}"]
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{library} {metadata.version(library)}")
    made = f"This report was made on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC with {', '.join(versions)}."
    yield f'<p class="note">{escape(made)}</p>'
