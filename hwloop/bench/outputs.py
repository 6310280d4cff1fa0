"""Reading from a bench what switching off needs, however much else is wrong with it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from hwloop.bench.config import ROLES, Bench, Limits
from hwloop.bench.devices import DeviceConfig
from hwloop.bench.keys import assign
from hwloop.bench.problems import show, validated
from hwloop.bench.registry import device_class
from hwloop.errors import HwloopError, InputError
from hwloop.section import KeyProblem

_NEAR = 0.75
_CHANNEL = re.compile(r"(ch\D*)?\d", re.IGNORECASE)


@dataclass
class Outputs:
    """Each is by the name of its table. Drives come before the bias."""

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
    for name, given in table.items():
        given = given if isinstance(given, dict) else {}
        if name in ROLES or (name not in Bench.model_fields and given.keys() & {"driver", "resource"}):
            try:
                _read_output(name, given, limits, outputs)
            except HwloopError as error:
                outputs.unreadable[name] = str(error)
        if name == "radio" and name not in outputs.benches:
            # An AWG's table is enough, whatever the radio's own driver has been changed to.
            for part, inner in given.items():
                with suppress(HwloopError):
                    _read_output(f"{name}.{part}", inner if isinstance(inner, dict) else {}, limits, outputs)
    has_bias = "bias" in table or any(bench.bias for bench in outputs.benches.values())
    if "drive" in table and table.keys() & ROLES and not has_bias:
        outputs.unreadable["bias"] = "The bench drives an LED, but has no [bias] table that can be read."
    outputs.benches = dict(sorted(outputs.benches.items(), key=lambda named: named[1].bias is not None))
    return outputs


def _read_output(name: str, table: dict[str, Any], limits: Limits, outputs: Outputs) -> None:
    driver = _respelt(table, ["driver"]).get("driver")
    role = name if name in ROLES else _only_role(name, driver)
    model = device_class(role, driver).Config
    if "resource" in table and "resource" not in model.model_fields:
        raise InputError(f"[{name}] has an instrument's resource, but its driver is {driver}. Give the instrument's.")
    if not model.keeps_sending:
        outputs.harmless[name] = str(driver)
        return
    place = [name]
    if part := model.output_part:
        role = "ac"
        place.append(part)
        inner = _respelt(table, model.model_fields).get(part)
        table = inner if isinstance(inner, dict) else {}
    device: dict[str, Any] = {role: _salvaged(role, table, place)}
    outputs.benches[name] = Bench.model_construct(limits=limits, **device)


def _only_role(name: str, driver: object) -> str:
    """A table with a name of its user's own, such as [awg], is what its driver can be."""
    roles = []
    for role in ROLES:
        with suppress(HwloopError):
            device_class(role, driver)
            roles.append(role)
    if len(roles) != 1:
        raise InputError(f"[{name}] is not a table of a bench, and its driver does not tell what it is.")
    return roles[0]


def _salvaged(role: str, table: dict[str, Any], place: list[str]) -> DeviceConfig:
    """Leave out each key that is wrong, unless it says, or might say, which output is meant."""
    model = device_class(role, _respelt(table, ["driver"]).get("driver")).Config
    table = model.for_switching_off(_respelt(table, model.model_fields))
    kept = {key: value for key, value in table.items() if key in model.model_fields}
    if "channel" in model.model_fields and "channel" not in kept:
        for key in table.keys() - kept.keys():
            if _CHANNEL.fullmatch(str(table[key])):
                name = ".".join(place)
                raise InputError(f"{name}.{key} = {show(table[key])}: there is no such key. Is it {name}.channel?")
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
