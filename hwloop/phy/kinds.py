"""The kinds of waveform: hwloop's own, and those that packages publish in the `hwloop.waveforms` entry-point group."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import ClassVar

import numpy as np

from hwloop.errors import RunError
from hwloop.phy.layout import Layout, hwloop_frame
from hwloop.phy.modem import Modem, Multicarrier, SingleCarrier
from hwloop.phy.waveform import Waveform
from hwloop.section import KeyProblem


class MulticarrierWaveform(Waveform):
    """OFDM and SEFDM."""

    has_subcarriers: ClassVar[bool] = True

    kind: str = "multicarrier"

    @property
    def family(self) -> str:
        family = "OFDM" if self.alpha == 1 else f"SEFDM (alpha {self.alpha:g})"
        return f"{family}, {self.subcarriers} subcarriers"

    def build_modem(self) -> Modem:
        size = self.subcarriers * self.oversampling
        return Multicarrier(self.subcarriers, size, self.prefix, self.oversampling, self.alpha)

    def build_layout(self) -> Layout:
        return hwloop_frame(self, self.build_modem())


class SingleCarrierWaveform(Waveform):
    is_pulse_shaped: ClassVar[bool] = True
    default_symbols: ClassVar[int] = 3072

    kind: str = "single-carrier"

    @property
    def family(self) -> str:
        return "single carrier"

    @property
    def carriers(self) -> int:
        return 1

    @property
    def symbol_samples(self) -> int:
        return self.oversampling

    @property
    def occupied_hz(self) -> float:
        return self.bandwidth_hz * (1 + self.rolloff)

    def check_keys(self) -> None:
        if self.oversampling < 2:
            raise KeyProblem("oversampling", self.oversampling, f"must be from 2 to 32 for {self.kind}")

    def build_modem(self) -> Modem:
        return SingleCarrier(self.oversampling, self.rolloff)

    def build_layout(self) -> Layout:
        return hwloop_frame(self, self.build_modem())


class WifiLegacyWaveform(Waveform):
    """802.11a/g, which hwloop receives and does not send."""

    default_symbols: ClassVar[int] = 1

    kind: str = "wifi-legacy"

    @property
    def family(self) -> str:
        return "802.11a/g"

    @property
    def carriers(self) -> int:
        return 48

    def check_keys(self) -> None:
        if self.subcarriers != 64:
            raise KeyProblem("subcarriers", self.subcarriers, f"must be 64 for {self.kind}")

    def build_layout(self) -> Layout:
        return _wifi_legacy(self)


_SHIPPED: dict[str, type[Waveform]] = {
    "multicarrier": MulticarrierWaveform,
    "single-carrier": SingleCarrierWaveform,
    "wifi-legacy": WifiLegacyWaveform,
}
"""No package can replace these, so a stored capture always means the same frames."""


def kind_class(name: object) -> type[Waveform]:
    """The name only chooses among what is installed. It is never imported, since it may come from any file."""
    if isinstance(name, str) and name in _SHIPPED:
        return _SHIPPED[name]
    if isinstance(name, str) and name in _installed().names:
        return _load(name)
    choices = ", ".join([*_SHIPPED, *sorted(_installed().names - _SHIPPED.keys())])
    raise KeyProblem("kind", name, f"must be one of {choices}. For a lab's own kind, install the package that has it")


@cache
def _installed() -> EntryPoints:
    return entry_points(group="hwloop.waveforms")


def _load(name: str) -> type[Waveform]:
    entries = _installed().select(name=name)
    if len(values := sorted({entry.value for entry in entries})) > 1:
        raise RunError(f"The waveform kind {name} is installed twice, as {' and '.join(values)}. Uninstall one.")
    subject = f"The waveform kind {name} ({values[0]})"
    try:
        kind = entries[name].load()
    except Exception as error:
        raise RunError(f"{subject} does not load: {error}. Install it again.") from error
    if not (isinstance(kind, type) and issubclass(kind, Waveform) and kind.model_fields["kind"].default == name):
        raise RunError(f'{subject} must be a subclass of hwloop.phy.waveform.Waveform that has `kind: str = "{name}"`.')
    return kind


# IEEE 802.11 clause 17: the long training symbol on subcarriers -26 to 26, and the pilots.
_WIFI_TRAINING = "++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++"
_WIFI_PILOTS = {-21: 1, -7: 1, 7: 1, 21: -1}


def _wifi_legacy(waveform: Waveform) -> Layout:
    """The two long training symbols are the preamble. SIGNAL is the first payload row."""
    scale, symbols = waveform.oversampling, waveform.symbols
    modem = Multicarrier(53, 64 * scale, 16 * scale, scale, taper=4 * scale)
    fixed = np.zeros((2 + symbols, 53), np.complex64)
    fixed[:2] = ["-0+".index(sign) - 1 for sign in _WIFI_TRAINING]
    register = [1] * 7  # The pilots' polarity is the scrambler x^7 + x^4 + 1, started from all ones.
    for row in fixed[2:]:
        register = [register[3] ^ register[6], *register[:6]]
        row[np.array(list(_WIFI_PILOTS)) + 26] = np.array(list(_WIFI_PILOTS.values())) * (1 - 2 * register[0])
    return Layout(
        waveform,
        modem,
        length=(320 + 80 * symbols) * scale,
        row_times=np.concatenate([[192, 256], 336 + 80 * np.arange(symbols)]) * scale,
        period=modem.modulate(fixed[None, :1])[0, modem.prefix :],
        period_start=192 * scale,
        repeats=2,
        group_rows=1,
        known_rows=np.arange(2 + symbols),
        fixed=fixed,
        header_rows=0,
        payload_rows=2 + np.arange(symbols),
        payload_carriers=np.flatnonzero((fixed[0] != 0) & (fixed[2] == 0)),
    )
