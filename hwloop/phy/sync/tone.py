"""Taking a strong tone out of a stream."""

import numpy as np
from scipy import fft

from hwloop.arrays import Array, phasor, power

_TONE_PIECE = 2**14


def without_tone(samples: Array) -> Array | None:
    """`samples` less their strongest tone, or None unless it holds a tenth of their power.

    Such a tone repeats at every lag, which hides a preamble's repetition.
    """
    varying = samples - samples.mean()
    spectrum = power(fft.fft(varying, fft.next_fast_len(2 * len(samples))))
    peak = int(spectrum.argmax())
    if spectrum[np.arange(peak - 4, peak + 5) % len(spectrum)].sum() <= 0.1 * spectrum.sum():
        return None
    times = np.arange(len(samples))
    tone = phasor(peak / len(spectrum) * times)
    starts = np.linspace(0, len(samples), max(4, len(samples) // _TONE_PIECE), endpoint=False, dtype=int)
    counts = np.diff(starts, append=len(samples))
    # Following its amplitude piece by piece also takes up the error in its frequency.
    levels, centres = np.add.reduceat(varying * tone.conj(), starts) / counts, starts + counts / 2
    turn = np.angle(np.vdot(levels[:-1], levels[1:])) / (2 * np.pi * counts[0])
    level = np.interp(times, centres, levels * phasor(-turn * centres)) * phasor(turn * times)
    # A real tone has its other half at the opposite frequency.
    found = 2 * (level * tone).real if np.isrealobj(samples) else level * tone
    return np.asarray(samples - found, samples.dtype)
