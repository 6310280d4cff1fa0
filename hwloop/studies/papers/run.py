"""What both reproductions share: the folder that they fill, and the table that they end with."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hwloop.files import replacing, require_new
from hwloop.formats.csv_tables import write_table
from hwloop.report.style import Plot, figure_paths, save_figure
from hwloop.results import Result

_TABLE = "table.csv"


@dataclass(frozen=True)
class Finding(Result):
    """A row of the table. `ours` is the paper's own method, and `best` is hwloop's best in the same conditions."""

    figure: str
    quantity: str
    paper: str
    ours: str
    best: str = ""
    reason: str = ""
    """Why ours differs from the paper's, or agrees for another cause. Otherwise empty."""
    value: float | None = None
    """`ours` as a number."""


@dataclass(frozen=True)
class Reproduction(Result):
    paper: str
    out: Path
    quick: bool
    simulated: bool
    seed: int
    setting: str
    """What was run, in a few sentences."""
    table: list[Finding]
    files: list[Path]


@dataclass(frozen=True)
class Run:
    paper: str
    out: Path
    quick: bool
    seed: int
    resume: bool
    force: bool

    def model(self, name: str) -> Path:
        return self.out / "models" / f"{name}.safetensors"

    def require_room(self, figures: Iterable[str], others: Iterable[Path]) -> None:
        """Refuse now, and not after the training."""
        drawn = [path for name in figures for path in figure_paths(self.out, name)]
        for path in (self.out / _TABLE, *drawn, *others):
            require_new(path, self.force or self.resume)

    def finish(self, figures: Mapping[str, Plot], table: list[Finding], setting: str, simulated: bool) -> Reproduction:
        again, files = self.force or self.resume, [self.out / _TABLE]
        for name, figure in figures.items():
            files += save_figure(figure, self.out, name, force=again)
        with replacing(files[0], again) as scratch:
            write_table(scratch, [{**row, "simulated": simulated, "quick": self.quick} for row in table])
        return Reproduction(self.paper, self.out, self.quick, simulated, self.seed, setting, table, files)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back advice that is meant for someone who chose a training's settings."""
    log = logging.getLogger("hwloop")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def show_ber(ber: float | None, interval: tuple[float, float] | None) -> str:
    """With no errors, the top of the interval."""
    if ber is None or interval is None:
        return "-"
    return f"< {interval[1]:.1e}" if not ber else f"{ber:#.3g}" if ber >= 0.01 else f"{ber:.1e}"
