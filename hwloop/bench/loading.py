"""Finding, reading and overriding bench files."""

import re
import secrets
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from hwloop.arrays import Array
from hwloop.bench.config import ROLES, Bench
from hwloop.bench.devices import DeviceConfig
from hwloop.bench.forgiving import forgiving_table
from hwloop.bench.keys import assign, flatten, tidy_key
from hwloop.bench.problems import show, validated
from hwloop.bench.registry import device_class
from hwloop.bench.safety import check_limits, check_overrides
from hwloop.bench.shipped import shipped_benches, shipped_path
from hwloop.channel.config import REPLACES
from hwloop.channel.twin import read_weights
from hwloop.errors import HwloopError, InputError
from hwloop.inputs import noting_reads, reading, user_path
from hwloop.phy.constellation import BITS_BY_NAME, read_table
from hwloop.phy.waveform import Waveform
from hwloop.section import KeyProblem

DEFAULT_BENCH = "sim-vlc"
MAX_FILE_BYTES = 2**20
_NAMES = ("driver", "kind")

BenchLike = Bench | str | Path


def load_bench(name_or_path: BenchLike | None = None, overrides: Mapping[str, Any] | None = None) -> Bench:
    """A validated bench from a TOML path, a name (`./NAME.toml`, then the shipped ones) or another bench.

    `overrides` maps dotted keys to values; None unsets a key. Paths in a file are relative to the file, and paths in
    overrides to the working directory.
    """
    with noting_reads() as files:
        if isinstance(name_or_path, Bench):
            for file in name_or_path._files:
                reading(file)
            if not overrides:
                return name_or_path
        bench = _load(name_or_path, overrides)
    bench._files = tuple(files)
    return bench


def _load(name_or_path: BenchLike | None, overrides: Mapping[str, Any] | None) -> Bench:
    table, origin, folder = _source(name_or_path)
    stated, overridden = flatten(table), {tidy_key(key) for key in overrides or {}}
    _override(table, overrides or {})
    _embed_weights(table, Path() if "channel.twin.weights" in overridden else folder)
    folder = Path() if "waveform.modulation" in overridden else folder
    bench = _validate(table, folder)
    bench._origin, bench._folder = origin, folder
    check_overrides(stated, bench)
    check_limits(bench)
    return bench


def bench_from_table(table: dict[str, Any], origin: str) -> Bench:
    """A validated bench from nested TOML values that name no file."""
    bench = _validate(deepcopy(table), Path())
    bench._origin = origin
    check_limits(bench)
    return bench


def unchecked_table(name_or_path: BenchLike, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], str, list[str]]:
    """As much of a bench's table as can be read, its origin, and the mistakes that were passed over."""
    mistakes = []
    try:
        table, origin, _ = _source(name_or_path)
    except InputError as error:
        path = _find(str(name_or_path))
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            table = _tidy(forgiving_table(file.read(MAX_FILE_BYTES)))
        origin = str(path)
        mistakes.append(str(error))
    for key, value in overrides.items():
        try:
            _override(table, {key: value})
        except InputError as error:
            mistakes.append(str(error))
    return table, origin, mistakes


def _source(name_or_path: BenchLike | None) -> tuple[dict[str, Any], str, Path]:
    """A bench's table, its origin, and the folder that its paths start from."""
    if isinstance(name_or_path, Bench):
        return deepcopy(name_or_path.table(derived=False)), name_or_path.origin, name_or_path._folder
    path = reading(_find(name_or_path or _default_bench()))
    if not (table := _tidy(_read(path))):
        raise InputError(f"{path} has no settings. `hwloop init` gives a bench file to start from.")
    sweep = table.get("sweep")
    if isinstance(sweep, dict) and isinstance(names := sweep.get("waveform.modulation"), list):
        # Each point is made by an override, whose paths start from the working directory.
        names[:] = [str(file) if (file := _table_file(path.parent, name)) else name for name in names]
    return table, f"{path.stem} (shipped)" if path == shipped_path(path.stem) else str(path), path.parent


