"""'EVM Loss: A Loss Function for Training Neural Networks in Communication Systems', figures 4 to 7."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from hwloop.arrays import power
from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench
from hwloop.bench.shipped import shipped_path
from hwloop.capture.splits import FrameSet
from hwloop.errors import InputError
from hwloop.executor import Executor
from hwloop.learn.alignment import Alignment
from hwloop.learn.receivers.training import Training, train_receiver
from hwloop.report.papers import constellations_figure, subcarriers_figure
from hwloop.report.style import Plot
from hwloop.results import Progress
from hwloop.run.capturing import run_capture
from hwloop.scoring.scores import Score
from hwloop.studies.evaluation import evaluate
from hwloop.studies.papers.run import Finding, Reproduction, Run, quietly, show_ber

log = logging.getLogger("hwloop")

SPLIT, MSE, EVM = "Split, MSE loss", "Concatenated, MSE loss", "Concatenated, EVM loss"
LINEAR, TREE, HYBRID = "Linear", "Tree search", "Hybrid"
_LEARNED = {SPLIT: ("split-mlp", "mse"), MSE: ("mlp", "mse"), EVM: ("mlp", "evm"), HYBRID: ("hybrid", "evm")}
_PLOTTED = (SPLIT, MSE, EVM, LINEAR)
"""The other two output sure decisions, whose EVM says nothing."""
_FIGURES = {1.0: "5", 0.8: "6", 0.6: "7"}
"""By alpha."""
_WAVEFORM = {"kind": "multicarrier", "subcarriers": 64, "modulation": "qpsk", "symbols_per_frame": 48}
_TURN_DEG = 30.0
_PAPER_FRAMES = 15
"""Their 11 training frames hold 528 symbols; the paper's 65,535 bits make 512."""
_FRAMES = {True: 300, False: 800}
"""For each alpha, by `quick`."""
_QUICK_EPOCHS = {"split-mlp": 24, "mlp": 24, "hybrid": 2}
_SHOWN_SYMBOLS = 4096
_CLAIMED_DB, _NOTABLE_DB = (5.0, 10.0), 1.0


@dataclass(frozen=True)
class _Lesson:
    capture: Path
    point: int
    receiver: str
    model: Path
    frames: int | None = None


def repeat(run: Run, given: BenchLike | None, executor: Executor, progress: Progress | None) -> Reproduction:
    bench = _with_papers_waveform(load_bench(given or shipped_path("sim-vlc")), run)
    capture, unturned = run.out / "capture.h5", run.out / "unturned.h5"

    def lesson(path: Path, point: int, receiver: str, mark: str, frames: int | None = None) -> _Lesson:
        return _Lesson(path, point, receiver, run.model("-".join([*_LEARNED[receiver], mark])), frames)

    by_alpha = {
        alpha: [lesson(capture, point, name, f"alpha{alpha:g}") for name in _LEARNED]
        for point, alpha in enumerate(_FIGURES)
    }
    few = lesson(capture, 0, EVM, "512-symbols", _PAPER_FRAMES)
    # The paper does not say how far its link turned the phase. `sim-vlc` hardly does, so both cases are run.
    controls = [] if given else [lesson(unturned, 0, name, "unturned") for name in (SPLIT, EVM)]
    lessons = [*chain(*by_alpha.values()), *controls, few]
    paths = [path for each in lessons for path in (each.capture, each.model)]
    run.require_room(["fig4", *(f"fig{number}" for number in _FIGURES.values())], paths)

    turned = load_bench(bench, {"channel.phase_deg": _TURN_DEG}) if controls else bench
    summary = run_capture(turned, capture, sweep={"waveform.alpha": list(_FIGURES)}, resume=run.resume, force=run.force)
    summary.require_success()
    if controls:
        run_capture(bench, unturned, resume=run.resume, force=run.force)
    log.info(f"Training {len(lessons)} receivers.")
    trainings = executor.map(partial(_train, run), lessons, progress)

    scores = {alpha: _score(taught) for alpha, taught in by_alpha.items()}
    table = [_gain(1.0, _score(controls), controls[0], run.quick)] if controls else []
    for alpha, found in scores.items():
        table.append(_gain(alpha, found, by_alpha[alpha][0], run.quick))
        table += [_loss_gain(alpha, found), _error_rates(alpha, found)]
    table.append(_with_papers_data(trainings[-1], _score([few])[EVM]))

    added = f", with {_TURN_DEG:g} degrees added to its phase in all but the first row" if controls else ""
    setting = (
        f"{bench.origin} at Es/N0 {summary.points[0].snr_db:.0f} dB{added}. Each network trains once, on "
        f"{trainings[0].symbols:,} symbols, and is scored on {scores[1.0][EVM].frames_scored} frames that it never "
        f"saw; {sum(point.frames_lost or 0 for point in summary.points)} frames were lost."
    )
    return run.finish(_figures(scores, summary.simulated), table, setting, summary.simulated)


