"""Losses on multicarrier symbols (complex `(..., N)`, or real `(..., 2N)` with I then Q), and on bits."""

import math

import torch
from torch import Tensor, nn

from hwloop.errors import InputError


def to_rails(symbols: Tensor) -> Tensor:
    """Complex `(..., N)` as real `(..., 2N)`. Real values pass as they are."""
    return torch.cat([symbols.real, symbols.imag], dim=-1) if symbols.is_complex() else symbols


def to_complex(rails: Tensor) -> Tensor:
    """The inverse of `to_rails`."""
    return rails if rails.is_complex() else torch.complex(*rails.chunk(2, dim=-1))


def _error_and_target(prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    found, wanted = to_rails(prediction), to_rails(target)
    if found.shape != wanted.shape or not found.ndim or found.shape[-1] % 2:
        raise InputError(
            f"The prediction is {prediction.dtype} {tuple(prediction.shape)} and the target {target.dtype} "
            f"{tuple(target.shape)}. Each must be complex (..., N) or real (..., 2N), with I then Q."
        )
    return found - wanted, wanted


class EVMLoss(nn.Module):
    """Each symbol's `sqrt(sum |prediction - target|^2 / sum |target|^2)`, averaged over the leading axes.

    It is linear: `20 log10` gives dB. Its gradient is 0 at a perfect prediction. A target of all zeros has no EVM,
    and counts as 0.

    >>> EVMLoss()(torch.tensor([1.5 + 0j, 1.5j]), torch.tensor([1 + 0j, 1j]))
    tensor(0.5000)
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        error, reference = (torch.linalg.vector_norm(rails, dim=-1) for rails in _error_and_target(prediction, target))
        mean: Tensor = (error / torch.where(reference > 0, reference, torch.inf)).mean()
        return mean


class MSELoss(nn.Module):
    """The mean square error of I and Q."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return _error_and_target(prediction, target)[0].square().mean()


class CrossEntropyLoss(nn.Module):
    """Of LLRs `(symbols, m)` against the bits sent, in bits per symbol. The BMI is m less this."""

    def forward(self, llrs: Tensor, bits: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(llrs, bits.float()) * (bits.shape[1] / math.log(2))


LOSSES = {"evm": EVMLoss, "mse": MSELoss, "cross-entropy": CrossEntropyLoss}
