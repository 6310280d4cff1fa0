"""How the noise varies over the band, and from one group of rows to the next.

It is taken to be white and steady unless the data show otherwise, since every estimate of it is noisy too.
"""

from functools import lru_cache

import numpy as np

from hwloop.arrays import TINY, Array, power, running_median
from hwloop.jit import inlined, kernel
from hwloop.phy.constellation import is_square_qam
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.layout import Layout
from hwloop.phy.variation import Variation

_RAISED, _RAISED_BESIDE = 6.5, 2.0
"""Standard deviations above the usual at which a group's noise is its own: anywhere, and next to such a group."""
_LEAST_RISE = 1.5
_LEAST_COLOUR = 0.02
"""A variance of the noise over the band, against its mean squared, below which it costs LLRs nothing."""
_LEAST_INTERFERENCE_COLOUR = 0.5
"""The same for interference, whose measure also takes on the shape of the channel."""
_POOLED_VALUES = 300
"""Neighbouring carriers are pooled until each estimate rests on this many values."""
_SNRS_DB = np.arange(-15, 46)


def band_shape(powers: Array, least: float = _LEAST_COLOUR) -> Array | None:
    """The mean of noise `powers` `(values, carriers)` on each carrier, over the mean of all. None if it may be flat."""
    count, carriers = powers.shape
    if carriers == 1 or not count:
        return None
    shape = powers.mean(axis=0, dtype=np.float64) + TINY
    shape /= shape.mean()
    if shape.var() < least + (1 + 8 / np.sqrt(carriers)) / count:
        return None
    smooth = running_median(shape, min(_POOLED_VALUES // (2 * count), carriers // 8))
    # A spur stands out of its neighbours.
    shape = np.where(shape > smooth * (1 + 5 / np.sqrt(count)), shape, smooth)
    return np.asarray(shape / shape.mean(), np.float32)


def unusual_ratio(layout: Layout, deviations: float = _RAISED) -> float:
    """How many times its mean a group's noise measures, that many standard deviations above it."""
    return float(1 + deviations / np.sqrt(layout.group_rows * layout.modem.carriers * layout.modem.alpha))


def pooled_noise(layout: Layout, measured: Array) -> Array:
    """Known groups' noise `(frames, groups)`, with those that do not stand out given the mean of them all."""
    ratio, fresh = max(unusual_ratio(layout), _LEAST_RISE), measured[:, layout.repeats - 1 :]
    low = np.partition(fresh, fresh.shape[1] // 4, axis=1)[:, fresh.shape[1] // 4, None]
    alike = (fresh < 1.25 * ratio * low) & (fresh > low / ratio)
    usual = (fresh * alike).sum(axis=1, keepdims=True) / alike.sum(axis=1, keepdims=True, dtype=fresh.dtype)
    own = (measured > ratio * usual) | (measured < usual / ratio**1.5)
    # A link distorts each period of the preamble alike, so a fit can take up their noise.
    own[:, : layout.repeats] &= measured[:, : layout.repeats] > usual
    return np.where(own, measured, usual)


def known_noise(layout: Layout, residual: Array) -> tuple[Array, Array | None]:
    """From the known rows' `residual`: each group's noise as `pooled_noise` gives it, and the noise's `band_shape`."""
    groups = residual.reshape(len(residual), -1, layout.group_rows * residual.shape[2])
    noise = pooled_noise(layout, np.vecdot(groups, groups).real / groups.shape[2] + TINY)
    if residual.shape[2] == 1:
        return noise, None
    fresh = slice(layout.preamble_rows, None)
    by_row = np.repeat(noise, layout.group_rows, axis=1)[:, fresh]
    quiet = by_row <= np.median(by_row, axis=1, keepdims=True)
    return noise, band_shape(power(residual[:, fresh][quiet]) / by_row[quiet, None])


def payload_noise(layout: Layout, misfit: Array, strength: Array, quiet: Array) -> Array:
    """The noise `(frames, groups)` of payload groups that lie a mean squared distance `misfit` from their decisions.

    It is `quiet` wherever that explains them. `strength` is the channel's power on some carriers, along one more axis.
    """
    return _raised_noise(layout, misfit, strength, quiet, misfit / _expected_misfit(layout, strength, quiet))


def steady_variation(layout: Layout, symbols: Array, residual: Array, channel: Array, mean: Array) -> Variation:
    """For frames with one `channel` each, from their payload's `symbols` and their known rows' `residual`."""
    known, colour = known_noise(layout, residual)
    known = np.maximum(known, 1e-3 * mean[:, None], dtype=np.float32)
    # SEFDM's payload shows only strong bursts, so its other symbols must allow for what the known rows met.
    quiet = (np.median if layout.modem.alpha == 1 else np.mean)(known, axis=1, keepdims=True)
    quiet = np.clip(quiet, known.min(axis=1, keepdims=True), known.max(axis=1, keepdims=True))
    payload = _steady_payload_noise(layout, symbols, channel, quiet, colour)
    spread = None
    if (raised := payload > 2 * quiet).any() and layout.modem.alpha == 1 and layout.modem.carriers > 1:
        frames, rows = np.nonzero(np.repeat(raised, layout.group_rows, axis=1)[:, : symbols.shape[1]])
        received, gains, points = symbols[frames, rows], channel[frames], layout.constellation
        left = received - gains * points.take(nearest_labels(received * gains.conj() / (power(gains) + TINY), points))
        spread = interference_shape(left, quiet[frames, 0], colour)
    return noise_factors(layout, np.hstack([payload, known]), mean, colour, spread)


def _steady_payload_noise(layout: Layout, symbols: Array, channel: Array, quiet: Array, colour: Array | None) -> Array:
    """As `payload_noise`, with one `channel` and one `quiet` `(frames, 1)` for each frame, in one pass over it."""
    whiten = np.ones(1, np.float32) if colour is None else 1 / colour
    strength = (power(channel) * whiten)[:, None]
    if layout.modem.alpha < 1:
        energies = np.vecdot(symbols, symbols).real if colour is None else power(symbols) @ whiten
        return _noise_from_power(layout, energies, strength, quiet)
    misfit = _distances(layout, symbols, channel.conj() / (power(channel) + TINY), strength[:, 0])
    ratios = misfit / _expected_misfit(layout, strength, quiet)
    # Payload may be distorted more than pilots are. That is no burst.
    usual = np.partition(ratios, ratios.shape[1] // 3, axis=1)[:, ratios.shape[1] // 3, None]
    return _raised_noise(layout, misfit, strength, quiet, ratios / np.maximum(usual, 1))


def noise_factors(layout: Layout, noise: Array, mean: Array, colour: Array | None, spread: Array | None) -> Variation:
    """For each group's `noise` `(frames, groups)`, payload then known, against the frames' `mean` `(frames,)`."""
    quietest = noise.min(axis=1)
    varies = noise.max(axis=1) > quietest
    if not varies.any():
        return Variation(noise_by_subcarrier=None if colour is None else np.tile(colour, (len(noise), 1)))
    flat = np.ones(layout.modem.carriers, np.float32)
    level = np.where(varies, quietest / mean, 1)[:, None] * (flat if colour is None else colour)
    by_group = (noise / quietest[:, None]).astype(np.float32)
    groups = np.arange(len(layout.row_times)) // layout.group_rows
    payload = len(layout.payload_rows)
    groups[payload:] = groups[payload - 1] + 1 + groups[: len(layout.known_rows)]
    return Variation(
        noise_by_subcarrier=level.astype(np.float32),
        noise_by_symbol=by_group[:, groups],
        interference_by_subcarrier=None if spread is None else np.where(varies[:, None], spread, flat),
    )


def interference_shape(residual: Array, quiet: Array, colour: Array | None) -> Array | None:
    """How the excess over `quiet` `(rows,)` of noisy rows' `residual` `(rows, carriers)` is spread, if unevenly."""
    rises = power(residual) / (quiet[:, None] * (1 if colour is None else colour))
    means = rises.mean(axis=1, keepdims=True)
    shape = band_shape(rises / (means + TINY), _LEAST_INTERFERENCE_COLOUR)
    if shape is None:
        return None
    excess = np.maximum(shape - np.mean(1 / (means + TINY)), 0.01)
    return np.asarray(excess / excess.mean(), np.float32)


def group_means(layout: Layout, by_row: Array) -> Array:
    """The means over each group of rows, along the second axis."""
    if layout.group_rows == 1:
        return by_row
    firsts = np.arange(0, by_row.shape[1], layout.group_rows)
    counts = np.diff(firsts, append=by_row.shape[1]).astype(np.float32)
    return np.asarray(np.add.reduceat(by_row, firsts, axis=1) / counts.reshape(-1, *[1] * (by_row.ndim - 2)))


def _raised(layout: Layout, ratios: Array, widening: Array | float = 1.0) -> Array:
    """The payload groups whose `ratios` to the usual are beyond chance. The last one may be short."""
    counts = np.minimum(len(layout.payload_rows) - layout.group_rows * np.arange(ratios.shape[1]), layout.group_rows)
    deviation = (unusual_ratio(layout, 1) - 1) * np.sqrt(layout.group_rows / counts) * widening
    raised = ratios > np.maximum(1 + _RAISED * deviation * np.maximum(1, 2.5 * deviation), _LEAST_RISE)
    if raised.any():
        beside = np.pad(raised, ((0, 0), (1, 1)))
        raised |= (beside[:, :-2] | beside[:, 2:]) & (ratios > 1 + _RAISED_BESIDE * deviation)
    return np.asarray(raised)


def _raised_noise(layout: Layout, misfit: Array, strength: Array, quiet: Array, ratios: Array) -> Array:
    noise, raised = (
        np.broadcast_to(quiet, misfit.shape).copy(),
        _raised(layout, ratios, _widening(layout, strength, quiet)),
    )
    if raised.any():
        wanted, strength = misfit[raised], np.broadcast_to(strength, (*misfit.shape, strength.shape[2]))[raised]
        # Bisection, between the misfit itself and the most that a dense constellation can hide.
        found, step = 2.8 * wanted, 2.8
        for _ in range(5):
            step **= 0.5
            found *= np.where(_expected_misfit(layout, strength, found) > wanted, 1 / step, step)
        noise[raised] = np.maximum(found, noise[raised])
    return noise


def _noise_from_power(layout: Layout, energies: Array, strength: Array, quiet: Array) -> Array:
    """SEFDM has no cheap decisions, so there a burst must show in the power of its rows."""
    powers = group_means(layout, energies) / layout.modem.carriers
    usual = np.median(powers, axis=1, keepdims=True)
    unevenness = np.sqrt((strength**2).mean(axis=2)) / strength.mean(axis=2)
    return np.asarray(quiet + _raised(layout, powers / usual, unevenness) * (powers - usual))


def _expected_misfit(layout: Layout, strength: Array, noise: Array) -> Array:
    return np.asarray(noise * _misfits(layout)[0].take(_snr_places(strength / noise[..., None])).mean(axis=-1))


def _widening(layout: Layout, strength: Array, noise: Array) -> Array:
    """How much more a misfit scatters than Gaussian noise does. Most of it may come from a few outer points."""
    return np.asarray(_misfits(layout)[1].take(_snr_places(strength.mean(axis=-1) / noise)))


def _snr_places(snrs: Array) -> Array:
    return np.asarray(np.clip(10 * np.log10(snrs + TINY) - (_SNRS_DB[0] - 0.5), 0, len(_SNRS_DB) - 1), np.intp)


@lru_cache(maxsize=16)
def _misfits(layout: Layout) -> Array:
    """At each of `_SNRS_DB`, the part of the noise that shows as distance from the nearest point, and `_widening`."""
    points = layout.constellation
    unit = np.random.default_rng(0).standard_normal((2048, 2)).view(complex)[:, 0]
    noise = unit * 10 ** (-_SNRS_DB[:, None] / 20)
    received = np.resize(points, len(unit)) + noise * 0.5**0.5
    distances = power(received - points.take(nearest_labels(received, points)))
    means = distances.mean(axis=1)
    return np.array([2 * means / power(noise).mean(axis=1), np.maximum(distances.std(axis=1) / means, 1)], np.float32)


def _distances(layout: Layout, symbols: Array, inverse: Array, strength: Array) -> Array:
    """Each payload group's mean of `strength` times the squared distance from `symbols * inverse` to a point."""
    points, (frames, rows, carriers) = layout.constellation, symbols.shape
    if not is_square_qam(points) and layout.waveform.modulation != "bpsk":
        estimates = symbols * inverse[:, None]
        estimates -= points.take(nearest_labels(estimates, points))
        return group_means(layout, np.vecdot(power(estimates), strength[:, None]) / carriers)
    unit = np.abs(points.real).min()
    tops = np.abs(points.real).max() / unit, np.abs(points.imag).max() / unit
    distances = np.empty((frames, -(-rows // layout.group_rows)), np.float32)
    inverse, strength = (np.tile(values, layout.group_rows) for values in (inverse / unit, strength * unit**2))
    _grid_distances(np.ascontiguousarray(symbols).reshape(frames, -1), inverse, strength, *tops, distances)
    return distances


@kernel
def _grid_distances(
    symbols: Array, inverse: Array, strength: Array, top_i: np.float32, top_q: np.float32, distances: Array
) -> None:
    """For points at the odd numbers up to `top_i` and `top_q`. A top of 0 is a rail that carries nothing."""
    size = inverse.shape[1]
    for frame in range(len(symbols)):
        for group in range(distances.shape[1]):
            count, total = min(size, symbols.shape[1] - group * size), np.float32(0)
            for index in range(count):
                estimate = symbols[frame, np.uint64(group * size + index)] * inverse[frame, index]
                total += strength[frame, index] * (_off_grid(estimate.real, top_i) + _off_grid(estimate.imag, top_q))
            distances[frame, group] = total / count


@inlined
def _off_grid(rail: np.float32, top: np.float32) -> np.float32:
    level = min(np.float32(2) * np.floor(np.float32(0.5) * abs(rail)) + np.float32(1), top)
    return np.float32((abs(rail) - level) * (abs(rail) - level))
