"""A capture's frames a few at a time, as receivers take them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.reader import Point
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout
from hwloop.phy.variation import STEADY, Measured, Variation

BATCH_VALUES = 2**17


@dataclass(frozen=True)
class FrameBatch:
    """All that a receiver may see. The first axis of every array is the frame."""

    layout: Layout
    stream: Stream | None
    numbers: Array
    """With `stream`, they give each frame's header and pilots."""
    rx_symbols: Array
    channel: Array
    noise_variance: Array
    rx_pilots: Array | None = None
    """The known rows as received, where the capture holds them."""
    variation: Variation = STEADY
    """The channel's change within each frame, which the two above have been divided by, and the noise's."""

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


def frame_batches(point: Point, rows: Array, values: int = BATCH_VALUES) -> Iterator[tuple[FrameBatch, Array]]:
    """The frames in rising `rows` of an open point, about `values` symbols at a time, with their true labels."""
    layout, numbers, noise = point.layout, point.frame_number, point.noise_variance
    symbols, channel, labels = (point.column(name) for name in ("rx_symbols", "channel", "tx_labels"))
    pilots = point.column("rx_pilots") if "rx_pilots" in point.datasets else None
    step = max(1, values // (layout.waveform.symbols * layout.waveform.carriers))
    first = 0
    while first < len(rows):
        # Rows between the wanted ones are read too, so the span is bounded as well as the count.
        last = min(first + step, int(np.searchsorted(rows, rows[first] + 4 * step)))
        part, first = rows[first:last], last
        span, kept = slice(part[0], part[-1] + 1), part - part[0]
        arrays = symbols[span][kept], channel[span][kept], noise[part], None if pilots is None else pilots[span][kept]
        yield FrameBatch(layout, point.stream, numbers[part], *arrays, point.variation(part)), labels[span][kept]
