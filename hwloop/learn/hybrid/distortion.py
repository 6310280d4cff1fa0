"""The network inside `hybrid`: from the points sent to what the linear model `C diag(channel) s` lacks.

It works on the transmitter's own samples, where a nonlinearity is simple. Its output then goes through each frame's
estimated channel and the matched filter, so it learns nothing about delay, gain or carrier phase.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from hwloop.arrays import Array, phasor
from hwloop.phy.layout import Layout
from hwloop.phy.modem import Modem
from hwloop.phy.sync.gains import strongest_delay

_BRANCHES, _HIDDEN = 4, 32
_BLOCK = 16
RUN_SAMPLES = 2**13


class Filters(nn.Conv1d):
    """A centred convolution from `(rows, samples, inputs)` to `(rows, samples, outputs)`.

    With so few channels, one banded matrix for each block of samples is several times as fast as torch's own.
    """

    def __init__(self, inputs: int, outputs: int, reach: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 2 * reach + 1, bias=bias)

    def forward(self, values: Tensor) -> Tensor:
        (rows, samples, inputs), reach = values.shape, self.kernel_size[0] // 2
        padded = nn.functional.pad(values, (0, 0, reach, reach + -samples % _BLOCK))
        windows = padded.flatten(1).unfold(1, (_BLOCK + 2 * reach) * inputs, _BLOCK * inputs).flatten(0, 1)
        shifted = nn.functional.pad(self.weight, (_BLOCK - 1, _BLOCK - 1)).unfold(2, _BLOCK + 2 * reach, 1).flip(2)
        banded = shifted.permute(2, 0, 3, 1).reshape(_BLOCK * self.out_channels, -1)
        bias = None if self.bias is None else self.bias.repeat(_BLOCK)
        return nn.functional.linear(windows, banded, bias).view(rows, -1, self.out_channels)[:, :samples]


class Pointwise(nn.Conv1d):
    """A dense layer on `(inputs, samples)`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, values: Tensor) -> Tensor:
        assert self.bias is not None
        return torch.addmm(self.bias[:, None], self.weight[..., 0], values)


