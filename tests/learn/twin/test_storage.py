from pathlib import Path

import numpy as np
import pytest

from hwloop import InputError
from hwloop.learn import fit_twin, load_twin

SAMPLES = Path(__file__).parents[2] / "samples"


def pair(is_complex):
    """A filter, a soft limiter and noise, for which the twin needs several of its parts."""
    rng = np.random.default_rng(1)
    sent, noise = rng.standard_normal((2, 6000)).view(complex) if is_complex else rng.standard_normal((2, 3000))
    filtered = np.convolve(sent, [1, 0.3, -0.1])[: len(sent)]
    return sent, filtered / np.sqrt(1 + np.abs(filtered) ** 2 / 8) + 0.01 * noise


@pytest.mark.parametrize("is_complex", [True, False])
def test_a_saved_twin_is_the_same_twin(tmp_path, is_complex):
    sent, received = pair(is_complex)
    twin = fit_twin(sent, received)
    twin.save(tmp_path / "twin.safetensors")
    loaded = load_twin(tmp_path / "twin.safetensors")
    assert loaded.figures.to_json() == twin.figures.to_json()
    np.testing.assert_array_equal(loaded.predict(sent), twin.predict(sent))
    np.testing.assert_array_equal(*(each.simulate(sent, np.random.default_rng(2)) for each in (loaded, twin)))
    with pytest.raises(InputError, match="exists"):
        twin.save(tmp_path / "twin.safetensors")


def test_the_stored_sample_still_predicts_its_link():
    sent, received = pair(True)
    error = load_twin(SAMPLES / "v2/arrays.safetensors").predict(sent) - received
    assert np.var(error) < 1.3 * 2 * 0.01**2


def test_another_model_is_named():
    with pytest.raises(InputError, match="holds a hybrid model"):
        load_twin(SAMPLES / "v1/hybrid.safetensors")
