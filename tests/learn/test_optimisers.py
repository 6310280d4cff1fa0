from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from hwloop.learn.optimisers import Adam, Nadam, Sgd


@pytest.mark.parametrize(
    ("ours", "theirs", "dtype"),
    [
        (Nadam, torch.optim.NAdam, torch.float32),
        (Nadam, torch.optim.NAdam, torch.complex64),
        (partial(Adam, eps=0.1), partial(torch.optim.Adam, eps=0.1), torch.float32),
        (Sgd, partial(torch.optim.SGD, momentum=0.9), torch.float32),
    ],
)
def test_each_steps_as_torchs_class_does_and_goes_on_from_its_state(ours, theirs, dtype):
    network, inputs = nn.Linear(3, 2, dtype=dtype), torch.eye(3, dtype=dtype)
    network.bias.requires_grad_(False)
    copy = deepcopy(network)
    optimiser, reference = ours(network.parameters()), theirs(copy.parameters(), 0.1)
    for _ in range(5):
        for each in (network, copy):
            each(inputs).abs().square().sum().backward()
        optimiser.step(0.1)
        optimiser.step(0.1)  # With no gradient left, this does nothing.
        reference.step()
        reference.zero_grad()
        state, optimiser = optimiser.state, ours(network.parameters())
        for name, tensor in state.items():
            optimiser.state[name].copy_(tensor)
    torch.testing.assert_close(network.weight, copy.weight)
