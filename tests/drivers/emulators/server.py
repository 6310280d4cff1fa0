"""An instrument's socket, its parser and its error queue."""

import re
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from tests.drivers.emulators import vxi11


class Refused(Exception):
    """Goes to the error queue."""


class Entry(NamedTuple):
    time: float
    command: str
    on: bool
    level: float
    """The state after the command: amperes for a supply, Vpp for a generator."""


def number(text, low=-1e30, high=1e30):
    try:
        value = float(text)
    except ValueError:
        raise Refused('-104,"Data type error"') from None
    if not low <= value <= high:
        raise Refused('-222,"Data out of range"')
    return value


def choice(text, *allowed):
    if (word := text.strip("'\"").upper()) not in allowed:
        raise Refused('-224,"Illegal parameter value"')
    return word


def switch(text):
    return choice(text, "0", "1", "ON", "OFF") in ("1", "ON")


def block(data):
    return f"#9{len(data):09d}".encode() + data


def _block_in(message):
    """Where the header of a block starts, and where its data start and end."""
    if not (start := re.match(rb"[ -~]{0,80}?#(\d)", message)):
        return None
    first = start.end() + int(start[1])
    return start.end() - 2, first, first + int(message[start.end() : first])


@cache
def _pattern(header):
    """`SOURce#:CURRent[:LEVel]` takes either form of each word, and leaves out what is in brackets."""
    words = re.sub(r"([A-Z]+)([a-z]+)", lambda word: f"{word[1]}(?:{word[2]})?", header)
    for old, new in (("*", r"\*"), ("[", "(?:"), ("]", ")?"), ("#", r"(?P<channel>\d)?")):
        words = words.replace(old, new)
    return re.compile(":?" + words, re.IGNORECASE)


class Instrument:
    identity = ""
    channel = 1
    """The one that is wired up. Commands to another are refused."""
    on, level = False, 0.0
    vxi11 = unplugged = False
    one_client = False
    """Whether it turns a second connection away, as many instruments do."""

    def __init__(self):
        self.log, self.refused, self.errors = [], [], []
        self.silent = False
        """Obeys, but never replies."""
        self.delays = {}
        """Seconds by which the next reply to a query comes late."""
        self.before = None
        """Called with each command before it is carried out."""
        self._headers, self._connections, self._busy = [], [], threading.RLock()
        self.add("*IDN", get=lambda: self.identity)
        self.add("*OPC", get=lambda: "1")
        self.add("*CLS", lambda _: self.errors.clear())
        self.add("SYSTem:ERRor", get=lambda: self.errors.pop(0) if self.errors else '+0,"No error"')
        self.modes = {}
        """By header, the settings that only an earlier user would have changed."""
        self._choices, self._listener = {}, None

    @property
    def port(self):
        if self._listener is None:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self._port = self._listener.getsockname()[1]
            threading.Thread(target=self._accept, daemon=True).start()
        return self._port

    @property
    def resource(self):
        return f"TCPIP::127.0.0.1,{self.port}::INSTR" if self.vxi11 else f"TCPIP::127.0.0.1::{self.port}::SOCKET"

    def add(self, header, put=None, get=None):
        self._headers.append((_pattern(header), put, get))

    def setting(self, header, name, parse=number, show="{:+.8E}".format):
        self.add(header, lambda text: setattr(self, name, parse(text)), lambda: show(getattr(self, name)))

    def mode_setting(self, header, *choices):
        """It starts at the first choice."""
        words = dict(zip(("OFF", "ON"), choices, strict=False)) if choices == ("0", "1") else {}

        def put(text):
            self.modes[header] = choice(words.get(text, text), *choices)

        self.modes[header], self._choices[header] = choices[0], choices
        self.add(header, put, lambda: self.modes[header] or '""')

    def scramble(self, rng):
        """Leave it as any earlier user might have, with its output off."""
        self._scramble_modes(rng)
        self.errors = ['-410,"Query INTERRUPTED"'] * rng.randrange(3)

    def meddle(self, rng):
        """Change what does no harm until the next command."""
        if not self.on:
            self.scramble(rng)

    def _scramble_modes(self, rng):
        self.modes = {header: rng.choice(choices) for header, choices in self._choices.items()}

    def arguments(self, header, text):
        """A place for dialects that name the channel among the arguments."""
        return text

    @property
    def commands(self):
        return [entry.command for entry in self.log]

    def wait_for(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.commands[-10:]
            time.sleep(0.002)

    def hang_up(self):
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def unplug(self):
        self.unplugged = True
        if self._listener is not None:
            with suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
        self.hang_up()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                if self.one_client and any(other.fileno() >= 0 for other in self._connections):
                    connection.close()
                    continue
                self._connections.append(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.vxi11:
                vxi11.serve(connection, stream, self._answer)
            while line := stream.readline():
                if places := _block_in(line):
                    line += stream.read(max(0, places[2] + 1 - len(line)))
                self.deliver(line, connection)

    def deliver(self, message, connection):
        if reply := self._answer(message):
            connection.sendall(reply)

    def _answer(self, message):
        if self.unplugged:  # On Windows, a read that was already waiting outlives the shutdown.
            raise ConnectionAbortedError
        data = None
        if places := _block_in(message):
            message, data = message[: places[0]], message[places[1] : places[2]]
        command = message.decode().strip()
        if self.before:
            self.before(command)
        reply = self._obey(command, data)
        if reply is None or self.silent:
            return None
        time.sleep(self.delays.pop(command, 0))
        return (reply if isinstance(reply, bytes) else reply.encode()) + b"\n"

    def _obey(self, command, data):
        header, _, text = command.partition(" ")
        with self._busy:
            try:
                for pattern, put, get in self._headers:
                    action = get if header.endswith("?") else put
                    if action and (match := pattern.fullmatch(header.removesuffix("?"))):
                        if int(match.groupdict(1).get("channel", self.channel)) != self.channel:
                            raise Refused('-114,"Header suffix out of range"')
                        text = self.arguments(header, text.strip())
                        if header.endswith("?"):
                            return get()
                        put(text if data is None else (text, data))
                        return None
                raise Refused('-113,"Undefined header"')
            except Refused as error:
                self.errors.append(str(error))
                self.refused.append(command[:80])
                return None
            finally:
                self.log.append(Entry(time.monotonic(), command[:80], self.on, self.level))
