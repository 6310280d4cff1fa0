"""One SCPI conversation, in which every query gets its own answer and every error names its command."""

import math
import re
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import pyvisa

from hwloop.arrays import Array
from hwloop.errors import RunError
from hwloop_drivers.visa.commands import Commands
from hwloop_drivers.visa.config import VisaConfig

Reply = TypeVar("Reply")

_FIELD = re.compile(r"\s*\[(\d+)\]$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NO_READING = 9e37
"""SCPI writes infinity as 9.9e37, and "not a number" as 9.91e37."""
_MOST_ERRORS = 32
_SLOWEST_BYTES_PER_S = 50e3


class NoAnswer(RunError):
    """The instrument could not be reached, or did not reply in time."""


class Scpi:
    """Runs the entries of a command table. Only queries wait for the instrument."""

    def __init__(self, config: VisaConfig, commands: Commands) -> None:
        self._config, self._commands = config, commands
        self.name = f"{config.driver} at {config.resource}"
        self._resource: Any = None
        self._vxi11_socket: socket.socket | None = None
        self._in_step = False
        """False while a reply to an abandoned query may be on its way."""
        self._unchecked: list[str] = []
        try:
            self._write("*CLS")
            self.identity = self._ask("*IDN?", self._read_line)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        resource, self._resource = self._resource, None
        if resource is not None:
            with suppress(Exception):
                resource.close()

    def _drop(self) -> None:
        """Close after a failure. VXI-11 would first wait 5 s for the instrument to agree, with the LED still on."""
        if self._vxi11_socket is not None:
            with suppress(OSError):
                self._vxi11_socket.shutdown(socket.SHUT_RDWR)
        self.close()

    def send(self, script: Sequence[str], **values: float | str) -> None:
        """Without waiting. The next `check` reports any error."""
        for line in self._lines(script, values):
            self._write(line)

    def run(self, script: Sequence[str], **values: float | str) -> None:
        """Stop at the first command that the instrument refuses."""
        for line in self._lines(script, values):
            self._write(line)
            self.check()

    def keep_pace(self, query: Sequence[str]) -> None:
        """Wait for the instrument to work off what it was sent, unless it has stopped answering."""
        if self._in_step:
            with suppress(NoAnswer):
                self.text(query)

    def upload(self, script: Sequence[str], data: bytes) -> None:
        """`data` follows the last command."""
        *before, last = self._lines(script, {})
        self.run(before)
        self._write(last, data)
        self._ask("*OPC?", self._read_line, len(data) / _SLOWEST_BYTES_PER_S)
        self.check()

    def text(self, script: Sequence[str], wait_s: float = 0.0) -> str:
        """The reply to an entry's query, or its chosen field. It may take `wait_s` longer than the timeout."""
        last = self._lead_up(script)
        reply = self._query(_FIELD.sub("", last), self._read_line, wait_s).strip("\"'")
        if not (field := _FIELD.search(last)):
            return reply
        if int(field[1]) >= len(fields := reply.split(",")):
            raise RunError(f"{self.name} answered {last!r} with {reply!r}, which has too few fields.")
        return fields[int(field[1])].strip()

    def number(self, script: Sequence[str]) -> float:
        """NaN if the table has no such entry, or the instrument has no finite reading."""
        if not script:
            return math.nan
        reply = self.text(script)
        if (match := _NUMBER.match(reply)) is None:
            raise RunError(f"{self.name} answered {self._last(script)!r} with {reply!r}, which is no number.")
        return float(match[0]) if abs(float(match[0])) < _NO_READING else math.nan

    def is_on(self, script: Sequence[str]) -> bool:
        reply = self.text(script).upper()
        if reply in ("ON", "OFF"):
            return reply == "ON"
        if (match := _NUMBER.fullmatch(reply)) is None:
            raise RunError(f"{self.name} answered {self._last(script)!r} with {reply!r}, not on or off.")
        return float(match[0]) != 0

    def block(self, script: Sequence[str], encoding: str, points: int) -> Array:
        """An IEEE 488.2 block of about that many points."""
        kind, last = np.dtype(encoding), self._lead_up(script)

        def read() -> bytes:
            try:
                return bytes(self._resource.read_binary_values("B", container=bytes, expect_termination=True))
            except BaseException:
                # What is left of a block cannot be told from replies.
                self._drop()
                raise

        data = self._query(last, read, points * kind.itemsize / _SLOWEST_BYTES_PER_S)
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

    def check(self) -> None:
        """Empty the error queue, and raise what it held."""
        sent, errors = self._unchecked, []
        for _ in range(_MOST_ERRORS if self._commands.get_error else 0):
            reply = self._query(self._commands.get_error[-1], self._read_line)
            code = _NUMBER.match(reply.lstrip('"'))
            if float(code[0]) == 0 if code else "no error" in reply.lower():
                break
            errors.append(reply)
        self._unchecked = []
        if errors:
            after = f" after {' or '.join(map(repr, sent))}" if sent else ""
            raise RunError(
                f"{self.name} reported {'; '.join(dict.fromkeys(errors))}{after}. Check that the driver suits this "
                f"instrument ({self.identity}), and that the value is within its range."
            )

    def switch_off(self, output_off: Sequence[str], get_output: Sequence[str]) -> None:
        """Send the command even to an instrument that has stopped answering, then see that it took."""
        # A dropped connection swallows the first thing that is written to it, so the command may have to go twice.
        with suppress(NoAnswer):
            self.send(output_off)
        try:
            if not self.is_on(get_output):
                return
        except NoAnswer:
            self.send(output_off)
            raise
        self.send(output_off)
        if self.is_on(get_output):
            raise RunError(f"{self.name} still has its output on after {self._last(output_off)!r}.")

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

    def _write(self, command: str, data: bytes = b"") -> None:
        with self._talking(command):
            if data:
                self._write_long(command.encode() + data + b"\n")
            else:
                self._resource.write(command)
        if not command.startswith("*"):
            self._unchecked = [*self._unchecked[-2:], command]

    def _write_long(self, message: bytes) -> None:
        """PyVISA-py has no timeout on a socket's writes, and a stuck upload must not keep the LED on."""
        resource, done, allowed_s = self._resource, [], self._config.timeout_s + len(message) / _SLOWEST_BYTES_PER_S

        def write() -> None:
            with suppress(Exception):
                resource.timeout = 1000 * allowed_s
                done.append(resource.write_raw(message))

        thread = threading.Thread(target=write, daemon=True)
        try:
            thread.start()
            thread.join(allowed_s)
        finally:
            if not done:
                self._drop()
        if not done:
            raise TimeoutError("the upload did not finish")

    def _query(self, command: str, read: Callable[[], Reply], wait_s: float = 0.0) -> Reply:
        """One lost reply does not end a run. An instrument that has just failed gets no second wait."""
        if self._in_step:
            if self._resource is None:  # A write has just failed, and left no reply to read past.
                return self._ask(command, read, wait_s)
            with suppress(NoAnswer):
                return self._ask(command, read, wait_s)
        self._catch_up(command)
        try:
            return self._ask(command, read, wait_s)
        except NoAnswer as error:
            raise NoAnswer(
                f"{self.name} answers *IDN? but not {command!r}. Check that the driver suits this instrument "
                f"({self.identity}), or raise its timeout_s."
            ) from error

    def _ask(self, command: str, read: Callable[[], Reply], wait_s: float = 0.0) -> Reply:
        with self._talking(command):
            self._resource.timeout = 1000 * (self._config.timeout_s + wait_s)
            self._in_step = False
            self._resource.write(command)
            reply = read()
            self._in_step = True
            return reply

    def _catch_up(self, command: str) -> None:
        """Read past any late reply, up to one that is known. The abandoned query also leaves an error to clear."""
        with self._talking(command):
            try:
                self._resource.timeout = 1000 * self._config.timeout_s
                self._resource.write("*IDN?")
                while self._read_line() != self.identity:
                    pass
                self._resource.write("*CLS")
            except BaseException:
                self._drop()
                raise

    def _read_line(self) -> str:
        return str(self._resource.read()).strip()

    @contextmanager
    def _talking(self, command: str) -> Iterator[None]:
        """PyVISA's back ends raise `VisaIOError`, `OSError`, `ValueError` and bare `Exception`."""
        try:
            if self._resource is None:
                self._connect()
            yield
        except Exception as error:
            self._drop()
            cause = "no reply came in time" if "VI_ERROR_TMO" in str(error) else " ".join(str(error).split())
            raise NoAnswer(
                f"{self.name} did not answer {command!r}: {cause.rstrip('.')}. Check its power, its cable and its "
                "address, and that no other program is using it."
            ) from error

    def _connect(self) -> None:
        address, timeout_ms = self._config.address, round(1000 * self._config.timeout_s)
        # GPIB and USB need the vendor's library where there is one. A network does not.
        manager: Any = pyvisa.ResourceManager("@py" if address.startswith("TCPIP") else "")
        self._resource = manager.open_resource(
            address,
            open_timeout=timeout_ms,
            timeout=timeout_ms,
            read_termination="\n",
            write_termination="\n",
            encoding="latin-1",
        )
        link = manager.visalib.sessions[self._resource.session].interface if address.startswith("TCPIP") else None
        self._vxi11_socket = getattr(link, "sock", None)
        if isinstance(link, socket.socket):
            # Without this a query after a write waits 40 ms. PyVISA-py 0.8 refuses VI_ATTR_TCPIP_NODELAY.
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        elif not self._in_step:
            with suppress(pyvisa.VisaIOError, NotImplementedError):
                self._resource.clear()
