"""Encoding, and layered belief propagation in 16-bit integers.

The decoder works on a few codewords at once, interleaved bit by bit, so that a column of the base graph is one long
vector and a cyclic shift is a rotation of it. Each column is stored twice over, already rotated for the last row that
used it, so every inner loop runs over one contiguous stretch and compiles to SIMD.
"""

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel
from hwloop.phy.ldpc.graph import CORE_ROWS

STEPS_PER_NAT = 32
MOST_STEPS = 30 * STEPS_PER_NAT
"""Of a channel LLR and of a check's message. A bit has at most 30 checks, so their sum fits 16 bits."""
_KNEE = 21
"""`log(1 + exp(-x))` is taken as `max(0, _KNEE - x / 4)`, in steps."""

i16 = np.int16


@kernel
def encode(
    bits: Array, row_starts: Array, columns: Array, shifts: Array, first_parity: int, lifting: int, words: Array
) -> None:
    """Fill zeroed `words` `(codewords, columns * lifting)` with the message and every parity bit."""
    doubled, total = np.zeros((words.shape[1] // lifting, 2 * lifting), np.uint8), np.empty(lifting, np.uint8)
    for index in range(len(bits)):
        word = words[index]
        _copy(bits[index], word)
        for column in range(first_parity):
            _store(word[column * lifting : (column + 1) * lifting], doubled[column])
        # Summed over the core rows, all parity bits cancel but the first column's, under the middle of its 3 shifts.
        total[:] = 0
        seen = middle = 0
        for edge in range(row_starts[CORE_ROWS]):
            if columns[edge] < first_parity:
                _add(doubled[columns[edge], shifts[edge] :], total)
            elif columns[edge] == first_parity:
                seen += 1
                middle = shifts[edge] if seen == 2 else middle
        _store(total, doubled[first_parity])
        _copy(doubled[first_parity, lifting - middle : 2 * lifting - middle], total)
        _store(total, doubled[first_parity])
        # Each other row has one unknown column, its last, which is not shifted.
        for row in range(len(row_starts) - 1):
            if row != CORE_ROWS - 1:
                total[:] = 0
                for edge in range(row_starts[row], row_starts[row + 1] - 1):
                    _add(doubled[columns[edge], shifts[edge] :], total)
                _store(total, doubled[columns[row_starts[row + 1] - 1]])
        for column in range(first_parity, len(doubled)):
            _copy(doubled[column, :lifting], word[column * lifting :])


@kernel
def decode(
    steps: Array,
    sent: Array,
    row_starts: Array,
    columns: Array,
    shifts: Array,
    first_parity: int,
    lifting: int,
    lanes: int,
    rounds: int,
    bits: Array,
) -> None:
    """From int16 LLRs `(codewords, sent)`, above 0 for bit 0, to message `bits` `(codewords, k)`."""
    size, count, k = lifting * lanes, columns.max() + 1, bits.shape[1]
    flat, beliefs = np.empty(count * size, i16), np.empty((count, 2 * size), i16)
    messages, scratch = np.empty((len(columns), size), i16), np.empty((4, size), i16)
    least, rest, signs, whole = scratch[0], scratch[1], scratch[2], scratch[3]
    turned = np.empty(count, np.int64)
    for first in range(0, len(steps), lanes):
        used = min(lanes, len(steps) - first)
        flat[:] = 0
        flat[k * lanes : first_parity * size] = MOST_STEPS
        for lane in range(used):
            source, target = steps[first + lane], flat[lane:]
            for bit in range(len(sent)):
                target[np.uint64(sent[bit] * lanes)] = source[bit]
        for column in range(count):
            _store(flat[column * size : (column + 1) * size], beliefs[column])
        messages[:] = 0
        turned[:] = 0
        for _ in range(rounds):
            for row in range(len(row_starts) - 1):
                least[:] = rest[:] = MOST_STEPS
                signs[:] = 0
                for edge in range(row_starts[row], row_starts[row + 1]):
                    start = _behind(shifts[edge], turned[columns[edge]], lifting) * lanes
                    _gather(beliefs[columns[edge], start:], messages[edge], least, rest, signs)
                _combine(least, rest, whole)
                for edge in range(row_starts[row], row_starts[row + 1]):
                    belief = beliefs[columns[edge]]
                    _scatter(messages[edge], least, rest, signs, whole, belief, belief[size:])
                    turned[columns[edge]] = shifts[edge]
            if _all_checks_hold(beliefs, turned, row_starts, columns, shifts, lanes, signs):
                break
        for column in range(first_parity):
            start = _behind(0, turned[column], lifting) * lanes
            _copy(beliefs[column, start : start + size], flat[column * size :])
        for lane in range(used):
            source, target = flat[lane:], bits[first + lane]
            for bit in range(k):
                target[bit] = source[np.uint64(bit * lanes)] < 0


@kernel
def _gather(belief: Array, message: Array, least: Array, rest: Array, signs: Array) -> None:
    """Turn a check's old `message` into the bit's message to the check, and fold that in.

    This is the approximate min* rule (Jones, Valles, Smith and Villasenor, 2003): keep the `least` magnitude, and
    the box-plus of the `rest`. The weakest bit gets its exact message, and the others that of all bits together.
    """
    for index in range(len(message)):
        value = i16(belief[index] - message[index])
        message[index] = value
        signs[index] ^= value
        magnitude, before = max(value, i16(-value)), least[index]
        least[index] = min(magnitude, before)
        rest[index] = _box_plus(rest[index], min(max(magnitude, before), i16(MOST_STEPS)))


@kernel
def _combine(least: Array, rest: Array, whole: Array) -> None:
    for index in range(len(whole)):
        whole[index] = _box_plus(least[index], rest[index])


@kernel
def _scatter(message: Array, least: Array, rest: Array, signs: Array, whole: Array, low: Array, high: Array) -> None:
    """Turn the bit's `message` into the check's reply, and write the new belief to both copies of its column."""
    for index in range(len(message)):
        value, exact, shared = message[index], rest[index], whole[index]
        magnitude = exact if max(value, i16(-value)) == least[index] else shared
        reply = i16(-magnitude) if i16(value ^ signs[index]) < 0 else magnitude
        message[index] = reply
        low[index] = high[index] = value + reply


@kernel
def _box_plus(a: np.int16, b: np.int16) -> np.int16:
    """Of two magnitudes: `min(a, b) + log(1 + exp(-a - b)) - log(1 + exp(-|a - b|))`.

    It is 0 only if one of them is, so that the signs of weak LLRs still reach the punctured bits.
    """
    low, high = min(a, b), max(a, b)
    near, far = min(i16(i16(high - low) >> 2), i16(_KNEE)), min(i16(i16(high + low) >> 2), i16(_KNEE))
    return max(i16(low + near - far), min(low, i16(1)))


@kernel
def _all_checks_hold(
    beliefs: Array, turned: Array, row_starts: Array, columns: Array, shifts: Array, lanes: int, signs: Array
) -> bool:
    for row in range(len(row_starts) - 1):
        signs[:] = 0
        for edge in range(row_starts[row], row_starts[row + 1]):
            start = _behind(shifts[edge], turned[columns[edge]], len(signs) // lanes) * lanes
            _add(beliefs[columns[edge], start:], signs)
        lowest = i16(0)
        for index in range(len(signs)):
            lowest = min(lowest, signs[index])
        if lowest < 0:
            return False
    return True


@kernel
def _behind(shift: int, turned: int, lifting: int) -> int:
    return shift - turned if shift >= turned else shift - turned + lifting


@kernel
def _add(source: Array, total: Array) -> None:
    for index in range(len(total)):
        total[index] ^= source[index]


@kernel
def _copy(source: Array, target: Array) -> None:
    # numba's slice assignment is several times slower.
    for index in range(len(source)):
        target[index] = source[index]


@kernel
def _store(source: Array, doubled: Array) -> None:
    _copy(source, doubled)
    _copy(source, doubled[len(source) :])
