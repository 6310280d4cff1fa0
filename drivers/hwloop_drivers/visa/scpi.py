"""Running the entries of a command table, and making sense of the replies. Every error names its command."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import RunError
from hwloop_drivers.visa.commands import Commands
from hwloop_drivers.visa.config import VisaConfig
from hwloop_drivers.visa.conversation import Conversation, Refused
from hwloop_drivers.visa.port import NoAnswer, Port

_FIELD = re.compile(r"\s*\[(\d+)\]$")
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*[a-z]*([,;].*)?", re.IGNORECASE)
"""With any unit, and any further fields."""
_ERROR_CODE = re.compile(r'"?([-+]?\d+)(\.0*)?(?![\w.])')
_UNKNOWN_COMMAND = re.compile(r'"?-(1\d\d|241)\b')
"""SCPI's command errors, and "hardware missing"."""
_NO_READING = 9e37
"""SCPI writes infinity as 9.9e37, and "not a number" as 9.91e37."""
_MOST_ERRORS = 32
_REFUSALS = 3
"""Noise on a serial line can make a command unknown once."""
_SWITCH = {"ON": "1", "OFF": "0"}


class Scpi(Conversation):
    """Its methods belong inside `transact`, except `send_unheard` and `switch_off`."""

    def __init__(self, config: VisaConfig, commands: Commands) -> None:
        super().__init__(Port(config))
        self._config = config
        self._commands = commands
        self._unchecked: list[str] = []
        self._modes: list[str] = []
        """Those of the table's modes that this instrument has."""
        self._modes_set_in = 0

    def close(self) -> None:
        self.port.close()

    def send(self, script: Sequence[str], **values: float | str) -> None:
        """Without waiting. The next `check` reports any error."""
        for line in self._lines(script, values):
            self._write(line)

    def run(self, script: Sequence[str], **values: float | str) -> None:
        """Stop at the first command that the instrument refuses."""
        for line in self._lines(script, values):
            self._write(line)
            self.check()

    def offer(self, script: Sequence[str], **values: float | str) -> bool:
        """Send what not every model has. Returns whether this one knew the commands."""
        for _ in range(_REFUSALS):
            self.send(script, **values)
            if not any(map(_UNKNOWN_COMMAND.match, self.errors())):
                return True
        return False

    def send_unheard(self, script: Sequence[str], **values: float | str) -> None:
        """For an instrument that may still obey, though it has stopped answering."""
        lines = self._lines(script, values)

        def write() -> None:
            self.port.open(lines[-1])
            for line in lines:
                self._write(line)

        # A connection that the instrument has dropped shows it only when it is written to.
        self._in_step = False
        try:
            write()
        except NoAnswer:
            write()

    def upload(self, script: Sequence[str], data: bytes) -> None:
        """`data` follows the last command."""
        *before, last = self._lines(script, {})
        self.run(before)
        self.port.write_long(last, data)
        self._unchecked = [last]
        self.ask("*OPC?", len(data) / self._config.slowest_bytes_per_s)
        self.check()

    def set_modes(self) -> None:
        """Undo what an earlier user may have switched on, once in each session."""
        if self._modes_set_in != self.session:
            self.run(self._commands.modes)
            known = [mode for mode in self._commands.optional_modes if self.offer([mode])]
            self._modes = [*self._commands.modes, *known]
            self._modes_set_in = self.session

    def confirm_modes(self) -> None:
        for mode in self._modes:
            header, _, wanted = mode.partition(" ")
            query = [f"{header}?"]
            if not _is_same(given := self.text(query), wanted.strip().strip("\"'")):
                raise RunError(
                    f"{self.name} was told {self._last([mode])!r}, but {self._last(query)!r} gives {given!r}. Change "
                    "that on its front panel, or reset it."
                )

    def text(self, script: Sequence[str], wait_s: float = 0.0, *, twice: bool = False) -> str:
        """The reply to an entry's query, or its chosen field. It may take `wait_s` longer than the timeout.

        A reply that is acted on, and not just compared with what it should be, is asked for `twice`.
        """
        last = self._lead_up(script)
        query = _FIELD.sub("", last)
        reply = self.ask(query, wait_s)
        if twice and (again := self.ask(query, wait_s)) != reply:
            raise self.nonsense(query, again, f"not the {reply[:80]!r} that it had just given")
        if not (reply.isascii() and reply.isprintable()):
            raise self.nonsense(query, reply, "not text")
        reply = reply.strip("\"'")
        if not (field := _FIELD.search(last)):
            return reply
        if int(field[1]) >= len(fields := reply.split(",")):
            raise self.nonsense(last, reply, "short of that field")
        return fields[int(field[1])].strip()

    def number(self, script: Sequence[str], *, twice: bool = False) -> float:
        """NaN if the table has no such entry, or the instrument has no finite reading."""
        if not script:
            return math.nan
        reply = self.text(script, twice=twice)
        if (match := _NUMBER.fullmatch(reply)) is None:
            raise self.nonsense(self._last(script), reply, "no number")
        return float(match[1]) if abs(float(match[1])) < _NO_READING else math.nan

    def is_on(self, script: Sequence[str], *, twice: bool = False) -> bool:
        reply = self.text(script, twice=twice)
        with suppress(ValueError):
            return float(_SWITCH.get(reply.upper(), reply)) != 0
        raise self.nonsense(self._last(script), reply, "neither on nor off")

    def block(self, script: Sequence[str], encoding: str, points: int) -> Array:
        """An IEEE 488.2 block of about that many points."""
        kind = np.dtype(encoding)
        self.port.write(self._lead_up(script))
        data = self.port.read_block(points * kind.itemsize)
        return np.frombuffer(data, kind, len(data) // kind.itemsize)

    def confirm(self, script: Sequence[str], what: str, wanted: float, tolerance: float) -> float:
        """Read a setting back. Instruments round and clamp without a word."""
        given = self.number(script)
        if not abs(given - wanted) <= tolerance:
            raise RunError(
                f"{self.name} was set to {wanted:g} for {what}, but {self._last(script)!r} gives {given:g}. "
                "Check the instrument's range and its front-panel limits."
            )
        return given

    def errors(self) -> list[str]:
        """Empty the error queue."""
        errors = []
        for _ in range(_MOST_ERRORS if self._commands.get_error else 0):
            reply = self.ask(self._commands.get_error[-1])
            code = _ERROR_CODE.match(reply)
            if "no error" in reply.lower() or (code and int(code[1]) == 0):
                break
            if not (code and "," in reply):
                raise self.nonsense(self._commands.get_error[-1], reply, "an error, or no answer to it")
            errors.append(reply)
        self._unchecked = []
        return errors

    def check(self) -> None:
        """Raise what the error queue holds."""
        sent = self._unchecked
        if errors := self.errors():
            after = f" after {' or '.join(map(repr, sent))}" if sent else ""
            raise Refused(
                f"{self.name} reported {'; '.join(dict.fromkeys(errors))}{after}. Check that the driver suits this "
                f"instrument ({self.identity}), and that the value is within its range."
            )

    def require_off(self, output_off: Sequence[str], get_output: Sequence[str]) -> None:
        self.send(output_off)
        if self.is_on(get_output, twice=True):
            raise RunError(f"{self.name} still has its output on after {self._last(output_off)!r}.")

    def switch_off(self, output_off: Sequence[str], get_output: Sequence[str]) -> None:
        """Send the command even to an instrument that has stopped answering, and see that it took."""
        try:
            if self.silent:
                self.send_unheard(output_off)
            self.transact(lambda: self.require_off(output_off, get_output))
        except RunError:
            with suppress(NoAnswer):
                self.send_unheard(output_off)
            raise

    def _lines(self, script: Sequence[str], values: dict[str, float | str]) -> list[str]:
        texts = {name: value if isinstance(value, str) else f"{value:.12g}" for name, value in values.items()}
        texts["n"] = str(self._config.channel)
        lines = [*self._commands.select, *script] if script else []
        return [re.sub(r"\{(\w+)\}", lambda name: texts[name[1]], line) for line in lines]

    def _last(self, script: Sequence[str]) -> str:
        return self._lines(script, {})[-1]

    def _lead_up(self, script: Sequence[str]) -> str:
        """Send the commands that come before an entry's query, and return that query."""
        *before, query = self._lines(script, {})
        for line in before:
            self._write(line)
        return query

    def _write(self, command: str) -> None:
        self.port.write(command)
        self._unchecked = [*self._unchecked[-2:], command]


def _is_same(reply: str, wanted: str) -> bool:
    """A switch may be a word or a number, and a word may be given in its long form or its short one."""
    reply, wanted = (_SWITCH.get(text.upper(), text.upper()) for text in (reply, wanted))
    try:
        return float(reply) == float(wanted)
    except ValueError:
        return reply.startswith(wanted) or wanted.startswith(reply) if reply and wanted else reply == wanted
