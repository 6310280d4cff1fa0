"""The carrier's phase as a random walk: how fast it wanders, and its likeliest course."""

import numpy as np
from scipy.fft import dct, idct

from hwloop.arrays import Array

_RATIOS = np.logspace(-7, 2, 73)
_EVIDENCE = 10.0
"""The log-likelihood by which a walk must beat a steady phase."""
_SPOILED = 3
"""The slowest cosines lose power to the line that is taken out."""


def smooth_walks(measured: list[Array]) -> tuple[list[Array], float, float]:
    """For noisy phases at equal steps: the likeliest courses, the walk's variance per step, and the freedom used.

    Each course has a slope of its own. Cosines diagonalise a walk, so both the likelihood and the smoother (Wiener's)
    work on each cosine alone.
    """
    steps = [np.arange(len(phases)) for phases in measured]
    lines = [np.polyval(np.polyfit(step, phases, 1), step) for step, phases in zip(steps, measured, strict=True)]
    cosines = [dct(phases - line, norm="ortho") for phases, line in zip(measured, lines, strict=True)]
    spreads = [1 / (4 * np.sin(np.pi * np.maximum(step, 0.5) / (2 * len(step))) ** 2) for step in steps]
    squares = np.concatenate([values[_SPOILED:] ** 2 for values in cosines]) + 1e-20
    spread = np.concatenate([values[_SPOILED:] for values in spreads])

    def misfit(ratio: float) -> float:
        """Minus the log-likelihood, where `ratio` is the walk's variance per step over the noise's."""
        shape = 1 + ratio * spread
        return float(len(shape) * np.log(np.mean(squares / shape)) + np.log(shape).sum()) / 2

    misfits = np.array([misfit(ratio) for ratio in _RATIOS])
    ratio = min(_RATIOS[misfits.argmin()] * np.logspace(-1 / 8, 1 / 8, 13), key=misfit)
    walk = float(ratio * np.mean(squares / (1 + ratio * spread)))
    # What stays put is jitter or the model's own error, such as an image under BPSK between complex pilots.
    if misfits.min() > misfit(0) - _EVIDENCE or _stays_put(measured, walk, 100):
        return lines, 0.0, 2.0 * len(lines)
    gains = [ratio * values / (1 + ratio * values) for values in spreads]
    courses = [
        line + idct(gain * values, norm="ortho") for line, gain, values in zip(lines, gains, cosines, strict=True)
    ]
    return courses, walk, float(sum(gain.sum() for gain in gains))


def is_locked(measured: list[Array], walk: float) -> bool:
    """Whether the frames share one phase, which such a walk (per step) would not let them."""
    shared = abs(np.mean([np.exp(1j * phases).mean() for phases in measured]))
    return len(measured) >= 4 and shared > 0.9 and (not walk or _stays_put(measured, walk, 10))


def _stays_put(measured: list[Array], walk: float, times: float) -> bool:
    """Whether the frames' mean phases scatter so many `times` less than such a walk would make them."""
    scatter = 2 * (1 - abs(np.mean([np.exp(1j * phases.mean()) for phases in measured])))
    return len(measured) >= 4 and bool(scatter < walk * sum(map(len, measured)) / 6 / times)
