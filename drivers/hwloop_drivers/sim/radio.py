"""A simulated transceiver: converters, latency, a start-up transient and faults, around the bench's link model."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from hwloop.arrays import Array, phasor
from hwloop.bench.config import MAX_BURST_SAMPLES, Bench
from hwloop.bench.devices import BurstKey, Context, DeviceConfig, RadioConfig, ReadBack, Reception
from hwloop.channel.config import Channel
from hwloop.channel.link import Link
from hwloop.jit import kernel
from hwloop.section import Section

_GAIN_STEP_DB, _GAIN_RANGE_DB = 0.5, (-30.0, 60.0)
_MOST_DECIMATION = 1024
_LATENCY_SAMPLES = (20, 200)


class Faults(Section):
    overflow: float = Field(0.0, ge=0, le=1)
    late: float = Field(0.0, ge=0, le=1)
    dead: bool = False


class SimRadioConfig(RadioConfig):
    sets_drive: ClassVar[bool] = True

    master_clock_hz: float | None = Field(None, gt=0)
    dac_bits: int = Field(16, ge=2, le=24)
    adc_bits: int = Field(16, ge=2, le=24)
    settling_s: float = Field(20e-6, ge=0)
    faults: Faults = Field(default_factory=Faults)


class SimRadio:
    Config: ClassVar[type[DeviceConfig]] = SimRadioConfig
    simulated: ClassVar[bool] = True
    identity = "hwloop simulated radio"
    max_samples = MAX_BURST_SAMPLES

    def __init__(self, config: SimRadioConfig, context: Context) -> None:
        self._config, self._context = config, context

    @property
    def link(self) -> Link:
        bench, source = self._context.bench, self._context.shared.get("sim.bias")
        bias_a = self._context.bias_a if source is None else source.measure().current_a
        peak_a = bench.drive.peak_a if bench.drive else 0.0
        gain_db = _coerce_gain(self._config.tx_gain_db)
        return Link(bench.channel or Channel(), bench.waveform, bias_a, peak_a, gain_db, self._context.any_band)

    def configure(self, bench: Bench) -> ReadBack:
        assert isinstance(bench.radio, SimRadioConfig)
        self._config, rate = bench.radio, bench.waveform.sample_rate_hz
        if (clock := self._config.master_clock_hz) is not None:
            rate = clock / min(max(round(clock / rate), 1), _MOST_DECIMATION)
        gains = {key: _coerce_gain(getattr(self._config, key)) for key in ("tx_gain_db", "rx_gain_db")}
        return {"tx_rate_hz": rate, "rx_rate_hz": rate, **gains}

    def exchange(self, samples: Array, key: BurstKey) -> Reception:
        config, bench = self._config, self._context.bench
        rng = np.random.Generator(np.random.SFC64(list(key)))
        latency = int(rng.integers(*_LATENCY_SAMPLES))
        late, overflow = rng.random(2) < (config.faults.late, config.faults.overflow)

        tail = _LATENCY_SAMPLES[1] + 64 + len(samples) // 1000
        sent = np.zeros(len(samples) + tail, np.float32 if bench.waveform.is_real else np.complex64)
        if not late:
            sent[latency : latency + len(samples)] = samples.real if bench.waveform.is_real else samples
            _convert(sent, config.dac_bits)
            self._start_up(sent[latency:])
        if (tone := self._context.shared.get("sim.tone")) and bench.drive is not None:
            frequency, level = tone[0] / bench.waveform.sample_rate_hz, tone[1] / bench.drive.vpp
            sent += level * phasor(frequency * np.arange(len(sent))).real
        received = np.ascontiguousarray(self.link(sent, rng, connected=not config.faults.dead))
        _convert(received, config.adc_bits, gain=10 ** (_coerce_gain(config.rx_gain_db) / 20))

        if overflow:
            first = int(rng.integers(len(received)))
            received = np.delete(received, slice(first, first + int(rng.integers(1, 2000))))
        faults = ("late",) * bool(late) + ("overflow",) * bool(overflow)
        return Reception(received.astype(np.complex64, copy=False), faults)

    def _start_up(self, sent: Array) -> None:
        """The front end wakes slowly: its gain rises from nothing, ringing as it goes."""
        settling = self._config.settling_s * self._context.bench.waveform.sample_rate_hz
        if settling:
            time = np.arange(min(len(sent), int(10 * settling))) / settling
            sent[: len(time)] *= 1 - np.exp(-time) * np.cos(2 * time)

    def close(self) -> None:
        pass


def _coerce_gain(gain_db: float) -> float:
    return round(min(max(gain_db, _GAIN_RANGE_DB[0]), _GAIN_RANGE_DB[1]) / _GAIN_STEP_DB) * _GAIN_STEP_DB


def _convert(samples: Array, bits: int, gain: float = 1.0) -> None:
    """Amplify, clip and round each rail in place, as a two's-complement converter does."""
    _quantise(samples.view(np.float32), np.float32(gain), np.float32(2 ** (bits - 1)))


@kernel
def _quantise(rails: Array, gain: np.float32, steps: np.float32) -> None:
    for index in range(len(rails)):
        rails[index] = min(max(np.rint(rails[index] * gain * steps), -steps), steps - np.float32(1)) / steps
