"""Correcting what a model's physical parts leave, with terms of a generalised memory polynomial."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hwloop.channel.response import HEADROOM, Kind, Level, Parts, Term, level_of
from hwloop.learn.twin.compression import is_credible
from hwloop.learn.twin.curve import level_span, most_order
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.refine import refine
from hwloop.learn.twin.samples import FLOOR, Samples, regress

_WORTHWHILE = 0.01
"""The least part of the error that a set of terms must remove."""
_TERM_REACH = 48
_MOST_ORDER = 15
_COMPLEX_KINDS = Kind.SQUARE, Kind.MIRROR, Kind.RAIL


def finish(model: Model, samples: Samples, most_samples: int = 2**17) -> tuple[Model, float]:
    """Add the terms that help, and bound the output.

    The model is then fitted to the validation samples too. With it comes its error on those, from before it saw them.
    """
    few = samples.head(most_samples)
    best = _with_terms(model, few)
    if best is None:
        best = refine(model, samples.pooled(), 2)[0], samples.validation_error(model.residual(samples))
    elif not (model.is_linear or model.is_skewed):
        # The filters may only have been imitating memory that the terms hold exactly.
        textbook = _with_terms(_without_filters(model, few), few)
        best = min(best, textbook or best, key=lambda fit: fit[1] * (1 + few.luck(fit[0].weights)))
    model, error = best
    if not model.is_linear:
        ceiling = HEADROOM * float(np.abs(model.arriving(samples.sent)).max())
        model = replace(model, response=replace(model.response, ceiling=ceiling))
    return model, error


def _without_filters(model: Model, samples: Samples) -> Model:
    response = model.response
    size = replace(model.size, delays=frozenset([model.size.centre]), tails=False, front_reach=0, phases=1)
    taps = np.zeros_like(response.taps[:1])
    taps[0, size.centre - response.first] = 1
    response = replace(response, front=np.ones(1, taps.dtype), taps=taps, curve=np.ones_like(response.curve))
    return refine(replace(model, size=size, response=response), samples)[0]


def _with_terms(model: Model, samples: Samples) -> tuple[Model, float] | None:
    """With its validation error, or None if no term helps. A few are tried first, and many only if those help."""
    corrector = _Corrector(model, samples)
    few = corrector.fit(_few_terms)
    if not corrector.prefers(few, corrector.plain):
        return None
    # Without a curve the link may be linear, so nonlinear terms must also beat a longer filter.
    linear = few if model.size.curve_pieces else corrector.fit(_linear_terms)
    if linear is not few and not corrector.prefers(few, linear):
        best = linear
    else:
        many = corrector.fit(_many_terms)
        best = many if corrector.prefers(many, few) else few
    left = best.model.residual(samples)
    through_mixer = samples.validation_error(left) / samples.validation_error(model.without_rx_image(left, samples))
    return best.model, best.validation_error * through_mixer


class _Corrected(NamedTuple):
    """The errors are those before the receiver's mixer."""

    model: Model
    train_error: float
    validation_error: float


