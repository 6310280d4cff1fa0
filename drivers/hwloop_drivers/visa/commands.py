"""What a command table holds. Those in `tables` and those in a bench file have the same form.

An entry is a command or a list of them. `{n}` stands for the channel, and other names in braces for numbers. An entry
that reads something ends in a query, and `[k]` after it takes field `k` of the reply.
"""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hwloop.section import KeyProblem, Section


def _as_script(value: Any) -> Any:
    lines = [value] if isinstance(value, str) else value
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise ValueError("must be a command in quotes, or a list of them")
    if not all(line.isascii() and line.isprintable() for line in lines):
        raise ValueError("must be plain ASCII, with each command on one line")
    return tuple(line for line in lines if line.strip())


Script = Annotated[tuple[str, ...], BeforeValidator(_as_script)]
Amounts = Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1)]
Accuracy = Annotated[Amounts, Field(min_length=2, max_length=2)]
"""As a data sheet gives it: a percentage, and then amperes."""
Encoding = Literal["u1", "i1", "<u2", ">u2", "<i2", ">i2"]
_NEEDED = "must be a command in quotes, or a list of them"


class Commands(Section):
    _values: ClassVar[dict[str, set[str]]] = {}
    """The names in braces that each entry may use, of which it must use one."""

    select: Script = ()
    """Sent before every entry, for instruments whose commands do not name the channel."""
    setup: Script = ()
    modes: Script = ()
    """Each is a header and the value that it must have. It is set, and read back."""
    optional_modes: Script = ()
    """The same, for those that some models lack."""
    get_error: Script = ("SYST:ERR?",)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, field in type(self).model_fields.items():
            if field.annotation != tuple[str, ...]:
                continue
            script, values = getattr(self, key), self._values.get(key, set())
            if not script:
                if field.is_required():
                    raise KeyProblem(key, "", _NEEDED)
                continue
            text = " ".join(script)
            used = set(re.findall(r"\{(\w*)\}", text)) - {"n"}
            if used - values or (values and not used):
                names = " or ".join(f"{{{name}}}" for name in sorted(values))
                raise KeyProblem(key, text, f"must hold {names}" if values else "may hold only {n} in braces")
            if key.endswith("modes") and any(len(mode.split()) != 2 for mode in script):
                raise KeyProblem(key, text, "must each be a header, a space and one value")
            reads = key.startswith(("get_", "measure_"))
            if ["?" in line for line in script] != [False] * (len(script) - 1) + [reads]:
                raise KeyProblem(key, text, "must end in its only query" if reads else "must not hold a query")
        return self


class BiasCommands(Commands):
    _values: ClassVar[dict[str, set[str]]] = {
        key: {"value"} for key in ("set_current", "set_compliance", "set_current_limit")
    }

    get_language: Script = ()
    """Must answer `SCPI`."""
    set_mode: Script = ()
    get_mode: Script = ()
    mode_reply: str = "CURR"
    set_compliance: Script = ()
    get_compliance: Script = ()
    set_current_limit: Script = ()
    """Given `limits.max_current_a`."""
    get_current_limit: Script = ()
    set_current: Script = Field(description=_NEEDED)
    get_current: Script = Field(description=_NEEDED)
    output_on: Script = Field(description=_NEEDED)
    output_off: Script = Field(description=_NEEDED)
    get_output: Script = Field(description=_NEEDED)
    measure_current: Script = ()
    measure_voltage: Script = ()
    get_tripped: Script = ()
    tripped_reply: str = "1"
    least_current_a: Amounts | None = Field(None, description="must be a list of amperes, one for each channel")
    """The last stands for any further channels."""
    setting_error: Accuracy | None = Field(None, description="must be [percent, amperes]")
    reading_error: Accuracy | None = Field(None, description="must be [percent, amperes]")

    @model_validator(mode="after")
    def _check_protection(self) -> Self:
        if not (self.set_compliance or self.set_current_limit):
            raise KeyProblem("set_compliance", "", "must be given, or set_current_limit if there is no voltage limit")
        return self


class GeneratorCommands(Commands):
    _values: ClassVar[dict[str, set[str]]] = {
        "set_load": {"value"},
        "set_tone": {"frequency", "vpp"},
        "set_record": {"rate", "frequency", "vpp", "offset"},
    }

    set_load: Script = Field(description=_NEEDED)
    get_load: Script = ()
    high_z: str = Field("INF", pattern=r"^\w+$", description="must be one word")
    set_tone: Script = Field(description=_NEEDED)
    get_frequency: Script = Field(description=_NEEDED)
    get_vpp: Script = Field(description=_NEEDED)
    get_offset: Script = Field(description=_NEEDED)
    output_on: Script = Field(description=_NEEDED)
    output_off: Script = Field(description=_NEEDED)
    get_output: Script = Field(description=_NEEDED)

    upload: Script = ()
    """The codes follow its last command."""
    encoding: Encoding | Literal["text"] = "text"
    lowest_code: int = -32767
    highest_code: int = 32767
    upload_floats: Script = ()
    """For a record of more than `most_codes` points. A block of little-endian float32 from -1 to 1 follows it."""
    most_codes: int | None = Field(None, ge=1)
    get_points: Script = ()
    set_record: Script = ()
    get_rate: Script = ()
    """Without it, `get_frequency` gives how often the whole record repeats."""


class ScopeCommands(Commands):
    _values: ClassVar[dict[str, set[str]]] = {
        "set_volts_per_division": {"value"},
        "set_timebase": {"seconds_per_division", "points"},
        "set_piece": {"first", "last"},
    }

    set_volts_per_division: Script = Field(description=_NEEDED)
    get_volts_per_division: Script = Field(description=_NEEDED)
    set_timebase: Script = Field(description=_NEEDED)
    time_divisions: int = Field(10, ge=1)
    points: int = Field(100_000, ge=100)
    get_points: Script = ()
    points_factors: Amounts | None = Field(None, description="must be a list of numbers")
    """Multiples of the points to try in turn, until `get_points` shows that the scope took one."""
    acquire: Script = Field(description=_NEEDED)
    get_state: Script = ("*OPC?",)
    done_reply: str = "1"
    force_trigger: Script = ()
    get_preamble: Script = Field(description=_NEEDED)
    set_piece: Script = ()
    """With it, the record is read `piece_points` at a time. Points count from 1."""
    piece_points: int = Field(250_000, ge=1)
    get_data: Script = Field(description=_NEEDED)
    encoding: Encoding = "u1"
    origin_in: Literal["volts", "codes"] = "volts"
    """The unit of the preamble's `yorigin`."""
    gap_code: int | None = None
