"""Running sync over a recording, and storing it as one point of a capture."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, power
from hwloop.bench.config import Bench
from hwloop.bench.devices import Reception
from hwloop.capture.reader import Point
from hwloop.capture.schema import DEAD, DONE, RECORDING
from hwloop.capture.writer import CaptureWriter
from hwloop.formats.recording import CHUNK_SAMPLES, Recording, in_chunks
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Frames, Receiver
from hwloop.run import rows
from hwloop.run.burst import frames_in_burst
from hwloop.run.diagnose import diagnose

_LARGEST_CHUNK = 2**24
_WHOLE = 0.999
"""The part of a frame's nominal length that a recording must have room for; clocks differ a little."""


@dataclass(frozen=True)
class PointImport:
    name: str
    recording: Recording
    rate_hz: float
    bench: Bench | None
    """What decides the frames. None keeps the samples only."""
    settings: str
    """The whole bench as TOML, for the record."""
    stream: Stream | None
    earlier: Point | None
    """The point that is being synchronised again."""

    def receiver(self) -> Receiver | None:
        if self.bench is None:
            return None
        return Receiver(frame_layout(self.bench.waveform), self.stream, self.rate_hz, self.bench.sync)


def store_point(writer: CaptureWriter, point: PointImport, advance: Callable[[int], None]) -> str | None:
    """Returns why the point is dead, if it is. `advance` is told of each batch of samples."""
    receiver, earlier = point.receiver(), point.earlier
    stream, read_back = receiver.stream if receiver else None, earlier.read_back if earlier else None
    samples = point.recording.length
    rows.begin_point(
        writer, point.name, point.bench, stream, rate_hz=point.rate_hz, samples=samples, read_back=read_back
    )
    writer.append({}, bench=point.settings)
    if earlier is not None and stream is not None and earlier.bursts["frames"].any():
        problem = _store_bursts(writer, point, earlier, advance)
    else:
        problem = _store_stream(writer, point, receiver, advance)
    if problem:
        writer.append({}, status=DEAD, problem=problem)
    else:
        writer.append({}, status=RECORDING if earlier and earlier.status == RECORDING else DONE)
    return problem


def _store_stream(
    writer: CaptureWriter, point: PointImport, receiver: Receiver | None, advance: Callable[[int], None]
) -> str | None:
    stored = clipped = 0
    loudest, loudest_level = np.zeros(0, np.complex64), -1.0

    size = CHUNK_SAMPLES
    if receiver is not None:
        # The loudest chunk is what a failure is diagnosed on, so on a fast scope it must still hold a frame.
        frame = receiver.layout.length * point.rate_hz / receiver.layout.waveform.sample_rate_hz
        size = max(size, min(int(2 * frame), _LARGEST_CHUNK))

    def chunks() -> Iterator[Array]:
        nonlocal stored, clipped, loudest, loudest_level
        for chunk in in_chunks(point.recording.chunks(), size):
            writer.append({"rx_samples": chunk})
            stored, clipped = stored + len(chunk), clipped + rows.clipped_samples(chunk)
            found = receiver.evidence.intact if receiver else loudest_level > 0
            if not found and (level := power(chunk).sum(dtype=float)) > loudest_level:
                loudest, loudest_level = chunk, level
            advance(len(chunk))
            yield chunk

    problem = None
    if point.bench is None or receiver is None:
        for _ in chunks():
            pass
        if not loudest.any():
            problem = "No signal: every sample is zero. The receiver delivered nothing; check its settings."
    else:
        count = _SentCount(point.bench.run.frames, frame, point.recording.length)
        for frames in receiver.receive(chunks()):
            if len((counted := count.add(frames)).number):
                writer.append(rows.frame_rows(receiver.layout, receiver.stream, counted))
        if not receiver.evidence.intact:
            problem = diagnose(loudest, point.rate_hz, point.bench.waveform, receiver.stream, receiver.evidence)
        if receiver.stream is not None:
            writer.append({}, frames_sent=count.total)
    writer.append({"bursts": point.earlier.bursts if point.earlier else rows.burst_row(0, stored, rx_clipped=clipped)})
    return problem


