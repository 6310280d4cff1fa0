"""Settings and scores in words, for axes, legends and tables."""

import math
from collections.abc import Sequence
from typing import Any

from hwloop.scoring.scores import Score

EBN0 = "channel.ebn0_db"
UNCODED_EBN0 = "uncoded_ebn0_db"
"""Stands for `EBN0` where `waveform.code_rate` makes that the energy of a message bit, which no report counts."""
EBN0_LABEL = "$E_b/N_0$ (dB)"

_UNITS = {"db": "dB", "hz": "Hz", "a": "A", "ma": "mA", "v": "V", "deg": "°", "m": "m", "cm": "cm", "mm": "mm"}
_UNITS |= {"s": "s", "w": "W", "ppm": "ppm", "lux": "lux", "ohm": "Ω", "dbm": "dBm", "vpp": "Vpp"}
_NAMES = {EBN0: "Eb/N0", "waveform.alpha": "\N{GREEK SMALL LETTER ALPHA}", "bias.current_a": "bias current"}
_NAMES |= {"channel.cfo_hz": "carrier offset", UNCODED_EBN0: "Eb/N0"}


def literal(text: object, longest: int = 60) -> str:
    """A user's text for a label: matplotlib reads `$` as mathematics, and hides a label that starts with `_`."""
    # A control character would make the whole SVG invalid.
    shown = " ".join("".join(letter if letter.isprintable() else " " for letter in str(text)).split())
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[1 - longest // 2 :]}"
    shown = shown.replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def number(value: float, pattern: str = ".1f") -> str:
    """With a true minus sign, and no leading zero in an exponent."""
    return format(value, pattern).replace("e-0", "e-").replace("-", "\N{MINUS SIGN}")


def show(value: Any) -> str:
    return "not set" if value is None else f"{value:.8g}" if isinstance(value, float) else str(value)


def name_and_unit(key: str) -> tuple[str, str]:
    """`notes.distance_m` is a distance in m."""
    if key == "drive.vpp":
        return "drive", "Vpp"
    last = key.partition(".")[2] if key.startswith("notes.") else key.rpartition(".")[2]
    name, _, suffix = last.rpartition("_")
    name, unit = (name, _UNITS[suffix]) if name and suffix in _UNITS else (last, "")
    words = [word.upper() if word in ("tx", "rx", "irr", "adc") else word for word in name.split("_")]
    return _NAMES.get(key, " ".join(words)), unit


def with_unit(key: str, value: Any) -> str:
    if not is_number(value):
        return show(value)
    return f"{number(value, 'g')} {name_and_unit(key)[1]}".strip().replace(" °", "°")


def title(keys: Sequence[str]) -> str:
    """The keys' names, for an axis or a legend."""
    names = ", ".join(name_and_unit(key)[0] for key in keys)
    return literal(names[:1].upper() + names[1:] if names[:1].isascii() else names)


def axis_label(key: str) -> str:
    if key in (EBN0, UNCODED_EBN0):
        return EBN0_LABEL
    return f"{title([key])} ({unit})" if (unit := name_and_unit(key)[1]) else title([key])


def tick_label(value: Any, longest: int) -> str:
    return literal(with_unit("", value), longest)


def ber_text(score: Score, pattern: str = ".1e") -> str:
    """The BER, or with no errors its 95% upper bound."""
    assert score.ber_ci is not None
    return number(score.ber, pattern) if score.ber else f"< {number(score.ber_ci[1], pattern)}"


def verdict(score: Score | None) -> str:
    """BER, and EVM if the receiver has one, for above a constellation. Empty if nothing was scored."""
    if score is None or score.ber_ci is None:
        return ""
    evm_db = score.quotable_evm_db
    return f"BER {ber_text(score)}" + ("" if evm_db is None else f", EVM {number(evm_db)} dB")
