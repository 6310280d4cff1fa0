"""Addresses, settings and models, on the fake UHD."""

from pathlib import Path

import numpy as np
import pytest

from hwloop import InputError, RunError, load_bench, open_bench, open_capture, run_capture
from hwloop.bench.devices import BurstKey
from hwloop_drivers.usrp.config import device_args
from tests.drivers.usrp.fake_uhd import CALIBRATION

LED = {
    "radio.full_scale_vpp": 2.0,
    "bias.driver": "sim",
    "bias.current_a": 0.09,
    "bias.compliance_v": 4.0,
    "drive.vpp": 0.5,
    "drive.amps_per_volt": 0.02,
    "limits.max_current_a": 0.2,
}


def bench_on(radio, name="usrp-loopback", others=(), **keys):
    given = {f"radio.{key}": value for key, value in keys.items()}
    return load_bench(name, {"radio.args": radio.args, "run.frames": 3, "run.seed": 1, **dict(others), **given})


def assert_clean(summary):
    for point in summary.points:
        assert (point.frames_found, point.ber) == (point.frames_sent, 0)
        assert point.evm_db < -35


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ("addr=192.168.10.2", "addr=192.168.10.2"),
        (" Addr = 192.168.40.2, master_clock_rate=184.32e6,", "addr=192.168.40.2,master_clock_rate=184.32e6"),
        ("serial=31A5B2C", "serial=31A5B2C,type=b200"),
        ("type=B200,name=left", "type=b200,name=left"),
        ("resource=RIO0", "resource=RIO0,type=x300"),
        ("type=n3xx,mgmt_addr=10.0.0.5,skip_init", "type=n3xx,mgmt_addr=10.0.0.5,skip_init"),
    ],
)
def test_args_send_uhd_to_one_place(typed, given):
    assert device_args(typed) == given


@pytest.mark.parametrize(
    "args",
    [
        " ",
        "type=b200",
        "192.168.10.2",
        "addr=",
        "addr=192.168.10.255",
        "type=x300,serial=31A5B2C",
        "type=usrp2,resource=RIO0",
        "mgmt_addr=10.0.0.5",
        "addr0=192.168.10.2,addr1=192.168.20.2",
        "type=x300 addr=192.168.10.2",
    ],
)
def test_args_that_would_broadcast_never_reach_uhd(fake, cli, args):
    assert "radio.args" in cli(f"capture usrp-loopback --set 'radio.args={args}'", 2).stderr
    assert not fake.opened


@pytest.mark.parametrize("name", ["usrp-loopback", "usrp-two-radios", "usrp-vlc"])
def test_a_shipped_bench_has_no_address(fake, cli, name):
    assert "radio.args is missing: must be the USRP's address" in cli(f"capture {name}", 2).stderr
    assert not fake.opened


@pytest.mark.parametrize("left_out", [key for key in LED if key != "bias.driver"])
def test_usrp_vlc_runs_on_no_one_elses_led_values(plug, left_out):
    with pytest.raises(InputError, match=left_out):
        bench_on(plug("N210", board="LF"), "usrp-vlc", {key: LED[key] for key in LED if key != left_out})


def test_a_usrp_that_is_not_there_is_named(fake, cli):
    error = cli("capture usrp-loopback --set radio.args=serial=ABSENT", 1).stderr
    assert "No USRP answers at radio.args = 'serial=ABSENT,type=b200'" in error


def test_one_run_at_a_time_holds_a_usrp_however_it_is_spelt(plug):
    radio = plug("X310")
    other = bench_on(radio, args=f"type=x300, {radio.args.upper()}")
    with open_bench(bench_on(radio)), pytest.raises(RunError, match=radio.args), open_bench(other):
        pass


@pytest.mark.parametrize("model", ["B210", "N210", "X310"])
def test_requested_and_actual_settings_are_stored(plug, tmp_path, model):
    radio = plug(model)
    summary = run_capture(bench_on(radio, tx_gain_db=10.2, lo_offset_hz=3e6), tmp_path / "a.h5")
    assert_clean(summary)
    assert not summary.simulated
    with open_capture(tmp_path / "a.h5") as capture:
        point = capture.points[0]
        assert point.settings["radio.tx_gain_db"] == 10.2
        expected = {
            "identity": f"USRP {model}, serial F{model}",
            "software": "UHD fake",
            "tx_gain_db": 10.0,
            "rx_gain_db": 20.0,
            "tx_rate_hz": 2e6,
            "rx_frequency_hz": 2.45e9,
            "rx_lo_hz": 2.453e9,
            "rx_antenna": "RX2",
            "tx_master_clock_hz": radio.master_clock,
        }
        assert expected.items() <= point.read_back["radio"].items()


