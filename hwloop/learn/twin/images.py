"""How far a fitted model's I and Q differ: the image that this makes, and the skew between them."""

from dataclasses import replace

import numpy as np

from hwloop.arrays import Array, decibels, phasor, power
from hwloop.channel.twin import skewed
from hwloop.learn.twin.compression import SMALL
from hwloop.learn.twin.model import Model

_PROBE_SAMPLES = 2048
_SKEWS = np.linspace(-16, 16, 513)
"""In samples."""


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
    of_i, of_q = model.arriving(pulse), model.arriving(1j * pulse)
    in_transmitter = _lag(of_i, of_q / 1j, density)
    # The receiver's I and Q are the real and imaginary parts of what it makes of a tone.
    of_i, of_q = _in_receiver(model, of_i), _in_receiver(model, of_q)
    in_receiver = _lag(of_i.real - 1j * of_q.real, 1j * of_i.imag + of_q.imag, density)
    if len(model.rx_mirror):
        of_i, of_q = _in_receiver(model, pulse), _in_receiver(model, 1j * pulse)
        in_receiver = _lag(of_i.real - 1j * of_q.real, 1j * of_i.imag + of_q.imag, density)
    return in_receiver if abs(in_receiver) > 1.02 * abs(in_transmitter) else in_transmitter


def _lag(early: Array, late: Array, density: Array) -> float:
    """The delay between two pulse responses, at which they match best in the band."""
    step = _PROBE_SAMPLES // len(density)
    cross = density * (np.fft.fft(late) * np.fft.fft(early).conj())[::step]
    frequencies = np.fft.fftfreq(len(density))

    def best(delays: Array) -> float:
        return float(delays[power(phasor(delays[:, None] * frequencies) @ cross).argmax()])

    return best(best(_SKEWS) + _SKEWS / 256)
