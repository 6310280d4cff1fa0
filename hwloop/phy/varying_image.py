"""The widely linear receiver on frames whose channel or noise varies.

Under a moving channel the two ends' images part: the transmitter's fades with the signal, and the receiver's with the
signal's mirror. Each is then fitted as one number for each frame, on top of the channel that sync tracked.
"""

from dataclasses import replace

import numpy as np

from hwloop.arrays import TINY, Array, one_blas_thread, power
from hwloop.phy import detectors, widely_linear
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.layout import Layout, frame_layout
from hwloop.phy.sync.noise import band_shape
from hwloop.phy.variation import Measured
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import Equaliser, Imbalance, fit_frames, mirrored

_IMAGE_DOUBT = 0.1
"""How large an image is expected to be. It settles the fit in frames where the two ends' images look alike."""
_ROUNDS = 2


def detect(layout: Layout, received: Array, pilot_outputs: Array, pilots: Array, measured: Measured) -> Detection:
    """As `widely_linear.detect`, which it is if nothing varies."""
    if not measured.variation.by_row and (layout.modem.alpha < 1 or not measured.variation.arrays):
        return widely_linear.detect(layout, received, pilot_outputs, pilots)
    if layout.modem.alpha < 1:
        cleaned, noise = _without_images(layout, received, pilot_outputs, pilots, measured)
        name = detectors.best_receiver(layout)
        return detectors.detect(name, layout, cleaned, measured.channel, noise, measured.variation)
    equaliser, rows = fit_rows(layout.waveform, received, pilot_outputs, pilots, measured)
    estimates, points = equaliser.apply(rows), layout.constellation
    llrs = equaliser.llrs(estimates, points).reshape(*received.shape, -1)
    estimates = estimates.reshape(received.shape)
    return Detection(estimates, nearest_labels(estimates, points), llrs)


def fit_rows(
    waveform: Waveform,
    received: Array,
    pilot_outputs: Array,
    pilots: Array,
    measured: Measured | None,
    bare: bool = False,
) -> tuple[Equaliser, Array]:
    """As `fit_frames`, with the outputs to apply it to. If anything varies, each symbol is a frame in both."""
    if measured is None or not measured.variation.arrays:
        return fit_frames(waveform, pilot_outputs, pilots, bare), received
    layout, image = frame_layout(waveform), not (bare or waveform.is_real)
    with one_blas_thread():
        own, other, variance = _under_varying_noise(layout, received.shape[1], pilot_outputs, pilots, measured, image)
        if (change := measured.variation.channel_change) is not None:
            cleaned, noise = received, measured.noise_variance
            if image:
                cleaned, noise = _without_images(layout, received, pilot_outputs, pilots, measured)
            moves, inverse = (change != 1).any(axis=(1, 2), keepdims=True), 1 / measured.channel[:, None]
            noise = measured.variation.rows(slice(received.shape[1])).steadied_noise(noise)
            received = np.where(moves, cleaned, received)
            own, other = np.where(moves, inverse, own), other * ~moves
            variance = np.where(moves, noise * power(inverse), variance)
    own, other, variance = (
        np.broadcast_to(values, received.shape).reshape(-1, waveform.carriers) for values in (own, other, variance)
    )
    equaliser = Equaliser(own.copy(), other.copy(), variance.astype(np.float32), np.zeros(own.shape, np.complex64))
    return equaliser, received.reshape(-1, 1, waveform.carriers)


def _under_varying_noise(
    layout: Layout, symbols: int, pilot_outputs: Array, pilots: Array, measured: Measured, image: bool
) -> tuple[Array, Array, Array]:
    """The steady fit's `own`, `other` and `variance`, which broadcast to `(frames, symbols, carriers)`.

    Sync took the image for noise, so only what it found beyond a frame's quietest symbols is kept.
    """
    variation = measured.variation
    quiet = replace(variation, noise_by_symbol=None).noise(measured.noise_variance)
    weights: Array = np.ones((1, 1, 1), np.float32)
    if variation.noise_by_symbol is not None:
        weights = variation.noise_by_symbol[:, -pilots.shape[1] :, None] ** -0.5
    pilot_outputs, pilots = pilot_outputs * weights, pilots * weights
    link = Imbalance.fitted(layout.modem, pilot_outputs, pilots, image=image)
    equaliser = link.equaliser().with_mirror_noise()
    residual = pilot_outputs - link.direct[:, None] * pilots - link.leak[:, None] * mirrored(pilots)
    colour = band_shape((power(residual) / link.noise[..., None]).reshape(-1, pilots.shape[2]))
    own, other = equaliser.own[:, None], equaliser.other[:, None]
    excess = variation.rows(slice(symbols)).noise(measured.noise_variance) - quiet
    variance = equaliser.variance[:, None] * (1 if colour is None else colour)
    return own, other, variance + power(own) * excess + power(other) * excess[..., ::-1]


def _without_images(
    layout: Layout, received: Array, pilot_outputs: Array, pilots: Array, measured: Measured
) -> tuple[Array, Array]:
    """`received` less both ends' images, and each frame's `noise_variance` without them."""
    modem, channel = layout.modem, measured.channel[:, None]
    payload = measured.variation.rows(slice(received.shape[1]))
    sent_image, received_image, share = fit_images(layout, pilot_outputs, pilots, measured)
    noise = measured.noise_variance * share
    arrived = payload.restored(received)
    arrived = arrived - received_image * mirrored(arrived)
    gains = payload.restored(channel)
    # A first guess at the mirror's point is linear. It is shrunk where the mirror has faded.
    mirror = mirrored(arrived * gains.conj() / (power(gains) + payload.noise(noise) + TINY)).astype(np.complex64)
    cleaned = payload.steadied(arrived - sent_image * gains * mirror)
    # A single carrier is its own mirror, so its own decision would only confirm itself.
    for _ in range(_ROUNDS if modem.carriers > 1 else 0):
        labels = detectors.decide(layout, cleaned, measured.channel, noise, measured.variation)
        mirror = mirrored(layout.constellation.take(labels))
        cleaned = payload.steadied(arrived - sent_image * modem.correlate(gains * mirror))
    return cleaned, noise


def fit_images(layout: Layout, pilot_outputs: Array, pilots: Array, measured: Measured) -> tuple[Array, Array, Array]:
    """The transmitter's and the receiver's image `(frames, 1, 1)`, and the part of the noise that they leave."""
    modem, known = layout.modem, measured.variation.rows(slice(-pilots.shape[1], None))
    gains = known.restored(measured.channel[:, None])
    linear = modem.correlate(gains * pilots)
    scale = known.noise(measured.noise_variance) ** -0.5
    left = ((known.restored(pilot_outputs) - linear) * scale).reshape(len(pilots), -1, 1)
    terms = np.stack([modem.correlate(gains * mirrored(pilots)) * scale, mirrored(linear) * scale], axis=-1)
    terms = terms.reshape(len(pilots), -1, 2).astype(np.complex128)
    adjoint = terms.conj().swapaxes(1, 2)
    images = np.linalg.solve(adjoint @ terms + np.eye(2) / _IMAGE_DOUBT**2, adjoint @ left)
    share = power(left - terms @ images).sum(axis=(1, 2)) / (power(left).sum(axis=(1, 2)) + TINY)
    images = images.astype(np.complex64)
    return images[:, :1], images[:, 1:], share.astype(np.float32)
