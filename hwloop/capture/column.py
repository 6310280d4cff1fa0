"""A capture's datasets as arrays that are read on demand."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError

_BATCH_BYTES = 2**22


@contextmanager
def reporting_damage(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path} is corrupt in {part}: {error}. Restore it from a copy.") from None


class Column(np.lib.mixins.NDArrayOperatorsMixin):
    """A dataset that acts as an array, and reads only the rows asked for. The capture must still be open."""

    def __init__(self, dataset: Any, path: Path) -> None:
        self.dataset, self._path, self._name = dataset, path, dataset.name
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype[Any] = dataset.dtype
        self.ndim, self.size = len(self.shape), int(dataset.size)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, slice) and (first.step or 1) > 0:
            return self._read(first)[:, *rest]
        if isinstance(first, int | np.integer):
            row = range(len(self))[first]
            return self._read(slice(row, row + 1))[0, *rest]
        if isinstance(first, list | np.ndarray) and np.ndim(first) == 1:
            rows = np.arange(len(self))[first]
            low, high = (rows.min(), rows.max() + 1) if len(rows) else (0, 0)
            return self._read(slice(low, high))[rows - low, *rest]
        return self._read(slice(None))[index]

    def _read(self, rows: slice) -> Array:
        if not self.dataset:
            raise InputError(f"{self._path} is closed. Read its arrays inside the `with` block, as `rx_symbols[:]`.")
        with reporting_damage(self._path, self._name):
            values: Array = self.dataset[rows]
        return values

    def batches(self) -> Iterator[Array]:
        """All the rows, a few megabytes at a time."""
        step = max(1, _BATCH_BYTES * len(self) // max(1, self.size * self.dtype.itemsize))
        return (self._read(slice(first, first + step)) for first in range(0, len(self), step))

    def __iter__(self) -> Iterator[Any]:
        return (row for batch in self.batches() for row in batch)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(item[:] if isinstance(item, Column) else item for item in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __repr__(self) -> str:
        return f"<{self._name}: {self.dtype} {self.shape}>"
