"""What a driver implements. A USRP, an AWG with a scope and the simulator are each a `Transceiver`.

A driver is a mapping from role (`"radio"`, `"bias"`, `"ac"`) to a device class, published in the `hwloop.drivers`
entry-point group under the name that bench files use. Devices raise `RunError` when they fail.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from pydantic import Field

from hwloop.arrays import Array
from hwloop.section import Section

if TYPE_CHECKING:
    from hwloop.bench.config import Bench
    from hwloop.channel.link import Link

ReadBack = dict[str, Any]
"""Settings as the device reports them, under the names of its config's keys. They are stored as JSON."""


class DeviceConfig(Section):
    """The base of a device's table. Each driver brings a subclass with its own keys."""

    address_keys: ClassVar[tuple[str, ...]] = ()
    """The keys, dotted if nested, that say where the hardware is. They may differ when a run is resumed."""
    fixed_keys: ClassVar[tuple[str, ...]] = ()
    """Other keys that cannot change while the device is open, so that no sweep takes them."""
    wiring_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that the limits rest on. An override may state one that the file leaves out, but not change it."""
    output_keys: ClassVar[tuple[str, ...]] = ()
    """With the address, the keys that say which output is meant. `hwloop off` does without any other that is wrong."""
    stand_ins: ClassVar[dict[str, object]] = {}
    """For `hwloop off`: a valid value for each required key that switching off does not use."""
    output_part: ClassVar[str] = ""
    """For a radio: its inner table that is an `[ac]` source's, and is all that has to be switched off."""
    keeps_sending: ClassVar[bool] = True
    """Whether its output can outlive the process, as a supply's or a looping AWG's does."""
    by_hand: ClassVar[bool] = False
    """Whether only a person can change its output."""

    driver: str

    @classmethod
    def for_switching_off(cls, table: dict[str, Any]) -> dict[str, Any]:
        """A table that may have mistakes, without the parts in which they do not matter to `hwloop off`."""
        return table

    def addresses(self) -> list[str]:
        """A name for each piece of hardware, the same however its address is spelt. One run at a time holds each."""
        return [str(value).lower() for key in self.address_keys if (value := attrgetter(key)(self)) is not None]

    def software(self) -> str:
        """The library that the driver needs, and its version. Raises a `HwloopError` that says what to install."""
        return ""


class RadioConfig(DeviceConfig):
    wiring_keys: ClassVar[tuple[str, ...]] = ("full_scale_vpp",)
    sets_drive: ClassVar[bool] = False
    """Whether the driver itself makes full scale `drive.vpp`. If not, the bench scales against `full_scale_vpp`."""
    keeps_sending: ClassVar[bool] = False
    """If true, closing the device must stop its output."""

    tx_gain_db: float = 0.0
    rx_gain_db: float = 0.0
    full_scale_vpp: float | None = Field(None, gt=0)
    """What full-scale samples put on the LED's input at a gain of 0 dB."""

    @property
    def longest_burst(self) -> int | None:
        """In samples, if it is known before the device is opened. This and the next serve only a run's estimate."""
        return None

    @property
    def seconds_per_burst(self) -> float:
        """About how long each burst takes beyond its own length."""
        return 0.0


class BiasConfig(DeviceConfig):
    stand_ins: ClassVar[dict[str, object]] = {"current_a": 1.0, "compliance_v": 1.0}

    current_a: float = Field(ge=0)
    compliance_v: float = Field(gt=0)
    ramp_a_per_s: float = Field(0.2, ge=0.001, le=10)
    tolerance_percent: float = Field(5.0, ge=0, le=50)
    tolerance_a: float = Field(0.002, ge=0, le=0.1)
    """A run stops when the measured current is further from the setting than both tolerances."""

    @property
    def least_current_a(self) -> float:
        """The least that the source can be set to. Ramps start and end there."""
        return 0.0

    def setting_error_a(self, current_a: float) -> float:
        """How far the true current may be from that setting. The limits allow for it."""
        return 0.0

    def reading_error_a(self, current_a: float) -> float:
        """How far a reading may be from that true current."""
        return 0.0


