"""The `[waveform]` table: everything that both ends must agree on."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hwloop.arrays import Array
from hwloop.phy.constellation import BITS_BY_NAME, bits_per_symbol, qam, unit_power
from hwloop.section import KeyProblem, Section

MAX_PAYLOAD_SAMPLES = 2**22
"""A frame is processed whole, so this bounds the receiver's memory."""

Pair = Annotated[tuple[float, float], Field(strict=False)]


class Waveform(Section):
    kind: Literal["multicarrier", "single-carrier", "wifi-legacy"] = "multicarrier"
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
        return {"multicarrier": self.subcarriers, "single-carrier": 1, "wifi-legacy": 48}[self.kind]

    @property
    def symbols(self) -> int:
        """Payload symbols in one frame."""
        return self.symbols_per_frame or {"multicarrier": 48, "single-carrier": 3072, "wifi-legacy": 1}[self.kind]

    @property
    def prefix(self) -> int:
        """Samples in a multicarrier symbol's prefix."""
        if self.prefix_samples is not None:
            return self.prefix_samples
        return max(4, min(self.subcarriers // 4, 16), self.subcarriers // 8) * self.oversampling

    @property
    def occupied_hz(self) -> float:
        return self.bandwidth_hz * (1 + self.rolloff if self.kind == "single-carrier" else self.alpha)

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
        family = "OFDM" if self.alpha == 1 else f"SEFDM (alpha {self.alpha:g})"
        names = {"multicarrier": f"{family}, {self.subcarriers} subcarriers", "wifi-legacy": "802.11a/g"}
        carrier = f" on a {self.if_hz / 1e6:g} MHz IF" if self.is_real else ""
        return f"{names.get(self.kind, 'single carrier')}, {self.modulation}, {self.bandwidth_hz / 1e6:g} MHz{carrier}"

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        """Spell out the defaults that depend on other keys, so that a stored bench has them. They stay unset."""
        self.__dict__["symbols_per_frame"] = self.symbols
        if self.kind == "multicarrier":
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
        if self.kind != "multicarrier" and self.alpha != 1:
            raise KeyProblem("alpha", self.alpha, f"must be 1 for {self.kind}")
        if self.kind == "wifi-legacy" and self.subcarriers != 64:
            raise KeyProblem("subcarriers", self.subcarriers, "must be 64 for wifi-legacy")
        if self.kind == "single-carrier" and self.oversampling < 2:
            raise KeyProblem("oversampling", self.oversampling, "must be from 2 to 32 for single-carrier")
        useful = self.subcarriers * self.oversampling
        if self.prefix > useful:
            raise KeyProblem("prefix_samples", self.prefix, f"must be from 0 to {useful}, the length of a symbol")
        most = MAX_PAYLOAD_SAMPLES // (self.oversampling if self.kind == "single-carrier" else useful + self.prefix)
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


def waveform_differences(ours: Waveform, theirs: Waveform) -> str:
    """What keeps one receiver from serving both, as `waveform.alpha is 0.8, not 0.6`; empty if nothing does."""
    keys = ["kind", "subcarriers", "alpha", "bandwidth_hz", "oversampling", "if_hz", "prefix_samples"]
    if ours.kind == theirs.kind == "single-carrier":
        keys.append("rolloff")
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
