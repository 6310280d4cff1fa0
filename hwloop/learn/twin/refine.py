"""Fitting the free weights of a model by Levenberg-Marquardt."""

from dataclasses import replace

import numpy as np

from hwloop.arrays import Array, power
from hwloop.channel import impairments as impair
from hwloop.channel.response import Parts, centred
from hwloop.learn.twin.curve import curve_levels, curve_shapes
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.samples import Samples, gram

_LEAST_DAMPING, _DAMPING_STEP, _DAMPING_TRIES = 1e-6, 20, 6
_CONVERGED = 3e-3
"""A round that removes less than this part of the error, beyond what fitting noise removes, is the last."""


def refine(model: Model, samples: Samples, rounds: int = 8) -> tuple[Model, Array]:
    """The better model, and its residual."""
    model = model.spanning(samples.sent)
    residual, damping = model.residual(samples), _LEAST_DAMPING
    for _ in range(rounds):
        target = model.without_rx_image(residual, samples)
        equations, error = _NormalEquations(model, samples, target), samples.train_error(target)
        for _ in range(_DAMPING_TRIES):
            tried = equations.solve(damping).spanning(samples.sent)
            left = tried.residual(samples)
            gain = 1 - samples.train_error(model.without_rx_image(left, samples)) / error
            if gain > -1e-6:
                break
            damping *= _DAMPING_STEP
        else:
            break
        model, residual, damping = tried, left, max(damping / _DAMPING_STEP, _LEAST_DAMPING)
        if gain < _CONVERGED + equations.count / len(samples.train):
            break
    return model, residual


