"""The SCPI layer and the bias sources, through PyVISA-py and a socket."""

import signal
import socket
import threading
import time

import pytest
import tomli_w

from hwloop import InputError, RunError, load_bench, open_bench, open_capture
from hwloop.bench.connections import guarded_devices
from hwloop.bench.devices import Clock
from hwloop.bench.locks import holding
from hwloop_drivers.visa.tables import BIAS_SOURCES
from tests.drivers.emulators.lab import assert_ramped_off
from tests.drivers.emulators.supplies import SUPPLIES


def test_every_shipped_source_has_an_emulator():
    assert SUPPLIES.keys() == BIAS_SOURCES.keys()


@pytest.mark.parametrize("driver", SUPPLIES)
def test_the_limit_is_set_before_the_output_comes_on_at_zero(lab, driver):
    supply = lab.add_supply(driver)
    limits = []
    supply.before = lambda _: supply.on and limits.append(getattr(supply, "limit_a", supply.limit_v))
    with open_bench(lab.bench()) as rig:
        assert rig.measure_bias().current_a == pytest.approx(0.09)
    assert set(limits) == {0.7 if driver == "thorlabs-dc2200" else 4.0}
    assert next(entry for entry in supply.log if entry.on).level == supply.least_a
    assert_ramped_off(supply)


@pytest.mark.parametrize("driver", SUPPLIES)
def test_an_open_circuit_stops_the_run(lab, driver):
    supply = lab.add_supply(driver)
    with pytest.raises(RunError, match=r"compliance|departed"), open_bench(lab.bench()) as rig:  # noqa: PT012
        supply.open_circuit = True
        rig.measure_bias()
    assert_ramped_off(supply)


def test_the_ramp_keeps_to_its_rate(lab):
    supply = lab.add_supply()
    with open_bench(lab.bench(bias__ramp_a_per_s=0.2)):
        pass
    lit = [entry for entry in supply.log if entry.on]
    assert lit[-1].time - lit[0].time > 0.8
    assert_ramped_off(supply, step_a=0.004)


def test_a_ramp_does_not_run_ahead_of_a_slow_instrument(lab):
    supply = lab.add_supply()
    supply.before = lambda command: command.startswith(":SOUR:CURR ") and time.sleep(0.25)
    with open_bench(lab.bench(bias__timeout_s=1.1)):
        pass
    assert supply.commands.count("*CLS") == 1  # It is sent whenever the link has had to be mended.
    assert_ramped_off(supply)


def test_a_slow_instrument_takes_larger_steps_down_and_is_off_in_time(lab, monkeypatch):
    supply = lab.add_supply()
    with open_bench(lab.bench(bias__ramp_a_per_s=0.2)):
        lit = len(supply.log)
        # Each command now seems to take a second.
        monkeypatch.setattr(Clock, "now", lambda _: float(len(supply.log)))
    assert [entry.on for entry in supply.log[lit:]].index(False) <= 5 + 12  # Asking where it is, and the ramp.
    assert_ramped_off(supply, step_a=0.02)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("command", ["capture", "check"])
def test_an_interrupt_while_connecting_still_ends_what_an_earlier_run_left_on(lab, cli, command):
    supply, generator = lab.add_supply(), lab.add_generator()
    supply.on, supply.level, supply.mode, generator.on = True, 0.09, "CURR", True
    main = threading.main_thread().ident
    supply.before = lambda line: line == "*IDN?" and signal.pthread_kill(main, signal.SIGTERM)
    cli(f"{command} sim-vlc {lab.options}", 130)
    assert_ramped_off(supply)
    dimmed = next(entry for entry in supply.log if entry.level < 0.09)
    assert next(entry for entry in generator.log if not entry.on).time < dimmed.time


def test_an_output_that_someone_switched_off_stays_off(lab):
    supply = lab.add_supply()
    with open_bench(lab.bench()) as rig:
        supply.on, since = False, len(supply.log)
        with pytest.raises(RunError, match="has gone off"):
            rig.apply(lab.bench(bias__current_a=0.1))
    assert not any(entry.on for entry in supply.log[since:])


