"""Intervals on links that change from burst to burst. benchmarks/intervals.py has the full study."""

import numpy as np
import pytest

import hwloop
from hwloop.phy.ldpc import NrLdpc
from hwloop.scoring.intervals import ber_interval, variance_of_total
from hwloop.studies.ber.counting import Coding, Tally
from tests import links


def coverage_and_width(values, intervals):
    """The width is against that of an interval that knew the true spread."""
    low, high = np.transpose(intervals)
    truth = np.mean(values)
    return np.mean((low <= truth) & (truth <= high)), np.median(high - low) / (3.92 * np.std(values))


@pytest.mark.parametrize(
    ("sizes", "swing", "least_covered", "widest"),
    [([55, 45], 0, 0.93, 1.25), ([10] * 10, 0, 0.93, 1.25), ([10] * 10, 0.8, 0.93, 1.5), ([55, 45], 0.8, 0.8, 2)],
)
def test_bursts_widen_the_interval_only_if_they_differ(rng, sizes, swing, least_covered, widest):
    """Each burst draws a phase, on which its errors and its EVM depend. Two may draw alike, which nothing shows."""
    bursts = np.repeat(np.arange(len(sizes)), sizes)
    rates, intervals = [], []
    for _ in range(300):
        level = 1 + swing * np.cos(rng.uniform(0, 2 * np.pi, len(sizes)))[bursts]
        errors = rng.poisson(6 * level)
        error_power = level**0.2 * rng.normal(1, 0.018, len(bursts))
        rates.append(errors.mean() / 10_000)
        intervals.append(ber_interval(errors, 10_000 * len(bursts), variance_of_total(errors, bursts, [error_power])))
    covered, width = coverage_and_width(rates, intervals)
    assert covered >= least_covered
    assert width < widest


@pytest.mark.slow
def test_radios_that_share_a_carrier_get_an_interval_that_holds(tmp_path):
    settings = {"channel.cfo_hz": 0, "waveform.modulation": "64qam", "channel.ebn0_db": 18}
    settings |= {"waveform.symbols_per_frame": 24, "run.frames_per_burst": 4}
    paths = (links.simulate(tmp_path / "radio.h5", 24, seed, settings, "sim-radio") for seed in range(30))
    scores = [hwloop.evaluate(path, "linear").results[0] for path in paths]
    covered, width = coverage_and_width([score.ber for score in scores], [score.ber_ci for score in scores])
    assert covered >= 0.9
    assert width < 2


def test_coded_intervals_hold_where_each_burst_has_its_own_snr(rng):
    code = NrLdpc(100, 200)
    points = []
    for _ in range(100):
        tally = Tally(Coding(code, 1, 20, 10**6, "fast"), steady=False)
        while tally.wanted:
            variance = rng.uniform(0.55, 0.85)
            messages, words, _ = tally.draw(50, 50 * 200, rng)
            tally.add(messages, words, 2 * (2.0 * words - 1 + rng.normal(0, variance**0.5, words.shape)) / variance)
        points.append(tally.point("qam", 0, 0, 0))
    for rate in "ber", "bler":
        covered, width = coverage_and_width([each[rate] for each in points], [each[f"{rate}_ci"] for each in points])
        assert covered >= 0.9
        assert width < 1.6
