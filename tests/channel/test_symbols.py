"""The link budget, the forms of imbalance, and the symbol-level link, against closed forms and real frames."""

import numpy as np
import pytest
import torch

from hwloop import load_bench, open_bench
from hwloop.channel.budget import Budget
from hwloop.channel.config import Channel
from hwloop.channel.impairments import iq_imbalance
from hwloop.channel.symbols import SymbolLink
from hwloop.phy.constellation import qam
from hwloop.phy.identity import Stream
from hwloop.run.burst import send_frames
from tests.links import matched_filter_outputs

SINGLE = {"waveform.kind": "single-carrier"}
LINKS = [
    ("sim-thz", {}),
    ("sim-thz", {"channel.amplifier.saturation_dbfs": -9, "channel.taps": [[0, 0], [0, 0], [0, 0], [0, 1], [0.1, 0]]}),
    ("sim-awgn", {"channel.tx_irr_db": 15}),
    ("sim-radio", {}),
    ("sim-vlc", {"drive.vpp": 8}),
    ("sim-vlc", {"drive.vpp": 8} | SINGLE),
]


def symbol_link(name, overrides):
    with open_bench(load_bench(name, overrides)) as rig:
        return SymbolLink(rig.link)


def draw(link, rng, count=32768):
    return rng.choice(qam(4), (2, count // 2 // len(link.gains), len(link.gains)))


def sdnr_db(outputs, gains, points):
    return 10 * np.log10(np.mean(abs(gains * points) ** 2) / np.mean(abs(outputs - gains * points) ** 2))


@pytest.mark.parametrize(("ghz", "db_per_km"), [(100, 0.725), (140, 1.495), (183.31, 45.35), (300, 8.546)])
def test_absorption_is_that_of_the_itur_package(ghz, db_per_km):
    assert Budget(carrier_hz=ghz * 1e9).absorption_db_per_km == pytest.approx(db_per_km, rel=2e-3)


def test_the_budget_sets_the_noise_unless_ebn0_does():
    assert Budget().free_space_db == pytest.approx(92.45, abs=0.005)
    expected = -43 + 60 - 92.45 - 0.007 - (-173.975 + 76.99 + 10)
    assert symbol_link("sim-thz", {}).esn0_db == pytest.approx(expected, abs=0.02)
    assert symbol_link("sim-thz", {"channel.budget.distance_m": 20}).esn0_db == pytest.approx(expected - 6.03, abs=0.02)
    assert symbol_link("sim-thz", {"radio.tx_gain_db": 3}).esn0_db == pytest.approx(expected + 3, abs=0.02)
    assert symbol_link("sim-thz", {"channel.ebn0_db": 5}).esn0_db == pytest.approx(5 + 7.782, abs=0.01)


def test_amplitude_and_phase_describe_physical_mixers():
    channel = Channel(tx_amplitude_ratio=1.2, tx_phase_error_deg=10.0, rx_amplitude_ratio=0.9, rx_phase_error_deg=5.0)
    value = np.array([0.3 - 0.7j])
    assert iq_imbalance(value, *channel.tx_gains) == pytest.approx(0.3 - 0.7j * 1.2 * np.exp(1j * np.radians(10)))
    assert iq_imbalance(value, *channel.rx_gains) == pytest.approx(
        0.3 + 0.9j * (value / np.exp(1j * np.radians(5))).imag
    )
    with pytest.raises(ValueError, match="tx_irr_db"):
        Channel(tx_irr_db=20.0, tx_amplitude_ratio=1.2)


@pytest.mark.parametrize(("sign", "turn"), [("physical", 1), ("printed", -1)])
def test_sdnr_is_the_papers_equation_6_in_either_form(sign, turn):
    ratio = 10 ** (-15 / 20) * np.exp(1j * np.pi / 3)
    branch = (1 - ratio) / (1 + ratio)
    g1, g2 = (1 + branch) / 2, (1 - abs(branch) * np.exp(turn * 1j * np.angle(branch))) / 2
    k1, k2 = (1 + branch.conjugate()) / 2, (1 - branch) / 2
    noise = (abs(k1) ** 2 + abs(k2) ** 2) * (abs(g1) ** 2 + abs(g2) ** 2) / 100
    expected = abs(k1 * g1 + k2 * g2.conjugate()) ** 2 / (abs(k1 * g2 + k2 * g1.conjugate()) ** 2 + noise)
    forms = {"irr_db": 15}, {"amplitude_ratio": abs(branch), "phase_error_deg": np.angle(branch, deg=True)}
    for form in forms:
        keys = {f"channel.{end}_{key}": value for end in ("tx", "rx") for key, value in form.items()}
        link = symbol_link("sim-awgn", keys | SINGLE | {"channel.tx_sign": sign})
        assert link.sdnr_db(20.0) == pytest.approx(10 * np.log10(expected), abs=0.01)


def test_power_from_imbalance_is_free_only_when_ebn0_is_counted_at_the_mapper():
    keys = {"channel.tx_amplitude_ratio": 1.5}
    fair, free = (symbol_link("sim-awgn", keys | {"channel.ebn0_at": place}) for place in ("receiver", "mapper"))
    assert fair.noise_variance() / free.noise_variance() == pytest.approx((1 + 1.5**2) / 2, rel=1e-3)


@pytest.mark.parametrize(("name", "overrides"), LINKS)
def test_symbols_fare_as_real_frames_do(name, overrides, rng):
    link = symbol_link(name, overrides)
    points = draw(link, rng)
    outputs = link(points, rng)
    assert outputs.dtype == np.complex64
    assert sdnr_db(outputs, link.gains, points) == pytest.approx(link.sdnr_db(), abs=0.3)

    bench = load_bench(name, overrides | {"sync.undo_rx_imbalance": False, "channel.cfo_hz": 0})
    numbers = np.arange(8)
    points = draw(link, rng, 8 * 3072).reshape(8, bench.waveform.symbols, -1)
    with open_bench(bench) as rig:
        (burst,) = send_frames(rig, Stream(1), numbers, points)
    assert sdnr_db(burst.frames.symbols, burst.frames.channel[:, None], points) == pytest.approx(
        link.sdnr_db(), abs=0.7
    )


@pytest.mark.parametrize(("name", "overrides"), LINKS)
def test_torch_gives_the_same_outputs_and_a_gradient(name, overrides, rng):
    link = symbol_link(name, overrides)
    points, esn0_db = draw(link, rng, 1024), np.array([5.0, 25.0])
    tensor = torch.tensor(points, requires_grad=True)
    outputs = link(tensor, np.random.default_rng(1), esn0_db)
    expected = link(points, np.random.default_rng(1), esn0_db)
    np.testing.assert_allclose(outputs.detach().numpy(), expected, atol=1e-3 * abs(link.gains).mean())
    outputs.abs().square().sum().backward()
    assert torch.isfinite(tensor.grad).all()
    assert tensor.grad.abs().min() > 0


def test_sefdm_outputs_are_the_correlated_points():
    link = symbol_link("sim-awgn", {"waveform.alpha": 0.8, "waveform.subcarriers": 16})
    points = np.random.default_rng(0).choice(qam(2), (1, 20, 16))
    expected = matched_filter_outputs(points, link.gains[None], 0.8, 0, np.random.default_rng(0))
    np.testing.assert_allclose(link(points, np.random.default_rng(0), 100.0), expected, atol=1e-3 * abs(link.gains[0]))
