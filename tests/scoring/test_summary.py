"""The summary's figures on links that are not flat, and the best point of a sweep."""

from dataclasses import replace

import numpy as np
import pytest

import hwloop
from hwloop import report
from hwloop.diagnostics.probe import Probe
from hwloop.scoring.summary import best_point, summarise_point
from tests import links

SLOW_LED = {
    "waveform.bandwidth_hz": 100e6,
    "waveform.if_hz": 60e6,
    "channel.led.bandwidth_hz": 10e6,
    "channel.optics.distance_m": 0.5,
    "drive.vpp": 5,
    "run.padding_s": 2e-6,
    "radio.settling_s": 0.2e-6,
}
ECHO = {"channel.taps": [[1, 0], [0, 0], [0.8, 0]], "channel.ebn0_db": 20}


@pytest.mark.parametrize(("bench", "settings"), [("sim-vlc", SLOW_LED), ("sim-awgn", ECHO)])
def test_evm_counts_each_subcarrier_alike_wherever_it_is_shown(tmp_path, bench, settings):
    path = links.simulate(tmp_path / "link.h5", 12, 1, settings, bench)
    with hwloop.open_capture(path) as capture:
        point = capture.points[0]
        sent = point.constellation[point.tx_labels[:]][point.frame_ok]
        found = (point.rx_symbols[:] / point.channel[:][:, None])[point.frame_ok]
    expected = 10 * np.log10(np.sum(abs(found - sent) ** 2) / np.sum(abs(sent) ** 2))
    (summary,) = hwloop.inspect_capture(path).points
    (linear,) = hwloop.evaluate(path, "linear").results
    assert expected > 3 - summary.snr_db
    assert [summary.evm_db, linear.evm_db] == pytest.approx([expected, expected], abs=0.01)
    np.testing.assert_allclose(summary.evm_db_by_subcarrier, linear.evm_db_by_subcarrier, atol=0.02)
    over_time = [row["evm_db"] for row in report.evm_over_time_figure(hwloop.collect_findings(path)).rows]
    assert np.mean(over_time) == pytest.approx(expected, abs=0.2)
    with hwloop.open_bench(hwloop.load_bench(bench, settings)) as rig:
        assert Probe(rig, 1).read().evm_db == pytest.approx(expected, abs=0.4)


def test_evm_on_an_echo_is_the_mean_of_each_subcarriers_noise_over_its_gain(tmp_path):
    (summary,) = hwloop.inspect_capture(links.simulate(tmp_path / "echo.h5", 30, 1, ECHO)).points
    gains = abs(1 + 0.8 * np.exp(-2j * np.pi * (np.arange(64) - 31.5) / 64)) ** 2
    assert summary.evm_db == pytest.approx(10 * np.log10(gains.mean() * np.mean(1 / gains)) - 23.01, abs=0.3)


@pytest.mark.parametrize(
    ("bench", "sweep"),
    [
        ("sim-vlc", "waveform.backoff_db=0,12,45"),
        ("sim-radio --set channel.ebn0_at=mapper", "radio.tx_gain_db=-15,0,15"),
        ("sim-radio --set radio.adc_bits=8", "radio.rx_gain_db=-20,6,28"),
    ],
)
def test_every_sweep_of_a_level_names_its_best_point(cli, bench, sweep):
    line = f"capture {bench} --set waveform.modulation=64qam --frames 3 --seed 1 --sweep {sweep} --out s.h5 --json"
    summary = cli(line)
    low, best, high = (point["ber"] for point in summary["points"])
    assert summary["best_point"] == 1
    assert best < min(low, high)


def test_a_sweep_of_the_transmitters_gain_at_a_fixed_snr_is_refused_with_a_remedy_that_works(cli):
    line = "capture sim-awgn --frames 3 --seed 1 --sweep radio.tx_gain_db=-5,0 --out s.h5"
    assert "--set channel.ebn0_at=mapper" in cli(line, status=2).stderr
    points = cli(f"{line} --set channel.ebn0_at=mapper --json")["points"]
    assert [point["evm_db"] for point in points] == pytest.approx([-8.01, -13.01], abs=0.2)


def test_errors_choose_the_best_point_where_they_can_and_evm_where_they_cannot(tmp_path):
    (measured,) = hwloop.inspect_capture(links.simulate(tmp_path / "one.h5", 1, 1, {})).points

    def best(*figures, lost=(0, 0)):
        counts = {"bits": 10**6, "frames_sent": 100}
        points = [
            replace(measured, point=index, bit_errors=errors, ber=errors / 1e6, evm_db=evm_db, **counts)
            for index, (errors, evm_db) in enumerate(figures)
        ]
        return best_point([replace(point, frames_lost=count) for point, count in zip(points, lost, strict=True)])

    assert best((1200, -20), (1000, -18)) == best((9, -20), (0, -18)) == 1
    assert best((1010, -20), (1000, -18)) == best((2, -20), (0, -18)) == best((0, -20), (0, -18)) == 0
    assert best((0, -20), (50, -18), lost=(2, 1)) == best((0, -20), (50, -18), lost=(30, 5)) == 1


def test_a_low_pass_led_is_narrow_and_never_off_its_carrier(tmp_path, monkeypatch):
    settings = {"waveform.if_hz": 0.6e6, "channel.led.bandwidth_hz": 20e3, "drive.vpp": 3}
    with hwloop.open_capture(links.simulate(tmp_path / "led.h5", 3, 1, settings, "sim-vlc")) as capture:
        point = capture.points[0]
        # Whatever offset sync believes in, and however steep the slope.
        point.cfo_hz = np.full(len(point.frame_ok), 0.4e6)
        steeper = point.channel[:] * np.logspace(0, -2, 64)
        column = point.column
        monkeypatch.setattr(point, "column", lambda name: steeper if name == "channel" else column(name))
        summary = summarise_point(point)
    assert summary.problem is None
    assert summary.warnings[0].startswith("Narrow link")


def test_fading_is_no_drift_and_has_one_evm(cli):
    for seed, frames in enumerate([3, 10, 20, 50]):
        line = f"capture sim-fading --frames {frames} --seed {seed} --sweep notes.n=1,2"
        summary = cli(f"{line} --out s.h5 --force --json")
        assert not summary["drift"]["significant"]
    scores = hwloop.evaluate("s.h5", "linear").results
    assert [point["evm_db"] for point in summary["points"]] == pytest.approx([s.evm_db for s in scores], abs=0.01)


def test_a_link_that_differs_from_burst_to_burst_is_not_said_to_drift(cli):
    link = "sim-radio --set channel.cfo_hz=0 --set channel.tx_irr_db=20 --set channel.rx_irr_db=20"
    for seed in range(3):
        line = f"capture {link} --set run.frames_per_burst=2 --frames 12 --seed {seed} --sweep notes.n=1,2"
        assert not cli(f"{line} --out s.h5 --force --json")["drift"]["significant"]


@pytest.mark.parametrize("doppler_hz", [1500, 3000])
def test_fading_that_is_too_fast_for_the_pilots_is_not_blamed_on_the_payload(cli, doppler_hz):
    (point,) = cli(f"capture sim-fading --frames 10 --seed 1 --set channel.fading.doppler_hz={doppler_hz} --json")[
        "points"
    ]
    assert point["ber"] > 0.25
    assert point["problem"] is None
    assert "lower waveform.pilot_spacing" in point["warnings"][-1]
