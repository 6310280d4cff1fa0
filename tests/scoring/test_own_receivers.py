import pickle
import sys

import numpy as np
import pytest

import hwloop
from hwloop.capture.splits import FrameSet
from hwloop.phy.identity import Stream
from hwloop.studies import evaluation
from tests import links, outside

ECHO = {"channel.taps": [[1.0, 0.0], [0.0, 0.0], [0.0, 0.5]], "waveform.modulation": "16qam", "channel.ebn0_db": 5.0}
FILE = """
from beside import divide

def zf(batch):
    return divide(batch.rx_symbols, batch.channel[:, None])

def broken(batch):
    return batch.rx_symbol
"""


def zero_forcing(batch):
    return batch.rx_symbols / batch.channel[:, None]


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "mine.py").write_text(FILE)
    (folder / "beside.py").write_text("from numpy import divide")
    return links.simulate(folder / "echo.h5", 12, 1, ECHO)


def figures(score):
    return score.bit_errors, score.coded_ber, score.bler, score.rate_bps, round(score.bmi, 4)


def test_zero_forcing_ties_with_linear_uncoded_and_coded(capture):
    def as_llrs(batch):
        return hwloop.load_receiver("linear")(batch).llrs.astype(float)

    def in_place(batch):
        batch.rx_symbols[:] /= batch.channel[:, None]
        batch.constellation[:] = 0
        return batch.rx_symbols

    *own, linear = hwloop.evaluate(capture, [zero_forcing, in_place, as_llrs, "linear"], code_rate=0.7).results
    assert 0 < linear.bler < 1
    assert figures(own[0]) == figures(own[1]) == figures(linear)
    assert figures(own[2])[1:] == figures(linear)[1:]
    assert own[0].evm_db == pytest.approx(linear.evm_db, abs=1e-3)
    assert [(score.receiver, score.decides) for score in own[::2]] == [("zero_forcing", False), ("as_llrs", True)]


def test_noisier_estimates_get_llrs_that_say_so(capture, rng):
    def noisy(batch):
        extra = np.sqrt(3 * batch.noise_variance / 2)[:, None, None] / batch.channel[:, None]
        return zero_forcing(batch) + extra * rng.standard_normal((*batch.rx_symbols.shape, 2)).view(complex)[..., 0]

    weaker = links.simulate(capture.with_name("weaker.h5"), 12, 1, ECHO | {"channel.ebn0_db": 5.0 - 6.02})
    assert hwloop.evaluate(capture, noisy).results[0].bmi == pytest.approx(
        hwloop.evaluate(weaker).results[0].bmi, abs=0.06
    )


def test_a_batch_holds_nothing_that_gives_the_payload(capture):
    kinds = set()

    class Noting(pickle.Pickler):
        def reducer_override(self, value):
            kinds.add(type(value))
            return NotImplemented

    def prying(batch):
        assert not {"stream", "numbers", "labels"} & set(dir(batch))
        with capture.with_name("batch").open("wb") as file:
            Noting(file).dump({name: value for name, value in vars(batch).items() if name != "layout"})
        assert batch.rx_samples.shape == (12, batch.layout.length)
        assert batch.tx_pilots.shape == batch.rx_pilots.shape
        return zero_forcing(batch)

    hwloop.evaluate(capture, prying)
    assert np.ndarray in kinds
    assert Stream not in kinds


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda batch: None, "returned None"),
        (lambda batch: batch.rx_symbols[0], r"returned complex64 \(48, 64\)"),
        (lambda batch: batch.rx_symbols.real, r"returned float32 \(12, 48, 64\)"),
        (lambda batch: np.zeros((12, 48, 64, 4), int), "returned int"),
        (lambda batch: batch.rx_symbols * np.nan, "not finite"),
        (lambda batch: 1 / 0, "raised ZeroDivisionError in line"),
        (lambda batch: sys.exit(0), "raised SystemExit"),
        (lambda rx, channel: rx, "raised TypeError"),
    ],
)
def test_a_slip_names_the_receiver_and_what_was_expected(capture, function, cause):
    with pytest.raises(hwloop.InputError, match=rf"receiver <lambda> .*{cause}.*\(12, 48, 64, 4\).*\(12, 48, 64\)"):
        hwloop.evaluate(capture, function)


def test_llrs_of_the_other_sign_are_pointed_out(capture, caplog):
    hwloop.evaluate(capture, lambda batch: -hwloop.load_receiver("linear")(batch).llrs)
    assert "above 0 means bit 1" in caplog.text


def test_the_decisions_are_those_of_the_llrs_returned_in_any_form(capture):
    import torch

    linear = hwloop.load_receiver("linear")

    def turned(batch):
        found = linear(batch)
        found.llrs[:] *= -1
        return found

    def coarse(batch):
        return torch.tensor(linear(batch).llrs, requires_grad=True).bfloat16()

    wrong, right = hwloop.evaluate(capture, [turned, coarse]).results
    assert right.ber < 0.1
    assert wrong.ber == pytest.approx(1 - right.ber, abs=1e-4)


