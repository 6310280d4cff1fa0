"""Undoing I/Q imbalance: `y = C (direct s + leak mirrored(s)) + noise`, fitted to each frame's pilots.

The two ends' images add at an angle that follows the carrier's phase, so no fit outlasts a tune. Once a frame's own
fit is undone, what is left no longer depends on that phase.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hwloop.arrays import TINY, Array, one_blas_thread, power, rms
from hwloop.phy import detectors
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.layout import Layout, frame_layout
from hwloop.phy.llrs import exact_llrs
from hwloop.phy.modem import Modem
from hwloop.phy.sync.gains import GainFit
from hwloop.phy.waveform import Waveform

_LEAST_NOISE = 1e-7
"""Against the signal: a noiseless link is taken to have this much."""
_LEAK_ROUNDS = 2


def mirrored(values: Array) -> Array:
    """The conjugate of each carrier's mirror. A single carrier is its own."""
    return values[..., ::-1].conj()


@dataclass(frozen=True)
class Equaliser:
    """`own * y + other * mirrored(y)` is the sent point plus an error. All fields are `(frames, carriers)`."""

    own: Array
    other: Array
    variance: Array
    pseudo_variance: Array
    """The mean product, with no conjugate, of a carrier's error and its mirror's."""

    def apply(self, received: Array) -> Array:
        """Unbiased estimates, for outputs `(frames, symbols, carriers)`."""
        estimates: Array = self.own[:, None] * received + self.other[:, None] * mirrored(received)
        return estimates

    def llrs(self, estimates: Array, points: Array) -> Array:
        """Exact LLRs `(frames, symbols, carriers, bits)` for what `apply` gave."""
        if self.own.shape[-1] > 1:
            return exact_llrs(estimates, self.variance[:, None], points)
        # Neighbours with the same noise go through together, and so do those whose noise is circular.
        pseudo = self.pseudo_variance[:, 0]
        changes = (np.diff(pseudo) != 0) | (np.diff(self.variance[:, 0]) != 0) & (pseudo[1:] != 0)
        edges = np.flatnonzero(np.r_[True, changes, True]).tolist()
        return np.concatenate(
            [
                _llrs_in_improper_noise(estimates[first:stop], self.variance[first, 0], pseudo[first], points)
                if pseudo[first]
                else exact_llrs(estimates[first:stop], self.variance[first:stop, None], points)
                for first, stop in pairwise(edges)
            ]
        )

    def with_mirror_noise(self) -> "Equaliser":
        """For OFDM, where undoing the image leaves a carrier's noise correlated with its mirror's.

        The mirror's estimate predicts a little of that noise, and what is left counts as circular.
        """
        if self.own.shape[-1] == 1:
            return self
        weight = self.pseudo_variance / (1 + self.variance[:, ::-1])
        own, other = self.own - weight * mirrored(self.other), self.other - weight * mirrored(self.own)
        variance = self.variance - (weight * self.pseudo_variance.conj()).real
        return Equaliser(own, other, variance, np.zeros_like(weight))


def _llrs_in_improper_noise(symbols: Array, variance: float, pseudo_variance: complex, points: Array) -> Array:
    """Undoing the transmitter's imbalance stretches the noise. `z - ratio conj(z)` makes it circular again."""
    circular = max(variance**2 - abs(pseudo_variance) ** 2, 1e-6 * variance**2) ** 0.5
    ratio = np.complex64(pseudo_variance / (variance + circular))
    left = circular * (1 - abs(ratio) ** 2)
    return exact_llrs(symbols - ratio * symbols.conj(), float(left), points - ratio * points.conj())


