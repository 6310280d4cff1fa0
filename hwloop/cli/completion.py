"""What the shell offers after Tab. `hwloop --install-completion` sets it up."""

from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob
from typing import Any

import typer

from hwloop.errors import HwloopError


def complete_bench(incomplete: str) -> list[str]:
    """The shipped benches, and the TOML files that begin so."""
    from hwloop.bench.shipped import shipped_benches

    files = sorted(name for name in glob(f"{escape(incomplete)}*") if name.endswith(".toml"))  # noqa: PTH207
    return [name for name in [*shipped_benches(), *files] if name.startswith(incomplete)]


def complete_key(context: typer.Context, incomplete: str) -> list[str]:
    """Every dotted key, with those of the drivers that the bench on the command line uses."""
    from hwloop.bench.config import Bench
    from hwloop.bench.loading import load_bench

    bench = None
    # The parser stops at the unfinished option, so the bench may still be among the loose words.
    for name in [*filter(None, [context.params.get("bench"), *context.args]), None]:
        with suppress(HwloopError):
            bench = bench or load_bench(name)
    return [f"{key}=" for key in dict.fromkeys(_keys(Bench, bench)) if key.startswith(incomplete)]


def _keys(section: Any, loaded: object, prefix: str = "") -> Iterator[str]:
    from hwloop.bench.problems import models_in

    for name, field in section.model_fields.items():
        value = getattr(loaded, name, None)
        if tables := [*models_in(type(value)), *models_in(field.annotation)]:
            yield from _keys(tables[0], value, f"{prefix}{name}.")
        elif prefix:
            yield prefix + name
