"""Real signals to a real `hwloop capture`, judged by the instrument's own log."""

import os
import signal
import subprocess
import sys

import pytest

from hwloop import open_capture
from tests.drivers.emulators.lab import assert_ramped_off

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

STEP_A = 0.004
# Under nohup the tests ignore SIGHUP, and a child would inherit that.
START = "import signal, hwloop.cli; signal.signal(signal.SIGHUP, signal.SIG_DFL); hwloop.cli.main()"
if os.name == "nt":
    # A console delivers an event by running CtrlRoutine on a new thread. Here its number comes in a file.
    START = """
import ctypes, os, threading, time, hwloop.cli

def deliver():
    while not os.path.exists("event"):
        time.sleep(0.01)
    ctypes.windll.kernelbase.CtrlRoutine(int(open("event").read()))

threading.Thread(target=deliver, daemon=True).start()
hwloop.cli.main()
"""


@pytest.fixture
def supply(lab):
    return lab.add_supply("keithley2450")


@pytest.fixture
def options(supply):
    return f"sim-vlc --set bias.driver=keithley2450 --set bias.resource={supply.resource}"


@pytest.fixture
def run(options, tmp_path):
    line = f"capture {options} --frames 2000 --set run.frames_per_burst=1 --set run.warm_up_s=0 --out run.h5"
    with subprocess.Popen(
        [sys.executable, "-c", START, *line.split()], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        yield process
        process.kill()


def recording(supply):
    supply.wait_for(lambda: supply.commands.count(":READ?") > 10)


def ends_with(run, status):
    _, errors = run.communicate(timeout=60)
    assert run.returncode == status, errors
    assert "Traceback" not in errors
    return errors


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP"])
def test_a_signal_ramps_the_led_off_and_more_do_not_cut_that_short(run, supply, tmp_path, name):
    more = [signal.SIGINT, signal.SIGTERM, signal.SIGINT]
    recording(supply)
    supply.before = lambda _: supply.level < 0.08 and more and run.send_signal(more.pop())
    run.send_signal(getattr(signal, name))
    ends_with(run, 130)
    assert not more
    assert_ramped_off(supply, STEP_A)
    assert not supply.refused
    with open_capture(next(tmp_path.glob("run.h5*"))) as capture:
        assert len(capture.points[0].frame_number) > 0


@pytest.mark.skipif(os.name != "nt", reason="needs a Windows console")
@pytest.mark.parametrize("event", [0, 1], ids=["Ctrl-C", "Ctrl-Break"])
def test_a_console_event_ramps_the_led_off(run, supply, tmp_path, event):
    recording(supply)
    (tmp_path / "written").write_text(str(event))
    (tmp_path / "written").rename(tmp_path / "event")
    ends_with(run, 130)
    assert_ramped_off(supply, STEP_A)
    with open_capture(tmp_path / "run.h5") as capture:
        assert len(capture.points[0].frame_number) > 0


@posix
def test_a_signal_during_the_ramp_up_turns_it_round(run, supply):
    def interrupt(_):
        if supply.on and supply.level > 0.02:
            supply.before = None
            run.send_signal(signal.SIGTERM)

    supply.before = interrupt
    ends_with(run, 130)
    assert_ramped_off(supply, STEP_A)


def test_a_current_that_departs_stops_the_run(run, supply):
    recording(supply)
    supply.share = 0.8
    assert "measures 0.072 A" in ends_with(run, 1)
    assert_ramped_off(supply, STEP_A)


@pytest.mark.slow
def test_a_second_run_is_kept_out_and_so_is_off(run, supply, options, cli):
    recording(supply)
    assert "in use by another hwloop run" in cli(f"capture {options}", 1).stderr
    assert "in use by another hwloop run" in cli(f"off {options}", 1).stdout
    assert supply.commands.count("*CLS") == 1
    assert (supply.on, supply.level) == (True, 0.09)
    run.kill()
    assert_ramped_off(supply, STEP_A)
