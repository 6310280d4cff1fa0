import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import signal

import hwloop
from hwloop.channel.symbols import SymbolLink
from hwloop.cli.twin import _figure_rows
from hwloop.learn import fit_bursts, fit_captures
from hwloop.learn.twin.figures import Figures
from hwloop.phy.identity import Stream
from hwloop.run.burst import send_frames
from tests import outside
from tests.learn.twin import links

OVERDRIVEN = {"drive.vpp": 8, "waveform.symbols_per_frame": 24}


def record(bench, settings, path, frames=8, seed=1):
    bench = hwloop.load_bench(bench, settings | {"run.frames": frames, "run.seed": seed})
    return hwloop.run_capture(bench, path, force=True).points[0]


@pytest.fixture(scope="module")
def led(tmp_path_factory):
    """The report of a twin of an overdriven LED."""
    folder = tmp_path_factory.mktemp("led")
    record("sim-vlc", OVERDRIVEN | {"notes.address": "192.0.2.7"}, folder / "led.h5", frames=6)
    return fit_captures(folder / "led.h5", folder / "twin.toml")


@pytest.mark.parametrize("other", [{}, {"waveform.alpha": 0.8}, {"waveform.modulation": "16qam"}, {"drive.vpp": 6}])
def test_an_overdriven_led_is_predicted(led, tmp_path, other):
    true = record("sim-vlc", OVERDRIVEN | other, tmp_path / "true.h5", 20, seed=2)
    assert record(led.path, other, tmp_path / "twin.h5", 20, seed=2).evm_db == pytest.approx(true.evm_db, abs=0.3)


def test_the_report_says_how_good_the_twin_is(led):
    figures = led.figures
    assert 0 <= figures.nmse_db - figures.noise_floor_db < 1
    assert figures.distortion_db == pytest.approx(led.points[0].recorded.evm_db, abs=3)
    assert (figures.cfo_hz, figures.clock_ppm, figures.linewidth_hz, figures.tx_irr_db) == (0, 0, 0, None)
    assert figures.passband_hz == pytest.approx((0.5e6, 1.5e6), abs=3e4)


def test_the_file_holds_only_simulated_devices_and_no_notes_or_seed(led):
    text = Path(led.path).read_text("utf-8")
    table = tomllib.loads(text)
    assert (table["radio"]["driver"], table["bias"]["driver"]) == ("sim", "sim")
    assert "192.0.2.7" not in text
    assert "seed" not in table["run"]
    assert not {"led", "ebn0_db"} & set(table["channel"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("--set bias.current_a=0.05", "must be 0.09, the bias that this twin was fitted at"),
        ("--sweep bias.current_a=0.09,0.1", "the bias that this twin was fitted at"),
        ("--set waveform.oversampling=8", "must be 4e+06"),
        ("--set waveform.if_hz=0", "for a real signal"),
        ("--set channel.twin.weights=absent.safetensors", "Copy the two together"),
    ],
)
def test_what_was_not_measured_is_refused(led, cli, setting, message):
    assert message in cli(f"capture '{led.path}' --frames 1 {setting}", 2).stderr


def test_damaged_weights_are_named(led, cli):
    shutil.copy(led.path, ".")
    Path(Path(led.weights).name).write_bytes(Path(led.weights).read_bytes()[:-9])
    assert "must be the whole file" in cli("capture twin.toml", 2).stderr


def test_a_twin_moves_and_a_stored_bench_needs_no_other_file(led, cli):
    Path("elsewhere").mkdir()
    for path in (led.path, led.weights):
        shutil.copy(path, "elsewhere")
    first = cli("capture elsewhere/twin.toml --frames 2 --seed 1 --set waveform.modulation=16qam --out a.h5 --json")
    shutil.rmtree("elsewhere")
    with hwloop.open_capture("a.h5") as capture:
        Path("stored.toml").write_text(capture.attributes["bench"], "utf-8")
    assert cli("capture stored.toml --out b.h5 --json")["points"][0]["evm_db"] == first["points"][0]["evm_db"]


