"""MATLAB's .mat files: versions 4 to 7 through SciPy, and 7.3, which is HDF5, through h5py."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from scipy.io.matlab import MatlabFunction, MatlabOpaque

from hwloop.arrays import Array
from hwloop.formats.hdf5 import open_hdf5
from hwloop.formats.recording import Batched, Contents, Name, NamedValues
from hwloop.formats.variables import Variables

LARGEST_V5_BYTES = 2**28
"""SciPy writes version 5 from memory. Anything larger is written as version 7.3, a piece at a time."""
_DEEPEST = 16
_OBJECT = "an object, such as a table or a timeseries, which only MATLAB reads"
_V73_HEADER = b"MATLAB 7.3 MAT-file, Created by: hwloop, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"
_CLASSES = {"float32": "single", "float64": "double", "bool": "logical"}


def read(path: Path, stack: ExitStack) -> Contents:
    """Any other HDF5 file is read in the same way."""
    variables = Variables(path)
    if h5py.is_hdf5(path):
        _add_hdf5(variables, (), stack.enter_context(h5py.File(path, "r", locking=False)))
        return variables.contents()
    arrays = dict(_leaves((), scipy.io.loadmat(path, appendmat=False)))
    # MATLAB packs doubles that are whole numbers as integers, and SciPy makes floats of complex integers. The class
    # decides the scale, and SciPy gives it only in a mode that drops imaginary parts.
    if whole := [name for name, array in arrays.items() if _may_be_codes(array)]:
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            classes = dict(_leaves((), scipy.io.loadmat(path, appendmat=False, mat_dtype=True)))
        arrays |= {name: _as_class(arrays[name], classes[name]) for name in whole}
    for name, array in arrays.items():
        if isinstance(array, MatlabOpaque):
            variables.skip(("a variable",), _OBJECT)
        else:
            variables.add(name, array)
    return variables.contents()


def _leaves(name: Name, value: Any) -> Iterator[tuple[Name, Array]]:
    """The arrays in structs and cells. Elements are numbered from 1, as MATLAB does, unless there is only one."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if not key.startswith("__"):
                yield from _leaves((key,), inner)
    elif (
        isinstance(value, np.ndarray) and value.dtype.hasobject and not isinstance(value, MatlabOpaque | MatlabFunction)
    ):
        for number, element in enumerate(value.ravel(order="F"), 1):
            place = (*name, str(number)) if value.size > 1 else name
            if value.dtype.names:
                for key in value.dtype.names:
                    yield from _leaves((*place, key), element[key])
            else:
                yield from _leaves(place, element)
    elif isinstance(value, np.ndarray):
        yield name, value


def _may_be_codes(array: Array) -> bool:
    head = array.flat[:1000]
    return array.size > 1 and (
        array.dtype.kind in "iu" or (array.dtype.kind == "c" and bool((head == head.round()).all()))
    )


def _as_class(array: Array, classed: Array) -> Array:
    if array.dtype.kind != "c":
        return classed
    if classed.dtype.kind not in "iu":
        return array
    codes = np.empty(array.shape, [("real", classed.dtype), ("imag", classed.dtype)])
    codes["real"], codes["imag"] = array.real, array.imag
    return codes


def _add_hdf5(variables: Variables, name: Name, node: Any, depth: int = 0) -> None:
    if node is None or depth > _DEEPEST or "MATLAB_empty" in node.attrs:
        return
    if "MATLAB_object_decode" in node.attrs or "MATLAB_sparse" in node.attrs:
        variables.skip(name, _OBJECT)
        return
    for key, value in node.attrs.items():
        variables.note(name, key, value)
    kind = variables.scalars.get(name, {}).get("MATLAB_class")
    if isinstance(node, h5py.Group):
        for key in node:
            if not key.startswith("#"):
                _add_hdf5(variables, (*name, key), node.get(key), depth + 1)
    elif not isinstance(node, h5py.Dataset) or not node.size:
        return
    elif kind == "logical":
        variables.add(name, node.astype(bool))
    elif h5py.check_ref_dtype(node.dtype):
        for number, reference in enumerate(np.ravel(node[()]), 1):
            _add_hdf5(variables, (*name, str(number)) if node.size > 1 else name, node.file[reference], depth + 1)
    elif kind == "char":
        variables.note(name[:-1], name[-1], node[()].astype("<u2").tobytes().decode("utf-16-le", "replace"))
    else:
        variables.add(name, node)


def write_matlab(path: Path, variables: Callable[[], NamedValues], most_bytes: float = math.inf) -> None:
    """Arrays keep their axes, and vectors become columns. Complex numbers are MATLAB's own.

    `variables` is first called to see how large they are, unless `most_bytes`, a bound on that, is small.
    """
    sizes = (Batched.of(value).nbytes for _, value in variables() if not isinstance(value, str))
    if most_bytes <= LARGEST_V5_BYTES or all(total <= LARGEST_V5_BYTES for total in accumulate(sizes)):
        with path.open("wb") as stream:
            for name, value in variables():  # SciPy writes the header only at the start of a file.
                whole: Any = value if isinstance(value, str) else Batched.of(value).whole()
                scipy.io.savemat(stream, {name: whole}, oned_as="column")  # type: ignore[arg-type]
        return
    # Before the 1.8 format, a group kept all its names in one block, which would be rewritten for each variable.
    with open_hdf5(path, "w", userblock_size=512, libver=("v108", "v108")) as file:
        for name, value in variables():
            if isinstance(value, str):
                _write_v73(file, name, Batched.of(np.frombuffer(value.encode("utf-16-le"), "<u2")[None]), "char")
            else:
                _write_v73(file, name, Batched.of(value))
    with path.open("r+b") as stream:
        stream.write(_V73_HEADER)


def _write_v73(file: Any, name: str, array: Batched, kind: str | None = None) -> None:
    """`kind` is MATLAB's class, if it is not that of the array's numbers."""
    rail = np.empty(0, array.dtype).real.dtype
    kind = kind or _CLASSES.get(rail.name, rail.name)
    rail = np.dtype(np.uint8) if kind == "logical" else rail
    stored = np.dtype([("real", rail), ("imag", rail)]) if array.dtype.kind == "c" else rail
    shape = (*array.shape, 1, 1)[: max(2, len(array.shape))]
    if array.nbytes:
        # MATLAB's first axis is the fastest, so HDF5 sees the axes reversed.
        rows = min(shape[0], max(1, 2**18 * shape[0] // array.nbytes))
        dataset, first = file.create_dataset(name, shape[::-1], stored, chunks=(*shape[:0:-1], rows)), 0
        for batch in array.batches():
            values = np.ascontiguousarray(batch.reshape(-1, *shape[1:]).T).view(stored)
            dataset[..., first : first + values.shape[-1]], first = values, first + values.shape[-1]
    else:
        dataset = file.create_dataset(name, data=np.array(shape, np.uint64))
        dataset.attrs["MATLAB_empty"] = np.uint8(1)
    dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    if kind in ("char", "logical"):
        dataset.attrs["MATLAB_int_decode"] = np.int32(2 if kind == "char" else 1)
