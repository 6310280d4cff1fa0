"""A mapper with its demapper, and their file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hwloop.arrays import Array
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError
from hwloop.learn.devices import seeded
from hwloop.learn.mapper.demapper import Demapper, as_complex, as_rails, mean_sdnr_db
from hwloop.learn.mapper.starting_points import best_start
from hwloop.learn.saving import load_weights, weights_of
from hwloop.modelfile import ModelFile, read_model
from hwloop.phy.constellation import qam
from hwloop.phy.waveform import Waveform, waveform_differences
from hwloop.phy.widely_linear import fit_frames

KIND = "mapper"
_SOUNDING_VALUES, _SOUNDING_ROWS = 2**14, 64


class Mapper(nn.Module):
    """The paper's two dense layers from the SDNR to the points, and one more table for the bench's own link.

    That table is apart because its SDNR may be far from the code's waterfall, and its noise may not follow the
    radiated power as it does on an Eb/N0 axis. The paper's `bare` demapper knows one constellation, so it has none.
    """

    sdnr_range: Tensor
    own_sdnr: Tensor
    uncertainty: Tensor

    def __init__(self, waveform: Waveform, bare: bool = False) -> None:
        super().__init__()
        self.waveform, self.bits = waveform, waveform.bits_per_symbol
        units = 2 ** (self.bits + 1)
        self.hidden, self.last = nn.Linear(1, units), nn.Linear(units, units)
        self.own = nn.Parameter(torch.zeros(2**self.bits, 2))
        self.demapper = Demapper(self.bits, waveform.carriers, bare)
        self.register_buffer("sdnr_range", torch.zeros(2))
        self.register_buffer("own_sdnr", torch.zeros(()))
        # A running mean of each bit level's cross-entropy, for the network's tables and for the bench's own.
        self.register_buffer("uncertainty", torch.zeros(2, self.bits))

    @torch.no_grad()
    def start(self, own_db: float, range_db: tuple[float, float] | None) -> None:
        """Set the weights for a link with that SDNR. Without a range, the network learns the link's own table."""
        low, high = range_db or (own_db, own_db)
        self.own_sdnr.fill_(own_db if range_db and not self.demapper.bare else np.nan)
        self.sdnr_range.copy_(torch.tensor([low, high]))
        served = (low, high) if self.demapper.bare else (low, high, own_db)
        self.demapper.sdnr_range.copy_(torch.tensor([min(served) - 1, max(served) + 1]))
        for layer in (self.hidden, self.last):
            nn.init.xavier_uniform_(layer.weight)
        self.hidden.bias.zero_()
        if self.demapper.bare:
            self.last.bias.normal_(0, 0.5**0.5)
            self.own.copy_(self(0.0))
        else:
            self.last.weight.zero_()
            self.last.bias.copy_(as_rails(best_start(self.bits, (low + high) / 2)).ravel())
            self.own.copy_(as_rails(best_start(self.bits, own_db)))

    @property
    def has_own(self) -> bool:
        return bool(self.own_sdnr.isfinite())

    def forward(self, place: float | None) -> Tensor:
        """I and Q `(2^m, 2)` at a `place` from -1 to 1 across the range of SDNR, or for the bench's own link."""
        rails: Tensor = self.own if place is None else self.last(self.hidden(torch.tensor([place])).relu()).view(-1, 2)
        # Sync takes a mean for DC, and OFDM makes a pulse of it.
        rails = rails - rails.mean(0)
        return rails * rails.square().sum(1).mean().rsqrt()

    def place(self, sdnr_db: float) -> float:
        low, high = self.sdnr_range.tolist()
        return float(np.clip((2 * sdnr_db - low - high) / (high - low), -1, 1)) if high > low else 0.0

    @torch.no_grad()
    def finish(self, own_db: float) -> None:
        """Put the surest bit levels first, where the NR interleaver sends the message bits, and fix `table`."""
        grid = torch.arange(2**self.bits).view([2] * self.bits)
        orders = self.uncertainty.argsort(dim=1, stable=True).tolist()
        ranged, own = (grid.permute(order).ravel() for order in orders)
        for values in (self.last.weight, self.last.bias):
            values.copy_(values.view(len(ranged), -1)[ranged].view_as(values))
        if self.demapper.bare:
            for values in (self.demapper.last.weight, self.demapper.last.bias):
                values.copy_(values[orders[0]])
        self.uncertainty.copy_(self.uncertainty.sort().values)
        self.own.copy_(self.own[own] if self.has_own else self(self.place(own_db)))

    @property
    def table(self) -> Array:
        """The points for the bench's own link, complex64 `(2^m,)`: what `waveform.modulation` sends."""
        return as_complex(self(None))

    def constellation(self, sdnr_db: float) -> Array:
        """The points for that SDNR, or for the nearest one that was trained."""
        low, high = self.sdnr_range.tolist()
        if abs(sdnr_db - float(self.own_sdnr)) < max(low - sdnr_db, sdnr_db - high):
            return self.table
        return as_complex(self(self.place(sdnr_db)))

    def constellation_on(self, link: SymbolLink, waveform: Waveform, esn0_db: float | None) -> Array:
        return self.constellation(sounded_sdnr_db(link, waveform, esn0_db, self.demapper.bare))

    def require_suits(self, waveform: Waveform) -> None:
        """Refuse a waveform that differs from the trained one in more than its constellation."""
        same_points = {key: getattr(self.waveform, key) for key in ("modulation", "points")}
        if differences := waveform_differences(waveform.model_copy(update=same_points), self.waveform):
            raise InputError(f"The mapper was trained for another waveform: here {differences}. Train one for this.")

    def to_file(self, **config: Any) -> ModelFile:
        table = as_rails(self.table).numpy()
        points = tuple(map(tuple, table.tolist()))
        waveform = self.waveform.model_copy(update={"modulation": "table", "points": points})
        tensors = weights_of(self) | {"constellation": table}
        return ModelFile(KIND, tensors, {"bits": self.bits, "bare": self.demapper.bare, **config}, waveform)

    @classmethod
    def from_file(cls, model: ModelFile) -> "Mapper":
        corrupt = "The mapper's file is corrupt: its weights do not fit its description. Restore it from a copy."
        if model.waveform is None:
            raise InputError(corrupt)
        with seeded(0, torch.device("cpu")):
            mapper = cls(model.waveform, bool(model.config.get("bare")))
        try:
            load_weights(mapper, model.tensors)
        except (KeyError, RuntimeError):
            raise InputError(corrupt) from None
        return mapper


def load_mapper(path: str | Path) -> Mapper:
    """What `hwloop train mapper` wrote."""
    if (model := read_model(path)).kind != KIND:
        raise InputError(f"{path} holds a {model.kind}, not a mapper. Give a file that `hwloop train mapper` wrote.")
    return Mapper.from_file(model)


def draw_pilots(waveform: Waveform, rows: int, rng: np.random.Generator) -> Array:
    return qam(2).take(rng.integers(4, size=(1, rows, waveform.carriers)))


def sounded_sdnr_db(link: SymbolLink, waveform: Waveform, esn0_db: float | None, bare: bool) -> float:
    """What a demapper measures on pilots."""
    rng = np.random.default_rng(0)
    pilots = draw_pilots(waveform, max(_SOUNDING_VALUES // waveform.carriers, _SOUNDING_ROWS), rng)
    return mean_sdnr_db(fit_frames(waveform, link(pilots, rng, esn0_db), pilots, bare))
