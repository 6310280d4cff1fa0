"""What every bench must do, whatever its drivers. Subclass `Contract` with a `bench` fixture.

These tests may run on real hardware, so they stay within the bench's own settings, and assume only that what is sent
arrives.
"""

import json
import math

import numpy as np
import pytest

from hwloop import InputError, RunError, load_bench, open_bench, open_capture, run_capture
from hwloop.bench.connections import guarded_devices
from hwloop.bench.devices import BurstKey
from hwloop.bench.off import switch_off
from hwloop.phy.identity import Stream
from hwloop.run.burst import send_frames


def output_current(bench):
    """What the bias source says over a new connection, before anything is changed."""
    with guarded_devices(bench) as devices:
        return devices.connect("bias").output_current()


def switchable(bench):
    return bench.bias is not None and not bench.bias.by_hand


class Contract:
    def test_devices_identify_themselves_and_read_their_settings_back(self, bench):
        with open_bench(bench) as rig:
            read_back = json.loads(json.dumps(rig.read_back, allow_nan=False))
            rig.apply(bench)
            assert json.loads(json.dumps(rig.read_back)) == read_back
            assert rig.radio.max_samples > 2 * bench.padding
        assert read_back.keys() == {role for role in ("radio", "bias", "ac") if getattr(bench, role)}
        assert all(device["identity"] for device in read_back.values())
        assert read_back["radio"]["tx_rate_hz"] == pytest.approx(bench.waveform.sample_rate_hz, rel=1e-6)
        assert read_back["radio"]["rx_rate_hz"] >= 2 * bench.waveform.if_hz + bench.waveform.occupied_hz

    def test_each_burst_returns_its_own_frame_and_then_falls_silent(self, bench):
        with open_bench(bench) as rig:
            for number in range(3):
                *_, burst = send_frames(rig, Stream(7), np.array([number]))
                assert burst.frames.number[burst.frames.ok].tolist() == [number]
            loud = burst.reception.samples
            length = round(len(loud) * bench.waveform.sample_rate_hz / rig.rx_rate_hz) // 3
            quiet = rig.exchange(np.zeros(length), BurstKey(7))[0].samples
        assert (loud.dtype, loud.ndim) == (np.complex64, 1)
        assert np.abs(loud.view(np.float32)).max() <= 1.01
        assert len(quiet) / rig.rx_rate_hz >= length / bench.waveform.sample_rate_hz
        assert quiet.var() < 0.7 * loud.var()

    def test_samples_beyond_full_scale_never_reach_the_device(self, bench):
        with open_bench(bench) as rig:
            for value in (1.01, -1.01j, math.nan, math.inf):
                with pytest.raises(InputError, match="finite"):
                    rig.exchange(np.array([0, value] * 500), BurstKey(1))

    def test_a_capture_holds_every_frame(self, bench, tmp_path):
        settings = {"run.frames": 3, "run.seed": 3, "run.warm_up_s": 0.0, "sweep": {}}
        summary = run_capture(load_bench(bench, settings), tmp_path / "contract.h5")
        assert summary["points"][0]["frames_found"] == 3
        with open_capture(tmp_path / "contract.h5") as capture:
            assert sorted(capture.points[0].frame_number[:]) == [0, 1, 2]
        assert not switchable(bench) or output_current(bench) is None

    def test_the_bias_flows_and_is_off_after_an_exception(self, bench):
        if not switchable(bench):
            pytest.skip("no bias source that hwloop can switch")
        with pytest.raises(ZeroDivisionError), open_bench(bench) as rig:  # noqa: PT012
            assert rig.bias.output_current() == pytest.approx(bench.bias.current_a, rel=0.02, abs=1e-3)
            reading = rig.measure_bias()
            assert not abs(reading.current_a - bench.bias.current_a) > max(0.05 * bench.bias.current_a, 0.002)
            assert not reading.voltage_v >= bench.bias.compliance_v
            raise ZeroDivisionError
        assert output_current(bench) is None
        assert all(output.off for output in switch_off(bench).outputs)

    def test_the_ac_source_plays_what_it_is_asked(self, bench):
        if bench.ac is None:
            pytest.skip("no AC source")
        with open_bench(bench) as rig, rig.tone(250e3, bench.drive.vpp / 4) as read_back:
            assert read_back["frequency_hz"] == pytest.approx(250e3)
            assert read_back["vpp"] == pytest.approx(bench.drive.vpp / 4, rel=0.01)

    def test_hardware_is_held_by_one_run_at_a_time(self, bench):
        if not any(config.addresses() for config in (bench.radio, bench.bias, bench.ac) if config):
            pytest.skip("no hardware")
        with open_bench(bench) as rig:
            with pytest.raises(RunError, match="in use by another"), open_bench(bench):
                pass
            *_, burst = send_frames(rig, Stream(7), np.array([0]))
            assert burst.frames.ok.all()
