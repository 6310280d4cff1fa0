"""The capture format, as docs/file-format.md describes it."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hwloop.capture.paths import CapturePaths as CapturePaths

FORMAT = "hwloop-capture"
FORMAT_VERSION = 2
"""Version 2 adds pairs, and the datasets of `Variation`, so version 1 reads as a capture in which nothing varies."""

BURST = np.dtype(
    [
        ("start", "<i8"),
        ("length", "<i8"),
        ("utc_s", "<f8"),
        ("faults", "S64"),
        ("bias_current_a", "<f8"),
        ("bias_voltage_v", "<f8"),
        ("first_frame", "<i8"),
        ("frames", "<i8"),
        ("tx_clipped", "<i8"),
        ("rx_clipped", "<i8"),
    ]
)

RECORDING, DONE, DEAD = "recording", "done", "dead"
"""A point's `status`."""
TEXT_ATTRIBUTES = ("bench", "problem", "read_back", "read_back_on_resume", "receiver", "status")
REPEAT = "repeat"
"""The group that holds a sweep's first point, measured again at the end."""
SENT = "sent"
"""The group that holds the user's own samples, once for all the points."""
ALIGNED = "rx_aligned"
"""The dataset that marks a point as one of pairs."""


def text_checksum(attributes: Mapping[str, Any]) -> int:
    """Variable-length text is the one thing that HDF5 does not checksum."""
    return zlib.crc32("".join(attributes.get(name, "") for name in TEXT_ATTRIBUTES).encode(errors="replace"))


def point_name(index: int) -> str:
    return f"points/{index:04d}"
