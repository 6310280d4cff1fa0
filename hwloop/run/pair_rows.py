"""How a capture stores pairs: what was sent once, and a row for each repeat that came back whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.schema import ALIGNED, DONE, SENT
from hwloop.capture.writer import CaptureWriter, as_json
from hwloop.phy.pairs.placement import Repeat
from hwloop.phy.pairs.sent import Sent
from hwloop.run.rows import sample_columns


def describe_sent(sent: Sent) -> dict[str, Any]:
    """Attributes of the root."""
    return {"sent_source": sent.name, "sent_sha256": sent.sha256, "sent_scale": sent.scale}


def store_sent(writer: CaptureWriter, sent: Sent) -> None:
    writer.begin_point(SENT, {"samples": (sent.samples, len(sent.samples))}, None)
    writer.append({"samples": sent.samples}, status=DONE)


def begin_pairs(
    writer: CaptureWriter,
    name: str,
    length: int,
    *,
    settings: str,
    rate_hz: float,
    sent_rate_hz: float,
    is_real: bool,
    samples: int,
    read_back: dict[str, Any] | None = None,
) -> None:
    """Make a point's empty datasets, for about `samples` recorded samples and pairs of that `length`."""
    repeats = int(samples * sent_rate_hz / rate_hz) // length
    columns = {column: (rows, repeats) for column, rows in pair_rows([], length, rate_hz).items()}
    writer.begin_point(
        name,
        sample_columns(samples) | columns,
        None,
        bench=settings,
        read_back=as_json(read_back or {}),
        sample_rate_hz=float(rate_hz),
        sent_rate_hz=float(sent_rate_hz),
        is_real=is_real,
        frames_sent=0,
    )


def pair_rows(
    repeats: Sequence[Repeat], length: int, rate_hz: float, first: int = 0, offset: int = 0
) -> dict[str, Array]:
    """Each per-pair dataset's rows. They are numbered from `first`, and their recording starts at `offset`."""
    placements = [repeat.placement for repeat in repeats]
    return {
        "pair_number": first + np.arange(len(repeats), dtype=np.int64),
        "pair_start": offset + np.array([placement.start for placement in placements], float),
        "cfo_hz": rate_hz * np.array([placement.cfo for placement in placements], float),
        "clock_ppm": 1e6 * np.array([placement.clock for placement in placements], float),
        ALIGNED: np.array([repeat.received for repeat in repeats], np.complex64).reshape(len(repeats), length),
    }
