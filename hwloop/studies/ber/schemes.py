"""The schemes that `hwloop ber` compares: a constellation, and a way from matched-filter outputs to LLRs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from hwloop.arrays import Array, power
from hwloop.bench.loading import sending
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError
from hwloop.phy.constellation import BITS_BY_NAME, bits_per_symbol, qam
from hwloop.phy.demap import exact_llrs
from hwloop.phy.variation import Measured
from hwloop.phy.varying_image import fit_rows
from hwloop.phy.waveform import Waveform

if TYPE_CHECKING:
    from hwloop.learn.mapper.model import Mapper

QAM = "qam"
COMPENSATED = "qam-compensated"
STRONGEST = "shaped-precompensated"
OWN_TABLE = "table"
"""The bench's `waveform.points`."""
_BASELINES = QAM, COMPENSATED, "qam-precompensated", "shaped", STRONGEST
NAMES = *_BASELINES, OWN_TABLE

Choice = str | Path | Array
"""One of `NAMES`, a mapper's file, a file of points, or the points themselves."""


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
    """They broadcast against `outputs`."""
    measured: Measured | None = None
    """What sync found, if the frames were real."""


class Scheme(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def table(self) -> Array:
        """The points for real frames."""

    @property
    def precompensates(self) -> bool:
        """Whether the transmitter's image is measured, and cancelled in what is sent."""

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        """The points for a simulated link whose SNR is known."""

    def llrs(self, arrival: Arrival, points: Array) -> Array:
        """Float32 `(blocks, symbols, carriers, bits)`."""


@dataclass(frozen=True)
class Classical:
    """Fixed points. All but plain `qam` are received by widely linear least squares and exact LLRs."""

    name: str
    table: Array
    precompensates: bool = False

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        return self.table

    def llrs(self, arrival: Arrival, points: Array) -> Array:
        if self.name == QAM:
            gains = arrival.gains[:, None]
            return exact_llrs(arrival.outputs * (1 / gains), arrival.variances / power(gains), points)
        equaliser, rows = fit_rows(
            arrival.waveform, arrival.outputs, arrival.pilot_outputs, arrival.pilots, arrival.measured
        )
        return equaliser.llrs(equaliser.apply(rows), points).reshape(*arrival.outputs.shape, -1)


@dataclass(frozen=True)
class Learned:
    name: str
    mapper: "Mapper"
    precompensates: bool = False

    @property
    def table(self) -> Array:
        return self.mapper.table

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        return self.mapper.constellation_on(link, waveform, esn0_db)

    def llrs(self, arrival: Arrival, points: Array) -> Array:
        return self.mapper.llrs(
            arrival.waveform, points, arrival.outputs, arrival.pilot_outputs, arrival.pilots, arrival.measured
        )


def load_schemes(choices: list[Choice], bits: int | None, waveform: Waveform) -> tuple[list[Scheme], int]:
    """The schemes, and their bits per symbol: `bits`, else the tables' and models', else the waveform's."""
    if bits is not None and not 1 <= bits <= 8:
        raise InputError(f"--bits {bits}: must be from 1 to 8.")
    named = {_name(choice, place): choice for place, choice in enumerate(choices)}
    own = {name: _own_scheme(name, named[name], waveform) for name in named if name not in _BASELINES}
    sizes = {name: bits_per_symbol(scheme.table) for name, scheme in own.items()}
    bits = bits or next(iter(sizes.values()), waveform.bits_per_symbol)
    for name, size in sizes.items():
        if size != bits:
            raise InputError(f"{name} maps {size} bits to a symbol, and this run {bits}. Run it on its own.")
    return [own.get(name) or _baseline(name, bits, waveform.code_rate) for name in named], bits


def _name(choice: Choice, place: int) -> str:
    if isinstance(choice, np.ndarray):
        return f"schemes[{place}]"
    return str(choice).lower() if str(choice).lower() in NAMES else str(choice)


def _baseline(name: str, bits: int, code_rate: float) -> Scheme:
    table = qam(bits)
    if name.startswith("shaped"):
        from hwloop.studies.ber.shaping import shaped_points  # SciPy's optimisers are slow to import.

        table = shaped_points(bits, code_rate)
    return Classical(name, table, precompensates=name.endswith("-precompensated"))


def _own_scheme(name: str, choice: Choice, waveform: Waveform) -> Scheme:
    from hwloop.exchange import points as point_files  # It loads HDF5, which the baselines do without.

    if isinstance(choice, np.ndarray):
        return Classical(name, point_files.checked_points(choice, name))
    if name == OWN_TABLE:
        if waveform.points is None:
            raise InputError(f"--scheme {OWN_TABLE} sends the bench's waveform.points, and this bench has none.")
        return Classical(name, waveform.constellation)
    if not Path(name).is_file():
        raise InputError(
            f"--scheme {name}: must be {', '.join(NAMES)}, a file of points ({', '.join(point_files.SUFFIXES)}) or "
            "one that `hwloop train mapper` wrote, and there is no such file."
        )
    if Path(name).suffix.lower() in point_files.SUFFIXES:
        return Classical(name, point_files.read_points(Path(name)))
    from hwloop.learn.mapper import load_mapper

    mapper = load_mapper(name)
    mapper.require_suits(waveform)
    return Learned(name, mapper)


def modulation(points: Array) -> dict[str, Any]:
    """The overrides that make a bench send `points`."""
    for name, bits in BITS_BY_NAME.items():
        if np.array_equal(points, qam(bits)):
            return {"waveform.modulation": name}
    return sending(points)
