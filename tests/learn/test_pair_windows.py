"""Pairs as a torch dataset."""

import numpy as np
import pytest
import torch

import hwloop
from hwloop.learn import CaptureDataset
from tests.phy.test_pairs import band_noise


def test_places_are_held_out_and_not_repeats(tmp_path, rng):
    path, sent = tmp_path / "run.h5", band_noise(rng, 8000)
    bench = hwloop.load_bench("sim-awgn", {"run.frames": 3})
    hwloop.run_capture(bench, path, send=sent, sweep={"channel.ebn0_db": [10, 20]})
    train, test = (CaptureDataset(path, split=split, window=100) for split in ("train", "test"))
    assert (len(train), len(test)) == (2 * 3 * 64, 2 * 3 * 8)
    seen = {tx.numpy().tobytes() for _, batch in train.batches(50, rng) for tx in batch}
    assert len(seen) == 64
    assert not seen & {tx.numpy().tobytes() for _, tx in test}
    with hwloop.open_capture(path) as capture:
        assert np.array_equal(test[-1][0], capture.points[1].pairs()[1][-1, 7200:7300])
    assert np.array_equal(test[-1][1], sent[7200:7300])
    with pytest.raises(hwloop.InputError, match="window = 9000"):
        CaptureDataset(path, window=9000)


def test_a_real_link_gives_real_windows_to_a_loader(tmp_path, rng):
    hwloop.run_capture("sim-vlc", tmp_path / "run.h5", send=band_noise(rng, 3000, 0.2, 0.2).real)
    received, sent = next(iter(torch.utils.data.DataLoader(CaptureDataset(tmp_path / "run.h5"), 8, shuffle=True)))
    assert (received.shape, received.dtype, sent.dtype) == ((8, 256), torch.float32, torch.float32)
    assert np.corrcoef(received.flatten(), sent.flatten())[0, 1] > 0.95
