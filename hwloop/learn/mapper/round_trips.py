"""Round trips through a bench with a constellation that keeps changing, and what they show of it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from hwloop.arrays import Array, power
from hwloop.bench.config import Bench
from hwloop.bench.loading import load_bench, sending
from hwloop.bench.session import Rig
from hwloop.capture.batches import FrameBatch
from hwloop.errors import RunError
from hwloop.learn.mapper.demapper import Demapper, mean_sdnr_db
from hwloop.learn.receivers.demapping import DemapperReceiver
from hwloop.phy.constellation import to_bits
from hwloop.phy.identity import MAX_FRAMES, Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.llrs import bit_information
from hwloop.phy.varying_image import fit_rows
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import Equaliser, fit_frames
from hwloop.run.burst import Burst
from hwloop.run.runner import Runner
from hwloop.scoring.intervals import variance_of_total
from hwloop.scoring.receivers import fitted_to_pilots

_TRAINING_POINT = 2**31
"""A sweep point that no capture has, so a capture with the same seed has other payloads."""
_ERROR_RUNS = 32
_STALE_POWER = 0.03**2
"""Sync follows phase noise on its own decisions, so it is told of a constellation that has moved this far."""


@dataclass
class Usage:
    """What training has asked of the link."""

    channel_uses: int = 0
    """Payload symbols sent, on all carriers."""
    round_trips: int = 0
    frames_sent: int = 0
    frames_lost: int = 0


@dataclass(frozen=True)
class Check:
    """A constellation and a demapper, measured on frames through the bench. NaN if none came back."""

    bmi: float = np.nan
    margin: float = np.nan
    """Half the 95% interval of `bmi`."""
    ber: float = np.nan
    sdnr_db: float = np.nan

    @property
    def interval(self) -> tuple[float, float]:
        return self.bmi - self.margin, self.bmi + self.margin

    def is_worse_than(self, other: "Check") -> bool:
        """By more than chance."""
        return bool(other.bmi - self.bmi > np.hypot(self.margin, other.margin))


@dataclass(frozen=True)
class Trip:
    """One burst of `points`. The first axis of the other arrays is the frame."""

    points: Array
    burst: Burst
    payload: Array
    kept: Array
    """The places in the burst of the frames that came back whole. The arrays below hold only those."""
    labels: Array
    batch: FrameBatch

    @property
    def outputs(self) -> Array:
        return self.batch.rx_symbols

    def equaliser(self, bare: bool = False) -> Equaliser:
        return fit_frames(self.batch.layout.waveform, *self.batch.fresh_pilots, bare)

    def check(self, demapper: Demapper | None = None) -> Check:
        """With no `demapper`, the widely linear receiver."""
        batch = self.batch.sending(self.points)
        waveform = batch.layout.waveform
        bits = waveform.bits_per_symbol
        receiver = fitted_to_pilots if demapper is None else DemapperReceiver(demapper)
        llrs = receiver(batch).llrs.reshape(-1, bits)
        sent = to_bits(self.labels.ravel(), bits)
        # Clipping and phase noise strike neighbours together, and a poor fit to its pilots strikes a whole frame.
        by_run = _lost_bits(llrs, sent, min(_ERROR_RUNS, len(sent)))
        by_frame = _lost_bits(llrs, sent, len(self.labels))
        variance = max(variance_of_total(by_run), variance_of_total(by_frame))
        return Check(
            bmi=bits - float(by_frame.sum()) / len(sent),
            margin=float(ndtri(0.975) * variance**0.5 / len(sent)),
            ber=float(np.mean((llrs > 0) != sent)),
            sdnr_db=mean_sdnr_db(fit_rows(waveform, batch.rx_symbols, *batch.fresh_pilots, batch.measured)[0]),
        )


def _lost_bits(llrs: Array, sent: Array, runs: int) -> Array:
    """The information that is missing from each of that many runs of symbols."""
    pieces = zip(np.array_split(llrs, runs), np.array_split(sent, runs), strict=True)
    return np.array([true.size - bit_information(soft, true) for soft, true in pieces])


class Courier:
    """Sends frames through `rig`, and counts them in `usage`."""

    def __init__(self, rig: Rig, bench: Bench, usage: Usage) -> None:
        assert bench.run.seed is not None
        self.rig, self.bench, self.usage = rig, bench, usage
        self.stream = Stream(bench.run.seed, _TRAINING_POINT)
        self._runner = Runner(rig)
        self._announced = [bench]

    @property
    def waveform(self) -> Waveform:
        return self.bench.waveform

    def frames_for(self, symbols: int) -> int:
        """Frames that hold about that many payload symbols, or as many as a burst takes."""
        wanted = -(-symbols // (self.waveform.symbols * self.waveform.carriers))
        return min(wanted, self._runner.frames_per_burst)

    def send(self, points: Array, frames: int, esn0_db: float | None = None, offsets: Array | None = None) -> Trip:
        """One burst, and another in its place while all of it is lost.

        `offsets` `(frames, symbols, carriers)` is added to the payload. `esn0_db` sets a simulated link's noise.
        """
        self._announce(points, esn0_db)
        layout, usage = frame_layout(self.rig.bench.waveform), self.usage
        while not self._runner.is_dead:
            numbers = (usage.frames_sent + np.arange(frames)) % MAX_FRAMES
            labels = layout.labels(self.stream, numbers)
            payload = points.take(labels) + (0 if offsets is None else offsets)
            attempts = self._runner.send(self.stream, numbers, payload)
            burst = attempts[-1]
            whole = burst.frames[burst.frames.ok]
            usage.round_trips += len(attempts)
            usage.channel_uses += len(attempts) * labels.size
            usage.frames_sent += frames
            usage.frames_lost += frames - len(whole.number)
            if len(whole.number):
                kept = (whole.number - numbers[0]) % MAX_FRAMES
                return Trip(points, burst, payload, kept, labels[kept], FrameBatch.of(layout, self.stream, whole))
        raise RunError(f"No frame came back whole from several bursts in a row. {self._runner.why_lost()}")

    def _announce(self, points: Array, esn0_db: float | None) -> None:
        """Tell the rig what is sent. Training alternates between two tables, and a new layout takes time."""
        near = [each for each in self._announced if power(each.waveform.constellation - points).mean() < _STALE_POWER]
        bench = near[0] if near else load_bench(self.bench, sending(points))
        self._announced = [bench, *(other for other in self._announced if other is not bench)][:2]
        if esn0_db is not None:
            bench = load_bench(bench, {"channel.ebn0_db": esn0_db - self.waveform.esn0_db(0.0)})
        if bench is not self.rig.bench:
            self.rig.apply(bench)
