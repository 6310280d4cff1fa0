"""One short burst, and what it says about a link whether or not a frame comes back."""

import math
from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array, decibels, one_blas_thread, peak_rail, power
from hwloop.bench.session import Rig
from hwloop.capture.batches import FrameBatch, Recording
from hwloop.phy import metrics
from hwloop.phy.identity import MAX_FRAMES, Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.spectrum import welch
from hwloop.results import Result
from hwloop.run.burst import Burst
from hwloop.run.rows import clipped_samples, frame_powers
from hwloop.run.runner import Runner

_SAMPLES = 2**16
SYMBOLS_SHOWN = 1500
_SEGMENTS = 512


@dataclass(frozen=True)
class LinkReading(Result):
    """NaN stands for what needs a frame, or a reading that the bias source does not give."""

    level_dbfs: float
    """The rms without DC."""
    peak_dbfs: float
    clipped_fraction: float
    frames_sent: int
    frames_found: int
    snr_db: float
    evm_db: float
    cfo_hz: float
    clock_ppm: float
    bias_current_a: float
    bias_voltage_v: float
    faults: list[str]
    """Of every attempt."""


class Probe:
    """Sends a few new frames on each call of `read`."""

    def __init__(self, rig: Rig, seed: int, point: int = 0) -> None:
        self._rig = rig
        self._runner = Runner(rig)
        self._stream = Stream(seed, point)
        self._sent = 0
        self._burst: Burst | None = None

    @property
    def burst(self) -> Burst:
        """The last one."""
        assert self._burst is not None
        return self._burst

    def read(self) -> LinkReading:
        bench = self._rig.bench
        layout = frame_layout(bench.waveform)
        count = min(self._runner.frames_per_burst, math.ceil(_SAMPLES / layout.length))
        numbers = (self._sent + np.arange(count)) % MAX_FRAMES
        attempts = self._runner.send(self._stream, numbers)
        self._sent, self._burst = self._sent + count, attempts[-1]

        samples, frames = self.burst.reception.samples, self.burst.frames[self.burst.frames.ok]
        snr_db = evm_db = cfo_hz = clock_ppm = math.nan
        if len(frames.number):
            sent = layout.constellation.take(layout.labels(self._stream, frames.number))
            with one_blas_thread():
                powers = frame_powers(layout, frames, sent)
            error, reference = (metrics.equalised(each, frames.channel).sum() for each in powers)
            evm_db = float(decibels(error / reference))
            snr_db = float(decibels(power(frames.channel).mean() / frames.noise_variance.mean()))
            cfo_hz, clock_ppm = float(frames.cfo_hz.mean()), float(frames.clock_ppm.mean())
        return LinkReading(
            level_dbfs=float(decibels(samples.var())) if len(samples) else -math.inf,
            peak_dbfs=float(decibels(peak_rail(samples) ** 2)),
            clipped_fraction=clipped_samples(samples) / max(len(samples), 1),
            frames_sent=count,
            frames_found=len(frames.number),
            snr_db=snr_db,
            evm_db=evm_db,
            cfo_hz=cfo_hz,
            clock_ppm=clock_ppm,
            bias_current_a=self.burst.bias.current_a,
            bias_voltage_v=self.burst.bias.voltage_v,
            faults=[fault for attempt in attempts for fault in attempt.reception.faults],
        )

    def batch(self, *, samples: bool) -> tuple[FrameBatch, Array]:
        """The last burst's whole frames, of which there must be some, with their true labels."""
        layout = frame_layout(self._rig.bench.waveform)
        frames = self.burst.frames[self.burst.frames.ok]
        recording = Recording(self.burst.reception.samples, self._rig.rx_rate_hz) if samples else None
        return FrameBatch.of(layout, self._stream, frames, recording), layout.labels(self._stream, frames.number)

    def why_no_frame(self) -> str:
        return self._runner.why_lost()

    def symbols(self) -> Array:
        """Some of the last burst's symbols, divided by the channel. SEFDM's keep their interference."""
        frames = self.burst.frames[self.burst.frames.ok]
        with np.errstate(divide="ignore", invalid="ignore"):
            symbols: Array = (frames.symbols[:1] / frames.channel[:1, None]).ravel()[:SYMBOLS_SHOWN]
        return symbols[np.isfinite(symbols)]

    def spectrum(self, bins: int) -> tuple[Array, Array]:
        """Frequencies, and the last burst's power in each bin in dBFS, over the waveform's sample rate."""
        waveform, rate_hz, samples = self._rig.bench.waveform, self._rig.rx_rate_hz, self.burst.reception.samples
        top_hz = min(waveform.sample_rate_hz, rate_hz) / 2
        frequencies = np.linspace(0 if waveform.is_real else -top_hz, top_hz, bins, endpoint=False)
        size = max(8, round(rate_hz / (frequencies[1] - frequencies[0])))
        excerpt = np.pad(samples[: _SEGMENTS * size], (0, max(0, size - len(samples))))
        powers = welch(excerpt, size, step=size) / size
        return frequencies, decibels(powers[np.rint(frequencies / rate_hz * size).astype(int)])