class _Corrector:
    def __init__(self, model: Model, samples: Samples) -> None:
        self._samples = samples
        self._target = model.without_rx_image(model.residual(samples), samples)
        spans, self._orders = _levels_seen(model, samples)
        self._response = replace(model.response, spans=spans)
        self._parts = Parts(self._response, model.radiated(samples.sent))
        self.plain = _Corrected(model, samples.train_error(self._target), samples.validation_error(self._target))

    def fit(self, candidates: Callable[[], Iterator[tuple[Term, int]]]) -> _Corrected:
        response = self._response
        reaches = {term: reach for term, reach in candidates() if self._is_measurable(*term)}
        signals = [
            (response.filter(response.phases(self._parts.term(*term))), np.arange(-reach, reach + 1))
            for term, reach in reaches.items()
        ]
        found = regress(self._samples, self._target, signals)
        taps = np.zeros((len(reaches), 2 * _TERM_REACH + 1), response.taps.dtype)
        taps[found.signals, _TERM_REACH + found.delays] = found.weights
        used = taps.any(axis=1)
        response = replace(response, terms=np.array(list(reaches), np.int64)[used], term_taps=taps[used])
        return _Corrected(replace(self.plain.model, response=response), found.train_error, found.error)

    def prefers(self, larger: _Corrected, smaller: _Corrected) -> bool:
        """The best of many candidates removes more by luck than one does that was named beforehand."""
        samples = self._samples
        added = max(larger.model.weights - smaller.model.weights, 0)
        if larger.train_error > smaller.train_error * (1 - samples.luck(12 + 3 * added)):
            return False
        gain = 1 - (larger.validation_error + FLOOR) / smaller.validation_error
        if gain <= _WORTHWHILE or not is_credible(larger.model, smaller.model, samples, gain):
            return False
        if larger.model.is_linear:
            return True
        return samples.beats_chance(smaller.model.residual(samples), larger.model.residual(samples), gain)

    def _is_measurable(self, kind: int, lag: int, order: int) -> bool:
        """Whether the samples can tell this term from simpler ones."""
        if self._samples.is_real and kind in _COMPLEX_KINDS:
            return False
        # These are filters that stop growing at the peak, which a linear link must not.
        if not len(self._response.curve) and kind in (Kind.INPUT, Kind.MIRROR) and not order:
            return False
        return order <= self._orders[level_of(kind, lag)]


def _levels_seen(model: Model, samples: Samples) -> tuple[dict[Level, tuple[float, float]], dict[Level, int]]:
    """For each level that a term may follow: the span that was sent, and the highest order that it pins down."""
    parts = Parts(model.response, model.radiated(samples.sent))
    used = samples.used
    spans, orders = {}, {}
    for level in dict.fromkeys(level_of(kind, lag) for (kind, lag, _), _ in _many_terms()):
        if samples.is_real and level[0] in _COMPLEX_KINDS:
            continue
        seen = parts.across(*level)[used]
        if level[0] == Kind.DIRECT and not samples.is_real:
            seen = np.maximum(seen, 2 * level_span((seen + 1) / 2, is_real=False)[0] - 1)
        spans[level] = float(seen.min()), float(seen.max())
        orders[level] = most_order(seen, _MOST_ORDER if level[0] != Kind.SLOW else 2)
    return spans, orders


def _linear_terms() -> Iterator[tuple[Term, int]]:
    yield (Kind.CURVE, 0, 0), 24


def _few_terms() -> Iterator[tuple[Term, int]]:
    """Each term, with the taps that it may have on each side."""
    yield from _linear_terms()
    yield (Kind.INPUT, 0, 0), 2
    yield from (((Kind.DIRECT, 0, order), 2) for order in (1, 2, 3))
    yield from (((Kind.DIRECT, lag, 1), 1) for lag in _either_way(1, 3, 6))
    yield from (((Kind.SQUARE, lag, 0), 0) for lag in _either_way(1, 3))
    yield from (((Kind.SLOW, span, order), 0) for span in (32, 128) for order in (1, 2))
    yield (Kind.MIRROR, 0, 0), 6
    yield from (((Kind.RAIL, rail, order), 0) for order in range(1, 6) for rail in (0, 1))


def _many_terms() -> Iterator[tuple[Term, int]]:
    near, far = _either_way(1, 2, 3, 4), _either_way(5, 6, 7, 8, 10, 12, 15, 20)
    yield (Kind.CURVE, 0, 0), _TERM_REACH
    yield (Kind.INPUT, 0, 0), 24
    yield from (((Kind.DIRECT, 0, order), 12 if order < 3 else 5) for order in range(1, 9))
    yield from (((Kind.DIRECT, lag, order), 3) for lag in near for order in (1, 2, 3))
    yield from (((Kind.DIRECT, lag, order), 1) for lag in far for order in (1, 2))
    yield from (((Kind.SQUARE, lag, order), 1 if order else 3) for lag in near for order in (0, 1))
    yield from (((Kind.SLOW, span, order), 1) for span in (8, 32, 64, 128, 256) for order in (1, 2))
    yield from (((Kind.MIRROR, 0, order), 2 if order else 16) for order in range(4))
    yield from (((Kind.RAIL, rail, order), 0) for order in range(1, 16) for rail in (0, 1))


def _either_way(*lags: int) -> list[int]:
    return [side * lag for lag in lags for side in (1, -1)]