def test_a_2450_left_measuring_ohms_still_sources_current(lab):
    supply = lab.add_supply()
    supply.sense = "RES"
    with open_bench(lab.bench()) as rig:
        assert rig.measure_bias().current_a == pytest.approx(0.09)


def test_a_source_found_on_is_ramped_from_where_it_is(lab):
    supply = lab.add_supply()
    supply.on, supply.level, supply.mode = True, 0.15, "CURR"
    with open_bench(lab.bench()):
        assert all(entry.on and entry.level >= 0.09 for entry in supply.log)
    assert_ramped_off(supply)


def test_a_supply_found_holding_a_voltage_does_not_let_its_whole_current_through(lab):
    supply = lab.add_supply("keysight-e36300")
    supply.on, supply.level, supply.limit_v = True, 1.0, 2.8
    flowing = []
    supply.before = lambda _: flowing.append(supply.amps)
    with open_bench(lab.bench()):
        pass
    assert max(flowing) == pytest.approx(0.09)


def test_a_source_meter_found_sourcing_voltage_changes_over_while_off(lab):
    supply = lab.add_supply()
    supply.on = True
    with open_bench(lab.bench()):
        assert not next(entry for entry in supply.log if entry.command == ":SOUR:FUNC CURR").on


def test_a_late_reply_is_not_taken_for_the_next(lab):
    supply = lab.add_supply()
    with open_bench(lab.bench(bias__timeout_s=0.5)) as rig:
        supply.delays[":READ?"] = 0.7
        for _ in range(3):
            assert rig.measure_bias()[:2] == pytest.approx((0.09, 2.894), abs=1e-3)
    assert_ramped_off(supply)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupted_query_leaves_no_stale_reply(lab):
    supply = lab.add_supply()

    def interrupt(command):
        if command == ":SOUR:CURR:VLIM:TRIP?":
            supply.before, supply.delays[command] = None, 0.3
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with open_bench(lab.bench()) as rig:
        supply.before = interrupt
        with pytest.raises(KeyboardInterrupt):
            rig.measure_bias()
        # The stale "0" would say that the output is off.
        assert rig.bias.output_current() == 0.09


def test_a_dropped_connection_is_made_again(lab):
    supply = lab.add_supply()
    with open_bench(lab.bench(bias__timeout_s=0.5)):
        supply.hang_up()
    assert_ramped_off(supply)


def test_a_source_that_falls_silent_is_still_ramped_off(lab):
    supply = lab.add_supply()
    with pytest.raises(RunError) as caught, open_bench(lab.bench(bias__timeout_s=0.5)) as rig:  # noqa: PT012
        supply.silent = True
        rig.measure_bias()
    assert f"keithley2450 at {supply.resource} did not answer ':OUTP?'" in str(caught.value)
    assert "may still be on" in caught.value.__notes__[0]
    assert_ramped_off(supply)


def test_a_refused_command_is_named_and_nothing_comes_on(lab, cli):
    supply = lab.add_supply()
    error = cli(f"capture sim-vlc {lab.options} --set bias.driver=keithley2400", 1).stderr
    assert "-113,\"Undefined header\" after ':SOUR:CURR:MODE FIX'" in error
    assert "MODEL 2450" in error
    assert not any(entry.on for entry in supply.log)


def test_a_2450_in_its_script_language_is_told_apart(lab, cli):
    lab.add_supply().language = "TSP"
    assert "Choose SCPI" in cli(f"capture sim-vlc {lab.options}", 1).stderr


