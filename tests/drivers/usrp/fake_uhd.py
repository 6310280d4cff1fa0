"""A strict stand-in for the `uhd` module, for what the rig cannot show: other models, LF boards, PPS and coercion.

It does what UHD's manual and source say that each model does, traps included.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

from tests.drivers.usrp import fake_types
from tests.drivers.usrp.fake_streams import RXStreamer, TXStreamer
from tests.drivers.usrp.fake_types import (
    MetaRange,
    SensorValue,
    StreamArgs,
    SubdevSpec,
    TimeSpec,
    TuneRequest,
    TuneResult,
    strict,
)

ALL = 2**64 - 1
CALIBRATION = 0.1 + 0.2j
MODES = ["AB", "BA", "A", "B"]


@dataclass
class Radio:
    """One USRP, and what is plugged into it."""

    lab: object
    model: str
    """B210, N210, X310, N310 or X410."""
    board: str = "UBX"
    """Or LF, or Basic."""
    ppm: float = 0.0
    uptime_s: float = 12.3
    has_reference: bool = False
    pps_at_s: float | None = None
    """Where in each second its PPS input rises."""
    lo_locks: bool = True
    clock_source: str = "internal"
    time_source: str = "internal"

    def __post_init__(self):
        self.master_clock = {"B210": 16e6, "N210": 100e6, "X310": 200e6, "N310": 125e6, "X410": 250e6}[self.model]
        self.picks_clock = self.model == "B210"
        self.tx, self.rx = Side(self, "TX"), Side(self, "RX")

    @property
    def speed(self):
        return 1 if self.clock_source == "external" else 1 + Fraction(self.ppm) / 10**6

    def set_clock(self, clock):
        """That disturbs the tuning and the time."""
        if clock != self.master_clock:
            self.master_clock, self.uptime_s = clock, self.uptime_s + 0.37
            self.tx.frequency = self.rx.frequency = math.nan
            for side in (self.tx, self.rx):
                side.rate = self.nearest_rate(side.rate)

    def nearest_rate(self, rate):
        return self.master_clock / min(max(round(self.master_clock / rate), 1), 512)

    def time_at(self, moment):
        return TimeSpec(Fraction(self.uptime_s) + moment * self.speed)

    def moment(self, time_spec):
        return (time_spec._seconds - Fraction(self.uptime_s)) / self.speed


class Side:
    """Channel 0 in one direction."""

    def __init__(self, radio, direction):
        self.radio, self.direction = radio, direction
        self.is_basic = radio.board in ("LF", "Basic")
        by_spec = self.is_basic and radio.model == "N210"
        self.subdevs = [f"A:{mode}" for mode in MODES] if by_spec else ["A:A" if radio.model == "B210" else "A:0"]
        self.antennas = [""] if by_spec else MODES if self.is_basic else ["RX2", "TX/RX"][direction == "TX" :]
        self.subdev, self.antenna = self.subdevs[0], self.antennas[0]
        self.gains = (0, 0) if self.is_basic else (0, 76) if radio.model == "B210" else (0, 31.5)
        self.frequencies = {"LF": (-32e6, 32e6), "Basic": (-250e6, 250e6), "UBX": (10e6, 6e9)}[radio.board]
        self.rate, self.frequency, self.gain, self.bandwidth = 1e6, 0.0, 0.0, 40e6
        self.auto_dc, self.auto_iq, self.dc, self.iq = True, radio.model == "B210", 0j, 0j
        self.streamer, self.rate_was_set = None, False

    @property
    def is_real(self):
        return self.is_basic and (self.antenna or self.subdev[2:]) in ("A", "B")


class Direction:
    """The calls that `MultiUSRP` has twice: `get_gain` is its `get_rx_gain` and its `get_tx_gain`."""

    def set_subdev_spec(side, spec: SubdevSpec, mboard: int = ALL):
        assert side.streamer is None, "the streamer would keep the old front end"
        if spec.to_string() not in side.subdevs:
            raise RuntimeError(f"LookupError: Could not find radio on mboard 0 that matches subdev {spec.to_string()}")
        side.subdev = spec.to_string()

    def get_subdev_spec(side, mboard: int = 0):
        return SubdevSpec(side.subdev)

    def get_num_channels(side):
        return 1

    def get_subdev_name(side, chan: int = 0):
        if side.is_basic:
            return f"{side.radio.board}{side.direction} ({side.subdev[2:]})"
        return f"FE-{side.direction}2" if side.radio.model == "B210" else f"UBX {side.direction}"

    def set_rate(side, rate: float, chan: int = ALL):
        radio = side.radio
        if radio.picks_clock:
            # The clock has to suit the other direction's rate too. If none can, the old one stays.
            others = [round(other.rate) for other in (radio.tx, radio.rx) if other is not side and other.rate_was_set]
            if (common := math.lcm(round(rate), *others)) <= 61.44e6:
                factor = 2 ** int(math.log2(61.44e6 / common))
                radio.set_clock(common * (1 if factor == 2 else factor))
        side.rate, side.rate_was_set = radio.nearest_rate(rate), True

    def get_rate(side, chan: int = 0):
        return side.rate

    def set_freq(side, tune_request: TuneRequest, chan: int = 0):
        side.frequency = min(max(tune_request.target_freq, side.frequencies[0]), side.frequencies[1])
        result = TuneResult()
        if side.is_basic:
            side.frequency = math.remainder(side.frequency, side.radio.master_clock)
        else:
            result.actual_rf_freq = float(tune_request.rf_freq)
            shift, most = tune_request.target_freq - tune_request.rf_freq, side.radio.master_clock / 2
            side.frequency += min(max(shift, -most), most) - shift
        if side.radio.model != "B210":
            side.iq = side.dc = CALIBRATION
        return result

    def get_freq(side, chan: int = 0):
        return side.frequency

    def get_freq_range(side, chan: int = 0):
        return MetaRange(*side.frequencies)

    def set_gain(side, gain: float, chan: int = 0):
        side.gain = round(2 * min(max(gain, side.gains[0]), side.gains[1])) / 2

    def get_gain(side, chan: int = 0):
        return side.gain

    def get_gain_range(side, chan: int = 0):
        return MetaRange(*side.gains)

    def set_bandwidth(side, bandwidth: float, chan: int = 0):
        side.bandwidth = bandwidth if side.radio.model == "B210" else side.bandwidth

    def get_bandwidth(side, chan: int = 0):
        return side.bandwidth

    def get_bandwidth_range(side, chan: int = 0):
        return MetaRange(200e3, 56e6) if side.radio.model == "B210" else MetaRange(40e6, 40e6)

    def set_antenna(side, ant: str, chan: int = 0):
        if ant not in side.antennas:
            raise RuntimeError(f"ValueError: Requesting invalid antenna value: {ant}")
        side.antenna = ant

    def get_antenna(side, chan: int = 0):
        return side.antenna

    def get_antennas(side, chan: int = 0):
        return list(side.antennas)

    def get_sensor_names(side, chan: int = 0):
        return [] if side.is_basic else ["lo_locked"]

    def get_sensor(side, name: str, chan: int = 0):
        if name not in Direction.get_sensor_names(side):
            raise RuntimeError(f"LookupError: Path not found in tree: sensors/{name}")
        return SensorValue(side.radio.lo_locks)

    def get_stream(side, arg0: StreamArgs):
        assert arg0.channels == [0]
        if side.streamer is not None:
            raise RuntimeError("RfnocError: Attempting to reconnect output port")
        side.streamer = (RXStreamer if side.direction == "RX" else TXStreamer)(side)
        return side.streamer


def _with_both_directions(cls):
    def on(direction, name, method):
        @functools.wraps(method)
        def call(self, *args, **kwargs):
            self._radio.lab.calls[name] += 1
            return method(getattr(self._radio, direction), *args, **kwargs)

        setattr(cls, name, call)

    for name, method in vars(Direction).items():
        for direction in () if name.startswith("_") else ("rx", "tx"):
            on(direction, f"{name[:3]}_{direction}{name[3:]}", method)
    return cls


@strict
@_with_both_directions
class MultiUSRP:
    def __init__(self, lab, args):
        lab.opened.append(args)
        found = [radio for address, radio in lab.radios.items() if address in args.split(",")]
        if not found:
            raise RuntimeError(f"LookupError: KeyError: No devices found for ----->\nDevice Address:\n    {args}\n")
        self._radio = found[0]
        self._radio.tx.streamer = self._radio.rx.streamer = None
        self._radio.tx.rate_was_set = self._radio.rx.rate_was_set = False
        self._radio.picks_clock = self._radio.model == "B210"
        if "master_clock_rate=" in args:
            self.set_master_clock_rate(float(args.partition("master_clock_rate=")[2].partition(",")[0]))

    def get_usrp_rx_info(self, chan: int = 0):
        return {"mboard_id": self._radio.model, "mboard_serial": f"F{self._radio.model}"}

    get_usrp_tx_info = get_usrp_rx_info

    def get_master_clock_rate(self, mboard: int = 0):
        return self._radio.master_clock

    def set_master_clock_rate(self, rate: float, mboard: int = ALL):
        if self._radio.model == "B210":
            assert 5e6 <= rate <= 61.44e6
            self._radio.picks_clock = False
            self._radio.set_clock(rate)

    # A positional False is the complex value 0, and leaves the automatic correction on.
    def set_rx_dc_offset(self, offset: complex | bool = 0j, chan: int = 0, *, enb: bool | None = None):
        self._correct(self._radio.rx, "dc", offset, enb)

    def set_rx_iq_balance(self, correction: complex | bool = 0j, chan: int = 0, *, enb: bool | None = None):
        assert enb is None or self._radio.model == "B210", "UHD would only log that there is no such loop"
        self._correct(self._radio.rx, "iq", correction, enb)

    def set_tx_dc_offset(self, offset: complex, chan: int = 0):
        self._correct(self._radio.tx, "dc", offset, None)

    def set_tx_iq_balance(self, correction: complex, chan: int = 0):
        self._correct(self._radio.tx, "iq", correction, None)

    def _correct(self, side, name, value, enabled):
        if self._radio.model in ("N310", "X410"):
            raise RuntimeError("RuntimeError: NotImplementedError: this correction is not supported on this radio")
        if enabled is not None:
            setattr(side, f"auto_{name}", enabled)
        elif self._radio.model == "B210":
            raise RuntimeError("NotImplementedError: a manual correction is not supported on this radio")
        else:
            setattr(side, name, complex(value))

    def get_clock_sources(self, arg0: int):
        return ["internal", "external"]

    get_time_sources = get_clock_sources

    def set_clock_source(self, source: str, mboard: int = ALL):
        self._radio.clock_source = source

    def set_time_source(self, source: str, mboard: int = ALL):
        self._radio.time_source = source

    def get_clock_source(self, arg0: int):
        return self._radio.clock_source

    def get_time_source(self, arg0: int):
        return self._radio.time_source

    def get_mboard_sensor_names(self, mboard: int = 0):
        return ["ref_locked"]

    def get_mboard_sensor(self, name: str, mboard: int = 0):
        assert name == "ref_locked"
        return SensorValue(self._radio.has_reference)

    def get_time_now(self, mboard: int = 0):
        self._radio.lab.wait(0.7e-3)
        return self._radio.time_at(self._radio.lab.now)

    def get_time_last_pps(self, mboard: int = 0):
        radio = self._radio
        if radio.time_source != "external" or radio.pps_at_s is None:
            return TimeSpec(0.0)
        return radio.time_at(math.floor(radio.lab.now - Fraction(radio.pps_at_s)) + Fraction(radio.pps_at_s))


CLASSES = {
    "usrp": {kind.__name__: kind for kind in (MultiUSRP, RXStreamer, TXStreamer, StreamArgs, SubdevSpec)},
    "types": {
        name: kind
        for name, kind in vars(fake_types).items()
        if isinstance(kind, type)
        and kind.__module__ == fake_types.__name__
        and name not in ("Struct", "ReadOnly", "StreamArgs", "SubdevSpec")
    },
}
"""By the part of `uhd` that holds each."""


def module(lab):
    usrp = SimpleNamespace(**CLASSES["usrp"] | {"MultiUSRP": functools.partial(MultiUSRP, lab)})
    return SimpleNamespace(__version__="fake", usrp=usrp, types=SimpleNamespace(**CLASSES["types"]))
