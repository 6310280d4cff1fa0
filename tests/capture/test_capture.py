import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest

import hwloop
from hwloop.capture.schema import FORMAT_VERSION
from hwloop.phy.sync import Receiver
from tests import outside

SAMPLES = sorted((Path(__file__).parents[2] / "captures").glob("sample-v*.h5"))


def point(cli, options, status=0):
    return cli(f"capture {options} --force --out run.h5 --json", status)["points"][0]


def test_sim_awgn_is_within_a_quarter_db_of_theory(cli):
    found = point(cli, "sim-awgn --frames 120 --seed 1 --set channel.ebn0_db=4")
    assert (found["frames_sent"], found["frames_found"], found["receiver"]) == (120, 120, "linear")
    assert abs(outside.qpsk_loss_db(found["ber"], 4)) < 0.25
    assert found["evm_db"] == pytest.approx(-7.01, abs=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        "waveform.modulation=64qam --set waveform.code_rate=0.5",
        "waveform.kind=single-carrier --set waveform.modulation=256qam --set waveform.code_rate=0.375",
        "waveform.oversampling=4 --set waveform.if_hz=1e6 "
        "--set waveform.modulation=16qam --set waveform.code_rate=0.75",
    ],
)
def test_esn0_is_ebn0_times_bits_times_code_rate(cli, settings):
    found = point(cli, f"sim-awgn --frames 10 --seed 1 --set channel.ebn0_db=20 --set {settings}")
    assert found["evm_db"] == pytest.approx(-20 - 10 * np.log10(3), abs=0.15)


def test_generate_then_an_outside_channel_then_import(cli, rng):
    cli("generate sim-awgn --frames 60 --seed 9 --out tx.cf32")
    sent = np.fromfile("tx.cf32", np.complex64)
    noise = np.mean(np.abs(sent) ** 2) * 2 / (2 * 10**0.4)
    outside.channel(sent, rng, noise=noise, delay=777.7, gain=0.2j, cfo=2 / 128, ppm=-40, dc=0.1).tofile("rx.cf32")
    summary = cli("import rx.cf32 --bench tx.bench.toml --out rx.h5 --json")
    (found,) = summary["points"]
    assert (summary["complete"], found["frames_sent"], found["frames_found"]) == (True, 60, 60)
    assert found["cfo_hz"] == pytest.approx(31250, abs=2)
    assert abs(outside.qpsk_loss_db(found["ber"], 4)) < 0.25
    with hwloop.open_capture("rx.h5") as capture:
        np.testing.assert_array_equal(capture.points[0].tx_samples(np.arange(60)).ravel(), sent)


def test_bias_and_drive_matter_as_on_a_real_led(cli):
    def evm_db(setting):
        return point(cli, f"sim-vlc --frames 4 --seed 1 --set {setting}")["evm_db"]

    normal = evm_db("drive.vpp=2")
    assert normal < -25
    assert evm_db("drive.vpp=1") - normal == pytest.approx(6, abs=0.6)  # Linear, so noise sets it.
    assert evm_db("drive.vpp=10") > normal + 7
    assert evm_db("bias.current_a=0.02") > normal + 7


def test_the_same_seed_gives_the_same_samples_and_a_drawn_seed_is_printed(cli):
    printed = cli("capture sim-radio --frames 3 --out a.h5").stdout
    with hwloop.open_capture("a.h5") as capture:
        seed, first = capture.points[0].settings["run.seed"], capture.points[0].rx_samples[:]
    assert str(seed) in printed
    for name, other, same in (("b.h5", seed, True), ("c.h5", seed + 1, False)):
        hwloop.run_capture(hwloop.load_bench("sim-radio", {"run.frames": 3, "run.seed": other}), name)
        with hwloop.open_capture(name) as capture:
            assert np.array_equal(capture.points[0].rx_samples, first) == same