def _override(table: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Change `table` in place, and drop what each override replaces."""
    overrides = {tidy_key(key): value for key, value in overrides.items()}
    if "waveform.kind" in overrides:
        _drop_keys_of_kind(table, _tidy(overrides["waveform.kind"], "kind"))
    for key, value in overrides.items():
        if key == "waveform.modulation" and "waveform.points" not in overrides and value != "table":
            assign(table, "waveform.points", None)
        if key == "channel.twin.weights":
            assign(table, "channel.twin.data", None)
        for other in REPLACES.get(key, ()):
            if other not in overrides:
                assign(table, other, None)
        if isinstance(table.get("sweep"), dict):
            table["sweep"].pop(key, None)
        assign(table, key, _plain(value) if key.startswith("notes") else _tidy(_plain(value), key.rpartition(".")[2]))
    if "sweep" in table:
        table["sweep"] = _tidy(table["sweep"], "sweep")


def _drop_keys_of_kind(table: dict[str, Any], new_kind: object) -> None:
    """Remove the keys that the table's kind of waveform has and the new kind lacks. Validation reports a wrong kind."""
    with suppress(KeyProblem, HwloopError):
        kept = Waveform.chosen_by({} if new_kind is None else {"kind": new_kind}).model_fields
        for key in Waveform.chosen_by(table.get("waveform")).model_fields.keys() - kept.keys():
            assign(table, f"waveform.{key}", None)


def _embed_weights(table: dict[str, Any], folder: Path) -> None:
    twin = channel.get("twin") if isinstance(channel := table.get("channel"), dict) else None
    if isinstance(twin, dict) and "data" not in twin and isinstance(twin.get("weights"), str):
        twin["data"] = read_weights(reading(folder / user_path(twin["weights"])))


def _table_file(folder: Path, name: Any) -> Path | None:
    """The file of points that a modulation names, if there is one."""
    path = folder / user_path(str(name))
    return reading(path) if path.is_file() else None


def with_seed(bench: Bench, seed: int | None = None) -> Bench:
    """The bench itself if it has `run.seed`, else the same with `seed`, or with one drawn."""
    if bench.run.seed is not None:
        return bench
    return load_bench(bench, {"run.seed": secrets.randbelow(2**32) if seed is None else seed, "sweep": bench.sweep})


def sending(points: Array) -> dict[str, Any]:
    """The overrides that make a bench send the complex `points` as its own table."""
    return {"waveform.modulation": "table", "waveform.points": np.column_stack([points.real, points.imag])}


def _default_bench() -> str:
    """Someone with a bench file of their own here would not expect a simulation."""
    local = []
    for path in sorted(Path().glob("*.toml")):
        try:
            if "radio" in map(str.lower, _read(path)) and not path.name.endswith(".bench.toml"):
                local.append(path.name)
        except InputError:
            local.append(path.name)
    if local:
        raise InputError(f"This folder has {', '.join(local)}. Name the bench to use, or say {DEFAULT_BENCH}.")
    return DEFAULT_BENCH


def _find(name: str | Path) -> Path:
    for path in (user_path(name), user_path(f"{name}.toml")):
        if path.is_file():
            return path
    if str(name).lower() in shipped_benches():
        return shipped_path(str(name).lower())
    raise InputError(f"There is no bench {name}. Give a TOML file, or one of {', '.join(shipped_benches())}.")


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is not a bench file: those are TOML, of at most {MAX_FILE_BYTES} bytes.")
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = " That line is " + show(text.split("\n")[int(place[1]) - 1]) + "." if place else ""
        raise InputError(f"{path} is not valid TOML: {error}.{line}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _plain(value: Any) -> Any:
    """NumPy's numbers and pathlib's paths as TOML values."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return str(value) if isinstance(value, Path) else deepcopy(value)


def _tidy(value: Any, key: str = "") -> Any:
    """Forgive what cannot be misread: the letter case of keys and names, and whole numbers written as `1e3`."""
    if isinstance(value, dict) and key == "sweep":
        return {tidy_key(name): values for name, values in flatten(value).items()}
    if isinstance(value, dict) and key != "notes":
        if len({name.lower() for name in value}) < len(value):
            raise InputError(f"Two of the keys {', '.join(value)} differ only in letter case. Keep one.")
        return {name.lower(): _tidy(inner, name.lower()) for name, inner in value.items()}
    if isinstance(value, str) and key == "modulation":
        name = value.strip().lower().replace("-", "")
        return name if name in (*BITS_BY_NAME, "table") else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value.strip().lower() if isinstance(value, str) and key in _NAMES else value


def _validate(table: dict[str, Any], folder: Path) -> Bench:
    waveform = table.get("waveform")
    if isinstance(waveform, dict) and "points" not in waveform:
        name = waveform.get("modulation")
        if isinstance(name, str) and name not in BITS_BY_NAME and (file := _table_file(folder, name)):
            waveform["points"] = read_table(file)
    devices, problems = _validate_devices(table)
    if problems:
        raise InputError("\n".join(problems.values()))
    bench = validated(Bench, table | devices)
    try:
        tomli_w.dumps({"notes": bench.notes, "sweep": bench.sweep}).encode()
    except (TypeError, UnicodeError) as error:
        raise InputError(f"[notes] and [sweep] can hold only what TOML can: {error}.") from None
    return bench


def _validate_devices(table: dict[str, Any]) -> tuple[dict[str, DeviceConfig], dict[str, str]]:
    """By role: each table that its driver accepts, and what is wrong with each that it does not."""
    devices, problems = {}, {}
    for role in ROLES:
        if isinstance(given := table.get(role), dict):
            try:
                devices[role] = validated(device_class(role, given.get("driver")).Config, given, [role])
            except InputError as error:
                problems[role] = str(error)
    return devices, problems
