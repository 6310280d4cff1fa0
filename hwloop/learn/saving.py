"""The state of a network or of a `torch.optim` optimiser, as the named arrays that a model's file holds."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hwloop.arrays import Array


def weights_of(network: nn.Module) -> dict[str, Array]:
    return {name: _array(tensor) for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, arrays: Mapping[str, Array]) -> None:
    """Raises `KeyError` or `RuntimeError` if they do not fit."""
    network.load_state_dict({name: _tensor(arrays[name], like) for name, like in network.state_dict().items()})


def parameters_of(optimiser: Optimizer) -> list[Tensor]:
    return [values for group in optimiser.param_groups for values in group["params"]]


def memory_of(optimiser: Optimizer) -> dict[str, Array]:
    """By `INDEX.KEY`, what it keeps for each parameter. Nothing if it keeps more than tensors, as L-BFGS does."""
    states = optimiser.state_dict()["state"]
    kept = {f"{index}.{key}": value for index, state in states.items() for key, value in state.items()}
    if not all(isinstance(value, Tensor) for value in kept.values()):
        return {}
    return {name: _array(tensor) for name, tensor in kept.items()}


def load_memory(optimiser: Optimizer, arrays: Mapping[str, Array]) -> None:
    parameters = parameters_of(optimiser)
    states: dict[int, dict[str, Tensor]] = {}
    for name, array in arrays.items():
        index, key = name.split(".", 1)
        like = parameters[int(index)]
        states.setdefault(int(index), {})[key] = _tensor(array, like) if array.ndim > like.ndim else torch.tensor(array)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})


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