class DistortionNetwork(nn.Module):
    """Filters, a memoryless network and filters again, on complex samples `(rows, samples)` of about unit power.

    The first filters mix I and Q freely, so they hold I/Q imbalance and the memory before a nonlinearity. The network
    sees each branch and its envelope, and gives each a complex gain (an amplifier's) and an offset (an LED's).
    """

    def __init__(self, oversampling: int) -> None:
        super().__init__()
        reach = min(4 * oversampling, 16)
        self.before = Filters(2, 2 * _BRANCHES, reach)
        self.curve = nn.Sequential(
            Pointwise(3 * _BRANCHES, _HIDDEN),
            nn.ReLU(inplace=True),
            Pointwise(_HIDDEN, _HIDDEN),
            nn.ReLU(inplace=True),
            Pointwise(_HIDDEN, 4 * _BRANCHES),
        )
        self.after = Filters(2 * _BRANCHES, 2, reach, bias=False)
        with torch.no_grad():
            for parameter in (*self.before.parameters(), self.after.weight, *self.curve[-1].parameters()):
                parameter.mul_(0.02)
            for branch, lag in enumerate((0, 1, -1, 2)):
                for rail in range(2):
                    self.before.weight[rail * _BRANCHES + branch, rail, reach - lag * reach // 8] += 1
                    self.after.weight[rail, rail * _BRANCHES + branch, reach + lag * reach // 8] += 0.5

    def forward(self, samples: Tensor) -> Tensor:
        rails = self.before(torch.view_as_real(samples)).flatten(0, 1).T.contiguous()
        real, imag = rails.chunk(2)
        envelope = torch.sqrt(real * real + imag * imag + 1e-6) - 1
        gain_i, gain_q, offset_i, offset_q = self.curve(torch.cat([rails, envelope])).chunk(4)
        shaped = torch.cat([gain_i * real - gain_q * imag + offset_i, gain_i * imag + gain_q * real + offset_q])
        return torch.view_as_complex(self.after(torch.unflatten(shaped.T, 0, samples.shape)))


class RowModel(nn.Module):
    """What the matched filter makes of the network's output, for multicarrier symbols."""

    spread: Tensor
    chirp: Tensor
    gather: Tensor

    def __init__(self, modem: Modem) -> None:
        super().__init__()
        self.network = DistortionNetwork(modem.oversampling)
        # Bluestein's form of the matched filter: n k = (n^2 + k^2 - (n - k)^2) / 2.
        size, self._prefix = modem.row_samples - modem.prefix, modem.prefix
        step, times, carriers = modem.alpha / size, np.arange(size), np.arange(modem.carriers)
        lags = np.arange(next_fast_len(size + modem.carriers - 1))
        lags = np.where(lags < modem.carriers, lags, lags - len(lags))
        constants = {
            "spread": phasor(-modem.frequencies[0] * times - step / 2 * times**2),
            "chirp": np.fft.fft(phasor(step / 2 * lags**2)),
            "gather": phasor(-step / 2 * carriers**2) * (modem.carriers**0.5 / size),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.from_numpy(values.astype(np.complex64)), persistent=False)

    def forward(self, drive: Tensor, down: Tensor, response: Tensor, linear: Tensor | float = 0.0) -> Tensor:
        """`linear` plus the distortion, `(rows, carriers)`. The other arguments are as `Rows.inputs` gives them."""
        arriving = torch.fft.ifft(torch.fft.fft(self.network(drive) * down) * response)[:, self._prefix :]
        outputs = torch.fft.ifft(torch.fft.fft(arriving * self.spread, len(self.chirp)) * self.chirp)
        predicted: Tensor = outputs[:, : len(self.gather)] * self.gather + linear
        return predicted


@dataclass(frozen=True, eq=False)
class Rows:
    """The payload rows of some frames, numbered through all of them, with what a `RowModel` needs to know of each."""

    layout: Layout
    level: float
    """Of the drive, against that in training."""
    responses: Array
    """Each frame's channel at the frequencies of a row's FFT, `(frames, samples)`."""
    known: Array

    @classmethod
    def of(cls, layout: Layout, level: float, channel: Array, known: Array) -> "Rows":
        """Between carriers the channel is interpolated. Beyond them it keeps its edge's gain and its main delay."""
        modem = layout.modem
        delays, grid = strongest_delay(modem, channel)[:, None], np.fft.fftfreq(modem.row_samples)
        flat = channel * phasor(modem.frequencies * delays)
        place = np.interp(grid, modem.frequencies, np.arange(modem.carriers))
        left = np.minimum(place.astype(int), modem.carriers - 2)
        between = flat[:, left] + (place - left).astype(np.float32) * (flat[:, left + 1] - flat[:, left])
        return cls(layout, level, between * phasor(-grid * delays) / np.float32(level), known)

    def inputs(self, rows: Array, sent: Array, places: Array) -> tuple[Tensor, Tensor, Tensor]:
        """For `sent` `(rows, carriers)`: the transmitter's samples, the phasors that undo its IF, and the channel.

        `rows` count through the `places` of each frame. On an IF the real part of the samples is what the LED got.
        """
        modem, waveform = self.layout.modem, self.layout.waveform
        frames, symbols = np.divmod(rows, len(places))
        drive, up = modem.modulate(sent[:, None], self.level), np.ones((1, 1), np.complex64)
        if waveform.is_real:
            starts = self.layout.row_times[places[symbols]] - modem.prefix
            cycles = waveform.if_hz / waveform.sample_rate_hz
            up = phasor(cycles * starts)[:, None] * phasor(cycles * np.arange(modem.row_samples))
        return torch.from_numpy(drive * up), torch.from_numpy(up.conj()), torch.from_numpy(self.responses[frames])

    def affected(self, rows: Array) -> Array:
        """The rows whose distortion depends on what `rows` carry. The prefix keeps the others apart."""
        return rows

    def distortion(self, model: nn.Module, rows: Array, sent: Array) -> Array:
        return self._at(model, rows, sent, self.layout.payload_rows)

    def known_distortion(self, model: nn.Module, sent: Array) -> Array:
        """That of every frame's known rows, given all the payload."""
        known = self.known.reshape(-1, self.known.shape[2])
        return self._at(model, np.arange(len(known)), known, self.layout.known_rows).reshape(self.known.shape)

    def _at(self, model: nn.Module, rows: Array, sent: Array, places: Array) -> Array:
        result, step = np.empty(sent.shape, np.complex64), max(1, RUN_SAMPLES // self.layout.modem.row_samples)
        with torch.inference_mode():
            for first in range(0, len(rows), step):
                part = slice(first, first + step)
                result[part] = model(*self.inputs(rows[part], sent[part], places)).numpy()
        return result
