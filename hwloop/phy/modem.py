"""Modems turn a grid of values `(frames, rows, carriers)` into samples, and samples into matched-filter outputs.

A row is one symbol in time. Noise of variance `oversampling * N0` per sample comes out with variance `N0`.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from hwloop.arrays import Array, phasor
from hwloop.jit import kernel
from hwloop.phy.chirpz import ChirpZ, Toeplitz
from hwloop.phy.mirror import mirrors_at, remove_mirrors
from hwloop.phy.resample import Polyphase, interpolator
from hwloop.phy.windows import Mixer

MOST_OCCUPIED = 0.9
"""A signal that fills more of the sampled band than this cannot be read between its samples."""


class Modem(Hashable, Protocol):
    carriers: int
    oversampling: int
    alpha: float
    prefix: int
    """The delay spread, in samples, that a row absorbs."""
    short_prefix: bool
    """Whether there are several carriers, and a prefix too short to hide a timing error of a sample or so."""
    taper: int
    """Samples at the start of the prefix that a transmitter may have faded in."""
    row_samples: int
    lead: int
    """Samples from the start of `modulate`'s output to the first row's time origin."""
    frequencies: Array
    """Of each carrier, in cycles per sample. They rise in equal steps."""

    def modulate(self, grid: Array, scale: float = 1.0, out: Array | None = None) -> Array:
        """Samples `(frames, samples)` of rms `scale`, for values of unit power; in `out`, if given."""

    def demodulate(self, samples: Array, times: Array, mixer: Mixer, stretch: Array | None = None) -> Array:
        """`C s` for the rows whose time origins lie at `times` `(frames, rows)`, which need not be whole.

        With `stretch`, each frame's received samples per sent sample, the clock is also followed inside a row.
        Float32 `samples` are a real signal, `sqrt(2) Re(x exp(2j pi if t))`, and the mixer's `cfo` includes its IF.
        """

    def correlate(self, grid: Array) -> Array:
        """`C s` for each row: what a perfect link would give."""

    def delay_slope(self, grid: Array) -> Array:
        """The change in `correlate(grid)` per sample of delay. Neighbouring rows are taken to be adjacent in time."""


class Multicarrier:
    """OFDM (`alpha` = 1) and SEFDM: `x[k] = sum_n s[n] exp(2j pi f[n] k) / sqrt(N)` for `k = -prefix .. size - 1`."""

    def __init__(
        self, carriers: int, size: int, prefix: int, oversampling: int, alpha: float = 1.0, taper: int = 0
    ) -> None:
        self.carriers, self.size, self.oversampling, self.alpha = carriers, size, oversampling, alpha
        self.prefix, self.lead, self.taper = prefix, prefix, taper
        self.row_samples = size + prefix
        self.short_prefix = prefix < 2 * oversampling + 2
        self._spacing = alpha / size
        self.frequencies = (np.arange(carriers) - (carriers - 1) / 2) * self._spacing
        self._synthesis = ChirpZ(carriers, self.row_samples, self._spacing)
        self._before = self._synthesis.before * phasor(-self.frequencies * prefix)
        self._after = self._synthesis.after * phasor(self.frequencies[0] * np.arange(self.row_samples)) / carriers**0.5
        self._analysis = ChirpZ(size, carriers, -self._spacing)
        self._shift = self._analysis.before * phasor(-self.frequencies[0] * np.arange(size))
        lags = np.arange(1 - carriers, carriers) * self._spacing
        self._diagonals = np.exp(-1j * np.pi * lags * (size - 1)) * np.sinc(lags * size) / np.sinc(lags)
        self._correlate = Toeplitz(self._diagonals, carriers)

    @cached_property
    def correlation(self) -> Array:
        """`C`, complex128 `(N, N)`. It is the identity for OFDM, and numerically singular for SEFDM."""
        index = np.arange(self.carriers)
        matrix: Array = self._diagonals[index[:, None] - index + self.carriers - 1]
        return matrix

    def modulate(self, grid: Array, scale: float = 1.0, out: Array | None = None) -> Array:
        out = np.empty((len(grid), grid.shape[1] * self.row_samples), np.complex64) if out is None else out
        spread = np.zeros((*grid.shape[:-1], self._synthesis.width), np.complex64)
        np.multiply(grid, self._before, out=spread[..., : self.carriers])
        tones, after = self._synthesis.core(spread), self._after * np.float32(scale)
        period, rows = tones.shape[-1], out.reshape(*grid.shape[:-1], self.row_samples)
        np.multiply(tones, after[:period], out=rows[..., :period])
        np.multiply(tones[..., : self.row_samples - period], after[period:], out=rows[..., period:])
        return out

    def demodulate(self, samples: Array, times: Array, mixer: Mixer, stretch: Array | None = None) -> Array:
        if stretch is not None:
            for middle in (0.0, 0.5):
                if (occupied := self._occupied(samples, mixer, middle)) < MOST_OCCUPIED:
                    return self._demodulate_stretched(samples, times, mixer, stretch, occupied, middle)
        starts = np.rint(times)
        after = self._after_analysis(samples)
        sums = self._analysis.core(mixer.cut(samples, starts, self.size, self._shift), trim=False)
        if np.isrealobj(samples) and (mirrors := mirrors_at(self.carriers, self.size, self._spacing, mixer.cfo)):
            sums = sums[..., : self.carriers] * after
            after = np.ones_like(after)
            remove_mirrors(mirrors, sums, mixer.cycles(starts + (self.size - 1) / 2))
        outputs = np.empty((*times.shape, self.carriers), np.complex64)
        radians = (2 * np.pi * self.frequencies).astype(np.float32)
        _advance(np.ascontiguousarray(sums), after, radians, (times - starts).astype(np.float32), outputs)
        return outputs

    def _demodulate_stretched(
        self, samples: Array, times: Array, mixer: Mixer, stretch: Array, occupied: float, middle: float
    ) -> Array:
        """A real signal stays real while it is read, so that its image keeps step. `middle` 0.5 reverses its band."""
        positions = times[..., None] + stretch[:, None, None] * np.arange(self.size)
        along = positions.reshape(len(times), -1)
        # Without a prefix to hold it, the whole spectrum of a symbol's edge must be read rightly.
        band_limit = interpolator(occupied=MOST_OCCUPIED if self.short_prefix else min(1.2 * occupied, MOST_OCCUPIED))
        after = self._after_analysis(samples)
        if not np.isrealobj(samples):
            windows = _read_between(band_limit, samples, along, mixer).reshape(positions.shape)
            return np.asarray(self._analysis.core(windows * self._shift) * after)
        first = replace(mixer, cfo=np.full(len(times), middle))
        rest = replace(mixer, cfo=mixer.cfo - middle)
        windows = _read_between(band_limit, samples, along, first) * phasor(-rest.cycles(along))
        outputs: Array = self._analysis.core(windows.reshape(positions.shape) * self._shift) * after
        mirrors = mirrors_at(self.carriers, self.size, self._spacing, rest.cfo * stretch)
        remove_mirrors(mirrors, outputs, rest.cycles(positions.mean(axis=2)))
        return outputs

    def _after_analysis(self, samples: Array) -> Array:
        return np.asarray(self._analysis.after * np.float32(_gain(samples) * self.carriers**0.5 / self.size))

    def _occupied(self, samples: Array, mixer: Mixer, middle: float) -> float:
        """The part of the sampled band that an interpolator must pass, around `middle` for a real signal."""
        width = self.alpha / self.oversampling
        return width + 2 * abs(float(np.median(mixer.cfo)) - middle) if np.isrealobj(samples) else width

    def correlate(self, grid: Array) -> Array:
        return grid if self.alpha == 1 else self._correlate(grid)

    def delay_slope(self, grid: Array) -> Array:
        return self.correlate(grid * (-2j * np.pi * self.frequencies).astype(np.complex64))


class SingleCarrier:
    """Root-raised-cosine pulses, one per row. A frame holds the whole tails of its first and last pulses."""

    carriers = 1
    alpha = 1.0
    prefix = taper = 0
    short_prefix = False
    frequencies = np.zeros(1)

    def __init__(self, oversampling: int, rolloff: float) -> None:
        self.oversampling = self.row_samples = oversampling
        self._rolloff = rolloff
        self._span = int(np.ceil(0.75 / rolloff)) * 4
        self.lead = self._span * oversampling
        self.pulse = self._pulse(np.arange(-self.lead, self.lead + oversampling))
        """The transmit filter, centred on index `lead`, with energy `oversampling`."""
        self._matched = Polyphase(lambda times: self._pulse(times) / oversampling, self.lead, 4096 // oversampling)

    def _pulse(self, samples: Array) -> Array:
        # The inverse transform of the flat part and of the two cosine flanks; as sincs it has no 0 / 0.
        time, rolloff = samples / self.oversampling, self._rolloff
        flanks = sum(np.sinc(rolloff * time + side / 4) * np.cos(np.pi * (time + side / 4)) for side in (-1, 1))
        pulse = (1 - rolloff) * np.sinc((1 - rolloff) * time) + rolloff * flanks
        return np.where(np.abs(time) <= self._span, pulse, 0)

    def modulate(self, grid: Array, scale: float = 1.0, out: Array | None = None) -> Array:
        phases = (scale * self.pulse).astype(np.complex64).reshape(-1, self.oversampling)[::-1]
        padded = np.pad(grid[..., 0], ((0, 0), (2 * self._span, 2 * self._span)))
        recent = np.lib.stride_tricks.sliding_window_view(padded, len(phases), axis=1)
        return np.stack([(np.ascontiguousarray(frame) @ phases).ravel() for frame in recent], out=out)

    def demodulate(self, samples: Array, times: Array, mixer: Mixer, stretch: Array | None = None) -> Array:
        # The matched filter stops a real signal's image, since the two bands do not overlap.
        outputs = _read_between(self._matched, samples, times, mixer)[..., None]
        return outputs * np.float32(_gain(samples)) if np.isrealobj(samples) else outputs

    def correlate(self, grid: Array) -> Array:
        return grid

    def delay_slope(self, grid: Array) -> Array:
        slope = np.zeros_like(grid)
        for lag in range(1, 6):
            # The raised cosine's derivative at a whole number of symbols.
            window = np.pi / 4 * (np.sinc(self._rolloff * lag + 0.5) + np.sinc(self._rolloff * lag - 0.5))
            weight = float((-1) ** lag / lag * window / self.oversampling)
            slope[:, lag:] -= weight * grid[:, :-lag]
            slope[:, :-lag] += weight * grid[:, lag:]
        return slope


def _gain(samples: Array) -> float:
    """Half of a real signal's power is in its image."""
    return 2**0.5 if np.isrealobj(samples) else 1.0


