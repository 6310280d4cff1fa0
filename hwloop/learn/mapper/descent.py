"""The training loop that every method shares."""

from dataclasses import asdict, dataclass, field, replace
from itertools import count, product

import numpy as np
from torch import Tensor
from torch.optim import SGD, Adam, Optimizer

from hwloop.arrays import Array, decibels
from hwloop.bench.signals import uninterrupted
from hwloop.learn.mapper.gradients import Gradients
from hwloop.learn.mapper.model import Mapper
from hwloop.learn.mapper.starting_points import saturation_db
from hwloop.learn.saving import load_memory, memory_of, parameters_of
from hwloop.modelfile import ModelFile
from hwloop.results import Progress

_FINE_TUNING = 0.12
"""The share of the steps, at the end, in which only the demapper learns."""
_MOST_NOISE = 0.07
"""Exploration grows with the noise up to here."""
_HISTORY_ROWS = 100
_DEFAULT_CODE_RATE = 0.5
_ABOVE_CAPACITY_DB, _WATERFALL_DB = 0.5, 4.0


@dataclass(frozen=True)
class Levels:
    """The noise to train at."""

    own_sdnr_db: float
    esn0_db: tuple[float, float] | None = None
    """None where the noise cannot be set."""
    sdnr_db: tuple[float, float] | None = None


def find_levels(gradients: Gradients, mapper: Mapper, ebn0_db: tuple[float, float] | None, *, settable: bool) -> Levels:
    """The link's own SDNR and, if its noise is `settable`, that across `ebn0_db` or else the code's waterfall."""
    code_rate, bare = mapper.waveform.code_rate, mapper.demapper.bare
    own = gradients.sdnr_db(None, bare)
    if not settable:
        return Levels(own)
    efficiency = mapper.bits * (code_rate if code_rate < 1 else _DEFAULT_CODE_RATE)
    if ebn0_db is None:
        low = float(decibels(2**efficiency - 1)) + _ABOVE_CAPACITY_DB
        # Distortion and fading move the waterfall up, by more than they take from the SDNR at its foot.
        high = low + _WATERFALL_DB + 2 * float(np.clip(low - gradients.sdnr_db(low, False), 0, 3))
    else:
        low, high = (edge + float(decibels(efficiency)) for edge in ebn0_db)
    lowest, highest = sorted(gradients.sdnr_db(edge, bare) for edge in (low, high))
    return Levels(own, (low, high), (lowest, highest))


