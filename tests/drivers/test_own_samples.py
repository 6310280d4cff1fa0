"""The user's own samples, through a looping AWG and a scope at another rate."""

import numpy as np
import pytest

from tests.drivers.emulators.lab import AWG_PPM, assert_ramped_off


@pytest.mark.slow
def test_a_tone_comes_back_from_an_awg_and_a_scope(lab, cli):
    lab.add_awg_and_scope()
    np.save("tone.npy", 0.3 * np.sin(0.9 * np.arange(4000)))
    result = cli(f"capture awg-scope-vlc {lab.options} --send tone.npy --frames 3 --out a.h5 --json")
    (point,) = result["points"]
    assert (point["frames_found"], point["frames_lost"]) == (3, 0)
    assert point["sample_rate_hz"] != point["sent_rate_hz"]
    assert point["clock_ppm"] == pytest.approx(AWG_PPM, abs=5)
    assert point["nmse_db"] < -20
    assert not lab.awg.on
    assert_ramped_off(lab.supply)