def _store_bursts(
    writer: CaptureWriter, point: PointImport, earlier: Point, advance: Callable[[int], None]
) -> str | None:
    """A bench's bursts are not one stream: each is synchronised alone, and its faults still count."""
    bursts, stored, intact = earlier.bursts, earlier.rx_samples, 0
    attributes = {key: earlier.attributes[key] for key in ("frames_sent", "given_payload") if key in earlier.attributes}
    # A payload that was the caller's own is known only for the frames that were stored.
    known = earlier.frame_number if attributes.get("given_payload") else None
    repeated = np.append(bursts["first_frame"][1:] == bursts["first_frame"][:-1], False)
    for burst, sent_again in zip(bursts, repeated, strict=True):
        samples, receiver = stored[burst["start"] : burst["start"] + burst["length"]], point.receiver()
        assert receiver is not None
        numbers = burst["first_frame"] + np.arange(0 if sent_again else burst["frames"])
        numbers = numbers if known is None else np.intersect1d(numbers, known)
        faults = tuple(filter(None, burst["faults"].decode().split(",")))
        frames = frames_in_burst(receiver, Reception(samples, faults), numbers)
        labels = earlier.given_labels(frames.number) if len(frames.number) else None
        columns = rows.frame_rows(receiver.layout, receiver.stream, frames, int(burst["start"]), labels)
        writer.append(columns | {"rx_samples": samples})
        intact += int(frames.ok.sum())
        advance(len(samples))
    writer.append({"bursts": bursts}, **attributes)
    if intact:
        return None
    assert receiver is not None
    if faults and earlier.status == DEAD:
        return str(earlier.attributes["problem"])
    return diagnose(samples, point.rate_hz, receiver.layout.waveform, receiver.stream, receiver.evidence)


class _SentCount:
    """How many frames were sent while the recording ran. One that its start or end cuts is not counted.

    These are the frames from the first one seen to the last, where a number that does not rise means that the source
    looped. If the bench states `run.frames` and they were played once, those before and after count too, as far as the
    recording has room for them.
    """

    def __init__(self, stated: int | None, frame_samples: float, recorded_samples: int) -> None:
        self._stated = stated
        self._frame_samples = frame_samples
        self._recorded_samples = recorded_samples
        self._highest = (stated or 1) - 1
        self._loops = 0
        self._numbers = self._starts = np.zeros(0, np.int64)
        """Of the first frame and of the latest."""

    def add(self, frames: Frames) -> Frames:
        """Returns those of `frames` that count."""
        cut_off = ~frames.ok & (frames.start + _WHOLE * self._frame_samples > self._recorded_samples)
        frames = frames[~cut_off] if cut_off.any() else frames
        if len(frames.number):
            self._loops += int(np.count_nonzero(np.diff(np.concatenate([self._numbers[1:], frames.number])) <= 0))
            self._numbers = np.concatenate([self._numbers, frames.number])[[0, -1]]
            self._starts = np.concatenate([self._starts, frames.start])[[0, -1]]
            self._highest = max(self._highest, int(frames.number.max()))
        return frames

    @property
    def total(self) -> int:
        if not len(self._numbers):
            return min(self._stated or 0, self._room(self._recorded_samples))
        first, last = self._numbers.tolist()
        seen: int = self._loops * (self._highest + 1) + last - first + 1
        if not self._stated or self._loops:
            return seen
        before = min(first, self._room(self._starts[0]))
        after = min(self._highest - last, self._room(self._recorded_samples - self._starts[1] - self._frame_samples))
        return int(before + seen + after)

    def _room(self, samples: float) -> int:
        return max(0, int(samples / self._frame_samples + 1 - _WHOLE))