def test_check_passes_on_a_twin_and_capturing_loads_no_torch(led, cli):
    assert "ready to capture" in cli(f"check '{led.path}'").stdout
    script = "import sys, hwloop; hwloop.run_capture(hwloop.load_bench(sys.argv[1], {'run.frames': 1}), 'a.h5')"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules", led.path], check=True)


def test_a_radio_gives_back_its_settings_and_its_evm_for_other_waveforms(cli):
    settings = {"radio.tx_gain_db": 6, "channel.linewidth_hz": 5, "channel.clock_ppm": -20, "channel.tx_irr_db": 25}
    record("sim-radio", settings, "radio.h5", 12)
    report = cli("twin radio.h5 --out twin.toml --json")
    figures, channel = report["figures"], hwloop.load_bench("twin.toml").channel
    assert "taps" not in tomllib.loads(Path("twin.toml").read_text("utf-8"))["channel"], (
        "only what was fitted is written"
    )
    assert (channel.tx_irr_db, channel.rx_irr_db, channel.clock_ppm) == pytest.approx((25, 30, -20), abs=0.5)
    assert (channel.tx_image_deg, channel.rx_image_deg, channel.cfo_hz) == pytest.approx((60, 60, 4800), abs=10)
    assert channel.linewidth_hz == pytest.approx(5, rel=0.25)
    assert (channel.ebn0_db, figures["snr_db"]) == pytest.approx((20, 23), abs=0.3)
    assert 10 < figures["weights"] < 50
    assert report["simulated"]
    assert not report["warnings"]
    for other in ({"waveform.alpha": 0.8}, {"waveform.modulation": "16qam"}):
        true = record("sim-radio", settings | other, "true.h5", 20, seed=2)
        assert record("twin.toml", other, "twin.h5", 20, seed=2).evm_db == pytest.approx(true.evm_db, abs=0.3)


def test_a_single_carrier_link_and_the_printed_report(cli):
    record("sim-thz", {}, "thz.h5", 12)
    printed = cli("twin thz.h5").stdout
    assert all(words in printed for words in ("simulated", "Held-out NMSE", "Noise floor", "IRR", "Compression", "BER"))
    other = {"waveform.modulation": "qpsk"}
    true = record("sim-thz", other, "true.h5", 20, seed=2)
    assert record("twin.toml", other, "twin.h5", 20, seed=2).evm_db == pytest.approx(true.evm_db, abs=0.2)
    assert "--force" in cli("twin thz.h5", 2).stderr
    assert cli("ber twin.toml --bits 2 --scheme qam --ebn0 -1 --json")["results"][0]["ber"] > 0.05


def test_images_under_bpsk_are_not_taken_for_phase_noise(tmp_path):
    settings = {"channel.ebn0_db": 30}
    record("sim-thz", settings | {"waveform.modulation": "bpsk"}, tmp_path / "bpsk.h5")
    report = fit_captures(tmp_path / "bpsk.h5", tmp_path / "twin.toml")
    assert report.figures.linewidth_hz == 0
    true = record("sim-thz", settings, tmp_path / "true.h5")
    twin = record(report.path, {"waveform.modulation": "64qam"}, tmp_path / "twin.h5")
    assert twin.evm_db == pytest.approx(true.evm_db, abs=0.3)


def imported(through, frames, path, settings=None, name="sim-awgn", rate_hz=None):
    bench = hwloop.load_bench(name, (settings or {}) | {"run.frames": frames, "run.seed": 3})
    hwloop.generate(bench, "tx.cf32", force=True)
    through(np.fromfile("tx.cf32", np.complex64)).astype(np.complex64).tofile("rx.cf32")
    return hwloop.import_recording("rx.cf32", path, "tx.bench.toml", rate_hz=rate_hz, force=True).points[0]


