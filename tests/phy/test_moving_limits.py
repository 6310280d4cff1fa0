"""Sync on moving links that leave it little to go on: dense constellations, few frames, and pilots far apart."""

import pytest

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
