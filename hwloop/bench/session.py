"""Opening a bench, bringing it to a setting, and leaving it safe."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import cast

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.bias import BiasControl
from hwloop.bench.config import Bench
from hwloop.bench.devices import (
    AcSource,
    BiasReading,
    BiasSource,
    BurstKey,
    Clock,
    Context,
    Device,
    DeviceConfig,
    ReadBack,
    Reception,
    Transceiver,
)
from hwloop.bench.locks import holding
from hwloop.bench.registry import device_class
from hwloop.bench.safety import check_limits, check_same_rig
from hwloop.bench.signals import interruptible, uninterrupted
from hwloop.channel.link import Link
from hwloop.errors import InputError, RunError

_RATE_TOLERANCE = 1e-6


class Devices:
    """The connections to a bench's devices, made one by one and given up together."""

    def __init__(self, bench: Bench) -> None:
        roles = ("bias", "ac", "radio")
        self.configs: dict[str, DeviceConfig] = {role: config for role in roles if (config := getattr(bench, role))}
        self._classes = {role: device_class(role, config.driver) for role, config in self.configs.items()}
        self.context = Context(bench, Clock(all(kind.simulated for kind in self._classes.values())))
        self.open: dict[str, Device] = {}
        self.bias: BiasControl | None = None
        self._tried: set[str] = set()

    @property
    def lasting(self) -> list[str]:
        """The roles whose outputs an earlier run may have left on."""
        return [role for role, config in self.configs.items() if getattr(config, "keeps_sending", True)]

    def connect(self, role: str) -> Device:
        # An interrupt must not leave a device that may be on half connected, where nothing would switch it off.
        with uninterrupted() if role in self.lasting else nullcontext():
            self._tried.add(role)
            device = self.open[role] = self._classes[role](self.configs[role], self.context)
            if role == "bias" and (config := self.context.bench.bias) is not None:
                self.bias = BiasControl(cast("BiasSource", device), config, self.context)
        return device

    def connect_all(self) -> None:
        for role in self.configs:
            self.connect(role)

    def shut_down(self) -> dict[str, Exception]:
        """The drive first, then the bias. Returns, by role, why an output may still be on."""
        failures: dict[str, Exception] = {}
        # Set-up may have ended before it reached a device that an earlier run left on.
        for role in self.lasting:
            try:
                if role not in self._tried:
                    self.connect(role)
            except Exception as error:
                failures[role] = error
        # A radio that is silent between bursts can wait: releasing a USRP that has died takes UHD many seconds.
        for role in ("radio", "ac", "bias") if "radio" in self.lasting else ("ac", "bias", "radio"):
            if (device := self.open.pop(role, None)) is None:
                continue
            steps: list[Callable[[], None]] = [device.close]
            if role == "ac":
                steps.insert(0, cast("AcSource", device).stop)
            elif role == "bias" and self.bias is not None:
                steps.insert(0, self.bias.switch_off)
            for step in steps:
                try:
                    step()
                except Exception as error:
                    failures.setdefault(role, error)
        return failures


