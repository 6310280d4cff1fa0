import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, stats

import hwloop
from hwloop.learn import train_receiver
from hwloop.scoring.intervals import ber_interval
from hwloop.studies import evaluation
from tests import links, outside

SEFDM = {"waveform.subcarriers": 16, "waveform.alpha": 0.8, "channel.ebn0_db": 6.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    train_receiver(links.simulate(folder / "train.h5", 20, 1, SEFDM), folder / "mlp", model="mlp", epochs=1)
    links.simulate(folder / "sweep.h5", 30, 2, SEFDM, sweep={"waveform.alpha": [0.8, 0.7]})
    return folder


def test_figures_on_white_noise_match_theory(tmp_path):
    path = links.simulate(tmp_path / "awgn.h5", 100, 1, {"channel.ebn0_db": 4.0})
    (score,) = hwloop.evaluate(path, keep_symbols=500).results
    mean = 4 * 10**0.4
    lost = integrate.quad(lambda llr: stats.norm.pdf(llr, mean, (2 * mean) ** 0.5) * np.log2(1 + np.exp(-llr)), -40, 60)
    assert 0 < outside.qpsk_loss_db(score.ber, 4) < 0.15
    assert score.ber_ci[0] < score.ber < score.ber_ci[1] < 1.1 * score.ber_ci[0]
    assert score.evm_db == pytest.approx(-7.01, abs=0.15)
    assert score.bmi == pytest.approx(2 * (1 - lost[0]), abs=0.01)
    assert (score.receiver, score.bits, score.symbols.shape) == ("linear", 100 * 48 * 128, (500,))


def test_the_interval_is_clopper_pearsons_for_independent_errors():
    assert ber_interval(np.array([7]), 10_000) == pytest.approx(stats.binomtest(7, 10_000).proportion_ci())
    assert ber_interval(np.zeros(50), 10**6) == pytest.approx((0, 3.689e-6), rel=1e-3)


@pytest.mark.parametrize(("frames", "bursts", "size", "lasting"), [(200, 10, 8, 1), (5, 50, 20, 1), (2000, 15, 5, 20)])
def test_the_interval_covers_errors_that_come_in_bursts(rng, frames, bursts, size, lasting):
    """Bursts of a geometric `size` come at random, and each goes on for `lasting` frames."""
    bits, covered = 6000 * frames, []
    for _ in range(300):
        counts = np.repeat(rng.poisson(bursts * lasting / frames, frames // lasting), lasting)
        errors = counts + rng.negative_binomial(np.maximum(counts, 1), 1 / size) * (counts > 0)
        low, high = ber_interval(errors, bits)
        covered.append(low <= bursts * size * lasting / bits <= high)
    assert 0.93 <= np.mean(covered) < 1


def test_a_looped_payload_does_not_narrow_the_interval(tmp_path):
    """With little noise each pass makes the same errors, so twenty passes say no more than one."""
    link, widths = ({"waveform.alpha": 0.8}, lambda x: np.tile(links.tube(x, 0.8), passes), 50), []
    for passes in (1, 20):
        (score,) = hwloop.evaluate(links.record(tmp_path / "loop.h5", 4, 1, *link), "tree").results
        assert score.frames_scored == 4 * passes
        widths.append(score.ber_ci[1] - score.ber_ci[0])
    assert widths[1] > 0.6 * widths[0]


def test_frames_that_a_model_saw_are_left_out_for_every_receiver(cli, folder):
    again = links.simulate(folder / "again.h5", 25, 1, SEFDM | {"channel.ebn0_db": 9.0})
    line = f"evaluate {again} --receiver tree --receiver {folder / 'mlp'} --receiver LINEAR"
    results = cli(f"{line} --json")["results"]
    assert [result["receiver"] for result in results] == ["tree", str(folder / "mlp"), "linear"]
    assert {(r["frames_scored"], r["frames_excluded"], r["bits"]) for r in results} == {(7, 18, 7 * 48 * 32)}
    assert "Left out 18 frames" in cli(line).stderr
    seen = links.simulate(folder / "seen.h5", 2, 1, SEFDM)
    assert "another --seed" in cli(f"evaluate {seen} --receiver {folder / 'mlp'}", status=2).stderr


def test_points_are_scored_in_order_and_other_waveforms_refused(cli, folder):
    line = f"evaluate {folder / 'sweep.h5'}"
    order = [(result["point"], result["receiver"]) for result in cli(f"{line} --json")["results"]]
    assert order == [(0, "linear"), (0, "tree"), (1, "linear"), (1, "tree")]
    assert "waveform.alpha" in cli(line).stdout
    assert "waveform.alpha is 0.8, not 0.7" in cli(f"{line} --receiver {folder / 'mlp'}", status=2).stderr
    (score,) = cli(f"{line} --receiver {folder / 'mlp'} --where waveform.alpha=0.8 --json")["results"]
    assert (score["frames_scored"], score["frames_excluded"]) == (30, 0)
    assert "Did you mean tree?" in cli(f"{line} --receiver tre", status=2).stderr
    assert "not an hwloop model" in cli(f"{line} --receiver {folder / 'train.h5'}", status=2).stderr


@pytest.mark.parametrize(
    ("waveform", "ebn0_db"),
    [
        ({"waveform.modulation": "16qam"}, 9.0),
        ({"waveform.modulation": "16qam", "waveform.kind": "single-carrier"}, 9.0),
        ({"waveform.alpha": 0.7}, 6.0),
    ],
)
def test_widely_linear_undoes_a_receivers_image_and_is_listed_only_if_there_is_one(tmp_path, waveform, ebn0_db):
    """The receiver's mixer acts on signal and noise alike, so the balanced link's BER is within reach."""
    settings = waveform | {"channel.ebn0_db": ebn0_db, "channel.phase_deg": 50.0}
    balanced = hwloop.evaluate(links.simulate(tmp_path / "link.h5", 30, 1, settings)).results
    path = links.simulate(tmp_path / "link.h5", 30, 1, settings | {"channel.rx_irr_db": 12.0})
    *unaware, widely = hwloop.evaluate(path).results
    assert [score.receiver for score in (*balanced, widely)] == [*(s.receiver for s in unaware), "widely-linear"]
    assert widely.ber < 1.3 * balanced[-1].ber < unaware[-1].ber / 3
    assert widely.bmi == pytest.approx(balanced[-1].bmi, abs=0.02)


def test_widely_linear_cancels_a_transmitters_image_behind_multipath_in_sefdm(tmp_path):
    def link(samples):
        return np.convolve(samples + 0.2j * samples.conj(), [1, 0, 0, 0.4j])

    path = links.record(tmp_path / "link.h5", 20, 1, {"waveform.alpha": 0.8, "waveform.modulation": "16qam"}, link, 28)
    tree, widely = hwloop.evaluate(path, ["tree", "widely-linear"]).results
    assert tree.ber > 0.01
    assert widely.ber < tree.ber / 100


def test_on_a_real_signal_widely_linear_is_the_best_classical_receiver(tmp_path):
    path = links.simulate(tmp_path / "led.h5", 3, 1, {"waveform.alpha": 0.8}, "sim-vlc")
    tree, widely = hwloop.evaluate(path, ["tree", "widely-linear"]).results
    assert (widely.evm_db, widely.bmi) == (tree.evm_db, tree.bmi)


def test_lost_frames_are_counted(tmp_path):
    settings = {"radio.faults.overflow": 0.4, "run.retries": 0, "run.frames_per_burst": 2}
    path = links.simulate(tmp_path / "lossy.h5", 30, 1, settings)
    (score,) = hwloop.evaluate(path).results
    assert score.frames_lost == hwloop.inspect_capture(path).points[0].frames_lost > 0
    assert score.frames_scored + score.frames_lost == 30


def test_other_processes_give_the_same_numbers(folder, monkeypatch):
    paths = [folder / "sweep.h5", folder / "train.h5"]
    whole = hwloop.evaluate(paths, "tree")
    monkeypatch.setattr(evaluation, "_PIECE_VALUES", 7 * 48 * 16)
    pieces = hwloop.evaluate(paths, "tree")
    assert hwloop.evaluate(paths, "tree", executor=hwloop.Executor(jobs=2)).to_json() == pieces.to_json()
    assert [score.ber_ci for score in pieces.results] == [score.ber_ci for score in whole.results]


def test_classical_receivers_do_not_load_torch(folder):
    program = "import sys, hwloop; hwloop.evaluate(sys.argv[1], ['tree', 'id']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, folder / "train.h5"], check=False).returncode == 0