def _figures(scores: dict[float, dict[str, Score]], simulated: bool) -> dict[str, Plot]:
    shown = {alpha: {name: found[name] for name in _PLOTTED} for alpha, found in scores.items()}
    figures = {"fig4": constellations_figure(shown, simulated=simulated)}
    for alpha, number in _FIGURES.items():
        figures[f"fig{number}"] = subcarriers_figure(alpha, scores[alpha], _PLOTTED, simulated=simulated)
    return figures


def _with_papers_waveform(bench: Bench, run: Run) -> Bench:
    """The bench keeps its devices, levels, bandwidth and IF."""
    if bench.sweep:
        raise InputError(
            f"The bench {bench.origin} has a [sweep] table, and this experiment sweeps alpha. Leave it out."
        )
    waveform = {f"waveform.{key}": value for key, value in (_WAVEFORM | {"alpha": 1.0}).items()}
    return load_bench(bench, waveform | {"run.frames": _FRAMES[run.quick], "run.seed": run.seed})


@quietly()
def _train(run: Run, lesson: _Lesson) -> Training:
    frames, (model, loss) = FrameSet.of(lesson.capture, [lesson.point]), _LEARNED[lesson.receiver]
    epochs = _QUICK_EPOCHS[model] if run.quick else None
    if lesson.frames is not None:
        frames, epochs = FrameSet(tuple(source.only(slice(lesson.frames)) for source in frames.sources)), None
    return train_receiver(
        frames,
        lesson.model,
        model=model,
        loss=loss,
        seed=run.seed,
        epochs=epochs,
        device="cpu",
        resume=run.resume,
        force=run.force,
    )


@quietly()
def _score(lessons: list[_Lesson]) -> dict[str, Score]:
    """Those models and the classical receivers, on the frames of their point that none of them saw."""
    receivers = {each.receiver: str(each.model) for each in lessons} | {LINEAR: "linear", TREE: "tree"}
    found = evaluate(lessons[0].capture, receivers.values(), points=[lessons[0].point], keep_symbols=_SHOWN_SYMBOLS)
    return dict(zip(receivers, found.results, strict=True))


def _turn_deg(capture: Path, point: int) -> float:
    """How far, on average, the networks' input is turned from the real axis: 0 to 90 degrees."""
    channel = Alignment.of(FrameSet.of(capture, [point])).channel
    return float(np.degrees(np.arcsin(np.sqrt((channel.imag**2).sum() / power(channel).sum()))))


def _evm(score: Score) -> float:
    return math.nan if score.evm_db is None else score.evm_db


def _gain(alpha: float, scores: dict[str, Score], lesson: _Lesson, quick: bool) -> Finding:
    """The paper's headline."""
    gain_db, (low, high) = _evm(scores[SPLIT]) - _evm(scores[EVM]), _CLAIMED_DB
    reason = ""
    if gain_db > high:
        reason = "The gain is what a turn of phase costs a network that sees only I or Q. The paper states no turn."
    elif quick and alpha == 1:
        reason = "A quick run stops the large network far short of its best, so any agreement is chance."
    elif gain_db < low and alpha < 1:
        reason = "Interference between subcarriers, which neither network undoes, is most of the error in both."
    elif gain_db < low:
        reason = "A small turn of phase costs the split networks little."
    quantity = f"alpha {alpha:g}, turned {_turn_deg(lesson.capture, lesson.point):.0f} degrees: gain over split"
    linear = f"{_evm(scores[SPLIT]) - _evm(scores[LINEAR]):z.1f} dB linear"
    return Finding(_FIGURES[alpha], quantity, f"{low:g} to {high:g} dB", f"{gain_db:z.1f} dB", linear, reason, gain_db)


def _loss_gain(alpha: float, scores: dict[str, Score]) -> Finding:
    gain_db, quantity = _evm(scores[MSE]) - _evm(scores[EVM]), f"alpha {alpha:g}: gain of EVM loss over MSE"
    same = (
        "For QPSK a symbol's EVM is the square root of twice its MSE, so both losses want nearly the same weights. "
        "What differs is how fast training gets there."
    )
    reason = same if gain_db < _NOTABLE_DB else ""
    return Finding(_FIGURES[alpha], quantity, "notable", f"{gain_db:z.1f} dB", "", reason, gain_db)


def _error_rates(alpha: float, scores: dict[str, Score]) -> Finding:
    rates = {name: show_ber(score.ber, score.ber_ci) for name, score in scores.items()}
    quantity = f"alpha {alpha:g}: BER with EVM loss"
    others = f"{rates[HYBRID]} hybrid, {rates[TREE]} tree, {rates[LINEAR]} linear"
    return Finding(_FIGURES[alpha], quantity, "not given", rates[EVM], others, "", scores[EVM].ber)


def _with_papers_data(training: Training, held_out: Score) -> Finding:
    seen_db = 20 * math.log10(training.history["train_loss"][training.best_epoch - 1] or math.nan)
    ours = f"{_evm(held_out):.1f} dB ({seen_db:.1f} dB in training)"
    reason = "The paper's 512 symbols are too few for 328,832 weights, so the network learns them by heart."
    quantity = f"alpha 1: EVM after training on {training.symbols} symbols"
    return Finding("5", quantity, "not given", ours, "", reason if seen_db < _evm(held_out) - 3 else "", _evm(held_out))