class Rig:
    """An open bench. Callers cannot tell its real devices from its simulated ones."""

    def __init__(self, devices: Devices) -> None:
        self._context, self._devices, self._bias = devices.context, dict(devices.open), devices.bias
        self._tone_vpp, self._applied = 0.0, False
        self.radio = cast("Transceiver", self._devices["radio"])
        self.bias = cast("BiasSource | None", self._devices.get("bias"))
        self.ac = cast("AcSource | None", self._devices.get("ac"))
        self.clock = self._context.clock
        self.read_back: dict[str, ReadBack] = {}
        """By role: each device's identity, and the settings that it reports."""

    @property
    def bench(self) -> Bench:
        return self._context.bench

    @property
    def link(self) -> Link | None:
        """The simulated link at its present bias. Hardware has none."""
        return self.radio.link

    @property
    def rx_rate_hz(self) -> float:
        return float(self.read_back["radio"]["rx_rate_hz"])

    def apply(self, bench: Bench) -> None:
        """Bring the devices to another setting of the same bench. Nothing drives the LED while its bias moves."""
        check_limits(bench)
        check_same_rig(self.bench, bench)
        self._applied = False
        if self.ac is not None:
            self.ac.stop()
        self._context.bench = bench
        self.read_back = {role: {"identity": device.identity} for role, device in self._devices.items()}
        self.read_back["radio"] |= self.radio.configure(bench)
        self._check_radio()
        if self._bias is not None and bench.bias is not None:
            self.read_back["bias"] |= self._bias.apply(bench.bias)
        self._applied = True

    def _check_radio(self) -> None:
        """A radio rounds its rate and its gain without an error."""
        bench = self.bench
        asked, given = bench.waveform.sample_rate_hz, self.read_back["radio"]["tx_rate_hz"]
        if abs(given / asked - 1) > _RATE_TOLERANCE:
            raise InputError(
                f"waveform.bandwidth_hz = {bench.waveform.bandwidth_hz:g} at waveform.oversampling = "
                f"{bench.waveform.oversampling} needs {asked:.9g} samples/s, but the radio gives {given:.9g}. "
                f"Use a bandwidth of {given / bench.waveform.oversampling:.9g}, or another oversampling."
            )
        most_db, gain_db = bench.limits.max_tx_gain_db, self.read_back["radio"].get("tx_gain_db")
        if most_db is not None and isinstance(gain_db, int | float) and gain_db > most_db + 1e-6:
            raise InputError(
                f"The radio rounded radio.tx_gain_db to {gain_db:g}, which is above limits.max_tx_gain_db, "
                f"{most_db:g}. Ask for less."
            )

    def _require_applied(self) -> None:
        """A setting that failed half-way can leave a new drive on an old bias, which no limit was checked for."""
        if not self._applied:
            raise RunError("The bench's last setting was not applied in full, so nothing is sent. Apply one first.")

    def exchange(self, samples: Array, key: BurstKey) -> tuple[Reception, BiasReading]:
        """Play `samples`, `(count,)` with I and Q within 1, while recording; then `measure_bias`."""
        self._require_applied()
        samples, radio, drive = np.ascontiguousarray(samples, np.complex64), self.bench.radio, self.bench.drive
        rails = samples.view(np.float32)
        headroom = 1 - self._tone_vpp / drive.vpp if drive is not None else 1
        if not (len(rails) and max(rails.max(), -rails.min()) <= headroom):
            raise InputError(
                f"Samples to send must be finite, with I and Q from {-headroom:g} to {headroom:g}: the limits rest "
                "on that."
            )
        if drive is not None and radio is not None and radio.full_scale_vpp is not None:
            samples = (samples.real * (drive.vpp / radio.full_scale_vpp)).astype(np.complex64)
        return self.radio.exchange(samples, key), self.measure_bias()

    def measure_bias(self) -> BiasReading:
        """Raises `RunError` if the source is in compliance, or its current has left the setting."""
        return BiasReading(math.nan, math.nan) if self._bias is None else self._bias.measure()

    @contextmanager
    def tone(self, frequency_hz: float, vpp: float) -> Iterator[ReadBack]:
        """A sine from the AC source, for as long as the block lasts. It and any samples share `drive.vpp`."""
        self._require_applied()
        if self.ac is None or self.bench.drive is None:
            raise InputError(f"The bench {self.bench.origin} has no [ac] table, so it cannot play a tone.")
        if not 0 < vpp <= self.bench.drive.vpp:
            raise InputError(f"A tone of {vpp:g} Vpp must be above 0 and at most drive.vpp, {self.bench.drive.vpp:g}.")
        self._tone_vpp = vpp
        try:
            yield self.ac.play_tone(frequency_hz, vpp)
        finally:
            self.ac.stop()
            self._tone_vpp = 0.0


def is_simulated(bench: Bench) -> bool:
    """Whether the samples would come from a model."""
    return bench.radio is not None and device_class("radio", bench.radio.driver).simulated


def require_radio(bench: Bench) -> None:
    if bench.radio is None:
        raise InputError(f"The bench {bench.origin} has no [radio] table, so it serves only `hwloop import`.")


@contextmanager
def guarded_devices(bench: Bench) -> Iterator[Devices]:
    """Lock the bench's devices, for the block to connect. However it ends, every output is switched off."""
    devices = Devices(bench)
    failures: dict[str, Exception] = {}

    def shut_down() -> None:
        with uninterrupted():
            failures.update(devices.shut_down())

    with interruptible(), holding(devices.configs.values()):
        try:
            try:
                yield devices
            finally:
                try:
                    shut_down()
                finally:
                    # A run's one interrupt may land just before the shield is up.
                    shut_down()
        except BaseException as error:
            if failures:
                error.add_note(_still_on(failures))
            raise
    if failures:
        raise RunError(_still_on(failures))


def _still_on(failures: Mapping[str, Exception]) -> str:
    causes = " ".join(f"The [{role}] output may still be on: {error}" for role, error in failures.items())
    return f"{causes} Switch it off by hand, or run `hwloop off` once it answers."


@contextmanager
def open_bench(bench: Bench) -> Iterator[Rig]:
    """Connect the devices and apply `bench`. However the block ends, the drive stops and then the bias ramps off."""
    require_radio(bench)
    check_limits(bench)
    with guarded_devices(bench) as devices:
        devices.connect_all()
        rig = Rig(devices)
        rig.apply(bench)
        yield rig
