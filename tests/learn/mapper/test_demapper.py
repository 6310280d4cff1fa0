import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from hwloop.learn.mapper.demapper import Demapper, Observation, as_rails
from hwloop.learn.mapper.starting_points import best_start, gray_rings
from hwloop.phy.constellation import qam, to_bits


@pytest.mark.parametrize("bits", [2, 5, 8])
def test_untrained_it_gives_the_exact_llrs_of_improper_noise(bits, rng):
    points, rails = as_rails(gray_rings(bits)), rng.normal(0, 0.7, (50, 2)).astype(np.float32)
    covariance = np.array([[0.15, 0.04], [0.04, 0.09]])
    noise = torch.full((50,), 0.24), torch.tensor([0.06, 0.08]).expand(50, 2)
    llrs = Demapper(bits, 1).llrs(Observation(torch.from_numpy(rails), *noise, torch.empty(50, 0)), points)

    densities = np.stack([multivariate_normal(point, covariance).logpdf(rails) for point in points.numpy()], 1)
    levels = to_bits(np.arange(2**bits), bits).T == 1
    expected = [logsumexp(densities[:, ones], 1) - logsumexp(densities[:, ~ones], 1) for ones in levels]
    np.testing.assert_allclose(llrs, np.transpose(expected), atol=1e-3)


@pytest.mark.parametrize("bits", range(2, 9))
def test_neighbours_on_the_rings_differ_in_one_bit(bits):
    points = gray_rings(bits)
    nearest = (np.abs(points - points[:, None]) + 9 * np.eye(len(points))).argmin(axis=1)
    assert (np.bitwise_count(nearest ^ np.arange(len(points))) == 1).all()


def test_the_start_suits_the_snr():
    assert np.array_equal(best_start(6, 0), gray_rings(6))
    assert np.array_equal(best_start(6, 10), gray_rings(6))
    assert np.array_equal(best_start(6, 60), qam(6))
