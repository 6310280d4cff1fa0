"""The user's own samples, through the USRP driver."""

import numpy as np


def test_a_chirp_comes_back(plug, cli):
    np.save("chirp.npy", 0.25 * np.exp(2j * np.pi * 0.2 * (np.arange(5000) ** 2 / 5000 - np.arange(5000))))
    line = f"capture usrp-loopback --set radio.args={plug('B210').args} --send chirp.npy --rate 4e6 --frames 3"
    (point,) = cli(f"{line} --out a.h5 --json")["points"]
    assert (point["frames_found"], point["sample_rate_hz"]) == (3, 4e6)
    assert point["nmse_db"] < -30
