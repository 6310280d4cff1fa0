"""The training loop: Nadam, a rate that drops on a plateau, early stopping and the best weights. It can resume."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array
from hwloop.errors import RunError
from hwloop.learn.devices import seeded
from hwloop.learn.optimisers import Nadam

Batch = tuple[Tensor, ...]
"""The network's inputs, then the target."""

_PROGRESS = 0.01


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


def weights_of(network: nn.Module) -> dict[str, Array]:
    return {name: _array(tensor) for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, arrays: Mapping[str, Array]) -> None:
    """Raises `KeyError` or `RuntimeError` if they do not fit."""
    network.load_state_dict({name: _tensor(arrays[name], like) for name, like in network.state_dict().items()})


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _array(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).numpy().copy()


def _tensor(array: Array, like: Tensor) -> Tensor:
    tensor = torch.tensor(array)
    return torch.view_as_complex(tensor) if like.is_complex() else tensor


class Fit:
    """One run. Each epoch draws from `(seed, epoch)`, so a resumed run ends where an unbroken one does."""

    def __init__(self, lesson: Lesson, loss: nn.Module, seed: int, device: torch.device) -> None:
        self._lesson, self._loss, self._seed, self._device = lesson, loss, seed, device
        self._network = lesson.network.to(device)
        self._network.zero_grad()
        self._optimiser = Nadam(self._network.parameters())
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
            rng, epoch = np.random.default_rng([self._seed, self.epochs]), self.epochs + 1
            with seeded(int(rng.integers(2**63)), self._device):
                trained = self._mean_loss(self._lesson.training(rng), rate)
                validated = self._mean_loss(self._lesson.validation())
            if not np.isfinite(trained + validated):
                raise RunError(f"The loss is not finite in epoch {epoch}. Check the network and the captures.")
            for curve, value in zip(self.history.values(), (epoch, trained, validated, rate), strict=True):
                curve.append(value)
            if self.best_epoch == epoch:
                self._best = weights_of(self._network)
            after_epoch()
        load_weights(self._network.cpu(), self._best)
        return prefixed("network", self._best) | self._lesson.finish()

    def _mean_loss(self, batches: Iterable[Batch], rate: float | None = None) -> float:
        """Given a `rate`, the network learns from each batch."""
        self._network.train(rate is not None)
        total, count = torch.zeros((), dtype=torch.float64, device=self._device), 0
        with torch.set_grad_enabled(rate is not None):
            for batch in batches:
                *inputs, target = (tensor.to(self._device) for tensor in batch)
                loss = self._loss(self._network(*inputs), target)
                if rate is not None:
                    loss.backward()
                    self._optimiser.step(rate)
                total, count = total + loss.detach() * len(target), count + len(target)
        return float(total) / count

    def state(self) -> dict[str, Array]:
        """With `history`, all that `restore` needs."""
        moments = {name: _array(tensor) for name, tensor in self._optimiser.state.items()}
        latest = weights_of(self._network)
        return prefixed("network", self._best) | prefixed("latest", latest) | prefixed("optimiser", moments)

    def restore(self, arrays: Mapping[str, Array], history: Mapping[str, list[Any]]) -> None:
        """From `state`, or from what `run` returned: then it goes on from the best weights, with no momentum."""
        self._best, self.history = under("network", arrays), {name: list(history[name]) for name in self.history}
        load_weights(self._network, under("latest", arrays) or self._best)
        for name, array in under("optimiser", arrays).items():
            tensor = self._optimiser.state[name]
            tensor.copy_(_tensor(array, tensor))