@dataclass
class Descent:
    """Steps draw their randomness from the seed and their number, so a resumed run goes on as if unbroken."""

    mapper: Mapper
    gradients: Gradients
    levels: Levels
    steps: int
    seed: int
    done: int = 0
    history: dict[str, list[float | None]] = field(default_factory=lambda: {"step": [], "train_loss": []})

    def __post_init__(self) -> None:
        mapper, own_db = self.mapper, self.levels.own_sdnr_db
        rate = self._rate(min(self.levels.sdnr_db or [own_db]))
        self._mapper_rates: dict[Optimizer, float] = {
            # A point moves with every weight of its row, and Adam gives each the whole step.
            Adam([*mapper.hidden.parameters(), mapper.last.weight], eps=1e-4, fused=True): rate
            / 2 ** (mapper.bits / 2 + 1),
            Adam([mapper.last.bias], eps=1e-4, fused=True): rate,
            Adam([mapper.own], eps=1e-4, fused=True): self._rate(own_db),
        }
        weights = mapper.demapper.parameters()
        self._demapper_rates: dict[Optimizer, float] = (
            {SGD(weights, momentum=0.9): 0.02} if mapper.demapper.bare else {Adam(weights, eps=1e-6, fused=True): 2e-3}
        )

    def _rate(self, sdnr_db: float) -> float:
        """The less noise, the finer the points must be placed."""
        return float(0.025 * 10 ** (-np.clip(sdnr_db, 8, saturation_db(self.mapper.bits)) / 40))

    def run(self, progress: Progress | None = None) -> None:
        """Take the steps that are left. Each rate falls in a line to zero, which averages out the last steps' noise."""
        while self.done < self.steps:
            own = self.mapper.has_own and self.done % 2 == 1
            losses = self._find_gradients(own)
            with uninterrupted():
                for optimiser, rate in self._mapper_rates.items():
                    _step(optimiser, rate * self._shaping_left)
                for optimiser, rate in self._demapper_rates.items():
                    _step(optimiser, rate * (1 - self.done / self.steps))
                self._note(losses, own)
                if progress:
                    progress(self.done, self.steps)

    def finish(self) -> None:
        self.mapper.finish(self.levels.own_sdnr_db)

    @property
    def _shaping_left(self) -> float:
        return max(0.0, 1 - self.done / (self.steps * (1 - _FINE_TUNING)))

    def _find_gradients(self, own: bool) -> Tensor:
        """For the bench's own table, or at a random place in the range. Returns each bit level's loss."""
        mapper, levels, rng = self.mapper, self.levels, np.random.default_rng([self.seed, self.done])
        place, esn0_db, sdnr_db = None if own else 0.0, None, levels.own_sdnr_db
        if not own and levels.esn0_db and levels.sdnr_db:
            place = rng.uniform(-1, 1)
            esn0_db, sdnr_db = (float(np.interp(place, (-1, 1), ends)) for ends in (levels.esn0_db, levels.sdnr_db))
        points, jitter = (mapper(place), self._jitter(sdnr_db)) if self._shaping_left else (mapper(place).detach(), 0.0)
        objective, losses = self.gradients.measure(mapper.demapper, points, esn0_db, jitter, rng)
        objective.backward()  # type: ignore[no-untyped-call]
        return losses

    def _jitter(self, sdnr_db: float) -> float:
        """The variance by which to move the sent points at random."""
        noise = 10 ** (-sdnr_db / 10)
        # Exploration is noise too, and would leave the points shaped for a worse link unless it faded.
        exploring = self.gradients.exploration * min(noise, _MOST_NOISE) * (0.1 + self._shaping_left)
        # A link that makes no errors teaches nothing, so jitter stands in for the noise that it lacks.
        return float(max(exploring, 10 ** (-saturation_db(self.mapper.bits) / 10) - noise))

    def _note(self, losses: Tensor, own: bool) -> None:
        uncertainty = self.mapper.uncertainty[int(own)]
        uncertainty.lerp_(losses, 0.05 if uncertainty.any() else 1.0)
        self.done += 1
        if self.done % -(-self.steps // _HISTORY_ROWS) == 0 or self.done == self.steps:
            self.history["step"].append(self.done)
            self.history["train_loss"].append(float(self.mapper.uncertainty[0].sum()))

    def to_file(self, **config: object) -> ModelFile:
        """The mapper with all that `from_file` needs to go on."""
        model = self.mapper.to_file(done=self.done, steps=self.steps, levels=asdict(self.levels), **config)
        moments: dict[str, Array] = {}
        for optimiser, names in self._memory_names().items():
            moments |= {names[part]: array for part, array in memory_of(optimiser).items()}
        return replace(model, tensors=model.tensors | moments, history=self.history)

    @classmethod
    def from_file(cls, model: ModelFile, gradients: Gradients, seed: int) -> "Descent":
        levels, steps, done = Levels(**model.config["levels"]), model.config["steps"], model.config["done"]
        descent = cls(Mapper.from_file(model), gradients, levels, steps, seed, done, model.history)
        for optimiser, names in descent._memory_names().items():
            load_memory(optimiser, {part: model.tensors[name] for part, name in names.items() if name in model.tensors})
        return descent

    def _memory_names(self) -> dict[Optimizer, dict[str, str]]:
        """For each part of each optimiser's memory, its name in a checkpoint. They are numbered straight through."""
        numbers = count()
        names = {}
        for optimiser in (*self._mapper_rates, *self._demapper_rates):
            keys = ["momentum_buffer"] if isinstance(optimiser, SGD) else ["exp_avg", "exp_avg_sq", "step"]
            parts = product(range(len(parameters_of(optimiser))), keys)
            names[optimiser] = {f"{index}.{key}": f"optimiser.{next(numbers)}" for index, key in parts}
        return names


def _step(optimiser: Optimizer, rate: float) -> None:
    optimiser.param_groups[0]["lr"] = rate
    optimiser.step()
    optimiser.zero_grad()
