"""Captures as a torch dataset."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hwloop.arrays import Array
from hwloop.capture.random_access import ScatteredReader
from hwloop.capture.selection import PointChoice, reusable
from hwloop.capture.splits import FrameSet, Paths, path_list
from hwloop.errors import InputError
from hwloop.learn.alignment import Alignment, alignment_factors
from hwloop.learn.pair_windows import PairWindows, pair_windows

_POOL_VALUES = 2**18


class CaptureDataset(Dataset[tuple[Tensor, Tensor]]):
    """Items are `(rx, tx)`, each complex64 `(N,)`: one symbol of `rx_symbols`, and the points that were sent.

    `split` is `train`, `validation`, `test` or `all`, and goes by payload identity. Only whole frames are taken.
    Symbols stay on disk until they are asked for, and each DataLoader worker opens the files for itself. With an
    `alignment`, each frame's common gain, phase and delay are brought to that of its channel.

    From pairs, an item is `window` samples (by default 256) as received and as sent, and float32 on a link that carries
    a real signal. `split` then goes by the window's place in what was sent, so that no repeat gives a test window away.
    """

    def __init__(
        self,
        paths: Paths | FrameSet,
        points: PointChoice = None,
        split: str = "train",
        *,
        where: Mapping[str, Any] | None = None,
        alignment: Alignment | None = None,
        window: int | None = None,
    ) -> None:
        self._readers: dict[tuple[int, Path], ScatteredReader] = {}
        points = reusable(points)
        self._windows: list[PairWindows] = []
        if not isinstance(paths, FrameSet):
            paths = path_list(paths)
            self._windows = pair_windows(paths, points, where, split, window)
        if self._windows:
            if alignment is not None:
                raise InputError("An alignment is for hwloop's frames, and pairs are aligned already. Leave it out.")
            self._starts = np.cumsum([0, *map(len, self._windows)])
            return
        if window is not None:
            raise InputError("window is for pairs of your own samples, and these captures hold frames. Leave it out.")
        frames = paths if isinstance(paths, FrameSet) else FrameSet.of(paths, points, where, pool=True)
        self.frames = frames.split(split)
        self.waveform, sources = self.frames.waveform, self.frames.sources
        self._points = self.waveform.constellation
        self._rows = np.concatenate([source.rows for source in sources])
        self._sources = np.repeat(np.arange(len(sources)), [len(source.rows) for source in sources])
        self._lengths = np.array([source.waveform.symbols for source in sources])[self._sources]
        self._starts = np.concatenate([[0], np.cumsum(self._lengths)])
        self._corrections = None if alignment is None else alignment.measure(self.frames)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """What a DataLoader calls for a whole batch."""
        wanted = np.array([int(index) for index in indices])
        if not -len(self) <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"The dataset has {len(self)} items.")
        wanted %= len(self)
        if self._windows:
            received, sent = self._read_windows(wanted)
        else:
            frames = np.searchsorted(self._starts, wanted, "right") - 1
            received, sent = self._read(frames, wanted - self._starts[frames], 1)
        return list(zip(torch.from_numpy(received), torch.from_numpy(sent), strict=True))

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Every symbol once, as `(rx, tx)` of at most `size` symbols; shuffled, given `rng`. It beats a DataLoader."""
        count = len(self) if self._windows else len(self._rows)
        order = np.arange(count) if rng is None else rng.permutation(count)
        if not len(order):
            return
        if self._windows:
            for batch in np.array_split(order, -(-count // size)):
                rx, tx = map(torch.from_numpy, self._read_windows(batch))
                yield rx, tx
            return
        # Whole frames are read a pool at a time, and their symbols are mixed within it.
        pools = -(-len(self) * self.waveform.carriers // _POOL_VALUES)
        for pool in np.array_split(order, min(pools, len(order))):
            lengths = self._lengths[pool]
            parts = [self._read(pool[lengths == length], 0, length) for length in np.unique(lengths).tolist()]
            arrays = parts[0] if len(parts) == 1 else [np.concatenate(part) for part in zip(*parts, strict=True)]
            mixed = slice(None) if rng is None else rng.permutation(lengths.sum())
            count = -(-int(lengths.sum()) // size)
            received, sent = (torch.from_numpy(array[mixed]).tensor_split(count) for array in arrays)
            yield from zip(received, sent, strict=True)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_readers": {}}

    def _read(self, frames: Array, first: Array | int, count: int) -> tuple[Array, Array]:
        """`count` symbols from each of `frames`, as received and as sent, `(len(frames) * count, N)`."""
        shape, sources, symbols = (count, self.waveform.carriers), self._sources[frames], np.zeros_like(frames) + first
        received, labels = np.empty((len(frames), *shape), np.complex64), np.empty((len(frames), *shape), np.uint8)
        for index in set(sources.tolist()):
            source, own = self.frames.sources[index], np.flatnonzero(sources == index)
            for name, array in (("rx_symbols", received), ("tx_labels", labels)):
                part = array if len(own) == len(frames) else array[own]
                self._reader(source.path).read(source.point, name, self._rows[frames[own]], symbols[own], part)
                if part is not array:
                    array[own] = part
        if self._corrections is not None:
            received *= alignment_factors(self.waveform, *(values[frames] for values in self._corrections))[:, None]
        return received.reshape(-1, shape[1]), self._points.take(labels).reshape(-1, shape[1])

    def _read_windows(self, items: Array) -> tuple[Array, Array]:
        """Those items of pairs, as received and as sent, `(len(items), window)`."""
        owners = np.searchsorted(self._starts, items, "right") - 1
        received, sent = np.empty((2, len(items), self._windows[0].window), np.complex64)
        for index in set(owners.tolist()):
            windows = self._windows[index]
            own = owners == index
            received[own], sent[own] = windows.read(self._reader(windows.path), items[own] - self._starts[index])
        if all(windows.is_real for windows in self._windows):
            return received.real.copy(), sent.real.copy()
        return received, sent

    def _reader(self, path: Path) -> ScatteredReader:
        key = os.getpid(), path  # A forked worker must not share its parent's place in the file.
        if key not in self._readers:
            self._readers[key] = ScatteredReader(path)
            weakref.finalize(self, self._readers[key].close)
        return self._readers[key]
