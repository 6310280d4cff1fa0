"""Reading from a bench what switching off needs, however much else is wrong with it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from hwloop.bench.config import ROLES, Bench, Limits
from hwloop.bench.devices import DeviceConfig
from hwloop.bench.keys import assign
from hwloop.bench.problems import validated
from hwloop.bench.registry import device_class
from hwloop.errors import HwloopError
from hwloop.section import KeyProblem

_NEAR = 0.75


@dataclass
class Outputs:
    """Each is by role, in the order for switching off."""

    benches: dict[str, Bench] = field(default_factory=dict)
    """Each has one device, and is too little to switch it on."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why there is no telling which output is meant."""
    harmless: dict[str, str] = field(default_factory=dict)
    """The drivers whose outputs end by themselves."""


def read_outputs(table: dict[str, Any]) -> Outputs:
    table = _respelt(table, Bench.model_fields)
    outputs = Outputs()
    limits = Limits()
    with suppress(ValidationError, KeyError, TypeError):
        limits = Limits(max_current_a=table["limits"]["max_current_a"])
    for role in ("radio", "ac", "bias"):
        given = table.get(role)
        if not isinstance(given, dict):
            if given is not None or (role == "bias" and "drive" in table and table.keys() & ROLES):
                outputs.unreadable[role] = f"The bench has no [{role}] table that can be read."
            continue
        try:
            driver = _respelt(given, ["driver"]).get("driver")
            model = device_class(role, driver).Config
            if not model.keeps_sending:
                outputs.harmless[role] = str(driver)
                continue
            device: dict[str, Any]
            if part := model.output_part:
                inner = _respelt(given, model.model_fields).get(part)
                device = {"ac": _salvaged("ac", inner if isinstance(inner, dict) else {}, [role, part])}
            else:
                device = {role: _salvaged(role, given, [role])}
            outputs.benches[role] = Bench.model_construct(limits=limits, **device)
        except HwloopError as error:
            outputs.unreadable[role] = str(error)
    return outputs


def _salvaged(role: str, table: dict[str, Any], place: list[str]) -> DeviceConfig:
    """Leave out each key that is wrong, unless it says which output is meant."""
    model = device_class(role, _respelt(table, ["driver"]).get("driver")).Config
    table = model.for_switching_off(_respelt(table, model.model_fields))
    kept = {key: value for key, value in table.items() if key in model.model_fields}
    essential = {"driver", *model.address_keys, *model.output_keys}
    mended = set()
    while True:
        try:
            return model.model_validate(kept, strict=False)
        except ValidationError as error:
            details = error.errors()[0]
        problem = details.get("ctx", {}).get("error")
        key = str(details["loc"][0]) if details["loc"] else problem.key if isinstance(problem, KeyProblem) else ""
        if key in essential or key in mended or key not in model.model_fields:
            return validated(model, kept, place)
        mended.add(key)
        assign(kept, key, model.stand_ins.get(key))


def _respelt(table: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """A key that is one slip from a missing one is taken for it: to ignore `chanel = 2` would leave channel 2 on."""
    missing = [key for key in known if key not in table]
    respelt = dict(table)
    for key in table.keys() - set(known):
        if nearest := get_close_matches(key, missing, 1, _NEAR):
            respelt[nearest[0]] = respelt.pop(key)
    return respelt
