"""What commands return."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from hwloop.tables import Row, Tabular

Progress = Callable[[int, int], None]
"""Called with the work done and the work in all."""


class Result(Tabular, Mapping[str, Any]):
    """A base for dataclasses whose fields can be read as attributes or, like the `--json` output, by key."""

    brief: ClassVar[tuple[str, ...]] = ()
    """The fields that a table shows, where all of them would be too many."""

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Any:
        if name not in list(iter(self)):
            raise KeyError(name)
        return getattr(self, name)

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values, with None for numbers that are not finite."""
        plain: dict[str, Any] = _plain(self)
        return plain

    def rows(self) -> list[Row]:
        """One for each point, score or step that it lists, or else one for itself. Settings have their dotted keys."""
        return [_flat(part.to_json()) for part in self._parts()]

    def _parts(self) -> list["Result"]:
        lists = (value for value in self.values() if isinstance(value, list) and value)
        return next((value for value in lists if isinstance(value[0], Result)), [self])

    def _title(self) -> str:
        simulated = any(result.get("simulated") for result in (self, *self._parts()))
        return type(self).__name__ + (" (simulated)" if simulated else "")

    def _shown_rows(self) -> list[Row]:
        """Of the settings, only those that tell the rows apart."""
        parts = self._parts()
        settings = [part.get("settings") or {} for part in parts]
        keys = dict.fromkeys(key for each in settings for key in each)
        varied = [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
        return [
            {key: each.get(key) for key in varied} | part._shown_fields()
            for part, each in zip(parts, settings, strict=True)
        ]

    def _shown_fields(self) -> Row:
        names = self.brief or [name for name in self if name != "settings"]
        return _flat({name: _plain(self[name]) for name in names})


def _flat(fields: Mapping[str, Any], prefix: str = "") -> Row:
    row: Row = {}
    for name, value in fields.items():
        inner = "" if name == "settings" else f"{prefix}{name}."
        row |= _flat(value, inner) if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return row


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
