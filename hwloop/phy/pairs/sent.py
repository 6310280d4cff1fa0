"""The user's own samples, checked before anything is sent or sought."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from hwloop.arrays import Array, peak_rail
from hwloop.errors import InputError

MOST_SAMPLES = 2**25
_ROUNDING = 1e-6
"""Arithmetic may leave this much Q on a real signal, or put a peak this far past full scale."""


@dataclass(frozen=True, eq=False)
class Sent:
    samples: Array
    """Complex64 `(samples,)`. A real signal has Q = 0."""
    rate_hz: float | None = None
    name: str = "the array"
    """Where they came from, for messages and for the record."""
    scale: float = 1.0
    """What the given samples were multiplied by."""

    @classmethod
    def of(cls, values: Any, rate_hz: float | None = None, name: str = "the array") -> "Sent":
        """From any vector of numbers, or from another `Sent`. `rate_hz` replaces its rate."""
        if rate_hz is not None and not 0 < rate_hz < math.inf:
            raise InputError(f"The rate of {name}, {rate_hz:g}, must be a number of samples per second, above 0.")
        if isinstance(values, Sent):
            return replace(values, rate_hz=rate_hz or values.rate_hz)
        with np.errstate(over="ignore"):
            samples = np.array(_vector(values, name), np.complex64)
        if not (finite := np.isfinite(samples)).all():
            raise InputError(f"Sample {finite.argmin()} of {name} is not finite. Every sample to send must be.")
        if not samples.any():
            raise InputError(f"Every sample of {name} is zero, so there is nothing to find again.")
        if np.abs(samples.imag).max() <= _ROUNDING * peak_rail(samples):
            samples.imag = 0
        return cls(samples, rate_hz, name)

    @property
    def is_real(self) -> bool:
        return not self.samples.imag.any()

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.samples.astype("<c8", copy=False).data).hexdigest()

    def for_sending(self, *, normalise: bool = False) -> "Sent":
        """Within full scale. With `normalise`, the highest sample's magnitude is 1, so that no phase clips it."""
        peak = peak_rail(self.samples)
        if not normalise and peak > 1 + _ROUNDING:
            index = int(np.abs(self.samples.view(np.float32)).argmax()) // 2
            raise InputError(
                f"Sample {index} of {self.name} reaches {peak:.4g}, past full scale: I and Q must be from -1 to 1. "
                "Scale the samples, or give --normalise."
            )
        scale = 1 / float(np.abs(self.samples.astype(complex)).max()) if normalise else 1.0
        rails = np.clip(self.samples.view(np.float32) * np.float64(scale), -1, 1).astype(np.float32)
        return replace(self, samples=rails.view(np.complex64), scale=self.scale * scale)


def _vector(values: Any, name: str) -> Array:
    """A row or a column of any depth is a vector, as MATLAB and Sionna give them."""
    if isinstance(values, str | PathLike):
        raise InputError(f"{values} names a file, and samples are wanted. Give `hwloop.read_samples(path)`.")
    if hasattr(values, "detach"):  # A torch tensor, which may have gradients or be on a GPU.
        values = values.detach().cpu().resolve_conj()
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"The samples of {name} are not a vector of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise InputError(f"The samples of {name} must be numbers, and are of type {array.dtype}.")
    if not array.ndim or not array.size:
        raise InputError(f"There is no vector of samples in {name}.")
    if array.size != max(array.shape):
        raise InputError(
            f"The samples of {name} must be one vector, and have the shape {array.shape}. "
            "Flatten them, or join I and Q as I + 1j * Q."
        )
    require_few_enough(array.size, name)
    return array.reshape(-1)


def require_few_enough(count: int, name: str) -> None:
    if count > MOST_SAMPLES:
        raise InputError(f"There are {count:,} samples in {name}, and a pair holds at most {MOST_SAMPLES:,}. Cut them.")
