"""Fitting samples that are already aligned, and whose carrier at most jitters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwloop.arrays import phasor
from hwloop.channel.twin import Jitter
from hwloop.learn.twin import search, terms
from hwloop.learn.twin.jitter import Readings, follow_jitter, noise_part
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.refine import refine
from hwloop.learn.twin.samples import Samples

WHOLE_SAMPLES = 2**16
"""Every stage of the fit sees this many."""
_ECHO_REACH = 128
_PULSE_REACH = 16
_JITTER_BLOCK = 2
_HARMLESS_JITTER = 0.1
"""Of the other errors."""


class Fit(NamedTuple):
    model: Model
    samples: Samples
    """With the jitter turned out."""
    error: float
    """The mean square on the validation samples."""
    jitter: Jitter = Jitter()
    noise_part: float = 1.0
    """The added noise over the residual, which following the jitter has changed."""


def fit_steady(samples: Samples) -> Fit:
    """Jitter is sought in what the whole model leaves, or it would take up an amplifier's slow changes of phase."""
    linear = search.linear_model(samples, _ECHO_REACH)
    delay = linear.size.centre
    samples = samples.reached(delay + int(np.sign(delay)) * min(_PULSE_REACH, abs(delay)))
    grown = search.grow(linear, samples)
    fit = _finished(grown, samples)
    if fit.jitter.variance < _HARMLESS_JITTER * fit.error:
        return fit
    samples = fit.samples
    if fit.jitter.variance < fit.error:
        return _finished(refine(grown, samples)[0], samples)
    # So much jitter has hidden the smaller parts from the search.
    return _finished(search.grow(search.linear_model(samples, _ECHO_REACH), samples), samples)


def _finished(model: Model, samples: Samples) -> Fit:
    model, error = terms.finish(model, samples, WHOLE_SAMPLES)
    return _without_jitter(Fit(model, samples, error))


def _without_jitter(fit: Fit) -> Fit:
    """The same fit, with bounded phase noise turned out of its samples if there is any."""
    model = fit.model
    samples = fit.samples
    if samples.is_real:
        return fit
    used = samples.used
    runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
    expected = model.arriving(samples.sent)
    expected -= expected.mean()
    received = samples.rerotated(samples.received)
    phase = np.zeros(len(received)) if samples.derotation is None else -np.angle(samples.derotation)
    before = samples.validation_error(model.residual(samples))
    # The readings are linear in the phase, so large phases take a second round.
    for _ in range(2):
        residual = model.without_rx_image(model.residual(samples), samples)
        readings = [Readings.of(phase[run], expected[run], 1j * expected[run], residual[run]) for run in runs]
        if (followed := follow_jitter(readings, _JITTER_BLOCK, locked=True)) is None:
            return fit
        phase = np.interp(np.arange(len(received)), used, np.concatenate(followed.courses))
        derotation = phasor(phase / (-2 * np.pi))
        samples = replace(samples, received=received * derotation, derotation=derotation)
    assert followed is not None
    error = fit.error * samples.validation_error(model.residual(samples)) / before
    part = noise_part(error, followed.freedom / (2 * len(used)), followed.unfollowed)
    return Fit(model, samples, error * part, followed.jitter, part)