def test_plain_h5py_finds_the_documented_layout_and_the_summarys_figures(cli):
    found = point(cli, "sim-vlc --frames 5 --seed 2 --set waveform.alpha=0.8 --set notes.who=Zoë")
    assert cli("inspect run.h5 --json")["points"] == [found]
    with h5py.File("run.h5") as file:
        assert (file.attrs["format"], file.attrs["format_version"], file.attrs["simulated"]) == (
            "hwloop-capture",
            2,
            True,
        )
        assert tomllib.loads(file.attrs["bench"])["notes"] == {"who": "Zoë"}
        assert json.loads(file["points/0000"].attrs["read_back"])["bias"]["current_a"] == 0.09
        data = {name: dataset[:] for name, dataset in file["points/0000"].items()}
    assert (data["rx_samples"].dtype, data["rx_samples"].shape) == (np.complex64, (found["samples"],))
    assert not data["rx_samples"].imag.any()
    assert (data["rx_symbols"].dtype, data["tx_labels"].dtype) == (np.complex64, np.uint8)
    assert data["rx_symbols"].shape == data["tx_labels"].shape == (5, 48, 64)
    assert data["frame_number"].tolist() == [0, 1, 2, 3, 4]
    assert data["bursts"]["bias_current_a"].tolist() == [0.09]
    ideal = (data["constellation"][data["tx_labels"]] * data["channel"][:, None]) @ outside.correlation_matrix(
        64, 0.8, 4
    ).T
    error, signal = (np.sum(np.abs(values) ** 2, axis=(0, 1)) for values in (data["rx_symbols"] - ideal, ideal))
    assert found["evm_db"] == pytest.approx(10 * np.log10(error.sum() / signal.sum()), abs=0.01)
    assert found["evm_db_by_subcarrier"] == pytest.approx(10 * np.log10(error / signal), abs=0.02)
    assert data["noise_variance"].mean() == pytest.approx(error.sum() / ideal.size, rel=0.1)
    assert Path("run.h5").stat().st_size < 1.7 * data["rx_samples"].nbytes


def test_columns_act_as_arrays(cli):
    point(cli, "sim-awgn --frames 4")
    with hwloop.open_capture("run.h5") as capture, h5py.File("run.h5") as file:
        column, whole = capture.points[0].rx_symbols, file["points/0000/rx_symbols"][:]
        for index in (
            2,
            -1,
            slice(1, 3),
            (..., 0),
            ([3, 0], 5),
            np.array([True, False, True, False]),
            (),
            slice(None, None, -1),
        ):
            np.testing.assert_array_equal(column[index], whole[index])
        assert (column / 2).sum() == (whole / 2).sum()
        assert column.real.max() == whole.real.max()
    with pytest.raises(hwloop.InputError, match="is closed"):
        column[0]


@pytest.mark.parametrize("fault", ["overflow", "late"])
def test_a_faulty_burst_is_stored_counted_and_sent_again(cli, fault):
    found = point(cli, f"sim-awgn --frames 24 --seed 1 --set run.frames_per_burst=2 --set radio.faults.{fault}=0.3")
    with hwloop.open_capture("run.h5") as capture:
        bursts, numbers, starts = (
            getattr(capture.points[0], name) for name in ("bursts", "frame_number", "frame_start")
        )
    assert numbers.tolist() == list(range(24))
    assert found["faults"] == {fault: len(bursts) - 12}
    assert len(bursts) > 12
    assert not any(bursts["faults"][np.searchsorted(bursts["start"], starts) - 1])


def test_frames_of_a_burst_that_stays_faulty_are_lost_not_scored(cli):
    options = (
        "--set run.frames_per_burst=4 --set radio.faults.overflow=0.5 --set run.retries=0 --set channel.ebn0_db=20"
    )
    found = point(cli, f"sim-awgn --frames 32 --seed 1 {options}")
    assert found["frames_lost"] == 4 * found["faults"]["overflow"] == 32 - found["frames_found"]
    assert (found["bits"], found["ber"]) == (found["frames_found"] * 48 * 128, 0)


def test_coerced_settings_are_stored_and_a_wrong_rate_stops_the_run(cli):
    point(cli, "sim-awgn --frames 1 --set radio.rx_gain_db=3.3")
    with hwloop.open_capture("run.h5") as capture:
        assert capture.points[0].settings["radio.rx_gain_db"] == 3.3
        assert capture.points[0].read_back["radio"]["rx_gain_db"] == 3.5
    slow = "--set waveform.bandwidth_hz=5e3 --set radio.master_clock_hz=200e6"
    message = cli(f"capture sim-awgn {slow} --out slow.h5", status=2).stderr
    assert "10000 samples/s" in message
    assert "195312.5" in message
    assert [path.name for path in Path().iterdir()] == ["run.h5"]


