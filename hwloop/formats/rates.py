"""Finding a recording's sample rate: in what its file states, or in its time axis."""

import logging
import math
import re
from collections.abc import Iterable

import numpy as np

from hwloop.arrays import Array
from hwloop.formats.units import PREFIX, PREFIXES, plain

log = logging.getLogger("hwloop")

_RATE = re.compile(
    rf"(?:fs|fsamp|(?:s|rx|(?:nirf)?iq)?rate|samp(?:le|ling)?(?:rate|freq|frequency))({PREFIX})(?:hz|sps|sa?s)?"
)
_INTERVAL = re.compile(
    r"(?:dt|ts|delta[xt]|xdelta|[xt]inc|(?:wf|x)?increment|hresolution|(?:t|time|sample|sampling)(?:interval|period))"
    rf"(?:({PREFIX})s)?"
)
_QUANTITY = re.compile(rf"(?:ch\d:)?\(?([-+]?\d*\.?\d+(?:e[-+]?\d+)?)({PREFIX})(?:hz|sps|sa?/s|s)?\)?")
_COARSE = 0.01
"""If more than this part of the times repeat, they were printed with too few digits."""

_SLIP = 0.75
"""Rounded times step unevenly. If they end within this many samples of what the stated rate gives, none is lost."""

Rate = tuple[float | None, str]
"""A rate in Hz, or why there is none to trust. Both are empty if the file is silent."""


def stated_rate(statements: Iterable[tuple[str, object]]) -> Rate:
    """From pairs such as `("Fs", 1e6)`, `("Sample Rate", "2.5 MSa/s")` and `("XInc", 4e-10)`. Others are ignored."""
    rates = {}
    for key, value in statements:
        quantity = _QUANTITY.fullmatch(str(value).lower().replace(" ", ""))
        if not quantity or not 0 < (number := float(quantity[1])) < math.inf:
            continue
        if named := _RATE.fullmatch(plain(key)):
            prefix = quantity[2] or named[1]
            # A bare `rate` of 0.5 is a code's.
            if prefix or number >= 1000 or plain(key) != "rate":
                rates[key] = number * (1e6 if prefix == "m" else PREFIXES[prefix])
        elif named := _INTERVAL.fullmatch(plain(key)):
            rates[key] = 1 / (number * PREFIXES[quantity[2] or named[1] or ""])
    if not rates:
        return None, ""
    if max(rates.values()) > 1.001 * min(rates.values()):
        return None, "it states several: " + ", ".join(f"{rate:g} Hz by {key}" for key, rate in rates.items())
    return _simplest(next(iter(rates.values())), 1e-7), ""


def axis_rate(times: Iterable[Array], stated: float | None = None) -> Rate:
    """The rate of the straight line through a time axis, given in pieces and in seconds, if it is even."""
    count = repeats = 0
    total = moment = 0.0
    start = previous = np.zeros(0)
    least, most = (math.inf, 0), (-math.inf, 0)
    for piece in filter(len, times):
        start = start if count else piece[:1].astype(np.float64)
        elapsed = piece - start
        if not np.isfinite(elapsed).all():
            return None, f"sample {count + int(np.argmin(np.isfinite(elapsed)))} has no time"
        if len(steps := np.diff(elapsed, prepend=previous)):
            first = count + 1 - len(previous)
            least = min(least, (float(steps.min()), first + int(steps.argmin())))
            most = max(most, (float(steps.max()), first + int(steps.argmax())))
            repeats += int(np.count_nonzero(steps == 0))
        total += float(elapsed.sum())
        moment += float(elapsed @ np.arange(count, count + len(piece), dtype=float))
        count, previous = count + len(piece), elapsed[-1:]
    if count < 2:
        return stated, ""
    if least[0] < 0:
        return None, f"its time runs backwards at sample {least[1]}, as if it held several records"
    step = float(12 * (moment - total * (count - 1) / 2) / (count * (count**2 - 1.0)))
    if step <= 0:
        return stated, "" if stated else "all its times are the same"
    if repeats > _COARSE * count:
        if stated and abs(stated * step - 1) < 0.01:
            return stated, ""
        log.warning(f"The times have too few digits to tell samples apart. Their trend gives {1 / step:.6g} Hz.")
    elif most[0] > 1.6 * step or least[0] < 0.4 * step:
        if stated and abs(stated * previous[0] - (count - 1)) < _SLIP and most[0] < 3 * step:
            return stated, ""
        odd, place = most if most[0] > 1.6 * step else least
        return None, f"its time steps by {odd:.4g} s at sample {place}, and by {step:.4g} s on average"
    if stated and abs(stated * step - 1) > 0.01:
        log.warning(f"The file states {stated:g} Hz, but its times give {1 / step:.6g} Hz, which is taken.")
    return _simplest(1 / step, min(1e-7 + (most[0] - least[0]) / (step * count), 1e-4)), ""


def _simplest(rate_hz: float, tolerance: float) -> float:
    """Rounding in the file makes 50 MS/s come out as 49,999,999.7. Take the roundest rate or interval that fits."""
    for digits in range(6):
        for candidate in float(f"{rate_hz:.{digits}e}"), float(f"{1 / float(f'{1 / rate_hz:.{digits}e}'):.14e}"):
            if abs(candidate / rate_hz - 1) <= tolerance:
                return candidate
    return rate_hz


def is_axis(values: Array) -> bool:
    """Whether a column that has no telling name climbs as only a time or an index does."""
    if len(values) < 3 or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        return False
    rise = values.astype(float) - float(values[0])
    return bool(
        rise[-1] > 0 and np.abs(rise / rise[-1] - np.linspace(0, 1, len(rise))).max() < 0.1 and min(np.diff(rise)) >= 0
    )


def is_index(values: Array) -> bool:
    return len(values) > 1 and float(values[0]).is_integer() and float(np.median(np.diff(values))) == 1
