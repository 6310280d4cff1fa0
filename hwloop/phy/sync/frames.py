"""What sync gives: a batch of frames."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from hwloop.arrays import Array
from hwloop.phy.layout import Layout
from hwloop.phy.variation import STEADY, Measured, Variation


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
    variation: Variation = STEADY
    """The channel's change within each frame, which `symbols` and `pilots` have been divided by, and the noise's."""

    @property
    def measured(self) -> Measured:
        return Measured(self.channel, self.noise_variance, self.variation)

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

    @classmethod
    def joined(cls, batches: Sequence["Frames"]) -> "Frames":
        """One after the other."""
        if len(batches) == 1:
            return batches[0]
        names = [field.name for field in fields(cls) if field.name != "variation"]
        arrays = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names}
        counts = [len(batch.number) for batch in batches]
        return cls(**arrays, variation=Variation.joined([batch.variation for batch in batches], counts))

    def __getitem__(self, chosen: slice | Array) -> "Frames":
        return Frames(*(getattr(self, field.name)[chosen] for field in fields(self)))
