"""The `[channel]` table: what lies between a simulated transmitter and its receiver."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hwloop.channel.budget import Budget
from hwloop.channel.fading import Fading
from hwloop.channel.impairments import branch_gains, image_gains
from hwloop.channel.optics import Led, Optics, Photodiode
from hwloop.channel.twin import Twin
from hwloop.phy.waveform import Pair
from hwloop.section import KeyProblem, Section

_BRANCH_KEYS = ("amplitude_ratio", "phase_error_deg")

REPLACES = {
    f"channel.{end}_{key}": [f"channel.{end}_{other}" for other in others]
    for end in ("tx", "rx")
    for key, others in [("irr_db", _BRANCH_KEYS), *((key, ["irr_db"]) for key in _BRANCH_KEYS)]
}
"""An end's imbalance has two forms. Overriding a key of one form unsets these keys of the other."""


class Amplifier(Section):
    saturation_dbfs: float = Field(0.0, ge=-60, le=60)
    smoothness: float = Field(2.0, ge=0.5, le=4)
    am_pm_deg: float = Field(0.0, ge=-90, le=90)


class Channel(Section):
    ebn0_db: float | None = Field(None, ge=-60, le=200)
    ebn0_at: Literal["receiver", "mapper"] = "receiver"
    gain_db: float = Field(0.0, ge=-200, le=100)
    phase_deg: float = 0.0
    taps: Annotated[tuple[Pair, ...], Field(strict=False)] = ((1.0, 0.0),)
    delay_samples: float = Field(0.0, ge=0, le=64)
    cfo_hz: float = 0.0
    clock_ppm: float = Field(0.0, ge=-1000, le=1000)
    linewidth_hz: float = Field(0.0, ge=0)
    tx_irr_db: float | None = Field(None, gt=0, le=200)
    tx_image_deg: float = 60.0
    tx_amplitude_ratio: float | None = Field(None, ge=0.1, le=10)
    tx_phase_error_deg: float | None = Field(None, ge=-80, le=80)
    tx_sign: Literal["physical", "printed"] = "physical"
    rx_irr_db: float | None = Field(None, gt=0, le=200)
    rx_image_deg: float = 60.0
    rx_amplitude_ratio: float | None = Field(None, ge=0.1, le=10)
    rx_phase_error_deg: float | None = Field(None, ge=-80, le=80)
    dc_dbfs: float | None = Field(None, ge=-200, le=0)
    amplifier: Amplifier | None = None
    fading: Fading | None = None
    led: Led | None = None
    optics: Optics | None = None
    photodiode: Photodiode | None = None
    budget: Budget | None = None
    twin: Twin | None = None

    @property
    def tx_gains(self) -> tuple[complex, complex] | None:
        """The modulator's `G1` and `G2`, or None if it is balanced."""
        printed = self.tx_sign == "printed"
        if self.tx_irr_db is not None:
            return image_gains(self.tx_irr_db, self.tx_image_deg, printed=printed)
        if self.tx_amplitude_ratio is None and self.tx_phase_error_deg is None:
            return None
        return branch_gains(self.tx_amplitude_ratio or 1.0, self.tx_phase_error_deg or 0.0, printed=printed)

    @property
    def rx_gains(self) -> tuple[complex, complex] | None:
        """The demodulator's `K1` and `K2`, or None if it is balanced."""
        if self.rx_irr_db is not None:
            return image_gains(self.rx_irr_db, self.rx_image_deg)
        if self.rx_amplitude_ratio is None and self.rx_phase_error_deg is None:
            return None
        direct, image = branch_gains(self.rx_amplitude_ratio or 1.0, self.rx_phase_error_deg or 0.0)
        return direct.conjugate(), image

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.taps) > 1024 or not any(map(any, self.taps)):
            raise KeyProblem("taps", self.taps, "must be from 1 to 1024 [I, Q] pairs, not all zero")
        for part in ("optics", "photodiode"):
            if self.led is None and (table := getattr(self, part)) is not None:
                raise KeyProblem(part, table.model_dump(exclude_unset=True), "needs a [channel.led] table")
        if self.led is not None and self.budget is not None:
            raise KeyProblem("budget", self.budget.model_dump(exclude_unset=True), "is for radio, and not for an LED")
        for end in ("tx", "rx"):
            for key in (f"{end}_{name}" for name in _BRANCH_KEYS):
                if (value := getattr(self, key)) is not None and getattr(self, f"{end}_irr_db") is not None:
                    raise KeyProblem(key, value, f"cannot go with channel.{end}_irr_db, which says the same; keep one")
        return self
