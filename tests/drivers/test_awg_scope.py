"""Generators and scopes, and `awg-scope-vlc` through SCPI alone."""

import math
import threading
import time

import numpy as np
import pytest

from hwloop import InputError, RunError, load_bench, open_bench, open_capture
from hwloop.bench.devices import BurstKey
from hwloop.phy.identity import Stream
from hwloop.run.burst import send_frames
from tests.drivers.emulators.generators import GENERATORS
from tests.drivers.emulators.lab import AWG_PPM, assert_ramped_off
from tests.drivers.emulators.scopes import SCOPES

SHORT = {"waveform__symbols_per_frame": 12, "radio__awg__points": 16384}


@pytest.mark.parametrize("pair", [("keysight-33500", "keysight-infiniivision"), ("tektronix-afg", "rigol-ds1000z")])
def test_the_shipped_bench_records_a_decodable_capture(lab, cli, pair):
    lab.add_awg_and_scope(*pair)
    result = cli(f"capture awg-scope-vlc {lab.options} --set waveform.modulation=16qam --frames 3 --out a.h5 --json")
    (point,) = result["points"]
    assert (result["simulated"], point["frames_found"], point["ber"]) == (False, 3, 0)
    assert point["evm_db"] < -22
    assert point["sample_rate_hz"] == pytest.approx(1 / lab.scope.step)
    with open_capture("a.h5") as capture:
        assert capture.points[0].clock_ppm[:].mean() == pytest.approx(AWG_PPM, abs=5)

    lit = [entry.time for entry in lab.supply.log if entry.on and entry.level == 0.09]
    driven = [entry.time for entry in lab.awg.log if entry.on]
    assert lit[0] < driven[0] < driven[-1] < lit[-1]
    assert not lab.awg.on
    assert not any(instrument.refused for instrument in lab.instruments)
    assert_ramped_off(lab.supply)


def test_the_shipped_bench_runs_on_nobody_elses_values(lab):
    lab.add_awg_and_scope()
    unstated = [key for key in lab.settings if key.endswith(("resource", "load", "_a", "_v", "vpp", "_volt"))]
    assert len(unstated) == 9
    for key in unstated:
        with pytest.raises(InputError, match=key):
            load_bench("awg-scope-vlc", {name: value for name, value in lab.settings.items() if name != key})


@pytest.mark.parametrize("driver", GENERATORS)
@pytest.mark.parametrize(("unit", "load", "wired_ohm"), [("DBM", 50, 50), ("VRMS", "High-Z", math.inf)])
def test_the_drive_is_the_same_whatever_the_front_panel_was_left_at(lab, driver, unit, load, wired_ohm):
    generator = lab.add_generator(driver)
    generator.unit, generator.wired_ohm, generator.load, generator.on = unit, wired_ohm, 75.0, True
    with open_bench(lab.bench(ac__load=load)) as rig:
        assert not generator.on
        with rig.tone(1e5, 1.5):
            assert (generator.on, generator.shape, generator.frequency) == (True, "SIN", 1e5)
            assert generator.delivered == pytest.approx((1.5, 0))
            before = generator.commands[: max(index for index, entry in enumerate(generator.log) if not entry.on)]
            last_set = max(index for index, command in enumerate(before) if "?" not in command)
            assert any("VOLT" in command or "APPL?" in command for command in before[last_set + 1 :])
        assert not generator.on


def test_an_amplitude_that_the_generator_clamps_is_not_played(lab):
    generator = lab.add_generator()
    generator.most_vpp = 1.0
    with open_bench(lab.bench()) as rig, pytest.raises(RunError, match=r"1\.5 for the amplitude"), rig.tone(1e5, 1.5):
        pass
    assert not any(entry.on for entry in generator.log)


@pytest.mark.parametrize("awg", ["keysight-33500", "tektronix-afg"])
def test_full_scale_is_drive_vpp_whatever_the_bursts_own_peak(lab, rng, awg):
    lab.add_awg_and_scope(awg)
    samples = rng.uniform(-0.2, 0.5, 1000)
    with open_bench(lab.bench("awg-scope-vlc", **SHORT)) as rig:
        rig.exchange(samples, BurstKey(1))
    volts, seconds = lab.awg.period()
    np.testing.assert_allclose(volts, samples, atol=2e-4)
    assert seconds == pytest.approx(1000 / 8e6)


@pytest.mark.parametrize("scope", SCOPES)
def test_each_scope_gives_true_volts_however_long_the_record(lab, scope):
    lab.add_awg_and_scope(scope=scope)
    lab.scope.probe = lambda times: 0.1 + 0.25 * np.sin(2e3 * np.pi * times)
    bench = lab.bench("awg-scope-vlc", radio__scope__points=1_200_000, radio__rx_gain_db=20 * math.log10(2))
    with open_bench(bench) as rig:
        samples = rig.exchange(np.zeros(30_000), BurstKey(1))[0].samples
    assert len(samples) > 250_000
    np.testing.assert_allclose(0.4 * samples, lab.scope.probe(np.arange(len(samples)) / rig.rx_rate_hz), atol=2.1e-3)


