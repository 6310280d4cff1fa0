"""How far a fitted model's I and Q differ: the image that this makes, and the skew between them."""

from dataclasses import replace

import numpy as np

from hwloop.arrays import Array, decibels, phasor, power
from hwloop.channel.twin import skewed
from hwloop.learn.twin.compression import SMALL
from hwloop.learn.twin.model import Model

_PROBE_SAMPLES = 2048


def image_rejections_db(model: Model, sent: Array) -> tuple[float | None, float | None]:
    """The transmitter's and the receiver's, each over the band of `sent`, or None where there is no image."""
    tx_ratio = abs(model.tx_image) ** 2
    rx_ratio = abs(model.rx_image) ** 2
    if model.is_skewed:
        tx_ratio = _image_ratio(model.arriving(SMALL * sent), model.arriving(1j * SMALL * sent))
    if len(model.rx_mirror):
        arriving = model.arriving(sent)
        rx_ratio = _image_ratio(_in_receiver(model, arriving), _in_receiver(model, 1j * arriving))
    tx_db, rx_db = (-float(decibels(ratio)) if ratio else None for ratio in (tx_ratio, rx_ratio))
    return tx_db, rx_db


def _image_ratio(output: Array, quarter_on: Array) -> float:
    """From the outputs for a signal and for `1j` times that, which turns its image the other way."""
    return float((output + 1j * quarter_on).var() / (output - 1j * quarter_on).var())


def _in_receiver(model: Model, arriving: Array) -> Array:
    signal: Array = skewed(arriving, model.rx_mirror)
    return signal + model.rx_image * signal.conj()


def skew(model: Model, density: Array) -> float:
    """How many samples later Q comes than I in a band of that spectrum, at the end where they differ more."""
    if not (model.is_skewed or len(model.rx_mirror)):
        return 0.0
    pulse = np.zeros(_PROBE_SAMPLES, np.complex64)
    pulse[_PROBE_SAMPLES // 2] = SMALL
    model = replace(model, response=replace(model.response, leak=0))
    of_i = model.arriving(pulse)
    of_q = model.arriving(1j * pulse)
    in_transmitter = _lag(of_i, of_q / 1j, density)
    # Behind a turning carrier the receiver has a filter of its own. Otherwise the same filters may be its.
    arriving = [pulse, 1j * pulse] if len(model.rx_mirror) else [of_i, of_q]
    of_i, of_q = (_in_receiver(model, each) for each in arriving)
    in_receiver = _lag(of_i.real - 1j * of_q.real, of_q.imag + 1j * of_i.imag, density)
    return in_receiver if abs(in_receiver) > 1.02 * abs(in_transmitter) else in_transmitter


def _lag(early: Array, late: Array, density: Array) -> float:
    """The delay between two pulse responses, at which they match best in the band."""
    frequencies = np.fft.fftfreq(_PROBE_SAMPLES)
    cross = np.fft.fft(late) * np.fft.fft(early).conj()
    cross *= np.interp(frequencies, np.fft.fftfreq(len(density)), density, period=1)
    lag = frequencies[power(np.fft.ifft(cross)).argmax()] * _PROBE_SAMPLES
    for reach in (1, 0.03):
        lags = lag + np.linspace(-reach, reach, 61)
        lag = lags[power(phasor(lags[:, None] * frequencies) @ cross).argmax()]
    return round(float(lag), 3)
