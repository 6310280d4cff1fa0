"""One round trip: frames out through a bench, and the frames that come back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.config import Bench
from hwloop.bench.devices import BiasReading, BurstKey, Reception
from hwloop.bench.sending import BURST_SAMPLES
from hwloop.bench.session import Rig
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Evidence, Frames, Receiver
from hwloop.phy.transmit import transmit_frames


@dataclass(frozen=True)
class Burst:
    """One attempt at some frames."""

    numbers: Array
    """Of the frames sent."""
    utc_s: float
    tx_clipped: int
    reception: Reception
    bias: BiasReading
    frames: Frames
    """Each number at most once. None is `ok` after a fault, and there are none if the burst is to be sent again."""
    evidence: Evidence


def frames_per_burst(bench: Bench, max_samples: int) -> int:
    """What `run.frames_per_burst` says, or as many as make about half a million samples."""
    length = frame_layout(bench.waveform).length
    most = (max_samples - 2 * bench.padding) // length
    if most < 1:
        raise InputError(
            f"A frame of {length} samples with its padding does not fit the radio's {max_samples}. "
            "Lower waveform.symbols_per_frame, waveform.oversampling or run.padding_s."
        )
    if (bench.run.frames_per_burst or 0) > most:
        raise InputError(
            f"run.frames_per_burst = {bench.run.frames_per_burst}: must be from 1 to {most} on this radio."
        )
    return bench.run.frames_per_burst or max(1, min(most, BURST_SAMPLES // length))


def send_frames(rig: Rig, stream: Stream, numbers: Array, payload: Array | None = None) -> Iterator[Burst]:
    """Send those frames, again after a fault up to `run.retries` times, and yield each attempt.

    `payload` `(frames, symbols, carriers)` replaces the points that the frames' identities give.
    """
    bench = rig.bench
    layout = frame_layout(bench.waveform)
    sent, clipped = transmit_frames(layout, stream, numbers, payload)
    key = BurstKey(stream.seed, stream.point, int(numbers[0]))
    for attempt in rig.attempts(np.pad(sent.reshape(-1), bench.padding), key):
        receiver = Receiver(layout, stream, rig.rx_rate_hz, bench.sync)
        frames = frames_in_burst(receiver, attempt.reception, numbers) if attempt.is_last else Frames.none(layout)
        yield Burst(numbers, attempt.utc_s, clipped, attempt.reception, attempt.bias, frames, receiver.evidence)


def frames_in_burst(receiver: Receiver, reception: Reception, numbers: Array) -> Frames:
    """Those of the frames `numbers` that arrived, once each. After a fault, none is `ok`."""
    frames = _once_each(receiver.receive_all([reception.samples]), numbers)
    return replace(frames, ok=np.zeros_like(frames.ok)) if reception.faults else frames


def _once_each(frames: Frames, numbers: Array) -> Frames:
    """A looping source repeats frames, and a queue can hold stale ones: keep the first whole copy of each one sent."""
    preferred = np.argsort(~frames.ok, kind="stable")
    found, first = np.unique(frames.number[preferred], return_index=True)
    keep = np.sort(preferred[first[np.isin(found, numbers)]])
    return frames if len(keep) == len(frames.number) else frames[keep]
