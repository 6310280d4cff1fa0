"""The `[waveform]` table: everything that both ends must agree on."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, ModelWrapValidatorHandler, model_validator

from hwloop.arrays import Array
from hwloop.phy.constellation import BITS_BY_NAME, bits_per_symbol, qam, unit_power
from hwloop.section import KeyProblem, Section

if TYPE_CHECKING:
    from hwloop.phy.layout import Layout

MAX_PAYLOAD_SAMPLES = 2**22
"""A frame is processed whole, so this bounds the receiver's memory."""

Pair = Annotated[tuple[float, float], Field(strict=False)]


class Waveform(Section):
    """The keys that all kinds share. Each kind is a subclass, and `Waveform(kind=...)` gives one of that class."""

    has_subcarriers: ClassVar[bool] = False
    """Whether `subcarriers`, `alpha` and `prefix_samples` shape its symbols."""
    is_pulse_shaped: ClassVar[bool] = False
    """Whether each symbol is one pulse, which `rolloff` shapes."""
    default_symbols: ClassVar[int] = 48

    kind: str = "multicarrier"
    subcarriers: int = Field(64, ge=8, le=1024)
    alpha: float = Field(1.0, ge=0.5, le=1.0)
    bandwidth_hz: float = Field(1e6, ge=1, le=1e12)
    oversampling: int = Field(2, ge=1, le=32)
    prefix_samples: int | None = Field(None, ge=0, le=32768)
    rolloff: float = Field(0.25, ge=0.1, le=1.0)
    symbols_per_frame: int | None = Field(None, ge=1)
    pilot_spacing: int = Field(12, ge=1, le=64)
    modulation: str = "qpsk"
    points: Annotated[tuple[Pair, ...], Field(strict=False)] | None = None
    if_hz: float = Field(0.0, ge=0)
    backoff_db: float = Field(12.0, ge=0, le=80)
    code_rate: float = Field(1.0, gt=0, le=1)

    def __new__(cls, /, **keys: Any) -> Any:
        with suppress(KeyProblem):  # Validation reports a wrong kind.
            return super().__new__(cls.chosen_by(keys))
        return super().__new__(cls)

    @classmethod
    def chosen_by(cls, table: object) -> type["Waveform"]:
        if cls is not Waveform or not isinstance(table, dict):
            return cls
        from hwloop.phy.kinds import kind_class  # The kinds are built on this class.

        return kind_class(table.get("kind", cls.model_fields["kind"].default))

    def build_layout(self) -> "Layout":
        """This kind's frame, with its modem. `frame_layout` calls it, and keeps the result."""
        raise NotImplementedError(f"The waveform kind {self.kind} has no build_layout method")

    def check_keys(self) -> None:
        """Raise a `KeyProblem` for values that this kind cannot take together."""

    @property
    def family(self) -> str:
        """The kind in words, for `describe`."""
        return self.kind

    @property
    def own_keys(self) -> list[str]:
        """The keys that this kind adds."""
        return [key for key in type(self).model_fields if key not in Waveform.model_fields]

    @property
    def derived_keys(self) -> set[str]:
        """The keys whose values follow from the others, and so must follow them through an override."""
        return {"symbols_per_frame", "prefix_samples"} - self.model_fields_set

    @property
    def sample_rate_hz(self) -> float:
        return self.bandwidth_hz * self.oversampling

    @property
    def is_real(self) -> bool:
        """Whether the samples are a real signal on an IF, as an LED needs."""
        return self.if_hz > 0

    @property
    def if_cycles(self) -> float:
        """The IF in cycles per sample."""
        return self.if_hz / self.sample_rate_hz

    @property
    def carriers(self) -> int:
        """Payload values in one symbol: the last axis of `rx_symbols`."""
        return self.subcarriers

    @property
    def symbols(self) -> int:
        """Payload symbols in one frame."""
        return self.symbols_per_frame or self.default_symbols

    @property
    def symbol_samples(self) -> int:
        """Samples that one more symbol adds to a frame."""
        return self.subcarriers * self.oversampling + self.prefix

    @property
    def prefix(self) -> int:
        """Samples in a multicarrier symbol's prefix."""
        if self.prefix_samples is not None:
            return self.prefix_samples
        return max(4, min(self.subcarriers // 4, 16), self.subcarriers // 8) * self.oversampling

    @property
    def occupied_hz(self) -> float:
        return self.bandwidth_hz * self.alpha

    @property
    def least_rate_hz(self) -> float:
        """The lowest sample rate that holds the whole band: twice its highest frequency."""
        return min(2 * self.if_hz + self.occupied_hz, self.sample_rate_hz)

    @property
    def rms(self) -> float:
        """The level of the samples, where 1 is full scale."""
        return float(10 ** (-self.backoff_db / 20))

    @property
    def constellation(self) -> Array:
        """The points at unit power, complex64 `(2^m,)`, indexed by label."""
        if self.points is None:
            return qam(BITS_BY_NAME[self.modulation])
        return unit_power(np.array(self.points) @ np.array([1, 1j]))

    @property
    def bits_per_symbol(self) -> int:
        return bits_per_symbol(self.constellation)

    def esn0_db(self, ebn0_db: float) -> float:
        return ebn0_db + float(10 * np.log10(self.bits_per_symbol * self.code_rate))

    def describe(self) -> str:
        """For example `SEFDM (alpha 0.8), 64 subcarriers, qpsk, 1 MHz`."""
        # A kind that is built on OFDM must not pass for it.
        family = self.family if "family" in vars(type(self)) else self.kind
        carrier = f" on a {self.if_hz / 1e6:g} MHz IF" if self.is_real else ""
        return f"{family}, {self.modulation}, {self.bandwidth_hz / 1e6:g} MHz{carrier}"

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        """Spell out the defaults that depend on other keys, so that a stored bench has them. They stay unset."""
        self.__dict__["symbols_per_frame"] = self.symbols
        if self.has_subcarriers:
            self.__dict__["prefix_samples"] = self.prefix
        return self

    @model_validator(mode="after")
    def _check_constellation(self) -> Self:
        if self.points is None:
            if self.modulation not in BITS_BY_NAME:
                allowed = f"must be {', '.join(BITS_BY_NAME)}, a mapper's file, or table with waveform.points"
                raise KeyProblem("modulation", self.modulation, allowed)
        elif self.modulation in BITS_BY_NAME:
            raise KeyProblem("modulation", self.modulation, "must be table when waveform.points is given")
        elif len(self.points) not in [2**bits for bits in range(1, 9)] or len(set(self.points)) < len(self.points):
            raise KeyProblem("points", self.points, "must be 2, 4, 8, ... or 256 different [I, Q] pairs")
        return self

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if not self.has_subcarriers and self.alpha != 1:
            raise KeyProblem("alpha", self.alpha, f"must be 1 for {self.kind}")
        self.check_keys()
        useful = self.subcarriers * self.oversampling
        if self.prefix > useful:
            raise KeyProblem("prefix_samples", self.prefix, f"must be from 0 to {useful}, the length of a symbol")
        most = MAX_PAYLOAD_SAMPLES // self.symbol_samples
        if self.symbols > most:
            allowed = f"must be from 1 to {most}, since a frame holds at most {MAX_PAYLOAD_SAMPLES} payload samples"
            raise KeyProblem("symbols_per_frame", self.symbols, allowed)
        return self

    @model_validator(mode="after")
    def _check_band(self) -> Self:
        low, high = self.occupied_hz / 2, (self.sample_rate_hz - self.occupied_hz) / 2
        # A band that ends exactly at a limit must not be refused for its rounding.
        slack = 1e-9 * self.bandwidth_hz
        if self.is_real and low > high + slack:
            least = int(np.ceil(2 * self.occupied_hz / self.bandwidth_hz))
            raise KeyProblem("oversampling", self.oversampling, f"must be at least {least} for a real signal on an IF")
        if self.is_real and not low - slack <= self.if_hz <= high + slack:
            allowed = (
                f"must be from {low:g} to {high:g}, so that the band lies between 0 Hz and half the sample rate "
                "(waveform.bandwidth_hz times waveform.oversampling), or 0 for complex baseband"
            )
            raise KeyProblem("if_hz", self.if_hz, allowed)
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _validate_as_its_kind(cls, table: Any, validate: ModelWrapValidatorHandler["Waveform"]) -> "Waveform":
        kind = cls.chosen_by(table)
        return validate(table) if kind is cls else kind.model_validate(table)


def waveform_differences(ours: Waveform, theirs: Waveform) -> str:
    """What keeps one receiver from serving both, as `waveform.alpha is 0.8, not 0.6`; empty if nothing does."""
    keys = ["kind", "subcarriers", "alpha", "bandwidth_hz", "oversampling", "if_hz", "prefix_samples"]
    if ours.kind == theirs.kind:
        keys += ["rolloff", *ours.own_keys] if ours.is_pulse_shaped else ours.own_keys
    found = []
    for key in keys:
        name = {"subcarriers": "carriers", "prefix_samples": "prefix"}.get(key, key)
        if getattr(ours, name) != getattr(theirs, name):
            found.append(f"waveform.{key} is {getattr(ours, name)}, not {getattr(theirs, name)}")
    points, others = ours.constellation, theirs.constellation
    if len(points) != len(others) or np.abs(points - others).max() > 1e-5:
        other = "another table" if ours.modulation == theirs.modulation else theirs.modulation
        found.append(f"waveform.modulation is {ours.modulation}, not {other}")
    return "; ".join(found)