def test_a_function_in_a_file_serves_every_command(cli, capture):
    file = capture.with_name("mine.py")
    own, linear = cli(f"evaluate {capture} --receiver {file}:zf --receiver linear --code-rate 2/3 --json")["results"]
    assert own | {"receiver": "linear", "evm_db": 0, "bmi": 0} == linear | {"evm_db": 0, "bmi": 0}
    assert "Net Mbit/s" in cli(f"evaluate {capture} --receiver {file}:zf --code-rate 0.5").stdout
    assert "line 8 of mine.py" in cli(f"evaluate {capture} --receiver {file}:broken", 2).stderr
    assert "defines zf, broken" in cli(f"evaluate {capture} --receiver {file}", 2).stderr
    assert "no file" in cli(f"evaluate {capture} --receiver absent.py:zf", 2).stderr
    for options in ("", "--through-bench --frames 8"):
        line = f"ber sim-awgn --scheme {file}:zf --scheme qam --ebn0 1.5 --max-bits 20000 --seed 1 {options} --json"
        own, linear = cli(line)["results"]
        assert linear["scheme"] == "qam"
        assert own["bmi"] == pytest.approx(linear["bmi"], abs=0.03 if options else 1e-4)


def test_the_monitor_shows_a_receivers_ber(cli, capture):
    file = capture.with_name("mine.py")
    line = f"monitor sim-awgn --seconds 0.01 --set channel.ebn0_db=3 --set run.seed=1 --receiver {file}"
    assert -0.3 < outside.qpsk_loss_db(cli(f"{line}:zf --json")["receiver"]["ber"], 3) < 0.5
    assert "mine.py:zf BER 2." in cli(f"{line}:zf").stdout
    assert "AttributeError" in cli(f"{line}:broken", 2).stderr
    assert hwloop.monitor_link("sim-awgn", 0.01, receiver="linear").receiver.bits > 0


@pytest.mark.slow
def test_a_report_draws_functions(capture, tmp_path):
    hwloop.write_report(capture, tmp_path / "page.html", [zero_forcing, f"{capture.with_name('mine.py')}:zf"])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "zero_forcing" in page
    assert "mine.py:zf" in page


@pytest.mark.slow
def test_other_processes_take_lambdas_and_files(capture, monkeypatch):
    monkeypatch.setattr(evaluation, "_PIECE_VALUES", 5 * 48 * 64)
    receivers = [lambda batch: batch.rx_symbols / batch.channel[:, None], f"{capture.with_name('mine.py')}:zf"]
    here = hwloop.evaluate(capture, receivers, code_rate=0.7)
    assert hwloop.evaluate(capture, receivers, code_rate=0.7, executor=hwloop.Executor(2)).to_json() == here.to_json()


@pytest.mark.parametrize(
    "settings",
    [
        {"channel.cfo_hz": 31e3},
        {"waveform.kind": "single-carrier", "channel.cfo_hz": -9e3},
        {"waveform.alpha": 0.8, "waveform.if_hz": 1e6, "waveform.oversampling": 4},
    ],
)
def test_a_frames_samples_line_up_with_those_sent(tmp_path, settings):
    offsets = {"channel.clock_ppm": 80.0, "channel.delay_samples": 20.4, "channel.ebn0_db": 40.0}
    frames = FrameSet.of(links.simulate(tmp_path / "link.h5", 4, 1, settings | offsets))
    ((batch, _),) = frames.batches(samples=True)
    for source, point in frames.opened():
        sent = point.tx_samples(source.numbers)
    likeness = abs(np.vecdot(sent, batch.rx_samples)) ** 2 / np.vecdot(sent, sent) / np.vecdot(*[batch.rx_samples] * 2)
    assert (10 * np.log10(1 - likeness.real) < -23).all(), 10 * np.log10(1 - likeness.real)


@pytest.mark.parametrize("indent", ["", "    "])
def test_each_file_gets_the_modules_beside_it(capture, tmp_path, indent):
    for name, gain in (("right", 1), ("wrong", -1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"GAIN = {gain}")
        lines = ["def f(batch):", "    return GAIN * batch.rx_symbols / batch.channel[:, None]"]
        lines.insert(bool(indent), f"{indent}from helper import GAIN")
        (tmp_path / name / "rx.py").write_text("\n".join(lines))
    path = list(sys.path)
    right, wrong = hwloop.evaluate(capture, [f"{tmp_path / name}/rx.py:f" for name in ("right", "wrong")]).results
    assert right.ber < 0.15 < 0.4 < wrong.ber
    assert sys.path == path
    assert "helper" not in sys.modules


def test_a_function_named_like_a_scheme_leaves_that_scheme_in():
    def qam(batch):
        return -zero_forcing(batch)

    curves = hwloop.ber_curves("sim-awgn", ["qam"], [6.0], receivers=[qam], max_bits=3000)
    assert {point.scheme: point.ber < 0.1 for point in curves.results} == {"qam": True, "qam (own)": False}