@pytest.mark.parametrize(("frames", "loops", "scale"), [(8, 1, 1.0), (1, 6, 3000.0)], ids=["once", "looped, in counts"])
@pytest.mark.slow
def test_an_outside_channel_is_fitted_from_an_import(cli, rng, frames, loops, scale):
    def through(sent):
        sent = np.tile(sent + 0.08j * sent.conj(), loops)
        sent = sent / (1 + abs(sent / 0.45) ** 4) ** 0.25 * np.exp(1j * abs(sent) ** 2)
        arriving = outside.channel(sent, rng, delay=333.4, cfo=1.3e-3, ppm=17, taps=(1, 0.4j, 0, -0.2), gain=0.3)
        noise = signal.lfilter([1, 0.6j], 1, 0.002 * rng.standard_normal(2 * len(arriving)).view(complex))
        return scale * (arriving + 0.05 * arriving.conj() + 0.02 + noise)

    imported(through, frames, "air.h5")
    figures = fit_captures("air.h5", "twin.toml").figures
    assert (figures.cfo_hz, figures.clock_ppm) == pytest.approx((2600, 17), abs=0.3)
    assert (figures.tx_irr_db, figures.rx_irr_db) == pytest.approx((21.9, 26), abs=0.3)
    assert figures.coloured_noise
    assert figures.nmse_db - figures.noise_floor_db < 0.5
    assert hwloop.load_bench("twin.toml").channel.ebn0_db is None
    other, loops = {"waveform.alpha": 0.8}, 1
    true = imported(through, 20, "true.h5", other)
    assert record("twin.toml", other, "twin.h5", 20, seed=3).evm_db == pytest.approx(true.evm_db, abs=0.3)


@pytest.mark.parametrize(("cfo", "corner_hz"), [(0, 1e3), (1e-3, 2e4)])
def test_a_plls_phase_noise_is_reported_and_costs_the_twin_as_much(cli, rng, cfo, corner_hz):
    def through(sent):
        arriving = outside.channel(sent, rng, cfo=cfo, noise=2e-4, gain=0.5)
        return arriving * links.pll(rng, len(arriving), 4, corner_hz / 2e6)

    imported(through, 12, "air.h5")
    report = cli("twin air.h5 --json")
    figures = report["figures"]
    assert figures["phase_noise_deg"] == pytest.approx(4, rel=0.12)
    assert figures["phase_noise_corner_hz"] == pytest.approx(corner_hz, rel=0.3)
    assert figures["linewidth_hz"] == 0
    assert figures["snr_db"] == pytest.approx(10 * np.log10(2 * 10**-1.2 / 2e-4), abs=0.3)
    assert "degrees rms" in dict(_figure_rows(Figures(**figures)))["Phase noise"]
    (point,) = report["points"]
    assert point["twin"]["evm_db"] == pytest.approx(point["recorded"]["evm_db"], abs=0.3)


@pytest.mark.parametrize("end", ["tx", "rx"])
def test_a_skew_at_either_end_of_a_turning_carrier(cli, rng, end):
    def skewed(values, samples):
        return values.real + 1j * links.late(values.imag, samples)

    def through(sent):
        arriving = outside.channel(skewed(sent, 0.2 * (end == "tx")), rng, cfo=1e-3, noise=2e-4, gain=0.5)
        return skewed(arriving, 0.2 * (end == "rx"))

    imported(through, 6, "air.h5")
    report = fit_captures("air.h5", "twin.toml")
    assert report.figures.skew_s == pytest.approx(0.2 / 2e6, rel=0.05)
    assert report.figures[f"{end}_irr_db"] == pytest.approx(-10 * np.log10((np.pi * 0.2 / 4) ** 2 / 3), abs=0.3)
    assert report.figures.nmse_db - report.figures.noise_floor_db < 0.3
    assert report.points[0].twin.evm_db == pytest.approx(report.points[0].recorded.evm_db, abs=0.3)


