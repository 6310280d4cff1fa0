"""The connection to one VISA instrument. It moves lines and blocks, and closes itself at the first failure."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyvisa

from hwloop.errors import RunError
from hwloop_drivers.visa.config import VisaConfig

_LARGEST_USB_TRANSFER = 2**31


class NoAnswer(RunError):
    """The instrument could not be reached, or did not reply in time."""


class Port:
    """It never reconnects by itself, since what was last written to a lost connection may not have arrived."""

    def __init__(self, config: VisaConfig) -> None:
        self._config = config
        self.name = f"{config.driver} at {config.resource}"
        self._resource: Any = None
        self._vxi11_socket: socket.socket | None = None
        self._command = ""
        """The last one written, for errors to name."""

    def open(self, command: str) -> None:
        """Connect if need be, in order to send `command`."""
        self._command = command
        if self._resource is None:
            with self._talking():
                self._connect()

    def write(self, command: str) -> None:
        self._command = command
        with self._talking():
            self._resource.timeout = 1000 * self._config.timeout_s
            self._resource.write(command)

    def write_long(self, command: str, data: bytes) -> None:
        """PyVISA-py has no timeout on a socket's writes, and a stuck upload must not keep the LED on."""
        self._command = command
        resource = self._resource
        allowed_s = self._config.timeout_s + len(data) / self._config.slowest_bytes_per_s
        done = threading.Event()

        def write() -> None:
            with suppress(Exception):
                resource.timeout = 1000 * allowed_s
                resource.write_raw(command.encode() + data + self._config.line_end.encode())
                done.set()

        thread = threading.Thread(target=write, daemon=True)
        with self._talking(), self._unless_cut_short():
            thread.start()
            thread.join(allowed_s)
            if not done.is_set():
                raise TimeoutError("the upload did not finish")

    def read_line(self, wait_s: float = 0.0) -> str:
        """It may take `wait_s` longer than the timeout."""
        with self._talking():
            self._resource.timeout = 1000 * (self._config.timeout_s + wait_s)
            return str(self._resource.read()).strip()

    def read_block(self, size: int) -> bytes:
        """An IEEE 488.2 block of about `size` bytes."""
        with self._talking(), self._unless_cut_short():
            self._resource.timeout = 1000 * (self._config.timeout_s + size / self._config.slowest_bytes_per_s)
            return bytes(self._resource.read_binary_values("B", container=bytes, expect_termination=True))

    def close(self) -> None:
        resource = self._resource
        self._resource = None
        if resource is not None:
            with suppress(Exception):
                resource.close()

    def _drop(self) -> None:
        """Close after a failure. VXI-11 would first wait 5 s for the instrument to agree, with the LED still on."""
        if self._vxi11_socket is not None:
            with suppress(OSError):
                self._vxi11_socket.shutdown(socket.SHUT_RDWR)
        self.close()

    @contextmanager
    def _unless_cut_short(self) -> Iterator[None]:
        """What Ctrl-C leaves of a block cannot be told from commands or replies."""
        try:
            yield
        except BaseException:
            self._drop()
            raise

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """PyVISA's back ends raise `VisaIOError`, `OSError`, `ValueError` and bare `Exception`."""
        try:
            yield
        except Exception as error:
            self._drop()
            cause = "no reply came in time" if "VI_ERROR_TMO" in str(error) else " ".join(str(error).split())
            serial = ", its baud_rate and terminator" if self._config.is_serial else ""
            raise NoAnswer(
                f"{self.name} did not answer {self._command!r}: {cause.rstrip('.')}. Check its power, its cable"
                f"{serial} and its address, and that no other program is using it."
            ) from error

    def _connect(self) -> None:
        config = self._config
        timeout_ms = round(1000 * config.timeout_s)
        # GPIB and USB need the vendor's library where there is one. A network does not.
        manager: Any = pyvisa.ResourceManager("@py" if config.address.startswith("TCPIP") else "")
        self._resource = manager.open_resource(
            config.address,
            open_timeout=timeout_ms,
            timeout=timeout_ms,
            read_termination=config.line_end,
            write_termination=config.line_end,
            encoding="latin-1",
            **config.serial_attributes,
        )
        # Only PyVISA-py has sessions.
        session = getattr(manager.visalib, "sessions", {}).get(self._resource.session)
        link: Any = getattr(session, "interface", None)
        self._vxi11_socket = getattr(link, "sock", None)
        if hasattr(link, "usb_send_ep"):
            # PyVISA-py cuts a message at this size, and puts an empty transfer after each piece. USB needs no cut.
            link.usb_send_ep.wMaxPacketSize = _LARGEST_USB_TRANSFER
        if isinstance(link, socket.socket):
            # Without this a query after a write waits 40 ms. PyVISA-py 0.8 refuses VI_ATTR_TCPIP_NODELAY.
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            with suppress(pyvisa.VisaIOError, NotImplementedError):
                self._resource.clear()
