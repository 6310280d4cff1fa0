"""Training a receiver on captures."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from hwloop.arrays import one_blas_thread
from hwloop.capture.selection import PointChoice
from hwloop.capture.splits import FrameSet, Paths
from hwloop.errors import InputError
from hwloop.inputs import reading, takes_paths
from hwloop.learn.checkpoint import Checkpoint
from hwloop.learn.devices import choose_device, one_thread, seeded
from hwloop.learn.fitting import Fit, Lesson, Loss, OptimiserChoice
from hwloop.learn.hybrid.receiver import HybridLesson
from hwloop.learn.losses import LOSSES
from hwloop.learn.receivers.demapping import DemapperLesson
from hwloop.learn.receivers.exposure import joined, remembering
from hwloop.learn.receivers.models import OWN_MODULE, PAPER_NETWORKS, TrainedReceiver
from hwloop.learn.receivers.networks import DirectLesson, ViewLesson
from hwloop.learn.receivers.views import VIEWS
from hwloop.modelfile import ModelFile
from hwloop.phy.identity import require_seed
from hwloop.results import Progress, Result
from hwloop.scoring.baselines import baselines
from hwloop.scoring.receivers import Classical
from hwloop.scoring.scores import Score, score, tally

log = logging.getLogger("hwloop")

MODELS = ("hybrid", *PAPER_NETWORKS, "demapper")
MAX_EPOCHS = 100_000
_TEST_VALUES = 2**21
_LASTING = {
    "model": "--model",
    "class": "the module",
    "loss": "--loss",
    "over": "over",
    "optimiser": "the optimiser",
    "seed": "--seed",
    "frames": "the frames' hash",
}
"""The settings that a resumed run must share, with their names in an error."""


@dataclass
class Training(Result):
    path: str
    model: str
    seed: int
    simulated: bool
    symbols: int
    """That the weights were fitted to."""
    epochs: int
    best_epoch: int
    """0 if no epoch of a demapper beat the classical receiver that it starts as."""
    history: dict[str, list[float | None]]
    results: list[Score]
    """The model, then the classical receivers, on each point's test frames."""


