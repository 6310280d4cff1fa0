"""`torch.optim.NAdam` with its defaults, through torch's own function. Its class would import torch's compiler, which
takes as long as importing torch."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.nadam import nadam


class Nadam:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        # Two moments, then the product of momenta and the count of steps, which torch keeps on the CPU.
        self._moments = [
            (torch.zeros_like(values), torch.zeros_like(values), torch.ones(()), torch.zeros(()))
            for values in self._parameters
        ]
        self.state = {
            f"{index}.{place}": tensor for index, own in enumerate(self._moments) for place, tensor in enumerate(own)
        }
        """By name, all that it remembers. Copy into these tensors to restore it."""

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Follow the gradients, and clear them."""
        rows = [
            (values, values.grad, *moments)
            for values, moments in zip(self._parameters, self._moments, strict=True)
            if values.grad is not None
        ]
        updated, slopes, means, squares, products, steps = map(list, zip(*rows, strict=True))
        nadam(
            updated,
            slopes,
            means,
            squares,
            products,
            steps,
            foreach=True,
            has_complex=any(values.is_complex() for values in self._parameters),
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            momentum_decay=4e-3,
        )
        for values in self._parameters:
            values.grad = None
