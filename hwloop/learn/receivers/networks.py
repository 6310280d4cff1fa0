"""Networks that go straight from what was received to the points or bits sent: the EVM-loss paper's, and users' own."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array, power
from hwloop.capture.batches import FrameBatch
from hwloop.capture.splits import FrameSet
from hwloop.errors import InputError
from hwloop.learn.alignment import Alignment
from hwloop.learn.dataset import CaptureDataset
from hwloop.learn.fitting import Batch, Schedule
from hwloop.learn.losses import CrossEntropyLoss
from hwloop.learn.receivers.views import SymbolView, View, view_of
from hwloop.phy.constellation import to_bits
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import frame_layout

PAPER_SCHEDULE = Schedule(rate=1e-3, drop=0.1, patience=5, stall=15, epochs=200)
_RUN_VALUES = 2**16
_STEP_VALUES = 512
_MOST_VALUES = 2**23


def perceptron(width: int) -> nn.Sequential:
    """`width`, 2, 4 and 2 times `width`, `width`, with LeakyReLU after each hidden layer."""
    sizes = [width * times for times in (1, 2, 4, 2, 1)]
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.LeakyReLU(0.01))]
    return nn.Sequential(*layers[:-1])


def mlp(carriers: int) -> nn.Module:
    """Concatenated complex: 2N-4N-8N-4N-2N."""
    return perceptron(2 * carriers)


class SplitMlp(nn.Module):
    """Split complex: one N-2N-4N-2N-N network for I and another for Q, with as many neurons in all as `mlp`."""

    def __init__(self, carriers: int) -> None:
        super().__init__()
        self.in_phase, self.quadrature = perceptron(carriers), perceptron(carriers)

    def forward(self, rails: Tensor) -> Tensor:
        real, imag = rails.chunk(2, dim=-1)
        return torch.cat([self.in_phase(real), self.quadrature(imag)], dim=-1)


class DirectLesson:
    """Symbols and their points, read from disk as they are needed."""

    def __init__(self, network: nn.Module, train: FrameSet, validation: FrameSet) -> None:
        self.network = network
        self.schedule = PAPER_SCHEDULE
        self._view = SymbolView(network, frame_layout(train.waveform), False, Alignment.of(train).channel)
        self._train, self._validation = (
            CaptureDataset(frames, split="all", alignment=self._view.alignment) for frames in (train, validation)
        )
        self.symbols = len(self._train)
        self._view.run(next(iter(self.validation()))[0])

    def training(self, rng: np.random.Generator) -> Iterable[Batch]:
        # The paper gives no batch size. Small batches give little data enough steps, and large ones are faster.
        size = int(np.clip(len(self._train) // 128, 32, 128))
        return self._batches(self._train, size, rng)

    def validation(self) -> Iterable[Batch]:
        return self._batches(self._validation, _RUN_VALUES // self._train.waveform.carriers, None)

    def _batches(self, dataset: CaptureDataset, size: int, rng: np.random.Generator | None) -> Iterable[Batch]:
        for received, sent in dataset.batches(size, rng):
            yield self._view.taken(received), sent

    def finish(self) -> dict[str, Array]:
        return self._view.arrays() | _calibration(self._view, self.validation())


class ViewLesson:
    """Any view's examples, held in memory."""

    def __init__(self, network: nn.Module, over: str, loss: nn.Module, train: FrameSet, validation: FrameSet) -> None:
        layout = frame_layout(train.waveform)
        if len({(source.waveform.symbols, source.waveform.pilot_spacing) for source in train.sources}) > 1:
            raise InputError(
                "These points differ in waveform.symbols_per_frame or waveform.pilot_spacing, so one module cannot "
                "learn from them together. Choose among them with `points` or `where`."
            )
        gives_llrs = isinstance(loss, CrossEntropyLoss)
        self.network = network
        self.schedule = PAPER_SCHEDULE
        if over == "symbol":
            self._view: View = SymbolView(network, layout, gives_llrs, Alignment.of(train).channel)
        else:
            self._view = view_of(over, network, layout, gives_llrs, {})
        self._loss = loss
        self._train = self._examples(train, _MOST_VALUES, over == "samples")
        self._validation = self._examples(validation, _MOST_VALUES // 8, over == "samples")
        self.symbols = self._train[1].shape[:2].numel()
        self._example_values = self._train[1].shape[1:3].numel()
        self._view.run(self._validation[0][:2])

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        kept = 2 if self._view.gives_llrs else 1
        loss: Tensor = self._loss(self._view.payload(outputs).flatten(0, kept - 1), target.flatten(0, kept))
        return loss

    def training(self, rng: np.random.Generator) -> Iterable[Batch]:
        order = torch.from_numpy(rng.permutation(len(self._train[0])))
        # A last, smaller batch could be a single symbol, which batch normalisation refuses.
        steps = max(1, len(order) // -(-_STEP_VALUES // self._example_values))
        for chosen in order.tensor_split(steps):
            yield tuple(column[chosen] for column in self._train)

    def validation(self) -> Iterable[Batch]:
        size = -(-_RUN_VALUES // self._example_values)
        return zip(*(torch.split(column, size) for column in self._validation), strict=True)

    def finish(self) -> dict[str, Array]:
        return self._view.arrays() | ({} if self._view.gives_llrs else _calibration(self._view, self.validation()))

    def _examples(self, frames: FrameSet, most_values: int, samples: bool) -> Batch:
        """The inputs, and the points `(examples, symbols, carriers)` or their bits."""
        waveform = frames.waveform
        parts = []
        for batch, labels in frames.thinned(most_values // waveform.carriers).batches(samples=samples):
            inputs = self._view.inputs(batch)
            labels = labels.reshape(len(inputs), -1, waveform.carriers)
            sent = to_bits(labels, waveform.bits_per_symbol) if self._view.gives_llrs else batch.constellation[labels]
            parts.append((inputs, torch.from_numpy(sent)))
        return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def _calibration(view: View, validation: Iterable[Batch]) -> dict[str, Array]:
    """Each carrier's gain and error variance on the validation frames, which turn estimates into LLRs."""
    sums = np.zeros((3, view.layout.waveform.carriers))
    symbols = 0
    for inputs, target in validation:
        found = view.run(inputs)
        sent = target.numpy().reshape(found.shape)
        sums += [values.sum(axis=0) for values in ((found * sent.conj()).real, power(sent), power(found))]
        symbols += len(found)
    match, sent, found = sums / symbols
    if symbols < 1000:  # Too few to tell one carrier from another.
        match, sent, found = (np.full_like(values, values.mean()) for values in (match, sent, found))
    gain = np.maximum(match / sent, 1e-3)
    return {"gain": gain, "variance": np.maximum(found - 2 * gain * match + gain**2 * sent, 1e-9) / gain**2}


class DirectReceiver:
    """The soft symbols are the network's estimates as they are. Labels and LLRs come after their bias is removed."""

    def __init__(self, view: View, arrays: dict[str, Array]) -> None:
        self._view = view
        if not view.gives_llrs:
            self._gain = arrays["gain"].astype(np.float32)
            self._variance = arrays["variance"]

    def __call__(self, batch: FrameBatch) -> Detection:
        outputs = self._view.run(self._view.inputs(batch))
        if self._view.gives_llrs:
            return Detection.from_llrs(outputs.reshape(*batch.rx_symbols.shape, -1), batch.constellation)
        symbols = outputs.reshape(batch.rx_symbols.shape)
        found = Detection.from_estimates(symbols / self._gain, self._variances(batch), batch.constellation)
        return Detection(symbols, found.labels, found.llrs)

    def _variances(self, batch: FrameBatch) -> Array:
        """Those of the validation frames, moved by what fades and interference do to each value's noise."""
        if not batch.variation.by_row:
            return self._variance
        noise = batch.noise / power(batch.channel)[:, None]
        usual = np.median(noise, axis=(0, 1))
        return np.asarray(np.maximum(self._variance - usual, 0) + noise)
