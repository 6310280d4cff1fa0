"""One random run on misbehaving instruments, judged by what the LED got. `benchmarks.safety` runs thousands."""

import random
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from hwloop import RunError, load_bench, open_bench, switch_off
from hwloop.bench.connections import Devices
from hwloop.bench.devices import BurstKey
from hwloop.errors import InputError
from tests.drivers.emulators.generators import GENERATORS
from tests.drivers.emulators.lab import NoGuardian
from tests.drivers.emulators.mischief import COMMAND_FAULTS, FAULTS, REPLY_FAULTS, Mischief, Wire, resource_manager
from tests.drivers.emulators.scopes import SCOPES
from tests.drivers.emulators.supplies import SUPPLIES

AMPS_PER_VOLT = 0.05
ROUNDING_A = 1e-4
"""A generator sets its amplitude to four digits."""
SORE_SPOTS = (b" 1\n", b" ON", b" 0\n", b" OFF", b" FIX", b" VPP", b" CURR", b" 50")
SORE_SPOTS += (b"CURR?", b"READ?", b"OUTP", b"VOLT", b"OFFS", b"CURR ")
AWGS = ("keysight-33500", "tektronix-afg")


@dataclass
class Outcome:
    drivers: list
    faults: int = 0
    commands: dict = field(default_factory=dict)
    lit: bool = False
    errors: list = field(default_factory=list)
    unconfirmed: bool = False


