import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import hwloop
from hwloop.learn import train_receiver
from hwloop.modelfile import read_model, write_model
from tests import links

ADAM = partial(torch.optim.Adam, lr=0.02)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    settings = {"waveform.subcarriers": 8, "channel.ebn0_db": 4.0} | links.OFFSETS
    return links.simulate(tmp_path_factory.mktemp("modules") / "small.h5", 20, 1, settings)


def test_the_manuals_receivers_run(cli, capsys):
    page = (Path(__file__).parents[2] / "docs/own-receiver.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Path("mine.py").write_text(blocks[0])
    for line in re.findall(r"^    hwloop (.*)", page, re.MULTILINE):
        cli(line)
    names = {}
    exec("\n".join(blocks), names)
    own, linear = (line.split()[1:] for line in capsys.readouterr().out.splitlines()[:2])
    assert own == linear
    cnn, lstm, linear = names["scores"].results
    assert {score.frames_scored for score in (cnn, lstm, linear)} == {6}
    assert (cnn.decides, lstm.decides) == (True, False)
    assert cnn.bmi == pytest.approx(linear.bmi, abs=0.04)
    assert lstm.ber < 3 * linear.ber
    assert cnn.bler == lstm.bler == 0


@pytest.mark.parametrize(
    ("over", "loss", "build"),
    [
        ("symbol", "cross-entropy", lambda: nn.Linear(16, 16)),
        ("frame", "evm", lambda: nn.Conv2d(3, 2, 1)),
        ("samples", "cross-entropy", lambda: nn.Linear(48, 16)),
    ],
)
def test_a_linear_module_nears_the_linear_receiver_in_any_view(small, tmp_path, over, loss, build):
    torch.manual_seed(0)
    options = {"over": over, "loss": loss, "optimiser": ADAM, "epochs": 15}
    own, linear = train_receiver(small, tmp_path / "model", model=build(), **options).results
    assert own.ber < 2 * linear.ber
    (again,) = hwloop.evaluate(small, hwloop.load_receiver(tmp_path / "model", build())).results
    assert (again.bit_errors, again.frames_excluded) == (own.bit_errors, 18)


@pytest.mark.slow
@pytest.mark.parametrize("waveform", [{"waveform.subcarriers": 8}, {"waveform.kind": "single-carrier"}])
def test_a_module_over_samples_carries_over_to_another_recording_of_a_real_signal(tmp_path, waveform):
    class Filter(nn.Module):
        def __init__(self, inputs, outputs, reach):
            super().__init__()
            self.taps = nn.Conv1d(inputs, outputs, 2 * reach + 1, padding=reach)

        def forward(self, samples):
            return self.taps(samples.mT).mT

    link = waveform | {"waveform.if_hz": 0.9e6, "waveform.oversampling": 4}, lambda samples: samples, 12
    torch.manual_seed(0)
    module = Filter(96, 16, 0) if "waveform.subcarriers" in waveform else Filter(8, 2, 3)
    first = links.record(tmp_path / "first.h5", 30, 1, *link)
    train_receiver(first, tmp_path / "model", model=module, over="samples", loss="mse", optimiser=ADAM, epochs=25)
    later = links.record(tmp_path / "later.h5", 10, 2, *link, later=True)
    own, linear = hwloop.evaluate(later, [(tmp_path / "model", module), "linear"]).results
    assert own.evm_db < linear.evm_db + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": nn.Linear(3, 16)}, r"Linear raised RuntimeError.*must return I and Q.*, 16\)"),
        ({"model": nn.Conv2d(3, 4, 1), "over": "frame"}, r"Conv2d returned .* \(2, 2, 48, 8\)"),
        ({"model": nn.LSTM(48, 16), "over": "samples"}, "LSTM returned a tuple"),
        ({"model": "mlp", "over": "frame"}, "module of your own"),
        ({"model": "mlp", "loss": "cross-entropy"}, "module of your own"),
        ({"model": "mlp", "optimiser": "adam"}, "torch.optim class"),
    ],
)
def test_a_module_that_does_not_fit_is_told_what_would(small, tmp_path, options, message):
    with pytest.raises(hwloop.InputError, match=message):
        train_receiver(small, tmp_path / "model", **options)


