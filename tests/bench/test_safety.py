import signal
from typing import ClassVar

import numpy as np
import pytest

from hwloop import InputError, RunError, load_bench, open_bench
from hwloop.bench import registry, signals
from hwloop.bench.devices import BurstKey, RadioConfig, Reception


class Radio:
    """Hardware with a fixed full scale, from a lab's own package."""

    Config, simulated, identity, link, max_samples = RadioConfig, False, "a lab's own", None, 10**6
    sent: ClassVar = []

    def __init__(self, config, context):
        self.sent.clear()

    def configure(self, bench):
        rate = bench.waveform.sample_rate_hz
        return {"tx_rate_hz": rate, "rx_rate_hz": rate, "tx_gain_db": float(np.ceil(bench.radio.tx_gain_db))}

    def exchange(self, samples, key):
        self.sent.append(samples)
        return Reception(samples)

    def close(self):
        pass


DRIVER = {"radio": Radio}


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    """`sim-vlc` with that radio, which is found as an installed package's entry point."""
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text(
        f"[hwloop.drivers]\nown = {__name__}:DRIVER\nbroken = no_such_module:DRIVER\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    yield load_bench("sim-vlc", {"radio": {"driver": "own", "full_scale_vpp": 8.0}})
    registry._installed.cache_clear()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set bias.current_a=0.66", "peaks at 0.71 A"),
        ("--set bias.current_a=0.5 --set drive.vpp=9", "peaks at 0.725 A"),
        ("--set bias.current_a=0 --set drive.vpp=21", "10.5 V of reverse bias"),
        ("--set radio.tx_gain_db=40", "peaks at 5.09 A"),
        ("--set limits.max_current_a=0.1", "peaks at 0.14 A"),
        ("--set limits.max_tx_gain_db=-1", "at most limits.max_tx_gain_db"),
        ("--sweep bias.current_a=0.1,0.2,0.8", "peaks at 0.85 A"),
        ("--set limits.max_current_a=0.71", "cannot raise"),
        ("--set LIMITS.Max_Reverse_V=11", "cannot raise"),
        ("--set limits={max_current_a=5}", "cannot raise"),
        ("--set limits={}", "cannot raise or remove"),
        ("--sweep limits.max_current_a=0.5,5", "cannot raise"),
        ("--set bias.driver=manual --set bias.current_a=1", "peaks at 1.05 A"),
        ("--set bias.driver=manual --sweep bias.current_a=0.1,0.2", "cannot change during a run"),
    ],
)
def test_a_run_past_the_limits_is_refused_before_any_device_is_opened(cli, monkeypatch, tmp_path, options, message):
    monkeypatch.setattr("hwloop.bench.connections.Devices.connect", lambda *_: pytest.fail("opened"))
    assert message in cli(f"capture sim-vlc {options}", 2).stderr
    assert not list(tmp_path.rglob("*.h5*"))


def test_the_limit_itself_is_allowed_and_may_be_lowered():
    assert load_bench("sim-vlc", {"bias.current_a": 0.65}).bias.current_a == 0.65
    assert load_bench("sim-vlc", {"limits.max_current_a": 0.14}).limits.max_current_a == 0.14


def test_an_led_needs_limits_and_reverse_bias_needs_stating(tmp_path):
    lines = load_bench("sim-vlc").to_toml().splitlines()
    (path := tmp_path / "led.toml").write_text("\n".join(line for line in lines if not line.startswith("max_")))
    with pytest.raises(InputError, match=r"must state limits\.max_current_a"):
        load_bench(path)
    with pytest.raises(InputError, match="reverse bias"):
        load_bench(path, {"limits.max_current_a": 0.3, "bias.current_a": 0.04})
    with pytest.raises(InputError, match="cannot raise"):
        load_bench(path, {"limits.max_current_a": 0.3, "limits.max_reverse_v": 1})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"drive.amps_per_volt": 0.001}, "cannot lower"),
        ({"radio.full_scale_vpp": 4.0}, "cannot change the wiring"),
        ({"radio.full_scale_vpp": None}, "full_scale_vpp is missing"),
        ({"drive.vpp": 9.0}, "at most radio.full_scale_vpp"),
        ({"drive": None, "bias": None, "channel": None}, "cannot lower"),
        ({"waveform.if_hz": 0.0, "channel": None}, "real signal"),
    ],
)
def test_overrides_cannot_sidestep_the_limits_on_hardware(hardware, overrides, message):
    with pytest.raises(InputError, match=message):
        load_bench(hardware, overrides)


def test_a_radio_drives_the_led_against_its_stated_full_scale(hardware):
    with open_bench(hardware) as rig:
        rig.exchange(np.array([1, -0.5 + 1j]), BurstKey(1))
    assert Radio.sent[0].tolist() == [0.25, -0.125]


def test_a_gain_that_the_radio_rounds_past_the_limit_is_refused(hardware):
    bench = load_bench(hardware, {"radio.tx_gain_db": 0.5, "limits.max_tx_gain_db": 0.5})
    with pytest.raises(InputError, match="rounded"), open_bench(bench):
        pass


def test_nothing_is_sent_after_a_setting_that_failed_half_way(hardware):
    with open_bench(hardware) as rig:
        with pytest.raises(InputError, match="rounded"):
            rig.apply(load_bench(hardware, {"radio.tx_gain_db": 0.5, "limits.max_tx_gain_db": 0.5}))
        with pytest.raises(RunError, match="not applied in full"):
            rig.exchange(np.ones(4), BurstKey(1))
        assert not Radio.sent
        rig.apply(hardware)
        rig.exchange(np.ones(4), BurstKey(1))
    assert len(Radio.sent) == 1


def test_a_broken_driver_package_harms_no_other(hardware):
    with pytest.raises(RunError, match=r"broken.*does not load"):
        load_bench("sim-awgn", {"radio.driver": "broken"})
    with pytest.raises(InputError, match=r"must be one of .*own, sim"):
        load_bench("sim-awgn", {"radio.driver": "simm"})


def test_a_tone_and_a_burst_share_the_drive():
    with open_bench(load_bench("sim-vlc", {"ac.driver": "sim"})) as rig:
        with pytest.raises(InputError, match=r"at most drive\.vpp"), rig.tone(1e5, 2.1):
            pass
        with rig.tone(1e5, 1.0), pytest.raises(InputError, match=r"-0\.5 to 0\.5"):
            rig.exchange(np.full(100, 0.6), BurstKey(1))


def test_compliance_stops_a_simulated_run_too(cli):
    assert "compliance voltage" in cli("capture sim-vlc --set bias.compliance_v=2.5", 1).stderr


def test_a_supply_set_by_hand_says_that_it_cannot_be_switched_off(cli):
    options = "sim-vlc --set bias.driver=manual"
    assert "cannot switch off" in cli(f"capture {options} --frames 1 --set run.warm_up_s=0").stderr
    assert "cannot switch off" in cli(f"off {options}", 1).stdout


def test_off_does_not_pass_on_a_bench_with_nothing_to_switch(cli):
    assert "names no device" in cli("off wifi-legacy", 2).stderr


def test_nested_blocks_share_one_interrupt():
    with signals.interruptible():
        with pytest.raises(KeyboardInterrupt), signals.interruptible():
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)


def test_an_interrupt_that_was_swallowed_does_not_make_the_run_deaf(monkeypatch):
    monkeypatch.setattr(signals, "_DEAF_S", -1)
    with signals.interruptible():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
