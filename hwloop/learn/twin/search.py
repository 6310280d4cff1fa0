"""Choosing a model's size: it starts linear, and gains one part at a time while the validation samples approve."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from hwloop.arrays import Array
from hwloop.channel.response import HEADROOM, Kind, Parts, Response, Term
from hwloop.errors import InputError
from hwloop.learn.twin.model import Model, Size
from hwloop.learn.twin.noise import noise_image
from hwloop.learn.twin.refine import refine
from hwloop.learn.twin.samples import FLOOR, Samples, regress

_WORTHWHILE = 2e-3
"""The least part of the error that a new part of a model must remove: 0.01 dB."""
_SEARCH_SAMPLES = 2**16
_MOST_DELAY, _TAIL_SAMPLES = 200, 512
_FILTER_REACHES = (2, 4, 8, 16, 32)
_TERM_REACH = 48
_COMPLEX_KINDS = Kind.SQUARE, Kind.MIRROR, Kind.RAIL


def linear_model(samples: Samples, reach: int) -> Model:
    """The first model: the taps within `reach` of the main path that stand out, DC and the images."""
    few = samples.head(_SEARCH_SAMPLES)
    sent, received = few.sent, few.received - few.received.mean()
    centre, reach = _main_delay(sent, received), min(reach, len(sent) // 16)
    found = regress(few, received, [(sent, centre + np.arange(-reach, reach + 1))])
    if found.error > 0.97 * few.validation_error(received):
        raise InputError(
            "What was received does not follow what was sent. Check that the two belong together, at one sample rate, "
            "with no carrier offset between them, I and Q the same way round, and no wild samples."
        )
    first = centre - max(reach, _FILTER_REACHES[-1])
    taps = np.zeros((1, centre - first + max(reach + 1, _TAIL_SAMPLES)), sent.dtype)
    taps[0, found.delays - first] = found.weights
    response = Response(taps, first, front=np.ones(1, sent.dtype), curve=np.empty(0, sent.dtype), peak=1.0)
    size = Size(centre, frozenset(found.delays.tolist()), rx_image=samples.rotating)
    search = _Search(Model(size, response), few)
    search.add_images()
    return search.model


def _main_delay(sent: Array, received: Array) -> int:
    most = min(len(sent) // 4, _MOST_DELAY)
    length = 1 << (len(sent) + most).bit_length()
    correlation = np.fft.ifft(np.fft.fft(received, length) * np.fft.fft(sent, length).conj())
    return int(np.abs(correlation[np.arange(-most, most + 1)]).argmax()) - most


def grow(model: Model, samples: Samples) -> Model:
    """Add every physical part that helps. The search sees some of the samples, and the last fit all."""
    search = _Search(model, samples.head(_SEARCH_SAMPLES))
    for _ in range(3):
        before = search.validation_error
        search.climb(_finer_curve, (1, 3, 6))
        search.climb(_longer_filter, _FILTER_REACHES)
        search.attempt(replace(search.model.size, tails=True))
        if search.model.size.curve_pieces >= 3:
            search.climb(_finer_curve, (12, 24, 48))
        if search.model.size.curve_pieces:
            search.climb(_longer_front, (1, 3, 6, 12))
            if search.attempt(replace(_longer_filter(search.model.size, 4), phases=2)):
                search.climb(_longer_filter, (8, 16))
        search.add_images()
        if search.validation_error > 0.8 * before:
            break
    return refine(search.model, samples, 3)[0]


def _finer_curve(size: Size, pieces: int) -> Size:
    return replace(size, curve_pieces=max(size.curve_pieces, pieces))


def _longer_filter(size: Size, reach: int) -> Size:
    return replace(size, delays=size.delays | set(range(size.centre - reach, size.centre + reach + 1)))


def _longer_front(size: Size, reach: int) -> Size:
    return replace(size, front_reach=max(size.front_reach, reach))


class _Search:
    def __init__(self, model: Model, samples: Samples) -> None:
        self._samples = samples
        self._keep(*refine(model, samples))

    def _keep(self, model: Model, residual: Array) -> None:
        self.model, self._residual = model, residual
        self.train_error = self._samples.train_error(residual)
        self.validation_error = self._samples.validation_error(residual)

    def attempt(self, size: Size) -> bool:
        """Take `size` if it is better on both sets of samples, by more than luck would make it."""
        if size == self.model.size:
            return True
        if self.validation_error < 2 * FLOOR:
            return False
        samples, luck = self._samples, 2 if self._samples.is_real else 1
        model, residual = refine(self.model.resized(size), samples)
        train_gain = 1 - samples.train_error(residual) / self.train_error
        validation_gain = 1 - samples.validation_error(residual) / self.validation_error
        train_luck, validation_luck = 10 * luck / len(samples.train), luck / len(samples.validation)
        if train_gain > train_luck and validation_gain > _WORTHWHILE + validation_luck:
            self._keep(model, residual)
        return self.model is model

    def climb(self, larger: Callable[[Size, int], Size], steps: tuple[int, ...]) -> None:
        """Go up through `steps` until two in a row have not helped."""
        misses = 0
        for step in steps:
            misses = 0 if self.attempt(larger(self.model.size, step)) else misses + 1
            if misses == 2:
                break

    def add_images(self) -> None:
        """With a steady carrier the two ends' images can look alike. The receiver's also shapes the noise."""
        samples = self._samples
        if samples.is_real:
            return
        self.attempt(replace(self.model.size, tx_image=True))
        if self.model.size.rx_image:
            return
        image = noise_image(samples.rerotated(self._residual)[samples.used])
        if image != self.model.rx_image:
            size = replace(self.model.size, tx_image=True)
            model, residual = refine(replace(self.model, size=size, rx_image=image), samples)
            if samples.train_error(residual) < self.train_error * (1 + _WORTHWHILE + 10 / len(samples.train)):
                self._keep(model, residual)
        self.attempt(replace(self.model.size, tx_image=True, rx_image=True))


def finish(model: Model, samples: Samples, most_samples: int = 2**17) -> tuple[Model, float]:
    """Correct what the physical parts leave with terms of a generalised memory polynomial, and bound the output.

    The model is then fitted to the validation samples too. With it comes its error on those, from before it saw them.
    """
    few = samples.head(most_samples)
    best = _with_terms(model, few)
    if best is None:
        best = refine(model, samples.pooled(), 2)[0], samples.validation_error(model.residual(samples))
    elif not model.is_linear:
        # The filters may only have been imitating memory that the terms hold exactly.
        textbook = _with_terms(_without_filters(model, few), few)
        best = textbook if textbook and textbook[1] < best[1] else best
    model, error = best
    if not model.is_linear:
        ceiling = HEADROOM * float(np.abs(model.arriving(samples.sent)).max())
        model = replace(model, response=replace(model.response, ceiling=ceiling))
    return model, error


def _without_filters(model: Model, samples: Samples) -> Model:
    response, centre = model.response, model.size.centre
    taps = np.zeros_like(response.taps[:1])
    taps[0, centre - response.first] = 1
    size = replace(model.size, delays=frozenset([centre]), tails=False, front_reach=0, phases=1)
    response = replace(response, front=np.ones(1, taps.dtype), taps=taps, curve=np.ones_like(response.curve))
    return refine(replace(model, size=size, response=response), samples)[0]


def _with_terms(model: Model, samples: Samples) -> tuple[Model, float] | None:
    """With its validation error, or None if no term helps. A few are tried first, and many only if those help."""
    response, residual = model.response, model.residual(samples)
    parts, target = Parts(response, model.radiated(samples.sent)), model.without_rx_image(residual, samples)
    before = least = samples.validation_error(target)
    best = None
    for candidates in (_few_terms, _many_terms):
        reaches = {term: reach for term, reach in candidates() if not (samples.is_real and term[0] in _COMPLEX_KINDS)}
        signals = [
            (response.filter(response.phases(parts.term(*term))), np.arange(-reach, reach + 1))
            for term, reach in reaches.items()
        ]
        found = regress(samples, target, signals)
        if found.error > least * (1 - 5 * _WORTHWHILE) - FLOOR:
            break
        taps = np.zeros((len(reaches), 2 * _TERM_REACH + 1), response.taps.dtype)
        taps[found.signals, _TERM_REACH + found.delays] = found.weights
        used = taps.any(axis=1)
        best = replace(response, terms=np.array(list(reaches), np.int64)[used], term_taps=taps[used])
        least = found.error
    if best is None:
        return None
    return replace(model, response=best), samples.validation_error(residual) * least / before


def _few_terms() -> Iterator[tuple[Term, int]]:
    """Each term, with the taps that it may have on each side."""
    yield (Kind.CURVE, 0, 0), 24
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
