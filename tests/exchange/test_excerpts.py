"""A recording answers only for the frames that were sent while it ran."""

import numpy as np
import pytest
from scipy import signal

import hwloop
from tests import outside

SETTINGS = {"waveform.symbols_per_frame": 12, "run.frames": 100, "run.seed": 2}


@pytest.fixture
def frames(tmp_path):
    made = hwloop.generate(hwloop.load_bench("sim-awgn", SETTINGS), tmp_path / "tx.cf32")
    return np.fromfile(made.path, np.complex64).reshape(100, -1)


def counts(tmp_path, samples, **options):
    samples.astype(np.complex64).tofile(tmp_path / "rx.cf32")
    summary = hwloop.import_recording(tmp_path / "rx.cf32", tmp_path / "rx.h5", tmp_path / "tx.bench.toml", **options)
    (point,) = summary.points
    return point.frames_sent, point.frames_found, point.frames_lost, point.frames_damaged


@pytest.mark.parametrize(("first", "last", "whole"), [(0, 31, 31), (20.3, 51.3, 30), (20.9, 51.9, 30), (69.5, 100, 30)])
def test_an_excerpt_loses_nothing(tmp_path, frames, first, last, whole):
    length = frames.shape[1]
    assert counts(tmp_path, frames.ravel()[int(first * length) : int(last * length)]) == (whole, whole, 0, 0)


def test_an_excerpt_at_another_rate_still_counts_what_the_link_lost_at_its_ends(tmp_path, frames, rng):
    frames[[21, 22, 30, 49, 50]] = 0
    excerpt = frames.ravel()[int(20.3 * frames.shape[1]) : int(51.3 * frames.shape[1])]
    received = signal.resample_poly(outside.channel(excerpt, rng, noise=1e-3, delay=0, tail=0), 3, 2)
    assert counts(tmp_path, received, rate_hz=3e6) == (30, 25, 5, 0)


def test_a_whole_recording_counts_its_first_and_last_frames_as_lost(tmp_path, frames, rng):
    frames[[0, 98, 99]] = 0
    received = outside.channel(frames.ravel(), rng, noise=1e-3, delay=20_000, tail=20_000)
    assert counts(tmp_path, received) == (100, 97, 3, 0)
