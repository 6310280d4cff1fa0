"""Finding preambles: repetition proposes a place, and cross-correlation confirms it and gives timing and offset."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from hwloop.arrays import Array, cache_slices, power
from hwloop.jit import kernel
from hwloop.phy.layout import Layout
from hwloop.phy.sync.frontend import Block
from hwloop.phy.windows import Mixer

_HOPS = 16
"""Places at which repetition is measured, per length of its window. A power of two."""
_REPETITION = 10
"""Times its mean over noise that the squared correlation must reach."""
_STRENGTH = 7
_OFFSETS_TRIED = 3
_BLIND_OFFSETS = 2


@dataclass(frozen=True)
class Preambles:
    """Arrays `(preambles,)`, in order of time."""

    start: Array
    """Where the frame begins on its strongest path, as an index into the block."""
    cfo: Array
    """In cycles per sample."""
    strength: Array
    """The squared correlation with the preamble, in units of its mean over random signals."""
    everywhere: bool = False
    """Whether most of the block repeats, as it does under a tone."""


def acquire(block: Block, layout: Layout) -> Preambles:
    """The preambles in the part of the block that it answers for, and perhaps one just outside."""
    period, cell = len(layout.period), layout.modem.oversampling
    hop = max(1, (layout.repeats - 1) * period // (cell * _HOPS))
    # The grid is tied to the stream, and runs on past the block's part, so that neighbours agree at the seam.
    first = max(0, block.begin - 2 * period)
    first += -(block.offset + first) % (hop * cell)
    span = block.samples[first : block.end + (layout.repeats + 2) * period]
    sums = np.empty((max(0, (len(span) - period) // (hop * cell)), 8))
    _hop_sums(span.view(np.float32), cell, hop, period, sums)
    metric, angle = np.zeros((2, max(0, len(sums) - _HOPS + 1)))
    repeating = _repetition_peaks(sums, hop * _HOPS, _REPETITION / (hop * _HOPS), metric, angle)

    peaks = np.flatnonzero(metric)
    places = first + peaks * hop * cell
    inside = (places >= block.begin - period) & (places < block.end)
    places, fractions = places[inside], angle[peaks[inside]] / (2 * np.pi * period)
    parts = cache_slices(max(1, len(places)), layout.repeats * period)
    found = [_confirm(block.samples, layout, places[part], fractions[part]) for part in parts]
    start, cfo, strength = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.argsort(start, kind="stable")
    return Preambles(start[order], cfo[order], strength[order], repeating > 0.7 * len(metric))


def _confirm(samples: Array, layout: Layout, places: Array, fractions: Array) -> tuple[Array, Array, Array]:
    """Test each place. Repetition gave the offset only modulo one cycle per period: `fractions`."""
    period, repeats, each = len(layout.period), layout.repeats, np.arange(len(places))
    template = fft.fft(layout.period)
    plain = Mixer(np.zeros(len(places)), np.zeros(len(places)), places)
    dc = plain.cut(samples, places[:, None], repeats * period)[:, 0].mean(axis=1)
    folded = Mixer(dc, fractions, places).cut(samples, places[:, None] + period * np.arange(repeats), period)
    spectrum = fft.fft(folded.sum(axis=1))
    spectrum /= np.abs(spectrum).max(axis=1, keepdims=True) + np.finfo(np.float32).tiny

    if layout.header_rows:
        # Products of neighbouring bins do not depend on timing, so one correlation ranks all the whole offsets.
        received, expected = (fft.fft(bins * np.roll(bins, 1, axis=-1).conj()) for bins in (spectrum, template))
        ranking = np.abs(fft.ifft(received * expected.conj()))
        shifts = np.argpartition(ranking, -_OFFSETS_TRIED, axis=1)[:, -_OFFSETS_TRIED:]
    else:
        # No checksum will catch a wrong offset, so only the likely ones are tried.
        shifts = np.tile(np.arange(-_BLIND_OFFSETS, _BLIND_OFFSETS + 1), (len(places), 1))
    shifted = sliding_window_view(np.tile(spectrum, 2), period, axis=1)[each[:, None], shifts % period]
    shifted *= template.conj()
    profiles = power(fft.ifft(shifted, overwrite_x=True))
    compact = profiles.max(axis=2) if layout.header_rows else _most_within(profiles, layout.modem.prefix)
    best = compact.argmax(axis=1)
    profile, shift = profiles[each, best], shifts[each, best]
    total = profile.sum(axis=1) + np.finfo(np.float32).tiny
    strength = profile.max(axis=1) * period / total
    cfo = (fractions + shift / period + 0.5) % 1 - 0.5

    # The delay is known only modulo the period: take the run of periods that match best.
    nearest = places + (profile.argmax(axis=1) + period // 2) % period - period // 2
    periods = Mixer(dc, cfo, places).cut(samples, nearest[:, None] + period * np.arange(-1, repeats + 1), period)
    matches = sliding_window_view(np.abs(periods @ layout.period.conj()), repeats, axis=1)
    run = matches.sum(axis=2).argmax(axis=1)
    start = nearest + (run - 1) * period - layout.period_start

    keep = strength > _STRENGTH
    if not layout.header_rows:
        # Nor a false frame: the response must be short, as a channel's is, and the periods clearly alike.
        chosen = periods[each[:, None], run[:, None] + np.arange(repeats)]
        alike = power(chosen.sum(axis=1)).sum(axis=1) > 0.82 * repeats * power(chosen).sum(axis=(1, 2))
        even = matches[each, run].min(axis=1) > 0.6 * matches[each, run].max(axis=1)
        keep = (compact[each, best] > 0.7 * total) & alike & even
    return start[keep], cfo[keep], strength[keep]


def _most_within(profiles: Array, span: int) -> Array:
    """The largest sum over `span` neighbouring delays, which wrap around."""
    running = np.cumsum(np.concatenate([profiles, profiles[..., :span]], axis=-1), axis=-1)
    return np.asarray((running[..., span:] - running[..., :-span]).max(axis=-1))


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
            sums[out, 0], sums[out, 1], sums[out, 2], sums[out, 3] = a_re, a_im, b_re, b_im
            sums[out, 4], sums[out, 5], sums[out, 6], sums[out, 7] = a_power, b_power, product_re, product_im


@kernel
def _repetition_peaks(sums: Array, count: int, threshold: float, peaks: Array, angles: Array) -> int:
    """Mark the local maxima of the squared correlation coefficient, and count the places over the threshold.

    Each window's own mean is out, so DC scores 0.
    """
    metric, flat = np.zeros(len(peaks)), sums.reshape(-1)
    span = 8
    while span < 8 * _HOPS:  # Doubling, in place. A running sum would carry a loud frame's rounding into the silence.
        for index in range(len(flat) - span):
            flat[index] += flat[np.uint64(index + span)]
        span *= 2
    for index in range(len(peaks)):
        a_re, a_im, b_re, b_im = sums[index, 0], sums[index, 1], sums[index, 2], sums[index, 3]
        a_power = sums[index, 4] - (a_re * a_re + a_im * a_im) / count
        b_power = sums[index, 5] - (b_re * b_re + b_im * b_im) / count
        sums[index, 6] -= (b_re * a_re + b_im * a_im) / count
        sums[index, 7] -= (b_im * a_re - b_re * a_im) / count
        if a_power > 1e-11 * sums[index, 4] and b_power > 1e-11 * sums[index, 5]:
            metric[index] = (sums[index, 6] ** 2 + sums[index, 7] ** 2) / (a_power * b_power)
    over = 0
    for index in range(len(peaks)):
        if metric[index] > threshold:
            over += 1
            for other in range(max(0, index - _HOPS // 2), min(len(peaks), index + _HOPS // 2 + 1)):
                if metric[other] > metric[index] or (metric[other] == metric[index] and other < index):
                    break
            else:
                peaks[index], angles[index] = metric[index], np.arctan2(sums[index, 7], sums[index, 6])
    return over
