"""Error counts and powers."""

import numpy as np

from hwloop.arrays import TINY, Array, power
from hwloop.jit import kernel
from hwloop.phy.modem import Modem


def bit_errors(decided: Array, sent: Array) -> Array:
    """Wrong bits in each frame, for labels `(frames, symbols, carriers)`."""
    errors: Array = np.bitwise_count(decided ^ sent).sum(axis=(1, 2), dtype=np.uint32)
    return errors


def link_powers(modem: Modem, received: Array, channel: Array, sent: Array) -> tuple[Array, Array]:
    """Mean powers `(frames, carriers)` of `received - C diag(channel) sent` and of `C diag(channel) sent`.

    Once they are `equalised`, their ratio is the link's EVM, before any decision. `sent` holds points, not labels.
    """
    expected = np.ascontiguousarray(modem.correlate(sent * channel[:, None]))
    error, signal = np.zeros((2, len(channel), 2 * channel.shape[1]))
    _add_squares(np.ascontiguousarray(received).view(np.float32), expected.view(np.float32), error, signal)
    error, signal = ((rails[:, 0::2] + rails[:, 1::2]) / received.shape[1] for rails in (error, signal))
    return error.astype(np.float32), signal.astype(np.float32)


def equalised(powers: Array, channel: Array) -> Array:
    """Powers `(frames, carriers)` after one-tap equalisation. EVM is taken on these, so each carrier counts alike."""
    return np.asarray(powers / np.maximum(power(channel), TINY, dtype=np.float64))


@kernel
def _add_squares(received: Array, expected: Array, error: Array, signal: Array) -> None:
    for frame in range(received.shape[0]):
        for row in range(received.shape[1]):
            for rail in range(received.shape[2]):
                value = expected[frame, row, rail]
                error[frame, rail] += (received[frame, row, rail] - value) ** 2
                signal[frame, rail] += value * value
