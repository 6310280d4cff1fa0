"""The two papers that hwloop grew from, repeated: their figures, and their numbers beside ours."""

from importlib import import_module
from pathlib import Path

from hwloop.bench.loading import BenchLike
from hwloop.errors import InputError
from hwloop.executor import Executor
from hwloop.inputs import takes_paths
from hwloop.phy.identity import require_seed
from hwloop.results import Progress
from hwloop.studies.papers.run import Finding, Reproduction, Run

__all__ = ["PAPERS", "Finding", "Reproduction", "reproduce"]

PAPERS = ("evm-loss", "iq-imbalance")


@takes_paths(folders=["out"])
def reproduce(
    paper: str,
    out: str | Path,
    *,
    quick: bool = False,
    bench: BenchLike | None = None,
    seed: int = 1,
    resume: bool = False,
    force: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Reproduction:
    """Repeat one of `PAPERS`. The folder `out` gets the figures, the table, and the captures and models behind them.

    `quick` trains on less, for less long. `bench` repeats `evm-loss` on another bench, such as your own hardware.
    `resume` keeps the captures and models of an earlier run, and makes the rest.
    """
    if (name := paper.strip().lower().replace("_", "-")) not in PAPERS:
        raise InputError(f"There is no paper {paper!r}. Choose {' or '.join(PAPERS)}.")
    require_seed(seed)
    if resume and force:
        raise InputError("--resume keeps what is there and --force replaces it. Choose one.")
    run = Run(name, Path(out).absolute(), quick, seed, resume, force)
    study = import_module(f"{__name__}.{name.replace('-', '_')}")
    reproduction: Reproduction = study.repeat(run, bench, executor or Executor(), progress)
    return reproduction
