"""Training on a stand-in for a GPU. It finds tensors left on the wrong device, and says nothing of CUDA's kernels."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hwloop.errors import InputError
from hwloop.learn import train_receiver
from hwloop.learn.devices import choose_device
from hwloop.learn.receivers import training as receiver
from tests import links

OTHER = torch.device("meta")
aten = torch.ops.aten


class Elsewhere(torch.Tensor):
    """Says that it is on `OTHER`, and keeps its values on the CPU. Like a CUDA tensor, it has no `.numpy()`."""

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, **layout, dtype=held.dtype, device=OTHER)
        tensor.held = held
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("A tensor outlived the second device.")


class SecondDevice(TorchDispatchMode):
    """As CUDA does, it lets only scalars and explicit copies cross between devices."""

    operations = 0

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        there, asked = any(isinstance(tensor, Elsewhere) for tensor in tensors), kwargs.get("device")
        if not there and asked != OTHER:
            return operation(*args, **kwargs)
        if operation is aten._conj.default:  # A lazy conjugate's flag would be lost inside the wrapper.
            operation = aten.conj_physical.default
        if there and operation is not aten.copy_.default and any(t.ndim and t.device != OTHER for t in tensors):
            raise RuntimeError(f"{operation} got tensors on two devices.")
        self.operations += 1
        inner, options = tree_map_only(Elsewhere, lambda tensor: tensor.held, (args, kwargs))
        result = operation(*inner, **(options | {"device": torch.device("cpu")} if asked else options))
        if operation._schema.is_mutable:
            return None if result is None else args[0]
        return tree_map_only(torch.Tensor, Elsewhere, result) if asked in (None, OTHER) else result


def test_the_stand_in_refuses_what_cuda_does():
    with SecondDevice():
        there = torch.ones(2).to(OTHER)
        assert (there * torch.tensor(3.0)).cpu().tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError), match="numpy"):
            there.numpy()


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")
@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("hybrid", "multicarrier"),
        ("hybrid", "single-carrier"),
        ("demapper", "multicarrier"),
        ("split-mlp", "multicarrier"),
        (partial(nn.Linear, 64, 64, dtype=torch.complex64), "multicarrier"),
    ],
)
def test_a_run_interrupted_and_resumed_on_another_device_ends_as_on_the_cpu(tmp_path, monkeypatch, model, kind):
    def train(name, **options):
        torch.manual_seed(0)
        return train_receiver(path, tmp_path / name, model=model() if callable(model) else model, epochs=2, **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    path = links.simulate(
        tmp_path / "link.h5", 4, 1, {"waveform.kind": kind, "channel.amplifier.saturation_dbfs": -12.0}
    )
    monkeypatch.setattr("hwloop.learn.hybrid.receiver._STEPS", 3)
    monkeypatch.setattr("hwloop.learn.receivers.demapping._MOST_STEPS", 3)
    expected = train("cpu", device="cpu")
    monkeypatch.setattr(receiver, "choose_device", lambda _: OTHER)
    with SecondDevice() as device:
        with pytest.raises(KeyboardInterrupt):
            train("other", progress=interrupt)
        found = train("other", resume=True)
    assert device.operations > 100
    np.testing.assert_allclose(found.history["validation_loss"], expected.history["validation_loss"], rtol=1e-4)
    assert found.results[0].bmi == pytest.approx(expected.results[0].bmi, abs=1e-3)


def test_cuda_is_chosen_if_there_is_one_and_named_if_there_is_not(monkeypatch):
    for count, chosen in ((0, "cpu"), (1, "cuda:0")):
        monkeypatch.setattr(torch.cuda, "is_available", partial(bool, count))
        monkeypatch.setattr(torch.cuda, "device_count", partial(int, count))
        assert str(choose_device("auto")) == chosen
        with pytest.raises(InputError, match=f"sees {count} CUDA devices here. Use `device` cpu"):
            choose_device("cuda:1" if count else "CUDA")
