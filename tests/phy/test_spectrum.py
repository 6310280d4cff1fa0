import numpy as np
from scipy import signal

from hwloop.phy.spectrum import welch


def test_it_is_scipys_estimate(rng):
    rows = signal.lfilter([1], [1, -0.5j], rng.standard_normal((2, 2000)).view(complex))
    window = np.hanning(66)[1:-1]
    _, expected = signal.welch(rows, window=window, detrend=False, return_onesided=False)
    np.testing.assert_allclose(welch(rows, 64), expected.mean(axis=0), rtol=1e-5)