def test_a_gap_in_the_scopes_record_is_a_fault_and_the_burst_is_sent_again(lab):
    lab.add_awg_and_scope()
    with open_bench(lab.bench("awg-scope-vlc", **SHORT)) as rig:
        lab.scope.gaps = 1
        bursts = list(send_frames(rig, Stream(1), np.array([0])))
    assert [(burst.reception.faults, burst.frames.ok.sum()) for burst in bursts] == [(("lost-packet",), 0), ((), 1)]


def test_too_little_memory_is_found_before_anything_comes_on(lab, cli):
    lab.add_awg_and_scope("tektronix-afg")
    assert "radio.scope.points" in cli(f"capture awg-scope-vlc {lab.options} --set radio.scope.points=1000", 2).stderr
    lab.awg.most_points = 8192
    assert "gives 8192" in cli(f"capture awg-scope-vlc {lab.options}", 1).stderr
    assert not any(entry.on for instrument in lab.instruments for entry in instrument.log)


@pytest.mark.parametrize("failing", ["awg", "scope"])
def test_the_rest_goes_off_when_one_instrument_is_unplugged_mid_burst(lab, failing):
    lab.add_awg_and_scope()
    bench = lab.bench("awg-scope-vlc", **SHORT, **{f"radio__{failing}__timeout_s": 0.5})
    with pytest.raises(RunError, match="did not answer") as caught, open_bench(bench) as rig:  # noqa: PT012
        lab.scope.before = lambda command: command.startswith(":DIG") and getattr(lab, failing).unplug()
        list(send_frames(rig, Stream(1), np.array([0])))
    assert lab.awg.on == (failing == "awg") == ("may still be on" in str(getattr(caught.value, "__notes__", "")))
    assert_ramped_off(lab.supply)


def test_a_vxi11_instrument_that_hangs_is_not_waited_for_twice(lab):
    lab.vxi11, released, hung_at = True, threading.Event(), []
    lab.add_awg_and_scope()

    def hang(command):
        hung_at.append(time.monotonic())
        released.wait(60)

    bench = lab.bench("awg-scope-vlc", **SHORT, radio__scope__timeout_s=0.5)
    with pytest.raises(RunError, match="did not answer"), open_bench(bench) as rig:  # noqa: PT012
        lab.scope.before = hang
        rig.exchange(np.zeros(1000), BurstKey(1))
    released.set()
    assert lab.supply.log[-1].time - hung_at[0] < 6  # a polite goodbye would take 5 s more than these 1.5
    assert_ramped_off(lab.supply)


@pytest.mark.parametrize("command", ["off", "capture", "check"])
@pytest.mark.parametrize("dead", ["scope", "awg", "supply"])
def test_outputs_left_on_go_off_though_one_instrument_is_dead(lab, cli, command, dead):
    lab.add_awg_and_scope()
    lab.supply.on, lab.supply.level, lab.supply.mode, lab.awg.on = True, 0.09, "CURR", True
    getattr(lab, dead).unplug()
    if (command, dead) == ("off", "scope"):  # It has no output.
        cli(f"off awg-scope-vlc {lab.options}")
    else:
        assert getattr(lab, dead).resource in cli(f"{command} awg-scope-vlc {lab.options}", 1).output
    assert (lab.awg.on, lab.supply.on) == (dead == "awg", dead == "supply")


def test_off_stops_the_drive_before_the_bias_even_if_the_bench_breaks_its_limits(lab, cli):
    lab.add_awg_and_scope()
    lab.supply.on, lab.supply.level, lab.supply.mode, lab.awg.on = True, 0.09, "CURR", True
    result = cli(f"off awg-scope-vlc {lab.options} --set drive.vpp=100 --json")
    assert [(output["role"], output["off"]) for output in result["outputs"]] == [("radio", True), ("bias", True)]
    stopped = next(entry.time for entry in lab.awg.log if not entry.on)
    assert all(entry.level == 0.09 for entry in lab.supply.log if entry.time < stopped)
    assert_ramped_off(lab.supply)


def test_off_switches_the_bias_off_even_if_the_radios_table_is_incomplete(lab, cli):
    lab.add_awg_and_scope()
    lab.supply.on, lab.supply.level, lab.supply.mode = True, 0.09, "CURR"
    bias = f"--set bias.resource={lab.supply.resource} --set bias.current_a=0.09 --set bias.compliance_v=4"
    result = cli(f"off awg-scope-vlc {bias} --json", 1)
    assert [(output["role"], output["off"]) for output in result["outputs"]] == [("radio", False), ("bias", True)]
    assert "radio.awg.resource" in result["outputs"][0]["detail"]
    assert_ramped_off(lab.supply)


def test_a_generator_that_plays_only_tones_is_no_awg(lab):
    lab.add_awg_and_scope("rigol-dg1000z")
    with pytest.raises(InputError, match="only tones"):
        lab.bench("awg-scope-vlc")


def test_the_response_through_scpi_is_the_leds(lab, cli):
    lab.add_awg_and_scope()
    lab.channel = load_bench("sim-vlc", {"channel.led.bandwidth_hz": 2e6}).channel
    options = f"{lab.options} --set waveform.symbols_per_frame=4 --set radio.awg.points=12000"
    response = cli(f"check awg-scope-vlc {options} --response --json")["response"]
    assert response["cutoff_hz"] == pytest.approx(2e6, rel=0.06)
