"""Bringing a stream to the waveform's rate, in overlapping blocks that say where the band lies."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hwloop.arrays import Array
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.baseband import as_real, at_waveform_rate, resampling_reach
from hwloop.phy.sync.blocks import Block, overlapping
from hwloop.phy.sync.tuning import Tuner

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
