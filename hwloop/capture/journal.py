"""A file that changes only in whole commits, for HDF5 to write into.

HDF5 updates its metadata in place, so a crash can ruin all of a file. Here committed bytes are never overwritten
while recording. New bytes go straight to the end of the data file; pages that HDF5 rewrites go to an append-only
journal, one checksummed record per commit. The data file under the journal's whole records is therefore always a
valid HDF5 file, for this process or any other, and finishing copies only those few pages.
"""

import io
import logging
import os
import struct
import zlib
from pathlib import Path
from typing import Any

PAGE = 4096
_HEAD = struct.Struct("<QQI")
"""A record: the file's size, a count of pages, and their CRC-32; the pages' numbers and bytes, and their CRC-32."""


class JournalledFile(io.RawIOBase):
    """Opens the last commit. With an empty journal, that is the data file as it stands."""

    def __init__(self, data: Path, journal: Path, *, writable: bool) -> None:
        super().__init__()
        mode = "r+b" if writable else "rb"
        self._journal = io.FileIO(journal, mode)
        try:
            self._data = io.FileIO(data, mode)
        except OSError:
            self._journal.close()
            raise
        self._size = os.fstat(self._data.fileno()).st_size
        self._position = self._journal_end = 0
        self._journalled: dict[int, int] = {}
        """By page number, where the journal holds that page's latest bytes."""
        self._dirty: dict[int, bytearray] = {}
        """Pages that have been rewritten since the last commit."""
        self.error: OSError | None = None
        """The first failed write. HDF5 cannot survive one, so it is kept from it, and raised by `commit`."""
        self._replay()
        self._sealed = -(-self._size // PAGE)
        """How many pages hold committed bytes."""
        if writable:
            self._journal.truncate(self._journal_end)
            self._data.truncate(self._size)
            self.commit()

    def _replay(self) -> None:
        end = os.fstat(self._journal.fileno()).st_size
        while len(head := self._journal.read(_HEAD.size)) == _HEAD.size:
            size, count, _ = _HEAD.unpack(head)
            length = count * (8 + PAGE) + 4
            if _with_crc(head[:-4]) != head:
                # A power cut can leave zeros where the last record was going.
                if any(head + self._journal.read(end)):
                    raise OSError("its journal fails a checksum")
                break
            if self._journal.tell() + length > end:
                break
            body = self._journal.read(length)
            if _with_crc(body[:-4]) != body:
                if self._journal.tell() < end:
                    raise OSError("its journal fails a checksum")
                logging.getLogger("hwloop").warning("The capture's last commit is damaged, so the one before is used.")
                break
            self._note(struct.unpack_from(f"<{count}Q", body))
            self._size = size

    def _note(self, numbers: tuple[int, ...]) -> None:
        """Take in the record at the journal's end, which holds these pages."""
        first = self._journal_end + _HEAD.size + 8 * len(numbers)
        self._journalled.update((number, first + PAGE * index) for index, number in enumerate(numbers))
        self._journal_end = first + PAGE * len(numbers) + 4

    def commit(self) -> None:
        """Make everything written so far survive a crash or a power cut."""
        if self.error is None:
            changed = {number: page for number, page in self._dirty.items() if page != self._committed_page(number)}
            pages = b"".join([struct.pack(f"<{len(changed)}Q", *changed), *changed.values()])
            try:
                os.fsync(self._data.fileno())
                _write_at(
                    self._journal,
                    self._journal_end,
                    _with_crc(struct.pack("<QQ", self._size, len(changed))) + _with_crc(pages),
                )
                os.fsync(self._journal.fileno())
            except OSError as error:
                self.error = error
        if self.error is not None:
            raise self.error
        self._note(tuple(changed))
        self._dirty.clear()
        self._sealed = max(self._sealed, -(-self._size // PAGE))

    def settle(self) -> None:
        """Copy the last commit's pages into the data file, which then stands alone. Safe to repeat after a crash."""
        for number in sorted(self._journalled):
            page = self._committed_page(number)[: max(0, self._size - number * PAGE)]
            _write_at(self._data, number * PAGE, page)
        self._data.truncate(self._size)
        os.fsync(self._data.fileno())

    def _committed_page(self, number: int) -> bytes:
        file, place = (
            (self._journal, self._journalled[number]) if number in self._journalled else (self._data, number * PAGE)
        )
        file.seek(place)
        return file.read(PAGE).ljust(PAGE, b"\0")

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        self._data.seek(start)
        count = self._data.readinto(view)
        view[count:] = bytes(len(view) - count)
        self._position += len(view)
        for number in range(start // PAGE, -(-self._position // PAGE)):
            if number in self._dirty or number in self._journalled:
                page = self._dirty.get(number) or self._committed_page(number)
                low, high = max(start, number * PAGE), min(self._position, (number + 1) * PAGE)
                view[low - start : high - start] = page[low - number * PAGE : high - number * PAGE]
        return len(view)

    def write(self, buffer: Any) -> int:
        view = rest = memoryview(buffer).cast("B")
        while rest:
            number, within = divmod(self._position, PAGE)
            if number >= self._sealed and self.error is None:
                try:
                    _write_at(self._data, self._position, rest)
                except OSError as error:
                    self.error = error
                    continue
                count = len(rest)
            else:
                if number not in self._dirty:
                    self._dirty[number] = bytearray(self._committed_page(number))
                count = min(len(rest), PAGE - within)
                self._dirty[number][within : within + count] = rest[:count]
            self._position, rest = self._position + count, rest[count:]
        self._size = max(self._size, self._position)
        return len(view)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def close(self) -> None:
        for name in ("_journal", "_data"):
            if hasattr(self, name):
                getattr(self, name).close()
        super().close()


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")


def _write_at(file: io.FileIO, place: int, data: bytes | memoryview) -> None:
    file.seek(place)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
