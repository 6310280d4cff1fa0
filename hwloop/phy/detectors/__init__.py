"""Classical receivers: from `rx_symbols`, `channel` and `noise_variance` to decisions."""

import numpy as np

from hwloop.arrays import TINY, Array, power
from hwloop.errors import InputError
from hwloop.phy.constellation import is_square_qam
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.detectors.iterative import iterate
from hwloop.phy.detectors.linear import equalise, equalise_real
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.detectors.tempering import blended, linear_weights
from hwloop.phy.detectors.tree import SHORT_SYMBOL, tree_decisions
from hwloop.phy.layout import Layout
from hwloop.phy.modem import Multicarrier
from hwloop.phy.variation import STEADY, Variation, divided

CLASSICAL = ("linear", "id", "tree")
_MOST_WEIGHT = np.float32(1.5)
"""SEFDM's quiet carriers still suffer their noisy neighbours' wrong decisions."""


def best_receiver(layout: Layout) -> str:
    """The strongest classical receiver for a waveform. On orthogonal carriers they all decide alike."""
    return "tree" if layout.modem.alpha < 1 and is_square_qam(layout.constellation) else "linear"


def require_suitable(name: str, layout: Layout) -> None:
    if name not in CLASSICAL:
        raise InputError(f"There is no classical receiver {name!r}. Choose from {', '.join(CLASSICAL)}.")
    if name != "linear" and not is_square_qam(layout.constellation):
        raise InputError(
            f"The {name} receiver takes QPSK and square QAM, and waveform.modulation is "
            f"{layout.waveform.modulation}. Use linear, or a trained model."
        )


def detect(
    name: str, layout: Layout, received: Array, channel: Array, noise_variance: Array, variation: Variation = STEADY
) -> Detection:
    """Soft symbols, labels and LLRs for `received` `(frames, symbols, carriers)`, from the receiver of that name.

    `channel` is `(frames, carriers)` and `noise_variance` `(frames,)`. The symbols are `variation`'s first rows.
    """
    require_suitable(name, layout)
    points, variation = layout.constellation, variation.rows(slice(received.shape[1]))
    if layout.modem.alpha == 1:
        estimates, variances = equalise(layout.modem, received, channel, np.ones(len(channel)))
        variances = variances.astype(np.float32)[:, None] * variation.steadied_noise(noise_variance)
        found = Detection.from_estimates(estimates, variances, points)
        return Detection.from_llrs(found.llrs, points, found.labels) if name == "tree" else found
    found = _detect_sefdm(name, layout, *_as_arrived(received, channel, noise_variance, variation))
    noise = variation.noise(noise_variance)
    if noise.shape[2] == 1:
        return found
    # These receivers take the noise to be white, so each carrier's LLRs are then weighed by its own.
    weights = (noise.mean(axis=2, keepdims=True) / noise).astype(np.float32)
    return Detection(found.symbols, found.labels, found.llrs * np.minimum(weights, _MOST_WEIGHT)[..., None])


def decide(
    layout: Layout, received: Array, channel: Array, noise_variance: Array, variation: Variation = STEADY
) -> Array:
    """The labels `(frames, symbols, carriers)` that `best_receiver` chooses, without the cost of soft outputs."""
    if layout.modem.alpha == 1:
        return nearest_labels(equalise(layout.modem, received, channel, noise_variance)[0], layout.constellation)
    variation = variation.rows(slice(received.shape[1]))
    return decide_rows(layout, *_as_arrived(received, channel, noise_variance, variation))


def decide_rows(layout: Layout, received: Array, gains: Array, noise: Array) -> Array:
    """The same for symbols as they arrived, with `gains` `(frames, rows, carriers)` and `noise` `(frames, rows)`.

    For SEFDM, one row may serve for all of a frame's symbols.
    """
    if layout.modem.alpha == 1:
        return nearest_labels(divided(received, gains), layout.constellation)
    if best_receiver(layout) != "tree":
        return _detect_sefdm("linear", layout, received, gains, noise, soft=False).labels
    assert isinstance(layout.modem, Multicarrier)
    return tree_decisions(layout.modem, layout.constellation, received, gains, noise)[0]


def _as_arrived(
    received: Array, channel: Array, noise_variance: Array, variation: Variation
) -> tuple[Array, Array, Array]:
    """The arguments of `decide_rows`. A change that differs between carriers does not pass through `C`."""
    gains, noise = variation.restored(channel[:, None]), variation.noise(noise_variance).mean(axis=2)
    if variation.channel_change is None and (noise == noise[:, :1]).all():
        return received, gains, noise[:, :1]
    gains, noise = np.broadcast_to(gains, received.shape), np.broadcast_to(noise, received.shape[:2])
    return variation.restored(received), gains, noise


def _detect_sefdm(
    name: str, layout: Layout, received: Array, gains: Array, noise: Array, soft: bool = True
) -> Detection:
    modem, points = layout.modem, layout.constellation
    assert isinstance(modem, Multicarrier)
    if name == "tree":
        labels, llrs = tree_decisions(modem, points, received, gains, noise, soft=True)
        if modem.carriers > SHORT_SYMBOL and len(llrs):
            weights = linear_weights(llrs, power(gains).mean(axis=2) / (noise + TINY))
            if len(doubted := np.flatnonzero(weights.any(axis=1))):
                linear = _detect_sefdm("linear", layout, received[doubted], gains[doubted], noise[doubted])
                llrs[doubted] = blended(llrs[doubted], linear.llrs, weights[doubted])
        return Detection.from_llrs(llrs, points, labels)
    # Each run of symbols that has a channel of its own goes through as a frame.
    run = received.shape[1] // noise.shape[1]
    runs = received.reshape(-1, run, modem.carriers), gains.reshape(-1, modem.carriers), noise.reshape(-1)
    if name == "id":
        found = iterate(modem, points, *runs)
    else:
        estimates, variances = (equalise if points.imag.any() else equalise_real)(modem, *runs)
        if soft:
            found = Detection.from_estimates(estimates, variances[:, None], points)
        else:
            found = Detection(estimates, nearest_labels(estimates, points), np.empty((*estimates.shape, 0), np.float32))
    llrs = found.llrs.reshape(*received.shape, found.llrs.shape[-1])
    return Detection(found.symbols.reshape(received.shape), found.labels.reshape(received.shape), llrs)
