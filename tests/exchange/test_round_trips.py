"""What hwloop writes, read by others' libraries and by hwloop."""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf

import hwloop
from hwloop.formats import matlab
from hwloop.modelfile import ModelFile, write_model
from hwloop.phy.constellation import qam
from tests import outside

SHORT = {"waveform.symbols_per_frame": 12, "run.frames": 6, "run.frames_per_burst": 4, "run.seed": 5}
FIGURES = "frames_sent", "frames_found", "bit_errors"


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    path = tmp_path_factory.mktemp("single") / "single.h5"
    hwloop.run_capture(hwloop.load_bench("sim-awgn", SHORT | {"channel.ebn0_db": 5}), path)
    return path


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    path = tmp_path_factory.mktemp("swept") / "swept.h5"
    bench = hwloop.load_bench("sim-awgn", SHORT | {"notes.who": "=1+1", "channel.ebn0_db": 8})
    hwloop.run_capture(bench, path, sweep={"waveform.modulation": ["qpsk", "16qam"]})
    return path


def datasets(path, point=0):
    with h5py.File(path) as file:
        return {name: dataset[:] for name, dataset in file[f"points/{point:04d}"].items()}


def figures(summary):
    return [[point[name] for name in FIGURES] for point in summary["points"]]


@pytest.mark.parametrize("bench", ["sim-awgn", "sim-vlc"])
@pytest.mark.parametrize("suffix", [".cf32", ".ci16", ".sigmf-meta", ".sigmf", ".mat", ".npy", ".csv"])
def test_generate_then_import(cli, bench, suffix):
    made = cli(f"generate {bench} --frames 2 --set waveform.symbols_per_frame=12 --out tx{suffix} --json")
    (point,) = cli(f"import tx{suffix} --bench tx.bench.toml --out rx.h5 --json")["points"]
    assert [point[name] for name in ("samples", *FIGURES)] == [made["samples"], 2, 2, 0]
    assert point["evm_db"] < -30
    assert "exists" in cli(f"generate {bench} --frames 2 --out tx{suffix}", 2).stderr


def test_generated_files_agree_when_others_read_them(cli):
    for suffix in "cf32", "sigmf-meta", "mat", "csv", "npy":
        cli(f"generate sim-vlc --frames 2 --seed 1 --out tx.{suffix}")
    assert "tx.bench.toml" in cli("generate sim-vlc --frames 2 --seed 2 --out tx.ci16", 2).stderr
    expected = np.fromfile("tx.cf32", np.complex64).real
    recording = sigmf.fromfile("tx.sigmf-meta")
    recording.validate()
    np.testing.assert_array_equal(recording.read_samples(), expected)
    np.testing.assert_array_equal(scipy.io.loadmat("tx.mat")["tx_samples"][:, 0], expected)
    np.testing.assert_array_equal(np.load("tx.npy"), expected)
    np.testing.assert_allclose(np.loadtxt("tx.csv"), expected, atol=1e-7)


def test_a_raw_file_is_named_after_its_type(cli):
    assert cli("generate sim-awgn --frames 1 --dtype ci16 --json")["path"] == "tx.ci16"
    assert "End it in .ci16" in cli("generate sim-awgn --frames 1 --dtype ci16 --out x.cf32", 2).stderr


def test_a_scope_at_another_rate_keeps_its_rate_and_gives_the_frames(cli, rng):
    cli("generate sim-vlc --frames 3 --seed 1 --set waveform.symbols_per_frame=12 --out tx.npy")
    volts = scipy.signal.resample_poly(outside.channel(np.load("tx.npy"), rng, noise=1e-5, gain=3, dc=1).real, 5, 2)
    np.savetxt("scope.csv", np.column_stack([np.arange(len(volts)) / 10e6, volts]), "%.7e", ",", header="Time,Ampl")
    (point,) = cli("import scope.csv --bench tx.bench.toml --json")["points"]
    assert [point[name] for name in ("samples", "sample_rate_hz", *FIGURES)] == [len(volts), 10e6, 3, 3, 0]


@pytest.mark.parametrize("suffix", [".sigmf-meta", ".sigmf", ".mat", ".npz", "-v73.mat"])
def test_export_then_import_returns_the_same_samples(cli, monkeypatch, single, swept, suffix):
    if "v73" in suffix:
        monkeypatch.setattr(matlab, "LARGEST_V5_BYTES", 0)
    for capture, points in (single, 1), (swept, 2):
        cli(f"export '{capture}' --out x{suffix} --force")
        back = cli(f"import x{suffix} --out back.h5 --force --json")
        assert back["simulated"]
        assert [point["sample_rate_hz"] for point in back["points"]] == [2e6] * points
        for point in range(points):
            np.testing.assert_array_equal(
                datasets("back.h5", point)["rx_samples"], datasets(capture, point)["rx_samples"]
            )


def test_one_exported_point_remembers_its_payloads(cli, swept):
    cli(f"export '{swept}' --where waveform.modulation=16qam --out x.npz")
    cli("import x.npz --bench sim-awgn --set waveform.symbols_per_frame=12 --out back.h5")
    np.testing.assert_array_equal(datasets("back.h5")["tx_labels"], datasets(swept, 1)["tx_labels"])


def test_sigmf_is_valid_and_marks_the_frames(cli, swept):
    cli(f"export '{swept}' --out x.sigmf-meta")
    recording = sigmf.fromfile("x.sigmf-meta")
    recording.validate()
    first, second = datasets(swept), datasets(swept, 1)
    starts = [*first["frame_start"], *(second["frame_start"] + len(first["rx_samples"]))]
    assert [annotation["core:sample_start"] for annotation in recording.get_annotations()] == starts
    np.testing.assert_array_equal(recording.read_samples_in_capture(1), second["rx_samples"])


