"""Cutting a bounded number of frames, with what was sent in them, out of recordings of any size."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.session import Rig
from hwloop.capture.reader import Point, open_capture
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.resample import interpolator, resample
from hwloop.phy.transmit import transmit_frames
from hwloop.phy.waveform import Waveform
from hwloop.run.burst import Burst
from hwloop.run.rows import FULL_SCALE

_MOST_SAMPLES = 2**18
"""In all. Some tens of weights then add less than 0.002 dB to the noise."""
OCCUPIED = 0.9
"""Distortion fills more of the band than the signal does, so interpolation must keep this much of it."""
_PIECE_SAMPLES = 2**14
_MOST_PIECES = 256
LEAST_OWN_SAMPLES = 512
_OWN_PARTS = 4


class Signals(NamedTuple):
    received: Any
    """All the samples: an array, or a capture's column."""
    sent: Callable[[int], Array]
    """The samples that the DAC was given for a frame number."""


@dataclass(frozen=True, eq=False)
class Source:
    """The whole frames of one sweep point or one burst. Arrays have one entry per frame."""

    table: dict[str, Any]
    """The bench, as nested TOML values."""
    waveform: Waveform
    stream: Stream
    rate_hz: float
    opened: Callable[[], AbstractContextManager[Signals]]
    """A capture is open only while it is read, so that any number of them can be pooled."""
    numbers: Array
    starts: Array
    cfo_hz: Array
    clock_ppm: Array
    own_samples: Array | None = None
    """The user's own samples, if each "frame" is a repeat of them."""

    @classmethod
    def of_point(cls, path: Path, point: Point) -> "Source":
        point.column("tx_labels")  # Says why, if the payload is unknown.
        assert point.stream is not None
        ok = np.flatnonzero(point.frame_ok)
        found = (values[ok] for values in (point.frame_number, point.frame_start, point.cfo_hz, point.clock_ppm))

        @contextmanager
        def opened() -> Iterator[Signals]:
            with open_capture(path) as capture:
                again = capture.points[point.index]
                yield Signals(again.rx_samples, lambda number: again.tx_samples(np.array([number])).ravel())

        return cls(point.table, point.waveform, point.stream, point.sample_rate_hz, opened, *found)

    @classmethod
    def of_burst(cls, rig: Rig, stream: Stream, burst: Burst, payload: Array | None) -> "Source":
        bench, layout, frames = rig.bench, frame_layout(rig.bench.waveform), burst.frames[burst.frames.ok]
        found = frames.number, frames.start, frames.cfo_hz, frames.clock_ppm

        def sent(number: int) -> Array:
            row = burst.numbers == number
            points = None if payload is None else payload[row]
            return transmit_frames(layout, stream, burst.numbers[row], points).samples.ravel()

        signals = Signals(burst.reception.samples, sent)
        return cls(bench.table(), bench.waveform, stream, rig.rx_rate_hz, lambda: nullcontext(signals), *found)

    def setting(self, table: str, key: str, default: Any = None) -> Any:
        return self.table.get(table, {}).get(key, default)

    @property
    def peak_a(self) -> float | None:
        return self.setting("drive", "vpp", 0) / 2 * self.setting("drive", "amps_per_volt", 0) or None

    @property
    def drive(self) -> float:
        """What multiplies the DAC's samples ahead of the amplifier or the LED."""
        return float((self.peak_a or 1) * 10 ** (self.setting("radio", "tx_gain_db", 0) / 20))


@dataclass(frozen=True, eq=False)
class Piece:
    """A frame, or a part of a long one, at the waveform's rate and in the units of the first source."""

    sent: Array
    received: Array
    """With `context` samples more on each side."""
    context: int
    clipped: Array
    """The places in `received` where the converter was at full scale."""
    cfo: float
    """The receiver's first guess, in cycles per sample."""
    clock: float
    """Likewise: received samples per sent sample, less 1."""
    identity: tuple[int, int, int]
    """The same for pieces that hold the same samples."""
    origin: Stream
    """The same for pieces of one recorded point."""
    waveform: Waveform
    level: float
    """The rms that `sent` was meant to have."""
    preamble: int
    """How many samples at the start are the same in every frame of this waveform."""
    margin: int
    """How many samples at the start still hold echoes of what came before."""

    def has_preamble_of(self, other: "Piece") -> bool:
        return (self.preamble, self.waveform, self.level) == (other.preamble, other.waveform, other.level)


