"""A tree of the twin's own dataclasses as the arrays and JSON of a model file, and back. No other class is made."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from hwloop.arrays import Array


def packed(value: Any, arrays: dict[str, Array], name: str) -> Any:
    """JSON values that stand for `value`. Its arrays are added to `arrays`, under names that begin with `name`."""
    if is_dataclass(value):
        parts = {field.name.lstrip("_"): getattr(value, field.name) for field in fields(value)}
        inner = {key: packed(part, arrays, f"{name}.{key}") for key, part in parts.items()}
        return {"class": type(value).__name__, "fields": inner}
    if isinstance(value, dict):
        return {"dict": packed(tuple(value.items()), arrays, name)["tuple"]}
    if isinstance(value, tuple | frozenset):
        items = [packed(item, arrays, f"{name}.{place}") for place, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "set": items}
    if isinstance(value, np.ndarray | np.generic | complex | float):
        # As arrays, numbers keep their precision, and may be complex or infinite.
        array = np.asarray(value)
        arrays[name] = np.stack([array.real, array.imag], axis=-1) if np.iscomplexobj(array) else array
        return {"array": name, "complex": np.iscomplexobj(array), "plain": type(value) in (complex, float)}
    return value


def unpacked(value: Any, arrays: dict[str, Array], classes: Iterable[type]) -> Any:
    """Raises `KeyError` or `TypeError` for what `packed` did not make. A field that is missing takes its default."""
    if not isinstance(value, dict):
        return value
    if "array" in value:
        array = arrays[value["array"]]
        if value["complex"]:
            array = np.asarray(array[..., 0] + 1j * array[..., 1])
        return array.item() if value["plain"] else array[()]
    if "class" in value:
        kind = {known.__name__: known for known in classes}[value["class"]]
        names = {field.name.lstrip("_"): field.name for field in fields(kind)}
        return kind(**{names[key]: unpacked(part, arrays, classes) for key, part in value["fields"].items()})
    ((container, items),) = value.items()
    return {"tuple": tuple, "set": frozenset, "dict": dict}[container](
        unpacked(item, arrays, classes) for item in items
    )
