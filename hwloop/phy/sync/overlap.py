"""Real SEFDM near an end of its band, where the carriers overlap their own mirror images.

SEFDM has more carriers than dimensions, so no linear step can tell a symbol from its image there: `Mirror` leaves a
part of it, which is fixed by the values sent. On known rows that part is simply subtracted. On the payload, the
carriers nearest to the end are estimated by a search of the constellation's likeliest points. Where the noise is
too strong for that to help, the result is close to the best linear one.
"""

from functools import cached_property

import numpy as np

from hwloop.arrays import TINY, Array, cache_slices, phasor, power
from hwloop.jit import kernel
from hwloop.phy.layout import Layout
from hwloop.phy.mirror import Mirror, mirrors_at
from hwloop.phy.modem import Multicarrier
from hwloop.phy.sync.gains import GainFit

_EDGE_CARRIERS = 16
_MOST_FITS = 20
_TRIAL_ROWS = 256
_SURVIVORS = 32
_WIDEST = 12.0
"""A sequence is dropped once its log-likelihood is this far behind the best."""
_WORTHWHILE = 0.02
"""The image that is left must add this much to the noise."""
_LEAST_NOISE = 1e-4
"""Against the signal. Below it, errors of timing and gain count for more than the noise does."""


class Overlap:
    """What `Mirror` leaves of the image, for frames with those `gains` and that `noise` variance."""

    def __init__(self, layout: Layout, mirror: Mirror, known: Array, gains: Array, noise: float) -> None:
        self._layout = layout
        self._mirror = mirror
        self._known = known
        self._gains = gains
        strength = power(gains).mean(axis=0, dtype=float) + TINY
        self._noise = max(noise, _LEAST_NOISE * strength.mean())
        frequencies = layout.waveform.if_cycles + layout.modem.frequencies
        self._edge = np.sort(np.argsort(np.minimum(frequencies, 0.5 - frequencies))[:_EDGE_CARRIERS])
        self._rails = [_Rail(mirror, sign, self._noise, strength, self._edge) for sign in (1, -1)]
        self._order, self._factors = _surest_first(np.stack([rail.covariance for rail in self._rails]))
        self._strength = strength[self._edge]

    @classmethod
    def find(cls, layout: Layout, received: Array, known: Array, centres: Array, cycles: Array) -> "Overlap | None":
        """From all known rows, or None if there is nothing to gain. `cycles` is as for `Mirror.image`."""
        modem = layout.modem
        assert isinstance(modem, Multicarrier)
        mirrors = mirrors_at(modem.carriers, modem.size, modem.alpha / modem.size, centres)
        if len(mirrors) != 1 or len(mirrors[0][0]) < len(centres):
            return None
        mirror = mirrors[0][1]
        cleaned = received
        before = np.inf
        for attempt in range(_MOST_FITS):
            gains, fitted = GainFit(modem, cleaned, known).within(
                -modem.oversampling, modem.prefix + modem.oversampling
            )
            left = mirror.left(known * gains[:, None], cycles)
            cleaned = received - left
            noise = float(power(cleaned - modem.correlate(known * gains[:, None])).mean())
            if not attempt and power(left).mean() < _WORTHWHILE * noise:
                return None
            if noise > 0.99 * before:
                break
            before = noise
        spare = max(1 - fitted / modem.alpha / known[0].size, 0.5)
        # The error of the gains is noise to the payload.
        return cls(layout, mirror, known, gains, noise * (2 - spare) / spare)

    def remove(self, outputs: Array, rows: Array, cycles: Array) -> None:
        """Take it out of those `rows` of every frame, in place."""
        is_known = np.isin(rows, self._layout.known_rows)
        values = self._known[:, np.searchsorted(self._layout.known_rows, rows[is_known])]
        outputs[:, is_known] -= self._mirror.left(values * self._gains[:, None], cycles[:, is_known])
        frames, columns = np.nonzero(np.broadcast_to(~is_known, cycles.shape))
        for part in cache_slices(len(frames), outputs.shape[2]):
            chosen = frames[part], columns[part]
            turn = phasor(cycles[chosen])[:, None] * self._mirror.to_middle
            outputs[chosen] += self._correction(outputs[chosen] * turn, self._gains[frames[part]] * turn) * turn.conj()

    def _correction(self, outputs: Array, gains: Array) -> Array:
        """Both are `(rows, carriers)`, turned to the middle of the window, where real and imaginary parts decouple."""
        real, imaginary = self._rails
        estimates = outputs.real @ real.to_edge + 1j * (outputs.imag @ imaginary.to_edge)
        moves = np.zeros_like(estimates)
        if self._trust > 0.1:
            moves = self._trust * self._moves(estimates, gains[:, self._edge])
        return np.asarray(real.change(outputs.real, moves.real) + 1j * imaginary.change(outputs.imag, moves.imag))

    def _moves(self, estimates: Array, gains: Array) -> Array:
        """How far the search puts the edge's amplitudes from their `estimates`."""
        order = self._order
        means = np.empty_like(estimates)
        ordered = np.ascontiguousarray(estimates[:, order]), np.ascontiguousarray(gains[:, order])
        _search(*ordered, self._layout.constellation, self._factors, means)
        return np.asarray(means[:, np.argsort(order)] - estimates)

    @cached_property
    def _trust(self) -> float:
        """The share of the search's moves to take. In too much noise it settles on wrong points, as a trial shows."""
        rng = np.random.default_rng(0)
        shape = _TRIAL_ROWS, len(self._edge)
        gains = phasor(rng.random(shape)) * np.sqrt(self._strength, dtype=np.float32)
        sent = gains * rng.choice(self._layout.constellation, shape)
        misses = []
        for rail, amplitudes in zip(self._rails, (sent.real, sent.imag), strict=True):
            shrinking = 2 * rail.covariance / self._strength[:, None]
            spread, axes = np.linalg.eigh(rail.covariance - rail.covariance @ shrinking)
            misses.append(amplitudes @ shrinking + rng.standard_normal(shape) * np.sqrt(np.abs(spread)) @ axes.T)
        moves = self._moves(sent - (misses[0] + 1j * misses[1]), gains)
        needed, made = (
            np.concatenate([rail.image_of(part) for rail, part in zip(self._rails, parts, strict=True)])
            for parts in (misses, (moves.real, moves.imag))
        )
        return float(np.clip(np.vdot(made, needed) / (np.vdot(made, made) + TINY), 0, 1))


