"""The user's own samples, through a bench and through every command."""

import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy import io, signal

import hwloop
from hwloop import InputError, RunError
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.placement import Phase
from tests import crashes
from tests.phy.test_pairs import band_noise, waveform

MANUAL = Path(__file__).parents[2] / "docs" / "samples.md"
OFFSETS = {"channel.cfo_hz": 2e6 / 64, "channel.clock_ppm": 40, "channel.delay_samples": 0.4}


def bench(name, **settings):
    return hwloop.load_bench(name, {"run.seed": 1} | {key.replace("__", "."): value for key, value in settings.items()})


def nmse_db(sent, received):
    gain = np.vdot(sent, received) / np.vdot(sent, sent)
    return 10 * np.log10(np.sum(np.abs(received - gain * sent) ** 2) / np.sum(np.abs(received) ** 2))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """An amplifier, driven harder at each point."""
    path = tmp_path_factory.mktemp("pairs") / "sweep.h5"
    sent = band_noise(np.random.default_rng(0), 8000, 0.2)
    amplifier = bench("sim-radio", channel__taps=[[1, 0]], channel__ebn0_db=40, run__frames=3)
    return path, sent, hwloop.run_capture(amplifier, path, send=sent, sweep={"radio.tx_gain_db": [0, 10]})


@pytest.mark.parametrize("kind", ["noise", "tone", "chirp", "periodic"])
def test_two_spacings_and_40_ppm_leave_the_noise_alone(tmp_path, rng, kind):
    sent = waveform(kind, rng)
    link = hwloop.load_bench("sim-awgn", OFFSETS | {"channel.ebn0_db": 35, "run.frames": 2, "run.seed": 1})
    (point,) = hwloop.run_capture(link, tmp_path / "run.h5", send=sent).points
    # Eb/N0 is that of QPSK frames 12 dB below full scale, at 2 samples to a value.
    assert point.nmse_db == pytest.approx(-12 - 35 - 10 * np.log10(np.mean(np.abs(sent) ** 2)), abs=0.5)
    assert (point.cfo_hz, point.clock_ppm) == pytest.approx((2e6 / 64, 40), abs=1)


def test_a_sweep_stores_what_was_sent_once_and_keeps_gain_and_distortion(sweep):
    path, sent, summary = sweep
    with h5py.File(path) as file:
        assert np.array_equal(file["sent/samples"], sent)
        assert "sent" not in file["points/0000"]
    with hwloop.open_capture(path) as capture:
        for point, figures in zip(capture.points, summary.points, strict=True):
            given, received = point.pairs()
            assert np.array_equal(given, [sent] * 3)
            assert figures.nmse_db == pytest.approx(nmse_db(given, received), abs=0.05)
            assert figures.papr_db == pytest.approx(10 * np.log10(np.abs(sent).max() ** 2 / 0.04), abs=0.01)
    gentle, hard = summary.points
    assert gentle.gain_db == pytest.approx(-12, abs=0.1)
    assert -5 < hard.gain_db < -2.5
    assert hard.aclr_db > gentle.aclr_db + 10 > gentle.sent_aclr_db
    assert hard.received_papr_db < hard.papr_db - 2
    assert not summary.drift.significant
    assert summary.best_point == (0 if gentle.nmse_db < hard.nmse_db else 1)


def test_the_simulator_passes_more_than_the_band_of_its_frames(rng):
    sent = band_noise(rng, 8000, 0.9)
    with hwloop.open_bench(hwloop.load_bench("sim-awgn", OFFSETS | {"channel.ebn0_db": 45})) as rig:
        assert nmse_db(sent, rig.send(sent)) < -42.5


