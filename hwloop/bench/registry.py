"""Finding drivers in the `hwloop.drivers` entry-point group."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points

from hwloop.bench.devices import Device, Driver
from hwloop.errors import InputError, RunError


@cache
def _installed() -> EntryPoints:
    return entry_points(group="hwloop.drivers")


def device_class(role: str, name: object) -> type[Device]:
    """The class that the driver `name` offers for `role`."""
    names = _installed().names
    if isinstance(name, str) and name in names and role in (driver := _load(name)):
        return driver[role]
    choices = []
    for other in sorted(names):
        with suppress(RunError):
            if role in _load(other):
                choices.append(other)
    given = "is missing" if name is None else f"= {name!r}"
    raise InputError(f"{role}.driver {given}: must be one of {', '.join(choices)}.")


def _load(name: str) -> Driver:
    entry = _installed()[name]
    try:
        driver: Driver = entry.load()
    except Exception as error:
        raise RunError(f"The driver {name} ({entry.value}) does not load: {error}. Install it again.") from error
    return driver