class _Rail:
    """The Gaussian estimate of the real (`sign` 1) or imaginary (-1) parts of all amplitudes, as matrices."""

    def __init__(self, mirror: Mirror, sign: int, noise: float, strength: Array, edge: Array) -> None:
        own, shapes = mirror.own(), mirror.shapes
        image = sign * shapes * mirror.strengths
        whole = own + image @ shapes.T
        wanted = np.hstack([np.eye(len(own))[:, edge], shapes])
        solved = np.linalg.solve(whole + np.diag(noise / strength), wanted)
        # `Mirror` gave `(C + ridge) (C + K + ridge)^-1` times the matched filter's outputs.
        ridged = own + mirror.ridge * np.eye(len(own))
        undone = np.linalg.solve(ridged, shapes)
        weights = solved + undone @ (image.T @ solved)
        self.to_edge = weights[:, : len(edge)]
        self.covariance = solved[edge, : len(edge)] * noise / 2
        self._to_shapes = undone - weights[:, len(edge) :]
        self._from_edge = np.linalg.solve(self.covariance, solved[edge, len(edge) :] * noise / 2)
        self._image = image

    def change(self, outputs: Array, moves: Array) -> Array:
        """What to add to `outputs`, once the edge's amplitudes are known to lie `moves` from their estimates."""
        return np.asarray(outputs @ self._to_shapes @ self._image.T - self.image_of(moves))

    def image_of(self, moves: Array) -> Array:
        return np.asarray(moves @ self._from_edge @ self._image.T)


def _surest_first(covariances: Array) -> tuple[Array, Array]:
    """An order of the carriers in which each is the surest given those before, and the rails' Cholesky factors."""
    left, order = covariances.copy(), list[int]()
    for _ in range(covariances.shape[1]):
        doubts = left.diagonal(axis1=1, axis2=2).sum(axis=0)
        doubts[order] = np.inf
        order.append(surest := int(doubts.argmin()))
        left -= left[:, :, surest, None] * left[:, None, surest] / left[:, surest, surest, None, None]
    return np.array(order), np.linalg.cholesky(covariances[:, order][:, :, order])


@kernel
def _search(estimates: Array, gains: Array, points: Array, factors: Array, means: Array) -> None:
    """The mean of each row's amplitudes over the likeliest sequences of points, found one carrier at a time.

    A sequence is held as its amplitudes so far, followed by the conditional means of the carriers to come.
    """
    depth = estimates.shape[1]
    paths, grown = np.empty((_SURVIVORS, depth), np.complex128), np.empty((_SURVIVORS, depth), np.complex128)
    costs, best = np.empty(_SURVIVORS), np.empty(_SURVIVORS)
    choices = np.empty(_SURVIVORS, np.int64)
    for row in range(len(estimates)):
        paths[0], costs[0], alive = estimates[row], 0.0, 1
        for level in range(depth):
            real_scale, imag_scale = 1 / factors[0, level, level], 1 / factors[1, level, level]
            kept, limit = 0, 1e300
            for path in range(alive):
                if costs[path] >= limit:
                    break
                for point in range(len(points)):
                    miss = gains[row, level] * points[point] - paths[path, level]
                    cost = costs[path] + ((miss.real * real_scale) ** 2 + (miss.imag * imag_scale) ** 2) / 2
                    if cost < limit:
                        kept = _insert(best, choices, kept, cost, path * len(points) + point)
                        limit = min(best[0] + _WIDEST, best[-1] if kept == _SURVIVORS else limit)
            for survivor in range(kept):
                path, point = divmod(choices[survivor], len(points))
                miss = gains[row, level] * points[point] - paths[path, level]
                for later in range(depth):
                    real = miss.real * real_scale * factors[0, later, level]
                    imag = miss.imag * imag_scale * factors[1, later, level]
                    grown[survivor, later] = paths[path, later] + complex(real, imag)
                costs[survivor] = best[survivor]
            paths, grown, alive = grown, paths, kept
        means[row], total = 0, 0.0
        for path in range(alive):
            weight = np.exp(costs[0] - costs[path])
            total += weight
            for level in range(depth):
                means[row, level] += weight * paths[path, level]
        for level in range(depth):
            means[row, level] /= total


@kernel
def _insert(costs: Array, choices: Array, count: int, cost: float, choice: int) -> int:
    """Put a choice among the `count` that are held in order of cost, dropping the last if all places are taken."""
    place = min(count, len(costs) - 1)
    while place and costs[place - 1] > cost:
        costs[place], choices[place] = costs[place - 1], choices[place - 1]
        place -= 1
    costs[place], choices[place] = cost, choice
    return min(count + 1, len(costs))
