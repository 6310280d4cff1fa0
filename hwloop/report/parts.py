"""What the report's figures have in common: choosing points, panels, and recording scores."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from hwloop.errors import InputError
from hwloop.report.findings import Entry, Findings, spread
from hwloop.report.labels import tick_label
from hwloop.report.style import COLUMN, PAGE, Plot


class NothingToDraw(InputError):
    """The captures lack what a figure shows. A report then leaves the figure out."""


def chosen(
    findings: Findings, has: Callable[[Entry], object], what: str, most: int | None = None
) -> tuple[list[Entry], str]:
    """The entries to draw, and a sentence for the caption if that is not all of them."""
    if not (able := list(filter(has, findings.entries))):
        raise NothingToDraw(f"No point of these captures has {what}.")
    if most is None or len(able) <= most:
        return able, ""
    # On a grid, every nth point could miss both the best and the worst.
    ranked = sorted(able, key=lambda entry: entry.summary.evm_db or 0) if len(findings.keys) > 1 else able
    return sorted(spread(ranked, most), key=able.index), f" {most} of {len(able)} points are shown."


def new_plot(entries: list[Entry], width: float = COLUMN, height: float = 2.4) -> Plot:
    marks = {entry.simulated for entry in entries}
    figure = Plot(width, height, simulated=marks == {True})
    if len(marks) > 1:
        figure.mark("Partly simulated")
    return figure


def name_ticks(axes: Axes, names: list[Any]) -> None:
    ticks = range(0, len(names), -(-len(names) // 10))
    labels = [tick_label(names[tick], 24) for tick in ticks]
    slanted = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, labels)) > 36 else {}
    axes.set_xticks(ticks, labels, **slanted)  # type: ignore[arg-type]
    axes.set_xlim(-0.5, len(names) - 0.5)


def new_panels(entries: list[Entry], count: int, height: float, **options: Any) -> tuple[Plot, list[Axes]]:
    rows = -(-count // 3)
    columns = -(-count // rows)
    figure = new_plot(entries, COLUMN if count == 1 else PAGE, rows * height)
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def lost_frames(entries: list[Entry]) -> str:
    lost, sent = (sum(entry.summary[name] or 0 for entry in entries) for name in ("frames_lost", "frames_sent"))
    return f"{lost:,} of {sent:,} frames lost"


def record_score(figure: Plot, findings: Findings, entry: Entry, name: str, **more: Any) -> None:
    score = entry.scores[name]
    low, high = score.ber_ci or (None, None)
    counts = {key: score[key] for key in ("bit_errors", "bits", "evm_db", "frames_scored", "frames_lost")}
    counts["evm_db"] = score.quotable_evm_db
    figure.record(**findings.columns(entry), receiver=name, ber=score.ber, ber_low=low, ber_high=high, **counts, **more)
