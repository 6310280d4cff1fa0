"""What the spectrum of a recording says about why no header was read in it."""

import numpy as np
from scipy import special

from hwloop.arrays import Array, decibels, power
from hwloop.phy.spectrum import welch
from hwloop.phy.sync import Evidence
from hwloop.phy.waveform import Waveform

_BINS = 256
_STRONG_SNR = 4
_PASSED = 0.7
"""The part of its band that a receiver's filter passes, at least."""


def why_unseen(samples: Array, rate_hz: float, waveform: Waveform, evidence: Evidence) -> str:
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
    segments = max(1, len(varying) // _BINS)
    strong = spectrum > max(_chance_peak(segments) * floor, spectrum.max() / 10)
    snr, noise_snr = _band_over_rest(spectrum[inside], spectrum[~inside], segments)
    preamble = f"the best match to the preamble is {evidence.strongest:.0f}, where a good one is over 20"

    narrow = strong.sum() <= 4 < inside.sum() / 2 and _has_a_line(varying, spectrum.max())
    centre = np.average(frequencies[strong], weights=spectrum[strong]) if strong.any() else waveform.if_hz
    width = strong.sum() * rate_hz / _BINS
    # A steep filter can raise the signal's skirts over its band.
    around = np.abs(frequencies - waveform.if_hz) <= 0.55 * waveform.occupied_hz + rate_hz / _BINS
    in_band = spectrum[strong & around].sum() > spectrum[strong].sum() / 2
    off_centre = abs(centre - waveform.if_hz) > waveform.occupied_hz / 8

    lowest_hz = waveform.if_hz - waveform.occupied_hz / 2
    at_low_end = in_band and frequencies[strong].min() < lowest_hz + waveform.occupied_hz / 8
    if waveform.is_real and at_low_end and not narrow and width < waveform.occupied_hz / 2:
        return _narrow_link(waveform, frequencies[strong].max(), preamble)
    if evidence.preambles and snr > _STRONG_SNR:
        return (
            f"Illegible headers: {evidence.preambles} preambles were found and the band is {decibels(snr):.0f} dB "
            "over the noise, but no header could be read. Check the sample rate, and look for another transmitter, "
            "very fast fading or heavy distortion."
        )
    if evidence.preambles or (snr > noise_snr and not strong.any()):
        margin = f"the band is {decibels(snr):.1f} dB over the noise, and " if snr > 0 else ""
        return (
            f"Weak preamble: {margin}{preamble}; no header could be read. Frames need an SNR of about 0 dB. "
            "Raise the gain or the drive, or align the link."
        )
    if not strong.any():
        return (
            f"No signal: the spectrum is flat, like noise, at {level}, and {preamble}. Check that the transmitter "
            "or the LED is on and not lost in the noise, and check the cables, the aim and the frequency."
        )
    if narrow:
        return f"No signal: there is only a tone, at {centre:.4g} Hz and {level}. Check the transmitter."
    # Below the band, a low-pass leaves the signal's skirts, from 0 Hz up. A signal at another IF keeps its width.
    from_zero = frequencies[strong].min() < min(lowest_hz, waveform.occupied_hz / 8)
    if waveform.is_real and not in_band and from_zero and width < 0.75 * waveform.occupied_hz:
        return (
            f"{_narrow_link(waveform, frequencies[strong].max(), preamble)} If the link is known to be faster, check "
            "that the transmitter is on and uses this bench."
        )
    if off_centre and waveform.is_real and not in_band:
        return (
            f"Wrong IF: the signal is centred at {centre:.4g} Hz, and waveform.if_hz is {waveform.if_hz:.4g}. "
            "Use the sender's bench, and check the sample rate."
        )
    cut_off = np.abs(frequencies[strong]).max() > _PASSED * rate_hz / 2 and width < 0.9 * waveform.occupied_hz
    if off_centre and cut_off and not waveform.is_real:
        return (
            f"Carrier offset out of range: what arrives is centred at {centre:+.4g} Hz, at the edge of the recorded "
            "band, so the receiver does not get the whole signal. Tune both ends alike, or record at a higher rate."
        )
    return (
        f"Wrong waveform: there is a signal {width:.3g} Hz wide at {level}, around {centre:.3g} Hz, but {preamble}. "
        f"The bench expects {waveform.describe()}, which is {waveform.occupied_hz:.3g} Hz wide. Check the bench and "
        "the sample rate, and that no other transmitter covers this one."
    )


def _narrow_link(waveform: Waveform, highest_hz: float, preamble: str) -> str:
    lowest_hz = waveform.if_hz - waveform.occupied_hz / 2
    return (
        f"Narrow link: of a band from {lowest_hz:.3g} to {lowest_hz + waveform.occupied_hz:.3g} Hz, little arrives "
        f"above {highest_hz:.3g} Hz, and {preamble}. The link is a low-pass, as a slow LED is. "
        "Lower waveform.bandwidth_hz and waveform.if_hz, or raise the drive."
    )


def _band_over_rest(band: Array, rest: Array, segments: int) -> tuple[float, float]:
    """The band's ratio of signal to noise, and the most that noise alone gives: four standard deviations."""
    if len(rest) <= 8:
        return 0.0, np.inf
    noise = rest[rest <= _chance_peak(segments) * np.median(rest)].mean()
    # Under a Hann window two bins count as one.
    deviation = np.sqrt(2 * (1 / len(band) + 1 / len(rest)) / segments)
    return float(band.mean() / noise - 1), float(np.expm1(4 * deviation))


def _chance_peak(segments: int) -> float:
    """How far over its lowest tenth a spectrum of noise may rise: the mean of few segments scatters widely."""
    return max(2.0, float(1.3 * special.gammainccinv(segments, 1e-7) / special.gammaincinv(segments, 0.1)))


def _has_a_line(samples: Array, peak: float) -> bool:
    """A tone's density grows with the resolution, and that of a narrow band of noise or frames does not."""
    bins = 16 * _BINS
    return len(samples) < bins or bool(welch(samples, bins).max() > 7 * peak)
