"""What a bench must be like to send the user's own samples, and why they did not come back."""

import math

from hwloop.arrays import Array, decibels
from hwloop.bench.config import Bench
from hwloop.bench.devices import Reception
from hwloop.bench.loading import load_bench
from hwloop.errors import InputError
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.placement import Phase
from hwloop.phy.pairs.sent import Sent

BURST_SAMPLES = 2**19
"""About how long a burst is by default."""


def bench_for(bench: Bench, sent: Sent) -> Bench:
    """`bench` at the rate of `sent`, if it has one. Raises `InputError` if the link cannot carry such samples."""
    waveform = bench.waveform
    if takes_real_samples(bench) and not sent.is_real:
        link = "drives an LED" if bench.drive is not None else "sends on an IF (waveform.if_hz)"
        raise InputError(
            f"The samples of {sent.name} are complex, and the bench {bench.origin} {link}, so it takes a real signal. "
            "Put them on a carrier, or send their real part."
        )
    if sent.rate_hz is None or math.isclose(sent.rate_hz, waveform.sample_rate_hz, rel_tol=1e-12):
        return bench
    bandwidth_hz = sent.rate_hz / waveform.oversampling
    overrides = {"waveform.bandwidth_hz": bandwidth_hz, "waveform.if_hz": waveform.if_cycles * sent.rate_hz}
    try:
        return load_bench(bench, overrides | {"sweep": bench.sweep})
    except InputError as error:
        raise InputError(f"The samples of {sent.name} cannot go out at {sent.rate_hz:.9g} samples/s: {error}") from None


def takes_real_samples(bench: Bench) -> bool:
    return bench.waveform.is_real or bench.drive is not None


def repeats_per_burst(bench: Bench, marked: Marked, max_samples: int) -> int:
    """As many as make about half a million samples, and no more than `run.frames_per_burst`."""
    room = max_samples - 2 * bench.padding - len(marked.marker)
    if room < marked.period:
        most = max(0, room - marked.period + len(marked.sent))
        raise InputError(
            f"{len(marked.sent):,} samples do not fit the radio: with markers and padding, it plays at most {most:,}. "
            "Send fewer, or lower run.padding_s."
        )
    fitting = max(1, min(room, BURST_SAMPLES) // marked.period)
    return min(fitting, bench.run.frames_per_burst or fitting)


def why_faulty(bench: Bench, reception: Reception) -> str:
    return (
        f"The radio reported {', '.join(reception.faults)} on all {bench.run.retries + 1} tries at a burst. "
        "Lower the sample rate or run.frames_per_burst, and check the connection to the radio."
    )


def why_not_back(marked: Marked, recording: Array, ratio: float) -> str:
    """Why no repeat was found in a recording that has no fault."""
    if not recording.any():
        return "No signal: every sample is zero. The receiver delivered nothing; check its channel, antenna and cable."
    if len(recording) < (needed := int(marked.length(1) * ratio)):
        return f"Too short: {len(recording)} samples were recorded, and one repeat takes {needed}. Record for longer."
    if not marked.is_real and marked.find(recording.conj(), 1, ratio, Phase(is_real=False)):
        return "Swapped I/Q: the samples appear once the spectrum is mirrored. Swap I and Q, or their cables."
    return (
        f"The sent samples do not appear in the recording, whose level is {decibels(recording.var()):.0f} dBFS. "
        "Check the link with `hwloop check`, that it passes their band, and that they are not too weak."
    )
