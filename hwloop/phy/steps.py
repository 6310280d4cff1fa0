"""The steps of a link as plain functions on arrays, each of whose results the next one takes."""

import numpy as np
from numpy.typing import ArrayLike

from hwloop.arrays import Array, one_blas_thread
from hwloop.errors import InputError
from hwloop.phy import detectors
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.identity import MAX_FRAMES, Stream, require_seed
from hwloop.phy.layout import frame_layout
from hwloop.phy.llrs import exact_llrs
from hwloop.phy.sync import Frames, Receiver
from hwloop.phy.transmit import transmit_frames
from hwloop.phy.waveform import Waveform


def modulate(waveform: Waveform, frames: int, seed: int) -> tuple[Array, Array]:
    """The complex64 samples of that many frames, as `generate` writes them, and the labels that they carry.

    The labels are `(frames, symbols, carriers)`, and index `waveform.constellation`.
    """
    require_seed(seed)
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"frames = {frames}: must be from 1 to {MAX_FRAMES}.")
    layout = frame_layout(waveform)
    numbers = np.arange(frames)
    return transmit_frames(layout, Stream(seed), numbers).samples.reshape(-1), layout.labels(Stream(seed), numbers)


def synchronise(waveform: Waveform, samples: ArrayLike, seed: int, rate_hz: float | None = None) -> Frames:
    """The whole frames in `samples`, with each one's `number`, `symbols`, `channel` and `noise_variance`.

    The seed gives the frames' pilots. `rate_hz` is that of the samples, if it is not the waveform's.
    """
    require_seed(seed)
    samples = np.ascontiguousarray(samples, np.complex64)
    if samples.ndim != 1 or not np.isfinite(samples).all():
        raise InputError(f"samples must be one row of finite numbers, and have the shape {samples.shape}.")
    found = Receiver(frame_layout(waveform), Stream(seed), rate_hz).receive_all([samples])
    return found[found.ok]


def detect(waveform: Waveform, frames: Frames, receiver: str | None = None) -> Detection:
    """Soft `symbols`, decided `labels` and `llrs`, from `linear`, `id`, `tree`, or by default the best of them."""
    if not len(frames.number):
        raise InputError("There is no frame to detect. Check the waveform, the seed and the sample rate.")
    layout = frame_layout(waveform)
    name = receiver or detectors.best_receiver(layout)
    with one_blas_thread():
        return detectors.detect(name, layout, frames.symbols, frames.channel, frames.noise_variance, frames.variation)


def demap(waveform: Waveform, symbols: ArrayLike, noise_variance: ArrayLike) -> Array:
    """Exact LLRs `(..., bits)` of equalised `symbols` in Gaussian noise. Above 0 means bit 1."""
    return exact_llrs(np.asarray(symbols), np.asarray(noise_variance), waveform.constellation)
