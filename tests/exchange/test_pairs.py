"""`import --sent`, on other people's recordings and on made ones."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import io, signal

import hwloop
from tests.outside import channel
from tests.phy.test_pairs import band_noise


def only_pair(path):
    with hwloop.open_capture(path) as capture:
        (point,) = capture.points
        (sent,), (received,) = point.pairs()
        return sent, received, point.pair_start[0]


def test_the_bits_are_found_in_a_fibre_recording(cli, shared_data):
    folder = shared_data / "fibre-ook"
    cli(f"import {folder}/received.bin --dtype ri8 --rate 56e9 --sent {folder}/sent.csv -o ook.h5")
    bits, received, start = only_pair("ook.h5")
    assert start == pytest.approx(174_838, abs=0.1)
    assert np.array_equal(bits, np.loadtxt(folder / "sent.csv"))
    windows = sliding_window_view(received - received.mean(), 61)
    levels = 2 * bits[30:-30] - 1
    half = len(levels) // 2
    taps = np.linalg.solve(windows[:half].T @ windows[:half], windows[:half].T @ levels[:half])
    assert np.mean(np.sign(windows[half:] @ taps) != levels[half:]) == pytest.approx(2.7e-3, rel=0.15)


def test_pairs_that_were_aligned_already_stay_so(cli, shared_data):
    folder = shared_data / "amplifier"
    line = f"import {folder}/test_output.csv --rate 800e6 --sent {folder}/test_input.csv -o amplifier.h5 --json"
    assert cli(line)["points"][0]["nmse_db"] == pytest.approx(-19.8, abs=0.3)
    sent, _, start = only_pair("amplifier.h5")
    assert len(sent) == 7680
    assert abs(start) < 0.1

    file = shared_data / "radio-over-fibre" / "10km_16QAM_28_3.mat"
    assert "--sent-channel" in cli(f"import {file} --channel 0 --sent {file}", status=2).stderr
    cli(f"import {file} --channel 0 --sent {file} --sent-channel 1 -o fibre.h5")
    sent, _, start = only_pair("fibre.h5")
    assert len(sent) == 99_990
    assert abs(start) < 1


def test_a_looping_awg_on_an_inverting_scope_at_another_rate(cli, rng):
    sent = band_noise(rng, 6000, 0.2, 0.15).real
    io.savemat("sent.mat", {"x": 5 * sent[:, None], "fs": 400e6})
    arriving = channel(np.tile(sent, 5)[2500:], rng, noise=2e-5, delay=0.3, gain=-0.1, ppm=-80).real
    np.savez("scope.npz", volts=signal.resample_poly(arriving, 25, 8, window=("kaiser", 9)) + 0.5, fs=1.25e9)
    (point,) = cli("import scope.npz --sent sent.mat -o run.h5 --json")["points"]
    assert (point["frames_found"], point["sent_rate_hz"]) == (4, 400e6)
    assert point["clock_ppm"] == pytest.approx(-80, abs=2)
    with hwloop.open_capture("run.h5") as capture:
        _, received = capture.points[0].pairs()
    assert np.var(received + 0.1 * sent) < 1.12 * 0.01 * 1e-5
    assert "--sent-rate" in cli("import scope.npz --sent sent.mat --sent-rate 300e6 -o other.h5", status=1).stderr
    assert "give --sent" in cli("import run.h5 -o other.h5", status=2).stderr
    assert not Path("other.h5").exists()


def test_samples_that_are_absent_swapped_or_cut_short(tmp_path, rng, caplog):
    sent = band_noise(rng, 5000)
    recording, out = tmp_path / "recording.npy", tmp_path / "run.h5"
    np.save(recording, channel(sent, rng, noise=1e-4))
    with pytest.raises(hwloop.LinkError, match="do not appear in the recording"):
        hwloop.import_recording(recording, out, sent=band_noise(rng, 5000))
    with pytest.raises(hwloop.LinkError, match="I and Q are swapped"):
        hwloop.import_recording(recording, out, sent=sent.conj())
    with pytest.raises(hwloop.InputError, match="32 or more"):
        hwloop.import_recording(recording, out, sent=sent[:20])
    assert not out.exists()
    np.save(recording, channel(sent, rng, noise=1e-4)[1100:4100])
    assert hwloop.import_recording(recording, out, sent=sent).points[0].nmse_db < -25
    assert np.array_equal(only_pair(out)[0], sent[1000:4000])
    assert "holds only 3,000 of the 5,000" in caplog.text


@pytest.mark.slow
def test_memory_does_not_grow_with_the_recording(tmp_path, rng):
    sent = band_noise(rng, 2**17)
    peaks = []
    for repeats in 32, 128:
        np.tile(sent, repeats).tofile(tmp_path / "loop.cf32")
        tracemalloc.start()
        summary = hwloop.import_recording(tmp_path / "loop.cf32", tmp_path / "run.h5", sent=sent, force=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert summary.points[0].frames_found == repeats
    assert peaks[1] < peaks[0] + 8 * 2**17 * 24


def test_a_loop_with_a_gap_counts_as_lost_and_alone_is_refused(tmp_path, rng):
    sent = band_noise(rng, 8000, 0.4)
    recording, out = tmp_path / "recording.npy", tmp_path / "run.h5"
    np.save(recording, np.delete(channel(sent, rng, noise=4e-5), slice(4000, 4005)))
    with pytest.raises(hwloop.LinkError, match="may have dropped samples"):
        hwloop.import_recording(recording, out, sent=sent)
    np.save(recording, np.delete(channel(np.tile(sent, 4), rng, noise=4e-5), slice(12_000, 12_005)))
    (point,) = hwloop.import_recording(recording, out, sent=sent).points
    assert (point.frames_sent, point.frames_found, point.frames_lost) == (4, 3, 1)
    assert point.nmse_db == pytest.approx(-30, abs=0.2)
