"""Connecting to a bench's devices, and leaving every output off however the run ends."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import cast

from hwloop.bench.abandonment import closing_if_abandoned
from hwloop.bench.bias import BiasControl
from hwloop.bench.config import Bench
from hwloop.bench.devices import AcSource, BiasSource, Clock, Context, Device
from hwloop.bench.gate import Gate
from hwloop.bench.guardian import Guardian
from hwloop.bench.locks import holding
from hwloop.bench.registry import device_class
from hwloop.bench.signals import interruptible, never_suspended, uninterrupted
from hwloop.errors import RunError

_OPENING_ORDER: tuple[str, ...] = ("bias", "ac", "radio")


class Devices:
    """The connections to a bench's devices, made one by one and given up together."""

    def __init__(self, bench: Bench) -> None:
        self.configs = {role: bench.devices[role] for role in _OPENING_ORDER if role in bench.devices}
        self._classes = {role: device_class(role, config.driver) for role, config in self.configs.items()}
        self.context = Context(bench, Clock(all(kind.simulated for kind in self._classes.values())))
        self.gate = Gate(bench)
        self.open: dict[str, Device] = {}
        self.bias: BiasControl | None = None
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

    def shut_down(self) -> dict[str, Exception]:
        """The drive first, then the bias. Returns, by role, why an output may still be on."""
        self.gate.close("The bench has been closed, and its outputs switched off. Open it again.")
        with self.gate.lock:
            if self.gate.guardian is not None:
                self.gate.guardian.await_takeover()
            return self._connect_untried() | self._switch_off()

    def _connect_untried(self) -> dict[str, Exception]:
        """Set-up may have ended before it reached a device that an earlier run left on."""
        failures = {}
        for role in self.lasting:
            try:
                if role not in self._tried:
                    self.connect(role)
            except Exception as error:
                failures[role] = error
        return failures

    def _switch_off(self) -> dict[str, Exception]:
        failures: dict[str, Exception] = {}
        # A radio that is silent between bursts can wait: releasing a USRP that has died takes UHD many seconds.
        for role in ("radio", "ac", "bias") if "radio" in self.lasting else ("ac", "bias", "radio"):
            if (device := self.open.pop(role, None)) is None:
                continue
            steps: list[Callable[[], None]] = [device.close]
            if role == "ac":
                steps.insert(0, cast("AcSource", device).stop)
            elif role == "bias" and self.bias is not None:
                steps.insert(0, self.bias.switch_off)
            for step in steps:
                try:
                    step()
                except Exception as error:
                    failures.setdefault(role, error)
        return failures


@contextmanager
def guarded_devices(bench: Bench) -> Iterator[Devices]:
    """Lock the bench's devices, for the block to connect. However it ends, every output is switched off."""
    devices = Devices(bench)
    failures: dict[str, Exception] = {}
    held = ExitStack()

    def shut_down() -> None:
        with uninterrupted(), devices.gate.lock:
            failures.update(devices.shut_down())
            if devices.gate.guardian is not None:
                devices.gate.guardian.dismiss()
            held.close()

    with interruptible(), held, ExitStack() as watching:
        held.enter_context(holding(devices.configs.values()))
        try:
            try:
                if devices.at_risk:
                    watching.enter_context(never_suspended())
                    devices.gate.guardian = Guardian(bench, devices.at_risk)
                    watching.enter_context(closing_if_abandoned(devices.gate, shut_down))
                yield devices
            finally:
                try:
                    shut_down()
                finally:
                    # A run's one interrupt may land just before the shield is up.
                    shut_down()
        except BaseException as error:
            if failures:
                error.add_note(_still_on(failures))
            raise
    if failures:
        raise RunError(_still_on(failures))


def _still_on(failures: Mapping[str, Exception]) -> str:
    causes = " ".join(f"The [{role}] output may still be on: {error}" for role, error in failures.items())
    return f"{causes} Switch it off by hand, or run `hwloop off` once it answers."
