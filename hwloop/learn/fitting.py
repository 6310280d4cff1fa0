"""The training loop: an optimiser, a rate that drops on a plateau, early stopping, the best weights and resuming."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import NAdam, Optimizer

from hwloop.arrays import Array
from hwloop.errors import InputError, RunError
from hwloop.learn.devices import seeded
from hwloop.learn.saving import load_memory, load_weights, memory_of, parameters_of, prefixed, under, weights_of

Batch = tuple[Tensor, ...]
"""The network's inputs, then the target."""
Loss = Callable[[Tensor, Tensor], Tensor]
OptimiserChoice = Optimizer | Callable[[Iterable[Tensor]], Optimizer] | None

_PROGRESS = 0.01
_NUMBERED_MEMORY = {"0": "exp_avg", "1": "exp_avg_sq", "2": "mu_product", "3": "step"}
"""The first checkpoints gave the parts of Nadam's memory these numbers."""


@dataclass(frozen=True)
class Schedule:
    """After `patience` epochs in which the validation loss did not fall, the rate is multiplied by `drop`."""

    rate: float
    drop: float
    patience: int
    stall: int
    """Training ends once this many epochs have brought less than `_PROGRESS`."""
    epochs: int
    margin: float = 1e-4
    """The relative fall that counts as one."""
    start_counts: bool = False
    """Whether the untrained weights, as epoch 0, are among those of which the best is kept."""

    def next_rate(self, losses: list[float]) -> float | None:
        """After those validation losses; None when it is time to stop."""
        earlier = min(losses[: -self.stall], default=np.inf)
        if len(losses) >= self.epochs or min(losses, default=0) > earlier * (1 - _PROGRESS):
            return None
        best, flat, rate = np.inf, 0, self.rate
        for loss in losses:
            best, flat = (loss, 0) if loss < best * (1 - self.margin) else (best, flat + 1)
            if flat == self.patience:
                flat, rate = 0, rate * self.drop
        return rate


class Lesson(Protocol):
    """A network, and what it learns from."""

    schedule: Schedule
    symbols: int
    """That the weights are fitted to."""

    @property
    def network(self) -> nn.Module: ...

    def training(self, rng: np.random.Generator) -> Iterable[Batch]:
        """One epoch."""

    def validation(self) -> Iterable[Batch]: ...

    def finish(self) -> dict[str, Array]:
        """With the best weights on the CPU: the other arrays that the receiver needs."""


def build_optimiser(choice: OptimiserChoice, network: nn.Module, rate: float) -> Optimizer:
    """By default Nadam at `rate`. The user's own keeps its own learning rate."""
    if choice is None:
        return NAdam(network.parameters(), lr=rate, foreach=True)
    optimiser = choice(network.parameters()) if callable(choice) else choice
    if not isinstance(optimiser, Optimizer):
        raise InputError(
            f"optimiser = {choice!r}: must be a torch.optim class, a function from parameters to an optimiser, or an "
            "optimiser."
        )
    if not {*map(id, parameters_of(optimiser))} <= {*map(id, network.parameters())}:
        raise InputError(
            "The optimiser holds weights that are not the model's. Give its class, or a function that makes it."
        )
    return optimiser


class Fit:
    """One run. Each epoch draws from `(seed, epoch)`, so a resumed run ends where an unbroken one does."""

    def __init__(
        self, lesson: Lesson, loss: Loss, seed: int, device: torch.device, optimiser: OptimiserChoice = None
    ) -> None:
        self._lesson, self._loss, self._seed, self._device = lesson, loss, seed, device
        self._network = lesson.network.to(device)
        self._network.zero_grad()
        self.optimiser = build_optimiser(optimiser, self._network, lesson.schedule.rate)
        self._first_rates = [float(group["lr"]) for group in self.optimiser.param_groups]
        self._start_loss = self._mean_loss(lesson.validation()) if lesson.schedule.start_counts else np.inf
        self._best = weights_of(self._network)
        names = "epoch", "train_loss", "validation_loss", "learning_rate"
        self.history: dict[str, list[Any]] = {name: [] for name in names}

    @property
    def epochs(self) -> int:
        return len(self.history["epoch"])

    @property
    def best_epoch(self) -> int:
        return int(np.argmin([self._start_loss, *self.history["validation_loss"]]))

    @property
    def next_rate(self) -> float | None:
        """None when the schedule is over."""
        return self._lesson.schedule.next_rate(self.history["validation_loss"])

    def run(self, after_epoch: Callable[[], None]) -> dict[str, Array]:
        """Train to the end of the schedule, and leave the network on the CPU with its best weights.

        Returns the arrays of the model's file.
        """
        while (rate := self.next_rate) is not None:
            rate = self._set_rates(rate / self._lesson.schedule.rate)
            rng, epoch = np.random.default_rng([self._seed, self.epochs]), self.epochs + 1
            with seeded(int(rng.integers(2**63)), self._device):
                trained = self._mean_loss(self._lesson.training(rng), learning=True)
                validated = self._mean_loss(self._lesson.validation())
            if not np.isfinite(trained + validated):
                raise RunError(f"The loss is not finite in epoch {epoch}. Check the network and the captures.")
            for curve, value in zip(self.history.values(), (epoch, trained, validated, rate), strict=True):
                curve.append(value)
            if self.best_epoch == epoch:
                self._best = weights_of(self._network)
            after_epoch()
        self._set_rates(1)
        load_weights(self._network.cpu(), self._best)
        return prefixed("network", self._best) | self._lesson.finish()

    def _set_rates(self, share: float) -> float:
        """To that share of the optimiser's first ones. Returns that of its first group of parameters."""
        for group, first in zip(self.optimiser.param_groups, self._first_rates, strict=True):
            group["lr"] = first * share
        return self._first_rates[0] * share

    def _mean_loss(self, batches: Iterable[Batch], *, learning: bool = False) -> float:
        self._network.train(learning)
        total, count = torch.zeros((), dtype=torch.float64, device=self._device), 0
        with torch.set_grad_enabled(learning):
            for batch in batches:
                measure = partial(self._batch_loss, [tensor.to(self._device) for tensor in batch])
                loss: Any = self.optimiser.step(measure) if learning else measure()
                total, count = total + loss * len(batch[-1]), count + len(batch[-1])
        self._network.zero_grad()
        return float(total) / count

    def _batch_loss(self, batch: list[Tensor]) -> Any:
        """While learning, it leaves the gradients too. An optimiser may call it several times in a step."""
        *inputs, target = batch
        loss = self._loss(self._network(*inputs), target)
        if self._network.training:
            self._network.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def state(self) -> dict[str, Array]:
        """With `history`, all that `restore` needs."""
        moments = memory_of(self.optimiser)
        latest = weights_of(self._network)
        return prefixed("network", self._best) | prefixed("latest", latest) | prefixed("optimiser", moments)

    def restore(self, arrays: Mapping[str, Array], history: Mapping[str, list[Any]]) -> None:
        """From `state`, or from what `run` returned: then it goes on from the best weights, with no momentum."""
        self._best, self.history = under("network", arrays), {name: list(history[name]) for name in self.history}
        load_weights(self._network, under("latest", arrays) or self._best)
        memory = {}
        for name, array in under("optimiser", arrays).items():
            index, key = name.split(".", 1)
            memory[f"{index}.{_NUMBERED_MEMORY.get(key, key)}"] = array
        load_memory(self.optimiser, memory)