class Clock:
    """Waiting. A bench with no hardware only counts the seconds."""

    def __init__(self, simulated: bool) -> None:
        self._simulated, self._skipped = simulated, 0.0

    def sleep(self, seconds: float) -> None:
        if self._simulated:
            self._skipped += seconds
        else:
            time.sleep(seconds)

    def now(self) -> float:
        """Seconds from an arbitrary start."""
        return time.monotonic() + self._skipped


@dataclass
class Context:
    """What the devices of one open bench share."""

    bench: "Bench"
    """The config in force: the current point of a sweep."""
    clock: Clock
    bias_a: float = 0.0
    """The current that the bias source, real or not, was last told to give."""
    any_band: bool = False
    """Whether the burst may fill the whole band, as the user's own samples may, and not just the waveform's."""
    shared: dict[str, Any] = field(default_factory=dict)
    """For devices of one driver to find each other."""
    require_open: Callable[[], None] = lambda: None
    """Raises `RunError` if the bench has been switched off. A drive that is slow to set up asks before it comes on."""


class BurstKey(NamedTuple):
    """Names one burst, so that a simulator can repeat its noise. Hardware ignores it."""

    seed: int
    point: int = 0
    burst: int = 0
    attempt: int = 0


@dataclass(frozen=True)
class Reception:
    samples: Array
    """Complex64, where 1 is full scale; a real signal has Q = 0. Long enough to hold the burst after any latency."""
    faults: tuple[str, ...] = ()
    """Any of `late`, `overflow`, `underflow`, `lost-packet` and `timeout`. With one, the samples are suspect."""


class BiasReading(NamedTuple):
    """NaN stands for what the source cannot measure."""

    current_a: float
    voltage_v: float
    in_compliance: bool = False
    """Whether the source says that its voltage limit is holding the current back."""


class Device(Protocol):
    Config: ClassVar[type[DeviceConfig]]
    simulated: ClassVar[bool]

    def __init__(self, config: Any, context: Context) -> None:
        """Change no output. It may connect now, or when it is first used."""

    @property
    def identity(self) -> str:
        """Maker, model and serial number, as the device gives them."""

    def close(self) -> None:
        """Disconnect. A transceiver first stops whatever it is sending."""


class Transceiver(Device, Protocol):
    max_samples: int
    """The longest burst that it can play."""

    @property
    def link(self) -> "Link | None":
        """The model that a simulator runs. Hardware has none."""

    def configure(self, bench: "Bench") -> ReadBack:
        """Apply `bench.radio` and the waveform's rate, touching only what changed.

        The result includes `tx_rate_hz` and `rx_rate_hz`. The receive rate need not be the waveform's.
        """

    def exchange(self, samples: Array, key: BurstKey) -> Reception:
        """Play complex64 `samples` within full scale while recording. Nothing is sent after it returns or raises."""


class BiasSource(Device, Protocol):
    """The bench does the ramping and holds the limits; a driver only obeys.

    A source that is found on is ramped down to the bench's current before `configure`. If it has a method
    `flowing_current`, that is then asked for the measured current, or NaN.
    """

    def configure(self, config: Any) -> ReadBack:
        """Select current mode and set the compliance voltage, without stepping an output that is on."""

    def output_current(self) -> float | None:
        """The set current if the output is on, else None."""

    def set_current(self, current_a: float) -> None:
        """One step of a ramp. A step down should not fail for want of a reply, so that a silent source ramps down."""

    def set_output(self, on: bool) -> None: ...

    def measure(self) -> BiasReading: ...


class AcSource(Device, Protocol):
    def play_tone(self, frequency_hz: float, vpp: float) -> ReadBack:
        """Put out a sine with no offset, of `vpp` at the LED's input."""

    def stop(self) -> None: ...


Driver = Mapping[str, type[Device]]
