"""How `hybrid` receives: detect, predict the distortion of those decisions, cancel it, and detect again."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.ndimage import uniform_filter1d
from torch import nn

from hwloop.arrays import TINY, Array, power
from hwloop.capture.batches import FrameBatch
from hwloop.learn.hybrid.prediction import Explanation
from hwloop.phy import detectors
from hwloop.phy.constellation import is_square_qam, spacing
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import Layout
from hwloop.phy.modem import Modem, Multicarrier
from hwloop.phy.sync.noise import band_shape, group_means
from hwloop.phy.variation import Variation

_FRAME_ROUNDS, _ROW_ROUNDS = 8, 6
_SETTLED = 1e-3
"""The share of decisions that may still change in a last round over whole frames."""
_TRUSTED = 2.2
"""Standard deviations from a point to its nearest boundary, above which decisions are fit to learn from."""
_PUSHES = (1.0, 2.0, 3.0, 1.5, 4.0)
"""How much a stuck row's residual is exaggerated, in the order tried."""
_WIDENINGS, _DERAILED = (256, 64, 16, 4, 1), 4.0
"""Times the frame's noise that the search is told to expect, in rows whose misfit is that many times too large."""
_DERAILED_SHARE = 0.15
"""Of a row's decisions, that the last detection may change."""
_UNUSUAL = 2.5
"""Standard deviations above its frame's median at which a row's misfit calls for more work."""
_PULSE_PUSHES, _UNUSUAL_PULSE = (2.0, 3.0, 2.0, 5.0, 3.0), 6.0
"""The same for a single carrier, where a misfit is unusual at that many times its frame's median."""


def classical(layout: Layout, received: Array, channel: Array, noise: Array, variation: Variation) -> Detection:
    """The best classical receiver, with posterior means as soft symbols where it has them."""
    name = "tree" if is_square_qam(layout.constellation) else "linear"
    return detectors.detect(name, layout, received, channel, noise, variation)


def cancel(model: nn.Module, trained_rms: float, batch: FrameBatch) -> Detection:
    layout, shape = batch.layout, batch.rx_symbols.shape
    first = detectors.decide(layout, batch.rx_symbols, batch.channel, batch.noise_variance, batch.variation)
    link, rows = Explanation(model, trained_rms, batch, first), np.arange(shape[0] * shape[1])
    tolerable = spacing(layout.constellation) ** 2 / 2 / _TRUSTED**2
    for turn in range(_FRAME_ROUNDS):
        if turn:
            link.refit(tolerable)
        residual = link.residual()
        # Wrong decisions leave some of the distortion, and the search suffers if it expects too little noise.
        noise = np.sqrt(link.noise * _variance(link, residual))
        cleaned = link.steadied(link.linear(rows, link.labels) + residual)
        labels = detectors.decide(layout, cleaned, link.channel, noise, link.variation).reshape(link.labels.shape)
        if link.revise(labels) < _SETTLED and turn:
            break

    labels, residual, excess = (_free_stuck_rows if shape[2] > 1 else _free_stuck_pulses)(link)
    # Where many decisions are wrong, their residual understates the noise.
    least = np.where(link.known_error > tolerable / 2, link.known_error, 0)
    noise, variation = _noise_left(link, batch, labels, residual, least)
    if variation.noise_by_symbol is not None:
        excess = np.maximum(excess / variation.noise_by_symbol.reshape(-1), 1)
    cleaned = link.steadied(link.linear(rows, labels) + residual)
    found = classical(layout, cleaned, link.channel, noise, variation)
    llrs, decided = found.llrs, found.labels
    if layout.modem.alpha < 1 and variation.channel_change is not None:
        # What is left of a moving channel is not white, and can throw the search off where it expects little noise.
        derailed = (decided != labels.reshape(shape)).mean(axis=2, keepdims=True) > _DERAILED_SHARE
        if derailed.any():
            wider = classical(layout, cleaned, link.channel, np.sqrt(link.noise * noise), variation)
            llrs, decided = np.where(derailed[..., None], wider.llrs, llrs), np.where(derailed, wider.labels, decided)
    return Detection.from_llrs(llrs / excess.reshape(*shape[:2], 1, 1), layout.constellation, decided)


