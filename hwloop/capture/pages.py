"""A file seen with some of its pages taken from elsewhere, in a form that HDF5 can open."""

import io
import os
import zlib
from pathlib import Path
from typing import Any

PAGE = 4096
_SUPERBLOCKS = b"\x89HDF\r\n\x1a\n\x02", b"\x89HDF\r\n\x1a\n\x03"
_END_OF_FILE = slice(28, 36)
"""Where those two versions of HDF5's superblock give the file's length."""


class PagedFile(io.RawIOBase):
    def __init__(self, data: Path, mode: str = "rb") -> None:
        super().__init__()
        self._journal: io.FileIO | None = None
        self._data = io.FileIO(data, mode)
        self._position = 0
        self.size = self.stored_size
        self.overlay: dict[int, int | bytes | bytearray] = {}
        """By page number, the bytes that stand for the data file's, or where the journal holds them."""

    @property
    def stored_size(self) -> int:
        """Of the data file as it is on the disk."""
        return file_size(self._data)

    @property
    def recorded_size(self) -> int | None:
        """The length that HDF5's superblock gives. None if it is not a superblock that a run writes."""
        head = self.read_at(0, _END_OF_FILE.stop)
        return int.from_bytes(head[_END_OF_FILE], "little") if head.startswith(_SUPERBLOCKS) else None

    def read_at(self, place: int, count: int) -> bytes:
        """Those bytes, with zeros for any beyond the end."""
        self.seek(place)
        self.readinto(buffer := bytearray(count))
        return bytes(buffer)

    def stored_page(self, number: int) -> bytes:
        return read_at(self._data, number * PAGE, PAGE).ljust(PAGE, b"\0")

    def _overlaid_page(self, number: int) -> bytes | bytearray:
        page = self.overlay[number]
        if isinstance(page, int):
            assert self._journal is not None
            return read_at(self._journal, page, PAGE)
        return page

    def _catch_up(self) -> None:
        """Called between reading the data file and laying pages over what was read."""

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        start = self._data.seek(self._position)
        count = self._data.readinto(view)
        view[count:] = bytes(len(view) - count)
        self._position += len(view)
        self._catch_up()
        for number in range(start // PAGE, pages_in(self._position)):
            if number in self.overlay:
                first = number * PAGE
                low = max(start, first)
                high = min(self._position, first + PAGE)
                view[low - start : high - start] = self._overlaid_page(number)[low - first : high - first]
        return len(view)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def close(self) -> None:
        for file in self._journal, getattr(self, "_data", None):
            if file is not None:
                file.close()
        super().close()


def pages_in(size: int) -> int:
    return -(-size // PAGE)


def file_size(file: io.FileIO) -> int:
    return os.fstat(file.fileno()).st_size


def with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")


def read_at(file: io.FileIO, place: int, count: int) -> bytes:
    file.seek(place)
    return file.read(count)


def write_at(file: io.FileIO, place: int, data: bytes | bytearray | memoryview) -> None:
    file.seek(place)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
