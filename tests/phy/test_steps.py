import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erfc

from hwloop import InputError, load_bench, phy


def test_the_manuals_link_has_the_textbooks_ber():
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text("utf-8")
    (block,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "phy.modulate" in code]
    exec(block, found := {})
    snr = found["waveform"].oversampling * np.var(found["samples"]) / np.var(found["noise"])
    assert len(found["frames"].number) == 20
    assert found["ber"] == pytest.approx(erfc(np.sqrt(snr / 2)) / 2, rel=0.15)


def test_demap_gives_the_closed_form_for_qpsk(rng):
    waveform = load_bench("sim-awgn").waveform
    symbols = rng.standard_normal((3, 10)).view(complex)
    rails = np.stack([symbols.real, symbols.imag], axis=-1)
    np.testing.assert_allclose(phy.demap(waveform, symbols, 0.5), -2 * np.sqrt(2) * rails / 0.5, atol=1e-4)


def test_another_seed_finds_no_frame_and_says_so():
    waveform = load_bench("sim-awgn").waveform
    frames = phy.synchronise(waveform, phy.modulate(waveform, 2, seed=1)[0], seed=2)
    with pytest.raises(InputError, match="no frame to detect"):
        phy.detect(waveform, frames)
