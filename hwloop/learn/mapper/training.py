"""`hwloop train mapper`."""

import json
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hwloop.arrays import one_blas_thread
from hwloop.bench.changes import lasting_settings
from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench, sending, with_seed
from hwloop.bench.session import is_simulated
from hwloop.bench.signals import uninterrupted
from hwloop.channel.symbols import require_orthogonal
from hwloop.errors import InputError, RunError
from hwloop.inputs import takes_paths
from hwloop.learn.checkpoint import Checkpoint
from hwloop.learn.devices import one_thread, seeded
from hwloop.learn.mapper.descent import Descent, find_levels
from hwloop.learn.mapper.gradients import BURST_SYMBOLS, Backpropagation, GaussianPolicy, Gradients
from hwloop.learn.mapper.model import Mapper
from hwloop.learn.mapper.round_trips import Check, Courier, Usage
from hwloop.modelfile import FramesSeen, ModelFile
from hwloop.phy.constellation import qam
from hwloop.phy.layout import frame_layout
from hwloop.phy.transmit import require_sendable
from hwloop.results import Progress, Result
from hwloop.run.runner import running

log = logging.getLogger("hwloop")

METHODS, PRESETS = ("conventional", "rl", "twin"), ("default", "paper")
MAX_STEPS = 1_000_000
_STEPS = {"conventional": 600, "rl": 750, "twin": 600}
_PAPER_STEPS = {"conventional": 2500, "rl": 1500, "twin": 2500}
_LEAST_BURSTS = 200
_CHECK_SYMBOLS = 2**18


@dataclass
class MapperTraining(Result):
    """BMI and uncoded BER are measured on fresh frames through the bench, at its own noise, with 95% intervals.

    They are NaN if no frame came back. The baseline is QAM with widely linear least squares and exact LLRs.
    """

    path: str
    method: str
    preset: str
    bits: int
    seed: int
    simulated: bool
    steps: int
    channel_uses: int
    round_trips: int
    frames_lost: int
    sdnr_db: float
    sdnr_range_db: tuple[float, float]
    bmi: float
    bmi_ci: tuple[float, float]
    ber: float
    baseline_bmi: float
    baseline_bmi_ci: tuple[float, float]
    baseline_ber: float


