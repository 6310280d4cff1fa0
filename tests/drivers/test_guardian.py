"""However a run dies, its outputs go off."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hwloop import RunError, load_bench, open_bench
from tests.drivers import deaths
from tests.drivers.deaths import ALLOWED_S, lit, seconds_until_off
from tests.drivers.emulators.lab import assert_ramped_off

pytestmark = pytest.mark.guardian
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def bench(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HWLOOP_LOCK_FOLDER", str(tmp_path))
    deaths.write_bench(lab, tmp_path)
    return load_bench(tmp_path / "lit.toml")


def guardians(tmp_path):
    """Those that this test started, which its lock folder tells from any others."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [""])[-1] == "hwloop.bench.guardian" and "-c" not in process.info["cmdline"]
        if (process.as_dict(["environ"])["environ"] or {}).get("HWLOOP_LOCK_FOLDER") == str(tmp_path)
    ]


@posix
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV", "SIGUSR1", "SIGALRM", "SIGXCPU"])
def test_a_fatal_signal_to_the_whole_group(lab, tmp_path, name):
    lab.supply.one_client = lab.generators[0].one_client = True
    with lit(lab, tmp_path) as run:
        assert seconds_until_off(lab, lambda: os.killpg(run.pid, getattr(signal, name))) < ALLOWED_S
        assert "ended without switching off. [ac] is off now. [bias] is off now." in run.stderr.read()


def test_a_run_that_is_killed_with_all_its_children(lab, tmp_path):
    with lit(lab, tmp_path) as run:
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        assert seconds_until_off(lab, lambda: [process.kill() for process in family]) < ALLOWED_S


@posix
@pytest.mark.slow
def test_a_run_whose_forked_worker_lives_on(lab, tmp_path):
    with lit(lab, tmp_path, "import os; stack = ExitStack(); light(stack); os.fork(); time.sleep(99)") as run:
        lab.supply.wait_for(psutil.Process(run.pid).children)
        try:
            assert seconds_until_off(lab, run.kill) < ALLOWED_S
        finally:
            os.killpg(run.pid, signal.SIGKILL)


@posix
@pytest.mark.parametrize("way", deaths.WAYS_TO_ABANDON)
@pytest.mark.slow
def test_an_abandoned_thread(lab, tmp_path, way):
    with lit(lab, tmp_path, deaths.WAYS_TO_ABANDON[way]) as run:
        assert seconds_until_off(lab, lambda: "Ctrl-C" in way and run.send_signal(signal.SIGINT)) < ALLOWED_S


@pytest.mark.slow
def test_a_bench_that_one_thread_opens_and_another_uses_stays_on(lab, bench, monkeypatch):
    monkeypatch.setattr("hwloop.bench.abandonment._HANDOVER_S", 0.5)
    opening, rigs = open_bench(bench), []
    thread = threading.Thread(target=lambda: rigs.append(opening.__enter__()))
    thread.start()
    thread.join()
    for _ in range(2):
        assert rigs[0].measure_bias().current_a == 0.09
        time.sleep(0.8)
    opening.__exit__(None, None, None)
    assert_ramped_off(lab.supply)


@pytest.mark.filterwarnings("ignore:.*jupyter_core.*|.*platformdirs.*:DeprecationWarning")
@pytest.mark.slow
def test_a_kernels_restart(lab, tmp_path):
    with deaths.lit_by_a_kernel(lab, tmp_path) as kernel:
        assert seconds_until_off(lab, kernel.restart_kernel) < ALLOWED_S


@posix
@pytest.mark.slow
def test_a_suspended_run_is_switched_off_and_told_so_when_it_wakes(lab, tmp_path):
    with lit(lab, tmp_path) as run:
        assert seconds_until_off(lab, psutil.Process(run.pid).suspend) < ALLOWED_S
        since = len(lab.supply.log)
        psutil.Process(run.pid).resume()
        assert "was suspended, so it was stopped" in run.stderr.read()
    assert not any(entry.on for entry in lab.supply.log[since:])


@posix
@pytest.mark.slow
def test_a_suspended_run_that_holds_the_only_connection_is_woken_to_switch_off(lab, tmp_path):
    lab.supply.one_client = lab.generators[0].one_client = True
    with lit(lab, tmp_path, "run(watched=False)") as run:
        assert seconds_until_off(lab, psutil.Process(run.pid).suspend) < ALLOWED_S


