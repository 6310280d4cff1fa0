"""The `[radio]` table of a USRP bench."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from hwloop.bench.devices import RadioConfig
from hwloop.section import KeyProblem
from hwloop_drivers.usrp.library import load_uhd

_EXAMPLES = '"addr=192.168.10.2" (Ethernet), "serial=31A5B2C" (USB) or "resource=RIO0" (PCIe)'
_ADDRESS = f"must be the USRP's address, such as {_EXAMPLES}"
_NETWORK_KEYS = ("addr", "mgmt_addr", "second_addr")
_USB_KEYS, _USB_TYPES = ("serial", "name"), ("b200", "b100", "usrp1")

Source = Literal["internal", "external", "gpsdo"]


class UsrpConfig(RadioConfig):
    address_keys: ClassVar[tuple[str, ...]] = ("args", "rx_args")
    fixed_keys: ClassVar[tuple[str, ...]] = (
        *(f"{direction}_{key}" for direction in ("tx", "rx") for key in ("subdev", "channel", "antenna")),
        "clock_source",
        "time_source",
    )

    args: str = Field(pattern=r"\S", description=_ADDRESS)
    rx_args: str | None = Field(None, pattern=r"\S", description=_ADDRESS.replace("the USRP", "the receiving USRP"))
    """With two radios, `args` transmits and this one receives."""
    tx_subdev: str | None = None
    rx_subdev: str | None = None
    tx_channel: int = Field(0, ge=0, le=63)
    rx_channel: int = Field(0, ge=0, le=63)
    tx_antenna: str | None = None
    rx_antenna: str | None = None
    clock_source: Source | None = None
    time_source: Source | None = None

    frequency_hz: float = Field(0.0, ge=0)
    rx_frequency_hz: float | None = Field(None, ge=0)
    lo_offset_hz: float = 0.0
    analog_bandwidth_hz: float | None = Field(None, gt=0)
    dc_correction: bool = True
    iq_correction: bool = True

    lead_s: float = Field(0.1, ge=0.001, le=2)
    """How far ahead a burst is scheduled."""
    tail_s: float = Field(0.002, ge=0, le=1)
    """How long the recording goes on after the burst, to cover the link's delay."""

    @property
    def seconds_per_burst(self) -> float:
        return self.lead_s + self.tail_s

    @property
    def shares_pps(self) -> bool:
        return self.rx_args is not None and self.time_source in ("external", "gpsdo")

    def addresses(self) -> list[str]:
        return [name for args in (self.args, self.rx_args) if args is not None for name in _names(args)]

    def software(self) -> str:
        return f"UHD {getattr(load_uhd(), '__version__', 'of unknown version')}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in self.address_keys:
            if (args := getattr(self, key)) is not None:
                try:
                    device_args(args)
                except ValueError as error:
                    raise KeyProblem(key, args, str(error)) from None
        if self.rx_args is not None and set(_names(self.args)) & set(_names(self.rx_args)):
            raise KeyProblem("rx_args", self.rx_args, "must name another USRP than radio.args. For one, leave it out")
        if self.shares_pps and self.clock_source in (None, "internal"):
            allowed = "needs radio.clock_source to be the same, or the radios drift apart. Or leave both out"
            raise KeyProblem("time_source", self.time_source, allowed)
        return self


def device_args(text: str) -> str:
    """`text` as args that make UHD look in one place only.

    UHD asks every family of devices in turn, and each network family broadcasts unless it is given an address that it
    understands. A `type` keeps the other families out.
    """
    pairs = _pairs(text)
    hosts = [pairs[key] for key in _NETWORK_KEYS if key in pairs]
    if any(host.endswith(".255") or host == "0.0.0.0" for host in hosts):
        raise ValueError("must be the address of one USRP, not of a whole network")
    if any(key[-1].isdigit() and key[:-1] in ("addr", "serial", "resource") for key in pairs):
        raise ValueError("must name one USRP. Give the transmitter in radio.args and the receiver in radio.rx_args")
    if "addr" in pairs:
        pass
    elif "mgmt_addr" in pairs:
        if pairs.get("type") not in ("e3xx", "n3xx", "x4xx"):
            raise ValueError("must also have addr=, or a type= of e3xx, n3xx or x4xx")
    elif "resource" in pairs and pairs.setdefault("type", "x300") == "x300":
        pass
    elif not (pairs.keys() & _USB_KEYS and pairs.setdefault("type", "b200") in _USB_TYPES):
        raise ValueError(f"{_ADDRESS}. With less, UHD would search the whole network and open the first that it finds")
    return ",".join(f"{key}={value}" if value else key for key, value in pairs.items())


def _pairs(text: str) -> dict[str, str]:
    parts = (part.partition("=") for part in text.split(",") if part.strip())
    pairs = {key.strip().lower(): value.strip().strip("'\"") for key, _, value in parts}
    for key in (*_NETWORK_KEYS, *_USB_KEYS, "resource", "type"):
        if key in pairs and (not pairs[key] or "=" in pairs[key]):
            raise ValueError(f"must have one value after {key}=, and a comma before the next key")
    return pairs | ({"type": pairs["type"].lower()} if "type" in pairs else {})


def _names(args: str) -> list[str]:
    pairs = _pairs(args)
    hosts = {f"usrp addr={pairs[key]}".lower() for key in _NETWORK_KEYS if key in pairs}
    return sorted(hosts | {f"usrp {key}={pairs[key]}".lower() for key in (*_USB_KEYS, "resource") if key in pairs})