@takes_paths()
def train_mapper(
    bench: BenchLike,
    out: str | Path,
    *,
    bits: int | None = None,
    method: str | None = None,
    preset: str = "default",
    steps: int | None = None,
    ebn0_db: tuple[float, float] | None = None,
    seed: int | None = None,
    resume: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> MapperTraining:
    """Train a mapper and its demapper together, and write them to `out`.

    `method` is `conventional` on a simulated bench and `twin` on a real one, unless given. `ebn0_db` replaces the
    code's waterfall as the range to train over. `resume` starts, continues from `out`.partial, or finds nothing to do.
    """
    bench = load_bench(bench, None if seed is None else {"run.seed": seed})
    method, preset = (method or ("conventional" if is_simulated(bench) else "twin")).lower(), preset.lower()
    bits = bench.waveform.bits_per_symbol if bits is None else bits
    _check_request(bench, bits, method, preset, steps, ebn0_db)
    if bench.sweep:
        log.info("A mapper is for one setting, so the bench's [sweep] table is not run.")

    checkpoint = Checkpoint(out, resume=resume, force=force)
    stored = checkpoint.earlier.config if checkpoint.earlier else {}
    if checkpoint.earlier and "bare" not in stored:
        raise InputError(f"{out} is not from `hwloop train mapper`, so it cannot be resumed. Choose another --out.")
    bench = load_bench(with_seed(bench, stored.get("settings", {}).get("run.seed")), sending(qam(bits)))
    options = {"--bits": bits, "--method": method, "--preset": preset, "--steps": steps, "--ebn0": ebn0_db}
    settings = json.loads(json.dumps(options | lasting_settings(bench, bench.table()), default=float))
    if checkpoint.earlier:
        checkpoint.require_same(stored["settings"], settings)
    if checkpoint.is_finished:
        log.info(f"{out} is finished already.")
        figures = {key: _from_json(value) for key, value in stored["result"].items()}
        return replace(MapperTraining(**figures), path=str(out))

    usage, seed, cpu = Usage(**stored.get("usage", {})), settings["run.seed"], torch.device("cpu")
    with checkpoint.advising(), one_thread(), one_blas_thread(), seeded(seed, cpu), running(bench) as runner:
        if method != "conventional":  # The others compare constellations over time, on the bench itself.
            runner.warm_up(comparing=True)
        run = _Run(Courier(runner.rig, bench, usage), method, preset == "paper", steps, ebn0_db)
        descent, learned, baseline = run.train(checkpoint, settings, progress)

    result = MapperTraining(
        path=str(out),
        method=method,
        preset=preset,
        bits=bits,
        seed=seed,
        simulated=is_simulated(bench),
        steps=descent.steps,
        channel_uses=usage.channel_uses,
        round_trips=usage.round_trips,
        frames_lost=usage.frames_lost,
        sdnr_db=baseline.sdnr_db,
        sdnr_range_db=descent.levels.sdnr_db or (descent.levels.own_sdnr_db,) * 2,
        bmi=learned.bmi,
        bmi_ci=learned.interval,
        ber=learned.ber,
        baseline_bmi=baseline.bmi,
        baseline_bmi_ci=baseline.interval,
        baseline_ber=baseline.ber,
    )
    model = descent.mapper.to_file(settings=settings, result=result.to_json() | {"path": Path(out).name})
    seen = FramesSeen.of([(run.courier.stream, np.arange(usage.frames_sent))])
    checkpoint.finish(replace(model, seen=seen, history=descent.history))
    if learned.is_worse_than(baseline):
        log.warning("On this link QAM carries more than the learned constellation. Train for more --steps.")
    return result


def _from_json(value: Any) -> Any:
    """It holds tuples as lists, and NaN as null."""
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    return np.nan if value is None else value


def _check_request(
    bench: Bench, bits: int, method: str, preset: str, steps: int | None, ebn0_db: tuple[float, float] | None
) -> None:
    require_sendable(frame_layout(bench.waveform))
    require_orthogonal(bench.waveform)
    if not 2 <= bits <= 8:
        raise InputError(f"--bits {bits}: must be from 2 to 8.")
    for option, value, allowed in (("method", method, METHODS), ("preset", preset, PRESETS)):
        if value not in allowed:
            raise InputError(f"--{option} {value}: must be one of {', '.join(allowed)}.")
    if steps is not None and not 1 <= steps <= MAX_STEPS:
        raise InputError(f"--steps {steps}: must be from 1 to {MAX_STEPS}.")
    if ebn0_db is not None and not (len(ebn0_db) == 2 and -10 <= ebn0_db[0] <= ebn0_db[1] <= 60):
        raise InputError(f"--ebn0 {','.join(map(str, ebn0_db))}: must be LOW,HIGH, each from -10 to 60 dB.")
    if bench.radio is not None and not is_simulated(bench):
        if method == "conventional":
            raise InputError(
                f"--method conventional needs a link model to take gradients through, and {bench.origin} is real "
                "hardware. Use --method twin or --method rl."
            )
        if method == "rl" and ebn0_db is not None:
            raise InputError("--ebn0: a real link's noise cannot be set. Leave it out, or use --method twin.")


@dataclass(frozen=True)
class _Run:
    courier: Courier
    method: str
    bare: bool
    steps: int | None
    ebn0_db: tuple[float, float] | None

    def train(
        self, checkpoint: Checkpoint, settings: dict[str, Any], progress: Progress | None
    ) -> tuple[Descent, Check, Check]:
        """The finished descent, and the bench's checks of its mapper and of QAM."""
        if self.method == "twin":
            from hwloop.learn.mapper.twinning import train_on_twin

            return train_on_twin(self.courier, self._begin, progress)
        gradients = GaussianPolicy(self.courier) if self.method == "rl" else self._backpropagation()
        if checkpoint.earlier:
            descent = Descent.from_file(checkpoint.earlier, gradients, self.courier.stream.seed)
        else:
            descent = self._begin(gradients)
        _descend(descent, self.courier.usage, checkpoint, settings, progress)
        descent.finish()
        return descent, *self._compare(descent.mapper)

    def _begin(self, gradients: Gradients) -> Descent:
        mapper = Mapper(self.courier.waveform, self.bare)
        settable = is_simulated(self.courier.bench) or self.method == "twin"
        levels = find_levels(gradients, mapper, self.ebn0_db, settable=settable)
        mapper.start(levels.own_sdnr_db, levels.sdnr_db)
        steps = (_PAPER_STEPS if self.bare else _STEPS)[self.method]
        if isinstance(gradients, GaussianPolicy):  # Long frames teach more at a time.
            steps = max(_LEAST_BURSTS, min(steps, steps * BURST_SYMBOLS // int(np.prod(gradients.shape))))
        return Descent(mapper, gradients, levels, self.steps or steps, self.courier.stream.seed)

    def _backpropagation(self) -> Gradients:
        if (link := self.courier.rig.link) is None:
            raise InputError("--method conventional needs a link model, and this radio has none. Use twin or rl.")
        return Backpropagation(link, self.courier.usage)

    def _compare(self, mapper: Mapper) -> tuple[Check, Check]:
        """Conventional training needs no bench, so it neither counts nor needs these frames."""
        if self.method == "rl":
            return _check_beside_qam(self.courier, mapper)
        uncounted = Courier(self.courier.rig, self.courier.bench, Usage())
        try:
            return _check_beside_qam(uncounted, mapper)
        except RunError as error:
            log.warning(f"The mapper is trained, but could not be scored at the bench's own SNR. {error}")
            return Check(), Check()
        finally:
            self.courier.usage.frames_lost += uncounted.usage.frames_lost


def _descend(
    descent: Descent, usage: Usage, checkpoint: Checkpoint, settings: dict[str, Any], progress: Progress | None
) -> None:
    """Train to the end, leaving a checkpoint of the last whole step however it stops."""
    settled = asdict(usage)

    def state() -> ModelFile:
        return descent.to_file(settings=settings, usage=settled)

    def after_step(done: int, total: int) -> None:
        settled.update(asdict(usage))
        checkpoint.save_if_due(state)
        if progress:
            progress(done, total)

    try:
        descent.run(after_step)
    finally:
        if descent.done:
            with uninterrupted():
                checkpoint.save(state())


def _check_beside_qam(courier: Courier, mapper: Mapper) -> tuple[Check, Check]:
    frames = courier.frames_for(_CHECK_SYMBOLS)
    learned = courier.send(mapper.table, frames).check(mapper.demapper)
    return learned, courier.send(courier.waveform.constellation, frames).check()
