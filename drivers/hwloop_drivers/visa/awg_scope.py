"""An AWG that loops each burst, and a scope that records two turns of it, at unrelated sample rates."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from hwloop.arrays import Array
from hwloop.bench.config import MAX_BURST_SAMPLES, Bench
from hwloop.bench.devices import BurstKey, Context, DeviceConfig, RadioConfig, ReadBack, Reception
from hwloop.errors import InputError, RunError
from hwloop.section import KeyProblem
from hwloop_drivers.visa.generator import Generator, GeneratorConfig
from hwloop_drivers.visa.scope import Scope, ScopeConfig

_FEWEST_POINTS = 64
_TURNS = 2
"""Two turns of a loop hold one whole, wherever the recording starts."""


class AwgConfig(GeneratorConfig):
    points: int = Field(65_536, ge=_FEWEST_POINTS, le=MAX_BURST_SAMPLES)
    """The longest record to upload."""

    @model_validator(mode="after")
    def _check_upload(self) -> Self:
        if not (self.table.upload and self.table.set_record):
            raise KeyProblem("driver", self.driver, "plays only tones here, so it can serve as [ac] but not as the AWG")
        return self


class AwgScopeConfig(RadioConfig):
    address_keys: ClassVar[tuple[str, ...]] = ("awg.resource", "scope.resource")
    fixed_keys: ClassVar[tuple[str, ...]] = (
        *(f"awg.{key}" for key in ("driver", "points", *AwgConfig.fixed_keys)),
        *(f"scope.{key}" for key in ("driver", *ScopeConfig.fixed_keys)),
    )
    wiring_keys: ClassVar[tuple[str, ...]] = ("awg.load",)
    output_part: ClassVar[str] = "awg"
    sets_drive: ClassVar[bool] = True
    keeps_sending: ClassVar[bool] = True

    awg: AwgConfig
    scope: ScopeConfig
    rx_gain_db: float = Field(0.0, ge=-60, le=60)

    @model_validator(mode="after")
    def _check_gain(self) -> Self:
        if self.tx_gain_db:
            raise KeyProblem("tx_gain_db", self.tx_gain_db, "must be 0, since drive.vpp sets an AWG's level")
        return self

    @property
    def longest_burst(self) -> int:
        return self.awg.points

    @property
    def seconds_per_burst(self) -> float:
        """A guess at the upload and the read-out, which take far longer than the burst."""
        return 1.0

    def addresses(self) -> list[str]:
        return self.awg.addresses() + self.scope.addresses()

    def software(self) -> str:
        return self.awg.software()


class AwgScope:
    Config: ClassVar[type[DeviceConfig]] = AwgScopeConfig
    simulated: ClassVar[bool] = False
    link = None

    def __init__(self, config: AwgScopeConfig, context: Context) -> None:
        self._context, self.max_samples = context, config.awg.points
        self._awg = Generator(config.awg, context)
        self._scope = Scope(config.scope)
        self._settings: dict[str, tuple[Any, ...]] = {}
        self._results: dict[str, Any] = {}

    @property
    def identity(self) -> str:
        return f"{self._awg.identity} with {self._scope.identity}"

    def configure(self, bench: Bench) -> ReadBack:
        config, waveform, scope = bench.radio, bench.waveform, self._scope
        assert isinstance(config, AwgScopeConfig)
        if bench.drive is None or not waveform.is_real:
            raise InputError("An AWG with a scope needs a [drive] table, and a real signal: waveform.if_hz above 0.")
        self._awg.stop()
        rate_hz, seconds = waveform.sample_rate_hz, _TURNS * self.max_samples / waveform.sample_rate_hz
        awg: ReadBack = self._if_changed(self._try_full_scale, bench.drive.vpp, rate_hz)
        range_vpp = config.scope.range_vpp / 10 ** (config.rx_gain_db / 20)
        self._if_changed(scope.configure, range_vpp, seconds, config.scope.points)
        least_hz = 1.1 * waveform.least_rate_hz
        if scope.rate_hz < least_hz or scope.points < 0.999 * seconds * scope.rate_hz:
            raise InputError(
                f"The scope records {scope.points} points at {scope.rate_hz:g} samples/s, but this waveform needs "
                f"{seconds:g} s at {least_hz:g} samples/s or more. Raise radio.scope.points, or lower radio.awg.points."
            )
        return {
            "tx_rate_hz": awg["tx_rate_hz"],
            "rx_rate_hz": scope.rate_hz,
            "tx_gain_db": 0.0,
            "rx_gain_db": round(20 * float(np.log10(config.scope.range_vpp / scope.range_vpp)), 3),
            "awg": {"load": awg["load"], "vpp": awg["vpp"], "offset_v": awg["offset_v"]},
            "scope": {"range_vpp": scope.range_vpp, "points": scope.points},
        }

    def _if_changed(self, action: Callable[..., Any], *settings: Any) -> Any:
        name = action.__name__
        if self._settings.pop(name, None) != settings:
            self._results[name] = action(*settings)
        self._settings[name] = settings
        return self._results[name]

    def _try_full_scale(self, vpp: float, rate_hz: float) -> ReadBack:
        """With the output off, find out whether the AWG has this level, this rate and this much memory."""
        volts = np.zeros(self.max_samples)
        volts[:2] = -vpp / 2, vpp / 2
        return self._awg.load_record(volts, rate_hz)

    def exchange(self, samples: Array, key: BurstKey) -> Reception:
        bench = self._context.bench
        assert bench.drive is not None
        if len(samples) > self.max_samples:
            raise InputError(f"A burst of {len(samples)} samples is longer than radio.awg.points, {self.max_samples}.")
        rate_hz = bench.waveform.sample_rate_hz
        volts = np.pad(samples.real.astype(float), (0, max(0, _FEWEST_POINTS - len(samples)))) * bench.drive.vpp / 2
        if np.ptp(volts) == 0:
            self._scope.acquire()
        else:
            given_hz = self._awg.load_record(volts, rate_hz)["tx_rate_hz"]
            if not abs(given_hz / rate_hz - 1) < 1e-5:
                raise RunError(f"The AWG plays this burst at {given_hz:.9g} samples/s, not {rate_hz:.9g}.")
            try:
                self._awg.start()
                self._scope.acquire()
            except BaseException:
                # The first failure is the one to report. `close` tries again, and says if the output is still on.
                with suppress(RunError):
                    self._awg.stop()
                raise
            self._awg.stop()
        received, whole = self._scope.read(_TURNS * len(volts) / rate_hz)
        return Reception(received.astype(np.complex64), () if whole else ("lost-packet",))

    def close(self) -> None:
        with closing(self._scope), closing(self._awg):
            self._awg.stop()
