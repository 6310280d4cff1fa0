"""The schemes that `hwloop ber` compares: a constellation, and a receiver for it."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.loading import sending
from hwloop.capture.batches import Receiver
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError
from hwloop.modelfile import ModelFile
from hwloop.phy.constellation import BITS_BY_NAME, bits_per_symbol, qam
from hwloop.phy.waveform import Waveform
from hwloop.scoring.functions import is_in_file
from hwloop.scoring.receivers import CLASSICAL, Classical, NamedReceiver, fitted_to_pilots
from hwloop.studies.receivers import Choice as ReceiverChoice
from hwloop.studies.receivers import Choices, load_receiver, load_receivers

if TYPE_CHECKING:
    from hwloop.learn.mapper.model import Mapper

QAM = "qam"
COMPENSATED = "qam-compensated"
STRONGEST = "shaped-precompensated"
OWN_TABLE = "table"
"""The bench's `waveform.points`."""
_BASELINES = QAM, COMPENSATED, "qam-precompensated", "shaped", STRONGEST
NAMES = *_BASELINES, OWN_TABLE

Choice = ReceiverChoice | Array
"""One of `NAMES`, a mapper's file, a file of points, the points themselves, or any receiver."""


@dataclass(frozen=True)
class Scheme:
    name: str
    table: Array
    """The points for real frames."""
    receiver: Receiver = fitted_to_pilots
    precompensates: bool = False
    """Whether the transmitter's image is measured, and cancelled in what is sent."""
    mapper: "Mapper | None" = None

    @property
    def trained(self) -> ModelFile | None:
        """The file of a receiver that was trained on real frames, and so needs them."""
        return self.receiver.model if isinstance(self.receiver, NamedReceiver) else None

    @property
    def needs_samples(self) -> bool:
        return isinstance(self.receiver, NamedReceiver) and self.receiver.needs_samples

    def points(self, link: SymbolLink, waveform: Waveform, esn0_db: float) -> Array:
        """The points for a simulated link whose SNR is known."""
        return self.table if self.mapper is None else self.mapper.constellation_on(link, waveform, esn0_db)


def load_schemes(
    choices: list[Choice], receivers: Choices, bits: int | None, waveform: Waveform
) -> tuple[list[Scheme], int]:
    """The schemes, and their bits per symbol: `bits`, else the tables' and models', else the waveform's.

    Each receiver, and each of `choices` that is one, makes a scheme with the points that it was trained for, or else
    with the bench's.
    """
    if bits is not None and not 1 <= bits <= 8:
        raise InputError(f"--bits {bits}: must be from 1 to 8.")
    asked = [*choices, *load_receivers(receivers)]
    given = iter(load_receivers([each for each in asked if _is_receiver(each) and not isinstance(each, np.ndarray)]))
    loaded = [next(given) if _is_receiver(choice) else choice for choice in asked]
    for choice in loaded:
        if isinstance(choice, NamedReceiver) and choice.name in NAMES:
            choice.name += " (own)"
    named = {_name(choice, place): choice for place, choice in enumerate(loaded)}
    own = {name: scheme for name, choice in named.items() if (scheme := _own_scheme(name, choice, waveform))}
    sizes = {name: bits_per_symbol(scheme.table) for name, scheme in own.items()}
    bits = bits or next(iter(sizes.values()), waveform.bits_per_symbol)
    for name, size in sizes.items():
        if size != bits:
            raise InputError(f"{name} maps {size} bits to a symbol, and this run {bits}. Run it on its own.")
    table = waveform.constellation if bits == waveform.bits_per_symbol else qam(bits)
    schemes = []
    for name, choice in named.items():
        if name in own:
            schemes.append(own[name])
        elif isinstance(choice, NamedReceiver):
            schemes.append(Scheme(name, table, choice))
        else:
            schemes.append(_baseline(name, bits, waveform))
    return schemes, bits


def _is_receiver(choice: Choice) -> bool:
    if isinstance(choice, str | PathLike):
        return str(choice).lower() in CLASSICAL or is_in_file(str(choice))
    return not isinstance(choice, np.ndarray)


def _name(choice: Choice, place: int) -> str:
    if isinstance(choice, NamedReceiver):
        return choice.name
    if isinstance(choice, np.ndarray):
        return f"schemes[{place}]"
    return str(choice).lower() if str(choice).lower() in NAMES else str(choice)


def _baseline(name: str, bits: int, waveform: Waveform) -> Scheme:
    table = qam(bits)
    if name == QAM:
        return Scheme(name, table, Classical("linear"))
    precompensates = name.endswith("-precompensated")
    if precompensates and waveform.alpha < 1:
        raise InputError(f"--scheme {name} needs single carrier or OFDM, and waveform.alpha is {waveform.alpha:g}.")
    if name.startswith("shaped"):
        from hwloop.studies.ber.shaping import shaped_points  # SciPy's optimisers are slow to import.

        table = shaped_points(bits, waveform.code_rate)
    return Scheme(name, table, precompensates=precompensates)


def _own_scheme(name: str, choice: Choice, waveform: Waveform) -> Scheme | None:
    """If the choice brings points of its own."""
    if isinstance(choice, NamedReceiver):
        return None if choice.model is None else _trained_scheme(choice, waveform)
    if name in _BASELINES:
        return None
    from hwloop.exchange import points as point_files  # It loads HDF5, which the baselines do without.

    if isinstance(choice, np.ndarray):
        return Scheme(name, point_files.checked_points(choice, name))
    if name == OWN_TABLE:
        if waveform.points is None:
            raise InputError(f"--scheme {OWN_TABLE} sends the bench's waveform.points, and this bench has none.")
        return Scheme(name, waveform.constellation)
    if not Path(name).is_file():
        raise InputError(
            f"--scheme {name}: must be {', '.join(NAMES)}, a file of points ({', '.join(point_files.SUFFIXES)}), a "
            "receiver or a file that `hwloop train` wrote, and there is no such file."
        )
    if Path(name).suffix.lower() in point_files.SUFFIXES:
        return Scheme(name, point_files.read_points(Path(name)))
    return _trained_scheme(load_receiver(name), waveform)


def _trained_scheme(receiver: NamedReceiver, waveform: Waveform) -> Scheme:
    from hwloop.learn.mapper.model import Mapper
    from hwloop.learn.receivers.demapping import DemapperReceiver

    model = receiver.model
    assert model is not None
    assert model.waveform is not None
    if model.kind != "mapper":
        return Scheme(receiver.name, model.waveform.constellation, receiver)
    mapper = Mapper.from_file(model)
    mapper.require_suits(waveform)
    return Scheme(receiver.name, mapper.table, DemapperReceiver(mapper.demapper), mapper=mapper)


def modulation(points: Array) -> dict[str, Any]:
    """The overrides that make a bench send `points`."""
    for name, bits in BITS_BY_NAME.items():
        if np.array_equal(points, qam(bits)):
            return {"waveform.modulation": name}
    return sending(points)
