"""The schemes that `hwloop ber` compares: a constellation, and a way from matched-filter outputs to LLRs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from hwloop.arrays import Array, power
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError
from hwloop.phy.constellation import qam
from hwloop.phy.demap import exact_llrs
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import fit_frames

if TYPE_CHECKING:
    from hwloop.learn.mapper.model import Mapper

QAM, COMPENSATED = "qam", "qam-compensated"


@dataclass(frozen=True)
class Arrival:
    """All that a scheme may see. The first axis of every array is the block, or the frame."""

    waveform: Waveform
    outputs: Array
    pilot_outputs: Array
    pilots: Array
    gains: Array
    """`(blocks, carriers)`. They and `variances` are what a receiver that is unaware of imbalance believes."""
    variances: Array


class Scheme(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def table(self) -> Array:
        """The points for real frames."""

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        """The points for a simulated link whose SNR is known."""

    def llrs(self, arrival: Arrival, points: Array) -> Array:
        """Float32 `(blocks, symbols, carriers, bits)`."""


@dataclass(frozen=True)
class Qam:
    name: str
    table: Array

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        return self.table

    def llrs(self, arrival: Arrival, points: Array) -> Array:
        if self.name == QAM:
            gains = arrival.gains[:, None]
            return exact_llrs(arrival.outputs * (1 / gains), arrival.variances[:, None] / power(gains), points)
        equaliser = fit_frames(arrival.waveform, arrival.pilot_outputs, arrival.pilots)
        return equaliser.llrs(equaliser.apply(arrival.outputs), points)


@dataclass(frozen=True)
class Learned:
    name: str
    mapper: "Mapper"

    @property
    def table(self) -> Array:
        return self.mapper.table

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        return self.mapper.constellation_on(link, waveform, esn0_db)

    def llrs(self, arrival: Arrival, points: Array) -> Array:
        return self.mapper.llrs(arrival.waveform, points, arrival.outputs, arrival.pilot_outputs, arrival.pilots)


def load_schemes(names: list[str], bits: int | None, waveform: Waveform) -> tuple[list[Scheme], int]:
    """The schemes, and their bits per symbol: `bits`, else the models', else the waveform's."""
    if bits is not None and not 1 <= bits <= 8:
        raise InputError(f"--bits {bits}: must be from 1 to 8.")
    names = list(dict.fromkeys(name.lower() if name.lower() in (QAM, COMPENSATED) else name for name in names))
    models = {name: _load_model(name, waveform) for name in names if name not in (QAM, COMPENSATED)}
    bits = bits or next((mapper.bits for mapper in models.values()), waveform.bits_per_symbol)
    for name, mapper in models.items():
        if mapper.bits != bits:
            raise InputError(f"{name} maps {mapper.bits} bits to a symbol, and this run {bits}. Run it on its own.")
    return [Learned(name, models[name]) if name in models else Qam(name, qam(bits)) for name in names], bits


def _load_model(name: str, waveform: Waveform) -> "Mapper":
    if not Path(name).is_file():
        raise InputError(f"--scheme {name}: must be {QAM}, {COMPENSATED}, or a file that `hwloop train mapper` wrote.")
    from hwloop.learn.mapper import load_mapper

    mapper = load_mapper(name)
    mapper.require_suits(waveform)
    return mapper
