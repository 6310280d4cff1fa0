"""A list that is kept on disk, for what an export gathers at every point."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


class Spool(list[Any]):
    """Items are appended, and then read in order. It is a `list` only so that `json` and `zipfile` take it for one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0

    def append(self, item: Any) -> None:
        pickle.dump(item, self._file)
        self._count += 1

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        # The file has no name, and holds only what this object wrote.
        return (pickle.load(self._file) for _ in range(self._count))


@contextmanager
def spooling(beside: Path) -> Iterator[Spool]:
    """An empty `Spool` on the disk of the file `beside`, since the usual temporary folder may be in memory."""
    with tempfile.TemporaryFile(dir=beside.parent) as file:
        yield Spool(file)
