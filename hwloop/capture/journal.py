"""A file that changes only in whole commits, for HDF5 to write into, and that needs no other file after a crash.

HDF5 updates its metadata in place, so a crash can ruin all of a file. Here new bytes go straight to the file's end,
and the pages that HDF5 rewrites wait in memory. A commit first adds those pages to the end as one checksummed record,
then copies them into place, and then cuts the record off. At every moment the file is therefore either whole HDF5 as
of the last commit, or ends in a record that makes it so.

The journal beside the file serves only those who read during the run. It gets each page as it was before a commit
changed it, so a reader keeps the view that it opened.
"""

import io
import os
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hwloop.capture.pages import PAGE, PagedFile, file_size, pages_in, read_at, with_crc, write_at

_RECORD = b"hwloop commit\n\0\1"
"""A record is this, entries, the file's new size, the count of entries, the CRC-32 of all that, and this again."""
_FOOT = struct.Struct(f"<QQI{len(_RECORD)}s")
_JOURNAL = b"hwloop journal\n\1"
"""A journal is this and then entries."""
_ENTRY = struct.Struct(f"<Q{PAGE}s")
"""A page's number and its bytes."""
_LARGEST_FIRST_COMMIT = 2**22

Pages = Mapping[int, bytes | bytearray]


class Snapshot(PagedFile):
    """A file as of its last commit, to read. It stays so through later commits, given the writer's journal."""

    def __init__(self, data: Path, journals: Iterable[Path] = ()) -> None:
        super().__init__(data)
        for journal in journals:
            if self._journal is None and is_journal(journal):
                with suppress(FileNotFoundError):  # The run has just ended.
                    self._journal = io.FileIO(journal)
        # A record goes to the file before its commit adds to the journal, so this finds any commit that is under way.
        self._followed = -1
        while (end := self._journal_end()) != self._followed:
            self._followed = end
            record = _last_record(self._data)
        self.size, pages = record or (self.stored_size, {})
        self.overlay |= pages

    @property
    def is_plain(self) -> bool:
        """Whether the file can as well be read directly."""
        return self._journal is None and not self.overlay

    def has_only_a_torn_record_after(self, place: int) -> bool:
        """Whether the bytes from `place` on are a writer's first commit, cut short."""
        return read_at(self._data, place, _LARGEST_FIRST_COMMIT).lstrip(b"\0").startswith(_RECORD)

    def _journal_end(self) -> int:
        return 0 if self._journal is None else _end_of_entries(self._journal)

    def _catch_up(self) -> None:
        if self._journal is not None and (end := self._journal_end()) > self._followed:
            for place in range(self._followed, end, _ENTRY.size):
                self.overlay.setdefault(int.from_bytes(read_at(self._journal, place, 8), "little"), place + 8)
            self._followed = end


class JournalledFile(PagedFile):
    """A file to write. What follows its last commit is dropped, so the caller must know that nothing needs it."""

    def __init__(self, data: Path, journal: Path) -> None:
        super().__init__(data, "r+b")
        self.error: OSError | None = None
        """The first failed write. HDF5 cannot survive one, so it is kept from it, and raised by `commit`."""
        self._sealed: int | None = None
        """How many pages hold committed bytes. Until the first commit, which marks the file, all pages wait."""
        try:
            self._journal = io.FileIO(journal, "r+b")
            if record := _last_record(self._data):
                self._apply(record[1])
                self.size = record[0]
            self.size = self.recorded_size or self.size
            if self.size < self.stored_size:
                self._data.truncate(self.size)
        except OSError:
            self.close()
            raise

    def commit(self) -> None:
        """Make everything written so far survive a crash or a power cut."""
        if self.error is None:
            try:
                self._commit()
            except OSError as error:
                self.error = error
        if self.error is not None:
            raise self.error

    def _commit(self) -> None:
        sealed = max(self._sealed or 0, pages_in(self.size), pages_in(self.stored_size))
        pages = {number: self._overlaid_page(number) for number in self.overlay if number < sealed}
        changed = {number: page for number, page in pages.items() if page != self.stored_page(number)}
        os.fsync(self._data.fileno())
        if changed:
            body = _RECORD + _entries(changed) + struct.pack("<QQ", self.size, len(changed))
            write_at(self._data, sealed * PAGE, with_crc(body) + _RECORD)
            os.fsync(self._data.fileno())
            self._apply(changed)
        self._data.truncate(sealed * PAGE)
        self.overlay.clear()
        self._sealed = sealed

    def _apply(self, pages: Pages) -> None:
        """Copy a record's pages into place. Safe to repeat after a crash."""
        assert self._journal is not None
        before = {number: self.stored_page(number) for number in pages}
        write_at(self._journal, _end_of_entries(self._journal), _entries(before))
        for number, page in pages.items():
            write_at(self._data, number * PAGE, page)
        os.fsync(self._data.fileno())

    def settle(self) -> None:
        """After the last commit, give the file its exact length."""
        self._data.truncate(self.size)
        os.fsync(self._data.fileno())

    def write(self, buffer: Any) -> int:
        view = rest = memoryview(buffer).cast("B")
        while rest:
            number, within = divmod(self._position, PAGE)
            if self._sealed is not None and number >= self._sealed and self.error is None:
                try:
                    write_at(self._data, self._position, rest)
                except OSError as error:
                    self.error = error
                    continue
                count = len(rest)
            else:
                count = min(len(rest), PAGE - within)
                self._waiting_page(number)[within : within + count] = rest[:count]
            self._position += count
            rest = rest[count:]
        self.size = max(self.size, self._position)
        return len(view)

    def _waiting_page(self, number: int) -> bytearray:
        if not isinstance(page := self.overlay.get(number), bytearray):
            page = self.overlay[number] = bytearray(self.stored_page(number))
        return page

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size


def is_journal(path: Path) -> bool:
    """Whether `path` is a journal of this kind, which holds nothing that a crashed capture needs."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_JOURNAL)) == _JOURNAL
    return False


def start_journal(path: Path) -> None:
    """A journal that is there already is added to, since a reader may be following it."""
    if not is_journal(path):
        path.unlink(missing_ok=True)
        path.write_bytes(_JOURNAL)


def _entries(pages: Pages) -> bytes:
    return b"".join(_ENTRY.pack(number, page) for number, page in pages.items())


def _end_of_entries(journal: io.FileIO) -> int:
    size = file_size(journal)
    return size - (size - len(_JOURNAL)) % _ENTRY.size


def _last_record(data: io.FileIO) -> tuple[int, dict[int, bytes]] | None:
    """The file's size and pages by the record at its end, if a whole one is there."""
    end = file_size(data)
    foot = read_at(data, max(0, end - _FOOT.size), _FOOT.size)
    if len(foot) < _FOOT.size or not foot.endswith(_RECORD):
        return None
    size, count, _, _ = _FOOT.unpack(foot)
    length = len(_RECORD) + count * _ENTRY.size + _FOOT.size
    if length > end:
        return None
    record = read_at(data, end - length, length)
    checked = record.removesuffix(_RECORD)
    if len(record) < length or with_crc(checked[:-4]) != checked:
        return None
    return size, dict(_ENTRY.iter_unpack(record[len(_RECORD) : -_FOOT.size]))