def test_mat_and_npz_hold_native_complex_arrays_with_the_same_axes(cli, monkeypatch, single):
    cli(f"export '{single}' --out x.mat")
    cli(f"export '{single}' --out x.npz")
    monkeypatch.setattr(matlab, "LARGEST_V5_BYTES", 0)
    cli(f"export '{single}' --out large.mat")
    expected, loaded = datasets(single), scipy.io.loadmat("x.mat")
    assert loaded["rx_symbols"].dtype == np.complex64
    with np.load("x.npz") as archive:
        for name in "rx_symbols", "tx_labels", "channel":
            np.testing.assert_array_equal(loaded[name], expected[name])
            np.testing.assert_array_equal(archive[name], expected[name])
    assert scipy.io.matlab.matfile_version("large.mat") == (2, 0)
    with h5py.File("large.mat") as file:
        assert file["rx_symbols"].attrs["MATLAB_class"] == b"single"
        np.testing.assert_array_equal(file["rx_symbols"]["imag"].T, expected["rx_symbols"].imag)


def test_metrics_by_point_keep_text_as_text(cli, swept):
    cli(f"export '{swept}' --out x.csv")
    rows = list(csv.DictReader(Path("x.csv").read_text("utf-8").splitlines()))
    points = cli(f"inspect '{swept}' --json")["points"]
    assert [row["waveform.modulation"] for row in rows] == ["qpsk", "16qam"]
    assert [float(row["evm_db"]) for row in rows] == [point["evm_db"] for point in points]
    assert rows[0]["notes.who"] == "'=1+1"


def test_a_model(cli, rng):
    weights, points = rng.standard_normal((3, 5)).astype(np.float32), qam(4)
    tensors = {"layers.0.weight": weights, "constellation": np.column_stack([points.real, points.imag])}
    write_model(ModelFile("mapper", tensors, {"bits": 4}, history={"step": [1, 2], "loss": [0.5, None]}), "m.model")
    for suffix in "mat", "npz", "csv":
        cli(f"export m.model --out m.{suffix}")
    loaded = scipy.io.loadmat("m.mat")
    np.testing.assert_array_equal(loaded["layers_0_weight"], weights)
    assert json.loads(loaded["model"][0])["config"] == {"bits": 4}
    with np.load("m.npz") as archive:
        np.testing.assert_array_equal(archive["layers.0.weight"], weights)
    table = np.loadtxt("m.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 1] + 1j * table[:, 2], points, atol=1e-6)
    np.testing.assert_array_equal(table[:, 3:] @ [8, 4, 2, 1], table[:, 0])
    assert ".mat or .npz" in cli("export m.model --out m.sigmf-meta", 2).stderr


def test_export_replaces_nothing_unasked(cli, single):
    Path("x.sigmf-data").write_text("mine", "utf-8")
    assert "--force" in cli(f"export '{single}' --out x.sigmf-meta", 2).stderr
    assert [path.read_text("utf-8") for path in Path().iterdir()] == ["mine"]
    assert ".npz" in cli(f"export '{single}' --out x.xlsx", 2).stderr


def test_a_capture_is_synchronised_again_at_every_point(cli, swept):
    again = cli(f"import '{swept}' --out again.h5 --json")
    assert again | {"path": ""} == cli(f"inspect '{swept}' --json") | {"path": ""}
    for point in 0, 1:
        before, after = datasets(swept, point), datasets("again.h5", point)
        assert {name: array.tobytes() for name, array in after.items()} == {
            name: array.tobytes() for name, array in before.items()
        }


def test_a_capture_with_another_bench_keeps_its_seed_and_its_sweep(cli, swept):
    again = cli(f"import '{swept}' --bench sim-awgn --set waveform.symbols_per_frame=12 --out again.h5 --json")
    assert figures(again) == figures(cli(f"inspect '{swept}' --json"))
    changed = cli(f"import '{swept}' --set sync.undo_rx_imbalance=false --out changed.h5 --json")
    assert [point["settings"]["sync.undo_rx_imbalance"] for point in changed["points"]] == [False, False]
    assert "Wrong reference" in cli(f"import '{swept}' --seed 6 --out wrong.h5", 1).stderr
    assert not list(Path().glob("wrong*"))


def test_samples_only_can_be_given_a_bench_later(cli):
    cli("generate sim-awgn --frames 3 --out tx.cf32")
    assert cli("import tx.cf32 --rate 2e6 --out bare.h5 --json")["points"][0]["frames_found"] is None
    assert figures(cli("import bare.h5 --bench tx.bench.toml --out framed.h5 --json")) == [[3, 3, 0]]
    assert "itself" in cli("import bare.h5 --out bare.h5 --force", 2).stderr


def test_bursts_that_had_a_fault_still_count_as_lost(cli):
    faults = {"run.frames": 20, "run.frames_per_burst": 2, "run.retries": 1, "radio.faults.overflow": 0.5}
    before = hwloop.run_capture(hwloop.load_bench("sim-awgn", SHORT | faults), "faulty.h5").points[0]
    assert 0 < before.frames_lost < 2 * before.faults["overflow"]
    assert hwloop.import_recording("faulty.h5", "again.h5").points[0] == before


def test_coded_frames_keep_the_labels_that_were_sent(cli):
    cli("ber sim-awgn --bits 2 --scheme qam --ebn0 2 --through-bench --frames 3 --out coded")
    cli("import coded/ber.h5 --out again.h5")
    np.testing.assert_array_equal(datasets("again.h5")["tx_labels"], datasets("coded/ber.h5")["tx_labels"])
