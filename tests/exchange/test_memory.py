"""An export's memory does not grow with the points. `python -m benchmarks.scale export` measures 10,000 of them."""

import gc
import tracemalloc

import h5py
import pytest

import hwloop
from hwloop.exchange import exporting
from hwloop.formats import matlab

EARLY = 4
POINTS = 16
ALLOWED_BYTES_PER_POINT = 2500
"""At 10,000 points this is a sixth of what the interpreter and its libraries take."""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("points") / "run.h5"
    small = {"run.frames": 1, "run.seed": 1, "waveform.symbols_per_frame": 2, "waveform.subcarriers": 16}
    hwloop.run_capture(hwloop.load_bench("sim-awgn", small), path, sweep={"notes.n": list(range(POINTS))})
    return path


@pytest.mark.parametrize("suffix", [".mat", ".v73.mat", ".npz", ".sigmf-meta", ".csv"])
def test_neither_objects_nor_open_datasets_gather(capture, tmp_path, monkeypatch, suffix):
    """Python's allocator does not see HDF5's memory, which goes by what is open."""
    if "v73" in suffix:
        monkeypatch.setattr(matlab, "LARGEST_V5_BYTES", 0)
    point, held, opened = exporting.Capture.point, [], []

    def watched(self, index):
        if index in (EARLY, POINTS - 1):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
            opened.append(h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_DATASET | h5py.h5f.OBJ_GROUP))
        return point(self, index)

    monkeypatch.setattr(exporting.Capture, "point", watched)
    gc.freeze()  # Otherwise each collection walks all the libraries that other tests have loaded.
    tracemalloc.start()
    try:
        hwloop.export(capture, tmp_path / f"out{suffix}")
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    assert opened[::2] == opened[1::2] != []
    for early, late in zip(held[::2], held[1::2], strict=True):
        assert late - early < ALLOWED_BYTES_PER_POINT * (POINTS - EARLY)
