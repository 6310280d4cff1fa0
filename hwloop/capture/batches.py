"""A capture's frames a few at a time, as receivers take them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.reader import Point
from hwloop.errors import InputError
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.frame_samples import frame_samples
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.sync.frames import Frames
from hwloop.phy.variation import STEADY, Measured, Variation

BATCH_VALUES = 2**17


class Recording(NamedTuple):
    samples: Any
    """An array, or a capture's column."""
    rate_hz: float


@dataclass(frozen=True)
class FrameBatch:
    """All that a receiver may see. The first axis of every array is the frame.

    It holds no file and no seed, since the payload follows from either.
    """

    layout: Layout
    rx_symbols: Array
    """`C diag(channel) s + noise`, complex64 `(frames, symbols, carriers)`."""
    channel: Array
    """Complex64 `(frames, carriers)`."""
    noise_variance: Array
    """N0, float32 `(frames,)`."""
    rx_pilots: Array | None = None
    """The known rows as received, `(frames, known rows, carriers)`, where the capture holds them."""
    tx_pilots: Array | None = None
    """The same rows as sent."""
    variation: Variation = STEADY
    """The channel's change within each frame, which symbols and pilots have been divided by, and the noise's."""
    rx_samples: Array | None = None
    """If they were asked for: complex64 `(frames, layout.length)`, as `frame_samples` gives them."""

    @classmethod
    def of(cls, layout: Layout, stream: Stream, frames: Frames, recording: Recording | None = None) -> "FrameBatch":
        """Of the frames that sync has just found. It has `rx_samples` if their `recording` is given."""
        pilots = layout.known_values(stream, frames.number)[1]
        batch = cls(
            layout, frames.symbols, frames.channel, frames.noise_variance, frames.pilots, pilots, frames.variation
        )
        if recording is None:
            return batch
        return _with_samples(batch, recording, frames.start, frames.cfo_hz, frames.clock_ppm)

    @property
    def constellation(self) -> Array:
        """The points by label, complex64 `(2^bits,)`."""
        return self.layout.constellation.copy()

    @property
    def fresh_pilots(self) -> tuple[Array, Array]:
        """The known rows as received and as sent, with the preamble only once.

        A link distorts each of its periods alike, and a fit would take what repeats for part of the channel.
        """
        if self.rx_pilots is None or self.tx_pilots is None:
            raise InputError("This receiver needs the frames' rx_pilots. Run `hwloop import` on the capture.")
        rows = slice(self.layout.preamble_rows - self.layout.group_rows, None)
        return self.rx_pilots[:, rows], self.tx_pilots[:, rows]

    def copy(self) -> "FrameBatch":
        """With arrays of its own, for a function that may write to them."""
        return deepcopy(self, {id(self.layout): self.layout})

    def sending(self, points: Array) -> "FrameBatch":
        """The same frames, whose payload is drawn from `points` of unit power."""
        if np.array_equal(points, self.layout.constellation):
            return self
        table = {"modulation": "table", "points": tuple(zip(points.real.tolist(), points.imag.tolist(), strict=True))}
        return replace(self, layout=replace(self.layout, waveform=self.layout.waveform.model_copy(update=table)))

    @property
    def payload_variation(self) -> Variation:
        return self.variation.rows(slice(self.rx_symbols.shape[1]))

    @property
    def measured(self) -> Measured:
        return Measured(self.channel, self.noise_variance, self.variation)

    @property
    def noise(self) -> Array:
        """The noise's variance in each of `rx_symbols`, against which it broadcasts."""
        return self.payload_variation.steadied_noise(self.noise_variance)


Receiver = Callable[[FrameBatch], Detection]


def frame_batches(
    point: Point, rows: Array, values: int = BATCH_VALUES, *, samples: bool = False
) -> Iterator[tuple[FrameBatch, Array]]:
    """The frames in rising `rows` of an open point, about `values` symbols at a time, with their true labels.

    With `samples`, the batches hold `rx_samples` too.
    """
    layout, numbers, noise = point.layout, point.frame_number, point.noise_variance
    symbols, channel, labels = (point.column(name) for name in ("rx_symbols", "channel", "tx_labels"))
    pilots = point.column("rx_pilots") if "rx_pilots" in point.datasets else None
    samples = samples and "rx_samples" in point.datasets
    places = (point.frame_start, point.cfo_hz, point.clock_ppm) if samples else ()
    step = max(1, values // (layout.waveform.symbols * layout.waveform.carriers))
    first = 0
    while first < len(rows):
        # Rows between the wanted ones are read too, so the span is bounded as well as the count.
        last = min(first + step, int(np.searchsorted(rows, rows[first] + 4 * step)))
        part, first = rows[first:last], last
        span, kept = slice(part[0], part[-1] + 1), part - part[0]
        batch = FrameBatch(
            layout,
            symbols[span][kept],
            channel[span][kept],
            noise[part],
            rx_pilots=None if pilots is None else pilots[span][kept],
            tx_pilots=None if point.stream is None else layout.known_values(point.stream, numbers[part])[1],
            variation=point.variation(part),
        )
        if samples:
            recording = Recording(point.rx_samples, point.sample_rate_hz)
            batch = _with_samples(batch, recording, *(column[part] for column in places))
        yield batch, labels[span][kept]


def _with_samples(
    batch: FrameBatch, recording: Recording, starts: Array, cfo_hz: Array, clock_ppm: Array
) -> FrameBatch:
    assert batch.tx_pilots is not None
    frames = zip(starts, cfo_hz, clock_ppm, batch.tx_pilots, strict=True)
    return replace(batch, rx_samples=np.stack([frame_samples(batch.layout, *recording, *frame) for frame in frames]))
