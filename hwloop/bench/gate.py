"""The one gate that every value passes on its way to a device. It trusts the bench's limits, and no instrument."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hwloop.arrays import Array, peak_rail
from hwloop.bench.config import Bench
from hwloop.bench.guardian import Guardian
from hwloop.bench.safety import ceiling_a, check_limits, check_same_rig
from hwloop.errors import InputError, RunError


class Gate:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        """The setting in force."""
        self.guardian: Guardian | None = None
        self.commanded_a: float | None = None
        """The last current that passed."""
        self.ready = False
        """Whether the bias is known to be at its setting. The drive's limits rest on that."""
        self.tone_vpp = 0.0
        self.used: set[str] = set()
        """The roles that a value has passed to."""
        self.lock = threading.RLock()
        """Held by whichever thread is using the devices."""
        self.last_user = threading.current_thread()
        self._closed = ""

    def close(self, reason: str) -> None:
        """From now on the bias may only fall, and anything else raises `RunError(reason)`."""
        self._closed = self._closed or reason

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self.lock:
            self.last_user = threading.current_thread()
            self.require_open()
            yield

    def admit_setting(self, bench: Bench) -> None:
        check_limits(bench)
        check_same_rig(self.bench, bench)
        self.ready = False

    def starting_current(self, reported_a: float) -> float:
        """Where a ramp starts from, for a source that says that it is set to `reported_a`."""
        least_a = self.bench.bias.least_current_a if self.bench.bias is not None else 0.0
        highest_a = min(ceiling_a(self.bench), math.inf if self.commanded_a is None else self.commanded_a)
        return max(least_a, min(reported_a, highest_a)) if math.isfinite(reported_a) else least_a

    def admit_current(self, current_a: float) -> float:
        """A current may rise only towards the bench's setting, and only while the guardian is watching."""
        bias = self.bench.bias
        assert bias is not None
        if current_a != self.starting_current(current_a):
            self.require_open()
            if not bias.least_current_a <= current_a <= bias.current_a:
                raise RunError(f"A bias of {current_a:g} A is not sent: bias.current_a is {bias.current_a:g}.")
        self.commanded_a = current_a
        self.used.add("bias")
        if self.guardian is not None:
            self.guardian.note_current(current_a)
        return current_a

    def admit_samples(self, samples: Array) -> Array:
        """Complex64 for the radio, scaled so that 1 puts `drive.vpp` on the LED."""
        self._require_ready()
        samples = np.ascontiguousarray(samples, np.complex64)
        radio, drive = self.bench.radio, self.bench.drive
        headroom = 1 - self.tone_vpp / drive.vpp if drive is not None else 1
        if not (samples.size and peak_rail(samples) <= headroom):
            raise InputError(
                f"Samples to send must be finite, with I and Q from {-headroom:g} to {headroom:g}: the limits rest "
                "on that."
            )
        self.used.add("radio")
        if drive is not None and radio is not None and radio.full_scale_vpp is not None:
            samples = (samples.real * (drive.vpp / radio.full_scale_vpp)).astype(np.complex64)
        return samples

    def admit_tone(self, vpp: float) -> float:
        """It counts against the samples' headroom until `tone_vpp` is cleared."""
        self._require_ready()
        assert self.bench.drive is not None
        if not 0 < vpp <= self.bench.drive.vpp:
            raise InputError(f"A tone of {vpp:g} Vpp must be above 0 and at most drive.vpp, {self.bench.drive.vpp:g}.")
        self.tone_vpp = vpp
        self.used.add("ac")
        return vpp

    def _require_ready(self) -> None:
        """A setting that failed half-way can leave a new drive on an old bias, which no limit was checked for."""
        if not self.ready:
            raise RunError(
                "The bench's last setting was not applied in full, or its bias has left it, so nothing is sent. "
                "Apply one first."
            )

    def require_open(self) -> None:
        if not self._closed and self.guardian is not None:
            self.close(self.guardian.ask_problem())
        if self._closed:
            raise RunError(self._closed)
