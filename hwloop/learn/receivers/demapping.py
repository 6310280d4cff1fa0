"""The learned demapper as a receiver: fitted to a capture, and scored on one."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array, decibels
from hwloop.capture.batches import FrameBatch
from hwloop.capture.splits import FrameSet
from hwloop.channel.symbols import require_orthogonal
from hwloop.learn.devices import one_thread
from hwloop.learn.fitting import Batch, Schedule
from hwloop.learn.mapper.demapper import Demapper, Observation, as_rails, observe
from hwloop.phy.constellation import to_bits
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.varying_image import fit_rows
from hwloop.phy.waveform import Waveform

_SCHEDULE = Schedule(rate=5e-3, drop=0.5, patience=2, stall=10, epochs=20, margin=0.005, start_counts=True)
_TRAINING_VALUES, _VALIDATION_VALUES = 2**19, 2**16
_STEP_VALUES, _FEWEST_STEPS, _MOST_STEPS = 1024, 25, 100


class TableDemapper(nn.Module):
    """A demapper for one waveform's constellation. It takes the fields of an `Observation`, and gives LLRs."""

    points: Tensor

    def __init__(self, waveform: Waveform) -> None:
        super().__init__()
        self.demapper = Demapper(waveform.bits_per_symbol, waveform.carriers)
        self.register_buffer("points", as_rails(waveform.constellation), persistent=False)

    def forward(self, *observed: Tensor) -> Tensor:
        llrs: Tensor = self.demapper(Observation(*observed), self.points)
        return llrs


class DemapperLesson:
    """Untrained, the demapper is `widely-linear`. It stays so unless an epoch does better on the validation frames."""

    def __init__(self, train: FrameSet, validation: FrameSet) -> None:
        waveform = train.waveform
        require_orthogonal(waveform)
        self.network, self.schedule = TableDemapper(waveform), _SCHEDULE
        self._train, self._validation = _examples(train, _TRAINING_VALUES), _examples(validation, _VALIDATION_VALUES)
        self.symbols = len(self._train[-1]) // waveform.carriers
        sdnr_db = -decibels(Observation(*self._train[:-1]).variance.numpy())
        self.network.demapper.sdnr_range.copy_(torch.from_numpy(np.quantile(sdnr_db, [0.01, 0.99])))

    def training(self, rng: np.random.Generator) -> Iterable[Batch]:
        values = len(self._train[-1])
        steps = int(np.clip(values // _STEP_VALUES, _FEWEST_STEPS, _MOST_STEPS))
        for chosen in torch.from_numpy(rng.integers(values, size=(steps, _STEP_VALUES))):
            yield tuple(column.index_select(0, chosen) for column in self._train)

    def validation(self) -> Iterable[Batch]:
        return zip(*(torch.split(column, 2 * _STEP_VALUES) for column in self._validation), strict=True)

    def finish(self) -> dict[str, Array]:
        return {}


def _examples(frames: FrameSet, most_values: int) -> Batch:
    """The fields of an `Observation` of a sample of the frames, then the bits that were sent."""
    parts = []
    for batch, labels in frames.thinned(most_values // frames.waveform.carriers).batches():
        waveform = batch.layout.waveform
        equaliser, rows = fit_rows(waveform, batch.rx_symbols, *batch.fresh_pilots, batch.measured)
        seen = observe(equaliser, torch.tensor(rows), waveform.constellation)
        bits = torch.from_numpy(to_bits(labels.ravel(), waveform.bits_per_symbol))
        parts.append([*(getattr(seen, field.name) for field in fields(seen)), bits])
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


@dataclass(frozen=True)
class DemapperReceiver:
    """For whichever points the batch says were sent."""

    demapper: Demapper

    def __call__(self, batch: FrameBatch) -> Detection:
        points = batch.constellation
        with one_thread():
            llrs = self.demapper.demap(
                batch.layout.waveform, points, batch.rx_symbols, *batch.fresh_pilots, batch.measured
            )
        return Detection.from_llrs(llrs, points)
