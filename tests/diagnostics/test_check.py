import numpy as np
import pytest

from hwloop.bench.loading import load_bench
from hwloop.diagnostics.check import check_bench


def steps(result):
    return {step["name"]: step for step in result["steps"]}


def test_a_good_bench_passes_with_its_true_figures(cli):
    result = cli("check sim-awgn --set run.seed=1 --set channel.ebn0_db=17 --set channel.cfo_hz=-3000 --json")
    assert result["ok"]
    assert list(steps(result))[:3] == ["software", "radio", "limits"]
    link = result["link"]
    assert link["snr_db"] == pytest.approx(20, abs=0.3)
    assert link["cfo_hz"] == pytest.approx(-3000, abs=20)
    assert link["level_dbfs"] == pytest.approx(-24, abs=0.3)
    assert link["clipped_fraction"] == 0


@pytest.mark.parametrize(
    ("setting", "name", "status", "remedy"),
    [
        ("radio.rx_gain_db=20", "clipping", "failed", "Lower radio.rx_gain_db"),
        ("radio.faults.dead=true", "frames", "failed", "No signal"),
        ("radio.faults.overflow=1", "burst", "failed", "Lower the sample rate"),
        ("radio.master_clock_hz=9e6", "settings", "failed", "Use a bandwidth of"),
        ("bias.compliance_v=2.5", "settings", "failed", "higher bias.compliance_v"),
        ("radio.rx_gain_db=-30", "level", "warning", "raise radio.rx_gain_db"),
        ("channel.optics.distance_m=3.5", "snr", "warning", "hwloop monitor"),
    ],
)
def test_each_failure_says_what_to_do(cli, setting, name, status, remedy):
    step = steps(cli(f"check sim-vlc --set run.seed=1 --set {setting} --json", int(status == "failed")))[name]
    assert step["status"] == status
    assert remedy in step["detail"]


@pytest.mark.parametrize("source", ["radio", "ac"])
def test_the_response_is_that_of_the_led_and_its_bias_tees(source):
    overrides = {"channel.led.bandwidth_hz": 1e6, "run.seed": 1} | ({"ac.driver": "sim"} if source == "ac" else {})
    response = check_bench(load_bench("sim-vlc", overrides), response=True).response

    def theory_db(hz):
        return -10 * np.log10(1 + (hz / 1e6) ** 2) - 20 * np.log10(1 + (20e3 / hz) ** 2)

    expected = theory_db(np.array(response.frequencies_hz))
    assert response.source == source
    np.testing.assert_allclose(response.gains_db, expected - expected.max(), atol=0.15)
    for corner_hz in (response.low_cutoff_hz, response.cutoff_hz):
        assert theory_db(corner_hz) - expected.max() == pytest.approx(-3.01, abs=0.1)


def test_no_cutoff_is_made_up(cli):
    result = cli("check sim-vlc --response --json")
    assert result["response"]["cutoff_hz"] is None
    assert "above 1.6 MHz" in steps(result)["response"]["detail"]
    dead = cli("check sim-vlc --response --set radio.faults.dead=true --set run.seed=1 --json", 1)
    assert dead["response"] is None
    assert "No tone" in steps(dead)["response"]["detail"]
    assert "measures an LED" in cli("check sim-radio --response", 2).stderr


def test_check_and_capture_agree_on_the_evm_of_sefdm_on_a_moving_channel(cli):
    link = "sim-fading --set run.seed=1 --set waveform.alpha=0.8 --set channel.ebn0_db=40"
    link += " --set channel.fading.delay_spread_s=1e-6"
    checked = cli(f"check {link} --json")["link"]
    (point,) = cli(f"capture {link} --frames {checked['frames_sent']} --out run.h5 --json")["points"]
    assert checked["evm_db"] == pytest.approx(point["evm_db"], abs=0.5)
