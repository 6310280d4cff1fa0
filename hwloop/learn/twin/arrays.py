"""A twin of whatever turned one array of samples into another."""

from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
from array_api_compat import array_namespace, is_torch_array
from numpy.typing import ArrayLike
from scipy.linalg import toeplitz

from hwloop.arrays import Array, one_blas_thread, power
from hwloop.channel import impairments as impair
from hwloop.channel.impairments import Signal
from hwloop.channel.response import Response
from hwloop.channel.twin import Jitter
from hwloop.errors import InputError
from hwloop.inputs import takes_paths
from hwloop.learn.twin.figures import Figures, describe, quiet_floor
from hwloop.learn.twin.model import Model, Size
from hwloop.learn.twin.noise import Noise, fit_noise, spectrum
from hwloop.learn.twin.samples import Samples, is_validation
from hwloop.learn.twin.steady import WHOLE_SAMPLES, fit_steady
from hwloop.learn.twin.storage import packed, unpacked
from hwloop.modelfile import ModelFile, read_model, write_model

_KIND = "twin"
LEAST_SAMPLES = 64
_SMALLEST, _LARGEST = 1e-30, 1e30
"""Of a signal's peak, so that its prediction fits single precision."""
_MOST_DRIVE = 1e12
"""Times the recorded rms. Squares would overflow not far beyond."""
_PIECE, _MARGIN, _MOST_PIECES = 2**13, 256, 32
_KNOWN, _GUESSED = 32, 64
"""The samples at each end from which those beyond it are guessed, and how many are."""
_BIASED = 0.1
"""A real signal whose mean is more than this part of its deviation swings about that mean, and not about 0."""


@dataclass(frozen=True, eq=False)
class Twin:
    """Made by `fit_twin`. Signals are `(..., samples)`: NumPy arrays or, differentiably, torch tensors."""

    figures: Figures
    _model: Model
    _noise: Noise
    _jitter: Jitter
    _sent_bias: float
    _sent_rms: float
    _received_rms: float
    _offset: complex
    _extrapolator: Array | None = None
    """Set if the recording was cut out of a longer signal. What is sent later is then taken to be so too."""

    def predict(self, sent: ArrayLike | Signal) -> Signal:
        """What would be received, without noise, in the units of the recording."""
        return self._respond(sent, None)

    def simulate(self, sent: ArrayLike | Signal, rng: np.random.Generator) -> Signal:
        """The same with noise and phase noise like those recorded."""
        return self._respond(sent, rng)

    @takes_paths(output="path")
    def save(self, path: str | Path, force: bool = False) -> None:
        """As one safetensors file, for `load_twin`."""
        arrays: dict[str, Array] = {}
        write_model(ModelFile(_KIND, arrays, {_KIND: packed(self, arrays, _KIND)}), path, force)

    def _respond(self, sent: Signal, rng: np.random.Generator | None) -> Signal:
        sent = sent if is_torch_array(sent) else _numbers("sent", sent)
        xp, model, noise, signal = array_namespace(sent), self._model, self._noise, self._scaled(sent)
        signal = self._arriving(signal)
        if rng is not None:
            signal = self._jitter(signal, rng)
            drawn = impair.shaped_noise(impair.white_noise(signal, rng), noise.colour, noise.image)
            signal = signal + noise.variance**0.5 * drawn
        if model.rx_image:
            signal = impair.iq_imbalance(signal, 1, model.rx_image)
        signal = xp.astype(signal + model.dc, xp.result_type(signal.dtype, sent.dtype))
        return signal * self._received_rms + self._offset

    def _arriving(self, signal: Signal) -> Signal:
        if self._extrapolator is not None and signal.shape[-1] >= _KNOWN:
            return self._model.arriving(_extended(signal, self._extrapolator))[..., _GUESSED:-_GUESSED]
        if not self._sent_bias:
            return self._model.arriving(signal)
        reach = self._model.response.taps.shape[1] + abs(self._model.response.first)
        silence = np.full((*signal.shape[:-1], reach), -self._sent_bias / self._sent_rms, np.float32)
        padded = array_namespace(signal).concat(
            [impair.like(signal, silence), signal, impair.like(signal, silence)], axis=-1
        )
        return self._model.arriving(padded)[..., reach:-reach]

    def _scaled(self, sent: Signal) -> Signal:
        """As the model takes it: in single precision, and in units of the recorded rms."""
        xp = array_namespace(sent)
        if not sent.ndim or not xp.all(xp.isfinite(sent)):
            raise InputError("What is sent through a twin must be an array of finite samples.")
        if 0 not in sent.shape and (peak := xp.max(xp.abs(sent)).item()) > _MOST_DRIVE * self._sent_rms:
            raise InputError(
                f"sent reaches {peak:.3g}, and the recording's rms was {self._sent_rms:.3g}. Scale it alike."
            )
        if np.iscomplexobj(self._model.response.taps):
            return xp.astype(sent / self._sent_rms, xp.complex64)
        if impair.is_complex(sent):
            if xp.any(xp.imag(sent) != 0):
                raise InputError("This twin was fitted to real signals, so what is sent through it must have Q = 0.")
            sent = xp.real(sent)
        return xp.astype((sent - self._sent_bias) / self._sent_rms, xp.float32)


