"""Cancelling the slow tail that AC coupling leaves after each symbol of a real multicarrier signal.

A bias tee's response outlasts any prefix, so on a band near 0 Hz each symbol spills into the lowest carriers of the
next ones. The frames are rebuilt from the receiver's own soft decisions, and the link's response at low frequencies is
fitted to them as a sum of poles. What that response does beyond a gain on each carrier is then taken out of the
samples, and they are received again. The gains stay, so the tee's loss still shows in the channel and in the EVM.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import fft

from hwloop.arrays import TINY, Array, power
from hwloop.phy import detectors
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.blocks import Block
from hwloop.phy.sync.frames import Frames
from hwloop.phy.transmit import build_frames

_NEAR_CARRIERS, _NEAR_SHARE = 8.5, 0.25
"""A band is near 0 Hz if it starts within so many carriers of it, or within that share of its width."""
_LOWEST = 3
"""The carriers on which a tail is looked for."""
_MOST_PASSES = 3
_SLOWEST_POLE = 1 / 256
"""In carrier spacings."""
_DOUBTFUL_CARRIERS = 16


def without_tails(
    frames: Frames,
    receive: Callable[[Block], Frames | None],
    block: Block,
    layout: Layout,
    stream: Stream | None,
    step: float,
) -> Frames:
    """The `frames` of `block`, received again without their tails for as long as that cleans the known rows.

    `step` is the samples that `Frames.start` counts for each of the block's.
    """
    if stream is None or not _is_near_dc(layout):
        return frames
    errors = _known_errors(layout, stream, frames)
    for _ in range(_MOST_PASSES):
        # The mean of n squared errors scatters by 1 / sqrt(n).
        chance = 3 / np.sqrt(_LOWEST * len(layout.known_rows) * max(1, frames.ok.sum()))
        if errors[:_LOWEST].mean() <= (1.1 + chance) * np.quantile(errors, 0.3):
            break
        whole = frames[frames.ok]
        starts = whole.start / step - block.offset
        cleaned = receive(replace(block, samples=_cancel(block.samples, layout, stream, whole, starts, errors)))
        if cleaned is None or cleaned.ok.sum() < len(whole.number):
            break
        left = _known_errors(layout, stream, cleaned)
        gain = errors[:_LOWEST].sum() / left[:_LOWEST].sum()
        if gain > 1:
            frames, errors = cleaned, left
        if gain < 1.1:
            break
    return frames


def _is_near_dc(layout: Layout) -> bool:
    waveform = layout.waveform
    if not waveform.is_real or not waveform.has_subcarriers:
        return False
    gap = waveform.if_hz / waveform.occupied_hz - 0.5
    return gap < max(_NEAR_SHARE, _NEAR_CARRIERS / waveform.carriers)


def _known_errors(layout: Layout, stream: Stream, frames: Frames) -> Array:
    """Each carrier's mean squared error on the known rows of the whole frames; 1 everywhere if there are none."""
    if not frames.ok.any():
        return np.ones(layout.modem.carriers)
    known = layout.known_values(stream, frames.number)[1]
    errors = power(frames.pilots - layout.modem.correlate(known * frames.channel[:, None])).mean(axis=1)
    return np.asarray(errors[frames.ok].mean(axis=0, dtype=float) + TINY)


def _cancel(samples: Array, layout: Layout, stream: Stream, frames: Frames, starts: Array, errors: Array) -> Array:
    """A copy of `samples` without the tails of `frames`, which begin at `starts`."""
    payload = _soft_decisions(layout, frames, errors)
    sent = build_frames(layout, stream, frames.number, payload).real.reshape(-1)
    places = np.rint(starts[:, None] + np.arange(layout.length) / (1 + 1e-6 * frames.clock_ppm[:, None]))
    places = np.clip(places.astype(np.int64).reshape(-1), 0, len(samples) - 1)
    size = fft.next_fast_len(len(sent) + layout.length, real=True)
    frequencies = fft.rfftfreq(size).astype(np.float32)
    spectrum = fft.rfft(sent, size)
    received = samples[places]
    response = _fit_poles(layout, frequencies, spectrum, fft.rfft(received - received.mean(), size))

    through = fft.irfft(spectrum * response(frequencies), size)[: len(sent)]
    gains = response(layout.waveform.if_cycles + layout.modem.frequencies)
    steady = build_frames(layout, stream, frames.number, payload, gains).real.reshape(-1)
    cleaned = samples.copy()
    cleaned[places] = received - (through - steady)
    return cleaned


def _soft_decisions(layout: Layout, frames: Frames, errors: Array) -> Array:
    """The likeliest points, and on the lowest carriers of OFDM their mean given what arrived."""
    points = layout.constellation
    payload: Array = points.take(detectors.decide(layout, frames.symbols, *frames.measured))
    if layout.modem.alpha < 1:
        return payload
    # `errors` were measured on the known rows. A symbol that met a fade or interference is less sure than they are.
    rows = frames.symbols.shape[1]
    shape = len(payload), len(layout.row_times), layout.modem.carriers
    noise = np.broadcast_to(frames.variation.steadied_noise(frames.noise_variance), shape)
    for carrier in range(min(_DOUBTFUL_CARRIERS, layout.modem.carriers)):
        distances = power(frames.symbols[..., carrier, None] - frames.channel[:, carrier, None, None] * points)
        usual = noise[:, rows:, carrier].mean(axis=1, keepdims=True)
        doubt = (errors[carrier] * noise[:, :rows, carrier] / usual).astype(np.float32)
        weights = np.exp((distances.min(axis=-1, keepdims=True) - distances) / doubt[..., None])
        payload[..., carrier] = weights @ points / weights.sum(axis=-1)
    return payload


def _fit_poles(layout: Layout, frequencies: Array, sent: Array, received: Array) -> Callable[[Array], Array]:
    """The slow part of the response between two spectra, as a function of cycles per sample.

    Poles an octave apart stand for any smooth tail. A polynomial takes up the rest of the link, and is left out.
    """
    waveform, carriers = layout.waveform, layout.modem.frequencies
    spacing = carriers[1] - carriers[0]
    top = waveform.if_cycles + carriers[0] + max(4, len(carriers) / 4) * spacing
    poles = top / 2 ** np.arange(1, np.log2(top / (_SLOWEST_POLE * spacing)))
    low = slice(1, int(np.searchsorted(frequencies, top)))
    turning = 1j * frequencies[low, None].astype(float)
    features = sent[low, None] * np.hstack([poles / (poles + turning), (turning / top) ** np.arange(4)])
    normal = (features.conj().T @ features).real
    ridge = 1e-6 * np.diag(normal.diagonal())
    weights = np.linalg.solve(normal + ridge, (features.conj().T @ received[low]).real)[: len(poles)]

    def response(cycles: Array) -> Array:
        total = np.zeros(len(cycles), np.complex64)
        for pole, weight in zip(poles.tolist(), weights.tolist(), strict=True):
            total += weight * pole / (pole + 1j * cycles)
        return total

    return response