def test_a_rate_that_the_radio_cannot_give_stops_the_run_before_any_frame(fake, plug, tmp_path):
    bench = bench_on(plug("N210"), others={"waveform.bandwidth_hz": 5e3})
    with pytest.raises(InputError, match=r"needs 10000 samples/s, but the radio gives 195312\.5"):
        run_capture(bench, tmp_path / "a.h5")
    assert fake.recordings == 0


def test_an_odd_decimation_is_warned_of(plug, caplog):
    with open_bench(bench_on(plug("N210"), others={"waveform.oversampling": 4})):
        assert "master clock over 25" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"frequency_hz": 1e6}, "frequency_hz = 1000000: must be from 10000000 to 6000000000"),
        ({"rx_frequency_hz": 7e9}, "rx_frequency_hz = 7000000000: must be from"),
        ({"lo_offset_hz": 150e6}, "tuned to 2500000000 Hz instead"),
        ({"tx_gain_db": 60}, "tx_gain_db = 60: must be from 0 to 31.5"),
        ({"rx_gain_db": -3}, "rx_gain_db = -3: must be from 0 to 31.5"),
        ({"analog_bandwidth_hz": 2e6}, "must be 40000000 on the UBX TX board"),
        ({"rx_antenna": "A"}, "must be one of RX2, TX/RX"),
        ({"rx_antenna": "tx/rx"}, "cannot receive while it transmits"),
        ({"tx_subdev": "A:A"}, "Leave it out to use 'A:0'"),
        ({"rx_channel": 1}, "must be below 1"),
        ({"clock_source": "gpsdo"}, "offers only internal, external"),
    ],
)
def test_what_uhd_would_clip_or_reject_is_refused(fake, plug, keys, message):
    with pytest.raises(InputError, match=message), open_bench(bench_on(plug("X310"), **keys)):
        pass
    assert fake.recordings == 0


def test_an_oscillator_that_does_not_lock_stops_the_run(plug):
    with (
        pytest.raises(RunError, match="TX oscillator does not lock"),
        open_bench(bench_on(plug("N210", lo_locks=False))),
    ):
        pass


def test_a_sweep_touches_only_what_changes(fake, plug, tmp_path):
    assert_clean(run_capture(bench_on(plug("X310")), tmp_path / "a.h5", sweep={"radio.tx_gain_db": [0, 5, 10]}))
    assert fake.calls["set_tx_gain"] >= 3
    for name in ("set_rx_gain", "set_tx_freq", "set_rx_freq", "set_tx_rate", "set_rx_rate", "get_tx_stream"):
        assert fake.calls[name] == 1


def test_a_b210_is_tuned_again_after_its_master_clock_moves(plug, tmp_path):
    assert_clean(run_capture(bench_on(plug("B210")), tmp_path / "a.h5", sweep={"waveform.bandwidth_hz": [1e6, 3e6]}))


@pytest.mark.parametrize("rates_msps", [(16, 20), (12, 14), (8, 9), (61.44, 0.1, 30, 7.68)])
def test_a_b210_goes_from_any_rate_to_any_other(plug, rates_msps):
    radio = plug("B210")
    benches = [load_bench(bench_on(radio), {"waveform.bandwidth_hz": rate * 1e6 / 2}) for rate in rates_msps]
    with open_bench(benches[0]) as rig:
        for bench, rate in zip(benches, rates_msps, strict=True):
            rig.apply(bench)
            assert (radio.tx.rate, radio.rx.rate) == pytest.approx((rate * 1e6, rate * 1e6))
            assert radio.tx.frequency == radio.rx.frequency == bench.radio.frequency_hz


def test_a_b210_keeps_a_master_clock_that_its_args_state(plug):
    radio = plug("B210")
    with open_bench(load_bench(bench_on(radio), {"radio.args": f"{radio.args},master_clock_rate=24e6"})):
        assert (radio.master_clock, radio.rx.rate) == (24e6, 2e6)


@pytest.mark.parametrize("model", ["N310", "X410"])
def test_a_radio_with_no_corrections_to_set_runs_unless_it_is_asked_to(plug, tmp_path, model):
    bench = load_bench(bench_on(plug(model)), {"waveform.bandwidth_hz": 1.25e6})
    assert_clean(run_capture(bench, tmp_path / "a.h5"))
    for key in ("dc_correction", "iq_correction"):
        with pytest.raises(InputError, match=f"radio.{key} = false: the USRP {model}"):  # noqa: SIM117
            with open_bench(load_bench(bench, {f"radio.{key}": False})):
                pass


