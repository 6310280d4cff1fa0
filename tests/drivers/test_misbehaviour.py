"""Whatever an instrument says or fails to hear, no limit is passed. `Trial.run` makes the checks."""

from contextlib import suppress

import pytest

from hwloop import RunError, open_bench, run_capture
from hwloop.bench.connections import guarded_devices
from hwloop_drivers.visa.conversation import Refused
from hwloop_drivers.visa.tables import BIAS_SOURCES, GENERATORS, SCOPES
from tests.drivers.emulators.lab import assert_ramped_off
from tests.drivers.emulators.mischief import Mischief
from tests.drivers.trials import Trial


def test_random_runs_keep_the_limits_and_end_off_or_say_so():
    outcomes = [Trial(seed).run() for seed in range(500)]
    assert {driver for outcome in outcomes for driver in outcome.drivers} == {*BIAS_SOURCES, *GENERATORS, *SCOPES}
    assert sum(outcome.lit and outcome.faults > 0 for outcome in outcomes) > 40


@pytest.mark.parametrize("seed", range(3))
def test_so_do_random_runs_through_pyvisa(seed):
    assert Trial(seed, rate=0.01, sockets=True).run().faults


def test_every_driver_works_from_any_state():
    for seed in range(60):
        outcome = Trial(seed, rate=0).run()
        assert not outcome.errors
        assert not outcome.unconfirmed


@pytest.mark.parametrize("fault", ["drop", "repeat", "delay", "lose the command", "hang up"])
def test_one_fault_ends_no_run(rng, fault):
    for seed in range(25):
        table, count = rng.choice(list(Trial(seed, rate=0).run().commands.items()))
        trial = Trial(seed, rate=0)
        trial.mischiefs[table].planned[rng.integers(max(int(count), 1))] = fault
        outcome = trial.run()
        assert not outcome.unconfirmed
        # A reply may come later than two waits for it.
        assert not outcome.errors or fault == "delay", (seed, outcome.errors)


@pytest.mark.parametrize("stray", [b"\n", b"1\n", b"0.96\n"])
def test_a_stray_line_neither_overdrives_the_led_nor_ends_the_run(lab, tmp_path, stray):
    supply = lab.add_supply()
    answer, strays = supply._answer, [stray] * 3

    def with_a_stray_line(message):
        reply = answer(message)
        return reply + strays.pop() if b"READ?" in message and supply.commands.count(":READ?") % 5 == 0 else reply

    supply._answer = with_a_stray_line
    bench = lab.bench(limits__max_current_a=0.15, run__frames=4, run__frames_per_burst=1)
    assert run_capture(bench, tmp_path / "a.h5").complete
    assert len(strays) < 3
    assert max(entry.level for entry in supply.log if entry.on) == 0.09
    assert_ramped_off(supply)


def lose(instrument, rng, command, fault="lose the command"):
    """That command meets the fault once. By default, the connection drops and takes the command with it."""
    mischief = Mischief(instrument, rng)

    def deliver(message, connection):
        if message.strip() == command and not mischief.done:
            mischief.planned[mischief.count] = fault
        mischief.deliver(message, connection)

    instrument.deliver = deliver
    return mischief


@pytest.mark.parametrize("command", [b"SOUR1:VOLT:UNIT VPP", b"OUTP1:LOAD 50", b"SOUR1:VOLT:OFFS 0", b"OUTP1 1"])
def test_a_lost_write_does_not_change_the_drive(lab, command):
    generator = lab.add_generator()
    generator.unit, generator.offset = "VRMS", 1.0
    mischief = lose(generator, lab.random, command)
    with open_bench(lab.bench(ac__timeout_s=0.3)) as rig, rig.tone(1e5, 2.0):
        assert (generator.on, generator.delivered) == (True, (2.0, 0.0))
    assert mischief.done
    assert {entry.level for entry in generator.log if entry.on} == {2.0}


