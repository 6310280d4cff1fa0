"""A stream as overlapping blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, split_pieces


@dataclass(frozen=True)
class Block:
    samples: Array
    """Complex64, or float32 where sync is given a real signal."""
    offset: int
    """The place of `samples[0]` in the stream."""
    begin: int
    end: int
    """This block answers for `samples[begin:end]`; the rest is context."""
    centre: float = 0.0
    """About where the band lies, in cycles per sample."""


def overlapping(chunks: Iterable[Array], size: int, behind: int, ahead: int) -> Iterator[Block]:
    """The stream in blocks of `size` samples with context on both sides. The last block takes what is left.

    A block's samples last only until the next block is asked for.
    """
    held: list[Array] = []
    room = np.empty(behind + size + ahead, np.complex64)

    def leading(length: int) -> Array:
        pieces, _ = split_pieces(held, length)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, out=room[:length])

    # `held` has `count` samples, from `offset` in the stream. The first `begin` of them are context.
    count = offset = begin = 0
    for chunk in chunks:
        held.append(np.ascontiguousarray(chunk, np.complex64))
        count += len(chunk)
        while count > begin + size + ahead:
            yield Block(leading(begin + size + ahead), offset, begin, begin + size)
            dropped = max(0, begin + size - behind)
            _, held = split_pieces(held, dropped)
            count, offset, begin = count - dropped, offset + dropped, begin + size - dropped
    if count > begin:
        yield Block(leading(count), offset, begin, count)
