import itertools
from dataclasses import replace

import numpy as np
import pytest

import hwloop
from hwloop.errors import InputError
from hwloop.phy import detectors
from hwloop.phy.constellation import qam, to_bits
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import frame_layout
from hwloop.phy.llrs import bit_information
from hwloop.phy.waveform import Waveform
from tests import links, outside


def link(rng, ebn0_db, frames, echo=0.0, symbols=48, **waveform):
    layout = frame_layout(Waveform(**waveform))
    modem, noise = layout.modem, 10 ** (-layout.waveform.esn0_db(ebn0_db) / 10)
    labels = rng.integers(0, len(layout.constellation), (frames, symbols, modem.carriers), np.uint8)
    gains = np.exp(2j * np.pi * rng.random((frames, 1))) * (1 + echo * np.exp(-2j * np.pi * 5 * modem.frequencies))
    received = links.matched_filter_outputs(layout.constellation[labels], gains, modem.alpha, noise, rng)
    return (layout, received, gains.astype(np.complex64), np.full(frames, noise, np.float32)), labels


def ber(found, labels):
    return np.bitwise_count(found.labels ^ labels).mean() / found.llrs.shape[-1]


@pytest.mark.parametrize(("alpha", "ebn0_db", "echo"), [(0.8, 2, 0), (0.6, 5, 0), (0.5, 8, 0.5j), (0.6, -3, 0.9)])
def test_tree_is_exhaustive_maximum_likelihood_on_eight_carriers(rng, alpha, ebn0_db, echo):
    arguments, labels = link(rng, ebn0_db, 1, echo, symbols=200, subcarriers=8, alpha=alpha)
    _, (received,), (gains,), (noise,) = arguments
    every = np.array(list(itertools.product(range(4), repeat=8)), np.uint8)
    sent = qam(2)[every] * gains.astype(complex)
    energy = np.vecdot(sent, sent @ outside.correlation_matrix(8, alpha, 2).T).real
    metrics = (energy - 2 * (received @ sent.conj().T).real) / noise
    found = detectors.detect("tree", *arguments)
    assert np.array_equal(found.labels[0], every[metrics.argmin(axis=1)])
    assert ber(found, labels) > 0

    ones = to_bits(every, 2).reshape(-1, 16).T == 1
    exact = np.stack([metrics[:20, ~one].min(axis=1) - metrics[:20, one].min(axis=1) for one in ones], axis=1)
    close = np.abs(exact) < 2
    # A full list can miss a bit's best rival.
    assert np.isclose(found.llrs[0, :20].reshape(20, 16)[close], exact[close], atol=0.01).mean() > 0.98


def test_tree_on_qam_is_never_beaten_by_what_was_sent(rng):
    arguments, labels = link(rng, 9, 10, 0.3, subcarriers=16, alpha=0.8, modulation="16qam")
    layout, received, gains, _ = arguments

    def metric(chosen):
        sent = layout.constellation[chosen] * gains[:, None]
        return np.vecdot(sent, sent @ outside.correlation_matrix(16, 0.8, 2).T - 2 * received).real

    found = detectors.detect("tree", *arguments)
    assert ber(found, labels) > 1e-3
    assert (metric(found.labels) <= metric(labels) + 1e-4).all()


