"""Making an emulated instrument misbehave at random, on a socket or on a wire in memory."""

import re
import time
from collections import deque
from types import SimpleNamespace

import pyvisa

REPLY_FAULTS = ("add", "drop", "repeat", "garble", "delay")
CONNECTION_FAULTS = ("lose the command", "hang up", "restart", "meddle")
"""Each drops the connection. While it is down, a restart changes every setting, and meddling changes the modes."""
COMMAND_FAULTS = ("ignore", "mishear")
FAULTS = (*REPLY_FAULTS, *CONNECTION_FAULTS, *COMMAND_FAULTS)
STRAYS = (b"", b"", b"0", b"1", b"ON", b"OFF", b"0.96", b"CURR", b'+0,"No error"', b"\xff\x00")
ABSURD = (b"9.9E37", b"9.91E37", b"-1", b"1E3", b"0.96", b"nan", b"", b"?", b"\xf8\x80")


class Mischief:
    """Takes over an instrument's side of its connections. Each command meets a fault with the chance `rate`."""

    def __init__(self, instrument, rng, rate=0.0, faults=FAULTS):
        self.instrument, self.rng, self.rate, self.faults = instrument, rng, rate, faults
        self.sore_spot = None
        """Commands that hold these bytes meet a fault one time in three."""
        self.planned = {}
        """By the count of commands before it, a fault that is sure to happen."""
        self.count, self.done, self._replies = 0, [], deque([b"1\n"], 3)
        self.after = lambda: None
        """Called whenever the instrument's state may have changed."""
        instrument.deliver = self.deliver

    def deliver(self, message, connection):
        instrument, rng = self.instrument, self.rng
        with instrument._busy:
            # One parser serves all connections, and a new one ends the one before.
            if instrument._connections and connection is not instrument._connections[-1]:
                raise ConnectionAbortedError
            rate = 1 / 3 if self.sore_spot and self.sore_spot in message[:40] else self.rate
            fault = self.planned.get(self.count) or (rng.choice(self.faults) if rng.random() < rate else None)
            self.count += 1
            self.done += [fault] if fault else []
            if fault == "restart":
                instrument.on = False
                instrument.scramble(rng)
            elif fault == "meddle":
                instrument.meddle(rng)
            heard = b"X" + message if fault == "mishear" else message
            unheard = fault in ("lose the command", "restart", "meddle", "ignore")
            reply = b"" if unheard else instrument._answer(heard) or b""
            self.after()
        if fault in CONNECTION_FAULTS:
            raise ConnectionAbortedError
        if fault == "delay":
            getattr(connection, "pause", time.sleep)(rng.uniform(0.5, 2.5) * self.timeout_s)
        sent = self._spoilt(reply, fault)
        self._replies += [reply] if 0 < len(reply) < 200 else []
        if sent:
            connection.sendall(sent)

    timeout_s = 0.1

    def _spoilt(self, reply, fault):
        rng = self.rng
        if fault == "add":
            stray = rng.choice([*self._replies, *(line + b"\n" for line in STRAYS)])
            return rng.choice([stray + reply, reply + stray])
        if fault == "garble" and reply:
            place = rng.randrange(min(len(reply), 20))
            return rng.choice(
                [
                    rng.choice(ABSURD) + b"\n",
                    rng.choice(STRAYS) + b"\n",
                    re.sub(rb"\d", lambda _: b"%d" % rng.randrange(10), reply, count=1),
                    reply.replace(b"E-0", b"E+0", 1),
                    reply[:place] + bytes([reply[place] ^ 1 << rng.randrange(8)]) + reply[place + 1 :],
                    reply[:place] + reply[place + 1 :],
                ]
            )
        return {"drop": b"", "repeat": 2 * reply}.get(fault, reply)


class Wire:
    """Stands in for PyVISA's resources, with no real waiting, so that a seed always gives the same run.

    With `keeps_replies`, late replies outlast closing and clearing, as they do on a serial line.
    """

    session = None

    def __init__(self, instrument, keeps_replies):
        self._instrument, self._keeps_replies = instrument, keeps_replies
        self._unread, self._late_s, self._late = bytearray(), 0.0, bytearray()
        self._swallowed = None
        """Writes since the instrument hung up. The first seems to succeed."""
        self.before_io = lambda: None

    def open(self, timeout):
        self.timeout, self._swallowed = timeout, None
        if not self._keeps_replies:
            self._late_s = 0.0
            self._unread.clear()
            self._late.clear()
        return self

    def pause(self, seconds):
        self._late_s += seconds

    def sendall(self, data):
        (self._late if self._late_s else self._unread).extend(data)

    def write(self, command):
        self.write_raw(command.encode() + b"\n")

    def write_raw(self, message):
        if self._swallowed is not None:
            self._swallowed += 1
            if self._swallowed > 1:
                raise BrokenPipeError("Broken pipe")
            return
        try:
            self._instrument.deliver(message, self)
        except ConnectionAbortedError:
            self._swallowed = 0

    def read(self):
        self.before_io()
        self._wait_until(lambda: b"\n" in self._unread)
        return self._take(self._unread.index(b"\n") + 1).decode("latin-1")

    def read_binary_values(self, *_, **__):
        self._wait_until(lambda: b"#" in self._unread and b"\n" in self._unread)
        start, length = pyvisa.util.parse_ieee_block_header(bytes(self._unread[:400]))
        self._wait_until(lambda: len(self._unread) > start + length)
        return self._take(start + length + 1)[start:-1]

    def _wait_until(self, condition):
        if not condition():
            self._late_s = max(0.0, self._late_s - self.timeout / 1000)
            if not self._late_s:
                self._unread += self._late
                self._late.clear()
        if not condition():
            raise pyvisa.VisaIOError(pyvisa.constants.StatusCode.error_timeout)

    def _take(self, count):
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken

    def clear(self):
        self._unread.clear()

    def close(self):
        pass


def resource_manager(wires):
    """What `pyvisa.ResourceManager` returns, for wires by address."""
    return SimpleNamespace(visalib=None, open_resource=lambda address, timeout, **_: wires[address].open(timeout))
