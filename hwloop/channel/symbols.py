"""A link as its symbols see it under ideal sync: points in, matched-filter outputs out."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy.fft import next_fast_len

from hwloop.arrays import Array, decibels, phasor, power
from hwloop.channel import impairments as impair
from hwloop.channel.config import REPLACES, Channel
from hwloop.channel.impairments import Signal
from hwloop.channel.link import Link
from hwloop.errors import InputError, RunError
from hwloop.phy.constellation import qam
from hwloop.phy.layout import frame_layout
from hwloop.phy.modem import Multicarrier, SingleCarrier
from hwloop.phy.transmit import require_sendable
from hwloop.phy.waveform import Waveform

_UNDONE_BY_SYNC = ("delay_samples", "cfo_hz", "clock_ppm", "linewidth_hz", "dc_dbfs")
_SAME_ON_SYMBOLS = ("ebn0_", "gain_db", "phase_deg", "tx_", "rx_", "budget")
_CLEAR_BACKOFF_DB = 10.0
"""From here up, clipping in a complex signal's converter is 55 dB down."""
_TIMING_STEPS = 16
_ENERGY_VALUES = 2**15


def require_orthogonal(waveform: Waveform) -> None:
    """For whatever takes one symbol at a time: the learned mapper and demapper."""
    if not frame_layout(waveform).header_rows:
        raise InputError(f"waveform.kind = {waveform.kind}: must be multicarrier or single-carrier for this.")
    if waveform.alpha < 1:
        raise InputError(
            f"waveform.alpha = {waveform.alpha:g}: this takes one symbol at a time, so it needs single carrier or "
            "OFDM. Set waveform.alpha = 1. For SEFDM, use `train receiver --model hybrid` and `evaluate`."
        )


class _Sounding(NamedTuple):
    points: Array
    sent: Array
    clean: Array
    """What arrives, without noise."""


