"""The simulator's fading against the closed forms of Clarke, Jakes and Rice."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import hwloop
from hwloop.channel.config import Channel
from hwloop.channel.fading import Fading, scattered_gains
from hwloop.channel.link import Link
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError
from hwloop.phy.waveform import Waveform
from tests.outside import qpsk_ber


def test_gains_have_the_jakes_correlation(rng):
    gains = scattered_gains((3000, 1500), 1e-3, rng)
    lags = np.arange(0, 1500, 50)
    correlation = (gains[:, lags] * gains[:, :1].conj()).mean(axis=0)
    assert np.abs(correlation - special.j0(2 * np.pi * 1e-3 * lags)).max() < 0.06
    assert stats.kstest(np.abs(gains[:, 777]) ** 2, "expon").pvalue > 0.01


@pytest.mark.parametrize("level", [0.3, 1.0])
def test_fades_come_at_rices_rate(level, rng):
    below = np.abs(scattered_gains((200, 5000), 4e-3, rng)) < level
    rate = np.mean(below[:, 1:] & ~below[:, :-1])
    assert rate == pytest.approx(np.sqrt(2 * np.pi) * 4e-3 * level * np.exp(-(level**2)), rel=0.05)


@pytest.mark.parametrize("spread", [0.05, 0.6, 3.0, 40.0])
def test_the_echoes_have_the_delay_spread_and_unit_power(spread, rng):
    impulses = np.zeros((1500, 400), np.complex64)
    impulses[:, 0] = 1
    powers = np.mean(np.abs(Fading(doppler_hz=0, delay_spread_s=spread).apply(impulses, 1.0, rng)) ** 2, axis=0)
    assert powers.sum() == pytest.approx(1, abs=0.08)
    assert np.cov(np.arange(400), aweights=powers, bias=True) ** 0.5 == pytest.approx(spread, rel=0.08)


def test_a_line_of_sight_makes_it_rices_distribution(rng):
    gains = Fading(k_factor_db=6).apply(np.ones((4000, 1), np.complex64), 1e6, rng)[:, 0]
    k_factor = 10**0.6
    assert (
        stats.kstest(np.abs(gains), stats.rice((2 * k_factor) ** 0.5, scale=(2 + 2 * k_factor) ** -0.5).cdf).pvalue
        > 0.01
    )


@pytest.mark.parametrize("real", [False, True])
def test_torch_fades_as_numpy_does_and_passes_gradients(real, rng):
    signal = rng.standard_normal((2, 600)).astype(np.float32)
    signal = signal if real else signal.view(np.complex64)
    fading, tensor = Fading(doppler_hz=2e3, delay_spread_s=1e-6), torch.tensor(signal, requires_grad=True)
    ours, theirs = (fading.apply(values, 1e6, np.random.default_rng(3)) for values in (signal, tensor))
    assert ours.dtype == signal.dtype
    np.testing.assert_allclose(theirs.detach().numpy(), ours, atol=1e-5)
    theirs.abs().sum().backward()
    assert tensor.grad.abs().min() > 0


def test_the_shipped_bench_has_rayleighs_ber(tmp_path):
    bench = hwloop.load_bench("sim-fading", {"run.seed": 1, "run.frames": 300, "channel.ebn0_db": 10})
    (point,) = hwloop.run_capture(bench, tmp_path / "run.h5").points
    assert point.frames_found >= 297
    assert point.ber == pytest.approx((1 - np.sqrt(10 / 11)) / 2, rel=0.15)
    assert point.ber > 1000 * qpsk_ber(10)
    assert point.snr_db == pytest.approx(13, abs=0.5)


def test_ideal_sync_refuses_a_link_that_fades():
    with pytest.raises(InputError, match="only real frames have the pilots"):
        SymbolLink(Link(Channel(fading=Fading()), Waveform())).require_signal()
