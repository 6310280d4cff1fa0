"""Changing a block's form: its rate, its place in frequency, and between real and complex."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel
from hwloop.phy.resample import interpolator, resample
from hwloop.phy.sync.blocks import Block
from hwloop.phy.waveform import Waveform
from hwloop.phy.windows import shifted

_SEARCH_IMAGE, _FOLDED_IMAGE = 1e-3, 1e-6
"""The image that a Hilbert transformer may leave: in the search for preambles, and in samples that are demodulated."""


def at_waveform_rate(block: Block, waveform: Waveform, step: float) -> Array:
    """The part that `block` answers for, read every `step` samples through a filter around its centre.

    The band keeps its frequency, modulo the new rate.
    """
    first, last = (int(np.ceil((block.offset + edge) / step)) for edge in (block.begin, block.end))
    samples = shifted(block.samples, block.centre, block.offset) if block.centre else block.samples
    samples = resample(samples, first * step - block.offset, step, last - first, _occupied(waveform, step))
    return shifted(samples, -block.centre * step, first) if block.centre else samples


def resampling_reach(waveform: Waveform, step: float) -> int:
    """The context that `at_waveform_rate` needs on each side."""
    return interpolator(step, _occupied(waveform, step)).reach + 1


def _occupied(waveform: Waveform, step: float) -> float:
    slower_rate_hz = waveform.sample_rate_hz * min(step, 1)
    return min(1.1 * waveform.least_rate_hz / slower_rate_hz, 0.95)


def as_real(samples: Array, waveform: Waveform) -> Array:
    """The real signal that has the positive frequencies of complex64 `samples`. It is I, if Q is 0."""
    real = np.empty(len(samples), np.float32)
    if _take_in_phase(samples.view(np.float32), real):
        quadrature = np.ascontiguousarray(samples.imag)
        real -= _analytic(quadrature, _hilbert_taps(waveform, _FOLDED_IMAGE)).imag
    return real


def at_baseband(block: Block, waveform: Waveform) -> Block:
    """The block with its band around 0 Hz, to search for preambles in. A real signal keeps a little of its image."""
    if not block.centre:
        return block
    samples = block.samples
    dc = complex(samples.mean())
    if np.isrealobj(samples):
        samples = _analytic(samples, _hilbert_taps(waveform, _SEARCH_IMAGE))
    return replace(block, samples=shifted(samples, block.centre, block.offset, dc), centre=0.0)


def _analytic(samples: Array, taps: Array) -> Array:
    """`x + j hilbert(x)`."""
    analytic = np.empty(len(samples), np.complex64)
    _add_quadrature(np.pad(samples, len(taps), "edge"), taps, analytic.view(np.float32))
    return analytic


@lru_cache(maxsize=16)
def _hilbert_taps(waveform: Waveform, image: float) -> Array:
    """One side of the shortest Hilbert transformer that leaves that part of the band's power in its image.

    Its length is capped, so a band that touches 0 Hz or half the rate keeps more. The rest of the spectrum has a small
    weight in the fit, which keeps the filter from magnifying the noise there.
    """
    band = waveform.if_cycles + waveform.occupied_hz / waveform.sample_rate_hz * np.linspace(-0.5, 0.5, 1024)
    longest = (16 if waveform.is_pulse_shaped else 4) * waveform.oversampling
    for reach in np.unique(np.geomspace(1, longest, 24).round().astype(int)):
        response = 2 * np.sin(2 * np.pi * band[:, None] * np.arange(1, reach + 1))
        ridge = 2 * image * len(band) * np.eye(reach)
        taps = np.linalg.solve(response.T @ response + ridge, response.sum(axis=0))
        if np.mean((response @ taps - 1) ** 2) / 4 < image:
            break
    return taps.astype(np.float32)


@kernel
def _take_in_phase(rails: Array, real: Array) -> bool:
    """Copy I out of interleaved I and Q, and say whether any Q is not 0."""
    others = 0
    for index in range(len(real)):
        real[index] = rails[2 * index]
        others += rails[2 * index + 1] != 0
    return others > 0


@kernel
def _add_quadrature(padded: Array, taps: Array, rails: Array) -> None:
    """`padded` is the real signal with `len(taps)` more samples on each side, and `rails` is interleaved I and Q."""
    reach = len(taps)
    quadrature = np.empty(1024, np.float32)
    for first in range(0, len(rails) // 2, len(quadrature)):
        target = rails[2 * first : 2 * (first + len(quadrature))]
        middle = padded[first + reach :]
        quadrature[:] = 0
        for tap in range(reach):
            earlier = padded[first + reach - tap - 1 :]
            later = padded[first + reach + tap + 1 :]
            for index in range(len(target) // 2):
                quadrature[index] += taps[tap] * (earlier[index] - later[index])
        for index in range(len(target) // 2):
            target[2 * index] = middle[index]
            target[2 * index + 1] = quadrature[index]
