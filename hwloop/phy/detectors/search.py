"""The tree search proper, on one symbol. greedy.py defines the metric.

It corrects the greedy pass. A list of paths opens at a carrier whose decision is in doubt, and closes when one path is
left. Each path holds only the interference by which it differs from the greedy decisions.
"""

from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import inlined, kernel
from hwloop.phy.detectors.greedy import FAR, Grid, encode, slice_rail

WINDOW = 48
"""A decision is final after this many carriers, which keeps the list for the doubts that are still open."""
_ROW = WINDOW + 16
"""A path's interference moves up by one with each carrier, so zeros follow it, as far as the next cache line."""
_SAFE_LAG = np.float32(6)
"""A rival this far behind the best path does not catch up once their last 8 decisions agree."""
_RECENT, _BONUS = 4, np.float32(2)
"""A full list may hide a rival for that many earlier carriers. It is taken to lie that far beyond the last path."""


class Symbol(NamedTuple):
    """The last axis is the carrier, except in `leads`."""

    residuals: Array
    """I and Q, given `codes`."""
    terms: Array
    """From `metric_terms`."""
    gains: Array
    codes: Array
    leads: Array
    """`(carriers, bits)`: the best path's lead over the best one that has the other bit."""


class Paths(NamedTuple):
    """Parents and children take turns in the two halves of `interference` and `history`."""

    interference: Array
    """On the next `WINDOW` carriers: I from column 0, and Q from column `_ROW`."""
    history: Array
    """The last `WINDOW` codes, latest first, in words of eight."""
    metrics: Array
    child_metrics: Array
    """Each parent has four children: its two best steps of I with its two best of Q."""
    child_codes: Array
    kept: Array


