"""A module that is trained again has still seen the frames of its first training."""

from copy import deepcopy

import pytest
from torch import nn

import hwloop
from hwloop.learn import train_receiver
from tests import links


def loaded(module):
    fresh = nn.Linear(16, 16)
    fresh.load_state_dict(module.state_dict())
    return fresh


def changed_by_hand(module):
    module.weight.data *= 0.5
    return nn.Sequential(deepcopy(module), nn.Linear(16, 16))


@pytest.mark.parametrize(
    ("carried", "excluded"),
    [(lambda module: module, 9), (loaded, 9), (changed_by_hand, 9), (lambda module: nn.Linear(16, 16), 0)],
)
def test_frames_of_an_earlier_training_are_not_scored(tmp_path, carried, excluded):
    first, second = (links.simulate(tmp_path / f"{seed}.h5", 10, seed, {"waveform.subcarriers": 8}) for seed in (1, 2))
    module = nn.Linear(16, 16)
    train_receiver(first, tmp_path / "first", model=module, epochs=1)
    module = carried(module)
    train_receiver(second, tmp_path / "second", model=module, epochs=1)
    scores = hwloop.evaluate([first, second], [(tmp_path / "second", module)]).results
    assert [score.frames_excluded for score in scores] == [excluded, 9]


def test_layers_that_learned_nothing_pass_nothing_on_and_lazy_ones_train(tmp_path):
    first, second = (links.simulate(tmp_path / f"{seed}.h5", 10, seed, {"waveform.subcarriers": 8}) for seed in (3, 4))

    def build():
        module = nn.LazyLinear(16)
        module.unused = nn.LayerNorm(16)
        return module

    with pytest.raises(hwloop.InputError):
        train_receiver(first, tmp_path / "misfit", model=nn.LayerNorm(5), epochs=1)
    train_receiver(first, tmp_path / "first", model=build(), epochs=1)
    train_receiver(second, tmp_path / "second", model=build(), epochs=1)
    scores = hwloop.evaluate([first, second], [(tmp_path / "second", build())]).results
    assert [score.frames_excluded for score in scores] == [0, 9]
