"""Why headers were read but no frame was whole. The distance from one header to the next tells the causes apart."""

import numpy as np

from hwloop.arrays import Array
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout, frame_layout
from hwloop.phy.sync import Evidence, Receiver
from hwloop.phy.sync.dropouts import DROPOUT_CELLS
from hwloop.phy.waveform import Waveform

_CLOCK_LIMIT = 1e-4
_MOST_CLOCK_ERROR = 0.003


def why_damaged(samples: Array, rate_hz: float, waveform: Waveform, stream: Stream | None, evidence: Evidence) -> str:
    layout = frame_layout(waveform)
    step = rate_hz / waveform.sample_rate_hz
    frames = Receiver(layout, stream, rate_hz).receive_all([samples])
    starts, length = frames.start, layout.length * step
    seen = f"{evidence.damaged} headers were read, but no frame is whole"
    if len(starts) and starts[0] + length > len(samples):
        return (
            f"Too short: the recording ends {len(samples) - starts[0]} samples into its first frame, which takes "
            f"{length:.0f}. Record for longer."
        )
    zeros = _longest_zeros(samples[max(starts[0], 0) : starts[-1]]) if len(starts) else 0
    if zeros >= DROPOUT_CELLS * waveform.oversampling * step:
        return f"Samples are being lost: {seen}, and up to {zeros} samples in a row are zero. Lower the sample rate."
    apart = np.diff(frames.number)
    lengths = np.diff(starts)[apart > 0] / apart[apart > 0]
    if stream is None or not len(lengths):
        return (
            f"Frames are cut: {seen}, and there are too few in a row to say why. Check that the sender's "
            f"waveform.symbols_per_frame is {waveform.symbols}, and record for longer."
        )
    if problem := _wrong_length(lengths, layout, step, seen):
        return problem
    if evidence.foreign:
        return (
            f"Another transmitter: {seen}, and {evidence.foreign} more belong to another seed or sweep point. "
            "No samples are missing. Stop the other transmitter, or move to another frequency."
        )
    return (
        f"Pilots do not match: {seen}, although no samples are missing. Either the link changes too fast (fading, or "
        f"another transmitter), or the sender's waveform.pilot_spacing is not {waveform.pilot_spacing}."
    )


def _wrong_length(lengths: Array, layout: Layout, step: float, seen: str) -> str | None:
    """What it means if frames do not take the samples that they should."""
    waveform, length, row = layout.waveform, layout.length * step, layout.modem.row_samples * step
    # Under fading the strongest path, and so a frame's start, moves within the prefix.
    jitter = (layout.modem.prefix / 2 + waveform.oversampling) * step
    usual = lengths[np.abs(lengths - np.median(lengths)) <= jitter]
    steady = len(usual) > 0.7 * len(lengths)
    excess = float(usual.mean()) - length if steady else 0.0
    rows = round(excess / row)
    if steady and abs(excess) <= _CLOCK_LIMIT * length + (np.ptp(usual) + step) / len(usual):
        return None
    if abs(rows) >= layout.group_rows / 2 and abs(excess - rows * row) <= _CLOCK_LIMIT * length + 2 * step:
        change = "longer" if rows > 0 else "shorter"
        return (
            f"Wrong waveform: {seen}. The sender's frames are {abs(rows)} symbols {change} "
            f"than the bench's, so its waveform.symbols_per_frame is not {waveform.symbols}, or its "
            f"waveform.pilot_spacing is not {waveform.pilot_spacing}."
        )
    # A clock shortens every frame alike. Lost samples come in lumps, of which some frames meet more than others.
    lumpy = excess < 0 and np.ptp(usual) > 2 * waveform.oversampling * step
    if steady and not lumpy and excess > -_MOST_CLOCK_ERROR * length:
        advice = "Check the sample rate." if excess > 0 else "Check the sample rate, and that no samples are dropped."
        return (
            f"Clock offset out of range: {seen}. A frame's length in samples is off by {1e6 * excess / length:+.0f} "
            f"ppm, and sync follows 100 ppm. {advice}"
        )
    return (
        f"Samples are being lost: {seen}. Frames take from {lengths.min():.0f} to {lengths.max():.0f} samples, "
        f"where each should take {length:.0f}. Lower the sample rate, or the load on the recorder."
    )


def _longest_zeros(samples: Array) -> int:
    edges = np.flatnonzero(np.diff(samples == 0, prepend=False, append=False))
    return int(np.diff(edges)[::2].max(initial=0))
