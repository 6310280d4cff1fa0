from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import hwloop
from hwloop.capture.splits import FrameSet
from hwloop.errors import InputError
from hwloop.learn import load_receiver, train_receiver
from hwloop.learn.hybrid.distortion import Filters, RowModel, Rows
from hwloop.learn.receivers.networks import PAPER_SCHEDULE, SplitMlp, mlp
from hwloop.modelfile import read_model
from hwloop.phy.layout import frame_layout
from hwloop.phy.waveform import Waveform, waveform_differences
from hwloop.studies.training import train_receivers
from tests import links

LATER = {"channel.delay_samples": 7.7, "channel.gain_db": -20.0, "channel.phase_deg": 131.0}
TURNED = {"waveform.subcarriers": 16, "channel.phase_deg": 30.0, "channel.ebn0_db": 12.0}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    settings = links.OFFSETS | {"waveform.subcarriers": 16, "waveform.alpha": 0.8, "channel.ebn0_db": 7.0}
    return links.simulate(tmp_path_factory.mktemp("small") / "small.h5", 20, 1, settings)


def same_weights(first, second):
    ours, theirs = read_model(first), read_model(second)
    return ours.history == theirs.history and all(np.array_equal(ours.tensors[k], v) for k, v in theirs.tensors.items())


def test_the_papers_network_and_schedule():
    assert sum(parameter.numel() for parameter in mlp(64).parameters()) == 328_832
    assert [type(layer) for layer in mlp(64)] == 3 * [nn.Linear, nn.LeakyReLU] + [nn.Linear]
    assert PAPER_SCHEDULE.next_rate([2, 1, 1, 1, 1, 1]) == 1e-3
    assert PAPER_SCHEDULE.next_rate([2, 1, 1, 1, 1, 1, 1]) == pytest.approx(1e-4)
    assert PAPER_SCHEDULE.next_rate([2] + 16 * [1]) is None
    jacobian = torch.autograd.functional.jacobian(SplitMlp(8), torch.ones(16))
    assert jacobian[:8, :8].any()
    assert not jacobian[:8, 8:].any()


@pytest.mark.parametrize(("samples", "reach"), [(5, 4), (32, 8), (77, 16)])
def test_filters_convolve_as_torch_does(samples, reach):
    filters, values = Filters(2, 3, reach), torch.linspace(0, 300, 8 * samples).sin().view(4, samples, 2)
    expected = nn.functional.conv1d(values.mT, filters.weight, filters.bias, padding=reach).mT
    torch.testing.assert_close(filters(values), expected)


def test_mlp_beats_split_mlp_on_a_turned_channel_and_both_follow_a_later_capture(tmp_path):
    path = links.simulate(tmp_path / "train.h5", 150, 1, TURNED)
    later = links.simulate(tmp_path / "later.h5", 20, 2, TURNED | LATER | links.OFFSETS)
    trained = [train_receiver(path, tmp_path / model, model=model, epochs=8) for model in ("mlp", "split-mlp")]
    joint, split = hwloop.evaluate(later, [training.path for training in trained]).results
    assert joint.evm_db < split.evm_db - 5
    assert [joint.evm_db, split.evm_db] == pytest.approx([training.results[0].evm_db for training in trained], abs=0.5)
    assert joint.ber < 1e-3
    assert joint.bmi > 1.99


def test_the_link_model_filters_as_the_channel_and_matched_filter_do(rng):
    layout = frame_layout(Waveform(alpha=0.7, symbols_per_frame=4))
    model, modem = RowModel(layout.modem), layout.modem
    model.network = nn.Identity()
    gains = (2j * np.exp(-2j * np.pi * 3.4 * modem.frequencies) * (1 + 0.3 * np.exp(-6j * np.pi * modem.frequencies)))[
        None
    ]
    sent = layout.constellation[rng.integers(0, 4, (4, 64))]
    found = Rows.of(layout, 1.0, gains.astype(np.complex64), None).distortion(model, np.arange(4), sent)
    expected = links.matched_filter_outputs(sent[None], gains, 0.7, 0, rng)[0]
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("bench", "alpha", "modulation", "distort", "snr_db"),
    [
        ("sim-awgn", 0.8, "qpsk", partial(links.tube, drive=0.8), 20),
        ("sim-awgn", 0.7, "qpsk", partial(links.amplifier_between_filters, drive=1.5), 22),
        ("sim-vlc", 1.0, "16qam", partial(links.led, drive=0.8), 25),
    ],
)
def test_hybrid_undoes_distortion_that_the_simulator_does_not_have(tmp_path, bench, alpha, modulation, distort, snr_db):
    link = {"waveform.alpha": alpha, "waveform.modulation": modulation}, distort, snr_db, bench
    train_receiver(links.record(tmp_path / "train.h5", 11, 1, *link), tmp_path / "model", epochs=2)
    later = links.record(tmp_path / "later.h5", 40, 2, *link, later=True)
    tree, hybrid = hwloop.evaluate(later, ["tree", tmp_path / "model"]).results
    assert 1e-3 < tree.ber < 1e-2
    assert hybrid.ber < tree.ber / 30
    assert hybrid.bmi > tree.bmi
    assert hybrid.evm_db < tree.evm_db - 10