@pytest.mark.parametrize("carriers", [9, 64, 65, 200, 1024])
def test_tree_nears_the_orthogonal_bound_at_any_size(rng, carriers):
    arguments, labels = link(rng, 5, 1 + 1500 // carriers, subcarriers=carriers, alpha=0.8)
    found = detectors.detect("tree", *arguments)
    assert -0.15 < outside.qpsk_loss_db(ber(found, labels), 5) < 0.5
    assert np.array_equal(found.labels, detectors.decide(*arguments))
    assert np.array_equal(found.llrs > 0, to_bits(found.labels, 2))
    expected_errors = (1 / (1 + np.exp(np.abs(found.llrs)))).mean()
    assert expected_errors == pytest.approx(ber(found, labels), rel=0.3)


@pytest.mark.parametrize("modulation", ["qpsk", "16qam", "64qam", "256qam"])
def test_tree_is_right_without_noise_at_any_gain(rng, modulation):
    (layout, received, gains, noise), labels = link(rng, 100, 3, 0.3, symbols=100, alpha=0.8, modulation=modulation)
    scale = np.float32([1e-8, 1, 1e8])
    found = detectors.detect("tree", layout, received * scale[:, None, None], gains * scale[:, None], noise * scale**2)
    assert np.array_equal(found.labels, labels)
    assert np.abs(found.symbols - layout.constellation[labels]).max() < 1e-3


def test_a_frame_is_decided_alike_in_any_company(rng):
    (layout, *arrays), _ = link(rng, 4, 6, 0.4, alpha=0.6)
    arrays[2] *= np.float32([1, 1.1, 1.3, 2, 0.9, 1])
    alone = [detectors.decide(layout, *(array[frame : frame + 1] for array in arrays)) for frame in range(6)]
    assert np.array_equal(np.concatenate(alone), detectors.decide(layout, *arrays))


@pytest.mark.parametrize("name", detectors.CLASSICAL)
def test_silence_and_dead_carriers_give_finite_outputs(rng, name):
    (layout, received, gains, noise), _ = link(rng, 10, 3, alpha=0.7)
    received[0], gains[1, 20], received[2], gains[2] = 0, 0, 0, 0
    found = detectors.detect(name, layout, received, gains, noise)
    assert np.isfinite(found.symbols).all()
    assert np.isfinite(found.llrs).all()


def bmi(found, labels):
    return bit_information(found.llrs, to_bits(labels, found.llrs.shape[-1])) / labels.size


@pytest.mark.parametrize(
    ("modulation", "alpha", "ebn0_db"), [("qpsk", 0.6, 10), ("16qam", 0.8, 13), ("64qam", 0.9, 18)]
)
def test_id_knows_when_it_is_stuck(rng, modulation, alpha, ebn0_db):
    arguments, labels = link(rng, ebn0_db, 4, alpha=alpha, modulation=modulation)
    iterative, linear = (detectors.detect(name, *arguments) for name in ("id", "linear"))
    assert ber(iterative, labels) > 0.01
    assert bmi(iterative, labels) > bmi(linear, labels)


@pytest.mark.parametrize(
    ("modulation", "alpha", "carriers", "ebn0_db", "echo"),
    [
        ("qpsk", 0.85, 48, 0.5, 0),
        ("qpsk", 0.7, 128, 3, 0.3j),
        ("qpsk", 0.75, 64, 4, 0),
        ("16qam", 0.85, 96, 5, 0.3),
        ("64qam", 0.92, 40, 10, 0),
    ],
)
def test_trees_llrs_are_honest_where_codes_work(rng, modulation, alpha, carriers, ebn0_db, echo):
    """None of these links is among those that the blend was fitted to."""
    arguments, labels = link(rng, ebn0_db, 4, echo, subcarriers=carriers, alpha=alpha, modulation=modulation)
    tree, linear = (detectors.detect(name, *arguments) for name in ("tree", "linear"))
    assert 0.02 < ber(tree, labels) < 0.15
    assert (1 / (1 + np.exp(np.abs(tree.llrs)))).mean() == pytest.approx(ber(tree, labels), rel=0.25)
    assert bmi(tree, labels) > bmi(linear, labels)
    for scale in (0.75, 1.33):
        assert bmi(replace(tree, llrs=scale * tree.llrs), labels) < 1.003 * bmi(tree, labels)


def test_linear_has_no_opinion_on_a_carrier_in_a_null(rng):
    (layout, received, gains, noise), _ = link(rng, 10, 1, alpha=0.7)
    gains[0, 20] = 1e-7
    assert np.abs(detectors.detect("linear", layout, received, gains, noise).llrs[0, :, 20]).max() < 0.01


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", detectors.CLASSICAL)
@pytest.mark.parametrize("spoiled", range(3))
def test_a_value_that_is_not_finite_spoils_only_its_own_frame(rng, name, spoiled):
    (layout, *arrays), _ = link(rng, 8, 4, symbols=8, alpha=0.7)
    expected = detectors.detect(name, layout, *arrays).labels
    first = (0,) * (arrays[spoiled].ndim - 1)
    arrays[spoiled][1, *first], arrays[spoiled][2, *first] = np.nan, np.inf
    assert np.array_equal(detectors.detect(name, layout, *arrays).labels[::3], expected[::3])


def test_the_receivers_rank_as_published(rng):
    arguments, labels = link(rng, 8, 20, alpha=0.7)
    linear, iterative, tree = (ber(detectors.detect(name, *arguments), labels) for name in detectors.CLASSICAL)
    assert linear == pytest.approx(7.2e-2, rel=0.1)
    assert iterative == pytest.approx(5.5e-3, rel=0.3)
    assert tree < 6e-4


def test_linear_is_the_unbiased_mmse_estimate(rng):
    (layout, received, gains, noise), _ = link(rng, 12, 1, 0.5, subcarriers=24, alpha=0.7)
    through = outside.correlation_matrix(24, 0.7, 2) * gains[0]
    weights = np.linalg.solve(gains[0].conj()[:, None] * through + noise[0] * np.eye(24), np.diag(gains[0].conj()))
    expected = received[0] @ weights.T / (weights @ through).diagonal()
    assert detectors.detect("linear", layout, received, gains, noise).symbols[0] == pytest.approx(expected, abs=1e-4)


def test_on_orthogonal_carriers_all_decide_alike(rng):
    arguments, _ = link(rng, 6, 2, 0.5, modulation="16qam")
    assert len({detectors.detect(name, *arguments).labels.tobytes() for name in detectors.CLASSICAL}) == 1


def test_bpsk_gets_a_linear_receiver_that_knows_its_points_are_real(rng):
    arguments, labels = link(rng, 5, 30, alpha=0.6, modulation="bpsk")
    assert detectors.best_receiver(arguments[0]) == "linear"
    assert outside.qpsk_loss_db(ber(detectors.detect("linear", *arguments), labels), 5) < 1


@pytest.mark.parametrize("name", ["id", "tree"])
def test_other_tables_are_refused(rng, name):
    arguments, _ = link(rng, 10, 1, alpha=0.8, modulation="table", points=[[1, 0], [0, 1], [-1, 0], [0, -1]])
    with pytest.raises(InputError, match="QPSK and square QAM"):
        detectors.detect(name, *arguments)


@pytest.mark.parametrize("points", [qam(1), qam(2), qam(6), qam(4) * np.complex64(1j**0.3)])
def test_soft_symbols_are_the_mean_point(rng, points):
    bits = len(points).bit_length() - 1
    llrs = 2 * rng.standard_normal((1, 5, 3, bits))
    weights = np.exp(llrs @ to_bits(np.arange(len(points)), bits).T)
    assert Detection.from_llrs(llrs, points).symbols == pytest.approx(weights @ points / weights.sum(axis=-1), abs=1e-5)


@pytest.mark.parametrize(("alpha", "ebn0_db"), [(0.8, 8.3), (0.7, 8.6), (0.6, 10.3)])
def test_tree_through_sync_reaches_2e_4_and_capture_reports_it(tmp_path, alpha, ebn0_db):
    settings = links.OFFSETS | {"waveform.alpha": alpha, "channel.ebn0_db": ebn0_db}
    path = links.simulate(tmp_path / "link.h5", 400, 1, settings)
    (summary,), (score,) = hwloop.inspect_capture(path).points, hwloop.evaluate(path, "tree").results
    assert (summary.receiver, summary.bit_errors, summary.frames_lost) == ("tree", score.bit_errors, 0)
    assert 0.7 * outside.qpsk_ber(ebn0_db) < score.ber < 2e-4