class _NormalEquations:
    """Of the model, made linear around its present weights.

    A change `w` of a complex weight moves the output by `w direct + conj(w) mirror`. Most weights have no `mirror`, so
    the real system is built from the complex Gram matrix of every `direct` and the few `mirror`.
    """

    def __init__(self, model: Model, samples: Samples, target: Array) -> None:
        self._model, self._samples = model, samples
        self._parts = Parts(model.response, model.radiated(samples.sent))
        self._places: dict[str, slice] = {}
        self._direct: list[Array] = []
        self._mirror: dict[int, Array] = {}
        self._add_filter()
        if model.size.curve_pieces:
            self._add_curve()
        self._add_transmitter()
        self._add_receiver()
        self.count = len(self._direct)

        signals = [*self._direct, *self._mirror.values(), target]
        rows = np.empty((len(signals), len(samples.train)), target.dtype)
        for row, signal in zip(rows, signals, strict=True):
            signal.take(samples.train, out=row, mode="clip")
        products, mixing = gram(rows), np.eye(self.count)
        if not samples.is_real:
            mirrored = mixing[list(self._mirror)]
            mixing = np.block([[mixing, 1j * mixing], [mirrored, -1j * mirrored]])
        self._square = (mixing.conj().T @ products[:-1, :-1] @ mixing).real
        self._match = (mixing.conj().T @ products[:-1, -1]).real

    def solve(self, damping: float) -> Model:
        # Weights that the samples hardly reach, such as the curve's at the peak, are held back the most.
        diagonal = self._square.diagonal()
        usual = np.median(diagonal[diagonal > 0])
        step = np.linalg.solve(self._square + damping * np.diag(diagonal + usual), self._match)
        if not self._samples.is_real:
            step = step[: self.count] + 1j * step[self.count :]
        model, response = self._model, self._model.response
        moves = {name: step[place].astype(response.taps.dtype) for name, place in self._places.items()}

        def moved(name: str, value: complex) -> complex:
            return value + moves[name].item() if name in moves else value

        taps = response.taps + moves["taps"].reshape(len(response.taps), -1) @ self._filters
        curve = response.curve + moves["curve"] @ self._shapes if "curve" in moves else response.curve
        front = response.front + np.insert(moves.get("front", response.front[:0]), model.size.front_reach, 0)
        mirror_taps = response.mirror_taps.copy()
        mirror_taps[[delay - response.first for delay in sorted(model.size.mirror_delays)]] += moves.get("mirror", 0)
        response = replace(
            response,
            taps=taps,
            curve=curve,
            front=front,
            leak=moved("leak", response.leak),
            mirror_front=response.mirror_front + moves.get("mirror_front", 0),
            mirror_taps=mirror_taps,
        )
        rx_mirror = model.rx_mirror
        if "rx_mirror" in moves:
            rx_mirror = rx_mirror + np.insert(moves["rx_mirror"], model.size.rx_mirror_reach, 0)
        return Model(
            model.size,
            response,
            moved("tx_image", model.tx_image),
            moved("rx_image", model.rx_image),
            moved("dc", model.dc),
            rx_mirror,
        )

    def _add(self, name: str, direct: list[Array], mirror: list[Array] | None = None) -> None:
        first = len(self._direct)
        self._places[name] = slice(first, first + len(direct))
        self._direct += direct
        self._mirror |= dict(enumerate(mirror or [], first))

    def _add_before_filter(self, name: str, direct: list[list[Array]], mirror: list[list[Array]] | None = None) -> None:
        """Changes of the curve's output, each at every phase. The mirror taps swap `direct` and `mirror`."""
        response = self._model.response
        straight = [response.filter(phases) for phases in direct]
        crossed = [response.filter(phases) for phases in mirror or []]
        if len(response.mirror_taps):
            images = [response.mirrored(phases[0]) for phases in direct]
            if mirror:
                straight = [each + response.mirrored(phases[0]) for each, phases in zip(straight, mirror, strict=True)]
                images = [each + image for each, image in zip(crossed, images, strict=True)]
            crossed = images
        self._add(name, straight, crossed)

    def _add_filter(self) -> None:
        size, response = self._model.size, self._model.response
        delays = sorted(size.delays)
        since = response.first + np.arange(response.taps.shape[1]) - size.centre
        tails = [np.exp(-np.abs(since) / time) * (since > 0) / time**0.5 for time in size.tail_times]
        self._filters = np.array([since == delay - size.centre for delay in delays] + tails, np.float32)
        reach, columns = max(map(abs, delays)), []
        for shaped in self._parts.shaped:
            padded = np.pad(shaped, reach)
            columns += [padded[reach - delay :][: len(shaped)] for delay in delays]
            columns += [impair.convolve(shaped, tail, response.first) for tail in tails]
        self._add("taps", columns)
        if size.mirror_delays:
            image = self._parts.shaped[0].conj()
            self._add("mirror", [impair.delayed(image, delay) for delay in sorted(size.mirror_delays)])

    def _add_curve(self) -> None:
        response, inner = self._model.response, self._parts.inner
        seen = response.level(inner[0][self._samples.train])
        self._shapes = curve_shapes(self._model.size.curve_pieces, seen, self._samples.is_real)
        numbered = np.arange(len(response.curve), dtype=np.float32)
        entries = [np.rint(response.read(numbered, phase)).astype(int) for phase in inner]
        changes = [
            [phase * shape[entry] for phase, entry in zip(inner, entries, strict=True)] for shape in self._shapes
        ]
        self._add_before_filter("curve", changes)

    def _add_transmitter(self) -> None:
        """The weights ahead of the curve, which act through its slopes."""
        model, response, sent = self._model, self._model.response, self._samples.sent
        reach, changes = model.size.front_reach, {}
        radiated = model.radiated(sent)
        if reach:
            changes["front"] = [impair.delayed(radiated, lag) for lag in range(-reach, reach + 1) if lag]
        if mirror_reach := model.size.front_mirror_reach:
            lags = range(-mirror_reach, mirror_reach + 1)
            changes["mirror_front"] = [impair.delayed(radiated.conj(), lag) for lag in lags]
        elif model.size.tx_image:
            changes["tx_image"] = [centred(sent.conj(), response.front)]
        if not changes:
            return
        along, across = zip(*map(self._curve_slopes, self._parts.inner), strict=True)
        for name, signals in changes.items():
            direct, mirror = [], []
            for phases in map(response.phases, signals):
                direct.append([slope * move for slope, move in zip(along, phases, strict=True)])
                if len(response.curve) and not self._samples.is_real:
                    mirror.append([slope * move.conj() for slope, move in zip(across, phases, strict=True)])
            self._add_before_filter(name, direct, mirror)

    def _curve_slopes(self, inner: Array) -> tuple[Array | float, Array | float]:
        """A change `d` at the curve's input changes its output by `along d + across conj(d)`."""
        response, is_real = self._model.response, self._samples.is_real
        if not len(response.curve):
            return 1.0, 0.0
        levels = curve_levels(is_real)
        bend = response.read((np.gradient(response.curve, levels) * levels).astype(inner.dtype), inner)
        gain = response.read(response.curve, inner)
        if is_real:
            return gain + bend, 0.0
        return gain + bend / 2, bend / 2 * inner * inner / (power(inner) + 1e-20)

    def _add_receiver(self) -> None:
        model, samples = self._model, self._samples
        image, steady = model.rx_image, np.ones_like(samples.sent)

        def add_after_mixer(name: str, change: Array) -> None:
            """The target has had the receiver's image undone, and so must this change."""
            scale = 1 / (1 - abs(image) ** 2)
            self._add(name, [scale * change], [-scale * image * samples.rx_mirror(change)] if image else None)

        add_after_mixer("dc", steady if samples.derotation is None else samples.derotation)
        if samples.rotating:
            self._add("leak", [steady])
        if not model.size.rx_image:
            return
        arriving = model.response.filter(self._parts.shaped)
        if len(model.response.mirror_taps):
            arriving = arriving + model.response.mirrored(self._parts.shaped[0])
        add_after_mixer("rx_image", samples.rx_mirror(model.before_mixer(arriving, samples)))
        if reach := model.size.rx_mirror_reach:
            mirror = samples.rerotated(arriving).conj()
            lags = [lag for lag in range(-reach, reach + 1) if lag]
            self._add("rx_mirror", [samples.derotated(impair.delayed(mirror, lag)) for lag in lags])
