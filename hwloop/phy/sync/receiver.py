"""The receiver: a stream of samples in, batches of frames out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from hwloop.arrays import Array, one_blas_thread, phasor
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.acquire import Preambles, acquire
from hwloop.phy.sync.blocks import Block
from hwloop.phy.sync.frontend import stream_blocks
from hwloop.phy.sync.spoilers import Dropouts, without_tone
from hwloop.phy.sync.track import Tracker
from hwloop.section import Section

_MOST_DECIMATION = 1e5
_DROPOUT_CELLS = 32
CLEAR_PREAMBLE = 15
"""A strength that chance does not reach."""


class SyncOptions(Section):
    """The `[sync]` table."""

    undo_rx_imbalance: bool = True


@dataclass(frozen=True)
class Frames:
    """A batch of frames in order of time. The first axis of every array is the frame."""

    number: Array
    """From the header; counted from 0 where frames have none."""
    start: Array
    """The frame's first sample on the strongest path, as an index into the stream."""
    ok: Array
    """False if part of the frame is missing or is not this frame's."""
    cfo_hz: Array
    clock_ppm: Array
    noise_variance: Array
    channel: Array
    symbols: Array
    """`C diag(channel) s + noise`, complex64 `(frames, symbols, carriers)`."""
    pilots: Array
    """The same for the known rows: preamble, header and pilots."""

    @classmethod
    def none(cls, layout: Layout) -> "Frames":
        """An empty batch. It has the types and row shapes of any other."""
        waveform = layout.waveform
        return cls(
            number=np.empty(0, np.int64),
            start=np.empty(0, np.int64),
            ok=np.empty(0, bool),
            cfo_hz=np.empty(0, np.float64),
            clock_ppm=np.empty(0, np.float64),
            noise_variance=np.empty(0, np.float32),
            channel=np.empty((0, waveform.carriers), np.complex64),
            symbols=np.empty((0, waveform.symbols, waveform.carriers), np.complex64),
            pilots=np.empty((0, *layout.fixed.shape), np.complex64),
        )

    def __getitem__(self, chosen: slice | Array) -> "Frames":
        return Frames(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass
class Evidence:
    """How far frames got, for saying why there are none."""

    preambles: int = 0
    strongest: float = 0.0
    foreign: int = 0
    """Legible headers with another identity's checksum."""
    damaged: int = 0
    intact: int = 0

    @property
    def headers(self) -> int:
        return self.foreign + self.damaged + self.intact


class Receiver:
    """Finds the frames of `stream` in samples recorded at `rate_hz` (by default, the waveform's own rate).

    It knows each frame's preamble, header and pilots, and never its payload. Memory does not grow with the stream.
    """

    def __init__(
        self, layout: Layout, stream: Stream | None, rate_hz: float | None = None, options: SyncOptions | None = None
    ) -> None:
        waveform = layout.waveform
        if layout.header_rows and stream is None:
            raise InputError(
                "Frames can be recognised only with the seed that they were made from. Use the .bench.toml that "
                "`hwloop generate` wrote beside the waveform, or give --seed."
            )
        least_hz, most_hz = waveform.least_rate_hz, _MOST_DECIMATION * waveform.sample_rate_hz
        if rate_hz is not None and not least_hz <= rate_hz <= most_hz:
            raise InputError(
                f"A sample rate of {rate_hz:g} Hz does not suit this waveform ({waveform.describe()}), which needs "
                f"from {least_hz:g} to {most_hz:g} Hz. Check the rate and the bench."
            )
        self.layout, self.stream = layout, stream if layout.header_rows else None
        self.options = options or SyncOptions()
        self.evidence = Evidence()
        self._step = (rate_hz or waveform.sample_rate_hz) / waveform.sample_rate_hz

    def receive(self, chunks: Iterable[Array]) -> Iterator[Frames]:
        """The frames in one unbroken stream. The result does not depend on how it is cut into `chunks`."""
        latest, dropouts = -np.inf, Dropouts(_DROPOUT_CELLS * self.layout.modem.oversampling * self._step)
        for block in stream_blocks(dropouts.watch(chunks), self.layout, self.stream, self._step):
            with one_blas_thread():
                preambles = acquire(block, self.layout)
                if preambles.everywhere and (cleaned := without_tone(block.samples)) is not None:
                    block = replace(block, samples=cleaned)
                    preambles = acquire(block, self.layout)
                preambles = self._distinct(preambles, latest - block.offset, len(block.samples))
                found = self._follow(block, preambles, dropouts) if len(preambles.start) else None
            if found is not None:
                latest = found.start[-1] / self._step
                yield found

    def receive_all(self, chunks: Iterable[Array]) -> Frames:
        """The same as one batch, for a stream that is short."""
        batches = list(self.receive(chunks)) or [Frames.none(self.layout)]
        if len(batches) == 1:
            return batches[0]
        return Frames(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(Frames)))

    def _distinct(self, found: Preambles, latest: float, available: int) -> Preambles:
        """Leave out second sightings, and frames that the end of the stream cuts off with no way to tell."""
        near = self.layout.modem.prefix + 2 * self.layout.modem.oversampling
        keep = found.start > latest + near
        close = np.diff(found.start) <= near
        weaker = found.strength[1:] <= found.strength[:-1]
        keep[1:] &= ~(close & weaker)
        keep[:-1] &= ~(close & ~weaker)
        if not self.layout.header_rows:
            keep &= found.start + self.layout.length <= available + 2 * self.layout.modem.oversampling
        self.evidence.preambles += int(np.count_nonzero(found.strength[keep] > CLEAR_PREAMBLE))
        self.evidence.strongest = float(found.strength.max(initial=self.evidence.strongest))
        return Preambles(found.start[keep], found.cfo[keep], found.strength[keep])

    def _follow(self, block: Block, preambles: Preambles, dropouts: Dropouts) -> Frames | None:
        waveform, evidence = self.layout.waveform, self.evidence
        tracker = Tracker(self.layout, block.samples, preambles.start, preambles.cfo)
        clear = preambles.strength > CLEAR_PREAMBLE
        numbers, kept, legible = tracker.read_headers(self.stream, clear)
        evidence.foreign += int(np.count_nonzero(legible & clear & ~kept))
        if not kept.any():
            return None
        tracker.refine(self.options.undo_rx_imbalance and not waveform.is_real)
        symbols, pilots, channel, noise, starts, intact = tracker.finish()
        starts = starts + block.offset
        first_row, last_row = ((starts + time) * self._step for time in self.layout.row_times[[0, -1]])
        intact &= ~dropouts.within(first_row, last_row)
        if waveform.is_real:
            # Refer the IF to each frame's start, as the transmitter did, so that a steady link has a steady channel.
            turn = phasor(waveform.if_cycles * (starts - block.offset - tracker.mixer.reference))[:, None]
            symbols, pilots, channel = symbols * turn[:, None], pilots * turn[:, None], channel * turn
        if self.stream is None:
            numbers = evidence.intact + evidence.damaged + np.arange(len(kept))
        evidence.intact += int(intact.sum())
        evidence.damaged += int((~intact).sum())
        return Frames(
            number=numbers[kept],
            start=np.rint(starts * self._step).astype(np.int64),
            ok=intact,
            cfo_hz=(tracker.mixer.cfo - waveform.if_cycles) * waveform.sample_rate_hz,
            clock_ppm=-1e6 * tracker.clock / (1 + tracker.clock),
            noise_variance=noise.astype(np.float32),
            channel=channel,
            symbols=symbols,
            pilots=pilots.astype(np.complex64, copy=False),
        )
