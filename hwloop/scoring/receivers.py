"""The one receiver interface: a callable from a batch of frames to LLRs, with the name that its results carry."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from hwloop.capture.batches import FrameBatch
from hwloop.modelfile import ModelFile
from hwloop.phy import detectors, varying_image
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import Layout
from hwloop.phy.waveform import Waveform

WIDELY_LINEAR = "widely-linear"
CLASSICAL = (*detectors.CLASSICAL, WIDELY_LINEAR)

_models_called: ContextVar[dict[str, ModelFile] | None] = ContextVar("models_called", default=None)


@contextmanager
def noting_models() -> Iterator[dict[str, ModelFile]]:
    """By name, the trained receivers that the block calls, even from inside a user's function."""
    called: dict[str, ModelFile] = {}
    token = _models_called.set(called)
    try:
        yield called
    finally:
        _models_called.reset(token)


def note_model(name: str, model: ModelFile) -> None:
    if (called := _models_called.get()) is not None:
        called[name] = model


class NamedReceiver(ABC):
    """A receiver as `hwloop.load_receiver` gives it. It can go to another process, even if it holds a lambda."""

    name: str
    model: ModelFile | None = None
    """The file of a trained receiver, which lists the frames that it must not be scored on."""
    needs_samples = False
    """Whether its batches must hold `rx_samples`, which take time to read."""
    origin: str | None = None
    """`FILE.py:NAME` if it came from there. Another process then runs that file again."""

    @abstractmethod
    def __call__(self, batch: FrameBatch) -> Detection: ...

    @abstractmethod
    def require_suits(self, layout: Layout) -> None:
        """Raises `InputError` if it cannot receive such frames."""

    @abstractmethod
    def decides(self, waveform: Waveform) -> bool:
        """Whether it is known to pull its soft symbols onto the points."""

    def __repr__(self) -> str:
        return f"<receiver {self.name}>"

    def __copy__(self) -> "NamedReceiver":
        return _with_state(type(self), vars(self))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        from hwloop.scoring.functions import reloaded

        if self.origin is not None:
            return reloaded, (self.origin, self.name)
        return _unpickled, (type(self), cloudpickle.dumps(vars(self)))


def _unpickled(kind: type[NamedReceiver], state: bytes) -> NamedReceiver:
    import cloudpickle

    return _with_state(kind, cloudpickle.loads(state))


def _with_state(kind: type[NamedReceiver], state: dict[str, Any]) -> NamedReceiver:
    receiver = kind.__new__(kind)
    vars(receiver).update(state)
    return receiver


@dataclass(frozen=True)
class Decided(Detection):
    """A detection whose soft symbols only mirror its LLRs."""


class Classical(NamedReceiver):
    """One of `CLASSICAL`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, batch: FrameBatch) -> Detection:
        layout = batch.layout
        if self.name != WIDELY_LINEAR:
            return _detect(self.name, batch)
        if layout.waveform.is_real:  # A real signal has no image.
            return _detect(detectors.best_receiver(layout), batch)
        return fitted_to_pilots(batch)

    def require_suits(self, layout: Layout) -> None:
        if self.name != WIDELY_LINEAR:
            detectors.require_suitable(self.name, layout)

    def decides(self, waveform: Waveform) -> bool:
        return self.name == "tree" or (self.name != "linear" and waveform.alpha < 1)


def fitted_to_pilots(batch: FrameBatch) -> Detection:
    """The widely linear receiver. It fits gain, noise and any image to the pilots, whatever sync found."""
    return varying_image.detect(batch.layout, batch.rx_symbols, *batch.fresh_pilots, batch.measured)


def _detect(name: str, batch: FrameBatch) -> Detection:
    return detectors.detect(name, batch.layout, batch.rx_symbols, batch.channel, batch.noise_variance, batch.variation)