@pytest.mark.parametrize("command", [b":SOUR:FUNC CURR", b":SOUR:CURR:VLIM 4", b":SOUR:CURR 0.09"])
def test_a_lost_write_does_not_change_the_bias(lab, command):
    supply, states = lab.add_supply(), set()
    mischief = lose(supply, lab.random, command)
    mischief.after = lambda: supply.on and states.add((supply.mode, supply.limit_v))
    with open_bench(lab.bench(bias__timeout_s=0.3)):
        assert supply.amps == 0.09
    assert mischief.done
    assert states == {("CURR", 4.0)}


def test_a_generator_that_restarts_as_it_is_switched_on_is_set_up_again(lab):
    generator = lab.add_generator()
    mischief = lose(generator, lab.random, b"OUTP1 1", "restart")
    with open_bench(lab.bench(ac__timeout_s=0.3)) as rig, rig.tone(1e5, 2.0):
        assert (mischief.done, generator.on, generator.delivered) == (["restart"], True, (2.0, 0.0))


@pytest.mark.parametrize("fault", ["ignore", "mishear"])
@pytest.mark.parametrize("command", [b":SOUR:CURR:MODE FIX", b"SOUR1:VOLT:UNIT VPP", b"SOUR1:SUM:STAT 0"])
def test_nor_does_a_command_that_line_noise_spoils(lab, fault, command):
    supply, generator = lab.add_supply("keithley2400"), lab.add_generator()
    supply.modes["SOURce:CURRent:MODE"], generator.modes["SOURce#:SUM:STATe"], generator.unit = "LIST", "1", "VRMS"
    mischiefs = [lose(instrument, lab.random, command, fault) for instrument in (supply, generator)]
    with suppress(Refused), open_bench(lab.bench()) as rig, rig.tone(1e5, 2.0):
        assert generator.delivered == (2.0, 0.0)
    assert any(mischief.done for mischief in mischiefs)
    assert supply.swept_a == 0


def test_settings_are_read_again_after_a_reconnection(lab):
    supply = lab.add_supply("keithley2400")
    with open_bench(lab.bench(bias__timeout_s=0.3)) as rig:
        supply.modes["SOURce:CURRent:MODE"], supply.limit_v = "LIST", 21.0
        supply.hang_up()
        rig.measure_bias()
        assert (supply.swept_a, supply.limit_v) == (0, 4.0)
        supply.mode = "VOLT"
        supply.hang_up()
        with pytest.raises(RunError, match="not in its constant-current mode"):
            rig.measure_bias()


@pytest.mark.parametrize("lie", ["0.96", "0.14", "9.9E37", "-3"])
def test_a_ramp_down_never_commands_more_than_was_last_commanded(lab, lie):
    supply = lab.add_supply()
    with open_bench(lab.bench(limits__max_current_a=0.15)):
        answer, since = supply._answer, len(supply.log)
        supply._answer = lambda message: f"{lie}\n".encode() if message == b":SOUR:CURR?\n" else answer(message)
    assert all(0 <= entry.level <= 0.09 for entry in supply.log[since:])
    assert not supply.on


def test_the_gate_refuses_a_current_above_the_benchs_own(lab):
    lab.add_supply()
    with guarded_devices(lab.bench()) as devices:
        assert devices.gate.admit_current(0.05) == 0.05
        for current_a in (0.091, -0.01, float("nan")):
            with pytest.raises(RunError, match="is not sent"):
                devices.gate.admit_current(current_a)


def test_nothing_drives_an_led_whose_bias_has_gone(lab):
    supply, generator = lab.add_supply(), lab.add_generator()
    with open_bench(lab.bench()) as rig:
        supply.on = False
        with pytest.raises(RunError, match="has gone off"):
            rig.measure_bias()
        with pytest.raises(RunError, match="nothing is sent"), rig.tone(1e5, 1.0):
            pass
    assert not any(entry.on for entry in generator.log)