def _noise_left(
    link: Explanation, batch: FrameBatch, labels: Array, residual: Array, least: Array
) -> tuple[Array, Variation]:
    """Each frame's noise, of at least `least`, once the distortion is out, and how it varies.

    Sync took distortion for noise. A symbol that it found noisy stays so as far as the model does not explain it.
    """
    measured, powers = batch.payload_variation, power(residual).reshape(link.shape)
    by_symbol = np.ones(link.shape[:2], np.float32) if measured.noise_by_symbol is None else measured.noise_by_symbol
    noisy = by_symbol > by_symbol.min(axis=1, keepdims=True)
    noise = np.maximum(np.average(powers.mean(axis=2), 1, ~noisy) + 1e-9, least)
    variation = link.variation
    if measured.noise_by_subcarrier is not None:
        colour = band_shape((powers / noise[:, None, None])[~noisy])
        variation = replace(variation, noise_by_subcarrier=None if colour is None else np.tile(colour, (len(noise), 1)))
    if not noisy.any():
        return noise, variation
    shares = group_means(link.layout, link.unexplained_share(labels, residual).reshape(noisy.shape))
    shares = np.repeat(shares, link.layout.group_rows, axis=1)[:, : link.shape[1]]
    rises = measured.noise(link.noise).mean(axis=2) * shares / noise[:, None]
    rises = np.where(noisy, np.maximum(rises, 1), 1).astype(np.float32)
    return noise, replace(
        variation, noise_by_symbol=rises, interference_by_subcarrier=measured.interference_by_subcarrier
    )


def _variance(link: Explanation, residual: Array) -> Array:
    return np.asarray(power(residual.reshape(link.shape[0], -1)).mean(axis=1) + 1e-9)


def _free_stuck_rows(link: Explanation) -> tuple[Array, Array, Array]:
    """Each row's best labels, their residual, and the factor by which their misfit is still unusual (else 1).

    Where the link saturates, a wrong decision shows only faintly in the residual, and can confirm itself. Such rows
    stand out by their misfit. They are detected again with the residual exaggerated, and the best fit is kept.
    In SEFDM one clipped peak can also throw the search off for a whole row, which then fits far worse still.
    """
    layout, (_, symbols, carriers) = link.layout, link.shape
    best, residual = link.labels.copy(), link.residual()
    misfit = _misfit(layout.modem, residual)
    usual = np.repeat(np.median(misfit.reshape(-1, symbols), axis=1), symbols)
    limit = usual * (1 + _UNUSUAL / np.sqrt(carriers * layout.modem.alpha)) + TINY
    tries = [(push, 1, limit) for push in _PUSHES]
    if layout.modem.alpha < 1:
        tries += [(1.0, widening, _DERAILED * limit) for widening in _WIDENINGS]
    for push, widening, allowed in tries:
        rows = np.flatnonzero(misfit > allowed)
        labels, left = best[rows], push * residual[rows]
        for _ in range(_ROW_ROUNDS):
            if not len(rows):
                break
            cleaned, frames = (link.linear(rows, labels) + left)[:, None], rows // symbols
            found = detectors.decide(layout, cleaned, link.gains(rows), widening * link.noise[frames])[:, 0]
            moved = (found != labels).any(axis=1) & (found != best[rows]).any(axis=1)
            rows, labels = rows[moved], found[moved]
            left = link.residual_if(rows, labels)
            fit = _misfit(layout.modem, left)
            won = fit < misfit[rows]
            best[rows[won]], residual[rows[won]], misfit[rows[won]] = labels[won], left[won], fit[won]
    return best, residual, np.maximum(misfit / limit, 1).astype(np.float32)


def _free_stuck_pulses(link: Explanation) -> tuple[Array, Array, Array]:
    """The same for a single carrier, where each new decision is judged by the misfit of its neighbourhood."""
    (frames, symbols, _), residual = link.shape, link.residual()
    for push in _PULSE_PUSHES:
        misfit = power(residual).reshape(frames, symbols)
        unusual = misfit > _UNUSUAL_PULSE * np.median(misfit, axis=1, keepdims=True)
        cleaned = link.linear(np.arange(len(residual)), link.labels) + push * unusual.reshape(-1, 1) * residual
        found = detectors.decide(link.layout, link.steadied(cleaned), link.channel, link.noise).reshape(-1, 1)
        rows = link.affected(found != link.labels)
        gain = power(residual[rows]) - power(link.residual_if(rows, found[rows]))
        labels = link.labels.copy()
        labels[rows] = np.where(uniform_filter1d(gain, 3, axis=0) > 0, found[rows], labels[rows])
        link.revise(labels)
        residual = link.residual()
    return link.labels, residual, np.ones(len(residual), np.float32)


def _misfit(modem: Modem, residual: Array) -> Array:
    """About the energy of each row's residual before the matched filter."""
    return np.asarray(np.vecdot(residual if modem.alpha == 1 else residual @ _whitening(modem), residual).real)


@lru_cache(maxsize=4)
def _whitening(modem: Multicarrier) -> Array:
    return np.linalg.inv(modem.correlation + 0.05 * np.eye(modem.carriers)).T.astype(np.complex64)
