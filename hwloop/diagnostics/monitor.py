"""Watching a link while it is being aligned, and nudging its gains and bias."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from hwloop.arrays import Array, one_blas_thread
from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench, with_seed
from hwloop.bench.session import Rig, is_simulated, open_bench
from hwloop.diagnostics.probe import SYMBOLS_SHOWN, LinkReading, Probe
from hwloop.errors import HwloopError, InputError
from hwloop.phy.layout import frame_layout
from hwloop.phy.metrics import bit_errors
from hwloop.phy.transmit import require_sendable
from hwloop.results import Result
from hwloop.scoring.functions import Function, untrained_receiver
from hwloop.scoring.receivers import NamedReceiver

SPECTRUM_BINS = 48
_PERIOD_S = 0.1
_GAIN_STEP_DB = 2.0
_BIAS_STEP = 0.01
"""Of `limits.max_current_a`."""
_CONTROLS = {"g": "radio.rx_gain_db", "t": "radio.tx_gain_db", "b": "bias.current_a"}
_UNSEEN_POINT = 2**31 + 1
"""A sweep point that no capture has, so no model has been trained on its payloads."""


@dataclass(frozen=True)
class ReceiverReading(Result):
    """A receiver's errors in one burst. `ber` is NaN if no frame was found."""

    name: str
    ber: float = math.nan
    bit_errors: int = 0
    bits: int = 0


@dataclass(frozen=True)
class View:
    """What to draw after one burst."""

    link: LinkReading
    held_dbfs: float
    """The highest level since the hold was last reset."""
    frequencies_hz: Array
    spectrum_dbfs: Array
    symbols: Array
    settings: dict[str, float]
    notice: str
    """Why the last key did nothing."""
    receiver: ReceiverReading | None = None


@dataclass(frozen=True)
class Monitored(Result):
    simulated: bool
    updates: int
    held_dbfs: float
    link: LinkReading
    """The last reading."""
    changed: dict[str, float]
    """The settings that keys changed."""
    receiver: ReceiverReading | None = None
    """In the last burst."""


def monitor_link(
    bench: BenchLike,
    seconds: float | None = None,
    *,
    receiver: Function | str | None = None,
    show: Callable[[View], None] | None = None,
    keys: Callable[[], str] | None = None,
) -> Monitored:
    """Send bursts for `seconds`, or until the key `q`. Nothing is stored.

    `keys` returns those pressed since its last call. `g`, `t` and `b` lower the receive gain, the transmit gain and
    the bias, and their capitals raise them, within the limits. `r` resets the peak hold.

    A `receiver` adds its BER, and its soft symbols are the ones shown. Load a model with `hwloop.load_receiver`.
    """
    if seconds is not None and not seconds > 0:
        raise InputError(f"--seconds {seconds:g}: must be above 0.")
    bench = with_seed(load_bench(bench))
    require_sendable(frame_layout(bench.waveform))
    chosen = None if receiver is None else _suitable(receiver, bench)
    with open_bench(bench) as rig:
        probe = Probe(rig, bench.run.seed or 0, _UNSEEN_POINT if chosen else 0)
        initial = _settings(rig)
        held_dbfs, notice, end = -math.inf, "", time.monotonic() + (seconds or math.inf)
        for updates in itertools.count(1):  # noqa: B007
            due, link = time.monotonic() + _PERIOD_S, probe.read()
            held_dbfs = max(held_dbfs, link.level_dbfs)
            received, symbols = _received(probe, link, chosen)
            if show:
                show(View(link, held_dbfs, *probe.spectrum(SPECTRUM_BINS), symbols, _settings(rig), notice, received))
            time.sleep(max(0.0, min(due, end) - time.monotonic()))
            pressed = keys() if keys else ""
            if "q" in pressed.lower() or time.monotonic() >= end:
                break
            # A key that is held down counts once a burst, so nothing runs on after it is let go.
            for key in dict.fromkeys(pressed):
                if key.lower() in _CONTROLS:
                    notice = _nudge(rig, _CONTROLS[key.lower()], 1 if key.isupper() else -1)
                if key.lower() in (*_CONTROLS, "r"):
                    held_dbfs = -math.inf
        changed = {key: value for key, value in _settings(rig).items() if value != initial[key]}
    return Monitored(is_simulated(bench), updates, held_dbfs, link, changed, received)


def _suitable(receiver: Function | str, bench: Bench) -> NamedReceiver:
    if (chosen := untrained_receiver(receiver)) is None:
        raise InputError(
            f"receiver = {receiver!r}: must be a classical receiver's name, FILE.py:NAME or a function. For a model, "
            f"give hwloop.load_receiver({receiver!r})."
        )
    chosen.require_suits(frame_layout(bench.waveform))
    return chosen


def _received(probe: Probe, link: LinkReading, receiver: NamedReceiver | None) -> tuple[ReceiverReading | None, Array]:
    """The receiver's reading of the last burst, and the symbols to show."""
    if receiver is None:
        return None, probe.symbols()
    if not link.frames_found:
        return ReceiverReading(receiver.name), probe.symbols()
    batch, labels = probe.batch(samples=receiver.needs_samples)
    with one_blas_thread():
        found = receiver(batch)
    errors = int(bit_errors(found.labels, labels).sum())
    return ReceiverReading(receiver.name, errors / found.llrs.size, errors, found.llrs.size), found.symbols.ravel()[
        :SYMBOLS_SHOWN
    ]


def _settings(rig: Rig) -> dict[str, float]:
    bench = rig.bench
    return {key: attrgetter(key)(bench) for key in _CONTROLS.values() if getattr(bench, key.partition(".")[0])}


def _nudge(rig: Rig, key: str, direction: int) -> str:
    """Returns why not, if the bench stays as it was."""
    bench, settings = rig.bench, _settings(rig)
    if key not in settings:
        return "This bench has no bias source."
    if key == "radio.tx_gain_db" and direction > 0 and bench.limits.max_tx_gain_db is None and not is_simulated(bench):
        return "State limits.max_tx_gain_db in the bench file to raise the transmit gain from here."
    step = _BIAS_STEP * (bench.limits.max_current_a or 0) if key == "bias.current_a" else _GAIN_STEP_DB
    try:
        rig.apply(load_bench(bench, {key: round(settings[key] + direction * step, 9)}))
    except HwloopError as error:
        if rig.bench is not bench:
            rig.apply(bench)
        return str(error)
    return ""
