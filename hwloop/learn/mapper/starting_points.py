"""The constellations that training starts from. It moves points but never relabels them, so the start decides much."""

import numpy as np

from hwloop.arrays import Array, phasor
from hwloop.channel.impairments import white_noise
from hwloop.phy.constellation import bits_per_symbol, qam, to_bits, unit_power
from hwloop.phy.llrs import bit_information, exact_llrs

_DRAWS = 2**13
_NEAR_TIE = 0.03
"""In bits. From so close QAM ends no worse, and rings can stay in a local optimum below it."""


def gray_rings(bits: int) -> Array:
    """Equally filled rings at the quantiles of a Gaussian's amplitude, Gray-labelled in angle and then in radius."""
    ring_bits = bits // 2 - 1
    angles, rings = (_gray_places(count) for count in (bits - ring_bits, ring_bits))
    return unit_power((phasor(angles)[:, None] * np.sqrt(-np.log(1 - rings))).ravel())


def _gray_places(bits: int) -> Array:
    """Where each label of a Gray code lies, from 0 to 1."""
    places = np.arange(2**bits)
    fractions: Array = (np.argsort(places ^ places >> 1) + 0.5) / 2**bits
    return fractions


def best_start(bits: int, sdnr_db: float) -> Array:
    """Rings, which end up to 0.04 bit better in white noise, unless the link is clean enough for QAM to match them."""
    rings, square = gray_rings(bits), qam(bits)
    if bits == 2:
        return square
    # Both carry next to nothing on a poor link and every bit on a clean one, so they are compared in between.
    sdnr_db = min(max(sdnr_db, 2.0 * bits), saturation_db(bits))
    return square if _white_noise_bmi(square, sdnr_db) > _white_noise_bmi(rings, sdnr_db) - _NEAR_TIE else rings


def saturation_db(bits: int) -> float:
    """The SNR at which QAM carries all but a few hundredths of a bit."""
    return 3.0 * bits + 4


def _white_noise_bmi(points: Array, snr_db: float) -> float:
    labels, variance = np.arange(_DRAWS) % len(points), 10 ** (-snr_db / 10)
    sent = points[labels]
    llrs = exact_llrs(sent + variance**0.5 * white_noise(sent, np.random.default_rng(0)), variance, points)
    return bit_information(llrs, to_bits(labels, bits_per_symbol(points))) / _DRAWS
