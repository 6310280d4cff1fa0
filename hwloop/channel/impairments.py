"""Each impairment once, against the array API: the simulator and differentiable training run the same function.

Signals are `(..., samples)`, float32 or complex64. Randomness always comes from a NumPy generator.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from scipy.fft import next_fast_len

from hwloop.arrays import Array, cache_slices, one_blas_thread, phasor

Signal = Any
"""A NumPy array or a torch tensor."""

_DIRECT_TAPS = 10
"""With more, the FFT is faster."""


def like(signal: Signal, values: Array) -> Signal:
    """NumPy `values` in the library, and on the device, of `signal`."""
    return array_namespace(signal).asarray(values, device=device(signal))


def is_complex(signal: Signal) -> bool:
    return bool(array_namespace(signal).isdtype(signal.dtype, "complex floating"))


def squared(signal: Signal) -> Signal:
    """`|signal|^2`, with a gradient at 0."""
    xp = array_namespace(signal)
    return xp.real(signal) ** 2 + xp.imag(signal) ** 2 if is_complex(signal) else signal**2


def energy(signal: Signal) -> Signal:
    """Of each row, `(..., 1)`."""
    xp = array_namespace(signal)
    with one_blas_thread():
        return xp.real(xp.vecdot(signal, signal))[..., None]


def image_gains(irr_db: float, image_deg: float, *, printed: bool = False) -> tuple[complex, complex]:
    """`G1` and `G2` of unit total power, with `|G1 / G2|^2` = IRR and `arg(G2 / G1)` = `image_deg`.

    With `printed`, the same amplitude and phase errors go through the other sign of `branch_gains`.
    """
    ratio = cmath.rect(10 ** (-irr_db / 20), np.radians(image_deg))
    if printed:
        ratio = ratio.conjugate() * (1 + ratio) / (1 + ratio).conjugate()
    direct = (1 + abs(ratio) ** 2) ** -0.5
    return direct, direct * ratio


def branch_gains(amplitude: float, phase_deg: float, *, printed: bool = False) -> tuple[complex, complex]:
    """`G1` and `G2` of a modulator that sends `I + j Q amplitude exp(j phase)`. Their total power is not 1.

    `printed` negates the phase in `G2`, as the I/Q paper's equation 2 does. No modulator behaves so.
    """
    branch = cmath.rect(amplitude, np.radians(phase_deg))
    return (1 + branch) / 2, (1 - (branch.conjugate() if printed else branch)) / 2


def iq_imbalance(signal: Signal, direct: complex, image: complex) -> Signal:
    """`G1 x + G2 conj(x)`."""
    return direct * signal + image * array_namespace(signal).conj(signal)


def saturate(signal: Signal, limit: float, smoothness: float, am_pm_deg: float = 0.0) -> Signal:
    """Rapp's amplifier, `x / (1 + |x / limit|^2p)^(1 / 2p)`, whose phase turns by up to `am_pm_deg` as it saturates."""
    xp = array_namespace(signal)
    load = squared(signal) / limit**2
    output = signal * (1 + (load + 1e-12) ** smoothness) ** (-0.5 / smoothness)
    if am_pm_deg and is_complex(signal):
        angle = float(np.radians(am_pm_deg)) * load / (1 + load)
        output = output * (xp.cos(angle) + 1j * xp.sin(angle))
    return output


def magnitude(signal: Signal) -> Signal:
    """`|signal|`, with a gradient at 0."""
    return (squared(signal) + 1e-20) ** 0.5


def limited(signal: Signal, limit: float) -> Signal:
    """No larger than `limit`, at the same phase."""
    return signal * (limit / array_namespace(signal).clip(magnitude(signal), limit, None))


def look_up(table: Array, places: Signal) -> Signal:
    """A curve given at equal steps from 0 to 1, read at `places` in that range."""
    xp = array_namespace(places)
    steps = places * (len(table) - 1)
    whole = xp.astype(steps, xp.int32)
    index = xp.reshape(xp.astype(whole, xp.int64), (-1,))
    left, slope = (
        xp.reshape(like(places, values)[index], places.shape) for values in (table, np.diff(table, append=table[-1]))
    )
    return left + slope * (steps - xp.astype(whole, steps.dtype))


def delayed(signal: Signal, samples: int) -> Signal:
    """Later by whole `samples` (earlier if negative), at the same length, with zeros coming in."""
    xp = array_namespace(signal)
    if samples == 0:
        return signal
    zeros = xp.zeros_like(signal[..., : abs(samples)])
    return xp.concat([zeros, signal[..., :-samples]] if samples > 0 else [signal[..., -samples:], zeros], axis=-1)


def multipath(signal: Signal, taps: Sequence[complex]) -> Signal:
    """A causal filter with one tap per sample."""
    first, *others = (tap * delayed(signal, lag) for lag, tap in enumerate(taps) if tap)
    return sum(others, first)


