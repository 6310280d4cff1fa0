import numpy as np
import pytest

import hwloop
from hwloop.learn import train_receiver
from hwloop.modelfile import read_model
from tests import links

IMBALANCE = {"channel.tx_irr_db": 15.0, "channel.rx_irr_db": 15.0}
LATER = {"channel.delay_samples": 7.7, "channel.gain_db": -25.0, "channel.phase_deg": 70.0}


@pytest.mark.parametrize(
    ("kind", "gain"), [({"waveform.kind": "single-carrier"}, 0.1), ({"waveform.kind": "multicarrier"}, 0.02)]
)
def test_it_learns_an_amplifier_and_follows_another_delay_gain_and_phase(tmp_path, kind, gain):
    link = IMBALANCE | kind | {"waveform.modulation": "64qam", "channel.ebn0_db": 20.0}
    link |= {"channel.amplifier.saturation_dbfs": -9.0}
    train_receiver(links.simulate(tmp_path / "first.h5", 30, 1, link), tmp_path / "model", model="demapper", epochs=3)
    paths = (
        links.simulate(tmp_path / "same.h5", 20, 2, link),
        links.simulate(tmp_path / "later.h5", 20, 2, link | LATER),
    )
    _, same, baseline, later = hwloop.evaluate(paths, ["widely-linear", tmp_path / "model"]).results
    assert later.bmi > baseline.bmi + gain
    assert later.ber < baseline.ber
    assert later.bmi > same.bmi - 0.03


def test_with_nothing_but_imbalance_to_learn_it_ties_with_the_baseline_that_training_shows(cli, tmp_path):
    links.simulate(tmp_path / "link.h5", 20, 1, IMBALANCE | {"waveform.modulation": "16qam"})
    trained = cli("train receiver link.h5 --model demapper --epochs 1 --out d --json")
    learned, linear, widely = trained["results"]
    assert (trained["model"], widely["receiver"], learned["frames_excluded"]) == ("demapper", "widely-linear", 18)
    assert learned["ber"] < linear["ber"] / 10
    assert learned["bmi"] == pytest.approx(widely["bmi"], abs=0.01)
    assert "--receiver widely-linear" in cli("evaluate link.h5 --receiver d").stderr


def test_an_interrupted_run_resumes_to_the_same_demapper(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    path = links.simulate(tmp_path / "link.h5", 4, 1, {"channel.amplifier.saturation_dbfs": -12.0})
    with pytest.raises(KeyboardInterrupt):
        train_receiver(path, tmp_path / "resumed", model="demapper", epochs=2, progress=interrupt)
    for name in ("resumed", "whole"):
        train_receiver(path, tmp_path / name, model="demapper", epochs=2, resume=True)
    resumed, whole = (read_model(tmp_path / name) for name in ("resumed", "whole"))
    assert (resumed.history, resumed.config) == (whole.history, whole.config)
    assert all(np.array_equal(resumed.tensors[name], weights) for name, weights in whole.tensors.items())


def test_it_refuses_sefdm(cli):
    cli("capture sim-awgn --set waveform.alpha=0.8 --frames 10 --out c.h5")
    assert "alpha" in cli("train receiver c.h5 --model demapper --out d.safetensors", status=2).stderr