def test_an_open_bench_replies_in_kind(rng):
    sent = band_noise(rng, 3000, 0.2, 0.2)
    with hwloop.open_bench(bench("sim-awgn", channel__ebn0_db=60, channel__phase_deg=30, channel__gain_db=-6)) as rig:
        first = rig.send(torch.from_numpy(sent).requires_grad_()[None])
        assert np.allclose(first, sent * 10**-0.3 * np.exp(1j * np.pi / 6), atol=2e-3)
        assert not np.array_equal(first, rig.send(sent))
        assert np.abs(rig.send(100 * sent, 5e6, normalise=True)).max() == pytest.approx(10**-0.3, abs=2e-3)
        assert rig.rx_rate_hz == 5e6
    with hwloop.open_bench("sim-vlc") as rig:
        reply = rig.send(sent.real[:, None])
        assert reply.dtype == np.float32
        assert nmse_db(sent.real, reply) < -15
        with pytest.raises(InputError, match=r"complex.*drives an LED"):
            rig.send(sent)
    dead = bench("sim-radio", radio__faults__dead=True)
    with hwloop.open_bench(dead) as rig, pytest.raises(RunError, match="do not appear in the recording"):
        rig.send(sent)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([0.1, -1.5, 0.2], {}, "Sample 1 of the array reaches 1.5, past full scale"),
        ([0.1, np.nan], {"normalise": True}, "Sample 1 of the array is not finite"),
        ([0.1, 0.1j], {}, "complex"),
        (np.zeros(9), {}, "is zero"),
        ([], {}, "no vector"),
        (np.ones((9, 2)), {}, r"shape \(9, 2\)"),
        (["1"], {}, "must be numbers"),
        ([0.1], {"rate_hz": 0}, "above 0"),
        ([0.1], {"sweep": {"waveform.backoff_db": [6, 9]}}, "go out as given"),
        ([0.1], {"sweep": {"drive.vpp": [2, 40]}}, "limits.max_current_a"),
        (None, {"normalise": True}, "Give `send` too"),
    ],
)
def test_what_cannot_be_sent_is_refused_before_anything_is_written(tmp_path, samples, options, message):
    with pytest.raises(InputError, match=message):
        hwloop.run_capture("sim-vlc", tmp_path / "run.h5", send=samples, **options)
    assert not list(tmp_path.iterdir())


def test_a_best_level_at_a_fixed_ebn0_says_that_the_noise_follows(cli):
    printed = cli("capture sim-awgn --frames 2 --sweep channel.gain_db=-6,0").stdout
    assert "holds the SNR at every channel.gain_db" in printed


def test_a_matlab_column_goes_out_at_its_rate(cli, rng):
    sent = 20 * band_noise(rng, 2000, 0.2, 0.2).real
    io.savemat("x.mat", {"x": sent[:, None], "fs": 10e6})
    assert "--normalise" in cli("capture sim-vlc --send x.mat -o run.h5", status=2).stderr
    (point,) = cli("capture sim-vlc --send x.mat --normalise --frames 2 -o run.h5 --json")["points"]
    assert (point["sent_rate_hz"], point["frames_found"], point["pair_samples"]) == (10e6, 2, 2000)
    assert point["nmse_db"] < -15
    with hwloop.open_capture("run.h5") as capture:
        assert capture.attributes["sent_source"] == "x.mat"
        assert np.allclose(capture.points[0].pairs()[0], sent * capture.attributes["sent_scale"])
    assert "would replace itself" in cli("capture sim-vlc --send run.h5 -o run.h5 --force", status=2).stderr
    assert cli("capture sim-awgn --send run.h5 --rate 3e6 --frames 1 --json")["points"][0]["sample_rate_hz"] == 3e6


def test_faults_are_tried_again_and_a_dead_link_says_why(tmp_path, rng):
    sent = band_noise(rng, 2000)
    faulty = bench("sim-awgn", radio__faults__overflow=0.5, run__frames=20, run__frames_per_burst=2, run__retries=1)
    (point,) = hwloop.run_capture(faulty, tmp_path / "run.h5", send=sent).points
    assert point.faults["overflow"] > point.frames_lost / 2 > 0
    assert point.frames_damaged == point.frames_lost == 20 - point.frames_found
    with pytest.raises(hwloop.LinkError, match="do not appear in the recording"):
        hwloop.run_capture(bench("sim-radio", radio__faults__dead=True), tmp_path / "dead.h5", send=sent)


@pytest.mark.parametrize("stop_at", [1, 2, 4])
def test_resume_gives_the_uninterrupted_file_and_takes_no_other_samples(tmp_path, rng, stop_at):
    sent = band_noise(rng, 2000)
    link = bench("sim-awgn", run__frames=6, run__frames_per_burst=2, sweep={"channel.phase_deg": [20, 40]})
    hwloop.run_capture(link, tmp_path / "whole.h5", send=sent)
    calls = iter(range(1, 100))

    def interrupt(done, total):
        if next(calls) == stop_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hwloop.run_capture(link, tmp_path / "run.h5", send=sent, progress=interrupt)
    for other in None, sent / 2:
        with pytest.raises(InputError, match="Resume with the same `send`"):
            hwloop.run_capture(link, tmp_path / "run.h5", send=other, resume=True)
    assert hwloop.run_capture(link, tmp_path / "run.h5", send=sent, resume=True).complete
    crashes.check_same(tmp_path / "run.h5", tmp_path / "whole.h5")


