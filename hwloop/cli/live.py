"""The terminal side of `hwloop monitor`: drawing each view, and reading keys without waiting for them."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from hwloop.diagnostics.monitor import View

_FLOOR_DBFS, _BAR = -80.0, 48
_ROWS, _SPAN_DB = 11, 55.0
_COLUMNS, _REACH = 23, 1.6
_LINE_PERIOD_S = 0.5
_HELP = "g/G receive gain   t/T transmit gain   b/B bias   r reset hold   q quit"


@contextmanager
def screen(title: str, *, stderr: bool) -> Iterator[Callable[["View"], None]]:
    """On a terminal, a picture redrawn in place. Elsewhere, a line twice a second and the last picture at the end."""
    if (sys.stderr if stderr else sys.stdout).isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with Live(console=Console(stderr=stderr), auto_refresh=False) as live:
            yield lambda view: live.update(Text("\n".join([title, *_picture(view), _HELP])), refresh=True)
        return

    latest: list[View] = []
    shown_at = -math.inf

    def show(view: "View") -> None:
        nonlocal shown_at
        latest[:] = [view]
        if time.monotonic() - shown_at >= _LINE_PERIOD_S:
            shown_at = time.monotonic()
            typer.echo(f"{_levels(view)}   {_quality(view)}", err=stderr)

    yield show
    typer.echo("\n".join([title, *_picture(latest[0])]), err=stderr)


def _picture(view: "View") -> list[str]:
    filled, held = (
        round(_BAR * min(max(1 - dbfs / _FLOOR_DBFS, 0), 1)) for dbfs in (view.link.level_dbfs, view.held_dbfs)
    )
    bar = ("#" * filled).ljust(max(held - 1, 0), "-") + "|" * (held > filled)
    low, high = (f"{hz / 1e6:.3g} MHz" for hz in view.frequencies_hz[[0, -1]])
    width = len(view.frequencies_hz)
    return [
        f"[{bar:<{_BAR}}]" + ("  CLIPPING" if view.link.clipped_fraction else ""),
        _levels(view),
        _quality(view),
        f" {'spectrum':<{width}}    constellation",
        *(f"|{left}|  |{right}|" for left, right in zip(_spectrum(view), _constellation(view), strict=True)),
        f" {low}{high:>{width - len(low)}}",
        "   ".join(f"{key} {value:g}" for key, value in view.settings.items()),
        view.notice,
    ]


def _levels(view: "View") -> str:
    link = view.link
    return (
        f"level {link.level_dbfs:.1f} dBFS   peak hold {view.held_dbfs:.1f} dBFS   clipping {link.clipped_fraction:.2%}"
    )


def _quality(view: "View") -> str:
    link = view.link
    parts = [f"frames {link.frames_found}/{link.frames_sent}"]
    parts += [f"EVM {link.evm_db:.1f} dB", f"offset {link.cfo_hz:+.0f} Hz"] if link.frames_found else ["EVM -"]
    if (received := view.receiver) and received.bits:
        parts.append(f"{received.name} BER {received.ber:.1e} ({received.bit_errors:,} of {received.bits:,} bits)")
    if not math.isnan(link.bias_current_a):
        parts.append(f"bias {1e3 * link.bias_current_a:.1f} mA")
    return "   ".join([*parts, *dict.fromkeys(link.faults)])


def _spectrum(view: "View") -> list[str]:
    top = 10 * math.ceil(max(float(view.spectrum_dbfs.max()), -200) / 10)
    floors = (top - _SPAN_DB * (row + 1) / _ROWS for row in range(_ROWS))
    return ["".join("#" if dbfs > floor else " " for dbfs in view.spectrum_dbfs) for floor in floors]


def _constellation(view: "View") -> list[str]:
    import numpy as np

    counts = np.histogram2d(-view.symbols.imag, view.symbols.real, (_ROWS, _COLUMNS), [(-_REACH, _REACH)] * 2)[0]
    shades = np.ceil(4 * np.sqrt(counts / max(counts.max(), 1))).astype(int)
    return ["".join(" .:o@"[shade] for shade in row) for row in shades]


@contextmanager
def keyboard() -> Iterator[Callable[[], str]]:
    """A function that returns the keys pressed since its last call."""
    if not sys.stdin.isatty():
        yield str
    elif sys.platform == "win32":
        import msvcrt

        def pressed() -> str:
            keys = ""
            while msvcrt.kbhit():
                keys += msvcrt.getwch()
            # Arrow and function keys arrive as a prefix and a letter.
            return "" if "\x00" in keys or "\xe0" in keys else keys

        yield pressed
    else:
        import select
        import termios
        import tty

        terminal = sys.stdin.fileno()

        def pressed() -> str:
            keys = os.read(terminal, 4096).decode("latin-1") if select.select([terminal], [], [], 0)[0] else ""
            # The down arrow ends in B, which would raise the bias.
            return keys.partition("\x1b")[0]

        before = termios.tcgetattr(terminal)
        try:
            tty.setcbreak(terminal)
            yield pressed
        finally:
            with suppress(termios.error):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
