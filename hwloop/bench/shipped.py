"""The benches that come with hwloop. Tab completion lists them, so this imports nothing slow."""

from pathlib import Path

from hwloop.errors import InputError
from hwloop.files import replacing
from hwloop.inputs import reading, takes_paths

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the shipped benches inside the package; a checkout has them beside it.
_SHIPPED = _PACKAGE / "bench_configs" if (_PACKAGE / "bench_configs").is_dir() else _PACKAGE.parent / "bench_configs"


def shipped_benches() -> dict[str, str]:
    """The name and the one-line description of each bench that comes with hwloop."""
    paths = sorted(_SHIPPED.glob("*.toml"))
    return {path.stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in paths}


def shipped_path(name: str) -> Path:
    return _SHIPPED / f"{name}.toml"


@takes_paths()
def init_bench(name: str, out: str | Path | None = None, *, force: bool = False) -> Path:
    """Copy a shipped bench, with its comments, to `out` (by default `./NAME.toml`) for editing."""
    name = name.lower().removesuffix(".toml")
    if name not in shipped_benches():
        raise InputError(f"No bench called {name!r} comes with hwloop. Choose from {', '.join(shipped_benches())}.")
    text = reading(shipped_path(name)).read_bytes()
    target = Path(out or f"{name}.toml")
    with replacing(target, force) as scratch:
        scratch.write_bytes(text)
    return target
