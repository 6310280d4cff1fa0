"""From a model file to a receiver."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hwloop.capture.batches import FrameBatch, Receiver
from hwloop.errors import InputError
from hwloop.learn.checkpoint import UNFINISHED
from hwloop.learn.devices import one_thread, seeded
from hwloop.learn.hybrid.prediction import link_model
from hwloop.learn.hybrid.receiver import HybridReceiver
from hwloop.learn.mapper.model import Mapper
from hwloop.learn.receivers.demapping import DemapperReceiver, TableDemapper
from hwloop.learn.receivers.networks import DirectReceiver, SplitMlp, mlp
from hwloop.learn.receivers.views import view_of
from hwloop.learn.saving import load_weights, under
from hwloop.modelfile import ModelFile, read_model
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import Layout
from hwloop.phy.waveform import Waveform, waveform_differences
from hwloop.scoring.receivers import NamedReceiver, note_model

PAPER_NETWORKS = {"mlp": mlp, "split-mlp": SplitMlp}
OWN_MODULE = "module"
"""The kind of file that holds the weights of a user's own network."""


class TrainedReceiver(NamedReceiver):
    """The receiver in a model's file. A user's own network needs its `module`."""

    model: ModelFile

    def __init__(self, model: ModelFile, name: str, module: nn.Module | None = None) -> None:
        if model.kind == UNFINISHED:
            raise InputError(
                f"{name} is an unfinished run. Finish it with the same `hwloop train` command and --resume."
            )
        if model.waveform is None or model.kind not in ("hybrid", "demapper", "mapper", OWN_MODULE, *PAPER_NETWORKS):
            raise InputError(
                f"{name} holds a model of kind {model.kind!r}, which is no receiver that this hwloop knows."
            )
        if model.kind == OWN_MODULE and module is None:
            raise InputError(
                f"{name} holds the weights of your own network ({model.config.get('class')}), and a model file holds "
                f"no code. Score it from Python: hwloop.evaluate(capture, [({name!r}, network)])."
            )
        self.model = model
        self.name = name
        self.trained_for = model.waveform
        self.needs_samples = model.config.get("over") == "samples"
        self._module = module
        self._built: tuple[Waveform, Receiver] | None = None

    def __call__(self, batch: FrameBatch) -> Detection:
        note_model(self.name, self.model)
        with one_thread():
            return self._receiver(batch.layout)(batch)

    def __reduce__(self) -> tuple[Any, ...]:
        self._built = None  # Another process builds its own network.
        return super().__reduce__()

    def require_suits(self, layout: Layout) -> None:
        self._receiver(layout)

    def decides(self, waveform: Waveform) -> bool:
        return self.model.kind in ("hybrid", "demapper", "mapper") or _gives_llrs(self.model)

    def _receiver(self, layout: Layout) -> Receiver:
        if self._built is None or self._built[0] != layout.waveform:
            self._built = layout.waveform, _checked(self.model, self.trained_for, layout, self.name, self._module)
        return self._built[1]


def load_receiver(path: str | Path, module: nn.Module | None = None) -> TrainedReceiver:
    """A model as a function from a `FrameBatch` to a `Detection`. `hwloop.load_receiver` takes any receiver."""
    return TrainedReceiver(read_model(path), str(path), module)


def _checked(model: ModelFile, trained_for: Waveform, layout: Layout, name: str, module: nn.Module | None) -> Receiver:
    if differences := waveform_differences(trained_for, layout.waveform):
        remedy = f"Record with --set waveform.modulation={name}" if model.kind == "mapper" else "Train one for this"
        raise InputError(f"{name} was trained for another waveform: its {differences}. {remedy}.")
    try:
        with seeded(0, torch.device("cpu")):  # Building a network must not draw from the caller's generator.
            return _build(model, trained_for, layout, module)
    except (KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"The weights in {name} do not fit a network of kind {model.kind}: {cause}") from None


def _build(model: ModelFile, trained_for: Waveform, layout: Layout, module: nn.Module | None) -> Receiver:
    weights = under("network", model.tensors)
    if model.kind == "mapper":
        return DemapperReceiver(Mapper.from_file(model).demapper)
    if model.kind == "demapper":
        load_weights(table := TableDemapper(trained_for), weights)
        return DemapperReceiver(table.demapper)
    if model.kind == "hybrid":
        load_weights(link := link_model(layout), weights)
        return HybridReceiver(link, trained_for.rms, model.tensors)
    # One module may stand for several files, and keeps its own weights.
    network = deepcopy(module) if model.kind == OWN_MODULE else PAPER_NETWORKS[model.kind](trained_for.carriers)
    assert network is not None
    load_weights(network, weights)
    view = view_of(model.config.get("over", "symbol"), network, layout, _gives_llrs(model), model.tensors)
    return DirectReceiver(view, model.tensors)


def _gives_llrs(model: ModelFile) -> bool:
    return model.config.get("loss") == "cross-entropy"
