"""The transmitter: from a source of samples, such as hwloop's frames, to what the converter is given."""

from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array, cache_slices, count_samples, one_blas_thread, peak_rail, phasor
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout


class Transmission(NamedTuple):
    samples: Array
    """Complex64, with I and Q within 1."""
    clipped: int
    """How many of them had to be clipped."""


def transmit(source: Array) -> Transmission:
    """The chain that everything sent passes through. `source` is contiguous complex64, and is changed in place."""
    return Transmission(source, clip_to_full_scale(source))


def transmit_frames(layout: Layout, stream: Stream, numbers: Array, payload: Array | None = None) -> Transmission:
    """Those frames, `(frames, layout.length)`. `payload` is as for `build_frames`."""
    return transmit(build_frames(layout, stream, numbers, payload))


def build_frames(
    layout: Layout, stream: Stream, numbers: Array, payload: Array | None = None, gains: Array | None = None
) -> Array:
    """Complex64 `(frames, layout.length)` at the waveform's level, not yet clipped. A real signal has Q = 0.

    `payload` `(frames, symbols, carriers)` replaces the points that the frames' identities give, and `gains`
    `(carriers,)` multiplies every row.
    """
    require_sendable(layout)
    waveform, modem = layout.waveform, layout.modem
    _, known = layout.known_values(stream, numbers)
    if payload is None:
        payload = layout.constellation.take(layout.labels(stream, numbers))
    frames = np.empty((len(numbers), layout.length), np.complex64)
    if waveform.is_real:
        # The IF restarts with each frame, so a frame's samples depend on its identity alone.
        carrier = 2**0.5 * phasor(waveform.if_cycles * np.arange(layout.length))
    with one_blas_thread():
        for part in cache_slices(len(numbers), layout.length):
            grid = np.empty((len(known[part]), len(layout.row_times), modem.carriers), np.complex64)
            grid[:, layout.known_rows], grid[:, layout.payload_rows] = known[part], payload[part]
            if gains is not None:
                grid *= gains
            baseband = modem.modulate(grid, waveform.rms, frames[part])
            if waveform.is_real:
                baseband *= carrier
                baseband.imag = 0
    return frames


def require_sendable(layout: Layout) -> None:
    if not layout.header_rows:
        raise InputError(
            f"waveform.kind = {layout.waveform.kind!r} describes other equipment's frames, which hwloop receives but "
            "does not send. Use it with `hwloop import`."
        )


def clip_to_full_scale(samples: Array) -> int:
    """Limit I and Q of contiguous complex64 `samples` to +-1 in place, as a DAC does. Returns the samples clipped."""
    flat, clipped = samples.reshape(-1), 0
    for part in cache_slices(len(flat)):
        if peak_rail(flat[part]) > 1:
            rails = flat[part].view(np.float32)
            clipped += count_samples(np.abs(rails) > 1)
            np.clip(rails, -1, 1, out=rails)
    return clipped
