"""An open bench: bringing it to a setting, and sending through it."""

import math
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any, NamedTuple, cast

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.config import Bench
from hwloop.bench.connections import Devices, guarded_devices
from hwloop.bench.devices import AcSource, BiasReading, BurstKey, ReadBack, Reception, Transceiver
from hwloop.bench.loading import BenchLike, load_bench
from hwloop.bench.registry import device_class
from hwloop.bench.safety import check_limits
from hwloop.bench.sending import bench_for, repeats_per_burst, takes_real_samples, why_faulty, why_not_back
from hwloop.channel.link import Link
from hwloop.errors import InputError, RunError
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.placement import Phase, Repeat
from hwloop.phy.pairs.sent import Sent
from hwloop.phy.transmit import transmit

_RATE_TOLERANCE = 1e-6


class Attempt(NamedTuple):
    utc_s: float
    reception: Reception
    bias: BiasReading
    is_last: bool


class Reply(NamedTuple):
    """Every attempt at one burst of the user's own samples, and the repeats that the last one brought back."""

    attempts: list[Attempt]
    repeats: list[Repeat]
    tx_clipped: int


class Rig:
    """An open bench. Callers cannot tell its real devices from its simulated ones."""

    def __init__(self, devices: Devices) -> None:
        self._context = devices.context
        self._gate = devices.gate
        self._devices = dict(devices.open)
        self.radio = cast("Transceiver", self._devices["radio"])
        self.bias = devices.bias
        self.ac = cast("AcSource | None", self._devices.get("ac"))
        self.clock = self._context.clock
        self.read_back: dict[str, ReadBack] = {}
        """By role: each device's identity, and the settings that it reports."""
        self._sendings = count()
        self._phase = Phase(takes_real_samples(self.bench))

    @property
    def bench(self) -> Bench:
        return self._context.bench

    @property
    def link(self) -> Link | None:
        """The simulated link at its present bias. Hardware has none."""
        return self.radio.link

    @property
    def rx_rate_hz(self) -> float:
        return float(self.read_back["radio"]["rx_rate_hz"])

    def apply(self, bench: Bench) -> None:
        """Bring the devices to another setting of the same bench. Nothing drives the LED while its bias moves."""
        with self._gate.in_use():
            self._gate.admit_setting(bench)
            identities = {role: {"identity": device.identity} for role, device in self._devices.items()}
            if self.ac is not None:
                self.ac.stop()
                self._gate.tone_vpp = 0.0
            self._context.bench = self._gate.bench = bench
            self._phase = Phase(takes_real_samples(bench))
            self.read_back = identities
            self.read_back["radio"] |= self.radio.configure(bench)
            self._check_radio()
            if self.bias is not None:
                self.read_back["bias"] |= self.bias.apply()
            self._gate.ready = True

    def _check_radio(self) -> None:
        """A radio rounds its rate and its gain without an error."""
        bench = self.bench
        asked, given = bench.waveform.sample_rate_hz, self.read_back["radio"]["tx_rate_hz"]
        if abs(given / asked - 1) > _RATE_TOLERANCE:
            raise InputError(
                f"waveform.bandwidth_hz = {bench.waveform.bandwidth_hz:g} at waveform.oversampling = "
                f"{bench.waveform.oversampling} needs {asked:.9g} samples/s, but the radio gives {given:.9g}. "
                f"Use a bandwidth of {given / bench.waveform.oversampling:.9g}, or another oversampling."
            )
        most_db, gain_db = bench.limits.max_tx_gain_db, self.read_back["radio"].get("tx_gain_db")
        if most_db is not None and isinstance(gain_db, int | float) and gain_db > most_db + 1e-6:
            raise InputError(
                f"The radio rounded radio.tx_gain_db to {gain_db:g}, which is above limits.max_tx_gain_db, "
                f"{most_db:g}. Ask for less."
            )

    def exchange(self, samples: Array, key: BurstKey) -> tuple[Reception, BiasReading]:
        """Play `samples`, `(count,)` with I and Q within 1, while recording; then `measure_bias`."""
        with self._gate.in_use():
            return self.radio.exchange(self._gate.admit_samples(samples), key), self.measure_bias()

    def attempts(self, samples: Array, key: BurstKey) -> Iterator[Attempt]:
        """Send any samples, again after a fault up to `run.retries` times."""
        retries = self.bench.run.retries
        for attempt in range(retries + 1):
            started = time.time()
            reception, bias = self.exchange(samples, key._replace(attempt=attempt))
            is_last = not reception.faults or attempt == retries
            yield Attempt(started, reception, bias, is_last)
            if is_last:
                return

    def send(self, samples: Any, rate_hz: float | None = None, *, normalise: bool = False) -> Array:
        """Play a vector of samples as given, where 1 is full scale, and return what came back, sample for sample.

        Delay, clock and carrier offsets are removed; gain and distortion are not. The reply is complex64, or float32
        on a link that carries a real signal. `rate_hz` brings the bench to that sample rate, where it then stays.
        """
        sent = Sent.of(samples, rate_hz)
        bench = bench_for(self.bench, sent)
        sent = sent.for_sending(normalise=normalise)
        if bench is not self.bench:
            self.apply(bench)
        marked = Marked(sent.samples, is_real=takes_real_samples(bench))
        repeats_per_burst(bench, marked, self.radio.max_samples)
        key = BurstKey(secrets.randbits(32) if bench.run.seed is None else bench.run.seed, 0, next(self._sendings))
        # Other samples meet another phase, but a link's polarity is its own.
        reply = self.send_marked(marked, 1, key, self._phase if marked.is_real else Phase(is_real=False))
        if not reply.repeats:
            raise RunError(self.why_not_back(marked, reply))
        received = reply.repeats[0].received
        return np.ascontiguousarray(received.real) if marked.is_real else received

    def send_marked(self, marked: Marked, repeats: int, key: BurstKey, phase: Phase) -> Reply:
        """One burst of that many repeats. After a fault on every try, none comes back."""
        burst = transmit(marked.burst(repeats))
        self._context.any_band = True
        try:
            attempts = list(self.attempts(np.pad(burst.samples, self.bench.padding), key))
        finally:
            self._context.any_band = False
        reception = attempts[-1].reception
        found = [] if reception.faults else marked.find(reception.samples, repeats, self._rate_ratio, phase)
        return Reply(attempts, found, burst.clipped)

    def why_not_back(self, marked: Marked, reply: Reply) -> str:
        reception = reply.attempts[-1].reception
        if reception.faults:
            return why_faulty(self.bench, reception)
        return why_not_back(marked, reception.samples, self._rate_ratio)

    @property
    def _rate_ratio(self) -> float:
        return self.rx_rate_hz / self.bench.waveform.sample_rate_hz

    def measure_bias(self) -> BiasReading:
        """Raises `RunError` if the source is in compliance, or its current has left the setting."""
        with self._gate.in_use():
            try:
                return BiasReading(math.nan, math.nan) if self.bias is None else self.bias.measure()
            except RunError:
                self._gate.ready = False
                raise

    @contextmanager
    def tone(self, frequency_hz: float, vpp: float) -> Iterator[ReadBack]:
        """A sine from the AC source, for as long as the block lasts. It and any samples share `drive.vpp`."""
        if self.ac is None or self.bench.drive is None:
            raise InputError(f"The bench {self.bench.origin} has no [ac] table, so it cannot play a tone.")
        with ExitStack() as playing:
            with self._gate.in_use():
                vpp = self._gate.admit_tone(vpp)
                playing.callback(self._stop_tone, self.ac)
                read_back = self.ac.play_tone(frequency_hz, vpp)
            yield read_back

    def _stop_tone(self, source: AcSource) -> None:
        with self._gate.lock:
            source.stop()
            self._gate.tone_vpp = 0.0


def is_simulated(bench: Bench) -> bool:
    """Whether the samples would come from a model."""
    return bench.radio is not None and device_class("radio", bench.radio.driver).simulated


def require_radio(bench: Bench) -> None:
    if bench.radio is None:
        raise InputError(
            f"The bench {bench.origin} has no [radio] table, so it serves only `hwloop generate` and `hwloop import`. "
            'To simulate it, add [radio] with driver = "sim".'
        )


@contextmanager
def open_bench(bench: BenchLike) -> Iterator[Rig]:
    """Connect the devices and apply `bench`. However the block ends, the drive stops and then the bias ramps off."""
    bench = load_bench(bench)
    require_radio(bench)
    check_limits(bench)
    with guarded_devices(bench) as devices:
        devices.connect_all()
        rig = Rig(devices)
        rig.apply(bench)
        yield rig