def test_inspect_report_and_export_take_pairs(cli, sweep):
    path, sent, summary = sweep
    assert "NMSE dB" in cli(f"inspect {path}").stdout
    assert "PAPR" in cli(f"inspect {path} --points 1").stdout
    assert cli(f"report {path} -o page.html --json")["figures"] == ["nmse", "transfer", "spectrum"]
    for suffix in "mat", "csv", "sigmf-meta":
        cli(f"export {path} -o pairs.{suffix}")
    arrays = io.loadmat("pairs.mat")
    assert np.array_equal(arrays["sent"].ravel(), sent)
    assert nmse_db(np.array([sent] * 3), arrays["rx_aligned_1"]) == pytest.approx(summary.points[1].nmse_db, abs=0.05)
    assert str(summary.points[1].aclr_db) in Path("pairs.csv").read_text("utf-8")


@pytest.mark.parametrize(
    "line", ["evaluate {}", "train receiver {} --points 0", "report {} --receiver linear -o r.html"]
)
def test_what_needs_frames_says_so(cli, sweep, line):
    assert "holds pairs of your own samples" in cli(line.format(sweep[0]), status=2).stderr


@pytest.mark.slow
def test_a_twin_of_pairs_bends_other_samples_as_the_link_does(cli, sweep, rng):
    path, _, _ = sweep
    report = cli(f"twin {path} --points all -o twin.toml --json")
    assert not report["warnings"]
    assert report["figures"]["cfo_hz"] == pytest.approx(4800, abs=20)
    unseen = band_noise(rng, 8000, 0.2)
    with hwloop.open_capture(path) as capture:
        Path("real.toml").write_text(capture.points[1].attributes["bench"], "utf-8")
    replies = []
    for name in "real.toml", "twin.toml":
        with hwloop.open_bench(bench(name, radio__tx_gain_db=10)) as rig:
            replies.append(rig.send(unseen))
    assert nmse_db(*replies) < -25 < nmse_db(unseen, replies[0]) - 5


@pytest.mark.slow
def test_memory_does_not_grow_with_the_repeats(tmp_path, rng):
    sent = band_noise(rng, 2**17)
    peaks = []
    for repeats in 24, 96:
        tracemalloc.start()
        hwloop.run_capture(bench("sim-awgn", run__frames=repeats), tmp_path / "run.h5", send=sent, force=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 8 * 2**17 * 36


KILL_AFTER_A_POINT = """
import functools, os, hwloop, hwloop.capture.writer
hwloop.capture.writer._COMMIT_INTERVAL_S = 0
hwloop.run_capture = functools.partial(hwloop.run_capture, progress=lambda done, total: done >= 10 and os._exit(9))
"""


@pytest.mark.slow
def test_the_manuals_pusch_slot_is_killed_resumed_and_decoded_by_sionna(tmp_path, monkeypatch, capsys):
    (example,) = [
        code for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S) if "PUSCH" in code
    ]
    assert len([line for line in example.splitlines() if line.strip()]) <= 10
    monkeypatch.chdir(tmp_path)
    assert subprocess.run([sys.executable, "-c", KILL_AFTER_A_POINT + example], check=False).returncode == 9
    assert not hwloop.inspect_capture("pusch.h5").complete
    exec(example, {})
    assert hwloop.inspect_capture("pusch.h5").complete
    assert capsys.readouterr().out.split() == ["0"] * 3


def test_the_stored_sample_opens_whole():
    path = Path(__file__).parents[1] / "samples" / "v2" / "pairs.h5"
    (point,) = hwloop.inspect_capture(path).points
    time = np.arange(1000)
    with hwloop.open_capture(path) as capture:
        sent, received = capture.points[0].pairs()
    assert np.allclose(sent, [0.25 * np.exp(2j * np.pi * 0.1 * (time**2 / 1000 - time))] * 2)
    assert point.nmse_db == pytest.approx(nmse_db(sent, received), abs=0.05)
    assert point.cfo_hz == pytest.approx(4800, abs=10)


@pytest.mark.parametrize("repeats", [2, 4])
@pytest.mark.parametrize("dropped", [2, 30])
def test_a_repeat_with_a_gap_is_lost_even_beside_one_other(rng, repeats, dropped):
    sent = 0.1 * signal.resample_poly(rng.standard_normal(40_000).view(complex), 2, 1).astype(np.complex64)
    marked = Marked(sent, is_real=False)
    recording = np.pad(marked.burst(repeats), 2000)
    recording += 1e-3 * rng.standard_normal(2 * len(recording)).view(complex)
    found = marked.find(np.delete(recording, slice(20_000, 20_000 + dropped)), repeats, 1.0, Phase(is_real=False))
    assert [nmse_db(sent, repeat.received) < -35 for repeat in found] == [True] * (repeats - 1)
