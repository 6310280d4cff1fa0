"""A source meter, a bench supply or an LED driver as the LED's bias."""

import logging
import math
from contextlib import suppress
from typing import ClassVar, Self

from pydantic import model_validator

from hwloop.bench.devices import BiasConfig, BiasReading, Context, DeviceConfig, ReadBack
from hwloop.errors import RunError
from hwloop.section import KeyProblem
from hwloop_drivers.visa.commands import BiasCommands
from hwloop_drivers.visa.config import VisaConfig
from hwloop_drivers.visa.scpi import Scpi
from hwloop_drivers.visa.tables import BIAS_SOURCES, Table

log = logging.getLogger("hwloop")

_SETTING_RESOLUTION_A = 0.002


class ScpiBiasConfig(VisaConfig, BiasConfig):
    tables: ClassVar[dict[str, Table]] = BIAS_SOURCES
    stand_ins: ClassVar[dict[str, object]] = BiasConfig.stand_ins
    off_commands: ClassVar[tuple[str, ...]] = (
        *VisaConfig.off_commands,
        "set_current",
        "get_current",
        "least_current_a",
    )

    commands: BiasCommands | None = None

    @property
    def table(self) -> BiasCommands:
        return self.commands or BiasCommands.model_validate(self.tables[self.driver])

    @property
    def least_current_a(self) -> float:
        by_channel = self.table.least_current_a or [0.0]
        return by_channel[min(self.channel, len(by_channel)) - 1]

    def setting_error_a(self, current_a: float) -> float:
        percent, amps = self.table.setting_error or (0.0, 0.0)
        return current_a * percent / 100 + amps

    def reading_error_a(self, current_a: float) -> float:
        percent, amps = self.table.reading_error or (0.0, 0.0)
        return current_a * percent / 100 + amps

    @model_validator(mode="after")
    def _check_current(self) -> Self:
        if self.current_a < self.least_current_a:
            allowed = f"must be at least {self.least_current_a:g}, the least that this supply can be set to"
            raise KeyProblem("current_a", self.current_a, allowed)
        return self