@posix
@pytest.mark.slow
def test_a_run_that_wakes_half_way_through_setting_a_drive_does_not_start_it(lab, tmp_path):
    script = "with ExitStack() as stack: rig = light(stack); time.sleep(1); stack.enter_context(rig.tone(2e5, 0.5))"
    generator = lab.generators[0]
    with lit(lab, tmp_path, script) as run:
        generator.before = lambda command: command == "SOUR1:FREQ 200000" and run.send_signal(signal.SIGSTOP)
        lab.supply.wait_for(lambda: not lab.supply.on)
        generator.before, since = None, len(generator.log)
        run.send_signal(signal.SIGCONT)
        assert "was suspended" in run.stderr.read()
    assert not any(entry.on for entry in generator.log[since:])


@posix
@pytest.mark.slow
def test_a_scripts_own_handler_cannot_cut_the_ramp_short(lab, tmp_path):
    with lit(lab, tmp_path, "signal.signal(signal.SIGUSR1, lambda *_: sys.exit()); run()") as run:
        levels = [0.03, 0.06]
        lab.supply.before = lambda _: (
            levels and lab.supply.level < levels[-1] and levels.pop() and run.send_signal(signal.SIGUSR1)
        )
        assert seconds_until_off(lab, lambda: run.send_signal(signal.SIGUSR1)) < ALLOWED_S
        assert not levels


@pytest.mark.slow
def test_a_supply_that_comes_back_after_the_run_gave_up_is_switched_off(lab, bench):
    def refuse(command):
        raise ConnectionAbortedError

    with pytest.raises(RunError, match="keeps trying"), open_bench(load_bench(bench, {"bias.timeout_s": 0.2})):
        lab.supply.before = refuse
    assert lab.supply.on
    lab.supply.before = None
    assert_ramped_off(lab.supply)


@pytest.mark.slow
def test_closing_a_bench_stops_another_threads_ramp_up(lab, bench):
    slow = load_bench(bench, {"bias.current_a": 0.3, "bias.ramp_a_per_s": 0.02})
    with ThreadPoolExecutor() as pool, open_bench(bench) as rig:
        rising = pool.submit(rig.apply, slow)
        lab.supply.wait_for(lambda: lab.supply.level > 0.091)
    assert "has been closed" in str(rising.exception())
    assert max(entry.level for entry in lab.supply.log if entry.on) < 0.15
    assert_ramped_off(lab.supply)


@pytest.mark.slow
def test_a_new_run_waits_for_the_old_ones_guardian(lab, tmp_path, bench):
    with lit(lab, tmp_path) as run:
        since = len(lab.supply.log)
        run.kill()
        run.wait()
        with open_bench(bench) as rig:
            time.sleep(0.3)
            assert rig.measure_bias().current_a == 0.09
            levels = [entry.level for entry in lab.supply.log[since:]]
    lowest = levels.index(0)
    assert levels[:lowest] == sorted(levels[:lowest], reverse=True)
    assert levels[lowest:] == sorted(levels[lowest:])


def test_the_guardian_never_commands_more_than_the_run_last_did(lab, tmp_path):
    with lit(lab, tmp_path, "run(watched=False)") as run:
        answer = lab.supply._answer
        lab.supply._answer = lambda message: b"0.5\n" if message == b":SOUR:CURR?\n" else answer(message)
        assert seconds_until_off(lab, run.kill) < ALLOWED_S


def test_it_is_there_before_the_output_comes_on_and_ends_with_the_run(lab, tmp_path, bench):
    at_first_command = []
    lab.supply.before = lambda _: lab.supply.log or at_first_command.extend(guardians(tmp_path))
    with open_bench(bench):
        pass
    assert at_first_command
    lab.supply.wait_for(lambda: not guardians(tmp_path), 5)
    assert lab.supply.commands.count("*CLS") == 1  # Only the run has connected.


def test_a_run_whose_guardian_is_killed_stops(lab, tmp_path, bench):
    with open_bench(bench) as rig:
        for guardian in guardians(tmp_path):
            guardian.kill()
        assert_ramped_off(lab.supply)
        with pytest.raises(RunError, match="has been ended"):
            rig.measure_bias()


def test_nothing_comes_on_without_a_guardian(lab, bench, monkeypatch):
    monkeypatch.setattr("hwloop.bench.guardian._LAUNCHER", "print('failed No luck.')")
    with pytest.raises(RunError, match=r"Nothing is switched on.*No luck"), open_bench(bench):
        pass
    assert not any(entry.on for entry in lab.supply.log)


@pytest.mark.parametrize("settings", [{"ac.driver": "sim"}, {"bias.driver": "manual"}])
def test_a_bench_with_no_real_output_to_switch_starts_no_process(monkeypatch, settings):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process was started"))
    with open_bench(load_bench("sim-vlc", settings)) as rig:
        assert rig.bench.bias.current_a == 0.09
