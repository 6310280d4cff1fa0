"""From a model file to a receiver."""

from copy import deepcopy
from functools import lru_cache
from pathlib import Path

import torch
from torch import nn

from hwloop.capture.batches import FrameBatch, Receiver
from hwloop.errors import InputError
from hwloop.learn.checkpoint import UNFINISHED
from hwloop.learn.demapping import TableDemapper, demapper_receiver
from hwloop.learn.devices import one_thread, seeded
from hwloop.learn.direct import DirectReceiver, SplitMlp, mlp
from hwloop.learn.explaining import link_model
from hwloop.learn.fitting import load_weights, under
from hwloop.learn.hybrid import HybridReceiver
from hwloop.learn.mapper.model import Mapper
from hwloop.modelfile import ModelFile, read_model
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import Layout
from hwloop.phy.waveform import Waveform, waveform_differences

PAPER_NETWORKS = {"mlp": mlp, "split-mlp": SplitMlp}
OWN_MODULE = "module"
"""The kind of file that holds the weights of a user's own network."""


def load_receiver(path: str | Path, module: nn.Module | None = None) -> Receiver:
    """The model as a function from a `FrameBatch` to a `Detection`. A user's own network needs its `module`."""
    model = read_model(path)
    receiver_for = lru_cache(maxsize=1)(lambda layout: model_receiver(model, layout, str(path), module))
    return lambda batch: receiver_for(batch.layout)(batch)


def model_receiver(model: ModelFile, layout: Layout, name: str, module: nn.Module | None = None) -> Receiver:
    """Raises `InputError`, calling the model `name`, if it does not suit `layout`."""
    if model.kind == UNFINISHED:
        raise InputError(f"{name} is an unfinished run. Finish it with the same `hwloop train` command and --resume.")
    if model.waveform is None or model.kind not in ("hybrid", "demapper", "mapper", OWN_MODULE, *PAPER_NETWORKS):
        raise InputError(f"{name} holds a model of kind {model.kind!r}, which is no receiver that this hwloop knows.")
    if differences := waveform_differences(model.waveform, layout.waveform):
        remedy = f"Record with --set waveform.modulation={name}" if model.kind == "mapper" else "Train one for this"
        raise InputError(f"{name} was trained for another waveform: its {differences}. {remedy}.")
    if model.kind == OWN_MODULE and module is None:
        raise InputError(
            f"{name} holds the weights of your own network ({model.config.get('class')}), and a model file holds no "
            f"code. Score it from Python: hwloop.evaluate(capture, [({name!r}, network)])."
        )
    try:
        with seeded(0, torch.device("cpu")):  # Building a network must not draw from the caller's generator.
            receiver = _build(model, model.waveform, layout, module)
    except (KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"The weights in {name} do not fit a network of kind {model.kind}: {cause}") from None

    def receive(batch: FrameBatch) -> Detection:
        with one_thread():
            return receiver(batch)

    return receive


def _build(model: ModelFile, trained_for: Waveform, layout: Layout, module: nn.Module | None) -> Receiver:
    weights = under("network", model.tensors)
    if model.kind == "mapper":
        return demapper_receiver(Mapper.from_file(model).demapper)
    if model.kind == "demapper":
        load_weights(table := TableDemapper(trained_for), weights)
        return demapper_receiver(table.demapper)
    if model.kind == "hybrid":
        load_weights(link := link_model(layout), weights)
        return HybridReceiver(link, trained_for.rms, model.tensors)
    # One module may stand for several files, and keeps its own weights.
    network = deepcopy(module) if model.kind == OWN_MODULE else PAPER_NETWORKS[model.kind](trained_for.carriers)
    assert network is not None
    load_weights(network, weights)
    return DirectReceiver(network, model.tensors)
