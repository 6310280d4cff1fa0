"""Emulated instruments wired together: a supply and a generator on the simulated LED, and a scope on its detector."""

import random
from contextlib import suppress

import numpy as np
from scipy import signal

from hwloop import load_bench
from hwloop.bench.locks import lock_path
from hwloop.channel.link import Link
from hwloop.phy.waveform import Waveform
from tests.drivers.emulators.generators import GENERATORS
from tests.drivers.emulators.scopes import SCOPES
from tests.drivers.emulators.supplies import SUPPLIES

AMPS_PER_VOLT = 0.05
AWG_PPM = 20.0
LED = {
    "bias.current_a": 0.09,
    "bias.compliance_v": 4.0,
    "drive.vpp": 2.0,
    "drive.amps_per_volt": AMPS_PER_VOLT,
    "limits.max_current_a": 0.3,
}
QUICK = {"bias.ramp_a_per_s": 10.0, "run.warm_up_s": 0.0, "run.settle_s": 0.0}


def as_options(settings):
    return " ".join(f"--set {key}={value}" for key, value in settings.items())


class NoGuardian:
    """Stands in for the process, and has nothing to say."""

    problem = ""

    def __init__(self, bench, roles):
        pass

    def __getattr__(self, name):
        return lambda *_: ""


class Lab:
    def __init__(self):
        self.settings = dict(QUICK)
        """The overrides that point a bench at the instruments added so far."""
        self.instruments, self.generators = [], []
        self.vxi11 = False
        """Whether the instruments added from now on speak VXI-11, and not plain text on a socket."""
        self.channel = load_bench("sim-vlc").channel
        self.random = random.Random(5)
        self._rng = np.random.default_rng(5)

    def _add(self, table, driver, kinds):
        instrument = kinds[driver]()
        instrument.vxi11 = self.vxi11
        self.instruments.append(instrument)
        keys = {"driver": driver, "resource": instrument.resource} | {"channel": instrument.channel}
        self.settings |= {f"{table}.{key}": value for key, value in keys.items()}
        return instrument

    def add_supply(self, driver="keithley2450"):
        self.supply = self._add("bias", driver, SUPPLIES)
        return self.supply

    def add_generator(self, driver="keysight-33500", table="ac", kind=None):
        self.generators.append(self._add(table, driver, {driver: kind} if kind else GENERATORS))
        self.settings[f"{table}.load"] = 50
        return self.generators[-1]

    def add_awg_and_scope(self, awg="keysight-33500", scope="keysight-infiniivision", supply="keithley2450"):
        """All that `awg-scope-vlc` leaves for its user to state."""
        self.add_supply(supply)
        self.awg, self.scope = self.add_generator(awg, "radio.awg"), self._add("radio.scope", scope, SCOPES)
        self.scope.probe = self._detector_volts
        self.settings |= LED

    def bench(self, name="sim-vlc", **overrides):
        return load_bench(name, self.settings | {key.replace("__", "."): value for key, value in overrides.items()})

    @property
    def options(self):
        return as_options(self.settings)

    def _detector_volts(self, times):
        volts = 0.003 * self._rng.standard_normal(len(times))
        for generator in (generator for generator in self.generators if generator.on):
            drive, seconds = generator.period()
            rate = len(drive) / seconds
            link = Link(
                self.channel,
                Waveform(bandwidth_hz=rate / 4, oversampling=4, if_hz=rate / 4),
                self.supply.amps,
                AMPS_PER_VOLT,
            )
            # Enough turns for the bias tee to settle, and the middle one of them.
            turns = 1 + 2 * int(np.ceil(1e-4 / seconds))
            steady = link.propagate(np.tile(drive, turns).astype(np.float32)).reshape(turns, -1)[turns // 2]
            fine = signal.resample(steady, 8 * len(steady))
            places = (times * (1 + AWG_PPM * 1e-6) / seconds + self._rng.random()) % 1 * len(fine)
            volts += np.interp(places, np.arange(len(fine) + 1), np.append(fine, fine[0]))
        return volts

    def close(self):
        for instrument in self.instruments:
            for holder in ("", "guardian of "):
                with suppress(OSError):
                    lock_path(f"{holder}127.0.0.1:{instrument.port}").unlink()
            instrument.unplug()


def assert_ramped_off(supply, step_a=0.02):
    """From the instrument's own log: no jump while the output was on, and it went off at 0 A."""
    supply.wait_for(lambda: not supply.on, 5)
    flowing = np.array([entry.level * entry.on for entry in supply.log])
    assert flowing.max() > 0
    assert np.abs(np.diff(flowing)).max() <= step_a + 1e-9
    assert supply.level == supply.least_a
