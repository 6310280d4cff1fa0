"""Stored models and twins still open, and give the figures that they gave when they were made."""

from pathlib import Path

import numpy as np
import pytest

import hwloop
from hwloop import modelfile
from hwloop.channel import twin
from hwloop.learn import load_mapper
from hwloop.phy.identity import Stream

SAMPLES = Path(__file__).with_name("samples")
V1 = SAMPLES / "v1"


def test_the_formats_written_today_have_samples():
    assert (SAMPLES / f"v{modelfile.FORMAT_VERSION}" / "hybrid.safetensors").is_file()
    assert (SAMPLES / f"v{twin.FORMAT_VERSION}" / "radio.weights.safetensors").is_file()


@pytest.mark.parametrize(
    ("kind", "bit_errors", "bmi"),
    [("hybrid", 0, 4.0), ("mlp", 44, 3.8815), ("split-mlp", 367, 3.1386), ("demapper", 23, 3.9468)],
)
def test_a_receiver_scores_as_it_did(kind, bit_errors, bmi):
    path = V1 / f"{kind}.safetensors"
    (score,) = hwloop.evaluate(V1 / "link.h5", path).results  # `linear` makes 36 errors here.
    assert score.bit_errors == pytest.approx(bit_errors, rel=0.05)
    assert score.bmi == pytest.approx(bmi, abs=0.002)
    model = modelfile.read_model(path)
    assert model.kind == kind
    assert np.flatnonzero(~model.seen.holds(Stream(1), np.arange(20))).tolist() == [2, 12]


@pytest.mark.parametrize(
    ("name", "own_point", "point_at_6_db", "bmi"),
    [
        ("mapper", 0.2779 + 0.9619j, 0.2110 + 0.4549j, 2.227),
        ("paper-mapper", 0.7973 + 0.7760j, 0.7486 + 0.7781j, 1.709),
    ],
)
def test_a_mapper_sends_and_demaps_as_it_did(name, own_point, point_at_6_db, bmi):
    path = V1 / f"{name}.safetensors"
    sent = hwloop.load_bench("sim-thz", {"waveform.modulation": str(path)}).waveform.constellation
    assert [sent[1], load_mapper(path).constellation(6.0)[1]] == pytest.approx([own_point, point_at_6_db], abs=1e-4)
    bench = hwloop.load_bench("sim-thz", {"run.seed": 1})
    (point,) = hwloop.ber_curves(bench, path, 3, errors=1000, max_bits=200_000).results
    assert point.bmi == pytest.approx(bmi, abs=0.015)


@pytest.mark.parametrize(
    ("name", "outputs", "evm_db"),
    [
        ("v1/radio", [-1.5567 + 0.9130j, 1.7916 - 0.2916j], -15.2),
        ("v1/led", [-1.7021, 1.9587], -18.8),
        ("v2/radio", [-1.3140 + 1.0080j, 1.7423 - 0.2408j], -15.15),
    ],
)
def test_a_twin_responds_as_it_did(tmp_path, name, outputs, evm_db):
    bench = hwloop.load_bench(SAMPLES / f"{name}.toml", {"run.seed": 1, "run.frames": 40})
    times = np.arange(600)
    chirp = (2 * np.sin(times / 97) * np.exp(1j * times**2 / 1500)).astype(np.complex64)
    response = bench.channel.twin.fitted.response(chirp.real if bench.waveform.is_real else chirp)
    assert response[[150, 450]] == pytest.approx(outputs, abs=2e-4)
    (point,) = hwloop.run_capture(bench, tmp_path / "twin.h5").points
    assert point.evm_db == pytest.approx(evm_db, abs=0.25)
    assert point.frames_lost == 0
