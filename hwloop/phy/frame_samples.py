"""A frame's received samples, on the time axis of the samples that were sent."""

import numpy as np
from scipy import fft

from hwloop.arrays import Array, phasor
from hwloop.phy.layout import Layout
from hwloop.phy.resample import resample

_MARGIN = 64
"""Samples on each side of a frame, which take the edges of its filters."""
_DELAYS = np.linspace(-1, 1, 17)


def known_samples(layout: Layout, tx_pilots: Array) -> Array:
    """The baseband samples `(frames, layout.length)` of frames that hold their known rows and no payload."""
    grid = np.zeros((len(tx_pilots), len(layout.row_times), layout.modem.carriers), np.complex64)
    grid[:, layout.known_rows] = tx_pilots
    return layout.modem.modulate(grid)


def frame_samples(
    layout: Layout, recording: Array, rate_hz: float, start: int, cfo_hz: float, clock_ppm: float, tx_pilots: Array
) -> Array:
    """Complex64 `(layout.length,)` at the waveform's rate, without the delay and the carrier and clock offsets.

    The frame begins near `start` in `recording`, of which only that part is read. `tx_pilots` are its known rows.
    """
    waveform = layout.waveform
    nominal = rate_hz / waveform.sample_rate_hz
    step = nominal / (1 + 1e-6 * clock_ppm)
    count = fft.next_fast_len(layout.length + 2 * _MARGIN)
    first = max(0, start - int(2 * _MARGIN * step))
    arrived = np.asarray(recording[first : start + int((count + _MARGIN) * step)])
    times = np.arange(len(arrived)) + (first - start)
    if not waveform.is_real:
        arrived = arrived * phasor(-cfo_hz / rate_hz * times)
    occupied = min(1.2 * waveform.least_rate_hz / min(rate_hz, waveform.sample_rate_hz), 0.95)
    spectrum = fft.fft(resample(arrived, start - first - _MARGIN * step, step, count, occupied))

    known = known_samples(layout, tx_pilots[None])[0] * phasor(waveform.if_cycles * np.arange(layout.length))
    frequencies = fft.fftfreq(count)
    cross = spectrum * fft.fft(np.pad(known, (_MARGIN, 0)), count).conj()
    samples: Array = fft.ifft(spectrum * phasor(frequencies * _peak_delay(cross, frequencies)))
    samples = samples[_MARGIN : _MARGIN + layout.length]
    if waveform.is_real and not arrived.imag.any():
        samples.imag = 0
    return samples


def _peak_delay(cross: Array, frequencies: Array) -> float:
    """Within a sample of 0, where the correlation with that spectrum peaks: a parabola through the best of a grid."""
    heights = np.abs(phasor(_DELAYS[:, None] * frequencies) @ cross)
    best = int(np.clip(heights.argmax(), 1, len(_DELAYS) - 2))
    before, peak, after = heights[best - 1 : best + 2]
    bend = 2 * peak - before - after
    nudge = np.clip((after - before) / (2 * bend), -1, 1) if bend > 0 else 0
    return float(_DELAYS[best] + nudge * (_DELAYS[1] - _DELAYS[0]))
