"""From a frame's outputs and pilots to LLRs."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array, decibels, power
from hwloop.phy.constellation import to_bits
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.llrs import MOST_LLR
from hwloop.phy.variation import Measured
from hwloop.phy.varying_image import fit_rows
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import Equaliser

_TILE_VALUES = 2**18
_PAPER_UNITS, _UNITS = 128, 48
_NATS_PER_BIT = math.log(2)


@dataclass(frozen=True)
class Observation:
    """Equalised symbols in one flat list. The first axis of every tensor is the symbol."""

    rails: Tensor
    """I and Q."""
    variance: Tensor
    pseudo_variance: Tensor
    """The real and imaginary parts of the error's mean square, which is 0 for circular noise."""
    context: Tensor
    """For OFDM, the mirror's I and Q, the carrier's place, the OFDM symbol's power, and last its mean squared
    distance from the nearest points. Empty for one carrier."""

    def __len__(self) -> int:
        return len(self.rails)

    def __getitem__(self, chosen: slice | Tensor) -> "Observation":
        return Observation(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def with_jitter(self, variance: float) -> "Observation":
        """For points that were moved at random before they were sent, which the pilots do not show."""
        return replace(self, variance=self.variance + variance)


def mean_sdnr_db(equaliser: Equaliser) -> float:
    """Of the equalised symbols, averaged in dB over frames and carriers."""
    return float(-decibels(equaliser.variance).mean())


def observe(equaliser: Equaliser, outputs: Tensor, points: Array) -> Observation:
    """For complex `outputs` `(frames, symbols, carriers)`. Gradients pass through it."""
    own, other, variance, pseudo = (
        torch.from_numpy(getattr(equaliser, field.name))[:, None] for field in fields(equaliser)
    )
    shape, carriers = outputs.shape, outputs.shape[-1]
    estimates = own * outputs + other * outputs.flip(-1).conj()
    context = torch.empty(*shape, 0)
    if carriers > 1:
        mirror = estimates.flip(-1)
        # Clipping and phase noise strike whole OFDM symbols, some far harder than others.
        values = estimates.detach().numpy()
        misses = torch.from_numpy(power(values - points[nearest_labels(values, points)]).mean(-1, keepdims=True))
        level = (mirror.real**2 + mirror.imag**2).mean(-1, keepdim=True).add(1e-3).log() * carriers**0.5 / 2
        columns = mirror.real, mirror.imag, torch.linspace(-1, 1, carriers), level.clamp(-4, 4), misses
        context = torch.stack([column.expand(shape) for column in columns], -1)
    grids = torch.view_as_real(estimates), variance.expand(shape), torch.view_as_real(pseudo).expand(*shape, 2), context
    return Observation(*(grid.flatten(0, 2) for grid in grids))


class Demapper(nn.Module):
    """Three dense layers on a symbol, its SDNR and, in OFDM, its mirror.

    If `bare`, their outputs are the LLRs, as in the paper. Otherwise they correct the symbol's place and its noise,
    for exact LLRs. That one starts as the classical receiver, and serves any constellation.
    """

    sdnr_range: Tensor
    members: Tensor

    def __init__(self, bits: int, carriers: int, bare: bool = False) -> None:
        super().__init__()
        self.bits, self.bare = bits, bare
        units = _PAPER_UNITS if bare else _UNITS
        first, second = nn.Linear(3 if carriers == 1 else 8, units), nn.Linear(units, units)
        self.hidden = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))
        self.last = nn.Linear(units, bits if bare else 5)
        if bare:
            for layer in (first, second, self.last):
                nn.init.xavier_uniform_(layer.weight)
        else:
            nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        self.register_buffer("sdnr_range", torch.zeros(2))
        ones = torch.from_numpy(to_bits(np.arange(2**bits), bits).T).float()
        self.register_buffer("members", torch.cat([ones, 1 - ones]), persistent=False)

    def forward(self, seen: Observation, points: Tensor) -> Tensor:
        """LLRs `(symbols, bits)`, above 0 for bit 1. `points` `(2^m, 2)` holds I and Q."""
        outputs: Tensor = self.last(self.hidden(self._inputs(seen)))
        if self.bare:
            return outputs
        move_i, move_q, widening, stretch_i, stretch_q = outputs.T.contiguous()
        reach = (seen.variance + 1e-3).sqrt()
        i, q = seen.rails[:, 0] + reach * move_i, seen.rails[:, 1] + reach * move_q
        # The noise's impropriety r, kept inside the unit circle.
        real, imag = seen.pseudo_variance.T / seen.variance + torch.stack([stretch_i, stretch_q]) / 2
        shrink = (real * real + imag * imag).clamp(min=0.9).div(0.9).rsqrt()
        real, imag = real * shrink, imag * shrink
        precision = widening.clamp(-4, 12).neg().exp() / (seen.variance * (1 - real * real - imag * imag))
        # With the error d, a point's metric is precision (Re(conj(r) d^2) - |d|^2), less what all points share.
        x, y = points.T
        by_point = torch.stack([2 * x, 2 * y, -x * x - y * y, x * x - y * y, 2 * x * y], 1)
        by_symbol = torch.stack([i - real * i - imag * q, q + real * q - imag * i, torch.ones_like(i), real, imag])
        return self._bit_llrs(by_point / _NATS_PER_BIT @ (by_symbol * precision))

    def _inputs(self, seen: Observation) -> Tensor:
        low, high = self.sdnr_range
        # A network is not to be trusted outside the SDNRs that it was trained on.
        sdnr = ((-10 * seen.variance.log10()).clamp(low, high) - (low + high) / 2) / (3 + (high - low) / 2)
        misses = (seen.context[:, -1:] / seen.variance[:, None]).clamp(0.1, 30).log()
        return torch.cat([seen.rails, sdnr[:, None], seen.context[:, :-1], 2 * misses], 1)

    def _bit_llrs(self, metrics: Tensor) -> Tensor:
        """From log-likelihoods `(2^m, symbols)`, in place. They are to base 2, which is faster."""
        least = -MOST_LLR / _NATS_PER_BIT
        metrics = torch.threshold_(metrics.sub_(metrics.detach().amax(0)), least, least)
        sums: Tensor = (self.members @ metrics.exp2()).log()
        return (sums[: self.bits] - sums[self.bits :]).T

    def losses(self, llrs: Tensor, labels: Tensor) -> Tensor:
        """Bitwise cross-entropy `(symbols, bits)`, in bits. The BMI is m less the mean of its sum."""
        sent = self.members[: self.bits].T[labels]
        return nn.functional.binary_cross_entropy_with_logits(llrs, sent, reduction="none") / _NATS_PER_BIT

    @torch.no_grad()
    def llrs(self, seen: Observation, points: Tensor) -> Tensor:
        """As `forward` with no gradient, a tile at a time so as to stay in the cache."""
        step = _TILE_VALUES // max(len(points), 64)
        return torch.cat([self(seen[first : first + step], points) for first in range(0, max(len(seen), 1), step)])

    def demap(
        self,
        waveform: Waveform,
        points: Array,
        outputs: Array,
        pilot_outputs: Array,
        pilots: Array,
        measured: Measured | None = None,
    ) -> Array:
        """Float32 `(frames, symbols, carriers, bits)`, for matched-filter outputs `(frames, rows, carriers)`."""
        equaliser, rows = fit_rows(waveform, outputs, pilot_outputs, pilots, measured, self.bare)
        seen = observe(equaliser, torch.tensor(rows), points)
        return self.llrs(seen, as_rails(points)).numpy().reshape(*outputs.shape, self.bits)


def as_rails(points: Array) -> Tensor:
    return torch.view_as_real(torch.tensor(points, dtype=torch.complex64))


def as_complex(rails: Tensor) -> Array:
    return torch.view_as_complex(rails.detach().contiguous()).numpy().copy()
