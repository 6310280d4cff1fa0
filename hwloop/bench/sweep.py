"""Sweeps: a grid of benches, all validated before any is used."""

import itertools
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from hwloop.bench.config import Bench
from hwloop.bench.keys import parse_value, split_assignment, tidy_key
from hwloop.bench.loading import load_bench
from hwloop.bench.problems import show
from hwloop.bench.safety import check_same_rig
from hwloop.errors import InputError

MAX_POINTS = 10_000
_POWER_KEYS = ("bias.current_a", "drive.vpp", "drive.amps_per_volt", "radio.tx_gain_db")
"""The keys that are turned up to get over the noise."""
LEVEL_KEYS = (*_POWER_KEYS, "radio.rx_gain_db", "channel.gain_db", "waveform.backoff_db")
"""The keys that set a level. Too low a level is lost in noise and too high a one is distorted, so one is best."""


def parse_sweeps(texts: Iterable[str]) -> dict[str, str]:
    """`KEY=VALUES` texts, as `--sweep` takes them."""
    axes: dict[str, str] = {}
    for key, values in map(split_assignment, texts):
        if key in axes:
            raise InputError(f"{key} is swept twice. Give all its values at once, as {key}=A,B,C.")
        axes[key] = values
    return axes


def with_sweep(bench: Bench, axes: Mapping[str, Any] | None = None) -> Bench:
    """`bench` with `axes` added to its `[sweep]` table, and every axis spelled out as a list.

    An axis is a dotted key with its values: a sequence, `"A,B,C"` or `"START:STOP:STEP"`, which includes STOP.
    """
    given = {tidy_key(key): values for key, values in (axes or {}).items()}
    listed = {key: axis_values(key, values) for key, values in (bench.sweep | given).items()}
    if (count := math.prod(map(len, listed.values()))) > MAX_POINTS:
        shape = " x ".join(str(len(values)) for values in listed.values())
        raise InputError(f"The sweep has {shape} = {count:,} points: it may have at most {MAX_POINTS:,}. Split it.")
    return load_bench(bench, {"sweep": listed}) if listed else bench


def grid(bench: Bench) -> list[Bench]:
    """The bench at each point of its sweep, the last key changing fastest. Without a sweep, the bench alone."""
    axes = with_sweep(bench).sweep
    if not axes:
        return [bench]
    plain = load_bench(bench, {"sweep": None})
    points: list[Bench] = []
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        try:
            point = load_bench(plain, settings)
            check_same_rig(points[0] if points else point, point)
        except InputError as error:
            where = ", ".join(f"{key} = {show(value)}" for key, value in settings.items())
            raise InputError(f"At point {len(points)} of the sweep ({where}): {error}") from None
        _require_own_noise(point, axes)
        points.append(point)
    return points


def _require_own_noise(point: Bench, swept: Iterable[str]) -> None:
    """Noise that is set against what arrives rises with the signal, so the weakest signal would always look best."""
    channel = point.channel
    key = next((key for key in swept if key in _POWER_KEYS), None)
    if key is None or channel is None or channel.ebn0_db is None or channel.ebn0_at != "receiver":
        return
    remedy = (
        "Leave it out, so that the noise comes from the photodiode."
        if channel.led is not None
        else "Add --set channel.ebn0_at=mapper, so that it sets the noise once, for radio.tx_gain_db = 0."
    )
    cause = f"channel.ebn0_db = {channel.ebn0_db:g} holds the SNR fixed, which would hide what sweeping {key} does."
    raise InputError(f"{cause} {remedy}")


def axis_values(key: str, given: Any) -> list[Any]:
    """The values of one axis, from a sequence, `"A,B,C"` or `"START:STOP:STEP"`."""
    if key.partition(".")[0] == "sweep":
        raise InputError(f"{key} cannot be swept.")
    if isinstance(given, str):
        values = _range(key, given) or _list(given)
    elif isinstance(given, Iterable):
        values = [
            value.item() if hasattr(value, "item") else value for value in itertools.islice(given, MAX_POINTS + 1)
        ]
    else:
        values = [given]
    if not values or any(value is None or value == "" for value in values):
        raise InputError(f"The sweep of {key} = {given!r} has an empty value. Write A,B,C or START:STOP:STEP.")
    return values


def _list(text: str) -> list[Any]:
    parsed = parse_value(f"[{text}]")
    return parsed if isinstance(parsed, list) else [parse_value(part.strip()) for part in text.split(",")]


def _range(key: str, text: str) -> list[float] | None:
    """Counted in decimal, so that 0.5:1:0.1 gives 0.7 and ends at 1."""
    try:
        numbers = [Decimal(part) for part in text.split(":")]
    except InvalidOperation:
        return None
    if len(numbers) == 1:
        return None
    if len(numbers) != 3 or not all(math.isfinite(number) for number in numbers) or not float(numbers[2]):
        raise InputError(f"The sweep of {key} = {text}: a range is START:STOP:STEP, with a step that is not 0.")
    start, stop, step = numbers
    steps = (stop - start) / step
    if steps < 0:
        raise InputError(f"The sweep of {key} = {text} steps away from its stop. A range is START:STOP:STEP.")
    if steps >= MAX_POINTS:
        raise InputError(f"The sweep of {key} = {text} has {steps + 1:.3g} points: it may have at most {MAX_POINTS:,}.")
    return [float(start + index * step) for index in range(int(steps) + 1)]
