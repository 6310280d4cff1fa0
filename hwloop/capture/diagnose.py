"""Saying at which stage a link failed, with numbers and a remedy."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.capture.rows import clipped_samples
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.spectrum import welch
from hwloop.phy.sync import Evidence, Receiver
from hwloop.phy.waveform import Waveform

_EXCERPT_SAMPLES = 2**19
_BINS = 256


def diagnose(samples: Array, rate_hz: float, waveform: Waveform, stream: Stream | None, evidence: Evidence) -> str:
    """Why no frame came whole out of a recording. `samples` is a typical part of it, and `evidence` covers it all."""
    needed = int(frame_layout(waveform).length * rate_hz / waveform.sample_rate_hz)
    if not samples.any():
        return "No signal: every sample is zero. The receiver delivered nothing; check its channel, antenna and cable."
    if evidence.foreign > max(evidence.damaged, evidence.preambles / 4):
        return (
            f"Wrong reference: {evidence.foreign} headers are legible but belong to another seed or sweep point. "
            "Use the bench and the seed that these frames were made from."
        )
    if evidence.damaged:
        return (
            f"Frames are cut: {evidence.damaged} headers were read, but no frame's pilots follow them. Samples are "
            f"being lost, the clocks differ by over 100 ppm, or the sender's waveform.symbols_per_frame is not "
            f"{waveform.symbols}."
        )
    if len(samples) < needed:
        return f"Too short: {len(samples)} samples were recorded, and one frame takes {needed}. Record for longer."
    samples = samples[: max(_EXCERPT_SAMPLES, 2 * needed)]
    if _search(samples.conj(), rate_hz, waveform, stream).preambles > 2 * evidence.preambles:
        return "Swapped I/Q: the frames appear once the spectrum is mirrored. Swap I and Q, or their cables."
    if (clipped := clipped_samples(samples) / len(samples)) > 0.05:
        return f"Clipping: {clipped:.0%} of the samples are at full scale. Lower the receiver's gain, or attenuate."
    if not evidence.preambles:
        for key, value, other in _neighbours(waveform):
            if _search(samples[:_EXCERPT_SAMPLES], rate_hz, other, stream).headers:
                return (
                    f"Wrong waveform: the frames appear with waveform.{key} = {value:g}, and the bench says "
                    f"{getattr(waveform, key):g}. Use the sender's bench, and check the sample rate."
                )
    return _from_spectrum(samples, rate_hz, waveform, evidence)


def _search(samples: Array, rate_hz: float, waveform: Waveform, stream: Stream | None) -> Evidence:
    receiver = Receiver(frame_layout(waveform), stream, rate_hz)
    receiver.receive_all([samples])
    return receiver.evidence


def _neighbours(waveform: Waveform) -> Iterator[tuple[str, float, Waveform]]:
    """The waveforms that differ from this one by a likely slip."""
    slips: dict[str, list[float]] = {"bandwidth_hz": [waveform.bandwidth_hz / 2]}
    if waveform.kind == "multicarrier":
        slips |= {"alpha": [1, 0.9, 0.8, 0.7, 0.6, 0.5], "subcarriers": [2**exponent for exponent in range(3, 11)]}
    table = waveform.model_dump(exclude={"prefix_samples"})
    for key, values in slips.items():
        for value in values:
            with suppress(ValueError):
                yield key, value, Waveform.model_validate(table | {key: value})


def _from_spectrum(samples: Array, rate_hz: float, waveform: Waveform, evidence: Evidence) -> str:
    varying = samples - samples.mean()
    level = f"{decibels(power(varying).mean()):.0f} dBFS"
    if power(varying).mean() <= 1e-10 * power(samples).mean():
        return f"No signal: the samples hold only DC, at {abs(samples.mean()):.3g} of full scale. Check the cable."
    spectrum = np.fft.fftshift(welch(np.pad(varying, (0, max(0, _BINS - len(varying)))), _BINS, step=_BINS))
    frequencies = np.fft.fftshift(np.fft.fftfreq(_BINS, 1 / rate_hz))
    if waveform.is_real:
        spectrum, frequencies = spectrum[_BINS // 2 :], frequencies[_BINS // 2 :]
    inside = np.abs(frequencies - waveform.if_hz) <= max(waveform.occupied_hz, 2 * rate_hz / _BINS) / 2
    floor = np.quantile(spectrum, 0.1)
    strong = spectrum > max(2 * floor, spectrum.max() / 10)
    snr = spectrum[inside].mean() / np.median(spectrum[~inside]) - 1 if (~inside).sum() > 8 else 0
    noise_snr = 6 / np.sqrt(max(1, len(varying) // _BINS) * inside.sum())  # six standard deviations of that estimate
    preamble = f"the best match to the preamble is {evidence.strongest:.0f}, where a good one is over 20"

    if evidence.preambles or (snr > noise_snr and not strong.any()):
        margin = f"the band is {decibels(snr):.1f} dB over the noise, and " if snr > 0 else ""
        return (
            f"Weak preamble: {margin}{preamble}; no header could be read. Frames need an SNR of about 0 dB. "
            "Raise the gain or the drive, or align the link."
        )
    if not strong.any():
        return (
            f"No signal: the spectrum is flat, like noise, at {level}, and {preamble}. Check that the transmitter "
            "or the LED is on, and check the cables, the aim and the frequency."
        )
    centre = np.average(frequencies[strong], weights=spectrum[strong]) - waveform.if_hz
    width = strong.sum() * rate_hz / _BINS
    if strong.sum() <= 4 < inside.sum() / 2:
        return (
            f"No signal: there is only a tone, at {centre + waveform.if_hz:.4g} Hz and {level}. Check the transmitter."
        )
    if abs(centre) > waveform.occupied_hz / 8:
        return (
            f"Carrier offset out of range: the signal is centred {centre:+.4g} Hz from where it should be, so the "
            "receiver does not get the whole band. Tune both ends alike, and check waveform.if_hz."
        )
    return (
        f"Wrong waveform: there is a signal {width:.3g} Hz wide at {level}, but {preamble}. The bench expects "
        f"{waveform.describe()}, which is {waveform.occupied_hz:.3g} Hz wide. Check the bench and the sample rate."
    )
