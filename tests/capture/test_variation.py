"""Captures of links whose channel or noise varies within a frame, and receivers on them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hwloop
from hwloop.learn import train_receiver
from hwloop.phy.sync import Receiver
from hwloop.phy.variation import FACTORS
from hwloop_drivers.sim.radio import SimRadio
from tests import crashes, links, outside

CAPTURES = Path(__file__).parents[2] / "captures"


def datasets(path):
    with h5py.File(path) as file:
        return {name: dataset[:] for name, dataset in file["points/0000"].items()}


def test_the_manuals_division_equalises_a_moving_channel(tmp_path):
    path = links.simulate(tmp_path / "run.h5", 20, 1, {"channel.ebn0_db": 25}, "sim-fading")
    data, (summary,) = datasets(path), hwloop.inspect_capture(path).points
    (linear,) = hwloop.evaluate(path, ["linear"]).results
    assert data["frame_ok"].all()
    equalised, sent = data["rx_symbols"] / data["channel"][:, None], data["constellation"][data["tx_labels"]]
    wrong = np.count_nonzero(equalised.view(np.float32) * sent.view(np.float32) < 0)
    assert wrong == summary.bit_errors == linear.bit_errors
    assert summary.ber < 3e-3
    errors = np.abs(equalised - sent) ** 2
    assert data["error_power"] / np.abs(data["channel"]) ** 2 == pytest.approx(errors.mean(axis=1), rel=1e-3)
    assert summary.evm_db == pytest.approx(linear.evm_db, abs=0.01)
    # The documented noise of each value is what it has.
    gains = data["channel"][:, None] * data["channel_change"][:, :48]
    assert np.mean(errors * np.abs(gains) ** 2 / data["noise_variance"][:, None, None]) == pytest.approx(1, abs=0.1)


def test_sefdms_error_is_the_noise_even_where_the_band_fades_unevenly(tmp_path):
    settings = {"waveform.alpha": 0.7, "channel.ebn0_db": 35, "channel.fading.delay_spread_s": 1e-6}
    data = datasets(links.simulate(tmp_path / "run.h5", 10, 1, settings, "sim-fading"))
    change = data["channel_change"][:, :48]
    sent = data["constellation"][data["tx_labels"]] * data["channel"][:, None] * change
    error = data["rx_symbols"] - sent @ outside.correlation_matrix(64, 0.7, 2).T / change
    assert data["error_power"] == pytest.approx(np.mean(np.abs(error) ** 2, axis=1), rel=0.01)
    assert np.mean(np.abs(error * change) ** 2) < 10**-3.3 * np.mean(np.abs(sent) ** 2)


def step_in(monkeypatch, first_frames, fail_at=None):
    """The gain doubles in the middle of the bursts that start with those frames."""
    exchange = SimRadio.exchange

    def stepping(self, samples, key):
        if key[2] == fail_at:
            raise hwloop.RunError("The radio has gone.")
        reception = exchange(self, samples, key)
        reception.samples[len(samples) * 13 // 20 :] *= 1 + (key[2] in first_frames)
        return reception

    monkeypatch.setattr(SimRadio, "exchange", stepping)


def test_only_the_frames_that_vary_take_room(tmp_path, monkeypatch):
    settings = {"run.frames_per_burst": 10, "channel.gain_db": -20}
    steady = links.simulate(tmp_path / "steady.h5", 40, 1, settings)
    assert not datasets(steady).keys() & set(FACTORS)
    step_in(monkeypatch, [20])
    stepped = links.simulate(tmp_path / "stepped.h5", 40, 1, settings)
    change = datasets(stepped)["channel_change"]
    assert change.shape == (40, 59, 64)
    (moved,) = np.flatnonzero((change != 1).any(axis=(1, 2)))
    assert np.abs(change[moved, -1] / change[moved, 48]) == pytest.approx(2, rel=0.1)
    assert stepped.stat().st_size < steady.stat().st_size + 2.5 * change[0].nbytes
    with hwloop.open_capture(stepped) as capture:
        assert not capture.points[0].variation(slice(20)).arrays
        np.testing.assert_array_equal(capture.points[0].variation(np.array([moved])).channel_change[0], change[moved])


@pytest.mark.parametrize(("bench", "stepped"), [("sim-fading", []), ("sim-awgn", [0, 12]), ("sim-awgn", [12])])
def test_a_resumed_capture_is_the_uninterrupted_one(tmp_path, monkeypatch, bench, stepped):
    bench = hwloop.load_bench(bench, {"run.seed": 2, "run.frames": 20, "run.frames_per_burst": 4})
    with monkeypatch.context() as patch:
        step_in(patch, stepped, fail_at=8)
        with pytest.raises(hwloop.RunError):
            hwloop.run_capture(bench, tmp_path / "run.h5")
    step_in(monkeypatch, stepped)
    hwloop.run_capture(bench, tmp_path / "run.h5", resume=True)
    hwloop.run_capture(bench, tmp_path / "whole.h5")
    assert "channel_change" in datasets(tmp_path / "whole.h5")
    crashes.check_same(tmp_path / "run.h5", tmp_path / "whole.h5")


def test_a_format_1_capture_resumes_as_format_2(tmp_path, monkeypatch):
    path = Path(shutil.copy(CAPTURES / "sample-v1.h5", tmp_path))
    with h5py.File(path, "r+") as file:
        file.attrs["complete"] = False
        del file["repeat"]
    before = datasets(path)
    settings = {"run.frames": 2, "waveform.symbols_per_frame": 4, "run.padding_s": 0}
    summary = hwloop.run_capture(hwloop.load_bench("sim-vlc", settings), path, sweep={"drive.vpp": [2, 4]}, resume=True)
    assert (summary.format_version, summary.complete) == (2, True)
    np.testing.assert_equal(
        {name: rows.tobytes() for name, rows in datasets(path).items()},
        {name: rows.tobytes() for name, rows in before.items()},
    )


def test_the_format_2_sample_holds_a_moving_channel():
    with hwloop.open_capture(CAPTURES / "sample-v2.h5") as capture:
        still, moving = capture.points
        assert not still.variation().arrays
        assert moving.variation().channel_change.shape == (2, 12, 64)
        frames = Receiver(moving.layout, moving.stream).receive_all([moving.rx_samples[:]])
        sent = moving.layout.constellation[moving.column("tx_labels")[:]]
        stored = np.median(np.abs(moving.rx_symbols[:] / moving.channel[:, None] - sent))
        assert stored == pytest.approx(0.067, abs=0.002)
        assert np.median(np.abs(frames.symbols / frames.channel[:, None] - sent)) <= stored
    scores = hwloop.evaluate(CAPTURES / "sample-v2.h5", ["linear", "tree", "widely-linear"]).results
    assert [(score.bit_errors, score.bmi > 1.98) for score in scores] == [(0, True)] * 6


def jammed(samples):
    noise = np.random.default_rng(7).standard_normal(2 * len(samples)).view(complex)
    return samples + noise * (np.arange(len(samples)) % 8000 < 600)


@pytest.mark.parametrize(("alpha", "saturation_dbfs"), [(1.0, -12), (0.8, -10)])
@pytest.mark.slow
def test_hybrid_cancels_distortion_through_fading(tmp_path, alpha, saturation_dbfs):
    settings = {"waveform.modulation": "16qam", "waveform.alpha": alpha, "channel.ebn0_db": 34}
    settings |= {"channel.amplifier.saturation_dbfs": saturation_dbfs, "channel.fading.k_factor_db": 6}
    train_receiver(links.simulate(tmp_path / "train.h5", 20, 1, settings, "sim-fading"), tmp_path / "model", epochs=3)
    later = links.simulate(tmp_path / "later.h5", 20, 2, settings, "sim-fading")
    tree, hybrid = hwloop.evaluate(later, ["tree", tmp_path / "model"]).results
    assert tree.ber > 2e-3
    assert hybrid.ber < tree.ber / 5
    assert hybrid.bmi > tree.bmi


@pytest.mark.parametrize(("model", "epochs"), [("hybrid", 2), ("demapper", 1), ("mlp", 6)])
def test_learned_receivers_weigh_each_symbol_by_its_noise(tmp_path, model, epochs):
    settings = {"waveform.subcarriers": 16, "waveform.symbols_per_frame": 192}
    train = links.record(tmp_path / "train.h5", 20, 1, settings, lambda x: links.limiter(x, 0.8), 20)
    train_receiver(train, tmp_path / "model", model=model, epochs=epochs)
    later = links.record(tmp_path / "later.h5", 10, 2, settings, lambda x: jammed(links.limiter(x, 0.8)), 20)
    linear, learned = hwloop.evaluate(later, ["linear", tmp_path / "model"]).results
    assert linear.ber > 3e-3
    assert learned.bmi > linear.bmi - 0.03
