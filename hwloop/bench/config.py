"""A bench: the validated contents of one TOML file."""

from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import Field, PrivateAttr, SerializeAsAny, model_validator

from hwloop.bench.devices import BiasConfig, DeviceConfig, RadioConfig
from hwloop.bench.keys import flatten
from hwloop.channel.config import REPLACES, Channel
from hwloop.phy.identity import MAX_FRAMES, MAX_SEED
from hwloop.phy.sync import SyncOptions
from hwloop.phy.waveform import Waveform
from hwloop.section import KeyProblem, Section
from hwloop.tables import Row, Tabular

DEFAULT_FRAMES = 100
MAX_BURST_SAMPLES = 2**25
ROLES = ("radio", "bias", "ac")


class Drive(Section):
    vpp: float = Field(gt=0)
    amps_per_volt: float = Field(gt=0)

    @property
    def peak_a(self) -> float:
        """The current that a full-scale sample adds to the bias."""
        return self.vpp / 2 * self.amps_per_volt


class Limits(Section):
    max_current_a: float | None = Field(None, gt=0)
    max_reverse_v: float = Field(0.0, ge=0)
    max_tx_gain_db: float | None = None


class Run(Section):
    frames: int | None = Field(None, ge=1, le=MAX_FRAMES)
    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    frames_per_burst: int | None = Field(None, ge=1)
    padding_s: float = Field(200e-6, ge=0, le=10)
    retries: int = Field(3, ge=0, le=100)
    warm_up_s: float | None = Field(None, ge=0, le=86400)
    settle_s: float = Field(1.0, ge=0, le=3600)


class Bench(Tabular, Section):
    """Made by `hwloop.load_bench`, which also validates each device's table with its driver's model."""

    waveform: SerializeAsAny[Waveform] = Field(default_factory=Waveform)
    sync: SyncOptions = Field(default_factory=SyncOptions)
    radio: SerializeAsAny[RadioConfig] | None = None
    bias: SerializeAsAny[BiasConfig] | None = None
    ac: SerializeAsAny[DeviceConfig] | None = None
    drive: Drive | None = None
    limits: Limits = Field(default_factory=Limits)
    channel: Channel | None = None
    run: Run = Field(default_factory=Run)
    sweep: dict[str, Any] = Field(default_factory=dict)
    notes: dict[str, Any] = Field(default_factory=dict)

    _origin: str = PrivateAttr("")
    _folder: Path = PrivateAttr(default_factory=Path)
    _files: tuple[Path, ...] = PrivateAttr(())
    """The files that it was read from, which nothing that is given this bench may write over."""

    @property
    def origin(self) -> str:
        """Where the bench was loaded from, for showing to the user."""
        return self._origin

    @property
    def devices(self) -> dict[str, DeviceConfig]:
        """The device tables that it has, by role."""
        return {role: config for role in ROLES if (config := getattr(self, role)) is not None}

    @property
    def frames(self) -> int:
        """Frames per point."""
        return self.run.frames or DEFAULT_FRAMES

    @property
    def padding(self) -> int:
        """Zeros before and after the frames of a burst."""
        return max(128 * self.waveform.oversampling, round(self.run.padding_s * self.waveform.sample_rate_hz))

    def table(self, derived: bool = True) -> dict[str, Any]:
        """Every setting, defaults included, as nested TOML values.

        Defaults that follow from other keys are left out unless `derived`, and where a sweep may change them.
        """
        table = self.model_dump(exclude_none=True, exclude=None if self.sweep else {"sweep"})
        if not derived or any(key.startswith("waveform.") for key in self.sweep):
            table["waveform"] = self.waveform.model_dump(exclude_none=True, exclude=self.waveform.derived_keys)
        return table

    def to_toml(self) -> str:
        return tomli_w.dumps(self.table())

    def rows(self) -> list[Row]:
        """Every setting, defaults included, without a twin's weights."""
        settings = flatten(self.table())
        return [{"key": key, "value": value} for key, value in settings.items() if key != "channel.twin.data"]

    def _title(self) -> str:
        return f"Bench {self.origin}"

    def _shown_rows(self) -> list[Row]:
        """The waveform in words, and the other settings that are not defaults."""
        changed = flatten(self.model_dump(exclude_defaults=True, exclude={"waveform"}))
        changed.pop("channel.twin.data", None)
        return [{"waveform": self.waveform.describe()} | changed]

    def __str__(self) -> str:
        return repr(self)

    @model_validator(mode="after")
    def _check(self) -> Self:
        waveform, channel = self.waveform, self.channel or Channel()
        if 4 * self.padding > MAX_BURST_SAMPLES:
            most = MAX_BURST_SAMPLES / 4 / waveform.sample_rate_hz
            raise KeyProblem("run.padding_s", self.run.padding_s, f"must be at most {most:g} at this sample rate")
        if abs(channel.cfo_hz) > waveform.sample_rate_hz / 2:
            allowed = f"must be within {waveform.sample_rate_hz / 2:g}, half the sample rate, of 0"
            raise KeyProblem("channel.cfo_hz", channel.cfo_hz, allowed)
        if channel.twin is not None:
            channel.twin.require_match(waveform, None if self.bias is None else self.bias.current_a)
        if channel.led is not None:
            if not waveform.is_real:
                raise KeyProblem("waveform.if_hz", waveform.if_hz, "must be above 0, since an LED takes a real signal")
            if self.bias is None or self.drive is None:
                raise KeyProblem("channel.led", {}, "needs a [bias] table and a [drive] table")
        if waveform.is_real:
            for key in REPLACES:
                if (value := getattr(channel, key.removeprefix("channel."))) is not None:
                    raise KeyProblem(key, value, "needs complex baseband (waveform.if_hz = 0)")
            if any(q for _, q in channel.taps):
                raise KeyProblem("channel.taps", channel.taps, "must have Q = 0 for a real signal on an IF")
        return self