def test_a_b210s_tracking_loops_can_be_switched_off(plug):
    radio = plug("B210")
    with open_bench(bench_on(radio, dc_correction=False, iq_correction=False)) as rig:
        assert (radio.rx.auto_dc, radio.rx.auto_iq) == (False, False)
        rig.apply(bench_on(radio))
        assert (radio.rx.auto_dc, radio.rx.auto_iq) == (True, True)


@pytest.mark.parametrize("model", ["N210", "X310"])
def test_stored_calibration_stays_off_through_a_retune_and_comes_back(plug, model):
    radio, off = plug(model), {"dc_correction": False, "iq_correction": False}
    with open_bench(bench_on(radio, **off)) as rig:
        rig.apply(bench_on(radio, frequency_hz=915e6, **off))
        assert (radio.rx.auto_dc, radio.rx.dc, radio.rx.iq, radio.tx.dc, radio.tx.iq) == (False, 0, 0, 0, 0)
        rig.apply(bench_on(radio, frequency_hz=915e6))
        assert (radio.rx.auto_dc, radio.rx.iq, radio.tx.iq) == (True, CALIBRATION, CALIBRATION)


@pytest.mark.parametrize(("model", "subdev", "antenna"), [("N210", "A:A", ""), ("X310", "A:0", "A")])
def test_usrp_vlc_sends_a_real_signal_on_connector_a(fake, plug, tmp_path, model, subdev, antenna):
    radio = plug(model, board="LF")
    bench = bench_on(radio, "usrp-vlc", LED)
    assert_clean(run_capture(bench, tmp_path / "a.h5"))
    assert {(side.subdev, side.antenna) for side in (radio.tx, radio.rx)} == {(subdev, antenna)}
    assert not radio.rx.auto_dc
    with open_bench(bench) as rig:
        rig.exchange(np.ones(100), BurstKey(1))
    assert np.all(fake.burst.samples * LED["radio.full_scale_vpp"] == LED["drive.vpp"])


def test_usrp_vlc_does_not_run_on_an_rf_board(plug):
    with pytest.raises(InputError, match="tx_antenna = 'A'"), open_bench(bench_on(plug("X310"), "usrp-vlc", LED)):
        pass


@pytest.mark.parametrize(("model", "board", "if_hz"), [("N210", "LF", 2e6), ("X310", "Basic", 140e6)])
def test_complex_baseband_needs_an_if_on_a_real_connector(plug, tmp_path, model, board, if_hz):
    radio, keys = plug(model, board=board), {"tx_antenna": "a", "rx_antenna": "a", "rx_gain_db": 0}
    with pytest.raises(InputError, match="would lose its Q"):
        run_capture(bench_on(radio, frequency_hz=0, **keys), tmp_path / "a.h5")
    assert_clean(run_capture(bench_on(radio, frequency_hz=if_hz, **keys), tmp_path / "b.h5"))


def test_complex_baseband_can_use_both_connectors(plug, tmp_path):
    keys = {"tx_antenna": "AB", "rx_antenna": "AB", "rx_gain_db": 0, "frequency_hz": 0}
    assert_clean(run_capture(bench_on(plug("N210", board="LF"), **keys), tmp_path / "a.h5"))


def test_the_manuals_way_to_measure_full_scale_plays_half_of_it(fake, plug):
    page = (Path(__file__).parents[3] / "docs" / "benches.md").read_text("utf-8")
    script = page.partition("```python")[2].partition("```")[0]
    exec(script.replace("addr=192.168.10.2", plug("N210", board="LF").args).replace("25_000_000", "1000"), {})
    assert fake.burst.sender.is_real
    assert np.abs(np.fft.rfft(fake.burst.samples.real))[round(1e6 / fake.burst.rate * 1000)] == pytest.approx(0.5 * 500)


def test_the_led_is_off_before_the_usrp_is_released(plug, monkeypatch):
    currents = []
    with open_bench(bench_on(plug("N210", board="LF"), "usrp-vlc", LED)) as rig:
        monkeypatch.setattr(rig.radio, "close", lambda: currents.append(rig.bias.output_current()))
        assert rig.bias.output_current() == LED["bias.current_a"]
    assert currents == [None]
