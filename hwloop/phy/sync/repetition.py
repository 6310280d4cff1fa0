"""Finding the places where a stream repeats itself, as a preamble does whatever the channel and the carrier offset."""

import numpy as np

from hwloop.arrays import Array
from hwloop.jit import kernel
from hwloop.phy.sync.blocks import Block

_HOPS = 16
"""Places at which repetition is measured, per length of its window. A power of two."""
_REPETITION = 10
"""Times its mean over noise that the squared correlation must reach."""
_COLUMNS = 8
_A_RE, _A_IM, _B_RE, _B_IM, _A_POWER, _B_POWER, _PRODUCT_RE, _PRODUCT_IM = range(_COLUMNS)
"""The sums that are kept for each hop."""


def repeating_places(block: Block, period: int, repeats: int, cell: int) -> tuple[Array, Array, float]:
    """Where `repeats` equal periods may begin, in the part of the block that it answers for or just before it.

    Also returns the carrier offset at each, in cycles per sample and modulo one cycle per period, and the share of
    the block that repeats. A `cell` is the samples per value sent.
    """
    hop = max(1, (repeats - 1) * period // (cell * _HOPS))
    # The grid is tied to the stream, and runs on past the block's part, so that neighbours agree at the seam.
    first = max(0, block.begin - 2 * period)
    first += -(block.offset + first) % (hop * cell)
    span = block.samples[first : block.end + (repeats + 2) * period]
    sums = np.empty((max(0, (len(span) - period) // (hop * cell)), _COLUMNS))
    _hop_sums(span.view(np.float32), cell, hop, period, sums)
    metric, angle = np.zeros((2, max(0, len(sums) - _HOPS + 1)))
    repeating = _repetition_peaks(sums, hop * _HOPS, _REPETITION / (hop * _HOPS), metric, angle)

    peaks = np.flatnonzero(metric)
    places = first + peaks * hop * cell
    inside = (places >= block.begin - period) & (places < block.end)
    return places[inside], angle[peaks[inside]] / (2 * np.pi * period), repeating / max(1, len(metric))


@kernel
def _hop_sums(rails: Array, cell: int, hop: int, lag: int, sums: Array) -> None:
    """Per hop, the sums of a, b, |a|^2, |b|^2 and b conj(a), where b is `lag` samples after a.

    Both are sums over one cell of samples, which drops most of the noise outside the signal's band.
    """
    batch = max(1, 1024 // hop)
    cells = np.empty((4, batch * hop))
    for first in range(0, len(sums), batch):
        hops = min(batch, len(sums) - first)
        for side in range(2):
            source, real, imag = rails[2 * (first * hop * cell + side * lag) :], cells[2 * side], cells[2 * side + 1]
            if cell == 2:  # The usual case, with a stride that the compiler can see.
                for index in range(hops * hop):
                    real[index] = source[4 * index] + source[4 * index + 2]
                    imag[index] = source[4 * index + 1] + source[4 * index + 3]
                continue
            for index in range(hops * hop):
                real_sum = imag_sum = np.float32(0)
                for sample in range(index * cell, (index + 1) * cell):
                    real_sum += source[np.uint64(2 * sample)]
                    imag_sum += source[np.uint64(2 * sample + 1)]
                real[index], imag[index] = real_sum, imag_sum
        for index in range(hops):
            a_re = a_im = b_re = b_im = a_power = b_power = product_re = product_im = 0.0
            for value in range(index * hop, (index + 1) * hop):
                at = np.uint64(value)
                x_re, x_im, y_re, y_im = cells[0, at], cells[1, at], cells[2, at], cells[3, at]
                a_re, a_im, b_re, b_im = a_re + x_re, a_im + x_im, b_re + y_re, b_im + y_im
                a_power, b_power = a_power + x_re * x_re + x_im * x_im, b_power + y_re * y_re + y_im * y_im
                product_re, product_im = product_re + y_re * x_re + y_im * x_im, product_im + y_im * x_re - y_re * x_im
            out = first + index
            sums[out, _A_RE], sums[out, _A_IM], sums[out, _B_RE], sums[out, _B_IM] = a_re, a_im, b_re, b_im
            sums[out, _A_POWER], sums[out, _B_POWER] = a_power, b_power
            sums[out, _PRODUCT_RE], sums[out, _PRODUCT_IM] = product_re, product_im


@kernel
def _repetition_peaks(sums: Array, count: int, threshold: float, peaks: Array, angles: Array) -> int:
    """Mark the local maxima of the squared correlation coefficient, and count the places over the threshold.

    Each window's own mean is out, so DC scores 0.
    """
    metric, flat = np.zeros(len(peaks)), sums.reshape(-1)
    # Add up each window's hops by doubling, in place. A running sum would carry a loud frame's rounding into silence.
    span = _COLUMNS
    while span < _COLUMNS * _HOPS:
        for index in range(len(flat) - span):
            flat[index] += flat[np.uint64(index + span)]
        span *= 2
    for index in range(len(peaks)):
        a_re, a_im, b_re, b_im = sums[index, _A_RE], sums[index, _A_IM], sums[index, _B_RE], sums[index, _B_IM]
        a_power = sums[index, _A_POWER] - (a_re * a_re + a_im * a_im) / count
        b_power = sums[index, _B_POWER] - (b_re * b_re + b_im * b_im) / count
        sums[index, _PRODUCT_RE] -= (b_re * a_re + b_im * a_im) / count
        sums[index, _PRODUCT_IM] -= (b_im * a_re - b_re * a_im) / count
        if a_power > 1e-11 * sums[index, _A_POWER] and b_power > 1e-11 * sums[index, _B_POWER]:
            metric[index] = (sums[index, _PRODUCT_RE] ** 2 + sums[index, _PRODUCT_IM] ** 2) / (a_power * b_power)
    over = 0
    for index in range(len(peaks)):
        if metric[index] > threshold:
            over += 1
            for other in range(max(0, index - _HOPS // 2), min(len(peaks), index + _HOPS // 2 + 1)):
                if metric[other] > metric[index] or (metric[other] == metric[index] and other < index):
                    break
            else:
                peaks[index] = metric[index]
                angles[index] = np.arctan2(sums[index, _PRODUCT_IM], sums[index, _PRODUCT_RE])
    return over
