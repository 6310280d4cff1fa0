"""A gain that moves is reported, and is not taken for compression."""

import numpy as np
import pytest
from scipy import signal

from hwloop.learn import fit_twin
from tests.learn.twin.links import SIGNALS, decibels, gaussian, pam

COUNT = 6000
TIMES = np.arange(COUNT) / COUNT


def fading_db(rng):
    return np.sin(2 * np.pi * (rng.uniform(0.5, 5, 4) * TIMES[:, None] + rng.random(4))).sum(axis=1)


COURSES_DB = {
    "step": lambda rng: rng.choice([-6, -1, 3, 6]) * (rng.uniform(0.1, 0.9) < TIMES),
    "steps": lambda rng: rng.uniform(-3, 3, 5)[np.searchsorted(np.sort(rng.random(4)), TIMES)],
    "ramp": lambda rng: rng.choice([-6, -2, 2, 6]) * TIMES,
    "fading": fading_db,
}


def noise_like(rng, sent):
    return gaussian(rng, len(sent)) if np.iscomplexobj(sent) else rng.standard_normal(len(sent))


@pytest.mark.parametrize(("seed", "step_db"), [(2, 3), (9, 3), (10, 3), (2, 6)])
def test_a_step_of_gain_is_drift_and_not_compression(seed, step_db):
    rng = np.random.default_rng(seed)
    sent = gaussian(rng, COUNT)
    gain = np.where(TIMES > 0.5, 10 ** (step_db / 20), 1)
    twin = fit_twin(sent, sent * gain + 0.03 * gaussian(rng, COUNT))
    figures = twin.figures
    assert (figures.compression_db, figures.distortion_db) == (0, None)
    assert figures.gain_drift_db == pytest.approx(step_db / 2, abs=0.03)
    assert figures.snr_db == pytest.approx(10 * np.log10(np.mean(gain**2) / 0.03**2), abs=0.4)
    for drive in (0.1, 1, 10):
        steady = drive * sent * np.mean(gain**2) ** 0.5
        assert decibels(twin.predict(drive * sent) - steady, steady) < -35


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("course", COURSES_DB)
def test_any_signal_through_a_linear_link_whose_gain_moves(course, seed):
    rng = np.random.default_rng([seed, list(COURSES_DB).index(course)])
    sent = SIGNALS[rng.choice(list(SIGNALS))](rng, COUNT)
    gain_db = COURSES_DB[course](rng)
    arriving = signal.lfilter([0, 1, 0.3, -0.1], 1, sent) * 10 ** (gain_db / 20)
    noise = 10 ** (-rng.uniform(15, 30) / 20) * noise_like(rng, sent)
    figures = fit_twin(sent, arriving + noise + 0.3).figures
    assert (figures.compression_db, figures.distortion_db, figures.phase_noise_deg) == (0, None, 0)
    assert figures.gain_drift_db == pytest.approx(gain_db.std(), abs=0.15)
    assert figures.nmse_db == pytest.approx(decibels(noise, arriving + noise), abs=1.5)


@pytest.mark.parametrize("is_blocked", [False, True], ids=["the bias moves too", "AC coupled"])
def test_a_biased_signal_whose_gain_ramps(rng, is_blocked):
    symbols = pam(rng, COUNT, 4)
    gain = 10 ** (4 * TIMES / 20)
    arriving = gain * (symbols if is_blocked else symbols + 2)
    figures = fit_twin(symbols + 2, arriving + 0.03 * rng.standard_normal(COUNT)).figures
    assert figures.distortion_db is None
    assert figures.gain_drift_db == pytest.approx(4 / 12**0.5, abs=0.06)
    assert figures.snr_db == pytest.approx(10 * np.log10(np.mean(gain**2) / 0.03**2), abs=0.5)


@pytest.mark.parametrize("step_db", [0, 3])
@pytest.mark.parametrize("later_drive", [1, 0.5])
def test_true_compression_is_told_from_a_step_even_if_the_drive_steps_with_it(rng, later_drive, step_db):
    sent = gaussian(rng, COUNT) * np.where(TIMES > 0.5, later_drive, 1)
    compressed = sent * (1 - 0.03 * abs(sent) ** 2)
    received = compressed * np.where(TIMES > 0.5, 10 ** (step_db / 20), 1) + 0.03 * gaussian(rng, COUNT)
    figures = fit_twin(sent, received).figures
    loss_db = -20 * np.log10(abs(np.vdot(sent, compressed) / np.vdot(sent, sent)))
    assert figures.compression_db == pytest.approx(loss_db, abs=0.06)
    assert figures.gain_drift_db == pytest.approx(step_db / 2, abs=0.05 if step_db else 0)


def test_fading_in_gain_and_phase_gives_a_figure_for_each(rng):
    sent = gaussian(rng, COUNT)
    gain_db = fading_db(rng)
    phase = 0.4 * np.sin(4 * np.pi * TIMES)
    figures = fit_twin(sent, sent * 10 ** (gain_db / 20) * np.exp(1j * phase) + 0.03 * gaussian(rng, COUNT)).figures
    assert figures.distortion_db is None
    assert figures.gain_drift_db == pytest.approx(gain_db.std(), abs=0.1)
    assert figures.phase_noise_deg == pytest.approx(np.degrees(phase.std()), rel=0.1)


def test_a_dropout_is_reported_and_left_out(rng):
    sent = gaussian(rng, COUNT)
    figures = fit_twin(sent, sent * (abs(TIMES - 0.4) > 0.1) + 0.03 * gaussian(rng, COUNT)).figures
    assert figures.distortion_db is None
    assert figures.gain_drift_db > 10
    assert figures.snr_db == pytest.approx(10 * np.log10(0.8 / 0.03**2), abs=0.4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_real", [False, True], ids=["complex", "real"])
def test_a_gain_too_fast_to_follow_is_not_compression_either(is_real, seed):
    rng = np.random.default_rng(seed)
    sent = rng.standard_normal(COUNT) if is_real else gaussian(rng, COUNT)
    gain = 1 + 0.2 * np.repeat(rng.standard_normal(COUNT), 4 ** (seed % 4))[:COUNT]
    assert fit_twin(sent, sent * gain + 0.03 * noise_like(rng, sent)).figures.distortion_db is None
