"""The one runner. Whatever sends through a bench gets its warm-up, its settling and its rule for a dead link here."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from hwloop.arrays import Array
from hwloop.bench.config import Bench
from hwloop.bench.devices import BurstKey
from hwloop.bench.sending import why_faulty
from hwloop.bench.session import Reply, Rig, is_simulated, open_bench
from hwloop.phy.identity import Stream
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.placement import Phase
from hwloop.run.burst import Burst, frames_per_burst, send_frames
from hwloop.run.diagnose import diagnose

log = logging.getLogger("hwloop")

_COMPARING_WARM_UP_S = 10.0
_DEAD_AFTER_BURSTS = 3
_DEAD_AFTER_FRAMES = 50


def warm_up_s(bench: Bench, comparing: bool) -> float:
    """An LED's output sags as it heats, which a run that is `comparing` settings would show as an effect of them."""
    if bench.bias is None:
        return 0.0
    if bench.run.warm_up_s is not None:
        return bench.run.warm_up_s
    return _COMPARING_WARM_UP_S if comparing else 0.0


def settle_s(bench: Bench) -> float:
    return bench.run.settle_s if bench.bias is not None else 0.0


class Runner:
    """Sends bursts through an open bench, and keeps count of what is lost at its present setting."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._lost_bursts = self._lost_frames = 0
        self._explain_last: Callable[[], str] | None = None

    @property
    def bench(self) -> Bench:
        return self.rig.bench

    @property
    def frames_per_burst(self) -> int:
        return frames_per_burst(self.bench, self.rig.radio.max_samples)

    def warm_up(self, comparing: bool) -> None:
        seconds = warm_up_s(self.bench, comparing)
        if seconds and not is_simulated(self.bench):
            log.info(f"Waiting {seconds:g} s for the LED to warm up.")
        self._wait(seconds)

    def move_to(self, bench: Bench) -> None:
        """Go to another point, and let the LED settle there."""
        self.rig.apply(bench)
        self._wait(settle_s(bench))
        self._lost_bursts = self._lost_frames = 0

    def _wait(self, seconds: float) -> None:
        """The LED is on, so its supply is watched all the while."""
        for elapsed in range(math.ceil(seconds)):
            self.rig.clock.sleep(min(1, seconds - elapsed))
            self.rig.measure_bias()

    def send(self, stream: Stream, numbers: Array, payload: Array | None = None) -> list[Burst]:
        """Every attempt at one burst of those frames. The last is the one that counts."""
        attempts = list(send_frames(self.rig, stream, numbers, payload))
        self._explain_last = partial(self._why_frames_lost, stream, attempts[-1])
        self.count(len(numbers), int(attempts[-1].frames.ok.sum()))
        return attempts

    def send_marked(self, marked: Marked, stream: Stream, numbers: Array, phase: Phase) -> Reply:
        """One burst of those repeats of the user's own samples."""
        reply = self.rig.send_marked(marked, len(numbers), BurstKey(stream.seed, stream.point, int(numbers[0])), phase)
        self._explain_last = partial(self.rig.why_not_back, marked, reply)
        self.count(len(numbers), len(reply.repeats))
        return reply

    def count(self, sent: int, intact: int) -> None:
        """Note what became of one burst."""
        self._lost_bursts = 0 if intact else self._lost_bursts + 1
        self._lost_frames = 0 if intact else self._lost_frames + sent

    @property
    def is_dead(self) -> bool:
        """Whether so much in a row was lost that sending more is a waste."""
        return self._lost_bursts >= _DEAD_AFTER_BURSTS and self._lost_frames >= _DEAD_AFTER_FRAMES

    def why_lost(self) -> str:
        """What the last burst shows of the cause, and the remedy."""
        assert self._explain_last is not None
        return self._explain_last()

    def _why_frames_lost(self, stream: Stream, burst: Burst) -> str:
        if burst.reception.faults:
            return why_faulty(self.bench, burst.reception)
        return diagnose(burst.reception.samples, self.rig.rx_rate_hz, self.bench.waveform, stream, burst.evidence)


@contextmanager
def running(bench: Bench) -> Iterator[Runner]:
    """A runner on `bench`, which is open for as long as the block lasts."""
    with open_bench(bench) as rig:
        yield Runner(rig)
