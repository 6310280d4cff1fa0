"""Turning pydantic's findings into sentences that name the key, the value and what is allowed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from textwrap import shorten
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from hwloop.bench.keys import parse_value
from hwloop.errors import InputError
from hwloop.section import KeyProblem, Section

Model = TypeVar("Model", bound=BaseModel)

_KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text in quotes"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def validated(model: type[Model], table: Any, prefix: Sequence[str] = ()) -> Model:
    """`table` as a `model`, or an `InputError` that lists what is wrong. `prefix` is the table's place in the bench."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        fields = {".".join([*prefix, key]): field for key, field in _fields(model, table)}
        sentences = dict.fromkeys(_sentence(details, list(prefix), fields) for details in error.errors())
        raise InputError("\n".join(list(sentences)[:10])) from None


def _sentence(details: ErrorDetails, prefix: list[str], fields: dict[str, FieldInfo]) -> str:
    place = [*prefix, *(part for part in details["loc"] if isinstance(part, str))]
    key, value = ".".join(place), details["input"]
    problem = details.get("ctx", {}).get("error")
    if isinstance(problem, KeyProblem):
        return f"{'.'.join([*place, problem.key])} = {show(problem.value)}: {problem}."
    if details["type"] == "extra_forbidden":
        if isinstance(value, dict) and len(value) == 1:
            key, value = f"{key}.{next(iter(value))}", next(iter(value.values()))
        return f"{key} = {show(value)}: there is no such key. {_suggestion(key, fields)}"
    allowed = _allowed(fields[key]) if key in fields else None
    allowed = allowed or details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if details["type"] == "missing" and len(place) == len(prefix) + len(details["loc"]):
        return f"{key} is missing: {allowed}."
    if details["type"] in ("int_type", "float_type") and isinstance(value, str) and parse_value(value) != value:
        allowed += ", without quotes"
    return f"{key} = {show(value)}: {allowed}."


def _suggestion(key: str, fields: dict[str, FieldInfo]) -> str:
    table, _, name = key.rpartition(".")
    siblings = {known.rpartition(".")[2]: known for known in fields if known.rpartition(".")[0] == table}
    if name.startswith(("snr", "esn0")) and "channel.ebn0_db" in fields:
        return "The noise is set by channel.ebn0_db."
    nearest = [siblings[match] for match in get_close_matches(name, siblings, 1)]
    nearest += [known for known in fields if known.rpartition(".")[2].startswith(name)]
    nearest += get_close_matches(key, fields, 1, 0.75)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"The keys there are {', '.join(siblings or [known for known in fields if '.' not in known])}."


def _allowed(field: FieldInfo) -> str | None:
    if any(models_in(field.annotation)):
        return "must be a table of keys"
    types = [kind for kind in get_args(field.annotation) or [field.annotation] if kind is not type(None)]
    if all(isinstance(kind, str) for kind in types):
        return f"must be one of {', '.join(map(str, types))}"
    if len(types) != 1 or (kind := _KINDS.get(getattr(types[0], "__name__", ""))) is None:
        return "must be a list of [I, Q] pairs" if "tuple[float, float]" in str(field.annotation) else field.description
    bounds = {name: getattr(rule, name) for rule in field.metadata for name in _BOUNDS if hasattr(rule, name)}
    if bounds.keys() == {"ge", "le"}:
        return f"must be {kind} from {show(bounds['ge'])} to {show(bounds['le'])}"
    if not bounds and any(getattr(rule, "pattern", None) for rule in field.metadata):
        return field.description
    return f"must be {kind} {' and '.join(f'{_BOUNDS[name]} {show(bound)}' for name, bound in bounds.items())}".strip()


def _fields(model: type[BaseModel], table: object = None) -> Iterator[tuple[str, FieldInfo]]:
    if issubclass(model, Section):
        with suppress(KeyProblem):
            model = model.chosen_by(table)
    for name, field in model.model_fields.items():
        yield name, field
        for inner in models_in(field.annotation):
            given = table.get(name) if isinstance(table, dict) else None
            yield from ((f"{name}.{key}", nested) for key, nested in _fields(inner, given))


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The tables that a field of this type can hold."""
    for argument in get_args(annotation):
        yield from models_in(argument)
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation


def show(value: object) -> str:
    """A value as the user would have typed it."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else shorten(repr(value), 300, placeholder=" ...")