def _read_between(band_limit: Polyphase, samples: Array, positions: Array, mixer: Mixer) -> Array:
    """The mixed and filtered stream at rising `positions` `(frames, count)`."""
    first = np.floor(positions[:, :1]) - band_limit.reach
    length = int((positions[:, -1:] - first).max()) + band_limit.reach + 2
    return band_limit(mixer.cut(samples, first, length)[:, 0], positions - first)


@kernel
def _advance(sums: Array, scale: Array, radians: Array, late: Array, outputs: Array) -> None:
    """Scale the first carriers of each row, and turn them as opening its window `late` samples later would.

    A turn is at most a quarter of a circle, where these series are good to 3e-5 and, unlike `cos`, vectorise.
    """
    one = np.float32(1)
    for frame in range(outputs.shape[0]):
        for row in range(outputs.shape[1]):
            for carrier in range(outputs.shape[2]):
                angle = radians[carrier] * late[frame, row]
                square = angle * angle
                cosine = one - square * np.float32(1 / 30) * (one - square * np.float32(1 / 56))
                cosine = one - square * np.float32(1 / 2) * (one - square * np.float32(1 / 12) * cosine)
                sine = one - square * np.float32(1 / 42) * (one - square * np.float32(1 / 72))
                sine = angle * (one - square * np.float32(1 / 6) * (one - square * np.float32(1 / 20) * sine))
                outputs[frame, row, carrier] = sums[frame, row, carrier] * scale[carrier] * complex(cosine, sine)
