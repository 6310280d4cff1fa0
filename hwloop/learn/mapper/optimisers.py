"""Adam and SGD through torch's own functions. Its classes import torch's compiler, which takes most of a second."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

_PLAIN = {"weight_decay": 0.0, "maximize": False}


class Adam:
    def __init__(self, parameters: Iterable[Tensor], rate: float, eps: float) -> None:
        self._parameters, self._rate, self._eps = list(parameters), rate, eps
        self._moments = [(torch.zeros_like(each), torch.zeros_like(each), torch.zeros(())) for each in self._parameters]
        self.state = [tensor for moments in self._moments for tensor in moments]

    @torch.no_grad()
    def step(self, share: float) -> None:
        """At that `share` of the rate."""
        rule: dict[str, Any] = {"lr": self._rate * share, "eps": self._eps, "beta1": 0.9, "beta2": 0.999, **_PLAIN}
        for values, (mean, square, steps) in zip(self._parameters, self._moments, strict=True):
            if values.grad is not None:
                adam([values], [values.grad], [mean], [square], [], [steps], fused=True, amsgrad=False, **rule)


class Sgd:
    """With momentum."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        self._parameters, self._rate = list(parameters), rate
        self.state = [torch.zeros_like(each) for each in self._parameters]

    @torch.no_grad()
    def step(self, share: float) -> None:
        slopes: list[Any] = [each.grad for each in self._parameters]
        rule: dict[str, Any] = {"lr": self._rate * share, "momentum": 0.9, "dampening": 0.0, **_PLAIN}
        sgd(self._parameters, slopes, [*self.state], nesterov=False, **rule)
