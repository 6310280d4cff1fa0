"""Recording one point, a burst at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.session import Attempt, Rig
from hwloop.capture.schema import DEAD, DONE, RECORDING
from hwloop.capture.writer import CaptureWriter, as_json
from hwloop.errors import RunError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.pairs.placement import Phase
from hwloop.run import rows
from hwloop.run.burst import Burst
from hwloop.run.pair_rows import begin_pairs, pair_rows
from hwloop.run.plan import Step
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
    phase: float | None = None
    """The carrier phase that its pairs are kept at."""


class Recorder(ABC):
    """Sends through `runner` at its present setting, and stores each burst as the point `name`.

    It starts the point afresh, or goes on from `position`.
    """

    def __init__(
        self, runner: Runner, writer: CaptureWriter, name: str, stream: Stream, position: Position | None = None
    ) -> None:
        rig = runner.rig
        self._runner = runner
        self._writer = writer
        self._stream = stream
        self._has_sent = False
        self.position = position = position or Position()
        if not position.frames_sent:
            self._begin(name, rig)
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

    @abstractmethod
    def _begin(self, name: str, rig: Rig) -> None:
        """Make the point's empty datasets."""

    @abstractmethod
    def send(self, count: int, *, progress: int | None = None) -> object:
        """Send the next `count` as one burst, and store every attempt as one step.

        `writer.saved` becomes `progress` in time.
        """

    def _count_burst(self, attempts: Sequence[Burst | Attempt], count: int, clipped: int) -> dict[str, Array]:
        """Move the position past those attempts. Returns their samples and their rows of `bursts`."""
        position = self.position
        table = []
        for attempt in attempts:
            table.append(_burst_row(position, attempt, count, clipped))
            position.samples += len(attempt.reception.samples)
        position.frames_sent += count
        self._has_sent = True
        samples = [attempt.reception.samples for attempt in attempts]
        return {
            "rx_samples": samples[0] if len(samples) == 1 else np.concatenate(samples),
            "bursts": np.concatenate(table),
        }

    def finish(self) -> str | None:
        """Mark the point done, or dead. Returns why it is dead."""
        if not self._has_sent or (self.position.intact and not self._runner.is_dead):
            self._writer.append({}, status=DONE)
            return None
        problem = self._runner.why_lost()
        self._writer.append({}, status=DEAD, problem=problem)
        return problem


class PointRecorder(Recorder):
    """Records hwloop's frames. `given_payload` is for labels that are the caller's."""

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
        self._layout = frame_layout(runner.bench.waveform)
        self._given_payload = given_payload
        super().__init__(runner, writer, name, stream, position)

    def _begin(self, name: str, rig: Rig) -> None:
        rate_hz = rig.rx_rate_hz
        samples = int(rows.burst_samples(rig.bench) * rate_hz / rig.bench.waveform.sample_rate_hz)
        rows.begin_point(
            self._writer, name, rig.bench, self._stream, rate_hz=rate_hz, samples=samples, read_back=rig.read_back
        )
        if self._given_payload:
            self._writer.append({}, given_payload=True)

    def send(self, count: int, labels: Array | None = None, progress: int | None = None) -> Burst:
        """Returns the last attempt. `labels` `(count, symbols, carriers)` replaces the frames' payload."""
        first = self.position.frames_sent
        payload = None if labels is None else self._layout.constellation.take(labels)
        attempts = self._runner.send(self._stream, np.arange(first, first + count), payload)
        burst = attempts[-1]
        columns = self._count_burst(attempts, count, burst.tx_clipped)
        sent = None if labels is None else labels[burst.frames.number - first]
        columns |= rows.frame_rows(self._layout, self._stream, burst.frames, int(columns["bursts"]["start"][-1]), sent)
        self.position.intact += int(burst.frames.ok.sum())
        self._writer.append(columns, progress, frames_sent=self.position.frames_sent)
        return burst


class PairRecorder(Recorder):
    """Records repeats of the user's own samples."""

    def __init__(self, runner: Runner, writer: CaptureWriter, step: Step, position: Position | None = None) -> None:
        assert step.marked is not None
        self._step = step
        self._marked = step.marked
        self._phase = Phase(step.marked.is_real, position.phase if position else None)
        super().__init__(runner, writer, step.name, step.stream, position)

    def _begin(self, name: str, rig: Rig) -> None:
        sent_rate_hz = rig.bench.waveform.sample_rate_hz
        begin_pairs(
            self._writer,
            name,
            len(self._marked.sent),
            settings=rig.bench.to_toml(),
            rate_hz=rig.rx_rate_hz,
            sent_rate_hz=sent_rate_hz,
            is_real=self._marked.is_real,
            samples=int(self._step.samples * rig.rx_rate_hz / sent_rate_hz),
            read_back=rig.read_back,
        )

    def send(self, count: int, *, progress: int | None = None) -> None:
        first = self.position.frames_sent
        reply = self._runner.send_marked(self._marked, self._stream, np.arange(first, first + count), self._phase)
        columns = self._count_burst(reply.attempts, count, reply.tx_clipped)
        offset = int(columns["bursts"]["start"][-1])
        columns |= pair_rows(reply.repeats, len(self._marked.sent), self._runner.rig.rx_rate_hz, first, offset)
        self.position.intact += len(reply.repeats)
        phase = {"phase_rad": self._phase.radians} if reply.repeats else {}
        self._writer.append(columns, progress, frames_sent=self.position.frames_sent, **phase)


def _burst_row(position: Position, attempt: Burst | Attempt, count: int, clipped: int) -> Array:
    return rows.burst_row(
        position.samples,
        len(attempt.reception.samples),
        utc_s=attempt.utc_s,
        faults=",".join(attempt.reception.faults),
        bias_current_a=attempt.bias.current_a,
        bias_voltage_v=attempt.bias.voltage_v,
        first_frame=position.frames_sent,
        frames=count,
        tx_clipped=clipped,
        rx_clipped=rows.clipped_samples(attempt.reception.samples),
    )
