"""Training several receivers, one for each seed or sweep point, wherever an `Executor` says."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwloop.capture.selection import PointChoice
from hwloop.capture.splits import FrameSet, Paths
from hwloop.errors import InputError
from hwloop.executor import Executor
from hwloop.files import require_new
from hwloop.inputs import require_not_input, takes_paths
from hwloop.learn.checkpoint import checkpoint_path
from hwloop.results import Progress, Result

if TYPE_CHECKING:
    from hwloop.learn.receivers.training import Training


@dataclass
class Trainings(Result):
    models: list["Training"]
    """By point, then seed."""


@takes_paths()
def train_receivers(
    paths: Paths,
    out: str | Path,
    *,
    seeds: Iterable[int] = (0,),
    each_point: bool = False,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Trainings:
    """`train_receiver`, with its `options`, once for each seed and, if `each_point`, for each chosen point.

    `rx.safetensors` then becomes `rx-point3-seed1.safetensors` and so on. Several captures are pooled point by point.
    Each model starts from its own copy of a module that is given, so none inherits what another one saw.
    """
    frames, seeds, out = FrameSet.of(paths, points, where, pool=each_point), list(dict.fromkeys(seeds)), Path(out)
    if not out.name or not seeds:
        raise InputError("Give --out the name of a file to write, and at least one seed.")
    groups = {"": frames}
    if each_point:
        indices = dict.fromkeys(source.point for source in frames.sources)
        groups = {f"-point{i}": FrameSet(tuple(s for s in frames.sources if s.point == i)) for i in indices}
    seed_marks = {seed: f"-seed{seed}" if len(seeds) > 1 else "" for seed in seeds}
    tasks = [
        (group, out.with_stem(out.stem + point_mark + seed_mark), seed)
        for point_mark, group in groups.items()
        for seed, seed_mark in seed_marks.items()
    ]
    for _, target, _ in tasks:  # Another process would not know all the inputs.
        require_not_input(target)
        require_not_input(checkpoint_path(target))
    executor = executor or Executor()
    if len(tasks) == 1 and not each_point and executor.scheduler is None:
        return Trainings([_train(options | {"progress": progress}, tasks[0])])
    for group, target, _ in tasks:  # Refuse now, not after some of the models are trained.
        group.for_training()
        require_new(target, options.get("force", False) or options.get("resume", False))
    if not executor.is_serial:
        tasks = [(group, target.absolute(), seed) for group, target, seed in tasks]
    return Trainings(executor.map(partial(_train, options), tasks, progress))


def _train(options: dict[str, Any], task: tuple[FrameSet, Path, int]) -> "Training":
    from hwloop.learn.receivers.training import (
        train_receiver,  # Torch takes seconds to load, so wrong input is refused first.
    )

    frames, target, seed = task
    own = options | {"model": deepcopy(options.get("model", "hybrid"))}
    return train_receiver(frames, target, seed=seed, **own)