class ScpiBias:
    """No reply decides what is safe to send. A mode changes only after "off", and "on" follows a full set-up."""

    Config: ClassVar[type[DeviceConfig]] = ScpiBiasConfig
    simulated: ClassVar[bool] = False

    def __init__(self, config: ScpiBiasConfig, context: Context) -> None:
        self._config = config
        self._context = context
        self._commands = config.table
        self._scpi = Scpi(config, self._commands)
        self._set_a = config.least_current_a
        """The current that the bench last asked for."""
        self._set_up_in = 0
        """The session in which all the settings were last read back."""

    @property
    def identity(self) -> str:
        return self._scpi.identity

    def configure(self, config: ScpiBiasConfig) -> ReadBack:
        scpi = self._scpi
        self._config = config
        scpi.transact(self._require_scpi)
        if not scpi.transact(self._is_sourcing_current):
            return scpi.transact(self._set_up_while_off)
        return scpi.transact(self._set_up)

    def _require_scpi(self) -> None:
        if self._commands.get_language and (language := self._scpi.text(self._commands.get_language)) != "SCPI":
            raise RunError(
                f"{self._scpi.name} is set to the command set {language}. Choose SCPI in its system settings, "
                "then switch it off and on."
            )

    def _is_sourcing_current(self) -> bool:
        return self._scpi.is_on(self._commands.get_output, twice=True) and self._in_current_mode()

    def _in_current_mode(self) -> bool:
        return not self._commands.get_mode or self._says(self._commands.get_mode, self._commands.mode_reply)

    def flowing_current(self) -> float:
        def read() -> float:
            self._set_up_measuring()
            return self._scpi.number(self._commands.measure_current)

        self._scpi.transact(self._require_scpi)
        if self._scpi.transact(self._is_sourcing_current):
            return self._scpi.transact(read)
        log.warning(f"{self._scpi.name} was on, but not as a constant-current source. It is switched off to change.")
        return math.nan

    def _set_up_measuring(self) -> None:
        self._scpi.set_modes()
        self._scpi.run(self._commands.setup)
        self._scpi.confirm_modes()

    def _set_up_while_off(self) -> ReadBack:
        commands, scpi = self._commands, self._scpi
        scpi.require_off(commands.output_off, commands.get_output)
        scpi.run(commands.set_mode)
        if (limit_a := self._context.bench.limits.max_current_a) is not None:
            scpi.run(commands.set_current_limit, value=limit_a)
            if commands.get_current_limit:
                scpi.confirm(commands.get_current_limit, "limits.max_current_a", limit_a, _SETTING_RESOLUTION_A)
        return self._set_up()

    def _set_up(self) -> ReadBack:
        """Send all that the limits rest on, and read it back. The current goes before the voltage that releases it."""
        commands, scpi, config = self._commands, self._scpi, self._config
        self._set_up_in = -1
        if not self._in_current_mode():
            raise RunError(f"{scpi.name} is not in its constant-current mode. Check its front panel.")
        self._set_up_measuring()
        scpi.run(commands.set_current, value=self._set_a)
        scpi.confirm(commands.get_current, "current_a", self._set_a, max(config.tolerance_a, _SETTING_RESOLUTION_A))
        scpi.run(commands.set_compliance, value=config.compliance_v)
        given_v = None
        if commands.get_compliance:
            tolerance_v = 0.01 + 0.005 * config.compliance_v
            given_v = scpi.confirm(commands.get_compliance, "compliance_v", config.compliance_v, tolerance_v)
        scpi.prove()
        self._set_up_in = scpi.session
        return {"compliance_v": given_v}

    def _require_on(self) -> None:
        """After a break in the conversation, the instrument may have missed anything, or have been restarted."""
        if not self._scpi.is_on(self._commands.get_output):
            raise RunError(
                f"The output of {self._scpi.name} has gone off. Check its front panel, its interlock and its "
                "protection."
            )
        if self._set_up_in != self._scpi.session:
            self._set_up()

    def output_current(self) -> float | None:
        def read() -> float | None:
            if not self._scpi.is_on(self._commands.get_output, twice=True):
                return None
            if math.isnan(current_a := self._scpi.number(self._commands.get_current, twice=True)):
                raise RunError(f"{self._scpi.name} does not say what current it is set to.")
            return current_a

        return self._scpi.transact(read)

    def set_current(self, current_a: float) -> None:
        scpi, script = self._scpi, self._commands.set_current
        current_a = round(current_a, 9)
        rising = bool(self._set_up_in) and current_a > self._set_a

        def step() -> None:
            if rising and self._set_up_in != scpi.session:
                self._require_on()
            self._set_a = current_a
            scpi.send(script, value=current_a)

        if rising:
            scpi.transact(step)
            return
        self._set_a = current_a
        if not scpi.silent:
            with suppress(RunError):
                scpi.transact(step)
                return
        scpi.send_unheard(script, value=current_a)

    def set_output(self, on: bool) -> None:
        def switch_on() -> None:
            self._set_up_while_off()
            self._scpi.run(self._commands.output_on)

        if on:
            self._scpi.transact(switch_on)
        else:
            self._scpi.switch_off(self._commands.output_off, self._commands.get_output)

    def measure(self) -> BiasReading:
        return self._scpi.transact(self._measure)

    def _measure(self) -> BiasReading:
        commands, scpi = self._commands, self._scpi
        # With the output off, some source meters refuse to measure and others switch it on to do so.
        self._require_on()
        current_a = scpi.number(commands.measure_current)
        voltage_v = scpi.number(commands.measure_voltage)
        tripped = bool(commands.get_tripped) and self._says(commands.get_tripped, commands.tripped_reply)
        scpi.check()
        if commands.measure_current and math.isnan(current_a) and not tripped:
            raise RunError(f"{scpi.name} has no reading of the current. Set its measuring range to automatic.")
        return BiasReading(current_a, voltage_v, tripped)

    def _says(self, query: tuple[str, ...], word: str) -> bool:
        return self._scpi.text(query, twice=True).upper().lstrip("+").startswith(word.upper())

    def close(self) -> None:
        self._scpi.close()
