"""The `[channel.twin]` table: a link that was fitted to recordings, and the file that holds its weights."""

import base64
import math
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load, save
from scipy.fft import next_fast_len

from hwloop.arrays import Array
from hwloop.channel import impairments as impair
from hwloop.channel.impairments import Signal
from hwloop.channel.response import Kind, Response, centred
from hwloop.errors import InputError
from hwloop.phy.waveform import Waveform
from hwloop.section import KeyProblem, Section

FORMAT_VERSION = 2
_MAX_BYTES = 2**19
_NO_CEILING = 1e30
_RESPONSE_ARRAYS = "taps", "front", "curve", "term_taps", "mirror_front", "mirror_taps"
_SINCE_FORMAT_2: dict[str, Array] = {
    **dict.fromkeys(("mirror_front", "mirror_taps", "rx_mirror"), np.empty((0, 2), np.float32)),
    "spans": np.empty((0, 4)),
}
"""What a format 1 file has none of."""


@dataclass(frozen=True, eq=False)
class Weights:
    response: Response
    dc: complex
    """The receiver's, in units of full scale."""
    noise_colour: Array
    noise_image: complex
    rx_mirror: Array = field(default_factory=lambda: np.empty(0, np.complex64))
    """See `skewed`."""

    def to_bytes(self) -> bytes:
        """A safetensors file. A complex array has a last axis of I and Q."""
        response = self.response
        arrays = {name: getattr(response, name) for name in _RESPONSE_ARRAYS}
        arrays |= {"noise_colour": self.noise_colour, "rx_mirror": self.rx_mirror}
        arrays["offsets"] = [response.leak, self.dc, self.noise_image]
        rails = 2 if np.iscomplexobj(response.taps) else 1
        tensors = {
            name: np.ascontiguousarray(np.stack([np.real(values), np.imag(values)][:rails], axis=-1), np.float32)
            for name, values in arrays.items()
        }
        tensors |= {
            "format_version": np.array([FORMAT_VERSION], np.int64),
            "first": np.array([response.first], np.int64),
            "limits": np.array([response.peak, min(response.ceiling, _NO_CEILING)], np.float64),
            "terms": response.terms,
            "spans": np.array([(*level, *span) for level, span in response.spans.items()], np.float64).reshape(-1, 4),
        }
        return save(tensors, {"format": "hwloop-twin"})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Weights":
        """Raises `ValueError` or `KeyError` unless they are whole."""
        tensors = load(data)
        if (version := tensors["format_version"].item()) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"format version {version} is newer than this hwloop reads")
        if version == 1:
            tensors |= _SINCE_FORMAT_2
        if not all(np.isfinite(values).all() for values in tensors.values()):
            raise ValueError("some are not finite")
        kind = np.complex64 if tensors["taps"].shape[-1] == 2 else np.float32

        def array(name: str) -> Array:
            return tensors[name].view(kind)[..., 0]

        peak, ceiling = tensors["limits"].tolist()
        leak, dc, image = array("offsets").tolist()
        response = Response(
            **{name: array(name) for name in _RESPONSE_ARRAYS},
            first=tensors["first"].item(),
            peak=peak,
            terms=tensors["terms"],
            ceiling=ceiling if ceiling < _NO_CEILING else math.inf,
            leak=leak,
            spans={(int(row[0]), int(row[1])): (row[2], row[3]) for row in tensors["spans"].tolist()},
        )
        are_terms_whole = len(response.terms) == len(response.term_taps) and set(response.terms[:, 0]) <= set(Kind)
        if len(response.taps) not in (1, 2) or not are_terms_whole or peak <= 0:
            raise ValueError("its arrays do not fit together")
        return cls(response, dc, array("noise_colour"), image, array("rx_mirror"))


def skewed(signal: Signal, mirror: Array) -> Signal:
    """Through a receiver whose I and Q differ in delay and response: `mirror` is a centred filter on the conjugate."""
    return signal + centred(array_namespace(signal).conj(signal), mirror) if len(mirror) else signal


@dataclass(frozen=True)
class Jitter:
    """A locked oscillator's phase noise. Its spectrum is flat up to `corner`, then falls 20 dB a decade per pole."""

    rms_deg: float = 0.0
    corner: float = 0.0
    """In cycles per sample."""
    poles: int = 1

    @property
    def variance(self) -> float:
        """In rad^2."""
        return math.radians(self.rms_deg) ** 2

    def __call__(self, signal: Signal, rng: np.random.Generator) -> Signal:
        if not self.rms_deg:
            return signal
        length = signal.shape[-1]
        size = 2 * next_fast_len(length + 1, real=True)
        density = 1 / (1 + (np.fft.rfftfreq(size) / self.corner) ** (2 * self.poles))
        # The first bin holds all that is too slow for the others, and the whole spectrum may lie within it.
        width = size * self.corner * noise_width(self.poles)
        density[0] = 2 / np.pi * width * np.arctan(np.pi / (2 * width))
        density *= size / (2 * density.sum() - density[0] - density[-1])
        white = rng.standard_normal((*signal.shape[:-1], size))
        phase = np.fft.irfft(np.fft.rfft(white) * density**0.5)[..., :length]
        return impair.rotate(signal, phase * (self.rms_deg / 360))


