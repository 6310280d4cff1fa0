"""`hybrid`: a small network learns what the linear model lacks, and the best classical receiver does the rest."""

import logging
from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from hwloop.arrays import TINY, Array, decibels, power, rms
from hwloop.capture.batches import FrameBatch
from hwloop.capture.splits import FrameSet
from hwloop.learn.fitting import Batch, Schedule
from hwloop.learn.hybrid.cancelling import cancel, classical
from hwloop.learn.hybrid.prediction import Explanation, known_values, link_inputs, link_model
from hwloop.learn.hybrid.pulses import Pulses
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import frame_layout
from hwloop.phy.widely_linear import mirrored

log = logging.getLogger("hwloop")

SCHEDULE = Schedule(rate=5e-3, drop=0.3, patience=2, stall=6, epochs=30, margin=0.01)
_STEPS, _STEP_SAMPLES = 100, 5120
"""An epoch is this many steps of about this many samples, drawn at random, however much data there is."""
_TRAINING_VALUES, _VALIDATION_VALUES = 2**21, 2**16
"""The network has a few thousand weights, and more data than this teaches it nothing."""
_WORTH_DB = 0.1
_MOST_DISTORTION = 0.05
"""Against the signal. A row that stands out with more noise than this is taken to have met interference."""


class _Examples:
    """Frames of one layout, in memory, at unit channel power and without the receiver's I/Q image.

    That image turns with the carrier's phase, so no network can learn it. It is fitted to each frame instead.
    """

    def __init__(self, frames: FrameSet, trained_rms: float) -> None:
        self._layout = layout = frame_layout(frames.waveform)
        columns = zip(*(self._prepared(batch, labels) for batch, labels in frames.batches()), strict=True)
        self._channel, known, self._received, self._labels, self._weights, errors = map(np.concatenate, columns)
        self._errors_so_far = np.cumsum(errors + TINY, dtype=np.float64)
        self._rows = link_inputs(layout, trained_rms, self._channel, known)
        self._step = max(1, _STEP_SAMPLES // layout.modem.row_samples)

    def _prepared(self, batch: FrameBatch, labels: Array) -> tuple[Array, ...]:
        """Each frame's channel and known values, then each row's outputs, labels, weight and linear model's error."""
        layout, carriers = self._layout, self._layout.modem.carriers
        scale = rms(batch.channel)[:, None]
        channel, received = batch.channel / scale, batch.rx_symbols / scale[:, None]
        linear = layout.modem.correlate(layout.constellation.take(labels) * channel[:, None])
        weights = _row_weights(batch)
        image, left = ((weights * values).reshape(len(labels), -1) for values in (mirrored(linear), received - linear))
        weight = np.vecdot(image, left) / (np.vecdot(image, image) + TINY)
        received = received - weight[:, None, None] * mirrored(received)
        errors = power(weights * (received - linear)).sum(axis=2).ravel()
        rows = received.reshape(-1, carriers), labels.reshape(-1, carriers), weights.reshape(-1, 1), errors
        return channel, known_values(batch), *rows

    def __len__(self) -> int:
        return len(self._labels)

    def drawn(self, rng: np.random.Generator) -> Batch:
        if isinstance(self._rows, Pulses):
            symbols = self._layout.waveform.symbols
            first = rng.integers(len(self._channel)) * symbols + rng.integers(max(symbols - self._step, 0) + 1)
            return self._batch(first + np.arange(min(self._step, symbols)))
        # Rows are drawn in proportion to their error, since rare clipped peaks are what derails detection.
        return self._batch(np.searchsorted(self._errors_so_far, self._errors_so_far[-1] * rng.random(self._step)))

    def in_order(self) -> Iterable[Batch]:
        for frame in np.arange(len(self)).reshape(len(self._channel), -1):
            yield from map(self._batch, np.array_split(frame, -(-len(frame) // self._step)))

    def _batch(self, rows: Array) -> Batch:
        """For a single carrier, `rows` must be a stretch of one frame. The loss takes it as one symbol."""
        layout, symbols = self._layout, self._layout.waveform.symbols
        sent, received, frames = layout.constellation.take(self._labels[rows]), self._received[rows], rows // symbols
        linear = layout.modem.correlate(sent * self._channel[frames])
        weights = self._weights[rows]
        if isinstance(self._rows, Pulses):
            payload = layout.constellation.take(self._labels[frames[0] * symbols :][:symbols])
            inputs = self._rows.inputs(frames[0], payload, layout.payload_rows[rows % symbols])
            weight = weights.min()
            targets = (torch.from_numpy(weight * values.T) for values in (linear, received))
            return inputs[0], inputs[1] * float(weight), inputs[2], *targets
        drive, down, response = self._rows.inputs(rows, sent, layout.payload_rows)
        targets = (torch.from_numpy(weights * values) for values in (linear, received))
        return drive, down, response * torch.from_numpy(weights), *targets


def _row_weights(batch: FrameBatch) -> Array:
    """Amplitudes `(frames, symbols, 1)` that keep fades and strong interference from drowning what is to be learned."""
    variation, weights = batch.payload_variation, np.ones((*batch.rx_symbols.shape[:2], 1), np.float32)
    if variation.channel_change is not None:
        weights /= np.maximum((1 / power(variation.channel_change)).mean(axis=2, keepdims=True), 1)
    if variation.noise_by_symbol is not None:
        noise = variation.noise(batch.noise_variance / rms(batch.channel) ** 2).mean(axis=2, keepdims=True)
        most = np.maximum(noise.min(axis=1, keepdims=True), _MOST_DISTORTION)
        weights *= np.minimum(most / noise, 1) ** 2
    return np.asarray(np.sqrt(weights))


class HybridLesson:
    """The loss compares the predicted matched-filter outputs with those received."""

    def __init__(self, train: FrameSet, validation: FrameSet) -> None:
        waveform = train.waveform
        layout, self._rms = frame_layout(waveform), waveform.rms
        self.network, self.schedule = link_model(layout), SCHEDULE
        self._held = validation.thinned(_VALIDATION_VALUES // waveform.carriers)
        self._train = self._by_layout(train.thinned(_TRAINING_VALUES // waveform.carriers))
        self._validation = self._by_layout(self._held)
        self.symbols = sum(map(len, self._train))

    def _by_layout(self, frames: FrameSet) -> list[_Examples]:
        sources = [source for source in frames.sources if len(source.rows)]
        return [
            _Examples(FrameSet(tuple(source for source in sources if source.waveform == waveform)), self._rms)
            for waveform in dict.fromkeys(source.waveform for source in sources)
        ]

    def training(self, rng: np.random.Generator) -> Iterable[Batch]:
        shares = np.array([len(examples) for examples in self._train]) / self.symbols
        for index in rng.choice(len(shares), _STEPS, p=shares):
            yield self._train[index].drawn(rng)

    def validation(self) -> Iterable[Batch]:
        for examples in self._validation:
            yield from examples.in_order()

    def finish(self) -> dict[str, Array]:
        """`explained_db` is how far the model lowers the validation frames' error below the best linear fit."""
        linear = modelled = 0.0
        for batch, labels in self._held.batches():
            link = Explanation(self.network, self._rms, batch, labels)
            linear += link.linear_error()
            link.refit()
            modelled += float(power(link.residual()).sum())
        explained_db = float(decibels((linear + TINY) / (modelled + TINY)))
        if explained_db < _WORTH_DB:
            log.info(
                "The link shows no distortion to learn, so this model decides as the best classical receiver does."
            )
        else:
            log.info(f"The model lowers the link's error by {explained_db:.1f} dB on the validation frames.")
        return {"explained_db": np.array(explained_db)}


class HybridReceiver:
    def __init__(self, model: nn.Module, trained_rms: float, arrays: dict[str, Array]) -> None:
        self._model, self._rms, self._useful = model.eval(), trained_rms, arrays["explained_db"] >= _WORTH_DB

    def __call__(self, batch: FrameBatch) -> Detection:
        if self._useful:
            return cancel(self._model, self._rms, batch)
        return classical(batch.layout, batch.rx_symbols, batch.channel, batch.noise_variance, batch.variation)