def test_hybrid_follows_a_receiver_image_that_turns_with_the_carrier(tmp_path):
    settings = {"waveform.modulation": "16qam", "channel.ebn0_db": 20.0, "channel.rx_irr_db": 11.0}
    train_receiver(links.simulate(tmp_path / "train.h5", 11, 1, settings), tmp_path / "model", epochs=1)
    later = links.simulate(tmp_path / "later.h5", 20, 2, settings | LATER)
    linear, hybrid = hwloop.evaluate(later, ["linear", tmp_path / "model"]).results
    assert linear.ber > 1e-3
    assert hybrid.ber < linear.ber / 30


@pytest.mark.parametrize(("kind", "modulation"), [("multicarrier", "256qam"), ("single-carrier", "64qam")])
@pytest.mark.slow
def test_hybrid_recovers_dense_constellations_from_many_wrong_decisions(tmp_path, kind, modulation):
    settings = {"waveform.kind": kind, "waveform.modulation": modulation, "drive.vpp": 11.0}
    train_receiver(links.simulate(tmp_path / "train.h5", 11, 1, settings, "sim-vlc"), tmp_path / "model", epochs=2)
    later = links.simulate(tmp_path / "later.h5", 5, 2, settings | {"channel.delay_samples": 2.6}, "sim-vlc")
    linear, hybrid = hwloop.evaluate(later, ["linear", tmp_path / "model"]).results
    assert linear.ber > 1e-2
    assert hybrid.ber < linear.ber / 30


@pytest.mark.parametrize("distort", [partial(links.limiter, drive=0.46), partial(links.clip_rails, drive=0.55)])
@pytest.mark.slow
def test_hybrid_finds_symbols_in_which_a_clipped_peak_derails_the_search(tmp_path, distort):
    link = {"waveform.alpha": 0.6, "waveform.modulation": "16qam"}, distort, 45
    train_receiver(links.record(tmp_path / "train.h5", 11, 1, *link), tmp_path / "model", epochs=3)
    later = links.record(tmp_path / "later.h5", 30, 2, *link, later=True)
    tree, hybrid = hwloop.evaluate(later, ["tree", tmp_path / "model"]).results
    assert 1e-3 < tree.ber < 1e-2
    assert hybrid.ber < tree.ber / 30


def test_on_a_clean_link_hybrid_is_tree(small, tmp_path):
    hybrid, *_, tree = train_receiver(small, tmp_path / "model", epochs=1).results
    assert hybrid.bit_errors == tree.bit_errors > 0
    batch, _ = next(FrameSet.of(small).batches())
    assert load_receiver(tmp_path / "model")(batch).llrs.shape == (20, 48, 16, 2)
    with pytest.raises(InputError, match=r"waveform\.alpha is 0\.8, not 1"):
        load_receiver(tmp_path / "model")(replace(batch, layout=frame_layout(Waveform(subcarriers=16))))


def test_an_interrupted_run_resumes_to_the_same_model(small, tmp_path):
    def interrupt(done, _):
        if done == 3:
            raise KeyboardInterrupt

    train, out = partial(train_receiver, small, model="mlp", epochs=5, seed=4), tmp_path / "resumed"
    with pytest.raises(KeyboardInterrupt):
        train(out, progress=interrupt)
    assert not out.exists()
    for options, message in [({}, "`resume=True`"), ({"resume": True, "loss": "mse"}, "was 'evm' and is now 'mse'")]:
        with pytest.raises(InputError, match=message):
            train(out, **options)
    with pytest.raises(InputError, match="unfinished"):
        hwloop.evaluate(small, f"{out}.partial")
    epochs = []
    train(out, resume=True, progress=lambda done, _: epochs.append(done))
    assert epochs[0] > 1
    assert train(out, resume=True, progress=interrupt).epochs == 5

    state = torch.get_rng_state()
    train(tmp_path / "whole")
    train(tmp_path / "other", seed=5)
    assert same_weights(out, tmp_path / "whole")
    assert not same_weights(out, tmp_path / "other")
    assert torch.equal(state, torch.get_rng_state())
    assert not list(tmp_path.glob("*.partial"))


def test_resume_goes_on_from_a_finished_model_if_epochs_allows(cli, small):
    line = f"train receiver {small} --model mlp --out rx --resume --epochs"
    first = cli(f"{line} 2 --json")["history"]["validation_loss"]
    assert "already trained, for 2 epochs" in cli(f"{line} 2").stderr
    assert "Resuming after epoch 2" in cli(f"{line} 4").stderr
    losses = read_model("rx").history["validation_loss"]
    assert (losses[:2], len(losses)) == (first, 4)
    assert losses == sorted(losses, reverse=True)


