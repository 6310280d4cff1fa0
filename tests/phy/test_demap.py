"""Exact LLRs and BMI, against their definitions."""

import numpy as np
import pytest
from scipy.special import logsumexp

from hwloop.phy.constellation import qam, to_bits, unit_power
from hwloop.phy.llrs import bit_information, exact_llrs


def gaussian(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / 2**0.5


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("kind", ["qam", "random"])
def test_llrs_are_the_log_ratio_of_sums(bits, kind, rng):
    points = qam(bits) if kind == "qam" else unit_power(gaussian(rng, 2**bits))
    symbols, variances = gaussian(rng, 400, 3), np.array([0.01, 0.1, 1])
    metrics = -(abs(symbols[..., None] - points) ** 2) / variances[:, None]
    ones = to_bits(np.arange(2**bits), bits).T.astype(bool)
    expected = np.stack([logsumexp(metrics[..., one], -1) - logsumexp(metrics[..., ~one], -1) for one in ones], -1)
    np.testing.assert_allclose(exact_llrs(symbols, variances, points).clip(-25, 25), expected.clip(-25, 25), atol=1e-3)


def test_no_noise_gives_sure_bits():
    assert ((exact_llrs(qam(8), 0.0, qam(8)) > 0) == to_bits(np.arange(256), 8)).all()


def test_bpsk_holds_half_a_bit_at_the_textbook_limit(rng):
    labels, variance = rng.integers(0, 2, 400_000), 2 * 10 ** (-0.187 / 10)
    llrs = exact_llrs(qam(1)[labels] + variance**0.5 * gaussian(rng, len(labels)), variance, qam(1))
    assert bit_information(llrs, to_bits(labels, 1)) / len(labels) == pytest.approx(0.5, abs=0.004)
