import h5py
import numpy as np
import pytest

from hwloop.capture.appender import Appender
from hwloop.capture.schema import BURST

FILLS = {
    "random": lambda rng, size: rng.integers(0, 256, size, np.uint8),
    "zeros": lambda rng, size: np.zeros(size, np.uint8),
    "ones": lambda rng, size: np.full(size, 255, np.uint8),
}


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(
    ("dtype", "chunk"), [(np.complex64, (20_011,)), (np.uint8, (3, 5, 7)), (np.float32, (1, 2)), (BURST, (4,))]
)
def test_chunks_are_stored_exactly_as_hdf5_stores_them(tmp_path, rng, fill, dtype, chunk):
    shape = (9 * chunk[0] + 1, *chunk[1:])
    rows = FILLS[fill](rng, np.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)
    options = {"maxshape": (None, *chunk[1:]), "chunks": chunk, "fletcher32": True}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("theirs", data=rows, **options)
        appender = Appender(file.create_dataset("ours", (0, *chunk[1:]), dtype, **options))
        for index, part in enumerate(np.split(rows, [0, 1, 2, 3 * chunk[0] + 1, 3 * chunk[0] + 2, 7 * chunk[0]])):
            appender.add(part)
            if index != 1:
                appender.flush()
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["ours"][:].tobytes() == rows.tobytes()
        for first in range(0, len(rows), chunk[0]):
            place = (first,) + (0,) * (rows.ndim - 1)
            assert file["ours"].id.read_direct_chunk(place) == file["theirs"].id.read_direct_chunk(place)
