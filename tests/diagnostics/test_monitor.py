import math
import os
import select
import subprocess
import sys

import pytest

from hwloop import load_bench
from hwloop.diagnostics import monitor


@pytest.fixture
def press(monkeypatch):
    """Presses one key after each burst, and returns the result and every view."""
    monkeypatch.setattr(monitor, "_PERIOD_S", 0)

    def run(keys, overrides):
        views, bench = [], load_bench("sim-vlc", {"run.seed": 1} | overrides)
        return monitor.monitor_link(bench, show=views.append, keys=iter(keys + "q").__next__), views

    return run


def test_the_level_shows_before_any_frame_decodes(press):
    levels = []
    for angle in (90, 77):
        _, (view,) = press("", {"channel.optics.emission_deg": angle, "channel.optics.distance_m": 0.25})
        levels.append(view.link.level_dbfs)
        assert view.link.frames_found == 0
        assert math.isnan(view.link.evm_db)
    assert levels[1] > levels[0] + 0.1


def test_keys_change_gain_and_bias_and_stop_at_the_limits(press):
    result, views = press("GBBB", {"limits.max_current_a": 0.143})
    assert views[1].link.level_dbfs - views[0].link.level_dbfs == pytest.approx(2, abs=0.1)
    assert result.changed == {"radio.rx_gain_db": 2, "bias.current_a": 0.09286}
    assert result.link.bias_current_a == pytest.approx(0.09286)
    assert "limits.max_current_a" in views[-1].notice


def test_a_step_into_compliance_is_taken_back(press):
    result, views = press("B", {"bias.compliance_v": 2.93})
    assert "compliance" in views[-1].notice
    assert result.link.bias_current_a == pytest.approx(0.09)


def test_the_peak_is_held_until_it_is_reset(press):
    _, views = press("     r", {})
    levels = [view.link.level_dbfs for view in views]
    assert [view.held_dbfs for view in views] == [max(levels[: count + 1]) for count in range(6)] + levels[6:]


def test_without_a_terminal_it_prints_lines_and_stops_in_time(cli):
    assert "CLIPPING" in cli("monitor sim-radio --seconds 0.1 --set radio.rx_gain_db=24").stdout
    assert cli("monitor sim-vlc --seconds 0.1 --json")["link"]["evm_db"] < -25
    assert "frames 0/" in cli("monitor sim-awgn --seconds 0.1 --set radio.faults.dead=true").stdout
    cli("monitor sim-vlc --seconds 0", 2)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_on_a_terminal_keys_work_and_its_mode_is_put_back():
    import termios

    ours, theirs = os.openpty()
    mode = termios.tcgetattr(theirs)

    def wait_for(text):
        shown = b""
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 65536)

    line = [sys.executable, "-m", "hwloop", "monitor", "sim-vlc", "--seconds", "60"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        wait_for(b"constellation")
        os.write(ours, b"G\x1b[B")
        wait_for(b"radio.rx_gain_db 2")
        os.write(ours, b"q")
        wait_for(b"To keep these: --set radio.rx_gain_db=2\r")
    assert (process.returncode, termios.tcgetattr(theirs)) == (0, mode)
    os.close(ours)
    os.close(theirs)