def test_training_stops_early_and_keeps_its_best_epoch(small, tmp_path):
    training = train_receiver(small, tmp_path / "model", model="mlp", loss="mse")
    assert training.best_epoch < training.epochs < PAPER_SCHEDULE.epochs
    receiver, validation = load_receiver(tmp_path / "model"), FrameSet.of(small).split("validation")
    ((batch, labels),) = validation.batches()
    error = np.mean(np.abs(receiver(batch).symbols - batch.layout.constellation[labels]) ** 2) / 2
    assert error == pytest.approx(min(training.history["validation_loss"]), rel=1e-5)
    assert train_receiver(small, tmp_path / "model", model="mlp", loss="mse", epochs=500, resume=True) == training


@pytest.mark.parametrize(
    "build",
    [lambda: nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32)), lambda: nn.Linear(16, 16, dtype=torch.complex64)],
)
def test_a_users_own_module_trains_and_is_scored(small, tmp_path, build):
    torch.manual_seed(0)
    training = train_receiver(small, tmp_path / "own", model=build(), epochs=25)
    assert training.results[0].ber < 0.2
    assert hwloop.evaluate(small, [(tmp_path / "own", build())]).results[0].ber == training.results[0].ber
    with pytest.raises(InputError, match="holds no code"):
        hwloop.evaluate(small, tmp_path / "own")
    with pytest.raises(InputError, match="do not fit"):
        hwloop.evaluate(small, [(tmp_path / "own", nn.Linear(3, 3))])
    with pytest.raises(InputError, match="no weights"):
        train_receiver(small, tmp_path / "none", model=build().requires_grad_(False))


def test_one_module_serves_several_models_without_mixing_them(small, tmp_path):
    torch.manual_seed(0)
    network = nn.Linear(32, 32)
    before = network.weight.detach().clone()
    first, second = train_receivers(small, tmp_path / "own", model=network, seeds=[1, 2], epochs=2).models
    scores = hwloop.evaluate(small, [(first.path, network), (second.path, network)]).results
    assert [score.evm_db for score in scores] == [first.results[0].evm_db, second.results[0].evm_db]
    assert scores[0].evm_db != scores[1].evm_db
    assert torch.equal(network.weight, before)


def test_resume_refuses_another_recording_of_the_same_frames(tmp_path):
    train = partial(train_receiver, out=tmp_path / "model", model="mlp", epochs=1, resume=True)
    record = partial(links.record, tmp_path / "rx.h5", 3, 1, {"waveform.subcarriers": 16}, lambda samples: samples)
    train(record(20))
    with pytest.raises(InputError, match="frames' hash"):
        train(record(15))


def test_a_dead_point_is_named_before_any_model_is_trained(cli, tmp_path):
    cli("capture sim-awgn --frames 3 --seed 1 --sweep channel.ebn0_db=9,-15 --out sweep.h5", status=1)
    assert (
        "Point 1 of sweep.h5" in cli(f"train receiver sweep.h5 --each-point --out {tmp_path / 'rx'}", status=2).stderr
    )
    assert not list(tmp_path.glob("rx*"))


def test_rolloff_tells_only_single_carriers_apart():
    assert not waveform_differences(Waveform(rolloff=0.2), Waveform(rolloff=0.5))
    pulses = (Waveform(kind="single-carrier", rolloff=rolloff) for rolloff in (0.2, 0.5))
    assert waveform_differences(*pulses) == "waveform.rolloff is 0.2, not 0.5"


def test_the_command_trains_compares_and_refuses_bad_input(cli, small):
    table = cli(f"train receiver {small} --model MLP --epochs 1 --out rx.safetensors").stdout
    assert all(word in table for word in ("simulated", "rx.safetensors", "linear", " id ", "tree", "Lost"))
    cli("capture sim-awgn --frames 1 --out one.h5")
    cli("capture sim-awgn --frames 3 --sweep channel.ebn0_db=8,9 --out sweep.h5")
    for arguments, message in {
        f"{small} --out rx.safetensors": "--force",
        f"{small} --out {small} --force": "is an input",
        f"{small} --model cnn": "hybrid, mlp",
        f"{small} --model models/rx.safetensors": "hybrid, mlp",
        f"{small} --loss l1": "evm or mse",
        f"{small} --epochs 0": "--epochs",
        f"{small} --seed -1": "--seed",
        f"{small} --device cuda:99": "CUDA",
        "one.h5": "Record 10 or more",
        "sweep.h5": '--points the value "all"',
        f"{small} sweep.h5 --points 0": "waveform.subcarriers is 64, not 16",
    }.items():
        assert message in cli(f"train receiver {arguments}", status=2).stderr


@pytest.mark.slow
def test_models_by_seed_and_point_are_the_same_in_other_processes(cli):
    cli("capture sim-awgn --frames 4 --seed 1 --set waveform.subcarriers=8 --sweep waveform.alpha=1,0.8 --out sweep.h5")
    for name, jobs in (("here", 1), ("there", 2)):
        line = f"train receiver sweep.h5 --model mlp --epochs 2 --each-point --seed 1 --seed 2 --jobs {jobs}"
        assert len(cli(f"{line} --out {name}.st --json")["models"]) == 4
    for mark in ("point0-seed1", "point0-seed2", "point1-seed1", "point1-seed2"):
        assert same_weights(f"here-{mark}.st", f"there-{mark}.st")
    assert read_model("there-point1-seed2.st").waveform.alpha == 0.8
