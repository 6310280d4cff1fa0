"""Making a bench safe after a run that could not do so itself."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from hwloop.bench.config import Bench
from hwloop.bench.connections import DRIVE_STOPS_WITHIN_S, Devices
from hwloop.bench.loading import BenchLike, load_bench, unchecked_table
from hwloop.bench.locks import Unlockable, guarding, holding
from hwloop.bench.outputs import read_outputs
from hwloop.bench.signals import interruptible, uninterrupted
from hwloop.errors import InputError, RunError
from hwloop.results import Result

_BIAS_GOES_WITHIN_S = 60.0


@dataclass(frozen=True)
class Output(Result):
    role: str
    driver: str | None
    """None if its table does not say which output is meant."""
    off: bool
    detail: str
    """The device's identity, or why it may still be on."""


@dataclass(frozen=True)
class Shutdown(Result):
    outputs: list[Output]
    bench: str = ""
    mistakes: list[str] = field(default_factory=list)
    """What is wrong with the bench file or an override, and was passed over."""

    def require_success(self) -> None:
        if left := [f"[{output.role}]" for output in self.outputs if not output.off]:
            raise RunError(f"The output of {' and '.join(left)} may still be on. Switch it off by hand.")


def switch_off(bench: BenchLike, overrides: Mapping[str, Any] | None = None) -> Shutdown:
    """Stop the drive, then ramp the bias down from wherever it is and switch it off. Each is tried whatever else fails.

    Only the keys that name an output have to be right, so no other mistake in the bench keeps it on.
    """
    try:
        table, origin, mistakes = unchecked_table(bench, overrides or {})
        found = read_outputs(table)
        if not (found.benches or found.unreadable or found.harmless):
            raise InputError(" ".join([*mistakes, f"The bench {origin} names no device."]))
    except Exception as error:
        error.add_note("Nothing was switched off.")
        raise
    whole = None
    try:
        whole = load_bench(bench, overrides)
    except Exception as error:
        mistakes = list(dict.fromkeys([*mistakes, str(error)]))
    outputs = [Output(role, None, False, problem) for role, problem in found.unreadable.items()]
    outputs += [Output(role, driver, True, "Its bursts end by themselves.") for role, driver in found.harmless.items()]
    with interruptible(), uninterrupted():
        outputs += [_switch_off_unless_in_use(role, device, whole) for role, device in found.benches.items()]
    return Shutdown(outputs, origin, mistakes)


def _switch_off_unless_in_use(role: str, bench: Bench, whole: Bench | None) -> Output:
    (config,) = bench.devices.values()
    with ExitStack() as locks:
        try:
            # With no way to tell whether a run is alive, off is the safe side.
            with suppress(Unlockable):
                locks.enter_context(holding([config]))
                locks.enter_context(guarding([config]))
        except RunError as error:
            return Output(role, config.driver, False, str(error))
        return switch_off_one(role, bench, whole)


def switch_off_one(role: str, bench: Bench, whole: Bench | None, commanded_a: float | None = None) -> Output:
    """Switch off the only device of `bench`, under a lock. A driver that hangs is left behind.

    The driver sees the `whole` bench if that loads. A bias is never set above `commanded_a` on the way.
    """
    ((kind, config),) = bench.devices.items()
    if config.by_hand:
        return Output(role, config.driver, False, "hwloop cannot switch off a supply that is set by hand.")
    allowed_s = _BIAS_GOES_WITHIN_S if kind == "bias" else DRIVE_STOPS_WITHIN_S
    outcomes = [Output(role, config.driver, False, f"Its driver had not finished after {allowed_s:g} s.")]

    def attempt() -> None:
        try:
            devices = Devices(bench)
            devices.context.bench = whole or bench
            devices.gate.commanded_a = commanded_a
            device = devices.connect(kind)
            devices.shut_down()
            if failure := devices.failures.get(kind):
                raise failure
            outcomes.append(Output(role, config.driver, True, device.identity))
        except Exception as error:
            outcomes.append(Output(role, config.driver, False, str(error)))

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(allowed_s)
    return outcomes[-1]
