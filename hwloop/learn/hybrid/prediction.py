"""What some frames should look like, given decisions, `hybrid`'s network and a few numbers for each frame."""

import numpy as np
from torch import nn

from hwloop.arrays import TINY, Array, power, rms
from hwloop.capture.batches import FrameBatch
from hwloop.errors import InputError
from hwloop.learn.hybrid.distortion import RowModel, Rows
from hwloop.learn.hybrid.pulses import PulseModel, Pulses
from hwloop.phy.layout import Layout
from hwloop.phy.modem import SingleCarrier
from hwloop.phy.sync.gains import GainFit
from hwloop.phy.variation import Variation
from hwloop.phy.widely_linear import mirrored

_EXPECTED = np.array([0, 0, 0, 1, 0], np.complex64)
"""The weights of: gain, its drift, the delay's drift, the network's output, and the receiver's I/Q image."""
_STEADY = [0, 3, 4]
"""Those of them that are not drifts."""
_DOUBT = 0.1
"""How far a weight is expected to stray, which matters only in very short frames."""
_OUTLIER = 3
"""Times its frame's median error, beyond which a row counts for less."""


def link_model(layout: Layout) -> nn.Module:
    if not layout.has_shipped_modem:
        raise InputError(
            f"waveform.kind = {layout.waveform.kind!r} has a modem of its own, which the hybrid receiver cannot "
            "model. Train a module of your own with `train_receiver`."
        )
    return PulseModel(layout.modem) if isinstance(layout.modem, SingleCarrier) else RowModel(layout.modem)


def link_inputs(layout: Layout, trained_rms: float, channel: Array, known: Array) -> Rows | Pulses:
    """What feeds `link_model`, for frames with those channels and known values."""
    level = layout.waveform.rms / trained_rms
    return (Pulses if isinstance(layout.modem, SingleCarrier) else Rows.of)(layout, level, channel, known)


def known_values(batch: FrameBatch) -> Array:
    assert batch.tx_pilots is not None
    return batch.tx_pilots