def convolve(signal: Signal, taps: Array, first: int = 0) -> Signal:
    """Through a filter of any length whose first tap has the delay `first`, which may be negative."""
    xp, length, used = array_namespace(signal), signal.shape[-1], np.flatnonzero(taps)
    if len(used) <= _DIRECT_TAPS:
        return sum((taps[tap].item() * delayed(signal, first + int(tap)) for tap in used), xp.zeros_like(signal))
    taps, first = taps[used[0] : used[-1] + 1], first + int(used[0])
    # Overlap-save, in blocks that stay in the processor's cache.
    size = max(256, 1 << (4 * len(taps)).bit_length())
    step, history = size - len(taps) + 1, len(taps) - 1
    blocks, rows = -(-length // step), signal.shape[:-1]
    room = xp.zeros((*rows, (blocks + 1) * step - length), dtype=signal.dtype, device=device(signal))
    padded = delayed(xp.concat([signal, room], axis=-1), first + history)
    padded = xp.reshape(padded, (*rows, blocks + 1, step))
    windows = xp.concat([padded[..., :-1, :], padded[..., 1:, :history]], axis=-1)
    if is_complex(signal):
        output = xp.fft.ifft(xp.fft.fft(windows) * like(signal, np.fft.fft(taps, size).astype(np.complex64)))
    else:
        output = xp.fft.irfft(xp.fft.rfft(windows) * like(signal, np.fft.rfft(taps, size).astype(np.complex64)))
    return xp.reshape(output[..., history:], (*rows, blocks * step))[..., :length]


def filtered(signal: Signal, response: Callable[[Array], Array]) -> Signal:
    """Through a frequency `response` (of cycles per sample). Its tail wraps, so pad the signal for it."""
    xp, length = array_namespace(signal), signal.shape[-1]
    size = next_fast_len(length, real=True)
    if is_complex(signal):
        gains = response(np.fft.fftfreq(size).astype(np.float32)).astype(np.complex64)
        return xp.fft.ifft(xp.fft.fft(signal, n=size) * like(signal, gains))[..., :length]
    gains = response(np.fft.rfftfreq(size).astype(np.float32)).astype(np.complex64, copy=False)
    return xp.fft.irfft(xp.fft.rfft(signal, n=size) * like(signal, gains), n=size)[..., :length]


def low_pass(frequencies: Array, corner: float) -> Array:
    """A single pole: the response that `filtered` wants, with `corner` in the same unit as `frequencies`."""
    ratio = frequencies / np.float32(corner)
    response = np.empty(ratio.shape, np.complex64)
    response.real = 1 / (1 + ratio * ratio)
    response.imag = -ratio * response.real
    return response


def rotate(signal: Signal, cycles: Array) -> Signal:
    """Turn the carrier by `cycles`, one number or one per sample. A real signal's positive frequencies are turned."""
    return scale(signal, phasor(cycles))


def scale(signal: Signal, gains: Array) -> Signal:
    """Multiply by complex `gains`, one number or one per sample. They act on a real signal's positive frequencies."""
    if is_complex(signal):
        return signal * like(signal, gains)
    quadrature = filtered(signal, lambda frequencies: -1j * np.sign(frequencies))
    return signal * like(signal, gains.real.copy()) - quadrature * like(signal, gains.imag.copy())


def phase_walk(shape: tuple[int, ...], linewidth: float, rng: np.random.Generator) -> Array:
    """An oscillator's phase in cycles: a random walk whose line is `linewidth` cycles per sample wide at -3 dB."""
    steps = _gaussian(shape, linewidth / (2 * np.pi), rng)
    return np.cumsum(steps, axis=-1, dtype=np.float64)


def white_noise(signal: Signal, rng: np.random.Generator) -> Signal:
    """Gaussian noise of unit variance, shaped like `signal`, and complex if that is."""
    *rows, length = signal.shape
    if is_complex(signal):
        return like(signal, _gaussian((*rows, 2 * length), 0.5, rng).view(np.complex64))
    return like(signal, _gaussian((*rows, length), 1.0, rng))


def _gaussian(shape: tuple[int, ...], variance: float, rng: np.random.Generator) -> Array:
    """Float32, by Box and Muller's method, which vectorises and so takes a third of `standard_normal`'s time.

    The radius comes from 53 random bits, so the tails reach 8.5 standard deviations.
    """
    count = math.prod(shape)
    pairs = np.empty((-(-count // 2), 2), np.float32)
    for part in cache_slices(len(pairs), 4):
        size = len(pairs[part])
        radius = np.sqrt(np.float32(-2 * variance) * np.log((1 - rng.random(size)).astype(np.float32)))
        angle = np.float32(2 * np.pi) * rng.random(size, np.float32)
        np.multiply(radius, np.cos(angle), out=pairs[part, 0])
        np.multiply(radius, np.sin(angle), out=pairs[part, 1])
    return pairs.reshape(-1)[:count].reshape(shape)


def shaped_noise(noise: Signal, colour: Array, image: complex) -> Signal:
    """White `noise` through the filter `colour`, and made improper as `n + image conj(n)` at the same power."""
    noise = convolve(noise, colour) if len(colour) > 1 else noise
    direct = (1 + abs(image) ** 2) ** -0.5
    return iq_imbalance(noise, direct, direct * image) if image else noise


def led_output(current_a: Signal, threshold_a: float, droop_a: float, watts_per_amp: float) -> Signal:
    """Optical watts: none below the threshold, then `i / (1 + i / droop)`, whose efficiency halves at `droop_a`."""
    excess = (current_a - threshold_a + abs(current_a - threshold_a)) / 2
    return watts_per_amp * excess / (1 + excess / droop_a)