@takes_paths()
def load_twin(path: str | Path) -> Twin:
    """One that `Twin.save` wrote."""
    stored = read_model(path)
    if stored.kind != _KIND:
        raise InputError(f"{path} holds a {stored.kind} model, and not a twin from `fit_twin`.")
    try:
        twin: Twin = unpacked(
            stored.config[_KIND], stored.tensors, (Twin, Figures, Model, Size, Response, Noise, Jitter)
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a twin that this hwloop cannot read ({error!r}). Upgrade hwloop.") from None
    return twin


def fit_twin(sent: ArrayLike, received: ArrayLike, *, sample_rate_hz: float = 1.0) -> Twin:
    """Fit 1-D arrays of one length, each in any unit, with no carrier or clock offset between them.

    `sample_rate_hz` is only the unit of the frequencies in `figures`. Of long arrays, about 260,000 samples are used.

    >>> sent = np.random.default_rng(0).standard_normal(2000).view(complex)
    >>> twin = fit_twin(sent, 2 * sent + 0.2j * sent.conj())
    >>> round(twin.figures.tx_irr_db), twin.predict([1.0]).round(2)
    (20, array([2.+0.2j]))
    """
    sent, received = _recording("sent", sent), _recording("received", received)
    if len(sent) != len(received):
        raise InputError(f"sent has {len(sent)} samples and received has {len(received)}. Align them and cut to one.")
    if not isinstance(sample_rate_hz, Real) or not 0 < sample_rate_hz < np.inf:
        raise InputError(f"sample_rate_hz = {sample_rate_hz!r}: must be a number above 0.")

    taken, used = _excerpt(sent)
    inputs, outputs = sent[taken].astype(complex), received[taken].astype(complex)
    kind: type[np.generic] = np.complex64
    bias = 0.0
    if not (inputs.imag.any() or outputs.imag.any()):
        inputs, outputs, kind = inputs.real, outputs.real, np.float32
        if abs(inputs.mean()) > _BIASED * inputs.std():
            bias = float(inputs.mean())
            inputs = inputs - bias
    sent_rms, received_rms, offset = float(power(inputs).mean()) ** 0.5, float(outputs.std()), outputs.mean().item()
    inputs, outputs = inputs / sent_rms, (outputs - offset) / (received_rms or 1)
    validation = is_validation(used, len(taken))
    samples = Samples(inputs.astype(kind), outputs.astype(kind), used[~validation], used[validation])

    with one_blas_thread():
        model, samples, error, jitter, noise_part = fit_steady(samples)
    residual = model.residual(samples) * np.float32(noise_part**0.5)
    noise = fit_noise(model.without_rx_image(residual, samples)[samples.used], samples.sent)
    floor = quiet_floor(samples, residual)
    figures = describe(model, samples, noise, jitter, error, floor, float(sample_rate_hz), offset / received_rms)
    from_rest = Twin(figures, model, noise, jitter, bias, sent_rms, received_rms, offset)
    cut_out = replace(from_rest, _extrapolator=_extrapolator(samples.sent))
    is_cut_out = _error_at_ends(cut_out, sent, received) < 0.9 * _error_at_ends(from_rest, sent, received)
    return cut_out if is_cut_out else from_rest


def _numbers(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of samples, or its rows differ in length: {error}") from None
    if array.dtype.kind not in "iufc":
        held = "text" if array.dtype.kind in "SU" else f"values of type {array.dtype}"
        raise InputError(f"{name} must hold numbers, and holds {held}. Read or convert it first.")
    return array


def _recording(name: str, values: ArrayLike) -> Array:
    signal = _numbers(name, values)
    if signal.ndim and signal.size == max(signal.shape):  # A MATLAB column, or the one repeat of a pair.
        signal = signal.reshape(-1)
    if signal.ndim != 1:
        raise InputError(
            f"{name} must be 1-D, and has the shape {signal.shape}. Flatten it, or join I and Q as I + 1j * Q."
        )
    if len(signal) < LEAST_SAMPLES:
        raise InputError(f"{name} has {len(signal)} samples. A twin needs at least {LEAST_SAMPLES}.")
    if not (finite := np.isfinite(signal)).all():
        raise InputError(f"{name} is not finite at sample {finite.argmin()}. Cut that part out of both arrays.")
    if (signal == signal[0]).all():
        raise InputError(f"{name} holds no signal: every sample is {signal[0]}.")
    rails = np.maximum(np.abs(signal.real), np.abs(signal.imag))
    if not _SMALLEST <= (peak := float(rails.max())) <= _LARGEST:
        raise InputError(
            f"{name} peaks at {peak:.3g} (sample {rails.argmax()}), outside {_SMALLEST:g} to {_LARGEST:g}. "
            "Check the dtype that it was read with, or rescale it."
        )
    return signal


def _excerpt(sent: Array) -> tuple[Array, Array]:
    """The samples to take, and the places among them that have their neighbours on both sides."""
    if len(sent) <= WHOLE_SAMPLES:
        edge = min(64, len(sent) // 32)
        return np.arange(len(sent)), np.arange(edge, len(sent) - edge)
    starts = np.arange(0, len(sent) - _PIECE + 1, _PIECE - 2 * _MARGIN)
    loudest_first = starts[np.argsort([-np.abs(sent[start : start + _PIECE]).max() for start in starts], kind="stable")]
    count = min(len(starts), _MOST_PIECES)
    starts = loudest_first[np.linspace(0, len(starts) - 1, count).astype(int)]
    # The search sees only the first few pieces, so those are dealt out to span every level.
    hands = -(-count * _PIECE // WHOLE_SAMPLES)
    starts = np.concatenate([starts[hand::hands] for hand in range(hands)])
    used = _PIECE * np.arange(count)[:, None] + np.arange(_MARGIN, _PIECE - _MARGIN)
    return (starts[:, None] + np.arange(_PIECE)).ravel(), used.ravel()


def _extrapolator(sent: Array) -> Array:
    """Wiener's `(_KNOWN, _GUESSED)` matrix, from the first samples of a signal like `sent` to those before them.

    Silence there would be a step, whose spectrum reaches frequencies at which the fit has seen nothing.
    """
    lags = np.fft.ifft(spectrum(sent))
    lags = np.pad(lags[: len(lags) // 2], (0, _KNOWN + _GUESSED))[: _KNOWN + _GUESSED] / lags[0].real
    covariance = toeplitz(lags if np.iscomplexobj(sent) else lags.real).T[_GUESSED:]
    # A little white noise keeps the guess small for a signal with another spectrum.
    among_known = covariance[:, _GUESSED:] + 0.01 * np.eye(_KNOWN)
    matrix: Array = np.linalg.solve(among_known, covariance[:, :_GUESSED]).astype(sent.dtype)
    return matrix


def _extended(signal: Signal, extrapolator: Array) -> Signal:
    """With `_GUESSED` samples more at each end. Backwards in time, a signal has the conjugate covariance."""
    before = signal[..., :_KNOWN] @ impair.like(signal, extrapolator)
    after = signal[..., -_KNOWN:] @ impair.like(signal, np.flip(extrapolator).conj().copy())
    return array_namespace(signal).concat([before, signal, after], axis=-1)


def _error_at_ends(twin: Twin, sent: Array, received: Array) -> float:
    first = twin.predict(sent[:_PIECE])[:_KNOWN] - received[:_KNOWN]
    last = twin.predict(sent[-_PIECE:])[-_KNOWN:] - received[-_KNOWN:]
    return float(power(np.concatenate([first, last]).astype(complex)).sum())
