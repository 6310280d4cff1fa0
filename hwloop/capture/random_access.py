"""Reading single symbols from anywhere in a capture.

HDF5 reads and checks a whole chunk to give one symbol, which makes a shuffled epoch hundreds of times slower than an
ordered one. Here HDF5 checks each chunk once, and after that its bytes are read straight from the file.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.reader import open_capture
from hwloop.errors import InputError


class ScatteredReader:
    """An open capture. It belongs to the process that opened it."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            self._capture = stack.enter_context(open_capture(path))
            self._file = stack.enter_context(self._capture.path.open("rb", buffering=0))
            self.close = stack.pop_all().close
        self._frame_offsets: dict[tuple[int, str], Array] = {}

    def read(self, point: int, name: str, frames: Array, symbols: Array, out: Array) -> None:
        """Fill each `out[i]`, of one symbol or several in a row, from `symbols[i]` of `frames[i]` on."""
        if (point, name) not in self._frame_offsets:
            self._frame_offsets[point, name] = np.zeros(len(self._capture.points[point].column(name)), np.int64)
        offsets = self._frame_offsets[point, name]
        for frame in frames[offsets[frames] == 0].tolist():
            if not offsets[frame]:
                self._locate(point, name, frame, offsets)
        if offsets[frames[0]] < 0:
            column = self._capture.points[point].column(name)
            for target, frame, symbol in zip(out, frames.tolist(), symbols.tolist(), strict=True):
                target[:] = column[frame, symbol : symbol + len(target)]
            return
        seek, read, size = self._file.seek, self._file.readinto, out[0].nbytes
        target = out.reshape(-1).view(np.uint8).data
        for index, offset in enumerate((offsets[frames] + symbols * out[0, 0].nbytes).tolist()):
            seek(offset)
            if read(target[index * size : (index + 1) * size]) != size:
                raise InputError(f"{self._capture.path} was truncated while it was being read.")

    def _locate(self, point: int, name: str, frame: int, offsets: Array) -> None:
        """Check the chunk that holds `frame`, and note where its frames lie: at -1 if only HDF5 can read them."""
        column = self._capture.points[point].column(name)
        dataset = column.dataset
        plain = dataset.chunks and dataset.chunks[1:] == column.shape[1:] and dataset.file.driver != "fileobj"
        if not plain or dataset.id.get_create_plist().get_nfilters() > dataset.fletcher32:
            offsets[:] = -1
            return
        first = frame - frame % dataset.chunks[0]
        checked = column[first : first + dataset.chunks[0]]
        start = dataset.id.get_chunk_info_by_coord((first,) + (0,) * (column.ndim - 1)).byte_offset
        offsets[first : first + len(checked)] = start + checked[0].nbytes * np.arange(len(checked))