def cut_pieces(sources: list[Source]) -> list[Piece]:
    """Evenly spread over each source. The sources take turns, the most strongly driven first."""
    samples, most = _MOST_SAMPLES // len(sources), max(1, _MOST_PIECES // len(sources))
    cuts = []
    for source in sources:
        with source.opened() as signals:
            cuts.append(_cut(source, signals, sources[0], samples, most))
    cuts.sort(key=lambda pieces: -pieces[0].level)
    return [piece for turn in zip_longest(*cuts) for piece in turn if piece is not None]


def _cut(source: Source, signals: Signals, first: Source, samples: int, most: int) -> list[Piece]:
    """At `most` pieces, of about that many `samples` in all."""
    waveform = source.waveform
    own = source.own_samples
    if own is None:
        layout = frame_layout(waveform)
        parts = -(-layout.length // _PIECE_SAMPLES)
        length = layout.length // parts
        preamble = layout.period_start + layout.repeats * len(layout.period)
        margin = min(preamble // 3, 512)
    else:
        # Every repeat is the same, so it is parts of them that are held out.
        parts = max(-(-len(own) // _PIECE_SAMPLES), min(_OWN_PARTS, len(own) // LEAST_OWN_SAMPLES))
        length = preamble = len(own) // parts
        margin = min(length // 8, 256)
    step = source.rate_hz / waveform.sample_rate_hz
    count = min(max(1, samples // length), most, parts * len(source.numbers))
    rows = np.linspace(0, len(source.numbers) - 1, count).round().astype(int)
    clock = 1 / (1 + 1e-6 * float(np.median(source.clock_ppm))) - 1
    context = waveform.prefix + 16 * waveform.oversampling + 48
    drive = source.drive / first.drive
    gain = 10 ** ((first.setting("radio", "rx_gain_db", 0) - source.setting("radio", "rx_gain_db", 0)) / 20)
    pieces = []
    for index, row in enumerate(rows.tolist()):
        number = int(source.numbers[row])
        part = index % parts if own is None or count >= parts else index * parts // count
        offset = part * length
        sent = signals.sent(number)[offset : offset + length] * np.float32(drive)
        start = source.starts[row] + (offset * (1 + clock) - context) * step
        received, clipped = _read(signals.received, start, step, length + 2 * context)
        # On an IF the clock's error looks like a carrier offset to the receiver.
        cfo_hz = source.cfo_hz[row] + (waveform.if_hz * clock if own is None else 0)
        pieces.append(
            Piece(
                sent=np.ascontiguousarray(sent.real) if waveform.is_real else sent,
                received=received * np.float32(gain),
                context=context,
                clipped=clipped,
                cfo=float(cfo_hz / waveform.sample_rate_hz),
                clock=clock,
                identity=(source.stream.seed, source.stream.point, number) if own is None else (-1, len(own), part),
                origin=source.stream,
                waveform=waveform,
                level=waveform.rms * drive,
                preamble=0 if offset else min(preamble, length),
                margin=margin,
            )
        )
    return pieces


def _read(samples: Any, start: float, step: float, count: int) -> tuple[Array, Array]:
    """`count` samples at the waveform's rate from about `start` on, and which of them were clipped."""
    reach = 0 if step == 1 else interpolator(step, OCCUPIED).reach + 1
    first = round(start) - reach
    wanted = int(np.ceil(count * step)) + 2 * reach
    raw = np.asarray(samples[max(first, 0) : max(first + wanted, 0)], np.complex64)
    before = min(max(-first, 0), wanted)
    raw = np.pad(raw, (before, wanted - before - len(raw)), "edge")
    rails = np.maximum(np.abs(raw.real), np.abs(raw.imag))
    clipped = (np.flatnonzero(rails >= FULL_SCALE) - reach) / step if rails.max() <= 1 else np.empty(0)
    return (raw if step == 1 else resample(raw, reach, step, count, OCCUPIED)), clipped
