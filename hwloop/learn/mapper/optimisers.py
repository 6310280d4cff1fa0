"""Adam and SGD through torch's own functions. Its classes import torch's compiler, which takes most of a second."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


class Adam:
    def __init__(self, parameters: Iterable[Tensor], rate: float, eps: float) -> None:
        self._parameters, self._rate, self._eps = list(parameters), rate, eps
        self._moments = [(torch.zeros_like(each), torch.zeros_like(each), torch.zeros(())) for each in self._parameters]
        self.state = [tensor for moments in self._moments for tensor in moments]

    @torch.no_grad()
    def step(self, share: float) -> None:
        """At that `share` of the rate."""
        rule = {"beta1": 0.9, "beta2": 0.999, "lr": self._rate * share, "eps": self._eps, "weight_decay": 0.0}
        for values, (mean, square, steps) in zip(self._parameters, self._moments, strict=True):
            if values.grad is not None:
                tensors = [values], [values.grad], [mean], [square], [], [steps]
                adam(*tensors, fused=True, amsgrad=False, maximize=False, **rule)  # type: ignore[arg-type]


class Sgd:
    """With momentum."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        self._parameters, self._rate = list(parameters), rate
        self.state = [torch.zeros_like(each) for each in self._parameters]

    @torch.no_grad()
    def step(self, share: float) -> None:
        tensors = self._parameters, [each.grad for each in self._parameters], self.state
        rule = {"lr": self._rate * share, "momentum": 0.9, "dampening": 0.0, "weight_decay": 0.0}
        sgd(*tensors, nesterov=False, maximize=False, **rule)  # type: ignore[arg-type]
