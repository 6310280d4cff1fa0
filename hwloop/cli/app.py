"""The application object, and what every command shares: options, errors and exit status."""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hwloop import __version__
from hwloop.cli.completion import complete_bench, complete_key
from hwloop.cli.paths import CommandWithPaths, with_paths
from hwloop.errors import HwloopError, InputError
from hwloop.inputs import guarding_inputs
from hwloop.wording import naming_options

if TYPE_CHECKING:
    from hwloop.bench.config import Bench

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="To start without hardware: hwloop capture sim-vlc",
)
train = typer.Typer(no_args_is_help=True, help="Train a receiver or a mapper.", rich_markup_mode=None)
app.add_typer(train, name="train")
log = logging.getLogger("hwloop")

BenchName = Annotated[
    str,
    typer.Argument(metavar="BENCH", help="A TOML file, or a name from `hwloop init`.", autocompletion=complete_bench),
]
Captures = Annotated[list[Path], typer.Argument(metavar="CAPTURE", help="One capture file or more.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a bench key for this run. Repeatable.", autocompletion=complete_key
    ),
]
FrameCount = Annotated[int | None, typer.Option("--frames", help="Frames per point. Default: run.frames, or 100.")]
Seed = Annotated[int | None, typer.Option("--seed", help="Decides the payloads. Default: run.seed, or random.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Points = Annotated[str | None, typer.Option("--points", metavar="3,5|all", help="The sweep points to use.")]
Where = Annotated[
    list[str] | None, typer.Option("--where", metavar="KEY=VALUE", help="Only points with this setting. Repeatable.")
]
Jobs = Annotated[int, typer.Option("--jobs", help="Processes to spread offline work over.")]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler to use instead.")
]
_Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]

Command = Callable[..., None]


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A full disk or a dead pipe must not stop the work that the notice is about, which may be a shutdown.
        with suppress(OSError):
            typer.echo(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    debug: _Debug = False,
) -> None:
    """Hardware-in-the-loop experiments on SDR and visible-light benches."""
    if version:
        typer.echo(f"hwloop {__version__}")
        raise typer.Exit
    context.obj = debug
    log.handlers = [_Notices()]
    log.setLevel(logging.INFO)


def command(name: str, group: typer.Typer = app) -> Callable[[Command], Command]:
    """Register a command. It gains `--debug`, and its errors become a sentence and an exit status."""

    def register(function: Command) -> Command:
        @wraps(function)
        @naming_options()
        def guarded(*, context: typer.Context, debug: bool, **arguments: Any) -> None:
            try:
                with guarding_inputs():
                    function(**with_paths(arguments, context))
            except KeyboardInterrupt as interrupt:
                _fail("Interrupted.", interrupt, 130)
            except (typer.Exit, BrokenPipeError):
                raise
            except Exception as error:
                if debug or context.obj:
                    raise
                if isinstance(error, HwloopError):
                    _fail(f"Error: {error}", error, error.exit_status)
                if isinstance(error, OSError):
                    _fail(f"Error: {error}.", error, 1)
                _fail(f"Error: {error!r}. This is a fault in hwloop; --debug shows where.", error, 1)

        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        extra = [
            inspect.Parameter("context", keyword, annotation=typer.Context),
            inspect.Parameter("debug", keyword, default=False, annotation=_Debug),
        ]
        guarded.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *extra])  # type: ignore[attr-defined]
        guarded.__annotations__ = {**function.__annotations__, "context": typer.Context, "debug": _Debug}
        # Given as the short help, the summary is wrapped in the list of commands, and not cut off.
        group.command(name, cls=CommandWithPaths, short_help=function.__doc__)(guarded)
        return function

    return register


def _fail(message: str, error: BaseException, status: int) -> None:
    typer.echo(" ".join([message, *getattr(error, "__notes__", [])]), err=True)
    raise typer.Exit(status)


def chosen_bench(name: str | None, settings: list[str] | None, **run: int | None) -> "Bench":
    """Load BENCH with its `--set` options and any `run.*` flags that were given, and say which it is."""
    from hwloop.bench.keys import parse_assignments
    from hwloop.bench.loading import load_bench

    flags = {f"run.{key}": value for key, value in run.items() if value is not None}
    overrides = parse_assignments(settings or [])
    for key in flags.keys() & overrides:
        if flags[key] != overrides[key]:
            raise InputError(
                f"--{key.removeprefix('run.')} {flags[key]} and --set {key}={overrides[key]} disagree. Give one."
            )
    bench = load_bench(name, overrides | flags)
    log.info(f"Bench: {bench.origin}")
    return bench
