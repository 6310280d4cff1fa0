"""Every command that measures gets the same waits and the same rule for a dead link."""

import numpy as np
import pytest

from hwloop import load_bench
from hwloop.bench.session import Rig
from hwloop.phy.identity import Stream
from hwloop.run.runner import running

WAITS = "--set run.warm_up_s=600 --set run.settle_s=50 --seed 1"


@pytest.fixture
def burst_times(monkeypatch):
    """When each burst was sent, in seconds since the bias first reached its setting."""
    times, starts, exchange, apply = [], [], Rig.exchange, Rig.apply
    monkeypatch.setattr(Rig, "apply", lambda rig, bench: (apply(rig, bench), starts.append(rig.clock.now())))
    monkeypatch.setattr(
        Rig, "exchange", lambda rig, *sent: times.append(rig.clock.now() - starts[0]) or exchange(rig, *sent)
    )
    return times


@pytest.mark.parametrize(
    "line",
    [
        "capture sim-vlc --frames 2 --sweep notes.x=1,2 --out a.h5",
        "ber sim-vlc --through-bench --frames 2 --scheme qam --scheme qam-compensated --out curves",
    ],
)
def test_the_led_warms_up_before_the_first_point_and_settles_before_the_next(cli, burst_times, line):
    cli(f"{line} {WAITS}")
    assert burst_times[0] == pytest.approx(600, abs=20)
    assert np.diff(burst_times).max() == pytest.approx(50, abs=20)


def test_a_link_is_dead_after_three_bursts_and_fifty_frames_until_the_next_point():
    bench = load_bench("sim-awgn", {"radio.faults.dead": True, "waveform.symbols_per_frame": 2})
    with running(bench) as runner:
        for size, bursts in ((60, 3), (10, 5)):
            for _ in range(bursts):
                assert not runner.is_dead
                runner.send(Stream(1), np.arange(size))
            assert runner.is_dead
            runner.move_to(bench)
        assert runner.why_lost().startswith("No signal")
