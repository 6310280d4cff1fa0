"""How far a model is from linear, judged only at amplitudes that were sent."""

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.learn.twin.curve import curve_levels, level_span
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.samples import Samples, regress

SMALL = 0.1
"""A drive 20 dB below the recorded one counts as a small signal."""
_SAMPLES = 2**14
_REACH = 16
_MOST_DEPARTURE = 16.0
"""A cubic's output departs from its small-signal response by 9 times its distortion under 16-QAM, 13 under PAM-4."""
_COMPELLING = 0.3
"""A model that removes this part of the error has found something real."""


def trough(sent: Array) -> float | None:
    """The smallest amplitude over the rms, or None if the signal passes through small ones. Bare symbols do not."""
    amplitudes = np.abs(sent)
    peak = float(amplitudes.max())
    ratio = level_span(amplitudes / peak, is_real=False)[0] * peak / float(power(sent).mean()) ** 0.5
    return min(ratio, 1.0) if ratio > 2 * SMALL else None


def output(model: Model, sent: Array, drive: float = 1.0) -> Array:
    """Without DC, at that part of the drive, and scaled back up."""
    arriving = model.arriving(drive * sent)
    scaled: Array = (arriving - arriving.mean()) / drive
    return scaled


def compression_db(model: Model, sent: Array) -> float:
    """The loss of gain against a small signal, or against one whose rms is the smallest amplitude that was sent."""
    if model.is_linear:
        return 0.0
    weaker = output(model, sent, trough(sent) or SMALL)
    return float(decibels(abs(np.vdot(weaker, weaker) / np.vdot(weaker, output(model, sent))) ** 2))


def peak_compression_db(model: Model, sent: Array) -> float:
    """The same for the curve alone, at the largest amplitude."""
    response = model.response
    if not len(response.curve):
        return 0.0
    is_real = not np.iscomplexobj(sent)
    seen = response.level(response.before_curve(model.radiated(sent)))
    weak = SMALL
    lowest, highest = level_span(seen, is_real)
    if weakest := trough(sent):
        # A filter before the curve spreads each amplitude. Its mean level stands for it.
        scale = float(power(seen).mean() / power(sent).mean()) ** 0.5
        weak = weakest * float(power(seen).mean()) ** 0.5
        highest = scale * float(np.abs(sent).max())
        lowest = -highest
    levels = [[weak, -weak], [highest, lowest]] if is_real else [[weak], [highest]]
    at_weak, at_ends = np.interp(levels, curve_levels(is_real), power(response.curve))
    return float(decibels(at_weak.mean() / (at_ends.min() + 1e-30)))


def distortion(model: Model, samples: Samples) -> float:
    """The power of the output that a linear link would not give."""
    small = output(model, samples.sent, SMALL)
    left = output(model, samples.sent)
    left = left - np.vdot(small, left) / np.vdot(small, small) * small
    if not trough(samples.sent):
        return float(power(left).mean())
    # The response to a small signal is then a guess, and need not be the best filter.
    sent = samples.sent - samples.sent.mean()
    delays = model.size.centre + np.arange(-_REACH, _REACH + 1)
    signals = [sent, sent.conj()] if samples.has_image else [sent]
    found = regress(samples, left, [(signal, delays) for signal in signals])
    return float(np.average([found.train_error, found.error], weights=[len(samples.train), len(samples.validation)]))


def is_credible(model: Model, simpler: Model, samples: Samples, gain: float) -> bool:
    """Whether `model`, which removes the part `gain` of the error of `simpler`, guesses sanely at small amplitudes.

    With a few amplitudes, nonlinear parts can imitate a filter. Such a model fits, and is wild at any other drive.
    """
    samples = samples.head(_SAMPLES)
    if gain > _COMPELLING or not trough(samples.sent):
        return True
    departure = _departure(model, samples)
    return departure <= _MOST_DEPARTURE or departure <= 1.2 * _departure(simpler, samples)


def _departure(model: Model, samples: Samples) -> float:
    """The power by which the output differs from the response to a small signal, over that of the distortion."""
    if model.is_linear:
        return 0.0
    difference = output(model, samples.sent) - output(model, samples.sent, SMALL)
    return samples.train_error(difference) / distortion(model, samples)
