"""Bringing a stream to the waveform's rate, in overlapping blocks that say where the band lies."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.baseband import as_real, at_waveform_rate, resampling_reach
from hwloop.phy.sync.blocks import Block as Block
from hwloop.phy.sync.blocks import overlapping
from hwloop.phy.sync.tuning import Tuner
from hwloop.phy.waveform import Waveform
from hwloop.phy.windows import Mixer

BLOCK_SAMPLES = 2**20


def stream_blocks(chunks: Iterable[Array], layout: Layout, stream: Stream | None, step: float) -> Iterator[Block]:
    """Blocks with enough context to hold any frame whose preamble they answer for.

    `step` is recorded samples per waveform sample. Blocks lie at fixed places in the stream, so nothing that
    follows depends on how it was cut into `chunks`. The band is left where it is, so DC stays at 0 Hz.
    """
    waveform = layout.waveform
    tuner = Tuner(layout, stream, step)
    if step != 1:
        chunks = _resampled(chunks, step, tuner)
    context = layout.period_start + (layout.repeats + 3) * len(layout.period) + 64 * waveform.oversampling
    ahead = context + layout.length + layout.length // 1000  # A slow clock stretches the frame.
    for block in overlapping(chunks, max(BLOCK_SAMPLES, 2 * layout.length), context, ahead):
        if waveform.is_real:
            yield replace(block, samples=as_real(block.samples, waveform), centre=waveform.if_cycles)
            continue
        if step == 1:
            tuner.look(block.samples)
        yield replace(block, centre=tuner.centre * step)


def _resampled(chunks: Iterable[Array], step: float, tuner: Tuner) -> Iterator[Array]:
    waveform = tuner.layout.waveform
    reach = resampling_reach(waveform, step)
    for block in overlapping(chunks, int(BLOCK_SAMPLES * min(step, 1)), reach, reach + tuner.lookahead):
        tuner.look(block.samples)
        yield at_waveform_rate(replace(block, centre=tuner.centre), waveform, step)


def baseband_blocks(chunks: Iterable[Array], layout: Layout, step: float) -> Iterator[Block]:
    """Blocks with enough context to hold any frame whose preamble they answer for.

    `step` is recorded samples per waveform sample. Blocks lie at fixed places in the stream, so nothing that
    follows depends on how it was cut into `chunks`.
    """
    waveform = layout.waveform
    if step != 1:
        chunks = _resampled(chunks, step, Tuner(layout, None, step))
    context = layout.period_start + (layout.repeats + 3) * len(layout.period) + 64 * waveform.oversampling
    ahead = context + layout.length + layout.length // 1000  # A slow clock stretches the frame.
    for block in overlapping(chunks, max(BLOCK_SAMPLES, 2 * layout.length), context, ahead):
        if waveform.is_real:
            yield Block(_down_convert(block, waveform), block.offset, block.begin, block.end)
        else:
            yield block


def _down_convert(block: Block, waveform: Waveform) -> Array:
    """Keep the positive frequencies of a real signal, and move the IF to 0 Hz."""
    taps = _hilbert_taps(waveform)
    padded = np.pad(block.samples - block.samples.mean(), len(taps))
    analytic = np.empty_like(block.samples)
    _add_quadrature(padded.view(np.float32), taps, analytic.view(np.float32))
    mixer = Mixer(np.zeros(1), np.array([waveform.if_hz / waveform.sample_rate_hz]), np.array([-block.offset]))
    starts = np.arange(0, len(analytic), 1024)
    return mixer.cut(analytic, starts[None], 1024).reshape(-1)[: len(analytic)]


@lru_cache(maxsize=16)
def _hilbert_taps(waveform: Waveform) -> Array:
    """One side of the shortest Hilbert transformer that leaves the band's image at -60 dB.

    A short filter fits in the prefix, where it is just part of the channel. So its length is capped, and a band
    that touches 0 Hz keeps some image.
    """
    band = (waveform.if_hz + waveform.occupied_hz * np.linspace(-0.5, 0.5, 1024)) / waveform.sample_rate_hz
    for reach in range(1, (16 if waveform.kind == "single-carrier" else 4) * waveform.oversampling + 1):
        response = 2 * np.sin(2 * np.pi * band[:, None] * np.arange(1, reach + 1))
        taps = np.linalg.solve(response.T @ response + 1e-4 * np.eye(reach), response.sum(axis=0))
        if np.mean((response @ taps - 1) ** 2) / 4 < 1e-6:
            break
    return taps.astype(np.float32)


@kernel
def _add_quadrature(padded: Array, taps: Array, result: Array) -> None:
    """`(x + j hilbert(x)) / sqrt(2)` on interleaved I and Q, where `x` has `len(taps)` zeros on each side."""
    scale, reach = np.float32(0.5**0.5), 2 * len(taps)
    shifted = np.empty(2048, np.float32)
    for first in range(0, len(result), len(shifted)):
        target, middle = result[first : first + len(shifted)], padded[first + reach :]
        for index in range(len(shifted)):
            shifted[index] = 0
        for tap in range(len(taps)):
            earlier, later = padded[first + reach - 2 * tap - 2 :], padded[first + reach + 2 * tap + 2 :]
            for index in range(len(target)):
                shifted[index] += taps[tap] * (earlier[index] - later[index])
        for index in range(len(target) // 2):
            target[2 * index] = scale * (middle[2 * index] - shifted[2 * index + 1])
            target[2 * index + 1] = scale * (middle[2 * index + 1] + shifted[2 * index])
