"""Units as instruments and people write them: in a cell of their own, or at the end of a name."""

import re
from dataclasses import dataclass

# Instruments write the micro sign in Latin-1, which arrives as the replacement character.
PREFIXES = {"": 1.0, "p": 1e-12, "n": 1e-9, "m": 1e-3, "k": 1e3, "g": 1e9} | dict.fromkeys("uµμ\ufffd", 1e-6)
PREFIX = f"[{''.join(PREFIXES)}]?"
"""In lower case, `m` is milli for seconds and volts, and mega for rates."""

_SCALES = PREFIXES | {"pico": 1e-12, "nano": 1e-9, "micro": 1e-6, "milli": 1e-3}
_KINDS = {"s": "s|secs?|seconds?", "v": "v|volts?", "a": "a|amps?|amperes?", "w": "w", "hz": "hz"}
_COUNT = "sequence|samples?"


@dataclass(frozen=True)
class Unit:
    kind: str = ""
    """`s`, `v`, `a`, `w`, `hz`, or empty for a count or for what is unknown."""
    scale: float = 1.0


def _pattern(*kinds: str) -> str:
    return rf"(?i:(?:{'|'.join(_SCALES)}) ?(?:{'|'.join(_KINDS[kind] for kind in kinds)})|{_COUNT})"


_ENDINGS = (
    rf"(.*?)\s*(?:[(\[]|\bin )\s*({_pattern(*_KINDS)})\s*[)\]]?",
    # `ch_a` and `V_pa` are not currents.
    rf"(.+?)\s*[_/]\s*({_pattern('s', 'v', 'hz')})",
    rf"(\W*(?i:t\b|time))[\s-]*({_pattern('s')})",
)


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[^\w\ufffd]|_", "", name.lower())


def parse_unit(text: str) -> Unit | None:
    """From `us`, `(mV)`, `Volt` or `[microseconds]`."""
    text = text.strip("()[] ").lower()
    for kind, spellings in _KINDS.items():
        if found := re.fullmatch(rf"({'|'.join(_SCALES)}) ?(?:{spellings})", text):
            return Unit(kind, _SCALES[found[1]])
    return Unit() if re.fullmatch(_COUNT, text) else None


def split_unit(name: str) -> tuple[str, Unit | None]:
    """The name and the unit in `CH1 (mV)`, `C1 in V`, `t_us` or `Time ms`."""
    found = next(filter(None, (re.fullmatch(ending, name) for ending in _ENDINGS)), None)
    return (found[1], parse_unit(found[2])) if found else (name, None)
