import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from hwloop.errors import InputError
from hwloop.modelfile import FramesSeen, ModelFile, read_model, write_model
from hwloop.phy.identity import MAX_SEED, Stream
from hwloop.phy.waveform import Waveform

WAVEFORM = Waveform(alpha=0.8, modulation="table", points=[[1, 0], [0, 1]])
MODEL = ModelFile(
    "mlp",
    {"weight": np.arange(6, dtype=np.float32).reshape(2, 3).T},
    {"seed": 3},
    WAVEFORM,
    FramesSeen.of([(Stream(MAX_SEED, 2), np.array([4, 5, 9]))]),
    {"epoch": [1, 2], "loss": [0.5, float("nan")]},
)


def test_a_model_comes_back_as_it_was_written(tmp_path):
    write_model(MODEL, tmp_path / "model")
    model = read_model(tmp_path / "model")
    assert (model.kind, model.config, model.waveform) == ("mlp", {"seed": 3}, WAVEFORM)
    assert model.history == {"epoch": [1, 2], "loss": [0.5, None]}
    assert list(model.tensors) == ["weight"]
    assert np.array_equal(model.tensors["weight"], MODEL.tensors["weight"])
    assert np.flatnonzero(model.seen.holds(Stream(MAX_SEED, 2), np.arange(20))).tolist() == [4, 5, 9]
    with pytest.raises(InputError, match="`force=True`"):
        write_model(MODEL, tmp_path / "model")


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1), st.lists(st.integers(0, 30)))))
def test_frames_seen_is_a_set_of_identities(parts):
    seen = FramesSeen.of((Stream(seed, point), np.array(numbers, int)) for seed, point, numbers in parts)
    expected = {number for seed, point, numbers in parts if (seed, point) == (1, 0) for number in numbers}
    assert set(np.flatnonzero(seen.holds(Stream(1, 0), np.arange(40)))) == expected


def test_other_files_are_named_for_what_they_are(tmp_path):
    path = tmp_path / "model"

    def refusal():
        with pytest.raises(InputError) as caught:
            read_model(path)
        return str(caught.value)

    assert "no model file" in refusal()
    write_model(MODEL, path)
    whole = path.read_bytes()
    for content in (b"", whole[:-3], whole[:40], pickle.dumps({"weight": [1.0]})):
        path.write_bytes(content)
        assert "not an hwloop model, or is truncated" in refusal()
    path.write_bytes(whole[:-1] + b"\x01")
    assert "corrupt" in refusal()
    path.write_bytes(whole.replace(b"0.8", b"0.7"))
    assert "corrupt" in refusal()
    save_file({"weight": np.ones(1)}, path)
    assert "safetensors file, but not an hwloop model" in refusal()
    save_file({}, path, {"format": "hwloop-model", "format_version": "2"})
    assert "newer" in refusal()
