"""Choosing a model's size: it starts linear, and gains one part at a time while the validation samples approve."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hwloop.arrays import Array, power
from hwloop.channel import impairments as impair
from hwloop.channel.response import Parts, Response
from hwloop.errors import InputError
from hwloop.learn.twin.compression import is_credible
from hwloop.learn.twin.curve import can_fit_curve
from hwloop.learn.twin.model import SLOW_TAIL_TIMES, Model, Size
from hwloop.learn.twin.noise import noise_image
from hwloop.learn.twin.past import decayed
from hwloop.learn.twin.refine import refine
from hwloop.learn.twin.samples import FLOOR, Regression, Samples, regress

_WORTHWHILE = 2e-3
"""The least part of the error that a new part of a model must remove: 0.01 dB."""
_SEARCH_SAMPLES = 2**16
_MOST_DELAY, _TAIL_SAMPLES = 200, 512
_FILTER_REACHES = (2, 4, 8, 16, 32)
_FRONT_REACHES = (1, 3, 6, 12)
_MIRROR_REACH = 16
_NEAR_REACH = 8
_FEW_TAPS = 16


def linear_model(samples: Samples, reach: int) -> Model:
    """The first model: the taps within `reach` of the main path that stand out, DC and the images."""
    few = samples.head(_SEARCH_SAMPLES)
    sent = few.sent - few.sent.mean()
    received = few.received - few.received.mean()
    signals = [sent, sent.conj()] if few.has_image else [sent]
    centre = _main_delay(signals, received)
    reach = min(reach, len(sent) // 16)
    delays = centre + np.arange(-reach, reach + 1)
    found = regress(few, received, [(sent, delays)])
    search = _Search(_filter_model(found, centre, reach, samples), few)
    search.add_images()
    if search.leaves_an_image():
        # Under a strong image the taps were chosen badly, so choose them again beside those of the image.
        is_near = (abs(delays - centre) <= _NEAR_REACH) | (abs(delays[:, None] - found.delays) <= 2).any(axis=1)
        near, anywhere = (
            regress(few, received, [(each, lags) for each in signals]) for lags in (delays[is_near], delays)
        )
        # In a narrow band, taps far from any path gain a little by making the filter wild outside it.
        found = anywhere if anywhere.error < 0.8 * near.error else near
        search.offer(_filter_model(found, centre, reach, samples))
    if min(found.error, search.validation_error) > 0.97 * few.validation_error(received):
        raise InputError(
            "What was received does not follow what was sent. Check that the two belong together, at one sample rate, "
            "with no carrier offset between them, and no wild samples."
        )
    return search.model


def _main_delay(signals: list[Array], received: Array) -> int:
    most = min(len(received) // 4, _MOST_DELAY)
    length = 1 << (len(received) + most).bit_length()
    correlations = np.fft.ifft(np.fft.fft(received, length) * np.fft.fft(signals, length).conj())
    return int(power(correlations[:, np.arange(-most, most + 1)]).sum(axis=0).argmax()) - most


def _filter_model(found: Regression, centre: int, reach: int, samples: Samples) -> Model:
    """From a regression on the sent signal, and perhaps on its conjugate."""
    kind = samples.sent.dtype
    first = centre - max(reach, _FILTER_REACHES[-1])
    taps = np.zeros((2, centre - first + max(reach + 1, _TAIL_SAMPLES)), kind)
    taps[found.signals, found.delays - first] = found.weights
    delays, mirror_delays = (frozenset(found.delays[found.signals == signal].tolist()) for signal in (0, 1))
    size = Size(centre, delays or frozenset([centre]), rx_image=samples.rotating, mirror_delays=mirror_delays)
    response = Response(taps[:1], first, np.ones(1, kind), np.empty(0, kind), peak=1.0, mirror_taps=taps[1])
    return Model(size, response).resized(size)


def grow(model: Model, samples: Samples) -> Model:
    """Add every physical part that helps. The search sees some of the samples, and the last fit all."""
    search = _Search(model, samples.head(_SEARCH_SAMPLES))
    for _ in range(3):
        before = search.validation_error
        search.climb(_finer_curve, (1, 3, 6) if search.allows(search.model, 3) else (1, 2))
        search.climb(_longer_filter, _FILTER_REACHES)
        search.attempt(replace(search.model.size, tails=True))
        search.add_slow_tails()
        search.put_filter_first()
        if search.model.size.curve_pieces >= 3:
            search.climb(_finer_curve, (12, 24, 48))
        if search.model.size.curve_pieces:
            search.climb(_longer_front, _FRONT_REACHES)
            if search.attempt(replace(_longer_filter(search.model.size, 4), phases=2)):
                search.climb(_longer_filter, (8, 16))
        search.add_images()
        search.add_skew()
        if search.validation_error > 0.8 * before:
            break
    search.drop_idle_taps()
    return refine(search.model, samples, 3)[0]


def _finer_curve(size: Size, pieces: int) -> Size:
    return replace(size, curve_pieces=max(size.curve_pieces, pieces))


def _longer_filter(size: Size, reach: int) -> Size:
    return replace(size, delays=size.delays | _around(size.centre, reach))


def _longer_front(size: Size, reach: int) -> Size:
    return replace(size, front_reach=max(size.front_reach, reach))


def _longer_mirror(size: Size, reach: int) -> Size:
    return replace(size, mirror_delays=size.mirror_delays | _around(size.centre, reach))


def _longer_front_mirror(size: Size, reach: int) -> Size:
    """A skew is a filter on the signal as much as on its conjugate."""
    return replace(_longer_front(size, reach), front_mirror_reach=max(size.front_mirror_reach, reach))


def _longer_rx_mirror(size: Size, reach: int) -> Size:
    return replace(size, rx_mirror_reach=max(size.rx_mirror_reach, reach))


def _around(centre: int, reach: int) -> frozenset[int]:
    return frozenset(range(centre - reach, centre + reach + 1))


class _Search:
    def __init__(self, model: Model, samples: Samples) -> None:
        self._samples = samples
        self._keep(*refine(model, samples))

    def _keep(self, model: Model, residual: Array) -> None:
        self.model, self._residual = model, residual
        self.train_error = self._samples.train_error(residual)
        self.validation_error = self._samples.validation_error(residual)

    def offer(self, model: Model) -> bool:
        """Fit `model`, and take it if it is better on both sets of samples, by more than luck would make it."""
        samples = self._samples
        if self.validation_error < 2 * FLOOR:
            return False
        model, residual = refine(model, samples)
        added = max(model.weights - self.model.weights, 0)
        train_gain = 1 - samples.train_error(residual) / self.train_error
        validation_gain = 1 - samples.validation_error(residual) / self.validation_error
        is_better = train_gain > samples.luck(10 + added) and validation_gain > _WORTHWHILE + samples.luck(3)
        if is_better and self.model.is_linear and not model.is_linear:
            is_better = samples.beats_chance(self._residual, residual, validation_gain)
        if is_better and is_credible(model, self.model, samples, validation_gain):
            self._keep(model, residual)
        return self.model is model

    def _offer_equal(self, model: Model) -> None:
        """Fit a model that is preferred on other grounds, and take it unless it is clearly worse."""
        model, residual = refine(model, self._samples)
        removed = max(self.model.weights - model.weights, 0)
        if self._samples.train_error(residual) < self.train_error * (
            1 + _WORTHWHILE + self._samples.luck(10 + removed)
        ):
            self._keep(model, residual)

    def attempt(self, size: Size) -> bool:
        if size == self.model.size:
            return True
        if size.curve_pieces > self.model.size.curve_pieces and not self.allows(self.model, size.curve_pieces):
            return False
        return self.offer(self.model.resized(size))

    def climb(self, larger: Callable[[Size, int], Size], steps: tuple[int, ...]) -> None:
        """Go up through `steps` until two in a row have not helped."""
        misses = 0
        for step in steps:
            misses = 0 if self.attempt(larger(self.model.size, step)) else misses + 1
            if misses == 2:
                break

    def allows(self, model: Model, pieces: int) -> bool:
        """Whether enough different amplitudes reach the model's curve to give it so many pieces."""
        samples = self._samples
        model = model.spanning(samples.sent)
        inner = model.response.before_curve(model.radiated(samples.sent))
        return can_fit_curve(pieces, model.response.level(inner[samples.train]), samples.is_real)

    def put_filter_first(self) -> None:
        """Bare symbols have few amplitudes, so a curve behind a filter shows only with that filter before it."""
        if self.model.size.front_reach or self.allows(self.model, 6):
            return
        model = _filter_first(self.model)
        if model is None or not self.allows(model, 1) or not self.offer(model):
            return
        self.climb(_finer_curve, (3, 6))
        # What helped may have been the fuller filter alone.
        straight = replace(self.model.response, curve=self.model.response.curve[:0])
        self._offer_equal(replace(self.model, size=replace(self.model.size, curve_pieces=0), response=straight))

    def add_slow_tails(self) -> None:
        """AC coupling with a very low corner. Whether its decays would help is quicker to see than to fit."""
        samples = self._samples
        sent = samples.sent - samples.sent.mean()
        times = [time for time in SLOW_TAIL_TIMES if time <= len(sent) / 4]
        if len(times) <= self.model.size.slow_tails:
            return
        delay = np.array([self.model.size.centre])
        decays = [(decayed(sent, time), delay) for time in times]
        if regress(samples, self._residual, decays).error < self.validation_error * (1 - _WORTHWHILE):
            for count in range(self.model.size.slow_tails + 1, len(times) + 1):
                self.offer(self.model.with_slow_tails(count))

    def drop_idle_taps(self) -> None:
        """The filter grows in runs of taps, some of which only stood in for parts that came later."""
        model = self.model
        samples = self._samples
        if len(model.size.delays) <= _FEW_TAPS or model.size.phases > 1:
            return
        response = model.response
        delays = np.array(sorted(model.size.delays))
        taps = response.taps.copy()
        taps[0, delays - response.first] = 0
        (shaped,) = Parts(response, model.radiated(samples.sent)).shaped
        of_taps = impair.convolve(shaped, (response.taps - taps)[0], response.first)
        found = regress(samples, model.without_rx_image(self._residual, samples) + of_taps, [(shaped, delays)])
        if 0 < len(found.delays) < 0.8 * len(delays):
            taps[0, found.delays - response.first] = found.weights
            size = replace(model.size, delays=frozenset(found.delays.tolist()))
            self._offer_equal(replace(model, size=size, response=replace(response, taps=taps)))

    def add_images(self) -> None:
        """With a steady carrier the two ends' images can look alike. The receiver's also shapes the noise."""
        samples = self._samples
        if not (samples.has_image or samples.rotating):
            return
        self.attempt(replace(self.model.size, tx_image=samples.has_image))
        if self.model.size.rx_image:
            return
        image = noise_image(samples.rerotated(self._residual)[samples.used])
        if image != self.model.rx_image:
            size = replace(self.model.size, tx_image=True)
            if size.mirror_delays:
                both = size.delays | size.mirror_delays
                size = replace(size, delays=both, mirror_delays=both)
            self._offer_equal(replace(self.model, size=size, rx_image=image))
        self.attempt(replace(self.model.size, tx_image=True, rx_image=True))

    def leaves_an_image(self, in_receiver: bool = False) -> bool:
        """Whether a filter on the conjugate would help, which is quicker to see than to fit."""
        samples = self._samples
        if not (samples.rotating if in_receiver else samples.has_image):
            return False
        mirror = samples.sent.conj() - samples.sent.conj().mean()
        residual = self._residual
        if in_receiver:
            mirror = samples.rerotated(self.model.arriving(samples.sent)).conj()
            residual = samples.rerotated(residual)
        delays = np.arange(-_MIRROR_REACH, _MIRROR_REACH + 1) + (0 if in_receiver else self.model.size.centre)
        return regress(samples, residual, [(mirror, delays)]).error < self.validation_error * (1 - _WORTHWHILE)

    def add_skew(self) -> None:
        """I and Q may differ in delay and response: before the curve, after it, or after the carrier has turned."""
        if self.leaves_an_image(in_receiver=True):
            self.climb(_longer_rx_mirror, (1, 2, 4, 8))
        if self.leaves_an_image():
            self.climb(_longer_mirror, (1, 2, 4, 8, _MIRROR_REACH))
        if self.model.size.curve_pieces and self.model.is_skewed:
            self.climb(_longer_front_mirror, _FRONT_REACHES)
            if self.model.size.front_mirror_reach and self.model.size.mirror_delays:
                self._offer_equal(self.model.resized(replace(self.model.size, mirror_delays=frozenset())))


def _filter_first(model: Model) -> Model | None:
    """With the taps near the main path moved ahead of a plain parabola, or None if there is no filter to move."""
    size, response = model.size, model.response
    reach = min(_FRONT_REACHES[-1], max(abs(delay - size.centre) for delay in size.delays | size.mirror_delays))
    middle = size.centre - response.first
    near = slice(middle - reach, middle + reach + 1)
    main = response.taps[0, middle]
    if not reach or size.phases > 1 or abs(main) < 0.1 * np.abs(response.taps[0]).max() or not main:
        return None
    taps = np.zeros_like(response.taps)
    taps[0, middle] = main
    mirror_front = response.mirror_taps[near] / main
    response = replace(
        response,
        taps=taps,
        front=response.taps[0, near] / main,
        curve=response.curve[:0],
        mirror_front=mirror_front,
    )
    size = replace(size, front_reach=reach, curve_pieces=1, mirror_delays=frozenset())
    return replace(model, response=response).resized(replace(size, front_mirror_reach=len(mirror_front) // 2))
