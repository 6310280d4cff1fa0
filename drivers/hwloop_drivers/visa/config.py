"""The keys that every VISA instrument has."""

import socket
from contextlib import suppress
from importlib.metadata import version
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator
from pyvisa import rname

from hwloop.bench.devices import DeviceConfig
from hwloop.section import KeyProblem
from hwloop_drivers.visa.commands import Commands
from hwloop_drivers.visa.tables import Table

CUSTOM = "scpi"
_ADDRESS = (
    "must be the instrument's VISA address, such as TCPIP::192.168.1.5::INSTR, TCPIP::192.168.1.5::5025::SOCKET or "
    "GPIB0::24::INSTR, since hwloop never searches for one"
)
_MAIN_DOORS = ("inst0", "hislip0", "5025", "5555")
"""Ways in to the instrument at a host. Other ports and names may lead through a gateway to different ones."""


class VisaConfig(DeviceConfig):
    address_keys: ClassVar[tuple[str, ...]] = ("resource",)
    fixed_keys: ClassVar[tuple[str, ...]] = ("channel", "timeout_s")
    tables: ClassVar[dict[str, Table]]

    resource: str = Field(pattern=r"^[^\s?*]+$", description=_ADDRESS)
    channel: int = Field(1, ge=1, le=16)
    timeout_s: float = Field(2.0, ge=0.05, le=600)
    commands: Commands | None = None

    @model_validator(mode="after")
    def _check_instrument(self) -> Self:
        try:
            rname.parse_resource_name(_spelt(self.resource))
        except (ValueError, IndexError):
            raise KeyProblem("resource", self.resource, _ADDRESS) from None
        if self.driver not in (*self.tables, CUSTOM):
            raise KeyProblem("driver", self.driver, f"must be one of {', '.join(self.tables)} or {CUSTOM}")
        if self.driver == CUSTOM and self.commands is None:
            raise KeyProblem("driver", self.driver, "needs a table of commands, as docs/drivers.md shows")
        if self.driver != CUSTOM and self.commands is not None:
            raise KeyProblem("driver", self.driver, f"must be {CUSTOM} to take a table of commands")
        if self.channel != 1 and "{n}" not in str(self.tables.get(self.driver, self.commands)):
            raise KeyProblem("channel", self.channel, "must be 1, since this instrument's commands name no channel")
        return self

    @property
    def address(self) -> str:
        return str(rname.parse_resource_name(_spelt(self.resource)))

    def addresses(self) -> list[str]:
        name: Any = rname.parse_resource_name(self.address)
        if name.interface_type != "TCPIP":
            return [self.address.lower()]
        host, _, port = name.host_address.lower().partition(",")  # VXI-11 may name its port, as host,port
        with suppress(OSError, UnicodeError):
            host = socket.gethostbyname(host)
        door = (name.port if name.resource_class == "SOCKET" else name.lan_device_name).lower()
        return [":".join(part for part in (host, port, door) if part and part not in _MAIN_DOORS)]

    def software(self) -> str:
        return f"PyVISA {version('pyvisa')} with PyVISA-py {version('pyvisa-py')}"


def _spelt(resource: str) -> str:
    """VISA ignores the case of an address, and PyVISA does not ignore that of its last part."""
    head, _, last = resource.rpartition("::")
    return f"{head}::{last.upper()}" if last.upper() in ("SOCKET", "INSTR") else resource
