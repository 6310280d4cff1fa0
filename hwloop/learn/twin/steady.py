"""Fitting samples that are already aligned, and whose carrier at most jitters. Their gain may move."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwloop.arrays import Array, phasor
from hwloop.channel.twin import Jitter
from hwloop.learn.twin import search, terms
from hwloop.learn.twin.drift import Drift, follow_gain
from hwloop.learn.twin.jitter import Readings, follow_jitter, noise_part
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.past import has_past, without_past
from hwloop.learn.twin.refine import refine
from hwloop.learn.twin.samples import Samples

WHOLE_SAMPLES = 2**16
"""Every stage of the fit sees this many."""
_ECHO_REACH = 128
_PULSE_REACH = 16
_JITTER_BLOCK = 2
_HARMLESS_JITTER = 0.1
"""Of the other errors."""
_PAST_MATTERS = 0.95
_SEARCHES = 2
_SETTLING_ROUNDS = 20
_SETTLED = 0.002
"""A change of the gain's course that is worth less than this part of the error is the last."""


class Fit(NamedTuple):
    model: Model
    samples: Samples
    """With the jitter turned out, and a moving gain divided out."""
    error: float
    """The mean square on the validation samples."""
    jitter: Jitter = Jitter()
    noise_part: float = 1.0
    """The added noise over the residual, which following the jitter and the gain has changed."""


def fit_steady(recorded: Samples) -> Fit:
    """What belongs to the recording and not to the link is taken out: a moving gain, and the decay of its past."""
    steady = _at_one_gain(recorded)
    fit = _with_drift(steady, recorded)
    if not has_past(steady.model, steady.samples):
        return fit
    # The first model was bent to imitate the decay, and the second measures it far better.
    rested = without_past(search.linear_model(recorded, _ECHO_REACH), recorded)
    rested = without_past(search.grow(search.linear_model(rested, _ECHO_REACH), rested), rested)
    from_rest = _with_drift(_at_one_gain(rested), rested)
    return from_rest if from_rest.error < _PAST_MATTERS * fit.error else fit


def _with_drift(steady: Fit, recorded: Samples) -> Fit:
    """A gain moves only if the whole model cannot explain it, since compression too changes it with the level."""
    recorded = replace(recorded, train=steady.samples.train, validation=steady.samples.validation)
    drift = follow_gain(recorded, _predicted(steady.model, steady.samples))
    if drift is None:
        return steady
    # That model may have taken some of the drift for compression, which a linear one cannot.
    linear = search.linear_model(recorded, _ECHO_REACH)
    drift = _settled(linear, recorded, recorded) or drift
    # Terms of slow memory would hold on to what is wrong in this drift, so it settles with a plain curve first.
    samples = drift.removed(recorded)
    grown = search.grow(search.linear_model(samples, _ECHO_REACH), samples)
    drift = _settled(grown, samples, recorded) or drift
    for _ in range(_SEARCHES):
        fit = _at_one_gain(drift.removed(recorded))
        searched = drift
        drift = _settled(fit.model, fit.samples, recorded)
        if drift is None:
            return min(steady, _as_recorded(fit, searched), key=lambda each: each.error)
        if _is_settled(drift, searched.gain, fit.error):
            break
    return _as_recorded(fit, searched)


def _predicted(model: Model, samples: Samples) -> Array:
    """With DC and jitter."""
    return samples.rerotated(samples.received - model.residual(samples))


def _settled(model: Model, samples: Samples, recorded: Samples) -> Drift | None:
    """The drift of `recorded`, fitted in turn with the weights of `model`, which was made for `samples`."""
    for _ in range(_SETTLING_ROUNDS):
        drift = follow_gain(recorded, _predicted(model, samples))
        if drift is None:
            break
        before = samples.gain
        samples = drift.removed(recorded, samples.derotation)
        model, residual = refine(model, samples, 2)
        if before is not None and _is_settled(drift, before, samples.validation_error(residual)):
            break
    return drift


def _is_settled(drift: Drift, before: Array, error: float) -> bool:
    return float(np.mean((drift.gain - before) ** 2)) < _SETTLED * error


def _as_recorded(fit: Fit, drift: Drift) -> Fit:
    """With the error at the size that it had before the gain was divided out, and before its course took some."""
    samples = fit.samples
    residual = fit.model.residual(samples)
    part = samples.validation_error(residual * drift.gain) / samples.validation_error(residual)
    part *= noise_part(fit.error, drift.freedom / (len(samples.used) * (1 if samples.is_real else 2)), 0)
    return fit._replace(error=fit.error * part, noise_part=fit.noise_part * part)


def _at_one_gain(samples: Samples) -> Fit:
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
    runs = samples.runs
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
