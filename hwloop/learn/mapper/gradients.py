"""The two ways to a gradient: back through a link model, or from a Gaussian policy's trials on the bench."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hwloop.channel.impairments import white_noise
from hwloop.channel.link import Link
from hwloop.channel.symbols import SymbolLink
from hwloop.learn.mapper.demapper import Demapper, Observation, as_complex, mean_sdnr_db, observe
from hwloop.learn.mapper.model import draw_pilots, sounded_sdnr_db
from hwloop.learn.mapper.round_trips import Courier, Usage
from hwloop.phy.widely_linear import fit_frames

_MODEL_SYMBOLS, _PILOT_VALUES, _PILOT_ROWS = 4096, 512, 8
BURST_SYMBOLS = 12288
_DEMAPPER_SYMBOLS = 2048
"""Of each burst. These are sent as they are, and the rest explore."""


class Gradients(Protocol):
    exploration: float
    """The variance of the jitter that it needs on the sent points, against that of the noise."""

    def sdnr_db(self, esn0_db: float | None, bare: bool) -> float:
        """With the link's own noise, or at `esn0_db`."""

    def measure(
        self, demapper: Demapper, points: Tensor, esn0_db: float | None, jitter: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Something to descend on, and each bit level's cross-entropy. `jitter` is a variance."""


class Backpropagation:
    """The paper's conventional training."""

    exploration = 0.0

    def __init__(self, link: Link, usage: Usage) -> None:
        self._link, self._waveform, self._usage = SymbolLink(link), link.waveform, usage
        self._link.require_signal()

    def sdnr_db(self, esn0_db: float | None, bare: bool) -> float:
        return sounded_sdnr_db(self._link, self._waveform, esn0_db, bare)

    def measure(
        self, demapper: Demapper, points: Tensor, esn0_db: float | None, jitter: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        waveform, carriers = self._waveform, self._waveform.carriers
        labels = torch.from_numpy(rng.permutation(_MODEL_SYMBOLS // carriers * carriers) % len(points))
        sent = torch.view_as_complex(points[labels]).view(1, -1, carriers)
        if jitter:
            sent = (sent + jitter**0.5 * white_noise(sent, rng)) * (1 + jitter) ** -0.5
        pilots = draw_pilots(waveform, max(_PILOT_VALUES // carriers, _PILOT_ROWS), rng)
        outputs, pilot_outputs = self._link.with_pilots(sent, torch.from_numpy(pilots), rng, esn0_db)
        equaliser = fit_frames(waveform, pilot_outputs.detach().numpy(), pilots, demapper.bare)
        seen = observe(equaliser, outputs, as_complex(points)).with_jitter(jitter)
        self._usage.channel_uses += len(labels)
        levels = demapper.losses(demapper(seen, points * (1 + jitter) ** -0.5), labels).mean(0)
        return levels.sum(), levels.detach()


class GaussianPolicy:
    """The paper's reinforcement learning. It knows the link only by what comes back from it.

    Each burst serves both turns: its first symbols train the demapper, and the rest are moved at random to train the
    mapper on the losses that the demapper reports for them.
    """

    exploration = 0.4

    def __init__(self, courier: Courier) -> None:
        self._courier, waveform = courier, courier.waveform
        self.shape = courier.frames_for(BURST_SYMBOLS), waveform.symbols, waveform.carriers

    def sdnr_db(self, esn0_db: float | None, bare: bool) -> float:
        trip = self._courier.send(self._courier.waveform.constellation, self.shape[0], esn0_db)
        return mean_sdnr_db(trip.equaliser(bare))

    def measure(
        self, demapper: Demapper, points: Tensor, esn0_db: float | None, jitter: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        # The same share of every frame is plain, so that a lost frame takes from both turns.
        frames, values = self.shape[0], self.shape[1] * self.shape[2]
        plain = max(1, min(values // 4, _DEMAPPER_SYMBOLS // frames)) if jitter else values
        offsets = jitter**0.5 * white_noise(np.empty((frames, values), np.complex64), rng)
        offsets[:, :plain] = 0
        to_unit_power = (1 + jitter * (1 - plain / values)) ** -0.5
        points, offsets = points * to_unit_power, offsets * to_unit_power
        trip = self._courier.send(as_complex(points), frames, esn0_db, offsets.reshape(self.shape))

        seen = observe(trip.equaliser(demapper.bare), torch.from_numpy(trip.outputs), trip.points)
        labels = torch.from_numpy(trip.labels).long().ravel()
        places = torch.arange(len(labels)).view(-1, values)
        taught, tried = places[:, :plain].ravel()[:BURST_SYMBOLS], places[:, plain:].ravel()
        levels = demapper.losses(demapper(seen[taught], points.detach()), labels[taught]).mean(0)
        if not len(tried):
            return levels.sum(), levels.detach()

        moves = torch.view_as_real(torch.from_numpy(offsets[trip.kept, plain:].ravel()))
        slopes = _policy_gradient(demapper, seen[tried].with_jitter(jitter), points.detach(), labels[tried], moves)
        if self._noise_follows_power(esn0_db):
            points = _at_equal_radiated_power(points, seen)
        return levels.sum() + (slopes * points).sum(), levels.detach()

    def _noise_follows_power(self, esn0_db: float | None) -> bool:
        channel = self._courier.bench.channel
        if channel is None:
            return esn0_db is not None
        return channel.ebn0_at == "receiver" and (esn0_db, channel.ebn0_db) != (None, None)


@torch.no_grad()
def _policy_gradient(demapper: Demapper, seen: Observation, points: Tensor, labels: Tensor, moves: Tensor) -> Tensor:
    """The loss's slope at each point `(2^m, 2)`: the mean of `(loss - baseline) move / variance` over its trials."""
    losses = demapper.losses(demapper.llrs(seen, points), labels).sum(1)
    baselines = labels.bincount(losses, len(points)) / labels.bincount(minlength=len(points)).clamp(min=1)
    trials = (losses - baselines[labels])[:, None] * moves / (moves.square().mean() * len(labels))
    return torch.zeros_like(points).index_add_(0, labels, trials)


def _at_equal_radiated_power(points: Tensor, seen: Observation) -> Tensor:
    """The same points, with a gradient that holds their power against the noise, and not at the converter.

    At a set Eb/N0 the noise grows with a whole burst's radiated power, which no single symbol's trial shows. An
    imbalanced transmitter is strong along the axis on which the equalised noise is weak.
    """
    real, imag = (seen.pseudo_variance / seen.variance[:, None]).mean(0)
    x, y = points.T
    radiated: Tensor = (x**2 + y**2 - real * (x**2 - y**2) - imag * 2 * x * y).mean()
    return points * (radiated.detach() / radiated).sqrt()
