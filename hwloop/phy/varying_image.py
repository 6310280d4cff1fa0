"""The widely linear receiver on frames whose channel or noise varies.

Under a moving channel the two ends' images part: the transmitter's fades with the signal, and the receiver's with the
signal's mirror. Each is then fitted as one number for each frame, and the channel is tracked again without them.
"""

import numpy as np

from hwloop.arrays import TINY, Array, one_blas_thread, power
from hwloop.phy import detectors, widely_linear
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.layout import Layout, frame_layout
from hwloop.phy.sync.follow import Follower
from hwloop.phy.sync.groups import KnownGroups
from hwloop.phy.sync.noise import steady_variation
from hwloop.phy.variation import Measured
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import Equaliser, Imbalance, fit_frames, mirrored

_IMAGE_DOUBT = 0.1
"""How large an image is expected to be. It settles the fit in frames where the two ends' images look alike."""
_ROUNDS = 3


def detect(layout: Layout, received: Array, pilot_outputs: Array, pilots: Array, measured: Measured) -> Detection:
    """As `widely_linear.detect`, which it is if nothing varies."""
    if not measured.variation.by_row and (layout.modem.alpha < 1 or not measured.variation.arrays):
        return widely_linear.detect(layout, received, pilot_outputs, pilots)
    if layout.modem.alpha < 1:
        cleaned, measured = _without_images(layout, received, pilot_outputs, pilots, measured)
        return detectors.detect(detectors.best_receiver(layout), layout, cleaned, *measured)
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
    change = measured.variation.channel_change
    moves = np.zeros(len(received), bool) if change is None else (change != 1).any(axis=(1, 2))
    outputs = received.copy()
    variance: Array = np.empty(received.shape, np.float32)
    own, other, pseudo = np.zeros((3, *received.shape), np.complex64)
    with one_blas_thread():
        for chosen in filter(np.any, (~moves, moves)):
            inputs = layout, received[chosen], pilot_outputs[chosen], pilots[chosen]
            link = Measured(measured.channel[chosen], measured.noise_variance[chosen], measured.variation[chosen])
            if chosen is not moves:
                fitted = _under_varying_noise(*inputs, link, image)
                own[chosen], other[chosen], variance[chosen], pseudo[chosen] = fitted
                continue
            if image:
                outputs[chosen], link = _without_images(*inputs, link)
            own[chosen] = 1 / link.channel[:, None]
            noise = link.variation.rows(slice(received.shape[1])).steadied_noise(link.noise_variance)
            variance[chosen] = noise / power(link.channel)[:, None]
    equaliser = Equaliser(*(values.reshape(-1, waveform.carriers) for values in (own, other, variance, pseudo)))
    return equaliser, outputs.reshape(-1, 1, waveform.carriers)


def _under_varying_noise(
    layout: Layout, received: Array, pilot_outputs: Array, pilots: Array, measured: Measured, image: bool
) -> tuple[Array, ...]:
    """The fields of the steady fit's `Equaliser`, which broadcast to `received`.

    Sync took the image for noise, so the noise is measured again without it.
    """
    weights: Array = np.ones((1, 1, 1), np.float32)
    if measured.variation.noise_by_symbol is not None:
        weights = measured.variation.noise_by_symbol[:, -pilots.shape[1] :, None] ** -0.5
    link = Imbalance.fitted(layout.modem, pilot_outputs * weights, pilots * weights, image=image)
    equaliser = link.equaliser().with_mirror_noise()
    # At these gains the fit's own noise is 1.
    gains = (equaliser.variance**-0.5).astype(np.complex64)
    residual = _whole_preamble(layout, equaliser.apply(pilot_outputs) - pilots) * gains[:, None]
    unit = np.ones(len(gains), np.float32)
    variation = steady_variation(layout, equaliser.apply(received) * gains[:, None], residual, gains, unit)
    noise = variation.rows(slice(received.shape[1])).noise(unit)
    moments = (values[:, None] * noise for values in (equaliser.variance, equaliser.pseudo_variance))
    return equaliser.own[:, None], equaliser.other[:, None], *moments


def _without_images(
    layout: Layout, received: Array, pilot_outputs: Array, pilots: Array, measured: Measured
) -> tuple[Array, Measured]:
    """`received` less both ends' images, and the channel and the noise as they are tracked without them."""
    modem, symbols, known = layout.modem, received.shape[1], _whole_preamble(layout, pilots)
    outputs = _whole_preamble(layout, pilot_outputs)
    arrived = measured.variation.restored(np.concatenate([received, outputs], axis=1))
    sent_image = np.zeros((len(received), 1, 1), np.complex64)
    for turn in range(_ROUNDS):
        more, received_image, _ = fit_images(layout, outputs[:, -pilots.shape[1] :], pilots, measured)
        sent_image += more
        arrived -= received_image * mirrored(arrived)
        gains = measured.variation.restored(measured.channel[:, None])
        if modem.carriers == 1:  # It is its own mirror, so its own decision would only confirm itself.
            mirror = mirrored(arrived / gains)
        else:
            # Before there are decisions, the mirror is equalised, and shrunk where it has faded.
            doubt = measured.variation.noise(measured.noise_variance)
            mirror = mirrored(arrived * gains.conj() / (power(gains) + doubt + TINY)).astype(np.complex64)
            if not turn:
                received = measured.variation.steadied(arrived - sent_image * gains * mirror)[:, :symbols]
            points = layout.constellation.take(detectors.decide(layout, received, *measured))
            mirror = mirrored(np.concatenate([points, known], axis=1))
        cleaned = arrived - sent_image * modem.correlate(gains * mirror)
        received, outputs = cleaned[:, :symbols].copy(), cleaned[:, symbols:].copy()
        measured = Follower(KnownGroups(layout, outputs, known), outputs, known).steady(received)
    return received, measured


def _whole_preamble(layout: Layout, rows: Array) -> Array:
    """All the known rows, from `fresh_pilots`. The one period of the preamble stands for each of them."""
    return np.concatenate([rows[:, : layout.group_rows]] * (layout.repeats - 1) + [rows], axis=1)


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