class SymbolLink:
    """Single carrier, OFDM or SEFDM through `link`, with timing, carrier, phase noise and DC taken out exactly.

    Points and outputs are complex64 `(blocks, symbols, carriers)`, in NumPy or, differentiably, in torch. Outputs are
    like a capture's `rx_symbols`, and `gains` like its `channel`. The receiver's converter is left out.
    """

    def __init__(self, link: Link) -> None:
        waveform, plain = link.waveform, Channel()
        self._layout = frame_layout(waveform)
        require_sendable(self._layout)
        channel = link.channel.model_copy(update={key: getattr(plain, key) for key in _UNDONE_BY_SYNC})
        changed = [key for key, value in channel if value != getattr(plain, key)]
        self.is_memoryless = (
            all(key.startswith(_SAME_ON_SYMBOLS) for key in changed)
            and not waveform.is_real
            and waveform.alpha == 1
            and waveform.backoff_db >= _CLEAR_BACKOFF_DB
        )
        """If so, one sample per symbol gives the same outputs as the whole waveform would."""
        if self.is_memoryless:
            waveform = waveform.model_copy(update={"oversampling": 1, "prefix_samples": 0})
        self._link, self._waveform = replace(link, channel=channel, waveform=waveform), waveform
        self._shaped = waveform.is_pulse_shaped and not self.is_memoryless
        self._modem = SingleCarrier(waveform.oversampling, waveform.rolloff)

    def __call__(self, points: Signal, rng: np.random.Generator, esn0_db: float | Array | None = None) -> Signal:
        """With the link's own noise, or at `esn0_db` (one, or one per block) on the energy that each block radiates."""
        clean, deviation = self._send(points, esn0_db)
        return self._receive(clean, deviation, points.shape[1], rng)

    def with_pilots(
        self, points: Signal, pilots: Signal, rng: np.random.Generator, esn0_db: float | Array | None = None
    ) -> tuple[Signal, Signal]:
        """The outputs for both. Pilots `(blocks, rows, carriers)` meet their block's noise, and add no energy to it."""
        clean, deviation = self._send(points, esn0_db)
        outputs = self._receive(clean, deviation, points.shape[1], rng)
        return outputs, self._receive(self._link.propagate(self._modulate(pilots)), deviation, pilots.shape[1], rng)

    def require_signal(self) -> None:
        """Before symbols are sent: a signal gets through, and at one steady gain."""
        if not self._layout.has_shipped_modem:
            raise InputError(
                f"waveform.kind = {self._waveform.kind!r} has a modem of its own, which only real frames go through. "
                "Use `ber --through-bench`, or train with `--method rl`."
            )
        if self._link.channel.fading is not None:
            raise InputError(
                "[channel.fading] changes the channel as time goes by, and only real frames have the pilots to follow "
                "it. Train on real frames with `--method rl`, or use a bench without fading."
            )
        if not np.abs(self.gains).all():
            raise RunError("No signal gets through this link. Check its bias, drive and [channel] table.")

    @cached_property
    def balanced(self) -> "SymbolLink":
        """The same link with no I/Q imbalance."""
        unset = {key.removeprefix("channel."): None for key in REPLACES}
        return SymbolLink(replace(self._link, channel=self._link.channel.model_copy(update=unset)))

    @cached_property
    def gains(self) -> Array:
        """Each carrier's gain on the wanted signal, complex64 `(carriers,)`."""
        points, outputs = self._sounding.points, self._sounded_outputs
        gains = (outputs * points.conj()).mean(axis=(0, 1), dtype=np.complex128)
        if self._waveform.alpha < 1:
            # Least squares in time, since each carrier's neighbours show in its output.
            rows = points.reshape(-1, len(gains))
            gains = np.linalg.solve(self._sefdm.correlation * (rows.conj().T @ rows) / len(rows), gains)
        return np.asarray(gains, np.complex64)

    @cached_property
    def distortion(self) -> Array:
        """The power on each carrier of all but the wanted signal and the noise: image, echoes and nonlinearity."""
        points, outputs = self._sounding.points, self._sounded_outputs
        wanted = self.gains * points if self._waveform.alpha == 1 else self._sefdm.correlate(self.gains * points)
        distortion: Array = power(outputs - wanted).mean(axis=(0, 1), dtype=np.float64)
        return distortion

    def noise_variance(self, esn0_db: float | None = None) -> float:
        """Of an output."""
        _, sent, clean = self._sounding
        variance = float(np.mean(self._link.noise_variance(sent, clean, esn0_db)))
        mixer = sum(abs(gain) ** 2 for gain in self._link.channel.rx_gains or (1,))
        return variance * mixer * (2 if self._waveform.is_real else 1) / self._waveform.oversampling

    @property
    def esn0_db(self) -> float:
        """The link's own, on the energy that the waveform's constellation radiates. Infinite if it has no noise."""
        points, carriers = self._waveform.constellation, self._waveform.carriers
        labels = np.random.default_rng(0).permutation(carriers * max(len(points), _ENERGY_VALUES // carriers))
        sent = self._modulate(points[labels % len(points)].reshape(1, -1, carriers))
        clean = self._link.propagate(sent)
        at_0_db, own = (float(np.mean(self._link.noise_variance(sent, clean, level))) for level in (0.0, None))
        return float(decibels(at_0_db) - decibels(own))

    def sdnr_db(self, esn0_db: float | None = None) -> float:
        """Wanted signal over distortion plus noise. With imbalance alone, it is the I/Q paper's equation 6."""
        unwanted = self.distortion.mean() + self.noise_variance(esn0_db)
        return float(decibels(power(self.gains).mean()) - decibels(unwanted))

    @property
    def _sefdm(self) -> Multicarrier:
        modem = frame_layout(self._waveform).modem
        assert isinstance(modem, Multicarrier)
        return modem

    @cached_property
    def _sefdm_tones(self) -> Array:
        """The samples `(carriers, samples)` that each carrier adds to a symbol, prefix first."""
        return self._sefdm.modulate(np.eye(self._waveform.carriers, dtype=np.complex64)[:, None])

    @cached_property
    def _sounding(self) -> _Sounding:
        """16-QAM in all four quarter turns, which is uncorrelated with its image."""
        carriers = self._waveform.carriers
        points = np.random.default_rng(0).choice(qam(4), (max(128, 8192 // carriers), carriers))
        points = points / power(points).mean(axis=0) ** 0.5 * np.array([1, 1j, -1, -1j], np.complex64)[:, None, None]
        sent = self._modulate(points)
        return _Sounding(points, sent, self._link.propagate(sent))

    @cached_property
    def _sounded_outputs(self) -> Array:
        points, _, clean = self._sounding
        outputs: Array = self._demodulate(self._link.detect(clean), points.shape[1])
        return outputs

    @cached_property
    def _delay(self) -> float:
        """In samples, where the matched filter's output peaks."""
        _, sent, clean = self._sounding
        sent, clean = (np.fft.fft(self._baseband(signal[0])) for signal in (sent, clean))
        frequencies = np.fft.fftfreq(len(sent))
        inside = np.abs(frequencies) < 0.5 * (1 + self._waveform.rolloff) / self._waveform.oversampling
        cross = clean * sent.conj() * inside
        whole = (int(np.abs(np.fft.ifft(cross)).argmax()) + len(sent) // 2) % len(sent) - len(sent) // 2
        delays = whole + np.linspace(-1, 1, 2 * _TIMING_STEPS + 1)
        return float(delays[np.abs(phasor(delays[:, None] * frequencies) @ cross).argmax()])

    def _send(self, points: Signal, esn0_db: float | Array | None) -> tuple[Signal, Signal]:
        """What arrives without noise, and the noise's standard deviation."""
        sent = self._modulate(points)
        clean = self._link.propagate(sent)
        per_block = None if esn0_db is None else np.reshape(esn0_db, (-1, 1))
        return clean, self._link.noise_variance(sent, clean, per_block) ** 0.5

    def _receive(self, clean: Signal, deviation: Signal, symbols: int, rng: np.random.Generator) -> Signal:
        return self._demodulate(self._link.receive(clean, deviation, rng), symbols)

    def _modulate(self, points: Signal) -> Signal:
        xp, waveform = array_namespace(points), self._waveform
        blocks, symbols, carriers = points.shape
        if waveform.alpha < 1:
            points = points @ impair.like(points, self._sefdm_tones)
        elif waveform.has_subcarriers:
            size = carriers * waveform.oversampling
            tones = xp.fft.ifft(points, n=size, norm="forward")
            rows = xp.concat([tones[..., size - waveform.prefix :], tones], axis=-1)
            points = rows * impair.like(points, self._lowest_tone(-waveform.prefix) / np.float32(carriers**0.5))
        signal = xp.reshape(points, (blocks, -1)) * waveform.rms
        if self.is_memoryless:
            return signal
        if self._shaped:
            rows = next_fast_len(symbols + 2 * self._modem.lead // waveform.oversampling + len(self._link.channel.taps))
            spectrum = xp.concat([xp.fft.fft(signal, n=rows)] * waveform.oversampling, axis=-1)
            signal = xp.fft.ifft(spectrum * impair.like(signal, self._pulse(spectrum.shape[-1])))
        if waveform.is_real:
            return xp.clip(xp.real(signal * impair.like(signal, self._carrier(signal.shape[-1]))), -1, 1)
        return xp.clip(xp.real(signal), -1, 1) + 1j * xp.clip(xp.imag(signal), -1, 1)

    def _demodulate(self, signal: Signal, symbols: int) -> Signal:
        xp, waveform, signal = array_namespace(signal), self._waveform, self._baseband(signal)
        if waveform.has_subcarriers:
            rows = xp.reshape(signal, (signal.shape[0], symbols, -1))[..., waveform.prefix :]
            if waveform.alpha < 1:
                matched = self._sefdm_tones[:, waveform.prefix :].conj().T / waveform.oversampling
                return rows @ impair.like(signal, matched)
            tones = xp.fft.fft(rows * impair.like(signal, self._lowest_tone(0).conj()), norm="forward")
            return tones[..., : waveform.carriers] * waveform.carriers**0.5
        if self._shaped:
            length = signal.shape[-1]
            matched = self._pulse(length).conj() * phasor(self._delay * np.fft.fftfreq(length)) / waveform.oversampling
            signal = xp.fft.ifft(xp.fft.fft(signal) * impair.like(signal, matched))[:, :: waveform.oversampling]
        return signal[:, :symbols, None]

    def _baseband(self, signal: Signal) -> Signal:
        """A real signal keeps its image at twice the IF, which the matched filter rejects."""
        if not self._waveform.is_real:
            return signal
        return signal * impair.like(signal, self._carrier(signal.shape[-1]).conj())

    def _carrier(self, length: int) -> Array:
        return np.float32(2**0.5) * phasor(self._waveform.if_hz / self._waveform.sample_rate_hz * np.arange(length))

    def _lowest_tone(self, start: int) -> Array:
        size = self._waveform.carriers * self._waveform.oversampling
        return phasor((1 - self._waveform.carriers) / 2 / size * np.arange(start, size))

    def _pulse(self, length: int) -> Array:
        return np.fft.fft(self._modem.pulse.astype(np.complex64), length)
