"""A fitted model in an engineer's terms."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.learn.twin.model import Model, curve_levels
from hwloop.learn.twin.noise import Noise, spectrum
from hwloop.learn.twin.samples import Samples
from hwloop.results import Result

_SMALL = 0.1
"""A drive 20 dB below the recorded one counts as a small signal."""
_SAMPLES = 2**16


@dataclass
class Figures(Result):
    """None stands for what is too small to measure. Errors and noise are against the received signal's power."""

    nmse_db: float
    """On samples that the weights were not fitted to."""
    noise_floor_db: float
    """The NMSE that a perfect model would have."""
    weights: int
    snr_db: float
    """Over the signal's band."""
    tx_irr_db: float | None
    rx_irr_db: float | None
    dc_dbc: float
    bandwidth_hz: float
    """How much of `band_hz`, around its strongest point, is within 3 dB of that."""
    passband_hz: tuple[float, float]
    band_hz: tuple[float, float]
    """What the sent signal filled. Little is known of the link outside it."""
    ripple_db: float
    compression_db: float
    """The loss of gain at the recorded level, against a small signal."""
    peak_compression_db: float
    """The same at the largest amplitude that was sent."""
    distortion_db: float | None
    crest_db: float
    """The largest amplitude that was sent, over the rms. Beyond it the twin guesses."""
    coloured_noise: bool
    cfo_hz: float = 0.0
    clock_ppm: float = 0.0
    linewidth_hz: float = 0.0
    gain_drift_db: float = 0.0
    """The rms change of gain from frame to frame, which the twin leaves out."""


def describe(
    model: Model, samples: Samples, noise: Noise, error: float, floor: float, rate_hz: float, offset: complex = 0
) -> Figures:
    """`error` and `floor` are mean squares in the units of `samples`, from which `offset` has been taken."""
    sent = samples.sent[:_SAMPLES]
    arriving, small = (signal - signal.mean() for signal in (model.arriving(sent), model.arriving(_SMALL * sent)))
    gain = np.vdot(small, arriving) / np.vdot(small, small)
    wanted, density = float(power(arriving).mean()), spectrum(sent)
    band_share = density.sum() ** 2 / (density**2).sum() / len(density)
    dc = offset + (samples.received.mean() if samples.is_real else model.dc)
    frequencies, gains_db = _gains(model.radiated(sent), small, samples.is_real)
    low_hz, high_hz, first_hz, last_hz = (frequencies[[*_passband(gains_db), 0, -1]] * rate_hz).tolist()
    return Figures(
        nmse_db=_db(error / (wanted + error)),
        noise_floor_db=_db(min(floor, error) / (wanted + error)),
        weights=model.weights,
        snr_db=_db(wanted / (noise.variance * band_share)),
        tx_irr_db=-_db(abs(model.tx_image) ** 2) if model.tx_image else None,
        rx_irr_db=-_db(abs(model.rx_image) ** 2) if model.rx_image else None,
        dc_dbc=_db(abs(dc) ** 2 / wanted),
        bandwidth_hz=high_hz - low_hz,
        passband_hz=(low_hz, high_hz),
        band_hz=(first_hz, last_hz),
        ripple_db=float(np.ptp(gains_db)),
        compression_db=0.0 if model.is_linear else -_db(abs(gain * _SMALL) ** 2),
        peak_compression_db=_peak_compression_db(model.response.curve),
        distortion_db=None if model.is_linear else _db(power(arriving - gain * small).mean() / wanted),
        crest_db=_db(power(samples.sent).max() / power(samples.sent).mean()),
        coloured_noise=len(noise.colour) > 1,
    )


def quiet_floor(samples: Samples, residual: Array) -> float:
    """Without a repeated signal, the error where the input is weakest bounds the noise: distortion is least there."""
    used = samples.used
    level = np.convolve(power(samples.sent), np.ones(5), "same")[used]
    return float(power(residual[used][level <= np.quantile(level, 0.1)]).mean())


def _gains(sent: Array, output: Array, is_real: bool) -> tuple[Array, Array]:
    """The frequencies, in cycles per sample, that `sent` fills, and the gain in dB at each."""
    before, after = np.fft.fftshift(spectrum(sent)), np.fft.fftshift(spectrum(output))
    frequencies = np.fft.fftshift(np.fft.fftfreq(len(before)))
    filled = (before >= 0.4 * np.average(before, weights=before)) & ((frequencies >= 0) | (not is_real))
    return frequencies[filled], decibels(after[filled] / before[filled] + 1e-30)


def _passband(gains_db: Array) -> tuple[int, int]:
    """The first and last index of the run around the strongest gain that is within 3 dB of it."""
    strongest, weak = gains_db.argmax(), np.flatnonzero(gains_db < gains_db.max() - 3)
    return weak[weak < strongest].max(initial=-1) + 1, weak[weak > strongest].min(initial=len(gains_db)) - 1


def _peak_compression_db(table: Array) -> float:
    if not len(table):
        return 0.0
    is_real = not np.iscomplexobj(table)
    small, *ends = np.interp([_SMALL, 1, -1] if is_real else [_SMALL, 1], curve_levels(is_real), power(table))
    return _db(small / (min(ends) + 1e-30))


def _db(ratio: float) -> float:
    return float(decibels(ratio))
