"""Aligned samples, and least squares on them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import get_blas_funcs, solve_triangular

from hwloop.arrays import Array, power

FLOOR = 1e-8
"""An error this far below the signal is as good as none."""
_INDEPENDENT = 1e-6
"""The part of a column's energy that must be new, or its weight would amplify rounding and noise."""
_CHANCE_RUNS = (1, 16, 256)
_DEVIATIONS = 2.0


@dataclass(frozen=True, eq=False)
class Samples:
    """Both signals are 1-D with an rms near 1, and are complex64 or both float32."""

    sent: Array
    received: Array
    train: Array
    """The indices that weights are fitted to."""
    validation: Array
    """The indices on which the model's size is chosen."""
    derotation: Array | None = None
    """The phasors by which `received` was multiplied to follow the carrier."""
    rotating: bool = False
    """Whether they turn enough to tell the receiver's image and DC from the transmitter's."""
    gain: Array | None = None
    """By which `received` was divided, if the link's gain moved."""

    @property
    def is_real(self) -> bool:
        return not np.iscomplexobj(self.sent)

    @cached_property
    def has_image(self) -> bool:
        """Whether an image can be told from the signal, which it cannot if that keeps to one line, as BPSK does."""
        varying = self.sent - self.sent.mean()
        return not self.is_real and bool(abs((varying * varying).mean()) < 0.9999 * power(varying).mean())

    @cached_property
    def used(self) -> Array:
        is_used = np.zeros(len(self.sent), bool)
        is_used[self.train] = is_used[self.validation] = True
        return np.flatnonzero(is_used)

    @property
    def runs(self) -> list[Array]:
        """`used`, in unbroken stretches."""
        return np.split(self.used, np.flatnonzero(np.diff(self.used) > 1) + 1)

    def train_error(self, residual: Array) -> float:
        return float(power(residual[self.train]).mean(dtype=float)) + FLOOR

    def validation_error(self, residual: Array) -> float:
        return float(power(residual[self.validation]).mean(dtype=float)) + FLOOR

    def luck(self, weights: float) -> float:
        """The part of the training error that so many useless weights remove, on average. A complex one is two."""
        return weights * (2 if self.is_real else 1) / len(self.train)

    def beats_chance(self, before: Array, after: Array, gain: float) -> bool:
        """Whether the residual `after`, with the part `gain` less error than `before`, is really better when held out.

        `luck` holds for white noise of one level. An error that grows with the signal or lasts, as that of a moving
        gain or phase does, favours a useless part far more often. So the scatter is measured, over runs of samples too.
        """
        held_out = self.validation
        chance = 2 * ((before - after)[held_out].conj() * after[held_out]).real
        variance = max(power(np.bincount(held_out // run, chance)).sum() for run in _CHANCE_RUNS)
        return bool(gain * power(before[held_out]).sum() > _DEVIATIONS * variance**0.5)

    def rx_mirror(self, values: Array) -> Array:
        """The receiver's image of `values`, as it looks after derotation."""
        return values.conj() if self.derotation is None else values.conj() * (self.derotation * self.derotation)

    def rerotated(self, values: Array) -> Array:
        """As the receiver saw them."""
        return values if self.derotation is None else values * self.derotation.conj()

    def derotated(self, values: Array) -> Array:
        return values if self.derotation is None else values * self.derotation

    def head(self, count: int) -> "Samples":
        """The first `count` samples, or all if too few of those are usable."""
        train, validation = self.train[self.train < count], self.validation[self.validation < count]
        if len(train) < count / 4 or len(validation) < count / 16:
            return self
        derotation = None if self.derotation is None else self.derotation[:count]
        gain = None if self.gain is None else self.gain[:count]
        return Samples(self.sent[:count], self.received[:count], train, validation, derotation, self.rotating, gain)

    def reached(self, delay: int) -> "Samples":
        """Without those at one end which, after that delay, stem from what was sent outside the recording."""

        def inside(indices: Array) -> Array:
            kept: Array = indices[(indices >= delay) & (indices < len(self.sent) + delay)]
            return kept

        return replace(self, train=inside(self.train), validation=inside(self.validation))

    def pooled(self) -> "Samples":
        """With the validation samples fitted too, once they have done their job."""
        return replace(self, train=self.used)


def is_validation(indices: Array, length: int) -> Array:
    """Every fourth run of samples: neighbours in an oversampled signal would give each other away."""
    run = min(256, max(1, length // 16))
    chosen: Array = indices // run % 4 == 2
    return chosen


def gram(rows: Array) -> Array:
    """`conj(rows) @ rows.T`, summed in double precision, at half the work of the plain product."""
    is_complex = np.iscomplexobj(rows)
    rank_update = get_blas_funcs("herk" if is_complex else "syrk", [rows])
    upper = np.zeros((len(rows), len(rows)), np.result_type(rows, float))
    for first in range(0, rows.shape[1], 4096):
        upper += rank_update(1.0, rows[:, first : first + 4096].T, trans=2 if is_complex else 1)
    full: Array = upper + np.triu(upper, 1).conj().T
    return full


@dataclass(frozen=True)
class Regression:
    """One entry for each delayed signal that was kept."""

    signals: Array
    """Indices into the candidates."""
    delays: Array
    weights: Array
    """Fitted to the training and the validation samples."""
    error: float
    """The mean square left on the validation samples, before the weights saw them."""
    train_error: float


def regress(samples: Samples, target: Array, candidates: list[tuple[Array, Array]]) -> Regression:
    """`target` as a sum of delayed signals, of which only those that help on the validation samples are kept.

    `candidates` pairs each signal with the delays at which it may be used.
    """
    columns = np.array([(index, delay) for index, (_, delays) in enumerate(candidates) for delay in delays])
    reach = np.abs(columns[:, 1]).max()
    padded = [np.pad(signal, reach) for signal, _ in candidates]
    shifted = [*(padded[index][reach - delay :] for index, delay in columns), target]

    def products(indices: Array) -> Array:
        """In double precision, since errors come out of them as small differences. The target is last."""
        parts, kind = np.array_split(indices, -(-len(indices) // 2048)), np.result_type(target, float)
        return np.asarray(sum(gram(np.array([signal.take(part) for signal in shifted], kind)) for part in parts))

    train, validation = products(samples.train), products(samples.validation)
    order, nested = _greedy_fits(train, len(samples.train))
    square, match, count = validation[np.ix_(order, order)], validation[order, -1:], len(samples.validation)
    errors = validation[-1, -1].real + np.vecdot(nested.T, (square @ nested - 2 * match).T).real
    errors = np.maximum(errors, 0) / count + FLOOR
    # A weight must earn its place, or luck on the validation samples would let useless ones in.
    size = int(np.argmin(errors * (1 + np.arange(len(errors)) * max(1 / count, 2e-5))))
    chosen, pooled = order[:size], train + validation
    square = pooled[np.ix_(chosen, chosen)]
    weights = np.linalg.solve(square + 1e-7 * np.diag(square.diagonal()), pooled[chosen, -1])
    left = max((train[-1, -1] - train[-1, order] @ nested[:, size]).real, 0) / len(samples.train) + FLOOR
    return Regression(columns[chosen, 0], columns[chosen, 1], weights, float(errors[size]), float(left))


def _greedy_fits(products: Array, count: int) -> tuple[Array, Array]:
    """Orthogonal least squares, as a pivoted Cholesky: take the most useful column again and again.

    Returns the columns in that order, and a matrix whose column k holds the weights of the fit to the first k.
    """
    energy = products.diagonal()[:-1].real
    new_energy, match = energy.copy(), products[:-1, -1].copy()
    factor = np.zeros((min(len(energy), count // 8), len(energy)), products.dtype)
    order, shares = [], []
    for step in range(len(factor)):
        gains = np.where(new_energy > _INDEPENDENT * energy, power(match) / np.maximum(new_energy, 1e-30), 0)
        best = int(gains.argmax())
        if gains[best] <= FLOOR * count / 10:
            break
        root = new_energy[best] ** 0.5
        factor[step] = (products[best, :-1] - factor[:step, best].conj() @ factor[:step]) / root
        order.append(best)
        shares.append(match[best] / root)
        match -= factor[step].conj() * shares[-1]
        new_energy -= power(factor[step])
    nested = np.zeros((len(order), len(order) + 1), products.dtype)
    if order:
        nested[:, 1:] = solve_triangular(factor[: len(order), order], np.triu(np.tile(shares, (len(order), 1)).T))
    return np.array(order, int), nested