@takes_paths()
def train_receiver(
    paths: Paths | FrameSet,
    out: str | Path,
    *,
    model: str | nn.Module = "hybrid",
    over: str = "symbol",
    loss: str = "evm",
    optimiser: OptimiserChoice = None,
    points: PointChoice = None,
    where: Mapping[str, Any] | None = None,
    seed: int = 0,
    epochs: int | None = None,
    device: str = "auto",
    resume: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Training:
    """Train on the captures' training frames, write the best model to `out`, and score it on their test frames.

    `model` is one of `MODELS`, or your own module, which is trained in place. If it has been trained before, the
    frames that it saw then count as seen too. It works `over` a `symbol`, a whole `frame` or the time `samples`, with
    the shapes that docs/own-receiver.md gives. It returns I and Q for the `loss` `evm` or `mse`, and LLRs for
    `cross-entropy`. `optimiser` is a `torch.optim` class, a function from parameters to an optimiser, or an optimiser.

    `resume` starts, continues from `out`.partial, or goes on from a finished `out` if `epochs` now allows more.
    """
    frames = paths if isinstance(paths, FrameSet) else FrameSet.of(paths, points, where)
    config, place = _settings(frames, model, over, loss, seed, epochs), choose_device(device)
    module = model if isinstance(model, nn.Module) else None
    train, validation, test = frames.for_training()
    for source in frames.sources:
        reading(source.path)
    checkpoint = Checkpoint(out, resume=resume, force=force)
    if checkpoint.earlier is not None:
        # The optimiser's kind is known only once it is built, and is compared then.
        earlier = checkpoint.earlier.config
        checkpoint.require_same(_lasting(earlier), _lasting(config | {"optimiser": earlier.get("optimiser")}))

    seen = FrameSet(train.sources + validation.sources).identities
    if checkpoint.earlier is not None:
        seen = joined(seen, checkpoint.earlier.seen)
    with one_thread(), one_blas_thread(), seeded(seed, place):
        # This runs the module once, which gives lazy layers their weights.
        lesson, criterion = _lesson(config, module, train, validation)
    with one_thread(), one_blas_thread(), remembering(module, seen) as seen:
        lesson.schedule = replace(lesson.schedule, epochs=epochs or lesson.schedule.epochs)
        fit = Fit(lesson, criterion, seed, place, optimiser)
        if optimiser is not None:
            config["optimiser"] = type(fit.optimiser).__name__
        if checkpoint.earlier is not None:
            checkpoint.require_same(_lasting(checkpoint.earlier.config), _lasting(config))
        blank = ModelFile(config["model"], {}, config | {"symbols": lesson.symbols}, frames.waveform, seen)
        trained = _run(fit, blank, checkpoint, lesson.schedule.epochs, progress)
    return Training(
        path=str(out),
        model=trained.kind,
        seed=seed,
        simulated=any(source.simulated for source in frames.sources),
        symbols=lesson.symbols,
        epochs=fit.epochs,
        best_epoch=fit.best_epoch,
        history=trained.history,
        results=_compare(trained, str(out), module, test),
    )


def _settings(
    frames: FrameSet, model: str | nn.Module, over: str, loss: str, seed: int, epochs: int | None
) -> dict[str, Any]:
    if isinstance(model, nn.Module):
        kind, own = OWN_MODULE, {"class": type(model).__qualname__}
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError(f"The module {own['class']} has no weights to train.")
    else:
        kind, own = model.lower(), {}
        if kind not in MODELS:
            raise InputError(f"--model {model}: must be one of {', '.join(MODELS)}.")
    if over not in VIEWS or (over != "symbol" and kind != OWN_MODULE):
        raise InputError(f"over = {over!r}: must be one of {', '.join(VIEWS)}, and is for a module of your own.")
    if over != "symbol":
        own["over"] = over
    if loss.lower() not in (LOSSES if kind in (OWN_MODULE, "demapper") else ("evm", "mse")):
        raise InputError(f"--loss {loss}: must be evm or mse, or cross-entropy for a module of your own.")
    require_seed(seed)
    if epochs is not None and not 1 <= epochs <= MAX_EPOCHS:
        raise InputError(f"--epochs {epochs}: must be from 1 to {MAX_EPOCHS}.")
    loss = "cross-entropy" if kind == "demapper" else loss.lower()
    return {"model": kind, "loss": loss, "seed": seed, "frames": _fingerprint(frames)} | own


def _lasting(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config.get(key) for key, name in _LASTING.items()}


def _fingerprint(frames: FrameSet) -> str:
    """Tells a resumed run whether it has the same data, wherever the files now lie."""
    digest = hashlib.sha256()
    for source, point in frames.opened():
        # Another recording of the same bench and seed differs only in what was measured.
        digest.update(repr(source.settings).encode() + source.numbers.tobytes() + point.noise_variance.tobytes())
    return digest.hexdigest()[:16]


def _lesson(
    config: Mapping[str, Any], module: nn.Module | None, train: FrameSet, validation: FrameSet
) -> tuple[Lesson, Loss]:
    kind = config["model"]
    loss = LOSSES[config["loss"]]()
    if kind == "hybrid":
        return HybridLesson(train, validation), loss
    if kind == "demapper":
        return DemapperLesson(train, validation), loss
    network = PAPER_NETWORKS[kind](train.waveform.carriers) if module is None else module
    if "over" not in config and config["loss"] != "cross-entropy":
        return DirectLesson(network, train, validation), loss
    lesson = ViewLesson(network, config.get("over", "symbol"), loss, train, validation)
    return lesson, lesson.loss


def _run(fit: Fit, blank: ModelFile, checkpoint: Checkpoint, most_epochs: int, progress: Progress | None) -> ModelFile:
    if (earlier := checkpoint.earlier) is not None:
        fit.restore(earlier.tensors, earlier.history)
        if checkpoint.is_finished and fit.next_rate is None:
            reason = "--epochs allows no more" if fit.epochs >= most_epochs else "its validation loss has stalled"
            log.info(f"{checkpoint.out} is already trained, for {fit.epochs} epochs: {reason}.")
            return earlier
        log.info(f"Resuming after epoch {fit.epochs}.")

    def after_epoch() -> None:
        checkpoint.save_if_due(lambda: replace(blank, tensors=fit.state(), history=fit.history))
        if progress is not None:
            progress(fit.epochs, most_epochs)

    with checkpoint.advising():
        tensors = fit.run(after_epoch)
    trained = replace(blank, tensors=tensors, config=blank.config | {"best_epoch": fit.best_epoch}, history=fit.history)
    checkpoint.finish(trained)
    return trained


def _compare(trained: ModelFile, name: str, module: nn.Module | None, test: FrameSet) -> list[Score]:
    """A large capture's test frames are sampled: `evaluate` scores them all."""
    if not test.frames:
        log.info("There are too few frames to test on. Score the model on another capture with `hwloop evaluate`.")
        return []
    classical = baselines(test)
    if "tree" in classical:
        classical.insert(classical.index("tree"), "id")
    receivers = [TrainedReceiver(trained, name, module), *map(Classical, classical)]
    scores = []
    for source, point in test.thinned(_TEST_VALUES // test.waveform.carriers).opened():
        if len(source.rows):
            whole = point.frame_number[point.frame_ok]
            excluded = int(trained.seen.holds(source.stream, whole).sum())
            for receiver, sums in zip(receivers, tally(point, source, receivers), strict=True):
                scores.append(score(source, receiver, sums, excluded, len(whole)))
    return scores
