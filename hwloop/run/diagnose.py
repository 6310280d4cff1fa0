"""Saying at which stage a link failed, with numbers and a remedy."""

from collections.abc import Iterator
from contextlib import suppress

from hwloop.arrays import Array
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Evidence, Receiver
from hwloop.phy.waveform import Waveform
from hwloop.run.damage_causes import why_damaged
from hwloop.run.rows import clipped_samples
from hwloop.run.spectrum_causes import why_unseen

_EXCERPT_SAMPLES = 2**19


def diagnose(samples: Array, rate_hz: float, waveform: Waveform, stream: Stream | None, evidence: Evidence) -> str:
    """Why no frame came whole out of a recording. `samples` is a typical part of it, and `evidence` covers it all."""
    needed = int(frame_layout(waveform).length * rate_hz / waveform.sample_rate_hz)
    if not samples.any():
        return "No signal: every sample is zero. The receiver delivered nothing; check its channel, antenna and cable."
    if evidence.foreign > max(evidence.damaged, evidence.preambles / 4):
        return (
            f"Wrong reference: {evidence.foreign} headers are legible but belong to another seed or sweep point. "
            "Use the bench and the seed that these frames were made from, or stop the other transmitter."
        )
    if len(samples) < needed:
        return f"Too short: {len(samples)} samples were recorded, and one frame takes {needed}. Record for longer."
    if evidence.damaged:
        return why_damaged(samples[: max(_EXCERPT_SAMPLES, 8 * needed)], rate_hz, waveform, stream, evidence)
    samples = samples[: max(_EXCERPT_SAMPLES, 2 * needed)]
    if _has_frames(samples.conj(), rate_hz, waveform, stream):
        return "Swapped I/Q: the frames appear once the spectrum is mirrored. Swap I and Q, or their cables."
    if (clipped := clipped_samples(samples) / len(samples)) > 0.05:
        return f"Clipping: {clipped:.0%} of the samples are at full scale. Lower the receiver's gain, or attenuate."
    if not evidence.preambles:
        for key, value, other in _neighbours(waveform):
            if _has_frames(samples[:_EXCERPT_SAMPLES], rate_hz, other, stream):
                return (
                    f"Wrong waveform: the frames appear with waveform.{key} = {value:g}, and the bench says "
                    f"{getattr(waveform, key):g}. Use the sender's bench, and check the sample rate."
                )
    return why_unseen(samples, rate_hz, waveform, evidence)


def _has_frames(samples: Array, rate_hz: float, waveform: Waveform, stream: Stream | None) -> bool:
    """Only a header with the right checksum counts: narrow bands of noise can pass for preambles."""
    if rate_hz < waveform.least_rate_hz:
        return False
    return len(Receiver(frame_layout(waveform), stream, rate_hz).receive_all([samples]).number) > 0


def _neighbours(waveform: Waveform) -> Iterator[tuple[str, float, Waveform]]:
    """The waveforms that differ from this one by a likely slip."""
    slips: dict[str, list[float]] = {"bandwidth_hz": [waveform.bandwidth_hz / 2]}
    if waveform.has_subcarriers:
        slips |= {"alpha": [1, 0.9, 0.8, 0.7, 0.6, 0.5], "subcarriers": [2**exponent for exponent in range(3, 11)]}
    table = waveform.model_dump(exclude={"prefix_samples"})
    for key, values in slips.items():
        for value in values:
            with suppress(ValueError):
                yield key, value, Waveform.model_validate(table | {key: value})