@dataclass(frozen=True)
class Imbalance:
    """The model's terms for each frame. The gains are `(frames, carriers)`, and the noise's moments `(frames, 1)`."""

    direct: Array
    leak: Array
    noise: Array
    pseudo_noise: Array
    """The mean product, with no conjugate, of a carrier's noise and its mirror's."""

    @classmethod
    def fitted(cls, modem: Modem, received: Array, sent: Array, *, image: bool = True) -> "Imbalance":
        """Least squares on known rows `(frames, rows, carriers)`. Without `image`, that counts as noise."""
        level = rms(received, axis=(1, 2))[:, None]
        received = received / level[..., None]
        rough = (received * sent.conj()).mean(axis=1) / power(sent).mean(axis=(1, 2))[:, None]
        regressors, gains = (sent, mirrored(sent)), [rough, np.zeros_like(rough)]
        residual, values = received - modem.correlate(rough[:, None] * sent), received[0].size
        parameters = np.zeros((2, len(received)))
        parameters[0] = modem.carriers

        def per_free_value(products: Array) -> Array:
            freedom = np.maximum(values - parameters.sum(axis=0) / modem.alpha, values / 8)
            return np.asarray(products.sum(axis=(1, 2)) / freedom)

        # The two regressors are nearly orthogonal, so each turn takes the other's error down by 15 dB or more.
        direct, leak = 0, 1
        for term in (direct, leak, direct, leak) if image else (direct,):
            noise = per_free_value(power(residual)) + _LEAST_NOISE
            target = residual + modem.correlate(gains[term][:, None] * regressors[term])
            gains[term], parameters[term] = GainFit(modem, target, regressors[term], noise).best(rough)
            residual = target - modem.correlate(gains[term][:, None] * regressors[term])
        noise = per_free_value(power(residual))[:, None] + _LEAST_NOISE
        pseudo_noise = per_free_value(residual * residual[..., ::-1])[:, None] if image else np.zeros_like(noise)
        scale = level.astype(np.float64)
        return cls(gains[direct] * scale, gains[leak] * scale, noise * scale**2, pseudo_noise * scale**2)

    def equaliser(self) -> Equaliser:
        """For orthogonal carriers: the inverse of each carrier's and its mirror's two equations."""
        determinant = self.direct * mirrored(self.direct) - self.leak * mirrored(self.leak)
        level = (power(self.direct) + power(self.leak)).mean(axis=1, keepdims=True) + self.noise
        inverse = determinant.conj() / (power(determinant) + (_LEAST_NOISE * level) ** 2)
        own, other = mirrored(self.direct) * inverse, -self.leak * inverse
        variance = (power(own) + power(other)) * self.noise + 2 * (own * other.conj() * self.pseudo_noise).real
        pseudo_variance = (
            (own * other[:, ::-1] + other * own[:, ::-1]) * self.noise
            + own * own[:, ::-1] * self.pseudo_noise
            + other * other[:, ::-1] * self.pseudo_noise.conj()
        )
        return Equaliser(
            own.astype(np.complex64),
            other.astype(np.complex64),
            np.maximum(variance, _LEAST_NOISE).astype(np.float32),
            pseudo_variance.astype(np.complex64),
        )

    def less_mirror(self, received: Array) -> tuple[Array, "Imbalance"]:
        """For SEFDM, where only one weight for all carriers passes through `C`: the outputs less the multiple of their
        mirror that leaves the least leak, and the model of those. That is all of the leak on a flat channel."""
        image = mirrored(self.direct)
        weight = (np.vecdot(image, self.leak) / (np.vecdot(image, image) + TINY))[:, None]
        left = Imbalance(
            self.direct - weight * mirrored(self.leak),
            self.leak - weight * image,
            (1 + power(weight)) * self.noise - 2 * (weight.conj() * self.pseudo_noise).real,
            self.pseudo_noise - 2 * weight * self.noise + weight**2 * self.pseudo_noise.conj(),
        )
        return received - weight[:, None].astype(np.complex64) * mirrored(received), left


def fit_frames(waveform: Waveform, received: Array, sent: Array, bare: bool = False) -> Equaliser:
    """For orthogonal carriers and a batch's `fresh_pilots`. A real signal has no image, and `bare` fits none."""
    with one_blas_thread():
        modem, image = frame_layout(waveform).modem, not (bare or waveform.is_real)
        return Imbalance.fitted(modem, received, sent, image=image).equaliser().with_mirror_noise()


def detect(layout: Layout, received: Array, pilot_outputs: Array, pilots: Array) -> Detection:
    """Undo the image in `received` `(frames, symbols, carriers)`, then decide as the best classical receiver does."""
    modem, points = layout.modem, layout.constellation
    if modem.alpha == 1:
        equaliser = fit_frames(layout.waveform, pilot_outputs, pilots)
        estimates = equaliser.apply(received)
        return Detection(estimates, nearest_labels(estimates, points), equaliser.llrs(estimates, points))

    received, link = Imbalance.fitted(modem, pilot_outputs, pilots).less_mirror(received)
    channel, leak = (gains.astype(np.complex64) for gains in (link.direct, link.leak))
    cleaned, noise = received, link.noise[:, 0]
    # What multipath leaves of the transmitter's image is rebuilt from decisions, and cancelled.
    for doubt in np.linspace(1, 0, _LEAK_ROUNDS, endpoint=False):
        labels = detectors.decide(layout, cleaned, channel, noise + doubt * power(leak).mean(axis=1))
        cleaned = received - modem.correlate(leak[:, None] * mirrored(points.take(labels)))
    return detectors.detect(detectors.best_receiver(layout), layout, cleaned, channel, noise)
