"""What a resumed run must share with the run that it continues."""

from collections.abc import Mapping
from typing import Any

from hwloop.bench.config import Bench
from hwloop.bench.keys import flatten
from hwloop.bench.problems import show

_MOST_SHOWN = 5


def lasting_settings(bench: Bench, table: Mapping[str, Any]) -> dict[str, Any]:
    """`table` by dotted key, without what may change between runs: notes, and the addresses of `bench`'s devices."""
    addresses = {f"{role}.{key}" for role, config in bench.devices.items() for key in config.address_keys}
    settings = {key: value for key, value in flatten(table).items() if value not in ([], ())}
    return {key: value for key, value in settings.items() if key not in addresses and not key.startswith("notes.")}


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The first few differences in words. Empty if there are none.

    >>> describe_changes({"run.seed": 1, "drive.vpp": 2.0}, {"run.seed": 1})
    'drive.vpp was 2 and is now not set'
    """
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    return "; ".join(f"{key} was {_shown(before, key)} and is now {_shown(now, key)}" for key in changed[:_MOST_SHOWN])


def _shown(settings: Mapping[str, Any], key: str) -> str:
    return "not set" if settings.get(key) is None else show(settings[key])
