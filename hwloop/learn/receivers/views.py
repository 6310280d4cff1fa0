"""What a network is given of a batch, and how its outputs are read: by symbol, by frame, or from the time samples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

from hwloop.arrays import TINY, Array, phasor, power
from hwloop.capture.batches import FrameBatch
from hwloop.errors import InputError
from hwloop.learn.alignment import Alignment
from hwloop.learn.losses import to_complex, to_rails
from hwloop.phy.frame_samples import known_samples
from hwloop.phy.layout import Layout


class View(ABC):
    """For frames of one layout, and a network that gives either LLRs or estimates of the points."""

    def __init__(self, network: nn.Module, layout: Layout, gives_llrs: bool) -> None:
        self.network = network
        self.layout = layout
        self.gives_llrs = gives_llrs
        self._carriers = layout.waveform.carriers
        self._bits = layout.waveform.bits_per_symbol

    @abstractmethod
    def inputs(self, batch: FrameBatch) -> Tensor:
        """The first axis counts examples, each of a whole number of symbols."""

    @abstractmethod
    def payload(self, outputs: Tensor) -> Tensor:
        """LLRs `(symbols, carriers, bits)`, or complex estimates `(symbols, carriers)`."""

    @abstractmethod
    def _shapes(self, examples: int) -> list[tuple[int, ...]]:
        """Those that real outputs may have."""

    def arrays(self) -> dict[str, Array]:
        """What the model's file must hold for this view."""
        return {}

    def run(self, inputs: Tensor) -> Array:
        """`payload` for `inputs`, with a clear error if the network does not fit them."""
        shapes = self._shapes(len(inputs))
        name = type(self.network).__qualname__
        expected = (
            f"It is given {tuple(inputs.shape)}, and must return {'LLRs' if self.gives_llrs else 'I and Q'} as a "
            f"tensor of shape {' or '.join(map(str, shapes))}."
        )
        try:
            with torch.no_grad():
                outputs: Any = self.network.eval()(inputs.to(next(self.network.parameters()).device))
        except Exception as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(f"The module {name} raised {type(error).__name__}: {cause}. {expected}") from error
        if not isinstance(outputs, Tensor):
            raise InputError(f"The module {name} returned a {type(outputs).__name__}. {expected}")
        if to_rails(outputs).shape not in shapes or (self.gives_llrs and outputs.is_complex()):
            raise InputError(f"The module {name} returned {outputs.dtype} {tuple(outputs.shape)}. {expected}")
        return self.payload(outputs).cpu().numpy()

    def _row_shapes(self, *leading: int) -> list[tuple[int, ...]]:
        if not self.gives_llrs:
            return [(*leading, 2 * self._carriers)]
        return [(*leading, self._carriers, self._bits), (*leading, self._carriers * self._bits)]

    def _rows(self, outputs: Tensor) -> Tensor:
        if self.gives_llrs:
            return outputs.reshape(-1, self._carriers, self._bits)
        return to_complex(outputs).reshape(-1, self._carriers)


class SymbolView(View):
    """`(symbols, 2N)`, I then Q, or complex `(symbols, N)` for complex weights. They are aligned, not equalised."""

    def __init__(self, network: nn.Module, layout: Layout, gives_llrs: bool, channel: Array) -> None:
        super().__init__(network, layout, gives_llrs)
        self.alignment = Alignment(layout.waveform, channel)
        self._is_complex = any(parameter.is_complex() for parameter in network.parameters())

    def inputs(self, batch: FrameBatch) -> Tensor:
        aligned = batch.rx_symbols * self.alignment.factors(batch.channel)[:, None]
        return self.taken(torch.from_numpy(aligned).flatten(0, 1))

    def taken(self, aligned: Tensor) -> Tensor:
        return aligned if self._is_complex else to_rails(aligned)

    def payload(self, outputs: Tensor) -> Tensor:
        return self._rows(outputs)

    def arrays(self) -> dict[str, Array]:
        return {"channel": self.alignment.channel.view(np.float32).reshape(-1, 2)}

    def _shapes(self, examples: int) -> list[tuple[int, ...]]:
        return self._row_shapes(examples)


class FrameView(View):
    """An image `(frames, 3, symbols, carriers)`: I and Q after one-tap equalisation, and log10 of their noise."""

    def inputs(self, batch: FrameBatch) -> Tensor:
        strength = power(batch.channel)[:, None] + TINY
        equalised = batch.rx_symbols * (batch.channel.conj()[:, None] / strength)
        noise = np.broadcast_to(np.log10(np.clip(batch.noise / strength, 1e-6, 1e2)), equalised.shape)
        return torch.from_numpy(np.stack([equalised.real, equalised.imag, noise], axis=1, dtype=np.float32))

    def payload(self, outputs: Tensor) -> Tensor:
        values = outputs.movedim(1, -1).flatten(0, 1)
        return values if self.gives_llrs else to_complex(values)[..., 0]

    def _shapes(self, examples: int) -> list[tuple[int, ...]]:
        return [(examples, self._bits if self.gives_llrs else 2, self.layout.waveform.symbols, self._carriers)]


class SamplesView(View):
    """A sequence `(frames, rows, 2 * samples)`: each symbol's baseband samples, I then Q, known symbols included."""

    def inputs(self, batch: FrameBatch) -> Tensor:
        if batch.rx_samples is None or batch.tx_pilots is None:
            raise InputError("A module over samples needs the frames' rx_samples. Read batches with samples=True.")
        layout = self.layout
        waveform = layout.waveform
        samples = batch.rx_samples - batch.rx_samples.mean(axis=1, keepdims=True)
        if waveform.is_real:
            analytic = fft.ifft(fft.fft(samples) * (fft.fftfreq(layout.length) > 0))
            samples = analytic * phasor(-waveform.if_cycles * np.arange(layout.length))
        known = known_samples(layout, batch.tx_pilots)
        gains = np.vecdot(known, samples) / power(known).sum(axis=1)
        before = waveform.prefix if waveform.has_subcarriers else waveform.oversampling // 2
        windows = layout.row_times[:, None] - before + np.arange(layout.modem.row_samples)
        return to_rails(torch.from_numpy((samples / gains[:, None]).astype(np.complex64)[:, windows]))

    def payload(self, outputs: Tensor) -> Tensor:
        return self._rows(outputs[:, torch.tensor(self.layout.payload_rows)])

    def _shapes(self, examples: int) -> list[tuple[int, ...]]:
        return self._row_shapes(examples, len(self.layout.row_times))


VIEWS = "symbol", "frame", "samples"


def view_of(over: str, network: nn.Module, layout: Layout, gives_llrs: bool, arrays: Mapping[str, Array]) -> View:
    """The view of that name, given what its `arrays` were."""
    if over != "symbol":
        return (FrameView if over == "frame" else SamplesView)(network, layout, gives_llrs)
    return SymbolView(network, layout, gives_llrs, (arrays["channel"] @ np.array([1, 1j])).astype(np.complex64))
