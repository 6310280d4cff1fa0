"""Recording one point, a burst at a time."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array
from hwloop.capture import rows
from hwloop.capture.burst import Burst
from hwloop.capture.schema import DEAD, DONE, RECORDING
from hwloop.capture.writer import CaptureWriter, as_json
from hwloop.errors import RunError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.run.runner import Runner


@dataclass
class Position:
    """How far a point has got: the frames sent, and the rows that hold them."""

    frames_sent: int = 0
    samples: int = 0
    bursts: int = 0
    frame_rows: int = 0
    intact: int = 0
    rate_hz: float = 0.0


class PointRecorder:
    """Sends frames through `runner` at its present setting, and stores each burst as the point `name`.

    It starts the point afresh, or goes on from `position`. `given_payload` is for labels that are the caller's.
    """

    def __init__(
        self,
        runner: Runner,
        writer: CaptureWriter,
        name: str,
        stream: Stream,
        position: Position | None = None,
        *,
        given_payload: bool = False,
    ) -> None:
        rig = runner.rig
        self._runner = runner
        self._writer = writer
        self._stream = stream
        self._layout = frame_layout(rig.bench.waveform)
        self._has_sent = False
        self.position = position = position or Position()
        if not position.frames_sent:
            samples = rows.burst_samples(rig.bench) * rig.rx_rate_hz / rig.bench.waveform.sample_rate_hz
            rate_hz, read_back = rig.rx_rate_hz, rig.read_back
            rows.begin_point(
                writer, name, rig.bench, stream, rate_hz=rate_hz, samples=int(samples), read_back=read_back
            )
            if given_payload:
                writer.append({}, given_payload=True)
        elif rig.rx_rate_hz != position.rate_hz:
            raise RunError(
                f"The radio now records at {rig.rx_rate_hz:.9g} Hz, and {name} was begun at {position.rate_hz:.9g} Hz. "
                "Set it as it was, or start another capture."
            )
        else:
            kept = {"rx_samples": position.samples, "bursts": position.bursts}
            changed = {
                "frames_sent": position.frames_sent,
                "status": RECORDING,
                "read_back_on_resume": as_json(rig.read_back),
            }
            writer.continue_point(name, kept, position.frame_rows, **changed)

    def send(self, count: int, labels: Array | None = None, progress: int | None = None) -> Burst:
        """Send the next `count` frames, and store every attempt as one step. Returns the last attempt.

        `labels` `(count, symbols, carriers)` replaces their payload. `writer.saved` becomes `progress` in time.
        """
        position, layout, first = self.position, self._layout, self.position.frames_sent
        payload = None if labels is None else layout.constellation.take(labels)
        attempts = self._runner.send(self._stream, np.arange(first, first + count), payload)
        burst, table = attempts[-1], []
        for attempt in attempts:
            table.append(_burst_row(position.samples, attempt))
            position.samples += len(attempt.reception.samples)
        sent = None if labels is None else labels[burst.frames.number - first]
        columns = rows.frame_rows(layout, self._stream, burst.frames, int(table[-1]["start"][0]), sent)
        samples = [attempt.reception.samples for attempt in attempts]
        columns["rx_samples"] = samples[0] if len(samples) == 1 else np.concatenate(samples)
        columns["bursts"] = np.concatenate(table)
        position.frames_sent += count
        position.intact += int(burst.frames.ok.sum())
        self._writer.append(columns, progress, frames_sent=position.frames_sent)
        self._has_sent = True
        return burst

    def finish(self) -> str | None:
        """Mark the point done, or dead. Returns why it is dead."""
        if not self._has_sent or (self.position.intact and not self._runner.is_dead):
            self._writer.append({}, status=DONE)
            return None
        problem = self._runner.why_lost()
        self._writer.append({}, status=DEAD, problem=problem)
        return problem


def _burst_row(start: int, burst: Burst) -> Array:
    return rows.burst_row(
        start,
        len(burst.reception.samples),
        utc_s=burst.utc_s,
        faults=",".join(burst.reception.faults),
        bias_current_a=burst.bias.current_a,
        bias_voltage_v=burst.bias.voltage_v,
        first_frame=burst.numbers[0],
        frames=len(burst.numbers),
        tx_clipped=burst.tx_clipped,
        rx_clipped=rows.clipped_samples(burst.reception.samples),
    )