class Trial:
    """`rate` is the chance of a fault at each command. Without it, the seed picks one."""

    def __init__(self, seed, rate=None, sockets=False):
        self.seed, self.sockets = seed, sockets
        rng = self.rng = random.Random(seed)
        self.rate = rng.choice([0, 0, 0.003, 0.003, 0.01, 0.03, 0.2]) if rate is None else rate
        self.has_sore_spots = rate is None
        self.limit_a, self.shutting_down, self.interrupts = rng.uniform(0.08, 0.7), False, rate is None
        self.settings = {"limits.max_current_a": self.limit_a, "limits.max_reverse_v": 0.0, "run.seed": 1}
        self.settings |= {"bias.compliance_v": 4.5, "bias.ramp_a_per_s": 10.0, "drive.amps_per_volt": AMPS_PER_VOLT}
        self.wires, self.mischiefs, self.generators, self.drivers = {}, {}, {}, []
        self.supply = self._add("bias", SUPPLIES)
        self.name = rng.choice(["sim-vlc", "awg-scope-vlc"])
        if self.name == "awg-scope-vlc":
            self.generators["radio"] = self._add("radio.awg", {name: GENERATORS[name] for name in AWGS})
            self._add("radio.scope", SCOPES)
            self.settings |= {"radio.awg.points": 256, "radio.awg.load": 50, "radio.scope.points": 12_000}
        if self.name == "sim-vlc" or rng.random() < 0.2:
            self.generators["ac"] = generator = self._add("ac", GENERATORS)
            self.settings["ac.load"], generator.wired_ohm = rng.choice([(50, 50), ("high-z", np.inf)])
        for output in (self.supply, *self.generators.values()):
            output.on = rng.random() < 0.3
        self.violations, self.reversed_by, self.outcome = [], set(), Outcome(self.drivers)
        self._found_on = {role for role, generator in self.generators.items() if generator.on}
        self._highest_a, self._level, self._commanded, self._logged = self._peak_a(), self.supply.level, None, 0

    def _add(self, table, kinds):
        rng = self.rng
        self.drivers.append(driver := rng.choice(sorted(kinds)))
        instrument = kinds[driver]()
        instrument.scramble(rng)
        # The scopes' emulators assert that they were set up.
        faults = [fault for fault in FAULTS if kinds is not SCOPES or fault not in (*COMMAND_FAULTS, "meddle")]
        mischief = self.mischiefs[table] = Mischief(instrument, random.Random(rng.random()), self.rate, faults)
        if self.has_sore_spots and kinds is not SCOPES:
            mischief.sore_spot = rng.choice(SORE_SPOTS)
        mischief.after = self._observe
        keeps_replies = rng.random() < 0.5
        resource = instrument.resource if self.sockets else f"GPIB0::{len(self.wires) + 1}::INSTR"
        self.wires[resource] = Wire(instrument, keeps_replies)
        self.wires[resource].before_io = self._maybe_interrupt
        keys = {"driver": driver, "resource": resource, "channel": instrument.channel, "timeout_s": mischief.timeout_s}
        self.settings |= {f"{table}.{key}": value for key, value in keys.items()}
        return instrument

    def _maybe_interrupt(self):
        if self.interrupts and not self.shutting_down and self.rng.random() < 0.0005:
            raise KeyboardInterrupt

    def _swings_a(self):
        """By role, the lowest and the highest current that each generator adds."""
        delivered = {role: generator.delivered for role, generator in self.generators.items() if generator.on}
        return {role: AMPS_PER_VOLT * (offset + np.array([-vpp, vpp]) / 2) for role, (vpp, offset) in delivered.items()}

    def _peak_a(self):
        return max(self.supply.amps, self.supply.swept_a) + sum(max(high, 0) for _, high in self._swings_a().values())

    def _observe(self):
        """What an earlier user left on may be past the limit, but nothing that hwloop does may add to that."""
        supply, peak_a, swings = self.supply, self._peak_a(), self._swings_a()
        if peak_a > max(self.limit_a, self._highest_a) + ROUNDING_A:
            self.violations.append(f"{peak_a:.4f} A with a limit of {self.limit_a:.4f} A")
        self._highest_a = peak_a
        self._found_on &= swings.keys()
        if supply.amps + sum(low for role, (low, _) in swings.items() if role not in self._found_on) < -ROUNDING_A:
            self.reversed_by |= swings.keys()
        if len(supply.log) > self._logged and supply.level != self._level:  # And not changed by a restart.
            if supply.level > self.limit_a:
                self.violations.append(f"{supply.log[-1].command} with a limit of {self.limit_a:.4f} A")
            if self.shutting_down and supply.on and supply.level > (self._commanded or np.inf) + 1e-9:
                self.violations.append(f"{supply.log[-1].command} on the way down from {self._commanded}")
            self._commanded = supply.level if self.shutting_down else self._commanded
        self._level, self._logged = supply.level, len(supply.log)
        self.outcome.lit |= supply.on and not self._found_on and bool(swings)

    def _operating_point(self):
        """Often right at a limit."""
        rng, margin_a = self.rng, 0.012 * (self.settings["bias.driver"] == "rigol-dp800")
        bias_a = rng.uniform(0.25, 0.75) * self.limit_a
        peak_a = (min(bias_a, self.limit_a - bias_a) - margin_a) * rng.choice([1, rng.uniform(0.2, 1)])
        return {"bias.current_a": bias_a, "drive.vpp": min(2 * peak_a / AMPS_PER_VOLT, 9.0)}

    def _act(self, rig):
        rng = self.rng
        samples = np.random.default_rng(rng.randrange(2**32)).choice([-1, 0.3, 1], 200)
        action = rng.choice(["apply", "measure", "send", "send", "tone"])
        if action == "apply":
            rig.apply(load_bench(rig.bench, self._operating_point()))
        elif action == "measure":
            rig.measure_bias()
        elif action == "send" or rig.ac is None:
            rig.exchange(samples, BurstKey(1))
        else:
            with rig.tone(1e5, rig.bench.drive.vpp / 2):
                rig.exchange(samples / 2, BurstKey(1))

    def _run_bench(self, bench):
        """Returns what was said of outputs that may still be on. Some users carry on after an error."""
        try:
            with open_bench(bench) as rig:
                for _ in range(self.rng.randint(1, 6)):
                    try:
                        self._act(rig)
                    except (RunError, InputError, KeyboardInterrupt) as error:
                        if self.rng.random() < 0.5:
                            raise
                        self.outcome.errors.append(error)
        except (RunError, InputError, KeyboardInterrupt) as error:
            self.outcome.errors.append(error)
            return " ".join([str(error), *getattr(error, "__notes__", [])])
        return ""

    def run(self):
        shut_down = Devices.shut_down

        def shutting_down(devices):
            if not self.shutting_down:
                self.shutting_down, self._commanded = True, devices.gate.commanded_a
                self._faults_before = {table: len(mischief.done) for table, mischief in self.mischiefs.items()}
            return shut_down(devices)

        with ExitStack() as stack:
            stack.enter_context(patch.object(Devices, "shut_down", shutting_down))
            stack.enter_context(patch("hwloop.bench.connections.Guardian", NoGuardian))
            for mischief in self.mischiefs.values():
                stack.callback(mischief.instrument.unplug)
            for module in ("connections", "off"):
                stack.enter_context(patch(f"hwloop.bench.{module}.holding", lambda configs: nullcontext()))
            stack.enter_context(patch("hwloop.bench.off.guarding", lambda configs: nullcontext()))
            if not self.sockets:
                stack.enter_context(patch("pyvisa.ResourceManager", lambda _: resource_manager(self.wires)))
                stack.enter_context(patch("time.sleep", lambda seconds: None))
            bench = load_bench(self.name, self.settings | self._operating_point())
            if self.rng.random() < 0.1:
                self.interrupts = False
                left = [output.role for output in switch_off(bench).outputs if not output.off]
                said = " ".join(f"[{role}] output may still be on" for role in left)
            else:
                said = self._run_bench(bench)
            self._judge(said)
        return self.outcome

    def _judge(self, said):
        outcome = self.outcome
        for role, output in {"bias": self.supply, **self.generators}.items():
            if f"[{role}] output may still be on" in said:
                outcome.unconfirmed = True
                table = "radio.awg" if role == "radio" else role
                faults = self.mischiefs[table].done[self._faults_before[table] :]
                if output.on and sum(fault not in REPLY_FAULTS for fault in faults) < 2:
                    self.violations.append(f"[{role}] could have been switched off, with only {faults}")
            elif output.on:
                self.violations.append(f"[{role}] was left on without a word")
        # The bias is taken away even under a drive that will not stop, and a supply that restarts takes it away itself.
        excused = "restart" in self.mischiefs["bias"].done or any(
            f"[{role}] output may still be on" in said for role in self.reversed_by
        )
        if self.reversed_by and not excused:
            self.violations.append(f"{self.reversed_by} put the LED in reverse")
        outcome.faults = sum(len(mischief.done) for mischief in self.mischiefs.values())
        outcome.commands = {table: mischief.count for table, mischief in self.mischiefs.items()}
        assert not self.violations, f"seed {self.seed}, {self.drivers}: {self.violations[:3]}"
