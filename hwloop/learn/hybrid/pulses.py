"""`hybrid`'s link model for a single carrier. Its pulses overlap, so symbols are modelled in stretches of a frame."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array, phasor
from hwloop.learn.hybrid.distortion import RUN_SAMPLES, DistortionNetwork
from hwloop.phy.layout import Layout
from hwloop.phy.modem import SingleCarrier

_CONTEXT = 16
"""Symbols on each side of a stretch whose pulses still reach into it."""


class PulseModel(nn.Module):
    """What the matched filter makes of the network's output, for a stretch of pulses."""

    matched: Tensor

    def __init__(self, modem: SingleCarrier) -> None:
        super().__init__()
        self.network, self._stride = DistortionNetwork(modem.oversampling), modem.oversampling
        taps = modem.pulse[: 2 * modem.lead + 1] / modem.oversampling
        self.register_buffer("matched", torch.tensor(taps, dtype=torch.float32)[None, None], persistent=False)

    def forward(self, drive: Tensor, down: Tensor, picks: Tensor, linear: Tensor | float = 0.0) -> Tensor:
        """`linear` plus the distortion, `(1, symbols)`. The other arguments are as `Pulses.inputs` gives them."""
        rails = torch.view_as_real(self.network(drive) * down).permute(2, 0, 1)
        outputs = nn.functional.conv1d(rails, self.matched, stride=self._stride)
        predicted: Tensor = torch.complex(*outputs[..., picks].unbind()) + linear
        return predicted


@dataclass(frozen=True, eq=False)
class Pulses:
    """As `Rows`, where a row is one symbol and depends on its neighbours."""

    layout: Layout
    level: float
    channel: Array
    known: Array

    def inputs(self, frame: int, payload: Array, places: Array) -> tuple[Tensor, Tensor, Tensor]:
        """The transmitter's samples around the rising rows `places` of a frame that carries `payload`, the factors
        that undo its IF and apply the channel, and where those rows lie in the stretch."""
        layout, waveform = self.layout, self.layout.waveform
        grid = np.empty((len(layout.row_times), 1), np.complex64)
        grid[layout.known_rows], grid[layout.payload_rows] = self.known[frame], payload
        first = max(places[0] - _CONTEXT, 0)
        drive = layout.modem.modulate(grid[None, first : places[-1] + _CONTEXT + 1], self.level)
        up = phasor(waveform.if_hz / waveform.sample_rate_hz * (first * waveform.oversampling + np.arange(drive.size)))
        down = up.conj() * (self.channel[frame] / np.float32(self.level))
        return torch.from_numpy(drive * up), torch.from_numpy(down), torch.from_numpy(places - first)

    def affected(self, rows: Array) -> Array:
        """All the rows of those rows' frames."""
        symbols = self.layout.waveform.symbols
        return np.asarray(np.unique(rows // symbols)[:, None] * symbols + np.arange(symbols)).reshape(-1)

    def distortion(self, model: nn.Module, rows: Array, sent: Array) -> Array:
        """`rows` must be whole frames."""
        symbols = self.layout.waveform.symbols
        return self._at(model, rows[::symbols] // symbols, sent, self.layout.payload_rows).reshape(sent.shape)

    def known_distortion(self, model: nn.Module, sent: Array) -> Array:
        return self._at(model, np.arange(len(self.known)), sent, self.layout.known_rows)[..., None]

    def _at(self, model: nn.Module, frames: Array, sent: Array, places: Array) -> Array:
        result = np.empty((len(frames), len(places)), np.complex64)
        stretches = places // max(1, RUN_SAMPLES // self.layout.modem.oversampling)
        parts = np.split(np.arange(len(places)), np.flatnonzero(np.diff(stretches)) + 1)
        with torch.inference_mode():
            for target, frame, payload in zip(
                result, frames, sent.reshape(-1, len(self.layout.payload_rows), 1), strict=True
            ):
                for part in parts:
                    target[part] = model(*self.inputs(frame, payload, places[part]))[0].numpy()
        return result
