"""The bench layer keeps a lab's own driver safe too, however that behaves."""

import threading

import pytest
import tomli_w

from hwloop import open_bench, switch_off
from hwloop.bench import registry
from tests.drivers.deaths import ALLOWED_S, lit, seconds_until_off, write_bench
from tests.drivers.emulators.lab import assert_ramped_off

SOURCE = """
import threading
from hwloop_drivers.sim.sources import SimAc
from hwloop_drivers.visa.bias import ScpiBias, ScpiBiasConfig
from hwloop_drivers.visa.tables import BIAS_SOURCES

may_stop = threading.Event()

class Hanging(SimAc):
    simulated = False

    def stop(self):
        may_stop.wait()

class Config(ScpiBiasConfig):
    tables = {"own": BIAS_SOURCES["keithley2450"]}

class Ranging(ScpiBias):
    Config = Config

    def __init__(self, config, context):
        self.range_a = context.bench.bias.current_a + context.bench.drive.peak_a
        super().__init__(config, context)

DRIVER = {"ac": Hanging, "bias": Ranging}
"""


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    """The module, which is found as an installed package's entry point."""
    (tmp_path / "own_lab.py").write_text(SOURCE)
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text("[hwloop.drivers]\nown = own_lab:DRIVER\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    import own_lab

    own_lab.may_stop.set()
    yield own_lab
    own_lab.may_stop.set()
    registry._installed.cache_clear()


def test_the_bias_does_not_wait_for_ever_on_a_drive_that_hangs(lab, own, monkeypatch, caplog):
    monkeypatch.setattr("hwloop.bench.connections.DRIVE_STOPS_WITHIN_S", 0.2)
    supply = lab.add_supply()
    release = threading.Thread(target=lambda: (supply.wait_for(lambda: not supply.on), own.may_stop.set()))
    with open_bench(lab.bench(ac__driver="own")):
        own.may_stop.clear()
        release.start()
    release.join()
    assert "The drive has not stopped" in caplog.text
    assert_ramped_off(supply)


def test_nor_does_off(lab, own, monkeypatch):
    monkeypatch.setattr("hwloop.bench.off.DRIVE_STOPS_WITHIN_S", 0.2)
    supply = lab.add_supply()
    supply.on, supply.level, supply.mode = True, 0.09, "CURR"
    own.may_stop.clear()
    outputs = switch_off(lab.bench(ac__driver="own")).outputs
    assert {output.role: output.off for output in outputs} == {"radio": True, "ac": False, "bias": True}
    assert_ramped_off(supply)


def test_a_driver_that_reads_the_rest_of_the_bench_has_it_in_off(lab, tmp_path):
    supply = lab.add_supply()
    supply.on, supply.level, supply.mode = True, 0.09, "CURR"
    (tmp_path / "own.toml").write_text(tomli_w.dumps(lab.bench(bias__driver="own").table()))
    switch_off(tmp_path / "own.toml").require_success()
    assert_ramped_off(supply)


@pytest.mark.slow
def test_and_in_the_guardian(lab, tmp_path):
    write_bench(lab, tmp_path, bias__driver="own")
    with lit(lab, tmp_path) as run:
        assert seconds_until_off(lab, run.kill) < ALLOWED_S