@kernel
def new_paths(most: int) -> Paths:
    return Paths(
        _aligned(2 * most * 2 * _ROW * 4).view(np.float32).reshape(2 * most, 2 * _ROW),
        np.zeros((2 * most, WINDOW // 8), np.uint64),
        np.empty(most, np.float32),
        np.empty(4 * most, np.float32),
        np.empty(4 * most, np.uint8),
        np.empty(4 * most + 1, np.uint32),
    )


@inlined
def search(symbol: Symbol, weight: np.float32, widest: np.float32, columns: Array, grid: Grid, paths: Paths) -> None:
    """Revise the symbol's codes and lower its leads. A path more than `widest` behind the best is dropped."""
    carriers, carrier = len(symbol.codes), _next_doubt(symbol, 0, widest, grid.top)
    while carrier < carriers:
        paths.metrics[0] = 0
        for column in range(2 * _ROW):
            paths.interference[0, column] = 0
        first_open, alive, old, new = carrier, 1, 0, len(paths.metrics)
        while True:
            best = _branch(symbol, carrier, weight, grid.top, paths, old, alive)
            alive, spread = _prune(paths, alive, best, widest)
            if spread < widest:
                _limit_leads(symbol.leads, carrier, spread + _BONUS)
            winner = _extend(symbol, carrier, columns, grid.unit, paths, old, new, alive, best)
            old, new, carrier = new, old, carrier + 1
            closing, full = alive == 1 or carrier == carriers, carrier - first_open == WINDOW
            if alive > 1 and (closing or full or (carrier - first_open > 8 and carrier % 4 == 0)):
                _retire(symbol, first_open, carrier, grid.labels, paths, old, alive, winner)
            if closing:
                break
            if full:
                _commit(symbol, first_open, first_open + 1, carrier, columns, grid.unit, paths.history, old + winner)
                first_open += 1
        _commit(symbol, first_open, carrier, carrier, columns, grid.unit, paths.history, old + winner)
        for ahead in range(np.uint64(min(WINDOW, carriers - carrier))):
            later, row = np.uint64(carrier) + ahead, np.uint64(old + winner)
            symbol.residuals[0, later] -= paths.interference[row, ahead]
            symbol.residuals[1, later] -= paths.interference[row, np.uint64(_ROW) + ahead]
        carrier = _next_doubt(symbol, carrier, widest, grid.top)


@inlined
def _next_doubt(symbol: Symbol, first: int, widest: np.float32, top: np.float32) -> int:
    """The next carrier that has a close rival, or whose code no longer suits its residual."""
    residuals, terms, _, codes, _ = symbol
    carrier = np.uint64(first)
    while carrier < np.uint64(len(codes)):
        left_i, left_q = residuals[0, carrier], residuals[1, carrier]
        aim_i, aim_q, curve = terms[0, carrier], terms[1, carrier], terms[2, carrier]
        step_i, _, _, more_i = slice_rail(aim_i * left_i - aim_q * left_q, top)
        step_q, _, _, more_q = slice_rail(aim_i * left_q + aim_q * left_i, top)
        if (curve * min(more_i, more_q) < widest) | (encode(step_i, step_q) != codes[carrier]):
            break
        carrier += np.uint64(1)
    return int(np.int64(carrier))


@inlined
def _branch(
    symbol: Symbol, carrier: int, weight: np.float32, top: np.float32, paths: Paths, old: int, alive: int
) -> np.float32:
    """Fill in every path's children, and return their least metric."""
    at, best = np.uint64(carrier), FAR
    real, imag = symbol.residuals[0, at], symbol.residuals[1, at]
    aim_i, aim_q, curve = symbol.terms[0, at], symbol.terms[1, at], symbol.terms[2, at]
    metrics, codes = paths.child_metrics, paths.child_codes
    for path in range(alive):
        row, child = np.uint64(old + path), 4 * path
        left_i, left_q = real - paths.interference[row, 0], imag - paths.interference[row, _ROW]
        near_i, far_i, cost_i, more_i = slice_rail(aim_i * left_i - aim_q * left_q, top)
        near_q, far_q, cost_q, more_q = slice_rail(aim_i * left_q + aim_q * left_i, top)
        metric = paths.metrics[path] + (left_i * left_i + left_q * left_q) * weight + curve * (cost_i + cost_q)
        metrics[child], codes[child] = metric, encode(near_i, near_q)
        metrics[child + 1], codes[child + 1] = metric + curve * more_i, encode(far_i, near_q)
        metrics[child + 2], codes[child + 2] = metric + curve * more_q, encode(near_i, far_q)
        metrics[child + 3], codes[child + 3] = metric + curve * (more_i + more_q), encode(far_i, far_q)
        best = min(best, metric)
    return best


@inlined
def _prune(paths: Paths, parents: int, best: np.float32, widest: np.float32) -> tuple[int, np.float32]:
    """List the children to keep. Returns their count, and the lag allowed: less than `widest` in a full list."""
    metrics, most, spread = paths.child_metrics, len(paths.metrics), widest
    for _ in range(2):
        count = np.uint64(0)
        for parent in range(parents):
            for child in range(4):
                paths.kept[count] = 4 * parent + child
                count += np.uint64(metrics[4 * parent + child] <= best + spread)
        if np.int64(count) <= most:
            break
        low, high = np.float32(0), widest
        for _ in range(8):  # Bisection costs less than a sort.
            within, middle = np.int32(0), np.float32(0.5) * (low + high)
            for child in range(4 * parents):
                within += np.int32(metrics[child] <= best + middle)
            low, high = (middle, high) if within <= most else (low, middle)
            if most - most // 8 <= within <= most:
                break
        spread = low
    if not count:  # Only a value that is not finite leaves no child.
        paths.kept[0] = 0
    return min(max(int(np.int64(count)), 1), most), spread


@inlined
def _limit_leads(leads: Array, carrier: int, limit: np.float32) -> None:
    for recent in range(max(carrier - _RECENT, 0), carrier + 1):
        for bit in range(leads.shape[1]):
            leads[recent, bit] = min(leads[recent, bit], limit)


@inlined
def _extend(
    symbol: Symbol,
    carrier: int,
    columns: Array,
    unit: np.float32,
    paths: Paths,
    old: int,
    new: int,
    alive: int,
    best: np.float32,
) -> int:
    """Make the kept children the paths, one carrier on. Returns the best of them."""
    interference, history, at, winner = paths.interference, paths.history, np.uint64(carrier), 0
    gain, before = symbol.gains[at], symbol.codes[at]
    for path in range(alive):
        child = paths.kept[path]
        source, row, code = np.uint64(old + (child >> 2)), np.uint64(new + path), paths.child_codes[child]
        real, imag = _change(gain, before, code, unit)
        for ahead in range(WINDOW):
            tap = columns[at, at + np.uint64(ahead + 1)]
            interference[row, ahead] = interference[source, ahead + 1] + tap * real
            interference[row, _ROW + ahead] = interference[source, _ROW + ahead + 1] + tap * imag
        carried = np.uint64(code)
        for word in range(WINDOW // 8):
            codes = history[source, word]
            history[row, word], carried = codes << np.uint64(8) | carried, codes >> np.uint64(56)
        paths.metrics[path] = paths.child_metrics[child] - best
        winner = path if paths.child_metrics[child] <= best else winner
    return winner


@inlined
def _retire(
    symbol: Symbol, first_open: int, end: int, labels: Array, paths: Paths, old: int, alive: int, winner: int
) -> None:
    """Drop the rivals that can no longer win. Each leaves its lag as the lead of the bits that it disputes."""
    history, leads, bits, best = paths.history, symbol.leads, symbol.leads.shape[1], np.uint64(old + winner)
    for path in range(alive):
        row, lag = np.uint64(old + path), paths.metrics[path]
        rejoined = history[row, 0] == history[best, 0] and lag > _SAFE_LAG
        too_old = end - first_open == WINDOW and _code(history, row, WINDOW - 1) != _code(history, best, WINDOW - 1)
        if path == winner or not (rejoined or too_old or end == len(leads)):
            continue
        for age in range(end - first_open if bits else 0):
            disputed = labels[_code(history, row, age)] ^ labels[_code(history, best, age)]
            if disputed:
                for bit in range(bits):
                    if disputed >> (bits - 1 - bit) & 1:
                        leads[end - 1 - age, bit] = min(leads[end - 1 - age, bit], lag)
        paths.metrics[path] = FAR


@inlined
def _commit(
    symbol: Symbol, first: int, stop: int, end: int, columns: Array, unit: np.float32, history: Array, row: int
) -> None:
    """Make final the codes from `first` to `stop` of a path that has reached `end`, and pass on what they change
    beyond the window."""
    residuals, _, gains, codes, _ = symbol
    for carrier in range(first, stop):
        at, code = np.uint64(carrier), _code(history, np.uint64(row), end - 1 - carrier)
        if code != codes[at]:
            real, imag = _change(gains[at], codes[at], code, unit)
            for later in range(np.uint64(min(carrier + WINDOW + 1, len(codes))), np.uint64(len(codes))):
                residuals[0, later] -= columns[at, later] * real
                residuals[1, later] -= columns[at, later] * imag
            codes[at] = code


@inlined
def _code(history: Array, row: np.uint64, age: int) -> np.uint8:
    return np.uint8(history[row, np.uint64(age >> 3)] >> np.uint64(8 * (age & 7)))


@inlined
def _change(gain: np.complex64, before: np.uint8, after: np.uint8, unit: np.float32) -> tuple[np.float32, np.float32]:
    """In `x`, from one code to another."""
    real = np.float32(np.int32(after >> 4) - np.int32(before >> 4)) * (unit + unit)
    imag = np.float32(np.int32(after & 15) - np.int32(before & 15)) * (unit + unit)
    return gain.real * real - gain.imag * imag, gain.real * imag + gain.imag * real


@kernel
def _aligned(size: int) -> Array:
    """Zero bytes that start on a cache line."""
    block = np.zeros(size + 64, np.uint8)
    first = -np.int64(block.ctypes.data) % 64
    return block[first : first + size]
