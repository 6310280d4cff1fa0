"""A fitted model in an engineer's terms."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, decibels, power
from hwloop.channel.twin import Jitter
from hwloop.learn.twin.compression import SMALL, compression_db, distortion, output, peak_compression_db, trough
from hwloop.learn.twin.images import image_rejections_db, skew
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.noise import Noise, band_density, spectrum
from hwloop.learn.twin.samples import Samples
from hwloop.results import Result

_SAMPLES = 2**16
_WELCH_VARIANCE = 0.52
"""The relative variance of a spectrum from overlapping Hann windows, times the windows that fit end to end."""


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
    """The loss of gain at the recorded level, against a drive 20 dB lower, or the smallest amplitude that was sent."""
    peak_compression_db: float
    """The same at the largest amplitude that was sent."""
    distortion_db: float | None
    crest_db: float
    """The largest amplitude that was sent, over the rms. Beyond it the twin guesses."""
    trough_db: float | None
    """The smallest, if no small ones were sent, as with bare symbols. Below it the twin guesses too."""
    coloured_noise: bool
    skew_s: float
    """How much later Q comes than I."""
    phase_noise_deg: float
    """The rms of phase noise that is bounded, as a PLL's is. It counts in the NMSE and its floor, not in the SNR."""
    phase_noise_corner_hz: float
    cfo_hz: float = 0.0
    clock_ppm: float = 0.0
    linewidth_hz: float = 0.0
    gain_drift_db: float = 0.0
    """The rms change of gain during the recording, which the twin and its NMSE leave out."""


def describe(
    model: Model,
    samples: Samples,
    noise: Noise,
    jitter: Jitter,
    error: float,
    floor: float,
    rate_hz: float,
    offset: complex = 0,
) -> Figures:
    """`error` and `floor` are mean squares in the units of `samples`, from which `offset` and `jitter` were taken."""
    sent = samples.sent[:_SAMPLES]
    wanted = float(power(output(model, sent)).mean())
    weakest = trough(sent)
    received = float(model.expected(samples.head(_SAMPLES))[:_SAMPLES].var())
    density = band_density(sent)
    tx_irr_db, rx_irr_db = image_rejections_db(model, sent)
    # The estimate's own scatter would make a band seem narrower.
    scatter = _WELCH_VARIANCE * len(density) / len(sent)
    band_share = min(density.mean() ** 2 / (density**2).mean() * (1 + scatter), 1)
    dc = offset + (samples.received.mean() if samples.is_real else model.dc)
    frequencies, gains_db = _gains(model, sent, weakest or SMALL)
    low_hz, high_hz, first_hz, last_hz = (frequencies[[*_passband(gains_db), 0, -1]] * rate_hz).tolist()
    return Figures(
        nmse_db=_db((error + jitter.variance * received) / (received + error)),
        noise_floor_db=_db((min(floor, error) + jitter.variance * received) / (received + error)),
        weights=model.weights,
        snr_db=_db(wanted / (noise.variance * band_share)),
        tx_irr_db=tx_irr_db,
        rx_irr_db=rx_irr_db,
        dc_dbc=_db(abs(dc) ** 2 / wanted),
        bandwidth_hz=high_hz - low_hz,
        passband_hz=(low_hz, high_hz),
        band_hz=(first_hz, last_hz),
        ripple_db=float(np.ptp(gains_db)),
        compression_db=compression_db(model, sent),
        peak_compression_db=peak_compression_db(model, samples.sent),
        distortion_db=None if model.is_linear else _db(distortion(model, samples.head(_SAMPLES)) / wanted),
        crest_db=_db(power(samples.sent).max() / power(samples.sent).mean()),
        trough_db=None if weakest is None else _db(weakest**2),
        coloured_noise=len(noise.colour) > 1,
        skew_s=skew(model, density) / rate_hz,
        phase_noise_deg=jitter.rms_deg,
        phase_noise_corner_hz=jitter.corner * rate_hz,
        gain_drift_db=_drift_db(samples),
    )


def quiet_floor(samples: Samples, residual: Array) -> float:
    """Without a repeated signal, the error where the input is weakest bounds the noise: distortion is least there."""
    used = samples.used
    level = np.convolve(power(samples.sent), np.ones(5), "same")[used]
    return float(power(residual[used][level <= np.quantile(level, 0.1)]).mean())


def _drift_db(samples: Samples) -> float:
    """While there was a signal to show it."""
    if samples.gain is None:
        return 0.0
    return float(decibels(samples.gain[np.abs(samples.sent) > SMALL] ** 2).std())


def _gains(model: Model, sent: Array, drive: float) -> tuple[Array, Array]:
    """The frequencies, in cycles per sample, that `sent` fills, and the gain in dB at each, its image included."""
    band = band_density(sent)
    before = spectrum(sent - sent.mean())
    arriving = output(model, sent, drive)
    if model.is_skewed or model.tx_image:
        quarter_on = output(model, 1j * sent, drive)
        after = spectrum(arriving - 1j * quarter_on) + spectrum((arriving + 1j * quarter_on).conj())
    else:
        after = spectrum(arriving)
    frequencies = np.fft.fftfreq(len(band))
    filled = (band >= 0.4 * np.average(band, weights=band)) & ((frequencies >= 0) | np.iscomplexobj(sent))
    rising = np.flatnonzero(filled)[np.argsort(frequencies[filled])]
    return frequencies[rising], decibels(after[rising] / before[rising] + 1e-30)


def _passband(gains_db: Array) -> tuple[int, int]:
    """The first and last index of the run around the strongest gain that is within 3 dB of it."""
    strongest, weak = gains_db.argmax(), np.flatnonzero(gains_db < gains_db.max() - 3)
    return weak[weak < strongest].max(initial=-1) + 1, weak[weak > strongest].min(initial=len(gains_db)) - 1


def _db(ratio: float) -> float:
    return float(decibels(ratio))
