"""Bringing each frame's common gain, phase and delay to those of one channel, without equalising it."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, phasor, rms
from hwloop.capture.splits import FrameSet
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync.gains import strongest_delay
from hwloop.phy.waveform import Waveform

_FRAMES_AVERAGED = 256
_BATCH_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class Alignment:
    waveform: Waveform
    channel: Array
    """Complex64 `(carriers,)`, of unit mean power."""

    @classmethod
    def of(cls, frames: FrameSet) -> "Alignment":
        """To the mean shape of the frames' channels, at the first frame's phase."""
        waveform, sample = frames.waveform, frames.thinned(_FRAMES_AVERAGED * frames.waveform.symbols)
        channels = np.concatenate([batch.channel for batch, _ in sample.batches()])
        first, modem = channels[:1], frame_layout(waveform).modem
        if waveform.alpha == 1:
            # The delay is only where sync put its window. In SEFDM it also shapes the interference, so there it stays.
            first = first * phasor(modem.frequencies * strongest_delay(modem, first))
        mean = (channels * cls(waveform, _unit_power(first[0])).factors(channels)).mean(axis=0)
        return cls(waveform, _unit_power(mean))

    def factors(self, channels: Array) -> Array:
        """What to multiply each frame's symbols by, `(frames, carriers)`, given its estimated channel."""
        return alignment_factors(self.waveform, *self._corrections(channels))

    def measure(self, frames: FrameSet) -> tuple[Array, Array]:
        """Every frame's arguments for `alignment_factors`."""
        found = [(np.empty(0, np.complex64), np.empty(0))]
        step = max(1, _BATCH_VALUES // self.waveform.carriers)
        for source, point in frames.opened():
            column = point.channel
            for first in np.unique(source.rows // step) * step:
                rows = source.rows[(first <= source.rows) & (source.rows < first + step)]
                found.append(self._corrections(column[first : first + step][rows - first]))
        return np.concatenate([gains for gains, _ in found]), np.concatenate([delays for _, delays in found])

    def _corrections(self, channels: Array) -> tuple[Array, Array]:
        modem, against = frame_layout(self.waveform).modem, channels * self.channel.conj()
        delays = strongest_delay(modem, against)
        turn = np.angle((against * phasor(modem.frequencies * delays[:, None])).sum(axis=1))
        return phasor(turn / (-2 * np.pi)) / rms(channels), delays


def alignment_factors(waveform: Waveform, gains: Array, delays: Array) -> Array:
    return np.asarray(gains[:, None] * phasor(frame_layout(waveform).modem.frequencies * delays[:, None]))


def _unit_power(channel: Array) -> Array:
    return np.asarray(channel / rms(channel), np.complex64)
