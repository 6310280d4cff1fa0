import h5py
import numpy as np
import pytest

from hwloop.capture.appender import Appender
from hwloop.capture.schema import BURST


@pytest.mark.parametrize(("dtype", "chunk"), [(np.complex64, (20_011,)), (np.uint8, (3, 5, 7)), (BURST, (4,))])
def test_rows_arrive_in_order_however_they_are_cut(tmp_path, rng, dtype, chunk):
    shape = (9 * chunk[0] + 1, *chunk[1:])
    rows = rng.integers(0, 256, np.prod(shape) * np.dtype(dtype).itemsize, np.uint8).view(dtype).reshape(shape)
    options = {"maxshape": (None, *chunk[1:]), "chunks": chunk, "fletcher32": True}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        appender = Appender(file.create_dataset("rows", (0, *chunk[1:]), dtype, **options))
        for index, part in enumerate(np.split(rows, [0, 1, 2, 3 * chunk[0] + 1, 3 * chunk[0] + 2, 7 * chunk[0]])):
            appender.add(part)
            if index != 1:
                appender.flush()
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["rows"][:].tobytes() == rows.tobytes()
