"""Choosing a capture's points, as `--points` and `--where` do."""

import math
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from hwloop.capture.reader import Capture, Point
from hwloop.errors import InputError

PointChoice = Iterable[int] | int | str | None
"""Indices, the text of `--points` (`"3,5"` or `"all"`), or None for no choice."""


def reusable(points: PointChoice) -> PointChoice:
    """The same choice, for several captures. An iterator would serve only the first."""
    return list(points) if isinstance(points, Iterator) else points


def select_points(
    capture: Capture, points: PointChoice = None, where: Mapping[str, Any] | None = None, *, pool: bool = True
) -> list[Point]:
    """The chosen points, at least one. Unless `pool`, several points must have been asked for."""
    chosen = [capture.points[index] for index in select_indices(capture, points, where)]
    if not pool and points is None and len({point.attributes["bench"] for point in chosen}) > 1:
        raise InputError(
            f"{capture.path} has {len(chosen)} sweep points to choose from. Take one with --points or --where, "
            'or pool them by giving --points the value "all".'
        )
    return chosen


def select_indices(capture: Capture, points: PointChoice, where: Mapping[str, Any] | None) -> list[int]:
    """The indices of the chosen points, at least one. The capture need not hold its points."""

    def settings(index: int) -> dict[str, Any]:
        return (capture.points[index] if capture.points else capture.point(index)).settings

    chosen = _indices(capture, points)
    for key, wanted in (where or {}).items():
        values = [settings(index).get(key) for index in chosen]
        if all(value is None for value in values):
            nearest = get_close_matches(key, {known for index in chosen[:1] for known in settings(index)}, 1, 0.5)
            raise InputError(f"{capture.path} has no setting {key}." + "".join(f" Did you mean {n}?" for n in nearest))
        chosen = [index for index, value in zip(chosen, values, strict=True) if _same(value, wanted)]
        if not chosen:
            held = ", ".join(dict.fromkeys(map(str, values)))
            raise InputError(f"No chosen point of {capture.path} has {key} = {wanted}. They have {held}.")
    if not chosen:
        raise InputError(f"{capture.path} holds no points.")
    return chosen


def chosen_points(capture: Capture, points: PointChoice, where: Mapping[str, Any] | None) -> list[Point] | None:
    """As `select_points`, or None for the whole capture, its repeat included, if there is no choice to make."""
    return select_points(capture, points, where) if where or not _is_all(points) else None


def _is_all(points: PointChoice) -> bool:
    return points is None or (isinstance(points, str) and points.strip().lower() == "all")


def _indices(capture: Capture, points: PointChoice) -> list[int]:
    count = capture.point_count
    if _is_all(points):
        return list(range(count))
    parts = points.split(",") if isinstance(points, str) else points if isinstance(points, Iterable) else [points]
    texts = [str(part).strip() for part in parts]
    if not all(text.isdecimal() and int(text) < count for text in texts):
        raise InputError(
            f"--points {','.join(texts)}: must be all, or numbers from 0 to {count - 1} for {capture.path}."
        )
    return list(dict.fromkeys(map(int, texts)))


def _same(value: Any, wanted: Any) -> bool:
    if isinstance(value, int | float) and isinstance(wanted, int | float):
        return value == wanted or (isinstance(value, float) and math.isclose(value, wanted, rel_tol=1e-9))
    return str(value).lower() == str(wanted).lower()
