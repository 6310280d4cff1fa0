"""NumPy's .npy and .npz, read and written a piece at a time. Nothing is unpickled."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hwloop.arrays import Array
from hwloop.formats.recording import Batched, Contents, NamedValues
from hwloop.formats.spool import spooling
from hwloop.formats.variables import Variables


class _Stored:
    """An array in an open .npy stream. A memory map would do, but its pages count as the process's memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, is_fortran, self.dtype = read_header(stream)
        self._strides = [
            math.prod(self.shape[:axis] if is_fortran else self.shape[axis + 1 :]) for axis in range(len(self.shape))
        ]
        self._stream, self._start = stream, stream.tell()

    def __getitem__(self, index: tuple[int | slice, ...]) -> Array:
        """A vector, for an index with at most one slice. Only the run of the file that holds it is read."""
        first, count, step = 0, 1, 1
        for at, size, stride in zip(index, self.shape, self._strides, strict=True):
            if isinstance(at, slice):
                span = range(size)[at]
                at, count, step = span.start, len(span), stride
            first += at * stride
        length = (count - 1) * step + 1
        self._stream.seek(self._start + first * self.dtype.itemsize)
        return np.frombuffer(self._stream.read(length * self.dtype.itemsize), self.dtype, length)[::step]


def read(path: Path, stack: ExitStack) -> Contents:
    variables = Variables(path)
    if path.suffix.lower() == ".npy":
        streams: dict[str, IO[bytes]] = {path.stem: stack.enter_context(path.open("rb"))}
    else:
        archive = stack.enter_context(zipfile.ZipFile(path))
        streams = {
            name: stack.enter_context(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")
        }
    for name, stream in streams.items():
        place = (name.removesuffix(".npy"),)
        if (array := _Stored(stream)).dtype.hasobject:
            variables.skip(place, "a pickle, which is not safe to load")
        else:
            variables.add(place, array)
    return variables.contents()


def write_npy(stream: IO[bytes], array: Batched) -> None:
    header = {"descr": npy.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    npy.write_array_header_1_0(stream, header)
    stream.writelines(batch.tobytes() for batch in array.batches())


def write_npz(path: Path, variables: NamedValues) -> None:
    """As `numpy.savez` does, in memory that does not grow with the variables."""
    with spooling(path) as directory, zipfile.ZipFile(path, "w") as archive:
        # The archive ends in a list of its members, for which `ZipFile` would hold each one's description.
        archive.filelist = directory
        for name, values in variables:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, Batched.of(values))
            archive.NameToInfo.clear()
