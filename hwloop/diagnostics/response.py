"""The frequency response of an LED link, from stepped tones."""

import math
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.bench.config import Bench
from hwloop.bench.devices import BurstKey
from hwloop.bench.session import Rig
from hwloop.errors import InputError, RunError
from hwloop.results import Result
from hwloop.run.rows import clipped_samples

_TONES = 33
_TONE_SAMPLES = 2**15
_SEGMENTS = 4
"""A tone lasts this many segments, so six at half overlap lie inside it whatever the latency."""
_LOWEST_BIN = 12
_TOP = 0.4
"""Of the sample rate. Above it, converters' filters would be measured rather than the LED."""
_LEAST_SNR = 10.0
_HALF_POWER_DB = -10 * math.log10(2)


@dataclass(frozen=True)
class Response(Result):
    """Of everything from the drive to the receiver, in electrical dB below the strongest tone."""

    source: str
    """`ac` or `radio`."""
    frequencies_hz: list[float]
    gains_db: list[float]
    """NaN where the tone was lost in noise."""
    cutoff_hz: float | None
    """The upper -3 dB point, if the tones reached it."""
    low_cutoff_hz: float | None
    """The lower one, which is the bias tee's."""


def require_led(bench: Bench) -> None:
    if not bench.waveform.is_real:
        raise InputError(
            f"--response measures an LED, which takes a real signal, and {bench.origin} has waveform.if_hz = 0."
        )


def measure_response(rig: Rig) -> Response:
    """Step a tone of the waveform's rms level across the band: from the AC source if there is one, else the radio."""
    bench = rig.bench
    require_led(bench)
    rate_hz, amplitude = bench.waveform.sample_rate_hz, min(bench.waveform.rms * 2**0.5, 1.0)
    length = min(_TONE_SAMPLES, rig.radio.max_samples - 2 * bench.padding)
    segment_s = length / _SEGMENTS / rate_hz
    frequencies = np.geomspace(_LOWEST_BIN / segment_s, _TOP * min(rate_hz, rig.rx_rate_hz), _TONES)
    powers = np.empty(_TONES)
    for index, frequency_hz in enumerate(frequencies.tolist()):
        tone = amplitude * np.sin(2 * np.pi * frequency_hz / rate_hz * np.arange(length))
        source = rig.tone(frequency_hz, amplitude * bench.drive.vpp) if rig.ac and bench.drive else nullcontext()
        with source:
            received = _record(rig, np.pad(0 * tone if rig.ac else tone, bench.padding), index)
        if clipped_samples(received) > 1e-3 * len(received):
            raise RunError(f"The receiver clips at {frequency_hz:.3g} Hz. Lower radio.rx_gain_db or drive.vpp.")
        powers[index] = _tone_power(received.real, frequency_hz / rig.rx_rate_hz, round(segment_s * rig.rx_rate_hz))
    if np.isnan(powers).all():
        raise RunError(
            f"No tone from the {'AC source' if rig.ac else 'radio'} came through. Check its cable, and aim the LED "
            "with `hwloop monitor`."
        )
    gains_db, peak = decibels(powers / np.nanmax(powers)), int(np.nanargmax(powers))
    return Response(
        source="ac" if rig.ac else "radio",
        frequencies_hz=frequencies.tolist(),
        gains_db=gains_db.tolist(),
        cutoff_hz=_crossing(frequencies[peak:], gains_db[peak:]),
        low_cutoff_hz=_crossing(frequencies[peak::-1], gains_db[peak::-1]),
    )


def _record(rig: Rig, samples: Array, index: int) -> Array:
    *_, last = rig.attempts(samples, BurstKey(rig.bench.run.seed or 0, 0, index))
    if faults := last.reception.faults:
        raise RunError(f"Every attempt at a tone had a fault ({', '.join(faults)}). Lower the sample rate.")
    return last.reception.samples


def _tone_power(samples: Array, cycles_per_sample: float, size: int) -> float:
    """Summed over the window's main lobe, so that a clock offset costs nothing, and less the noise there."""
    segments = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 2]
    spectra = power(np.fft.rfft(segments * np.hanning(size)))
    centre = round(cycles_per_sample * size)
    lobes = spectra[:, centre - 3 : centre + 4].sum(axis=1)
    inside = np.argsort(lobes)[-(2 * _SEGMENTS - 2) :]
    # The noise in the lobe's seven bins is judged from six bins on each side.
    nearby = spectra[inside][:, np.r_[centre - 10 : centre - 4, centre + 5 : centre + 11]]
    tone, noise = float(np.median(lobes[inside])), 7 * float(np.median(nearby.mean(axis=0)))
    return tone - noise if tone > _LEAST_SNR * noise else math.nan


def _crossing(frequencies: Array, gains_db: Array) -> float | None:
    """Where the gain first falls through half power, going away from the peak."""
    frequencies, gains_db = frequencies[~np.isnan(gains_db)], gains_db[~np.isnan(gains_db)]
    if not len(below := np.flatnonzero(gains_db <= _HALF_POWER_DB)):
        return None
    pair = [below[0], below[0] - 1]
    return float(np.exp(np.interp(_HALF_POWER_DB, gains_db[pair], np.log(frequencies[pair]))))
