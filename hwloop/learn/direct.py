"""Networks that go straight from a received symbol to the points sent: the EVM-loss paper's, and users' own."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array, power
from hwloop.capture.batches import FrameBatch
from hwloop.capture.splits import FrameSet
from hwloop.learn.alignment import Alignment
from hwloop.learn.dataset import CaptureDataset
from hwloop.learn.fitting import Batch, Schedule
from hwloop.learn.losses import to_complex, to_rails
from hwloop.phy.detectors.detection import Detection

PAPER_SCHEDULE = Schedule(rate=1e-3, drop=0.1, patience=5, stall=15, epochs=200)
_RUN_VALUES = 2**16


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


def _takes_complex(network: nn.Module) -> bool:
    return any(parameter.is_complex() for parameter in network.parameters())


class DirectLesson:
    def __init__(self, network: nn.Module, train: FrameSet, validation: FrameSet) -> None:
        self.network, self.schedule, self._alignment = network, PAPER_SCHEDULE, Alignment.of(train)
        self._train, self._validation = (
            CaptureDataset(frames, split="all", alignment=self._alignment) for frames in (train, validation)
        )
        self.symbols, self._complex = len(self._train), _takes_complex(network)

    def training(self, rng: np.random.Generator) -> Iterable[Batch]:
        # The paper gives no batch size. Small batches give little data enough steps, and large ones are faster.
        size = int(np.clip(len(self._train) // 128, 32, 128))
        return self._batches(self._train, size, rng)

    def validation(self) -> Iterable[Batch]:
        return self._batches(self._validation, _RUN_VALUES // self._train.waveform.carriers, None)

    def _batches(self, dataset: CaptureDataset, size: int, rng: np.random.Generator | None) -> Iterable[Batch]:
        for received, sent in dataset.batches(size, rng):
            yield received if self._complex else to_rails(received), sent

    def finish(self) -> dict[str, Array]:
        """The channel to align to, and each output's gain and error variance on the validation frames, for LLRs."""
        sums = np.zeros((3, self._train.waveform.carriers))
        for received, target in self.validation():
            found, sent = _run(self.network, received), target.numpy()
            sums += [values.sum(axis=0) for values in ((found * sent.conj()).real, power(sent), power(found))]
        match, sent, found = sums / len(self._validation)
        if len(self._validation) < 1000:  # Too few to tell one carrier from another.
            match, sent, found = (np.full_like(values, values.mean()) for values in (match, sent, found))
        gain = np.maximum(match / sent, 1e-3)
        variance = np.maximum(found - 2 * gain * match + gain**2 * sent, 1e-9) / gain**2
        return {"channel": self._alignment.channel.view(np.float32).reshape(-1, 2), "gain": gain, "variance": variance}


class DirectReceiver:
    """The soft symbols are the network's outputs as they are. Labels and LLRs come after their bias is removed."""

    def __init__(self, network: nn.Module, arrays: dict[str, Array]) -> None:
        self.network = network
        self._channel = (arrays["channel"] @ np.array([1, 1j])).astype(np.complex64)
        self._gain, self._variance = arrays["gain"].astype(np.float32), arrays["variance"]

    def __call__(self, batch: FrameBatch) -> Detection:
        factors = Alignment(batch.layout.waveform, self._channel).factors(batch.channel)
        aligned = torch.from_numpy(batch.rx_symbols * factors[:, None]).flatten(0, 1)
        inputs = aligned if _takes_complex(self.network) else to_rails(aligned)
        symbols = _run(self.network, inputs).reshape(batch.rx_symbols.shape)
        found = Detection.from_estimates(symbols / self._gain, self._variances(batch), batch.layout.constellation)
        return Detection(symbols, found.labels, found.llrs)

    def _variances(self, batch: FrameBatch) -> Array:
        """Those of the validation frames, moved by what fades and interference do to each value's noise."""
        if not batch.variation.by_row:
            return self._variance
        noise = batch.noise / power(batch.channel)[:, None]
        usual = np.median(noise, axis=(0, 1))
        return np.asarray(np.maximum(self._variance - usual, 0) + noise)


def _run(network: nn.Module, inputs: Tensor) -> Array:
    with torch.no_grad():
        return to_complex(network.eval()(inputs.to(next(network.parameters()).device))).cpu().numpy()
