"""Ramping an LED's bias, watching it, and taking it away, with any source."""

import math
from contextlib import suppress

import numpy as np

from hwloop.bench.devices import BiasConfig, BiasReading, BiasSource, Context, ReadBack
from hwloop.bench.gate import Gate
from hwloop.errors import RunError

_STEP_S = 0.02
_FEWEST_STEPS = 5
_LONGEST_SHUTDOWN_S = 5.0
_SLOW_SHUTDOWN_S = 10.0
"""A source that is slow to answer takes fewer, larger steps down, so as to be off by then."""
_SETTLING_S, _SETTLING_TRIES = 0.2, 5
_RESENDS = 3
_NEAR_COMPLIANCE = 0.99
_HELD_BACK = 0.9
"""A source that gives less than this share of its setting is at its voltage limit."""


class _Departure(RunError):
    """The source answered, and its answer is not the setting."""


class BiasControl:
    """The only caller of a source's `set_current` and `set_output`."""

    def __init__(self, source: BiasSource, context: Context, gate: Gate) -> None:
        self._source = source
        self._context = context
        self._gate = gate
        self._switched_on = False

    @property
    def _config(self) -> BiasConfig:
        assert self._gate.bench.bias is not None
        return self._gate.bench.bias

    def output_current(self) -> float | None:
        """The set current as the source reports it, or None if it is off."""
        return self._source.output_current()

    def apply(self) -> ReadBack:
        """Bring the source to the setting in force, from wherever it is, and see that the current flows."""
        config = self._config
        # A fall comes before the new voltage limit, which might cut the old current at a stroke or release more of it.
        if (present_a := self._present()) is not None:
            self._ramp(present_a, min(present_a, config.current_a), config.ramp_a_per_s)
            if not self._switched_on:
                self._take_over(min(present_a, config.current_a))
        read_back = self._source.configure(config)
        if (present_a := self._present()) is None:
            present_a = config.least_current_a
            self._set(present_a)
            self._source.set_output(True)
        self._switched_on = True
        self._ramp(present_a, config.current_a, config.ramp_a_per_s)
        return read_back | {"current_a": self._confirm()}

    def _present(self) -> float | None:
        """Where a ramp starts from, or None if the output is off. It is switched on only the first time."""
        if (reported_a := self._source.output_current()) is not None:
            return self._gate.starting_current(reported_a)
        if self._switched_on:
            raise RunError(
                f"The output of the bias source ({self._source.identity}) has gone off, and is left off. Check "
                "its front panel, its interlock and its protection."
            )
        return None

    def _take_over(self, present_a: float) -> None:
        """Set a source that was found on to the current that really flows."""
        self._set(present_a)
        flowing_a = self._source.flowing_current() if hasattr(self._source, "flowing_current") else math.nan
        if flowing_a < _HELD_BACK * present_a:
            self._set(self._gate.starting_current(flowing_a))

    def _confirm(self) -> float:
        """The set current as the source reports it, once that current is seen to flow."""
        config, set_a = self._config, self._source.output_current()
        for _ in range(_RESENDS):
            # The instrument may have rounded the last step, or missed it.
            if set_a is not None and not math.isclose(set_a, config.current_a, abs_tol=1e-6):
                self._set(config.current_a)
                set_a = self._source.output_current()
        if set_a is None or self._departs(set_a):
            state = "off" if set_a is None else f"set to {set_a:g} A"
            raise RunError(
                f"The bias source ({self._source.identity}) was told to give {config.current_a:g} A, but its output "
                f"is {state}. Check its range, its interlock and its protection settings."
            )
        for _ in range(_SETTLING_TRIES - 1):
            with suppress(_Departure):
                self._reading()
                return set_a
            self._context.clock.sleep(_SETTLING_S)
        self._reading()
        return set_a

    def measure(self) -> BiasReading:
        """Raises `RunError` unless the LED has the current that the bench says. One bad reading ends no run."""
        with suppress(_Departure):
            return self._reading()
        return self._reading()

    def _reading(self) -> BiasReading:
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
        """Ramp to nothing and switch off. The output is switched off whatever became of the ramp."""
        config = self._config
        if config.by_hand:
            return
        try:
            reported_a = self._source.output_current()
        except Exception:
            reported_a = self._gate.commanded_a
        with suppress(Exception):
            if reported_a is not None:
                present_a = self._gate.starting_current(reported_a)
                rate_a_per_s = max(config.ramp_a_per_s, present_a / _LONGEST_SHUTDOWN_S)
                self._ramp(present_a, config.least_current_a, rate_a_per_s, _SLOW_SHUTDOWN_S)
        self._source.set_output(False)
        self._context.bias_a = 0.0

    def _departs(self, current_a: float) -> bool:
        """No source is held to better than its own data sheet."""
        config, set_a = self._config, self._config.current_a
        accuracy_a = config.setting_error_a(set_a) + config.reading_error_a(set_a)
        return abs(current_a - set_a) > max(config.tolerance_a, set_a * config.tolerance_percent / 100, accuracy_a)

    def _ramp(self, present_a: float, target_a: float, rate_a_per_s: float, allowed_s: float = math.inf) -> None:
        """Steps are left out if it would otherwise take longer than `allowed_s`."""
        clock = self._context.clock
        steps = math.ceil(round(abs(target_a - present_a) / (rate_a_per_s * _STEP_S), 6))
        steps = max(steps, _FEWEST_STEPS) if steps else 0
        levels_a = np.linspace(present_a, target_a, steps + 1).tolist()
        step = 0
        started = clock.now()
        while step < steps:
            now = clock.now()
            due = math.floor(steps * (now - started) / allowed_s)
            step = min(max(step + 1, due), steps)
            self._set(levels_a[step])
            clock.sleep(max(0.0, now + _STEP_S - clock.now()))
        self._context.bias_a = target_a

    def _set(self, current_a: float) -> None:
        self._source.set_current(self._gate.admit_current(current_a))
        self._context.bias_a = current_a
