"""The receiver: a stream of samples in, batches of frames out."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hwloop.arrays import Array, one_blas_thread, phasor
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.acquire import Preambles, acquire
from hwloop.phy.sync.blocks import Block
from hwloop.phy.sync.continuity import Continuity, cleared
from hwloop.phy.sync.dc_steps import without_dc_steps
from hwloop.phy.sync.dropouts import DROPOUT_CELLS, Dropouts
from hwloop.phy.sync.follow import follow_unsteady
from hwloop.phy.sync.frames import Frames
from hwloop.phy.sync.frontend import stream_blocks
from hwloop.phy.sync.placement import Placement
from hwloop.phy.sync.recover import frames_after, missing_frames
from hwloop.phy.sync.steadiness import Steadiness
from hwloop.phy.sync.tails import without_tails
from hwloop.phy.sync.tone import without_tone
from hwloop.phy.sync.track import Tracked, Tracker
from hwloop.section import Section

_MOST_DECIMATION = 1e5
_DC_CLEANINGS = 2
"""A strong step misleads the offsets that it is measured with, so it is measured again."""
CLEAR_PREAMBLE = 15
"""A strength that chance does not reach."""


class SyncOptions(Section):
    """The `[sync]` table."""

    undo_rx_imbalance: bool = True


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
        latest, dropouts = -np.inf, Dropouts(DROPOUT_CELLS * self.layout.modem.oversampling * self._step)
        last: Frames | None = None
        for block in stream_blocks(dropouts.watch(chunks), self.layout, self.stream, self._step):
            with one_blas_thread():
                preambles = acquire(block, self.layout)
                if preambles.everywhere and (cleaned := without_tone(block.samples)) is not None:
                    block = replace(block, samples=cleaned)
                    preambles = acquire(block, self.layout)
                preambles = self._distinct(preambles, latest - block.offset, len(block.samples))
                earliest = max(latest - block.offset + self.layout.length, block.begin)
                found = None
                if len(preambles.start):
                    found, block = self._follow(block, preambles, dropouts, earliest)
                if found is not None:
                    again = partial(self._follow_again, preambles=preambles, dropouts=dropouts, earliest=earliest)
                    found = without_tails(found, again, block, self.layout, self.stream, self._step)
                elif last is not None:
                    found = self._carry_on(block, last, dropouts)
            if found is not None:
                last = found[np.array([-1])]
                latest = found.start[-1] / self._step
                yield found

    def receive_all(self, chunks: Iterable[Array]) -> Frames:
        """The same as one batch, for a stream that is short."""
        return Frames.joined(list(self.receive(chunks)) or [Frames.none(self.layout)])

    def _carry_on(self, block: Block, last: Frames, dropouts: Dropouts) -> Frames | None:
        """The whole frames that follow the `last` one, in a block where every head was spoiled."""
        more = None if self.stream is None else frames_after(self.layout, self.stream, block, last, self._step)
        if more is None:
            return None
        tracked = follow_unsteady(more[0], fading=False)
        frames = self._frames(block, more[0], tracked, more[1])
        whole = cleared(self.layout, frames, tracked.starts, tracked.continuity, len(block.samples), fading=False)
        frames = frames[frames.ok & whole & ~self._dropped(frames, dropouts)]
        self.evidence.intact += len(frames.number)
        return frames if len(frames.number) else None

    def _dropped(self, frames: Frames, dropouts: Dropouts) -> Array:
        first_row, last_row = (frames.start + time * self._step for time in self.layout.row_times[[0, -1]])
        return dropouts.within(first_row, last_row)

    def _follow_again(self, block: Block, preambles: Preambles, dropouts: Dropouts, earliest: float) -> Frames | None:
        """The same frames once more, without counting them twice."""
        spare = copy(self)
        spare.evidence = Evidence()
        return spare._follow(block, preambles, dropouts, earliest)[0]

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

    def _follow(
        self, block: Block, preambles: Preambles, dropouts: Dropouts, earliest: float, cleanings: int = _DC_CLEANINGS
    ) -> tuple[Frames | None, Block]:
        """The frames, and the block less any steps of DC, which are taken out up to `cleanings` times.

        `earliest` is where in the block the last one's frames end.
        """
        evidence = self.evidence
        tracker = Tracker(self.layout, block.samples, preambles.start, preambles.cfo)
        clear = preambles.strength > CLEAR_PREAMBLE
        numbers, kept, legible = tracker.read_headers(self.stream, clear)
        foreign = int(np.count_nonzero(legible & clear & ~kept))
        if not kept.any():
            evidence.foreign += foreign
            return None, block
        numbers = numbers[kept]
        if self.stream is None:
            numbers = evidence.intact + evidence.damaged + np.arange(len(numbers))
        tracker.refine(self.options.undo_rx_imbalance and not self.layout.waveform.is_real)
        survey = tracker.survey(numbers)
        more = None if self.stream is None else missing_frames(tracker, self.stream, numbers, earliest, block.end)
        if more is None and not survey.unsteady.any():
            frames, guessed = self._frames(block, tracker, tracker.finish(), numbers), np.zeros(len(numbers), bool)
        else:
            frames, guessed, dc_may_step = self._finish(block, tracker, numbers, survey, more)
            if cleanings and dc_may_step:
                cleaned = without_dc_steps(tracker if more is None else tracker.joined(more[0]))
                if cleaned is not None:
                    return self._follow(replace(block, samples=cleaned), preambles, dropouts, earliest, cleanings - 1)
        evidence.foreign += foreign

        frames = replace(frames, ok=frames.ok & ~self._dropped(frames, dropouts))
        # Without its header, a frame that is not whole is one that was not found.
        frames = frames[frames.ok | ~guessed] if guessed.any() else frames
        evidence.intact += int(frames.ok.sum())
        evidence.damaged += int((~frames.ok).sum())
        return frames, block

    def _finish(
        self, block: Block, tracker: Tracker, numbers: Array, survey: Steadiness, more: tuple[Placement, Array] | None
    ) -> tuple[Frames, Array, bool]:
        """Steady frames, unsteady ones and any `more` in order of time; which are the `more`; and if DC may step."""
        parts, tracked = [], []
        if not survey.unsteady.all():
            steady = tracker[~survey.unsteady]
            tracked.append(steady.finish())
            parts.append(self._frames(block, steady, tracked[-1], numbers[~survey.unsteady]))
        moving: Placement = tracker[survey.unsteady]
        moving_numbers = numbers[survey.unsteady]
        if more is not None:
            moving, moving_numbers = moving.joined(more[0]), np.append(moving_numbers, more[1])
        tracked.append(follow_unsteady(moving, survey.fading))
        parts.append(self._frames(block, moving, tracked[-1], moving_numbers))
        starts = np.concatenate([part.starts for part in tracked])
        frames, order = Frames.joined(parts), np.argsort(starts, kind="stable")
        frames = frames if (np.diff(order) == 1).all() else frames[order]
        columns = zip(*(part.continuity for part in tracked), strict=True)
        doubts = Continuity(*(np.concatenate(column)[order] for column in columns))
        whole = cleared(self.layout, frames, starts[order], doubts, len(block.samples), survey.fading)
        return replace(frames, ok=frames.ok & whole), order >= len(numbers), tracked[-1].dc_may_step

    def _frames(self, block: Block, tracker: Placement, tracked: Tracked, numbers: Array) -> Frames:
        waveform = self.layout.waveform
        symbols, pilots, channel = tracked.symbols, tracked.pilots, tracked.channel
        if waveform.is_real:
            # Refer the IF to each frame's start, as the transmitter did, so that a steady link has a steady channel.
            turn = phasor(waveform.if_cycles * (tracked.starts - tracker.mixer.reference))[:, None]
            symbols, pilots, channel = symbols * turn[:, None], pilots * turn[:, None], channel * turn
        return Frames(
            number=numbers,
            start=np.rint((tracked.starts + block.offset) * self._step).astype(np.int64),
            ok=~tracked.continuity.broken,
            cfo_hz=(tracker.mixer.cfo - waveform.if_cycles) * waveform.sample_rate_hz,
            clock_ppm=-1e6 * tracker.clock / (1 + tracker.clock),
            noise_variance=tracked.noise_variance.astype(np.float32),
            channel=channel,
            symbols=symbols,
            pilots=pilots.astype(np.complex64, copy=False),
            variation=tracked.variation,
        )