def test_a_dead_address_is_one_sentence(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        resource = f"TCPIP::127.0.0.1::{unused.getsockname()[1]}::SOCKET"
        error = cli(f"capture sim-vlc --set bias.driver=keithley2450 --set bias.resource={resource}", 1).stderr
    assert f"keithley2450 at {resource} did not answer" in error


@pytest.mark.parametrize(
    "resource", [None, "", "?*", "TCPIP?*::INSTR", "127.0.0.1", "TCPIP::", "TCPIP::::5025::SOCKET"]
)
def test_only_an_explicit_address_will_do(resource):
    with pytest.raises(InputError, match=r"bias\.resource.*never searches"):
        load_bench("sim-vlc", {"bias.driver": "keithley2450", "bias.resource": resource})


def test_one_instrument_has_one_lock_however_its_address_is_spelt(lab):
    def addresses(resource):
        return lab.bench(bias__driver="keithley2450", bias__resource=resource).bias.addresses()

    spellings = ("TCPIP::127.0.0.1::INSTR", "tcpip0::localhost::5025::socket", "TCPIP0::127.0.0.1::hislip0::INSTR")
    assert [addresses(resource) for resource in spellings] == [["127.0.0.1"]] * 3
    assert addresses("TCPIP::localhost,1024::INSTR") == ["127.0.0.1:1024"]
    assert addresses("GPIB::24") == addresses("GPIB0::24::INSTR")
    assert addresses("TCPIP::127.0.0.1::gpib0,5::INSTR") != addresses("TCPIP::127.0.0.1::gpib0,6::INSTR")


def test_locks_can_be_kept_in_a_chosen_folder(lab, monkeypatch, tmp_path):
    lab.add_supply()
    devices = [lab.bench().bias]
    with holding(devices):
        monkeypatch.setenv("HWLOOP_LOCK_FOLDER", str(tmp_path))
        with holding(devices), pytest.raises(RunError, match="in use"), holding(devices):
            pass


def test_a_lock_folder_that_cannot_be_used_is_named(lab, cli, monkeypatch, tmp_path):
    supply = lab.add_supply()
    (tmp_path / "file").touch()
    with monkeypatch.context() as patch:
        patch.setenv("HWLOOP_LOCK_FOLDER", str(tmp_path / "file"))
        assert "Set HWLOOP_LOCK_FOLDER" in cli(f"check sim-vlc {lab.options}", 1).stderr
        assert not supply.log
        supply.on, supply.level, supply.mode = True, 0.09, "CURR"
        cli(f"off sim-vlc {lab.options}")
    assert_ramped_off(supply)


def test_connecting_changes_nothing(lab):
    supply = lab.add_supply()
    with guarded_devices(lab.bench()) as devices:
        assert "2450" in devices.connect("bias").identity
        assert all(command.startswith("*") for command in supply.commands)


OWN = {
    "set_mode": "source:function CURR",
    "set_compliance": "source:current:vlimit {value}",
    "set_current": "source:current {value}",
    "get_current": "source:current?",
    "output_on": "output on",
    "output_off": "output off",
    "get_output": "output?",
    "measure_current": ["sense:function 'CURR'", "read?"],
}


def test_a_command_table_in_a_bench_file_is_a_driver(lab, cli, tmp_path):
    supply = lab.add_supply()
    (tmp_path / "own.toml").write_text(tomli_w.dumps(lab.bench(bias__driver="scpi", bias__commands=OWN).table()))
    cli("capture own --frames 2 --out own.h5")
    with open_capture("own.h5") as capture:
        assert capture.points[0].bursts["bias_current_a"].tolist() == [0.09]
    assert "output on" in supply.commands
    assert_ramped_off(supply)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("set_current", "CURR 1", r"must hold \{value\}"),
        ("set_current", "CURR {amps}", r"must hold \{value\}"),
        ("output_on", "OUTP 1\nCURR 1", "one line|a command in quotes"),
        ("set_compliance", "", "or set_current_limit"),
        ("output_off", "", "a command in quotes"),
        ("output_off", "OUTP 0;*OPC?", "must not hold a query"),
        ("get_output", "OUTP", "must end in its only query"),
        ("output_of", "OUTP 0", "Did you mean"),
    ],
)
def test_a_wrong_command_table_is_refused(lab, key, value, message):
    lab.add_supply()
    with pytest.raises(InputError, match=message):
        lab.bench(bias__driver="scpi", bias__commands=OWN | {key: value})
