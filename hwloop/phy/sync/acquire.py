"""Finding preambles: repetition proposes a place, and cross-correlation confirms it and gives timing and offset."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from hwloop.arrays import TINY, Array, cache_slices, power
from hwloop.phy.layout import Layout
from hwloop.phy.sync.baseband import at_baseband
from hwloop.phy.sync.blocks import Block
from hwloop.phy.sync.repetition import repeating_places
from hwloop.phy.windows import Mixer

_LEAST_STRENGTH = 7
"""For a header to be read. It is low, since the header's checksum rejects what chance lets through."""
_OFFSETS_TRIED = 3
_BLIND_OFFSETS = 2
"""Whole bins of carrier offset, on each side, that are tried for frames without a header."""
_TONE_SHARE = 0.7


@dataclass(frozen=True)
class Preambles:
    """Arrays `(preambles,)`, in order of time."""

    start: Array
    """Where the frame begins on its strongest path, as an index into the block."""
    cfo: Array
    """Where the middle of the band lies, in cycles per sample. It includes the IF of a real signal."""
    strength: Array
    """The squared correlation with the preamble, in units of its mean over random signals."""
    everywhere: bool = False
    """Whether most of the block repeats, as it does under a tone."""


def acquire(block: Block, layout: Layout) -> Preambles:
    """The preambles in the part of the block that it answers for, and perhaps one just outside."""
    period = len(layout.period)
    centre = block.centre
    block = at_baseband(block, layout.waveform)
    places, fractions, share = repeating_places(block, period, layout.repeats, layout.modem.oversampling)
    parts = cache_slices(max(1, len(places)), layout.repeats * period)
    found = [_confirm(block.samples, layout, places[part], fractions[part]) for part in parts]
    start, cfo, strength = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.argsort(start, kind="stable")
    if layout.waveform.is_real and (clear := strength > 2 * _LEAST_STRENGTH).any():
        # Each offset has its own image to work out, so chance matches at offsets that no clear one shares are dropped.
        order = order[np.abs(cfo[order, None] - np.unique(cfo[clear].round(7))).min(axis=1) < 1 / period]
    return Preambles(start[order], cfo[order] + centre, strength[order], share > _TONE_SHARE)


def _confirm(samples: Array, layout: Layout, places: Array, fractions: Array) -> tuple[Array, Array, Array]:
    """Test each place. Repetition gave the offset only modulo one cycle per period: `fractions`."""
    period, repeats = len(layout.period), layout.repeats
    plain = Mixer(np.zeros(len(places)), np.zeros(len(places)), places)
    dc = plain.cut(samples, places[:, None], repeats * period)[:, 0].mean(axis=1)
    folded = Mixer(dc, fractions, places).cut(samples, places[:, None] + period * np.arange(repeats), period)
    shift, profile, compact = _best_offset(layout, fft.fft(folded.sum(axis=1)))
    total = profile.sum(axis=1) + TINY
    strength = profile.max(axis=1) * period / total
    # Without a checksum to catch a false frame, the response must be short, as a channel's is.
    kept = strength > _LEAST_STRENGTH if layout.header_rows else compact > 0.7 * total

    cfo = (fractions + shift / period + 0.5) % 1 - 0.5
    nearest = places + (profile.argmax(axis=1) + period // 2) % period - period // 2
    start, whole = _first_period(samples, layout, Mixer(dc, cfo, places)[kept], nearest[kept])
    return start[whole] - layout.period_start, cfo[kept][whole], strength[kept][whole]


def _best_offset(layout: Layout, spectra: Array) -> tuple[Array, Array, Array]:
    """For each period's spectrum: its offset in whole bins, its power against delay there, and that power's peak.

    Without a header the peak is taken over a prefix's length of delays.
    """
    period, each = len(layout.period), np.arange(len(spectra))
    template = fft.fft(layout.period)
    spectra = spectra / (np.abs(spectra).max(axis=1, keepdims=True) + TINY)
    if layout.header_rows:
        # Products of neighbouring bins do not depend on timing, so one correlation ranks all the whole offsets.
        # A period that is mostly prefix has two like halves, and so leaves every other bin empty.
        mostly_prefix = layout.group_rows == 1 and layout.modem.prefix > 0.4 * period
        ranking = sum(_match_products(spectra, template, apart) for apart in range(1, 2 + mostly_prefix))
        shifts = np.argpartition(ranking, -_OFFSETS_TRIED, axis=1)[:, -_OFFSETS_TRIED:]
    else:
        # No checksum will catch a wrong offset, so only the likely ones are tried.
        shifts = np.tile(np.arange(-_BLIND_OFFSETS, _BLIND_OFFSETS + 1), (len(spectra), 1))
    shifted = sliding_window_view(np.tile(spectra, 2), period, axis=1)[each[:, None], shifts % period]
    shifted *= template.conj()
    profiles = power(fft.ifft(shifted, overwrite_x=True))
    peaks = profiles.max(axis=2) if layout.header_rows else _most_within(profiles, layout.modem.prefix)
    best = peaks.argmax(axis=1)
    return shifts[each, best], profiles[each, best], peaks[each, best]


def _match_products(spectra: Array, template: Array, apart: int) -> Array:
    """For each whole offset, how well the products of bins that lie `apart` match those of the preamble."""
    received, expected = (fft.fft(bins * np.roll(bins, apart, axis=-1).conj()) for bins in (spectra, template))
    return power(fft.ifft(received * expected.conj()))


def _most_within(profiles: Array, span: int) -> Array:
    """The largest sum over `span` neighbouring delays, which wrap around."""
    delays = np.arange(profiles.shape[-1])
    within = ((delays - delays[:, None]) % len(delays) < span).astype(np.float32)
    sums: Array = within @ profiles.reshape(-1, len(delays)).T
    return np.asarray(sums.max(axis=0).reshape(profiles.shape[:-1]))


def _first_period(samples: Array, layout: Layout, mixer: Mixer, nearest: Array) -> tuple[Array, Array]:
    """A delay is known only modulo the period: where the best run of periods begins, and whether it is a preamble."""
    period, repeats, each = len(layout.period), layout.repeats, np.arange(len(nearest))
    # With a prefix as long as the symbol, the delay is known only modulo half of it.
    modem = layout.modem
    parts = 2 if layout.group_rows == 1 and period - 2 * modem.prefix <= modem.oversampling else 1
    shifts = period * np.arange(-parts, parts * repeats + 1) // parts
    periods = mixer.cut(samples, nearest[:, None] + shifts, period)
    matches = sliding_window_view(np.abs(periods @ layout.period.conj()), parts * (repeats - 1) + 1, axis=1)[
        ..., ::parts
    ]
    run = matches.sum(axis=2).argmax(axis=1)
    start = nearest + shifts[run]
    if layout.header_rows:  # Its checksum will tell.
        return start, np.ones(len(start), bool)
    # Otherwise the periods must add up almost as equal ones would, and each must match the preamble about as well.
    chosen = periods[each[:, None], run[:, None] + np.arange(repeats)]
    alike = power(chosen.sum(axis=1)).sum(axis=1) > 0.82 * repeats * power(chosen).sum(axis=(1, 2))
    even = matches[each, run].min(axis=1) > 0.6 * matches[each, run].max(axis=1)
    return start, alike & even
