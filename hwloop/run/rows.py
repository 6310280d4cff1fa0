"""From the frames that sync found to the rows that a capture stores."""

from typing import Any

import numpy as np

from hwloop.arrays import Array, count_samples, one_blas_thread, peak_rail
from hwloop.bench.config import MAX_BURST_SAMPLES, Bench
from hwloop.bench.sending import repeats_per_burst
from hwloop.capture.schema import BURST
from hwloop.capture.writer import CaptureWriter, as_json
from hwloop.phy import detectors, metrics
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout, frame_layout
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.sync import Frames
from hwloop.run.burst import frames_per_burst

_POINT_BYTES = 20_000
FULL_SCALE = 0.99
"""A rail this close to 1 is counted as clipped: 8-bit converters stop at 127 / 128."""


def begin_point(
    writer: CaptureWriter,
    name: str,
    bench: Bench | None,
    stream: Stream | None,
    *,
    rate_hz: float,
    samples: int,
    read_back: dict[str, Any] | None = None,
) -> None:
    """Make a point's empty datasets, for about `samples` samples. Without a bench it holds samples only."""
    columns = sample_columns(samples)
    attributes = {"sample_rate_hz": float(rate_hz), "read_back": as_json(read_back or {}), "bench": ""}
    constellation = None
    if bench is not None:
        layout, waveform = frame_layout(bench.waveform), bench.waveform
        frames = int(samples * waveform.sample_rate_hz / rate_hz) // layout.length
        empty = Frames.none(layout)
        columns |= {column: (rows, frames) for column, rows in frame_rows(layout, stream, empty).items()}
        attributes["bench"] = bench.to_toml()
        if stream is not None:
            attributes |= {"seed": stream.seed, "point": stream.point, "receiver": detectors.best_receiver(layout)}
            attributes["frames_sent"], constellation = 0, layout.constellation
    writer.begin_point(name, columns, constellation, **attributes)


def sample_columns(samples: int) -> dict[str, tuple[Array, int]]:
    """The datasets that every point has, each with its likely rows."""
    return {"rx_samples": (np.empty(0, np.complex64), samples), "bursts": (np.empty(0, BURST), 1 + samples // 2**18)}


def stored_bytes(bench: Bench | None, samples: int, rate_hz: float) -> int:
    """About how large a point of that many samples is, if they are all frames."""
    if bench is None:
        return 8 * samples + _POINT_BYTES
    waveform, layout = bench.waveform, frame_layout(bench.waveform)
    frames = samples * waveform.sample_rate_hz / rate_hz / layout.length
    # A payload value takes 8 bytes and its label 1; each carrier has a gain and two powers; a frame has 7 numbers.
    frame_bytes = (9 * waveform.symbols + 16) * waveform.carriers + 8 * layout.fixed.size + 41
    if bench.channel is not None and bench.channel.fading is not None:
        frame_bytes += 8 * len(layout.row_times) * waveform.carriers
    return int(8 * samples + frames * frame_bytes) + _POINT_BYTES


def per_burst(bench: Bench, max_samples: int, marked: Marked | None) -> int:
    """Frames, or repeats of the user's own samples if there are some."""
    return frames_per_burst(bench, max_samples) if marked is None else repeats_per_burst(bench, marked, max_samples)


def burst_count(bench: Bench, marked: Marked | None) -> int:
    """How many bursts a point takes, if none is sent again."""
    longest = bench.radio.longest_burst if bench.radio else None
    return -(-bench.frames // per_burst(bench, longest or MAX_BURST_SAMPLES, marked))


def burst_samples(bench: Bench, marked: Marked | None = None) -> int:
    """About how many samples a point takes, padding and latency included, at the waveform's rate."""
    each, closing = (frame_layout(bench.waveform).length, 0) if marked is None else (marked.period, marked.length(0))
    around = burst_count(bench, marked) * (2 * bench.padding + closing + 512)
    return int(1.002 * bench.frames * each) + around


def frame_rows(
    layout: Layout, stream: Stream | None, frames: Frames, offset: int = 0, labels: Array | None = None
) -> dict[str, Array]:
    """Each per-frame dataset's rows. The payload is looked up only here, after sync, for scoring.

    `labels` is for frames whose payload was not the one that their identity gives.
    """
    rows = {
        "frame_number": frames.number,
        "frame_start": frames.start + offset,
        "frame_ok": frames.ok,
        "cfo_hz": frames.cfo_hz,
        "clock_ppm": frames.clock_ppm,
        "noise_variance": frames.noise_variance,
        "channel": frames.channel,
        "rx_symbols": frames.symbols,
        "rx_pilots": frames.pilots,
        **frames.variation.arrays,
    }
    if stream is not None:
        labels = rows["tx_labels"] = layout.labels(stream, frames.number) if labels is None else labels
        with one_blas_thread():
            decided = detectors.decide(layout, frames.symbols, frames.channel, frames.noise_variance, frames.variation)
            powers = frame_powers(layout, frames, layout.constellation.take(labels))
        rows["bit_errors"] = metrics.bit_errors(decided, labels)
        rows["error_power"], rows["signal_power"] = powers
    return rows


def frame_powers(layout: Layout, frames: Frames, sent: Array) -> tuple[Array, Array]:
    """`error_power` and `signal_power`, for the points that were `sent`."""
    modem, received = layout.modem, frames.symbols
    variation = frames.variation.rows(slice(received.shape[1]))
    if modem.alpha < 1 and variation.channel_change is not None:
        # A change that differs between carriers does not pass through `C`, and that is no error of the link's.
        values = sent * frames.channel[:, None]
        received = received + modem.correlate(values) - variation.steadied(modem.correlate(variation.restored(values)))
    return metrics.link_powers(modem, received, frames.channel, sent)


def burst_row(start: int, length: int, **fields: Any) -> Array:
    """One row of `bursts`. Times and readings that are not given are NaN."""
    row = np.zeros(1, BURST)
    unknown = dict.fromkeys(("utc_s", "bias_current_a", "bias_voltage_v"), np.nan)
    for name, value in (unknown | fields | {"start": start, "length": length}).items():
        row[name] = value
    return row


def clipped_samples(samples: Array) -> int:
    """Samples with I or Q at full scale. Values far beyond it are in other units, and count for nothing."""
    if not FULL_SCALE <= peak_rail(samples) <= 1:
        return 0
    rails = np.ascontiguousarray(samples).view(np.float32)
    return count_samples(np.abs(rails) >= FULL_SCALE)
