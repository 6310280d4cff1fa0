"""Ramping an LED's bias, watching it, and taking it away, with any source."""

import math
from contextlib import suppress

import numpy as np

from hwloop.bench.devices import BiasConfig, BiasReading, BiasSource, Context, ReadBack
from hwloop.bench.signals import console_closed
from hwloop.errors import RunError

_STEP_S = 0.02
_FEWEST_STEPS = 5
_LONGEST_SHUTDOWN_S = 5.0
_SLOW_SHUTDOWN_S = 10.0
"""A source that is slow to answer takes fewer, larger steps down, so as to be off by then."""
_HURRIED_SHUTDOWN_S = 2.0
"""The same once Windows has begun to end the process."""
_SETTLING_S, _SETTLING_TRIES = 0.2, 5
_NEAR_COMPLIANCE = 0.99


class _Departure(RunError):
    """The source answered, and its answer is not the setting."""


class BiasControl:
    def __init__(self, source: BiasSource, config: BiasConfig, context: Context) -> None:
        self._source, self._config, self._context = source, config, context
        self._switched_on = False

    def apply(self, config: BiasConfig) -> ReadBack:
        """Set the compliance, ramp from wherever the source is, and see that the current flows."""
        previous, self._config = self._config, config
        if self._switched_on and config.compliance_v < previous.compliance_v:
            # A lower voltage would cut the old current at a stroke.
            present_a = self._keep_on()
            self._ramp(present_a, min(present_a, config.current_a), config.ramp_a_per_s)
        read_back = self._source.configure(config)
        self._ramp(self._keep_on(), config.current_a, config.ramp_a_per_s)
        return read_back | {"current_a": self._confirm()}

    def _keep_on(self) -> float:
        """The set current. The output is switched on, at 0 A, only the first time."""
        present_a = self._source.output_current()
        if present_a is None:
            if self._switched_on:
                raise RunError(
                    f"The output of the bias source ({self._source.identity}) has gone off, and is left off. Check "
                    "its front panel, its interlock and its protection."
                )
            self._set(0.0)
            self._source.set_output(True)
        self._switched_on = True
        return present_a or 0.0

    def _confirm(self) -> float:
        """The set current as the source reports it, once that current is seen to flow."""
        config, set_a = self._config, self._source.output_current()
        if set_a is None or self._departs(set_a):
            state = "off" if set_a is None else f"set to {set_a:g} A"
            raise RunError(
                f"The bias source ({self._source.identity}) was told to give {config.current_a:g} A, but its output "
                f"is {state}. Check its range, its interlock and its protection settings."
            )
        for _ in range(_SETTLING_TRIES - 1):
            with suppress(_Departure):
                self.measure()
                return set_a
            self._context.clock.sleep(_SETTLING_S)
        self.measure()
        return set_a

    def measure(self) -> BiasReading:
        """Raises `RunError` unless the LED has the current that the bench says."""
        config, reading = self._config, self._source.measure()
        pairs = (reading.current_a, "A"), (reading.voltage_v, "V")
        measured = " at ".join(f"{value:.4g} {unit}" for value, unit in pairs if not math.isnan(value))
        if reading.in_compliance or reading.voltage_v >= _NEAR_COMPLIANCE * config.compliance_v:
            raise _Departure(
                f"The bias source is at its compliance voltage: it measures {measured or 'nothing'}, with "
                f"bias.current_a = {config.current_a:g} and bias.compliance_v = {config.compliance_v:g}. The LED is "
                "disconnected, reversed or dead, or it needs a higher bias.compliance_v at this current."
            )
        if self._departs(reading.current_a):
            raise _Departure(
                f"The bias current has departed from its setting: the source measures {measured}, with "
                f"bias.current_a = {config.current_a:g}. Check the LED, its wiring and the source's front panel."
            )
        return reading

    def switch_off(self) -> None:
        """Ramp to nothing and switch off. Each step is tried whatever became of the one before."""
        if self._config.by_hand:
            return
        try:
            present_a = self._source.output_current()
        except Exception:
            present_a = self._context.bias_a
        with suppress(Exception):
            if present_a is not None:
                rate_a_per_s = max(self._config.ramp_a_per_s, abs(present_a) / _LONGEST_SHUTDOWN_S)
                self._ramp(present_a, 0.0, rate_a_per_s, shutting_down=True)
        self._source.set_output(False)
        self._context.bias_a = 0.0

    def _departs(self, current_a: float) -> bool:
        config = self._config
        tolerance_a = max(config.tolerance_a, config.current_a * config.tolerance_percent / 100)
        return abs(current_a - config.current_a) > tolerance_a

    def _ramp(self, present_a: float, target_a: float, rate_a_per_s: float, shutting_down: bool = False) -> None:
        self._context.bias_a, clock = present_a, self._context.clock
        steps = math.ceil(round(abs(target_a - present_a) / (rate_a_per_s * _STEP_S), 6))
        steps = max(steps, _FEWEST_STEPS) if steps else 0
        levels_a = np.linspace(present_a, target_a, steps + 1).tolist()
        step, started = 0, clock.now()
        while step < steps:
            step += 1
            if shutting_down:
                allowed_s = _HURRIED_SHUTDOWN_S if console_closed.is_set() else _SLOW_SHUTDOWN_S
                due = math.floor(steps * (clock.now() - started) / allowed_s)
                step = min(max(step, due), steps)
            self._set(levels_a[step])
            clock.sleep(_STEP_S)
        self._context.bias_a = target_a

    def _set(self, current_a: float) -> None:
        self._source.set_current(current_a)
        self._context.bias_a = current_a
