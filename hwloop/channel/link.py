"""A link model: the impairments of a `[channel]` table, in the order in which a signal meets them."""

from dataclasses import dataclass

import numpy as np

from hwloop.arrays import Array
from hwloop.channel import impairments as impair
from hwloop.channel.config import Channel
from hwloop.channel.impairments import Signal
from hwloop.channel.optics import Optics, Photodiode
from hwloop.phy.resample import resample
from hwloop.phy.waveform import Waveform

_SILENCE = 1e-15
"""An energy below any signal's. It gives silence the link's nominal gain."""


@dataclass(frozen=True)
class Link:
    """From the DAC's output to the ADC's input, both in units of full scale.

    A signal is complex64, or float32 for a real waveform. On torch tensors the link is differentiable.
    """

    channel: Channel
    waveform: Waveform
    bias_a: float = 0.0
    peak_a: float = 0.0
    """The LED's current above its bias at full scale."""
    tx_gain_db: float = 0.0
    any_band: bool = False
    """Whether what is sent may fill the whole band, and not just the waveform's."""

    def __call__(
        self, sent: Signal, rng: np.random.Generator, *, offsets: bool = True, connected: bool = True
    ) -> Signal:
        """Without `offsets` the two ends share their oscillators. With them, `sent` is a 1-D NumPy array.

        Unless `connected`, only the noise arrives.
        """
        clean = self.propagate(sent)
        deviation = self.noise_variance(sent, clean) ** 0.5
        # Fading comes after the noise is set, so that Eb/N0 is a mean over it.
        if self.channel.fading is not None:
            clean = self.channel.fading.apply(clean, self.waveform.sample_rate_hz, rng)
        if not connected:
            clean = 0 * clean
        elif offsets:
            clean = self._drift(clean, rng)
        return self.receive(clean, deviation, rng)

    def receive(self, clean: Signal, deviation: Signal, rng: np.random.Generator) -> Signal:
        """`clean` with noise of that standard deviation, through the receiver."""
        received = deviation * self.noise(clean, rng)
        received += clean if self.channel.twin is None else self.channel.twin.skew(clean)
        return self.detect(received)

    def propagate(self, sent: Signal) -> Signal:
        """The transmitter and the medium, without fading or noise."""
        channel, signal = self.channel, sent
        if (gains := channel.tx_gains) is not None:
            signal = impair.iq_imbalance(signal, *gains)
        if self.tx_gain_db:
            signal = signal * 10 ** (self.tx_gain_db / 20)
        if (amplifier := channel.amplifier) is not None:
            limit = 10 ** (amplifier.saturation_dbfs / 20)
            signal = impair.saturate(signal, limit, amplifier.smoothness, amplifier.am_pm_deg)
        if channel.led is not None:
            signal = self._through_light(signal)
        if channel.twin is not None:
            signal = channel.twin.respond(signal, self.peak_a)
        gain = 10 ** (channel.gain_db / 20)
        signal = impair.multipath(signal, [gain * (complex(i, q) if q else i) for i, q in channel.taps])
        return impair.rotate(signal, np.array([channel.phase_deg / 360])) if channel.phase_deg else signal

    def noise(self, clean: Signal, rng: np.random.Generator) -> Signal:
        """Shaped like `clean`, and as dense in the band as white noise of unit variance."""
        noise, twin = impair.white_noise(clean, rng), self.channel.twin
        return noise if twin is None else impair.shaped_noise(noise, twin.fitted.noise_colour, twin.fitted.noise_image)

    def noise_variance(self, sent: Signal, clean: Signal, esn0_db: float | Array | None = None) -> Signal:
        """Per sample: the link's own, or at `esn0_db` (a number, or `(..., 1)`), which acts as `channel.ebn0_db` does.

        That counts the energy that arrives in each row, so a transmitter gains nothing by power.
        """
        channel, waveform = self.channel, self.waveform
        gain = 10 ** (channel.gain_db / 10)
        if esn0_db is None and channel.ebn0_db is not None:
            esn0_db = waveform.esn0_db(channel.ebn0_db)
        if esn0_db is not None and channel.ebn0_at == "receiver":
            gain = (impair.energy(clean) + gain * _SILENCE) / (impair.energy(sent) + _SILENCE)
        if esn0_db is None and channel.budget is not None:
            esn0_db = channel.budget.esn0_db(waveform.bandwidth_hz)
        if esn0_db is not None:
            per_sample = waveform.rms**2 * waveform.oversampling / (2 if waveform.is_real else 1)
            return gain * impair.like(sent, np.asarray(per_sample * 10 ** (-esn0_db / 10), np.float32))
        if channel.twin is not None:
            return 10 ** (channel.twin.noise_dbfs / 10)
        if channel.led is None:
            return 0.0
        optics, photodiode = self._detector
        light_w = optics.ambient_w + optics.collected(photodiode.area_m2) * channel.led.light_w(self.bias_a)
        return photodiode.noise_density(light_w) * waveform.sample_rate_hz / 2

    def detect(self, signal: Signal) -> Signal:
        """The receiver's own imbalance and DC, which act on the noise too."""
        channel = self.channel
        if (gains := channel.rx_gains) is not None:
            signal = impair.iq_imbalance(signal, *gains)
        if channel.dc_dbfs is not None:
            signal = signal + 10 ** (channel.dc_dbfs / 20) * (1 if self.waveform.is_real else 0.8 + 0.6j)
        return signal if channel.twin is None else signal + channel.twin.fitted.dc

    @property
    def _detector(self) -> tuple[Optics, Photodiode]:
        return self.channel.optics or Optics(), self.channel.photodiode or Photodiode()

    def _through_light(self, signal: Signal) -> Signal:
        """Bias tee, LED, free space and photodiode. The receiver blocks DC as the tee does; 1 V is its full scale."""
        led, rate, (optics, photodiode) = self.channel.led, self.waveform.sample_rate_hz, self._detector
        assert led is not None
        scale = optics.collected(photodiode.area_m2) * photodiode.volts_per_watt

        def coupling(frequencies: Array) -> Array:
            return 1 - impair.low_pass(frequencies, led.bias_tee_hz / rate)

        def response(frequencies: Array) -> Array:
            return scale * coupling(frequencies) * impair.low_pass(frequencies, led.bandwidth_hz / rate)

        light_w = led.light_w(self.bias_a + self.peak_a * impair.filtered(signal, coupling))
        return impair.filtered(light_w - led.light_w(self.bias_a), response)

    def _drift(self, signal: Array, rng: np.random.Generator) -> Array:
        """The two ends' clocks and carriers. A positive `clock_ppm` is a transmitter that runs fast."""
        channel, waveform = self.channel, self.waveform
        if channel.clock_ppm or channel.delay_samples:
            occupied = 0.95 if self.any_band else min(1.2 * waveform.least_rate_hz / waveform.sample_rate_hz, 0.9)
            step = 1 + 1e-6 * channel.clock_ppm
            signal = resample(signal.astype(np.complex64), -channel.delay_samples, step, len(signal), occupied)
            signal = signal.real if waveform.is_real else signal
        if channel.cfo_hz or channel.linewidth_hz:
            cycles = rng.random() + channel.cfo_hz / waveform.sample_rate_hz * np.arange(len(signal))
            if channel.linewidth_hz:
                cycles += impair.phase_walk(signal.shape, channel.linewidth_hz / waveform.sample_rate_hz, rng)
            signal = impair.rotate(signal, cycles)
        return signal if channel.twin is None else channel.twin.jitter(signal, rng)
