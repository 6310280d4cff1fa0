from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from hwloop import InputError, RunError, load_bench, open_bench
from hwloop.learn import load_mapper, train_mapper
from hwloop.learn.mapper.demapper import Demapper, as_rails
from hwloop.learn.mapper.gradients import Backpropagation, GaussianPolicy
from hwloop.learn.mapper.round_trips import Courier, Usage
from hwloop.modelfile import ModelFile, write_model
from hwloop.phy.constellation import qam
from hwloop.studies.ber import ber_curves
from hwloop_drivers.sim.radio import SimRadio

IMBALANCED = {"channel.tx_irr_db": 15, "channel.rx_irr_db": 15, "channel.ebn0_db": 5, "run.seed": 1}


def coded(scheme, ebn0_db, bits=6):
    bench = load_bench("sim-thz", IMBALANCED)
    return ber_curves(bench, [str(scheme)], [ebn0_db], bits=bits, errors=10**6, max_bits=500_000).results[0]


@pytest.fixture(scope="module")
def conventional(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapper") / "conventional.safetensors"
    train_mapper(load_bench("sim-thz", IMBALANCED), path, bits=6, steps=250)
    return path


@pytest.fixture
def hardware(monkeypatch):
    """The simulated radio with its link hidden from all but itself, and a new gain and phase at each burst."""
    exchange, link, busy = SimRadio.exchange, SimRadio.link, []

    def drifting(self, samples, key):
        rng, bench = np.random.default_rng(list(key)), self._context.bench
        drift = {"phase_deg": rng.uniform(0, 360), "gain_db": rng.uniform(-20, -10)}
        self._context.bench = bench.model_copy(update={"channel": bench.channel.model_copy(update=drift)})
        busy.append(key)
        try:
            return exchange(self, samples, key)
        finally:
            busy.pop()
            self._context.bench = bench

    def hidden(self):
        return link.fget(self) if busy or self._context.bench.channel.twin else None

    monkeypatch.setattr(SimRadio, "simulated", False)
    monkeypatch.setattr(SimRadio, "exchange", drifting)
    monkeypatch.setattr(SimRadio, "link", property(hidden))


def test_conventional_training_gains_half_a_db_coded(conventional):
    assert coded(conventional, 5.7).ber < coded("qam-compensated", 6.2).ber


def test_the_constellation_follows_the_sdnr(conventional):
    mapper = load_mapper(conventional)
    low, high = (mapper.constellation(edge) for edge in mapper.sdnr_range.tolist())
    assert 0.01 < np.abs(low - high).mean() < 0.2
    assert np.array_equal(mapper.constellation(60), high)


@pytest.mark.slow
def test_rl_on_a_drifting_link_without_a_model_ends_near_conventional(hardware, conventional, tmp_path, monkeypatch):
    found = train_mapper(load_bench("sim-thz", IMBALANCED), tmp_path / "m", bits=6, method="rl", steps=150)
    assert not found.simulated
    assert found.round_trips == 153
    assert found.bmi > found.baseline_bmi + 0.18
    monkeypatch.undo()
    assert coded(tmp_path / "m", 5.75).ber < coded(conventional, 5.5).ber


def test_the_policy_gradient_is_the_true_one(rng):
    bench = load_bench("sim-thz", IMBALANCED | {"waveform.modulation": "16qam"})
    slopes = []
    with open_bench(bench) as rig:
        for gradients in (Backpropagation(rig.link, Usage()), GaussianPolicy(Courier(rig, bench, Usage()))):
            rails, demapper = as_rails(qam(4)).requires_grad_(), Demapper(4, 1)
            for _ in range(50):
                gradients.measure(demapper, rails / rails.square().sum(1).mean().sqrt(), None, 0.05, rng)[0].backward()
            slopes.append(rails.grad.ravel())
    true, estimated = slopes
    assert torch.cosine_similarity(true, estimated, dim=0) > 0.7
    assert true @ estimated / (true @ true) == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_a_twin_needs_few_round_trips(hardware, conventional, tmp_path, monkeypatch):
    found = train_mapper(load_bench("sim-thz", IMBALANCED), tmp_path / "m", bits=6, steps=250)
    assert found.method == "twin"
    assert (found.round_trips, found.channel_uses) == (2, 4 * 3072)
    monkeypatch.undo()
    assert coded(tmp_path / "m", 5).bmi > coded(conventional, 5).bmi - 0.03


@pytest.mark.slow
def test_a_constellation_from_an_overdriven_led_beats_qam_when_captured(cli):
    bench = "sim-vlc --set drive.vpp=12 --seed 1"
    trained = cli(f"train mapper {bench} --bits 6 --method rl --steps 200 --out m.safetensors --json")
    cli(f"capture {bench} --frames 60 --set waveform.modulation=m.safetensors --out learned.h5")
    cli(f"capture {bench} --frames 60 --set waveform.modulation=64qam --out qam.h5")
    (learned,) = cli("evaluate learned.h5 --receiver m.safetensors --json")["results"]
    (square,) = cli("evaluate qam.h5 --receiver linear --json")["results"]

    assert learned["frames_scored"] == 60
    assert learned["bmi"] > square["bmi"] + 0.03
    assert learned["bmi"] == pytest.approx(trained["bmi"], abs=0.04)
    assert "not 64qam" in cli("evaluate qam.h5 --receiver m.safetensors", status=2).stderr
    assert "waveform.kind" in cli("ber sim-thz --scheme m.safetensors", status=2).stderr


@pytest.mark.parametrize("bits", range(2, 9))
def test_the_file_holds_a_table_of_unit_power(bits, tmp_path):
    train_mapper(load_bench("sim-thz", {"run.frames_per_burst": 1}), tmp_path / "m", bits=bits, steps=3, seed=bits)
    table = load_file(tmp_path / "m")["constellation"]
    assert (table.dtype, table.shape) == (np.float32, (2**bits, 2))
    assert (table**2).sum(axis=1).mean() == pytest.approx(1, abs=1e-5)
    sent = load_bench("sim-thz", {"waveform.modulation": tmp_path / "m"}).waveform.constellation
    np.testing.assert_allclose(sent, table @ [1, 1j], atol=1e-6)


@pytest.mark.slow
def test_the_papers_networks_learn_from_a_random_start_and_keep_their_labels_through_sorting(tmp_path):
    bench = load_bench("sim-thz", IMBALANCED | {"channel.ebn0_db": 3})
    found = train_mapper(bench, tmp_path / "m", bits=3, preset="paper", steps=300)
    assert found.bmi > 0.85 * found.baseline_bmi


def test_lost_bursts_are_survived_and_counted(cli):
    faults = "--set radio.faults.overflow=0.4 --set run.retries=0 --set run.frames_per_burst=2"
    found = cli(f"train mapper sim-radio {faults} --bits 4 --method rl --steps 12 --seed 1 --json")
    lost_bursts = found["frames_lost"] // 2
    assert lost_bursts > 3
    assert found["round_trips"] == 4 + 12 + 2 + lost_bursts
    assert found["channel_uses"] == found["round_trips"] * 2 * 48 * 64
    assert found["bmi"] > 3.99


@pytest.mark.slow
def test_the_interval_of_a_short_check_covers_a_link_with_phase_noise():
    bench = load_bench("sim-thz", IMBALANCED | {"channel.linewidth_hz": 500})
    with open_bench(bench) as rig:
        courier = Courier(rig, bench, Usage())
        checks = [courier.send(qam(6), 3).check() for _ in range(300)]
    mean = np.mean([found.bmi for found in checks])
    assert np.mean([found.interval[0] < mean < found.interval[1] for found in checks]) > 0.93
    assert np.median([found.margin for found in checks]) < 4 * np.std([found.bmi for found in checks])


def test_conventional_training_keeps_its_mapper_on_a_link_too_weak_for_frames(cli):
    line = "train mapper sim-thz --bits 2 --steps 4 --seed 1 --set channel.ebn0_db=-20 --set run.frames_per_burst=1"
    found = cli(f"{line} --json")
    assert (found["bmi"], found["frames_lost"]) == (None, 50)
    assert load_mapper("mapper.safetensors").bits == 2
    assert "50 frames lost" in cli(f"{line} --resume").stdout


def test_a_dead_link_is_named(tmp_path):
    with pytest.raises(RunError, match="No signal gets through"):
        train_mapper(load_bench("sim-vlc", {"channel.optics.incidence_deg": 80}), tmp_path / "m")
    with pytest.raises(RunError, match="No frame came back"):
        train_mapper(load_bench("sim-radio", {"radio.faults.dead": True}), tmp_path / "m", method="rl", seed=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("method", "preset"), [("rl", "default"), ("conventional", "paper")])
def test_a_resumed_run_equals_an_unbroken_one(method, preset, tmp_path):
    def interrupt(done, total):
        if done == 7:
            raise KeyboardInterrupt

    bench, broken = load_bench("sim-thz", {"run.frames_per_burst": 2}), tmp_path / "broken"
    options = {"bits": 4, "method": method, "preset": preset, "steps": 15}
    whole = train_mapper(bench, tmp_path / "whole", seed=3, **options)
    with pytest.raises(KeyboardInterrupt):
        train_mapper(bench, broken, seed=3, progress=interrupt, **options)
    with pytest.raises(InputError, match="`resume=True`"):
        train_mapper(bench, broken, **options)
    with pytest.raises(InputError, match=r"channel\.tx_irr_db was 20"):
        train_mapper(load_bench(bench, {"channel.tx_irr_db": 25}), broken, resume=True, **options)
    resumed = train_mapper(bench, broken, resume=True, **options)

    assert resumed.to_json() | {"path": ""} == whole.to_json() | {"path": ""}
    np.testing.assert_equal(load_file(broken), load_file(tmp_path / "whole"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "whole"]
    assert train_mapper(bench, broken, resume=True, progress=pytest.fail, **options).to_json() == resumed.to_json()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("sim-vlc --set waveform.alpha=0.8", "waveform.alpha"),
        ("wifi-legacy", "wifi-legacy"),
        ("sim-thz --bits 1", "from 2 to 8"),
        ("sim-thz --bits 9", "from 2 to 8"),
        ("sim-thz --method magic", "conventional, rl, twin"),
        ("sim-thz --steps 0", "--steps"),
        ("sim-thz --ebn0 high", "LOW,HIGH"),
        ("sim-thz --ebn0 3,nan", "LOW,HIGH"),
        ("sim-thz --out kept", "--force"),
        ("sim-thz --out kept --resume", "not an hwloop model"),
    ],
)
def test_bad_input_is_refused(cli, arguments, named):
    Path("kept").write_text("notes")
    assert named in cli(f"train mapper {arguments}", status=2).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"kept": "notes"}


def test_resume_leaves_another_kind_of_model_alone(tmp_path):
    write_model(ModelFile("hybrid", {}), tmp_path / "m")
    with pytest.raises(InputError, match="not from `hwloop train mapper`"):
        train_mapper("sim-thz", tmp_path / "m", resume=True)


def test_conventional_training_refuses_hardware(hardware, cli):
    assert "--method twin" in cli("train mapper sim-thz --method conventional", status=2).stderr
