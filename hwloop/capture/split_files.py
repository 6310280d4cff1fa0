"""Crashed captures that are split over two files, as hwloop left them before its files were `self_contained`.

The data file holds the samples, under the header that it had at its first commit. Every page that HDF5 rewrote after
that is in a journal, one checksummed record to a commit. Read alone, such a file looks whole and nearly empty. It is
known by the bytes beyond the length in its header, and its journal by the header that the two have in common.
"""

import io
import os
import struct
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from hwloop.capture.journal import Snapshot, is_journal
from hwloop.capture.pages import PAGE, PagedFile, file_size, with_crc, write_at
from hwloop.capture.paths import journal_names
from hwloop.errors import InputError

_HEAD = struct.Struct("<QQI")
"""A record: the file's size, a count of pages, and their CRC-32; the pages' numbers and bytes, and their CRC-32."""
_SLACK = 16 * PAGE
"""HDF5 may have set this much aside without writing it. The root's text also starts within this."""


class SplitFile(PagedFile):
    """The data file under its journal's whole records."""

    def __init__(self, data: Path, journal: Path, mode: str = "rb") -> None:
        super().__init__(data, mode)
        self.journal = journal
        self.sizes: list[int] = []
        """The file's size at each commit that held something."""
        self.lost_last_commit = False
        try:
            self._journal = io.FileIO(journal)
            self._replay(self._journal)
        except OSError:
            self.close()
            raise

    def _replay(self, journal: io.FileIO) -> None:
        end = file_size(journal)
        while len(head := journal.read(_HEAD.size)) == _HEAD.size:
            size, count, _ = _HEAD.unpack(head)
            first = journal.tell() + 8 * count
            length = count * (8 + PAGE) + 4
            if with_crc(head[:-4]) != head:
                # A power cut can leave zeros where the last record was going.
                if any(head + journal.read(end)):
                    raise OSError(f"its journal {self.journal} fails a checksum")
                break
            if journal.tell() + length > end:
                break
            body = journal.read(length)
            if with_crc(body[:-4]) != body:
                if journal.tell() < end:
                    raise OSError(f"its journal {self.journal} fails a checksum")
                self.lost_last_commit = True
                break
            for index, number in enumerate(struct.unpack_from(f"<{count}Q", body)):
                self.overlay[number] = first + PAGE * index
            self.size = size
            if size:
                self.sizes.append(size)

    @property
    def unaccounted(self) -> int:
        """The bytes after the last commit, if they are more than one commit has held: the journal may be stale."""
        after = self.stored_size - self.size
        largest = max((later - earlier for earlier, later in pairwise(self.sizes)), default=0)
        return after if after > largest else 0

    def belongs(self, recorded_size: int, header: Mapping[str, Any] | None) -> bool:
        """Whether the journal is this data file's, which read alone has that size and those root attributes."""
        if 0 in self.overlay and self.read_at(0, PAGE) == self.stored_page(0) and self.stored_size - self.size < PAGE:
            return True  # Its pages were being copied into place.
        if self.sizes[:1] != [recorded_size]:
            return False
        if header is None:
            return True
        texts = [str(header.get(name, "")).encode(errors="replace") for name in ("created", "bench")]
        start = self.read_at(0, _SLACK + sum(map(len, texts)))
        return not header.get("complete") and all(text in start for text in texts)

    def join(self) -> None:
        """Copy the journal's pages into the data file, which then stands alone. Safe to repeat after a crash."""
        self._data.truncate(self.size)
        for number in sorted(self.overlay):
            write_at(self._data, number * PAGE, self._overlaid_page(number)[: max(0, self.size - number * PAGE)])
        os.fsync(self._data.fileno())


def find_other_half(path: Path, alone: Snapshot, header: Mapping[str, Any] | None) -> Path | None:
    """The journal that a capture needs, or None if it needs none. `header` is None if HDF5 cannot open it `alone`."""
    if (recorded_size := alone.recorded_size) is None:
        return None
    is_finished = header is not None and bool(header.get("complete"))
    named = journal_names(path)
    nearby = [] if is_finished else [other for name in named for other in sorted(name.parent.glob("*.journal"))]
    fitting: dict[Path, tuple[int, int]] = {}
    damage = None
    for journal in dict.fromkeys(named + nearby):
        if not journal.is_file() or is_journal(journal):
            continue
        try:
            with SplitFile(path, journal) as split:
                says_enough = 0 in split.overlay or journal in named
                if says_enough and split.belongs(recorded_size, header):
                    fitting[journal] = split.size, len(split.sizes)
        except OSError as error:
            damage = error if journal in named else damage
    if fitting:
        best = max(fitting, key=fitting.__getitem__)
        if fitting[best][0] > alone.stored_size + _SLACK:
            raise OSError("it is truncated")
        return best
    if damage and not is_finished:
        raise damage
    beyond = alone.size - recorded_size
    if beyond > 0 and header is not None and not is_finished and not alone.has_only_a_torn_record_after(recorded_size):
        raise missing_journal(path, beyond)
    return None


def missing_journal(path: Path, unread_bytes: int) -> InputError:
    return InputError(
        f"{path} was left by a crash, and {unread_bytes / 1e6:,.1f} MB of it cannot be read without "
        f"{journal_names(path)[0]} as its run left it. Put that journal in the same folder, under any name that ends "
        "in .journal."
    )
