"""Connecting to a bench's devices, and leaving every output off however the run ends."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import cast

from hwloop.bench.abandonment import closing_if_abandoned
from hwloop.bench.bias import BiasControl
from hwloop.bench.config import Bench
from hwloop.bench.devices import AcSource, BiasSource, Clock, Context, Device
from hwloop.bench.gate import Gate
from hwloop.bench.guardian import RETRYING_S, Guardian
from hwloop.bench.locks import holding
from hwloop.bench.registry import device_class
from hwloop.bench.signals import interruptible, never_suspended, uninterrupted
from hwloop.errors import RunError

log = logging.getLogger("hwloop")

DRIVE_STOPS_WITHIN_S = 10.0
"""The bias waits no longer for a drive whose driver hangs."""
_OPENING_ORDER: tuple[str, ...] = ("bias", "ac", "radio")


class Devices:
    """The connections to a bench's devices, made one by one and given up together."""

    def __init__(self, bench: Bench) -> None:
        self.configs = {role: bench.devices[role] for role in _OPENING_ORDER if role in bench.devices}
        self._classes = {role: device_class(role, config.driver) for role, config in self.configs.items()}
        self.gate = Gate(bench)
        clock = Clock(all(kind.simulated for kind in self._classes.values()))
        self.context = Context(bench, clock, require_open=self.gate.require_open)
        self.open: dict[str, Device] = {}
        self.bias: BiasControl | None = None
        self.failures: dict[str, Exception] = {}
        """After `shut_down`: by role, why an output may still be on."""
        self._tried: set[str] = set()

    @property
    def lasting(self) -> list[str]:
        """The roles whose outputs an earlier run may have left on."""
        return [role for role, config in self.configs.items() if config.keeps_sending]

    @property
    def at_risk(self) -> list[str]:
        """The roles whose outputs would really stay on if this process died, and that a program can switch off."""
        return [role for role in self.lasting if not (self._classes[role].simulated or self.configs[role].by_hand)]

    def connect(self, role: str) -> Device:
        # An interrupt must not leave a device that may be on half connected, where nothing would switch it off.
        with uninterrupted() if role in self.lasting else nullcontext():
            self._tried.add(role)
            device = self.open[role] = self._classes[role](self.configs[role], self.context)
            if role == "bias":
                self.bias = BiasControl(cast("BiasSource", device), self.context, self.gate)
        return device

    def connect_all(self) -> None:
        for role in self.configs:
            self.connect(role)

    def shut_down(self) -> None:
        """The drive first, then the bias. If it is cut short, calling it again finishes it."""
        self.gate.close("The bench has been closed, and its outputs switched off. Open it again.")
        with self.gate.lock:
            if (guardian := self.gate.guardian) is not None:
                guardian.await_takeover()
            self._connect_untried()
            # A radio that is silent between bursts can wait: releasing a USRP that has died takes UHD many seconds.
            self._stop_drives(("radio", "ac") if "radio" in self.lasting else ("ac",))
            self._switch_off("bias")
            self._switch_off("radio")
            if guardian is not None and not self.left_on:
                guardian.dismiss()

    @property
    def left_on(self) -> list[str]:
        """The roles that this run has switched on, and has not seen go off."""
        return [role for role in self.at_risk if role in self.gate.used and role in {*self.open, *self.failures}]

    def _connect_untried(self) -> None:
        """Set-up may have ended before it reached a device that an earlier run left on."""
        for role in self.lasting:
            try:
                if role not in self._tried:
                    self.connect(role)
            except Exception as error:
                self.failures[role] = error

    def _stop_drives(self, roles: tuple[str, ...]) -> None:
        """In this thread, which a driver may depend on. If that takes too long, another takes the bias away."""

        def go_on() -> None:
            self._switch_off("bias")
            log.warning("The drive has not stopped, and may still be on. The bias has not waited for it.")

        deadline = threading.Timer(DRIVE_STOPS_WITHIN_S, go_on)
        if "bias" in self.open and self.open.keys() & roles:
            deadline.start()
        try:
            for role in roles:
                self._switch_off(role)
        finally:
            deadline.cancel()
            if deadline.is_alive():
                deadline.join()

    def _switch_off(self, role: str) -> None:
        if (device := self.open.get(role)) is None:
            return
        steps: list[Callable[[], None]] = [device.close]
        if role == "ac":
            steps.insert(0, cast("AcSource", device).stop)
        elif role == "bias" and self.bias is not None:
            steps.insert(0, self.bias.switch_off)
        before_a = self.gate.commanded_a
        for step in steps:
            try:
                step()
            except Exception as error:
                self.failures.setdefault(role, error)
        if role in self.failures and before_a is not None and self.gate.guardian is not None:
            self.gate.guardian.note_current(before_a)  # The ramp may not have been heard.
        del self.open[role]


@contextmanager
def guarded_devices(bench: Bench) -> Iterator[Devices]:
    """Lock the bench's devices, for the block to connect. However it ends, every output is switched off."""
    devices = Devices(bench)
    held = ExitStack()

    def shut_down() -> None:
        with uninterrupted():
            devices.shut_down()
            with devices.gate.lock:
                held.close()

    with interruptible(), held, ExitStack() as watching:
        held.enter_context(holding(devices.configs.values()))
        try:
            try:
                if devices.at_risk:
                    watching.enter_context(never_suspended())
                    guardian = devices.gate.guardian = Guardian(bench, devices.at_risk)
                    held.callback(lambda: guardian.hand_over(devices.left_on))
                    watching.enter_context(closing_if_abandoned(devices.gate, shut_down))
                yield devices
            finally:
                try:
                    shut_down()
                finally:
                    # An interrupt may land just before the shield is up, and a script's own handler may raise.
                    shut_down()
        except BaseException as error:
            if devices.failures:
                error.add_note(_still_on(devices))
            raise
    if devices.failures:
        raise RunError(_still_on(devices))


def _still_on(devices: Devices) -> str:
    causes = " ".join(f"The [{role}] output may still be on: {error}" for role, error in devices.failures.items())
    retrying = f" hwloop keeps trying in the background for {RETRYING_S:g} s." if devices.left_on else ""
    return f"{causes} Switch it off by hand, or run `hwloop off` once it answers.{retrying}"