def test_padding_in_seconds_keeps_the_first_frame_clear_of_the_transient(cli):
    fast = "sim-awgn --frames 4 --seed 1 --set waveform.bandwidth_hz=50e6 --set channel.ebn0_db=30"
    for setting, disturbed in ("", False), ("--set run.padding_s=0", True):
        found = point(cli, f"{fast} {setting}")
        assert (found["frames_found"], found["evm_db"]) == (4, pytest.approx(-33, abs=0.15 + disturbed))
        with hwloop.open_capture("run.h5") as capture:
            assert capture.points[0].variation(slice(1)).by_row == disturbed


def test_the_converters_clip_and_quantise(cli):
    # The DAC clips a complex Gaussian's rail at sqrt(2) / rms standard deviations.
    found = point(cli, "sim-awgn --frames 20 --seed 1 --set waveform.backoff_db=3")
    assert found["tx_clipped_fraction"] == pytest.approx(1 - (1 - 0.0455) ** 2, rel=0.1)
    assert "Clipping" in point(cli, "sim-awgn --frames 2 --set radio.rx_gain_db=21")["warnings"][0]
    found = point(cli, "sim-awgn --frames 5 --seed 1 --set radio.adc_bits=8 --set channel.ebn0_db=90")
    assert found["evm_db"] == pytest.approx(10 * np.log10(2 * 2**-14 / 12 / 2) + 24, abs=0.3)


def test_nothing_is_overwritten_without_force_nor_by_a_failed_run(cli):
    Path("run.h5").write_text("precious")
    assert "--force" in cli("capture sim-awgn --frames 1 --out run.h5", status=2).stderr
    cli("capture sim-awgn --frames 1 --out run.h5 --force --set radio.faults.dead=true", status=1)
    assert Path("run.h5").read_text() == "precious"
    assert point(cli, "sim-awgn --frames 1")["frames_found"] == 1
    assert [path.name for path in Path().iterdir()] == ["run.h5"]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_the_sample_of_each_format_version_opens_and_its_frames_are_still_ours(path):
    assert hwloop.inspect_capture(path).points[0].ber == 0
    with hwloop.open_capture(path) as capture:
        for stored in capture.recorded:
            np.testing.assert_array_equal(stored.layout.labels(stored.stream, stored.frame_number), stored.tx_labels)
            frames = Receiver(stored.layout, stored.stream).receive_all([stored.rx_samples[:]])
            assert frames.number[frames.ok].tolist() == stored.frame_number.tolist() == [0, 1]


def test_there_is_a_sample_of_this_format_version():
    assert f"sample-v{FORMAT_VERSION}.h5" in [path.name for path in SAMPLES]


def test_help_loads_no_numpy_and_capture_no_torch(tmp_path):
    script = """
import sys
from hwloop.cli import app
app(["--help"], standalone_mode=False)
assert "numpy" not in sys.modules
app(["capture", "--frames", "1", "--set", "waveform.alpha=0.8"], standalone_mode=False)
assert not {"torch", "matplotlib", "pyvisa"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_console_that_lacks_a_letter_still_gets_the_summary(tmp_path):
    words = [sys.executable, "-m", "hwloop", "capture", "--frames", "1", "--set", "notes.room=\u65e5"]
    result = subprocess.run(words, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (result.returncode, result.stdout.split()[-1]) == (0, b"\\u65e5")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sim-awgn --out run.MAT", "hwloop export"),
        ("sim-awgn --set channel.snr_db=10", "channel.ebn0_db"),
        ("bare.toml", 'driver = "sim"'),
    ],
)
def test_a_newcomers_slip_is_refused_with_its_remedy_before_anything_starts(cli, line, words):
    Path("bare.toml").write_text("[waveform]\nsubcarriers = 32\n")
    errors = cli(f"capture {line}", status=2).stderr
    assert words in errors
    assert "Seed" not in errors
    assert [path.name for path in Path().iterdir()] == ["bare.toml"]
