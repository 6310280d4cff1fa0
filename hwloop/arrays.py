"""Array type names, and small helpers shared by all signal processing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]

TINY = float(np.finfo(np.float32).tiny)
"""Added to a power that may be 0, before dividing by it."""
_CACHE_VALUES = 2**16


def cache_slices(rows: int, values_per_row: int = 1) -> Iterator[slice]:
    """Runs of rows that are small enough to stay in the processor's cache while they are worked on."""
    step = max(1, _CACHE_VALUES // values_per_row)
    return (slice(first, first + step) for first in range(0, rows, step))


def split_pieces(pieces: list[Array], at: int) -> tuple[list[Array], list[Array]]:
    """The parts of consecutive `pieces` that lie before row `at`, and the rest."""
    before, after = [], []
    for piece in pieces:
        if at > 0:
            before.append(piece[:at])
        if at < len(piece):
            after.append(piece[max(at, 0) :])
        at -= len(piece)
    return before, after


def phasor(cycles: ArrayLike) -> Array:
    """`exp(2j pi cycles)` as complex64. Whole turns go first, so large arguments keep their precision."""
    turns = np.asarray(cycles)
    angle = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    result = np.empty(angle.shape, np.complex64)
    result.real, result.imag = np.cos(angle), np.sin(angle)
    return result


def power(values: Array) -> Array:
    """`|values|^2` without the square root."""
    squared: Array = values.real**2 + values.imag**2
    return squared


def rms(values: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """Never 0, so that it can be divided by."""
    return np.asarray(np.sqrt(power(values).mean(axis=axis) + TINY))


def running_median(values: Array, reach: int) -> Array:
    """The median of each value and `reach` neighbours on each side, which are reflected at the ends."""
    return np.asarray(np.median(sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1), axis=1))


def peak_rail(samples: Array) -> float:
    """The largest `|I|` or `|Q|` of complex64 `samples`: 0 if there are none, and NaN if any is."""
    rails = np.ascontiguousarray(samples).view(np.float32)
    return float(np.maximum(rails.max(initial=0), -rails.min(initial=0)))


def count_samples(flagged_rails: Array) -> int:
    """How many samples have I or Q flagged, for one boolean per rail. Each pair is read as one 16-bit number."""
    return int(np.count_nonzero(flagged_rails.view(np.uint16)))


def decibels(ratio: ArrayLike) -> Any:
    """A power ratio in dB; zero gives -inf without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 10 * np.log10(ratio)


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep BLAS on this thread: on small matrices its workers only spin, and take the core that streaming needs."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