class Explanation:
    """Payload arrays are `(rows, carriers)`, with rows numbered through all the frames, at unit channel power.
    They are as they arrived: a channel's change within the frame is put back, so that their noise is even.

    Sync measured the channel and its drift through the distortion, so they are fitted again. The weight of the
    network's output follows the drive, and that of the receiver's image follows the carrier's phase.
    """

    def __init__(self, model: nn.Module, trained_rms: float, batch: FrameBatch, labels: Array) -> None:
        self.layout, self.shape, self._model = batch.layout, batch.rx_symbols.shape, model
        self._modem, self._points = batch.layout.modem, batch.layout.constellation
        frames, symbols, carriers = self.shape
        scale = rms(batch.channel)
        self.variation = Variation(batch.payload_variation.channel_change)
        self._received = self.variation.restored(batch.rx_symbols / scale[:, None, None]).reshape(-1, carriers)
        self.channel, self.noise = batch.channel / scale[:, None], batch.noise_variance / scale**2
        self._rows = link_inputs(batch.layout, trained_rms, self.channel, known_values(batch))
        self._times, self._tilt = (np.linspace(-1, 1, count, dtype=np.float32) for count in (symbols, carriers))
        self._weights = np.tile(_EXPECTED, (frames, 1))
        self.labels = labels.reshape(-1, carriers).copy()
        self._all = np.arange(len(self.labels))
        self._distortion = self._rows.distortion(model, self._all, self._points.take(self.labels))
        self.known_error = self.noise
        """The variance that the model leaves on each frame's known rows."""
        if batch.rx_pilots is not None:
            self._fit_known_rows(batch.rx_pilots / scale[:, None, None], batch.variation.rows(slice(symbols, None)))

    def _fit_known_rows(self, received: Array, variation: Variation) -> None:
        """First weights, which owe nothing to decisions. Wrong ones absorb distortion, and would hide it."""
        distortion = variation.restored(self._rows.known_distortion(self._model, self._points.take(self.labels)))
        linear = self._modem.correlate(variation.restored(self._rows.known * self.channel[:, None]))
        terms = np.stack([linear, distortion, mirrored(linear + distortion)], axis=1)
        left = variation.restored(received) - linear - distortion
        if variation.noise_by_symbol is not None:
            emphasis = _row_emphasis(left)
            terms, left = terms * emphasis[:, None], left * emphasis
        changes = self._least_squares(terms, left)
        self._weights[:, _STEADY] += changes
        self.known_error = power(left - (changes[..., None, None] * terms).sum(axis=1)).mean(axis=(1, 2))

    def _least_squares(self, terms: Array, wanted: Array) -> Array:
        basis = terms.reshape(*terms.shape[:2], -1)
        adjoint, ridge = basis.conj(), (self.noise / _DOUBT**2 + 1e-3)[:, None, None] * np.eye(terms.shape[1])
        weights = np.linalg.solve(adjoint @ basis.swapaxes(1, 2) + ridge, adjoint @ wanted.reshape(len(basis), -1, 1))
        return weights[..., 0].astype(np.complex64)

    def affected(self, differing: Array) -> Array:
        """The rows whose distortion would change with the `differing` labels."""
        return self._rows.affected(np.flatnonzero(differing.any(axis=1)))

    def revise(self, labels: Array) -> float:
        """Take new decisions for all rows. Returns the share of them that changed."""
        differing = labels != self.labels
        changed = self.affected(differing)
        self.labels[changed] = labels[changed]
        self._distortion[changed] = self._rows.distortion(self._model, changed, self._points.take(labels[changed]))
        return float(differing.mean())

    def gains(self, rows: Array) -> Array:
        """The channel on each of those rows."""
        return self._changed(self.channel[rows // self.shape[1]], rows)

    def _changed(self, values: Array, rows: Array) -> Array:
        change = self.variation.channel_change
        return values if change is None else values * change[np.divmod(rows, self.shape[1])]

    def linear(self, rows: Array, labels: Array) -> Array:
        """`C diag(channel) s`."""
        return self._modem.correlate(self._points.take(labels) * self.gains(rows))

    def steadied(self, payload: Array) -> Array:
        """All the rows as `rx_symbols` holds them, for a receiver that is also given `variation`."""
        return self.variation.steadied(payload.reshape(self.shape))

    def unexplained_share(self, labels: Array, residual: Array) -> Array:
        """The part of each row's error from the linear model that is still in its `residual`."""
        error = self._received - self.linear(self._all, labels)
        return np.asarray(np.minimum(power(residual).sum(axis=1) / (power(error).sum(axis=1) + TINY), 1))

    def residual(self) -> Array:
        """What nothing explains, in every row."""
        return self._unexplained(self._all, self._points.take(self.labels), self._distortion)

    def residual_if(self, rows: Array, labels: Array) -> Array:
        """The same in some rows, had other labels been sent."""
        sent = self._points.take(labels)
        return self._unexplained(rows, sent, self._rows.distortion(self._model, rows, sent))

    def _unexplained(self, rows: Array, sent: Array, distortion: Array) -> Array:
        frames, symbols = np.divmod(rows, self.shape[1])
        gain, drift, slip, strength, image = self._weights[frames].T[..., None]
        distortion = self._changed(distortion, rows)
        gains = self.gains(rows) * (1 + gain + self._times[symbols, None] * (drift + slip * self._tilt))
        linear = self._modem.correlate(sent * gains)
        return np.asarray(self._received[rows] - linear - strength * distortion - image * mirrored(linear + distortion))

    def refit(self, tolerable: float = np.inf) -> None:
        """Least squares for the weights and then the channel, in the frames whose error variance is `tolerable`."""
        residual = self.residual().reshape(self.shape)
        emphasis = _row_emphasis(residual)
        trusted = np.minimum(self.known_error, power(emphasis * residual).mean(axis=(1, 2))) < tolerable
        factors, times = self.variation.restored(emphasis), self._times[:, None]
        sent = factors * self._points.take(self.labels).reshape(self.shape)
        distortion = factors * self._distortion.reshape(self.shape)
        linear, tilted = (self._modem.correlate(sent * (self.channel * tilt)[:, None]) for tilt in (1, self._tilt))
        terms = np.stack([linear, linear * times, tilted * times, distortion, mirrored(linear + distortion)], axis=1)
        self._weights += trusted[:, None] * self._least_squares(terms, emphasis * residual)
        if self.shape[1] >= len(self.layout.known_rows):
            left = emphasis * self.residual().reshape(self.shape)
            noise = power(left).mean(axis=(1, 2)) + 1e-9
            gains, _ = GainFit(self._modem, left + linear, sent, noise).best(self.channel)
            self.channel = np.where(trusted[:, None], gains, self.channel)

    def linear_error(self) -> float:
        """The energy that the linear model alone leaves, with its channel fitted to the decisions."""
        sent = self.variation.restored(self._points.take(self.labels).reshape(self.shape))
        received = self._received.reshape(self.shape)
        gains, _ = GainFit(self._modem, received, sent, self.noise).best(self.channel)
        return float(power(received - self._modem.correlate(sent * gains[:, None])).sum())


def _row_emphasis(residual: Array) -> Array:
    """Factors `(frames, symbols, 1)` that keep a row of wrong decisions from deciding its whole frame's fit."""
    error = power(residual).mean(axis=2, keepdims=True)
    if residual.shape[2] == 1:  # One value says too little about its row.
        return np.ones(error.shape, np.float32)
    limit = _OUTLIER * np.median(error, axis=1, keepdims=True) + np.float32(TINY)
    return np.asarray(limit / np.maximum(error, limit))
