from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import signal as scipy_signal

from hwloop.channel import impairments as impair
from hwloop.channel.response import Kind, Response
from hwloop.channel.twin import Jitter, Weights


@pytest.mark.parametrize("first", [-70, -3, 0, 40])
@pytest.mark.parametrize("count", [3, 30, 700])
@pytest.mark.parametrize("kind", [np.float32, np.complex64])
def test_convolve_is_numpys(rng, first, count, kind):
    rails = 2 if kind is np.complex64 else 1
    signal, taps = (rng.standard_normal(shape, np.float32).view(kind) for shape in ((2, 500 * rails), count * rails))
    full = np.array([np.pad(np.convolve(row, taps), 600) for row in signal])
    expected = full[:, 600 - first :][:, :500]
    assert np.abs(impair.convolve(signal, taps, first) - expected).max() < 1e-4
    assert np.abs(impair.convolve(torch.tensor(signal), taps, first).numpy() - expected).max() < 1e-4


def cubic():
    """`x (1 - 0.1 |x|^2)`, halved and two samples late, with `0.2j conj(x)` as a correction."""
    curve = (1 - 0.1 * np.linspace(0, 2, 257) ** 2).astype(np.complex64)
    taps, front, image = (np.array(values, np.complex64) for values in ([[0.5]], [1], [[0, 0.2j, 0]]))
    return Response(taps, 2, front, curve, 1.0, np.array([[Kind.MIRROR, 0, 0]]), image, leak=0.01j)


def test_a_response_is_its_formula_and_holds_still_beyond_its_range(rng):
    sent = (rng.random(100) * np.exp(7j * rng.random(100))).astype(np.complex64)
    expected = 0.5 * (sent * (1 - 0.1 * abs(sent) ** 2) + 0.2j * sent.conj()) + 0.01j
    assert cubic()(sent)[2:] == pytest.approx(expected[:-2], abs=1e-5)
    assert cubic()(np.full(3, 1e6, np.complex64))[2] == pytest.approx(0.5 * (2 * 0.6 + 0.2j) + 0.01j, abs=1e-5)


def test_weights_come_back_from_their_bytes(rng):
    weights = Weights.from_bytes(Weights(cubic(), 0.25j, np.array([1, 0.5j]), 0.125).to_bytes())
    sent = rng.standard_normal(200, np.float32).view(np.complex64)
    assert weights.response(sent) == pytest.approx(cubic()(sent))
    assert (weights.dc, weights.noise_colour.tolist(), weights.noise_image) == (0.25j, [1, 0.5j], 0.125)


def test_mirror_filters_and_spans_are_their_formula_and_are_stored(rng):
    ahead, after, in_receiver = (np.array(taps, np.complex64) for taps in ([0.1, 0, 0], [0.3j], [0, 0, 0.25]))
    terms = np.array([[Kind.DIRECT, 0, 1]])
    spans = {(Kind.DIRECT, 0): (-0.5, 0.25)}
    response = replace(cubic(), mirror_front=ahead, mirror_taps=after, terms=terms, spans=spans)
    weights = Weights.from_bytes(Weights(response, 0, np.ones(1), 0, in_receiver).to_bytes())
    sent = (0.9 * rng.random(100) * np.exp(7j * rng.random(100))).astype(np.complex64)
    inner = sent + 0.1 * np.roll(sent, -1).conj()
    shaped = inner * (1 - 0.1 * abs(inner) ** 2)
    correction = 0.2j * inner * np.clip(2 * abs(inner) - 1, -0.5, 0.25)
    expected = 0.5 * (shaped + correction) + 0.3j * shaped.conj() + 0.01j
    assert weights.response(sent)[2:] == pytest.approx(expected[:-2], abs=1e-5)
    assert weights.response(torch.tensor(sent)).numpy()[2:] == pytest.approx(expected[:-2], abs=1e-5)
    assert weights.rx_mirror.tolist() == [0, 0, 0.25]


@pytest.mark.parametrize("poles", [1, 2])
def test_jitter_has_its_rms_however_slow_and_butterworths_spectrum(rng, poles):
    for corner in (1e-7, 1e-3, 0.05):
        phase = np.angle(Jitter(4, corner, poles)(np.ones((1000, 200), np.complex64), rng), deg=True)
        assert phase.std() == pytest.approx(4, rel=0.07)
    phase = np.angle(Jitter(4, 1 / 64, poles)(np.ones(2**18, np.complex64), rng))
    _, density = scipy_signal.welch(phase, nperseg=1024, detrend=False)
    assert density[[16, 64]] / density[1:4].mean() == pytest.approx([1 / 2, 1 / (1 + 16**poles)], rel=0.2)