def test_a_trained_module_goes_through_ber_and_monitor(cli, small):
    torch.manual_seed(0)
    module = nn.Linear(48, 16)
    train_receiver(small, "model", model=module, over="samples", loss="mse", optimiser=ADAM, epochs=15)
    receiver = hwloop.load_receiver("model", module)
    bench = hwloop.load_bench(
        "sim-awgn", {"waveform.subcarriers": 8, "channel.ebn0_db": 7.0, "run.seed": 1, "run.frames": 10}
    )
    curves = hwloop.ber_curves(bench, receivers=[receiver, "linear"])
    assert curves.sync == "frames"
    assert curves.results[0].bmi == pytest.approx(curves.results[1].bmi, abs=0.1)
    assert hwloop.monitor_link(bench, 0.01, receiver=receiver).receiver.ber < 0.01


def test_a_model_inside_a_function_is_not_scored_on_what_it_saw(small, tmp_path):
    train_receiver(small, tmp_path / "model", model="mlp", epochs=1)
    model = hwloop.load_receiver(tmp_path / "model")

    def wrapped(batch):
        return model(batch).llrs

    with pytest.raises(hwloop.InputError, match="was trained on frames"):
        hwloop.evaluate(small, wrapped)
    assert [score.frames_scored for score in hwloop.evaluate(small, [wrapped, model]).results] == [2, 2]
    same_seed = hwloop.load_bench("sim-awgn", {"waveform.subcarriers": 8, "run.seed": 1, "run.frames": 10})
    with pytest.raises(hwloop.InputError, match="trained on frames of this seed"):
        hwloop.ber_curves(same_seed, [], [4.0], receivers=[wrapped], through_bench=True, out=tmp_path / "ber")


def test_the_monitor_shows_a_function_no_frame_that_a_capture_holds(small):
    shown = []

    def watching(batch):
        shown.append(batch.rx_symbols[0] / batch.channel[0])
        return batch.rx_symbols

    hwloop.monitor_link(
        hwloop.load_bench("sim-awgn", {"waveform.subcarriers": 8, "run.seed": 1}), 0.01, receiver=watching
    )
    with hwloop.open_capture(small) as capture:
        point = capture.points[0]
        first = point.column("rx_symbols")[0] / point.column("channel")[0]
    assert abs(np.corrcoef(shown[0].ravel(), first.ravel())[0, 1]) < 0.3


def interrupt(done, _):
    raise KeyboardInterrupt


def weights(path):
    return np.concatenate([array.ravel() for _, array in sorted(read_model(path).tensors.items())])


def test_the_users_optimiser_is_the_one_that_steps_and_resumes(small, tmp_path):
    train = partial(
        train_receiver, small, model="mlp", epochs=2, optimiser=partial(torch.optim.SGD, lr=0.2, momentum=0.9)
    )
    assert train(tmp_path / "whole").history["learning_rate"] == [0.2, 0.2]
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", progress=interrupt)
    with pytest.raises(hwloop.InputError, match="was 'SGD' and is now 'Adam'"):
        train(tmp_path / "broken", resume=True, optimiser=torch.optim.Adam)
    train(tmp_path / "broken", resume=True)
    assert np.array_equal(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


def test_a_checkpoint_with_numbered_moments_resumes_to_the_same_model(small, tmp_path):
    train = partial(train_receiver, small, model="mlp", epochs=2)
    train(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "old", progress=interrupt)
    saved = read_model(tmp_path / "old.partial")
    places = {"exp_avg": "0", "exp_avg_sq": "1", "mu_product": "2", "step": "3"}
    tensors = {
        re.sub(r"\w+$", lambda key: places.get(key[0], key[0]), name): array for name, array in saved.tensors.items()
    }
    assert "optimiser.0.3" in tensors
    write_model(replace(saved, tensors=tensors), tmp_path / "old.partial", force=True)
    train(tmp_path / "old", resume=True)
    assert np.array_equal(weights(tmp_path / "whole"), weights(tmp_path / "old"))
