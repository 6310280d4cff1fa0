"""Sync on moving links that leave it little to go on: dense constellations, few frames, and pilots far apart."""

import numpy as np
import pytest

from hwloop.phy.sync.moving import _true_jumps
from hwloop.phy.sync.smoother import Motion, Smoother
from tests.moving import MovingLink, Tally


@pytest.mark.parametrize(("esn0_db", "step_db", "modulation"), [(24, 6, "64qam"), (15, 6, "16qam"), (24, 3, "64qam")])
def test_a_step_between_distant_pilots_is_not_taken_for_fading(esn0_db, step_db, modulation):
    links = (MovingLink(20, esn0_db, seed, modulation=modulation, pilot_spacing=48) for seed in range(3))
    tally = sum((link.step(step_db, 1).score() for link in links), Tally())
    assert tally.scored == 60
    assert tally.bmi_ratio > 0.95


def test_a_step_of_20_db_is_a_jump_too():
    tally = MovingLink(30, 24, modulation="64qam").step(20, 1).score()
    assert tally.scored == 30
    assert tally.bmi_ratio > 0.95


@pytest.mark.parametrize(
    ("frames", "draws", "spread_s", "esn0_db", "modulation", "most"),
    [(30, 1, 1000e-9, 36, "64qam", 1.2), (30, 1, 300e-9, 38, "256qam", 1.15), (2, 12, 1000e-9, 28, "16qam", 1.3)],
)
def test_the_signals_own_mean_is_not_left_as_dc_under_fading(frames, draws, spread_s, esn0_db, modulation, most):
    links = (MovingLink(frames, esn0_db, seed, modulation=modulation) for seed in range(draws))
    tally = sum((link.fade("A", spread_s, 100).score(cfo=0) for link in links), Tally())
    assert tally.scored == frames * draws
    assert tally.known_errors > 200
    assert tally.ber_ratio < most


def test_a_frame_that_fades_faster_than_most_has_no_jumps_and_one_that_steps_has():
    times = np.array([0.0, 1, 2, 3, 4, 5, 6, 19, 32, 45, 58])
    smoother = Smoother(times)
    motion = Motion(0.08 / 13)
    measured = np.array([1.5 * np.exp(2j * np.pi * 0.12 / 13 * times), np.where(times < 40, 1, 2)])
    weights = np.full(measured.shape, 1e5)
    assert smoother.jumps(motion, measured, weights).any(axis=1).all()
    assert np.argwhere(_true_jumps(smoother, motion, measured, weights)).tolist()[0] == [1, 9]
