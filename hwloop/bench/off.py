"""Making a bench safe after a run that could not do so itself."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hwloop.bench.connections import guarded_devices
from hwloop.bench.loading import BenchLike, load_devices
from hwloop.bench.signals import uninterrupted
from hwloop.errors import RunError
from hwloop.results import Result


@dataclass(frozen=True)
class Output(Result):
    role: str
    driver: str | None
    """None if its table is wrong."""
    off: bool
    detail: str
    """The device's identity, or why it may still be on."""


@dataclass(frozen=True)
class Shutdown(Result):
    outputs: list[Output]

    def require_success(self) -> None:
        if left := [f"[{output.role}]" for output in self.outputs if not output.off]:
            raise RunError(f"The output of {' and '.join(left)} may still be on. Switch it off by hand.")


def switch_off(bench: BenchLike, overrides: Mapping[str, Any] | None = None) -> Shutdown:
    """Stop the drive, then ramp the bias down from wherever it is and switch it off. No device waits on another.

    Only the device tables are read, each by itself, so a mistake elsewhere in the bench keeps no output on.
    """
    chosen, unreadable = load_devices(bench, overrides)
    logging.getLogger("hwloop").info(f"Bench: {chosen.origin}")
    with guarded_devices(chosen) as devices, uninterrupted():
        identities, failures = {}, {}
        for role in devices.lasting:
            try:
                identities[role] = devices.connect(role).identity
            except Exception as error:
                failures[role] = error
        failures |= devices.shut_down()
    outputs = [Output(role, None, False, problem) for role, problem in unreadable.items()]
    for role, config in reversed(devices.configs.items()):
        if role in failures:
            outputs.append(Output(role, config.driver, False, str(failures[role])))
        elif config.by_hand:
            outputs.append(Output(role, config.driver, False, "hwloop cannot switch off a supply that is set by hand."))
        else:
            outputs.append(Output(role, config.driver, True, identities.get(role, "Its bursts end by themselves.")))
    return Shutdown(outputs)
