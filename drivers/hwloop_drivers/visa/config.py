"""The keys that every VISA instrument has."""

import socket
from contextlib import suppress
from importlib.metadata import version
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator
from pyvisa import constants, rname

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
_SERIAL_KEYS = ("baud_rate", "data_bits", "parity", "stop_bits", "flow_control")
_LINE_ENDS = {"lf": "\n", "cr": "\r", "crlf": "\r\n"}
_USUAL_BAUD_RATE = 9600
_MOST_BITS_PER_BYTE = 12
_SLOWEST_BUS_BYTES_PER_S = 50e3


class VisaConfig(DeviceConfig):
    address_keys: ClassVar[tuple[str, ...]] = ("resource",)
    fixed_keys: ClassVar[tuple[str, ...]] = ("channel", "timeout_s", "terminator", *_SERIAL_KEYS)
    output_keys: ClassVar[tuple[str, ...]] = ("channel", "commands")
    off_commands: ClassVar[tuple[str, ...]] = ("select", "output_off", "get_output")
    """The entries of a command table that switching off uses."""
    tables: ClassVar[dict[str, Table]]

    resource: str = Field(pattern=r"^[^\s?*]+$", description=_ADDRESS)
    channel: int = Field(1, ge=1, le=16)
    timeout_s: float = Field(2.0, ge=0.05, le=600)
    terminator: Literal["lf", "cr", "crlf"] | None = None
    baud_rate: int | None = Field(None, ge=50, le=4_000_000)
    data_bits: int | None = Field(None, ge=7, le=8)
    parity: Literal["none", "even", "odd"] | None = None
    stop_bits: int | None = Field(None, ge=1, le=2)
    flow_control: Literal["none", "xon-xoff", "rts-cts", "dtr-dsr"] | None = None
    commands: Commands | None = None

    @field_validator("terminator", "parity", "flow_control", mode="before")
    @classmethod
    def _as_front_panels_spell_it(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        name = {end: name for name, end in _LINE_ENDS.items()}.get(value, value)
        return name.lower().replace("+", "").replace("_", "-").replace("/", "-")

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
        for key in _SERIAL_KEYS:
            if (value := getattr(self, key)) is not None and not self.is_serial:
                raise KeyProblem(key, value, "is only for a serial port, such as ASRL3::INSTR")
        return self

    @classmethod
    def for_switching_off(cls, table: dict[str, Any]) -> dict[str, Any]:
        """A mistake in a command that switching off never sends must not matter, so a shipped one stands in for it."""
        if not isinstance(own := table.get("commands"), dict):
            return table
        shipped = next(iter(cls.tables.values()))
        unused = {key: entry for key, entry in shipped.items() if key not in cls.off_commands}
        return table | {"commands": unused | {key: own[key] for key in cls.off_commands if key in own}}

    @property
    def is_serial(self) -> bool:
        return self.address.startswith("ASRL")

    @property
    def line_end(self) -> str:
        return _LINE_ENDS[self.terminator or "lf"]

    @property
    def serial_attributes(self) -> dict[str, int]:
        """As PyVISA names them. All are given, since a port keeps what its last user set."""
        if not self.is_serial:
            return {}
        return {
            "baud_rate": self.baud_rate or _USUAL_BAUD_RATE,
            "data_bits": self.data_bits or 8,
            "parity": constants.Parity[self.parity or "none"],
            "stop_bits": constants.StopBits.two if self.stop_bits == 2 else constants.StopBits.one,
            "flow_control": constants.ControlFlow[(self.flow_control or "none").replace("-", "_")],
        }

    @property
    def slowest_bytes_per_s(self) -> float:
        if self.is_serial:
            return (self.baud_rate or _USUAL_BAUD_RATE) / _MOST_BITS_PER_BYTE
        return _SLOWEST_BUS_BYTES_PER_S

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
