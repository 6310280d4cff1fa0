"""The transmit or the receive side of one USRP channel: its settings, and what it reports back.

UHD clips or rounds what is out of range without an error, so everything is checked, or read back, or both.
"""

import math
from typing import Any, Literal

from hwloop.bench.devices import Clock, ReadBack
from hwloop.errors import InputError
from hwloop_drivers.usrp.config import UsrpConfig
from hwloop_drivers.usrp.library import one_line
from hwloop_drivers.usrp.timing import await_lock

_CONNECTOR_MODES = ("A", "B", "AB", "BA")
"""Of the LF and Basic boards: one real signal on connector A or B, or I and Q on both."""
_TUNING_TOLERANCE_HZ = 100.0
_LO_LOCK_S = 2.0
_B2XX_CLOCK_HZ = (5e6, 61.44e6)
_B2XX_MOST_DECIMATION = 512


class FrontEnd:
    def __init__(self, uhd: Any, usrp: Any, direction: Literal["tx", "rx"], config: UsrpConfig, clock: Clock) -> None:
        """Select the daughterboard, the channel and the connector."""
        self._uhd, self.usrp, self.direction, self._clock = uhd, usrp, direction, clock
        self.channel: int = getattr(config, f"{direction}_channel")
        self._applied: dict[str, object] = {}
        self._lo_hz = math.nan

        if (subdev := getattr(config, f"{direction}_subdev")) is not None:
            self._select(subdev)
        if self.channel >= (channels := getattr(usrp, f"get_{direction}_num_channels")()):
            raise InputError(f"radio.{direction}_channel = {self.channel}: must be below {channels} on this USRP.")
        self._is_basic = self._get("subdev_name").startswith(("LF", "Basic"))
        if (antenna := getattr(config, f"{direction}_antenna")) is not None:
            self._connect(antenna)
        info = getattr(usrp, f"get_usrp_{direction}_info")(self.channel)
        self.identity = f"USRP {info['mboard_id'].upper()}, serial {info['mboard_serial']}"
        self._is_ad936x = info["mboard_id"].upper().startswith(("B2", "E3"))
        args = config.rx_args if direction == "rx" and config.rx_args is not None else config.args
        self._chooses_clock = info["mboard_id"].upper().startswith("B2") and "master_clock_rate" not in args.lower()

    @property
    def antenna(self) -> str:
        """An N2xx names no antenna on an LF or Basic board: its subdev spec ends in the connector."""
        return str(self._get("antenna") or self._subdevs()[self.channel].partition(":")[2])

    @property
    def is_real(self) -> bool:
        """Whether only the real part of the signal, after the digital converter, is on a connector."""
        return self._is_basic and self.antenna in ("A", "B")

    @property
    def rate_hz(self) -> float:
        return float(self._get("rate"))

    @property
    def master_clock_hz(self) -> float:
        return float(self.usrp.get_master_clock_rate(0))

    def set_rate(self, rate_hz: float) -> bool:
        """Returns whether it had to."""
        if self._applied.get("rate") == rate_hz:
            return False
        # A new rate can move the master clock, and with it the tuning and the filters.
        self._applied.clear()
        if self._chooses_clock:
            # Left to itself, a B2xx looks for a clock that also suits the other direction's old rate.
            clock_hz = _b2xx_clock_hz(rate_hz)
            if not math.isclose(clock_hz, self.master_clock_hz, abs_tol=1):
                self.usrp.set_master_clock_rate(clock_hz, 0)
        self._set("rate", rate_hz)
        self._applied["rate"] = rate_hz
        return True

    def configure(self, config: UsrpConfig) -> None:
        """Apply whatever has changed. The rate comes first."""
        key = "rx_frequency_hz" if self.direction == "rx" and config.rx_frequency_hz is not None else "frequency_hz"
        # Tuning loads the stored calibration: it brings a correction back, and it undoes switching one off.
        tuning = (getattr(config, key), config.lo_offset_hz, config.dc_correction, config.iq_correction)
        if self._applied.get("tuning") != tuning:
            self._applied.pop("tuning", None)
            self._tune(key, getattr(config, key), config.lo_offset_hz)
            self._correct(config)
            self._applied["tuning"] = tuning

        gain_db = getattr(config, f"{self.direction}_gain_db")
        if self._applied.get("gain") != gain_db:
            self._require_within(f"{self.direction}_gain_db", gain_db, self._get("gain_range"))
            self._set("gain", gain_db)
            self._applied["gain"] = gain_db

        if config.analog_bandwidth_hz not in (None, self._applied.get("bandwidth")):
            self._require_within("analog_bandwidth_hz", config.analog_bandwidth_hz, self._get("bandwidth_range"))
            self._set("bandwidth", config.analog_bandwidth_hz)
            self._applied["bandwidth"] = config.analog_bandwidth_hz

    def read_back(self) -> ReadBack:
        settings = {
            "board": self._get("subdev_name"),
            "subdev": " ".join(self._subdevs()),
            "channel": self.channel,
            "antenna": self.antenna,
            "rate_hz": self.rate_hz,
            "master_clock_hz": self.master_clock_hz,
            "frequency_hz": self._get("freq"),
            "lo_hz": self._lo_hz,
            "gain_db": self._get("gain"),
            "analog_bandwidth_hz": self._get("bandwidth"),
            "clock_source": self.usrp.get_clock_source(0),
            "time_source": self.usrp.get_time_source(0),
        }
        return {f"{self.direction}_{key}": value for key, value in settings.items()}

    def _select(self, subdev: str) -> None:
        try:
            getattr(self.usrp, f"set_{self.direction}_subdev_spec")(self._uhd.usrp.SubdevSpec(subdev), 0)
        except RuntimeError as error:
            raise InputError(
                f"radio.{self.direction}_subdev = {subdev!r}: this USRP refuses it ({one_line(error)}). "
                f"Leave it out to use {' '.join(self._subdevs())!r}."
            ) from None

    def _connect(self, wanted: str) -> None:
        antennas = [name for name in self._get("antennas") if name]
        by_spec = self._is_basic and not antennas
        choices = {name.upper(): name for name in (_CONNECTOR_MODES if by_spec else antennas)}
        if (name := choices.get(wanted.strip().upper())) is None:
            raise InputError(
                f"radio.{self.direction}_antenna = {wanted!r}: must be one of {', '.join(choices.values())} on the "
                f"{self._get('subdev_name')} board. For another slot, set radio.{self.direction}_subdev."
            )
        if by_spec:
            subdevs = self._subdevs()
            subdevs[self.channel] = f"{subdevs[self.channel].partition(':')[0]}:{name}"
            self._select(" ".join(subdevs))
        else:
            self._set("antenna", name)

    def _tune(self, key: str, frequency_hz: float, offset_hz: float) -> None:
        self._require_within(key, frequency_hz, self._get("freq_range"))
        request = self._uhd.types.TuneRequest(*((frequency_hz, offset_hz) if offset_hz else (frequency_hz,)))
        self._lo_hz = self._set("freq", request).actual_rf_freq
        error_hz = self._get("freq") - frequency_hz
        if self._is_basic:  # These reach beyond half the converter's rate by aliasing.
            error_hz = math.remainder(error_hz, self.master_clock_hz)
        if abs(error_hz) > _TUNING_TOLERANCE_HZ:
            raise InputError(
                f"radio.{key} = {frequency_hz:.12g} with radio.lo_offset_hz = {offset_hz:g}: the "
                f"{self.direction.upper()} side tuned to {self._get('freq'):.12g} Hz instead. Use a smaller offset, "
                "or a frequency further inside the board's range."
            )
        if "lo_locked" in self._get("sensor_names"):
            await_lock(
                lambda: self._get("sensor", "lo_locked"),
                self._clock,
                _LO_LOCK_S,
                f"The {self.direction.upper()} oscillator does not lock at {frequency_hz:.12g} Hz. Check the 10 MHz "
                "reference if there is one, and that the daughterboard is seated.",
            )

    def _correct(self, config: UsrpConfig) -> None:
        """AD936x radios track DC and I/Q errors. The others remove DC, and load fixed values from calibration files.

        The keywords matter: a positional False picks the overload that takes a complex value.
        """
        if self.direction == "rx":
            self._set_correction("dc_correction", config.dc_correction, "dc_offset", enb=config.dc_correction)
            if self._is_ad936x:
                self._set_correction("iq_correction", config.iq_correction, "iq_balance", enb=config.iq_correction)
        if not self._is_ad936x:
            if not config.dc_correction:  # Switching the removal off only freezes its last estimate.
                self._set_correction("dc_correction", False, "dc_offset", offset=0j)
            if not config.iq_correction:
                self._set_correction("iq_correction", False, "iq_balance", correction=0j)

    def _set_correction(self, key: str, wanted: bool, name: str, **value: complex) -> None:
        """An N300, an N310 and an X4xx have no such setting, and always correct as their makers set them to."""
        try:
            getattr(self.usrp, f"set_{self.direction}_{name}")(**value, chan=self.channel)
        except RuntimeError as error:
            if "NotImplementedError" not in str(error):
                raise
            if not wanted:
                raise InputError(
                    f"radio.{key} = false: the {self.identity} cannot switch that correction off. Leave the key out."
                ) from None

    def _require_within(self, key: str, value: Any, span: Any) -> None:
        low, high = span.start(), span.stop()
        if not low <= value <= high:
            allowed = f"{low:.12g}" if low == high else f"from {low:.12g} to {high:.12g}"
            raise InputError(f"radio.{key} = {value:.12g}: must be {allowed} on the {self._get('subdev_name')} board.")

    def _subdevs(self) -> list[str]:
        return str(getattr(self.usrp, f"get_{self.direction}_subdev_spec")(0).to_string()).split()

    def _get(self, name: str, *arguments: object) -> Any:
        return getattr(self.usrp, f"get_{self.direction}_{name}")(*arguments, self.channel)

    def _set(self, name: str, value: object) -> Any:
        return getattr(self.usrp, f"set_{self.direction}_{name}")(value, self.channel)


def _b2xx_clock_hz(rate_hz: float) -> float:
    """The highest power of two times the rate, for the half-band filters. As in UHD, a mere doubling is not taken."""
    lowest_hz, highest_hz = _B2XX_CLOCK_HZ
    factor = min(2.0 ** math.floor(math.log2(highest_hz / rate_hz)), _B2XX_MOST_DECIMATION)
    return min(max(rate_hz * (factor if factor > 2 else 1), lowest_hz), highest_hz)