def noise_width(poles: int) -> float:
    """The integral of Butterworth's `1 / (1 + f^(2 poles))` over all `f`."""
    return math.pi / (poles * math.sin(math.pi / (2 * poles)))


class Twin(Section):
    """Written by `hwloop twin`. The keys say under what conditions the weights were measured."""

    weights: str
    sample_rate_hz: float = Field(gt=0)
    level_dbfs: float = Field(ge=-200, le=100)
    noise_dbfs: float = Field(ge=-400, le=100)
    tx_gain_db: float = Field(0.0, ge=-100, le=100)
    bias_a: float | None = Field(None, ge=0)
    peak_a: float | None = Field(None, gt=0)
    phase_noise_deg: float | None = Field(None, ge=0, le=180)
    phase_noise_corner_hz: float | None = Field(None, ge=1e-12, le=1e15)
    phase_noise_poles: int | None = Field(None, ge=1, le=2)
    data: str = Field(repr=False)
    """The file `weights` in base64. Loading a bench fills it in, so that a stored bench needs no other file."""

    @property
    def fitted(self) -> Weights:
        return _decoded(self.data)

    def respond(self, signal: Signal, peak_a: float) -> Signal:
        """`signal` has had the transmitter's gain, and `peak_a` is the LED's drive at full scale."""
        level = 10 ** (self.level_dbfs / 20)
        drive = 10 ** (-self.tx_gain_db / 20) * (peak_a / self.peak_a if self.peak_a else 1)
        return self.fitted.response(signal * (drive / level)) * level

    def jitter(self, signal: Signal, rng: np.random.Generator) -> Signal:
        corner = (self.phase_noise_corner_hz or 0) / self.sample_rate_hz
        return Jitter(self.phase_noise_deg or 0, corner, self.phase_noise_poles or 1)(signal, rng)

    def skew(self, signal: Signal) -> Signal:
        """The receiver's, which follows the carrier offset."""
        return skewed(signal, self.fitted.rx_mirror)

    def require_match(self, waveform: Waveform, bias_a: float | None) -> None:
        """Raise `KeyProblem` for a setting of the bench of which the recordings say nothing."""
        again = "Record at that setting, and run `hwloop twin` again"
        if bias_a != self.bias_a and not math.isclose(bias_a or 0, self.bias_a or -1, rel_tol=1e-6):
            fitted = "unset" if self.bias_a is None else f"{self.bias_a:g}"
            raise KeyProblem(
                "bias.current_a", bias_a, f"must be {fitted}, the bias that this twin was fitted at. {again}"
            )
        if not math.isclose(waveform.sample_rate_hz, self.sample_rate_hz, rel_tol=1e-6):
            allowed = f"times waveform.oversampling must be {self.sample_rate_hz:g}, the rate that this twin has"
            raise KeyProblem("waveform.bandwidth_hz", waveform.bandwidth_hz, f"{allowed}. {again}")
        if waveform.is_real == np.iscomplexobj(self.fitted.response.taps):
            allowed = "0, for complex baseband" if waveform.is_real else "above 0, for a real signal"
            raise KeyProblem("waveform.if_hz", waveform.if_hz, f"must be {allowed}, as this twin was fitted. {again}")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.phase_noise_deg and self.phase_noise_corner_hz is None:
            raise KeyProblem("phase_noise_deg", self.phase_noise_deg, "needs channel.twin.phase_noise_corner_hz too")
        try:
            _decoded(self.data)
        except (SafetensorError, ValueError, KeyError, IndexError, TypeError) as error:
            allowed = f"must be the whole file that `hwloop twin` wrote, and is not ({error})"
            raise KeyProblem("weights", self.weights, allowed) from None
        return self


def as_text(weights: bytes) -> str:
    return base64.b64encode(weights).decode()


def read_weights(path: Path) -> str:
    """A weights file as `Twin.data`."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(
            f"channel.twin.weights = {str(path)!r}: must be the file that `hwloop twin` wrote beside the bench file. "
            "Copy the two together."
        )
    return as_text(path.read_bytes())


@lru_cache(maxsize=8)
def _decoded(data: str) -> Weights:
    return Weights.from_bytes(base64.b64decode(data))