@pytest.mark.slow
def test_a_scope_at_its_own_rate_behind_an_analogue_led(cli, rng):
    def through(sent):
        light = signal.lfilter([0.3], [1, -0.7], np.tanh(3 * signal.resample_poly(sent.real, 5, 1) + 0.5))
        return 5 * outside.channel(light, rng, delay=1234.5, ppm=-8, noise=1e-4).real

    settings = {"waveform.symbols_per_frame": 12}
    imported(through, 8, "scope.h5", settings, "sim-vlc", 20e6)
    report = fit_captures("scope.h5", "twin.toml")
    assert report.figures.clock_ppm == pytest.approx(-8, abs=0.5)
    assert report.figures.nmse_db < -33
    assert report.points[0].twin.evm_db == pytest.approx(report.points[0].recorded.evm_db, abs=0.5)


def test_points_pool_only_when_asked_and_only_at_one_bias(cli):
    sweep = "--sweep bias.current_a=0.09,0.1 --sweep drive.vpp=1,3"
    cli(f"capture sim-vlc --frames 4 --seed 1 --set waveform.symbols_per_frame=12 {sweep} --out sweep.h5")
    assert "--points" in cli("twin sweep.h5", 2).stderr
    assert "bias.current_a is 0.1, not 0.09" in cli("twin sweep.h5 --points all", 2).stderr
    assert not list(Path().glob("twin*"))
    points = cli("twin sweep.h5 --points all --where bias.current_a=0.1 --json")["points"]
    assert [point["point"] for point in points] == [2, 3]
    for point in points:
        assert point["twin"]["evm_db"] == pytest.approx(point["recorded"]["evm_db"], abs=0.4)


def test_more_captures_are_pooled_than_may_be_open_at_once(tmp_path):
    resource = pytest.importorskip("resource")
    record("sim-awgn", {"waveform.symbols_per_frame": 12}, tmp_path / "first.h5", 1)
    paths = [shutil.copy(tmp_path / "first.h5", tmp_path / f"{index}.h5") for index in range(24)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 8, limits[1]))
    try:
        report = fit_captures(paths, tmp_path / "twin.toml")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [each.path for each in report.points] == list(map(str, paths))


def test_a_capture_without_frames_is_refused(cli, rng):
    cli("capture sim-radio --frames 2 --set radio.faults.dead=true --out dead.h5", 1)
    assert "no frames to fit" in cli("twin dead.h5", 2).stderr
    rng.standard_normal(2000, np.float32).tofile("raw.cf32")
    cli("import raw.cf32 --rate 1e6 --out raw.h5")
    assert "samples only" in cli("twin raw.h5", 2).stderr
    assert ".toml" in cli("twin dead.h5 --out dead.h5 --force", 2).stderr


def test_one_noisy_frame_of_given_points_tells_the_two_images_apart(rng):
    settings = {"channel.tx_irr_db": 15, "channel.rx_irr_db": 18, "channel.amplifier.saturation_dbfs": -9.0}
    found = []
    with hwloop.open_bench(hwloop.load_bench("sim-thz", settings)) as rig:
        true_db = SymbolLink(rig.link).sdnr_db()
        for stream in map(Stream, range(7)):
            payload = rng.standard_normal((1, 3072, 2), np.float32).view(np.complex64) / 2**0.5
            twin = fit_bursts(rig, stream, list(send_frames(rig, stream, np.arange(1), payload)), [payload])
            link, figures = SymbolLink(twin.link), twin.figures
            found.append((figures.tx_irr_db - 15, figures.rx_irr_db - 18, link.sdnr_db() - true_db, figures.weights))
    assert (np.median(np.abs(found), axis=0) < (0.8, 0.8, 0.2, 12)).all()
    points = torch.tensor(payload, requires_grad=True)
    link(points, rng).abs().sum().backward()
    assert points.grad.isfinite().all()
    assert points.grad.abs().min() > 0
