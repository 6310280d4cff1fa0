"""Torch's update rules, through its own functions. Its classes import its compiler, which takes about a second."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.nadam import nadam
from torch.optim.sgd import sgd

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "maximize": False}


class Optimiser(ABC):
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._memories = [(values, self._new_memory(values)) for values in parameters]
        self.state = {
            f"{index}.{place}": tensor
            for index, (_, memory) in enumerate(self._memories)
            for place, tensor in enumerate(memory)
        }
        """By name, all that it remembers. Copy into these tensors to restore it."""

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Follow the gradients, and clear them. A parameter that has none is left alone."""
        rows = [(values, values.grad, *memory) for values, memory in self._memories if values.grad is not None]
        if rows:
            self._update(rate, *map(list, zip(*rows, strict=True)))
        for values, _ in self._memories:
            values.grad = None

    @abstractmethod
    def _new_memory(self, values: Tensor) -> tuple[Tensor, ...]:
        """What the rule keeps for one parameter."""

    @abstractmethod
    def _update(self, rate: float, *columns: list[Any]) -> None:
        """`columns` are the parameters, their gradients, and then each part of their memories."""


class Sgd(Optimiser):
    """With momentum."""

    def _new_memory(self, values: Tensor) -> tuple[Tensor, ...]:
        return (torch.zeros_like(values),)

    def _update(self, rate: float, *columns: list[Any]) -> None:
        values, slopes, momenta = columns
        sgd(values, slopes, momenta, lr=rate, momentum=0.9, dampening=0, weight_decay=0, nesterov=False, maximize=False)


class Adam(Optimiser):
    """For real parameters on the CPU."""

    def __init__(self, parameters: Iterable[Tensor], eps: float) -> None:
        super().__init__(parameters)
        self._eps = eps

    def _new_memory(self, values: Tensor) -> tuple[Tensor, ...]:
        return torch.zeros_like(values), torch.zeros_like(values), torch.zeros(())

    def _update(self, rate: float, *columns: list[Any]) -> None:
        values, slopes, means, squares, steps = columns
        adam(values, slopes, means, squares, [], steps, lr=rate, eps=self._eps, fused=True, amsgrad=False, **_ADAM)


class Nadam(Optimiser):
    def _new_memory(self, values: Tensor) -> tuple[Tensor, ...]:
        # Torch keeps the product of momenta and the count of steps on the CPU, wherever the parameter is.
        return torch.zeros_like(values), torch.zeros_like(values), torch.ones(()), torch.zeros(())

    def _update(self, rate: float, *columns: list[Any]) -> None:
        values, slopes, means, squares, products, steps = columns
        rule: dict[str, Any] = {**_ADAM, "lr": rate, "eps": 1e-8, "momentum_decay": 4e-3, "foreach": True}
        nadam(values, slopes, means, squares, products, steps, has_complex=any(map(torch.is_complex, values)), **rule)
