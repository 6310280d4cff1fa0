"""Messages are written with the command line's options. In Python, they name the arguments in their place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SWITCHES = ("force", "resume", "normalise", "response", "through-bench")
_SAME_NAMES = "bench bits channel decoder device dtype epochs errors figures jobs length loss max-bits method model"
_SAME_NAMES += " out points preset scheduler seconds seed send sent steps sweep where x code-rate code-length"
_ARGUMENTS = {name: name.replace("-", "_") for name in (*_SWITCHES, *_SAME_NAMES.split())} | {
    "ebn0": "ebn0_db",
    "format": "figure_format",
    "frames": "run.frames",
    "rate": "rate_hz",
    "receiver": "receivers",
    "scheme": "schemes",
    "sent-rate": "sent_rate_hz",
    "set": "overrides",
}
_OPTION = re.compile(r"`hwloop [^`]*`|(?<![^ (])--([a-z][a-z0-9-]*)(?![\w/]|\.\w)")
"""A whole command is matched too, so that it stays as it is."""

_on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def naming_options() -> Iterator[None]:
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def for_the_caller(message: str) -> str:
    """`message` in the words of whoever called hwloop.

    >>> for_the_caller("Give --rate in Hz, or --force.")
    'Give `rate_hz` in Hz, or `force=True`.'
    """
    return message if _on_command_line.get() else _OPTION.sub(_as_argument, message)


def _as_argument(option: re.Match[str]) -> str:
    if option[1] not in _ARGUMENTS:
        return option[0]
    return f"`{_ARGUMENTS[option[1]]}=True`" if option[1] in _SWITCHES else f"`{_ARGUMENTS[option[1]]}`"
