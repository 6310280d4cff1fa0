"""What arrives below a real signal's band is a slow link's doing, unless it is as wide as the signal."""

import numpy as np
import pytest
from scipy import signal

from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Evidence
from hwloop.phy.transmit import build_frames
from hwloop.phy.waveform import Waveform
from hwloop.run.spectrum_causes import why_unseen


def sent(waveform):
    return build_frames(frame_layout(waveform), Stream(1), np.arange(6)).real.ravel()


def cause(samples, waveform, rng):
    noisy = samples + 3e-3 * rng.standard_normal(len(samples))
    return why_unseen(noisy.astype(np.complex64), waveform.sample_rate_hz, waveform, Evidence())


@pytest.mark.parametrize(("order", "cutoff_hz"), [(4, 100e3), (4, 200e3), (6, 300e3), (8, 200e3)])
def test_a_low_pass_that_ends_below_the_band_is_a_narrow_link(order, cutoff_hz, rng):
    waveform = Waveform(oversampling=4, if_hz=1e6)
    arrived = signal.lfilter(*signal.butter(order, cutoff_hz, fs=waveform.sample_rate_hz), sent(waveform))
    assert cause(arrived, waveform, rng).startswith("Narrow link: of a band from 5e+05 to 1.5e+06 Hz")


@pytest.mark.parametrize("if_hz", [0.5e6, 1e6])
def test_the_whole_signal_below_its_band_has_the_wrong_if(if_hz, rng):
    arrived = sent(Waveform(oversampling=8, if_hz=if_hz))
    assert cause(arrived, Waveform(oversampling=8, if_hz=2.5e6), rng).startswith("Wrong IF")
