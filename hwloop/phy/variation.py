"""How the channel and the noise vary within a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from hwloop.arrays import TINY, Array, power
from hwloop.jit import kernel


@dataclass(frozen=True)
class Variation:
    """Factors on each frame's `channel` and `noise_variance`. One that is 1 throughout is None.

    The rows are the payload's symbols and then the known rows. What arrived on row `t` is
    `C diag(channel * channel_change[t]) s + noise`, and sync has divided that by `channel_change[t]`.
    """

    channel_change: Array | None = None
    """Complex64 `(frames, rows, carriers)`."""
    noise_by_subcarrier: Array | None = None
    """Float32 `(frames, carriers)`: the noise in the frame's quietest rows."""
    noise_by_symbol: Array | None = None
    """Float32 `(frames, rows)`: each row's noise against that of the quietest."""
    interference_by_subcarrier: Array | None = None
    """Float32 `(frames, carriers)`: how the noise that a row has beyond the quietest is spread over the band."""

    @property
    def arrays(self) -> dict[str, Array]:
        """The factors that are not None, by name."""
        return {name: values for name, values in vars(self).items() if values is not None}

    @property
    def by_row(self) -> bool:
        """Whether any row differs from the others of its frame."""
        return self.channel_change is not None or self.noise_by_symbol is not None

    def __getitem__(self, frames: slice | Array) -> "Variation":
        return Variation(**{name: values[frames] for name, values in self.arrays.items()})

    def rows(self, chosen: slice) -> "Variation":
        """The same for some rows only."""
        arrays = self.arrays
        for name in arrays.keys() & {"channel_change", "noise_by_symbol"}:
            arrays[name] = arrays[name][:, chosen]
        return Variation(**arrays)

    def noise(self, noise_variance: Array) -> Array:
        """N0 as each value arrived. It broadcasts to `(frames, rows, carriers)`."""
        noise = noise_variance[:, None, None]
        if self.noise_by_subcarrier is not None:
            noise = noise * self.noise_by_subcarrier[:, None]
        if self.noise_by_symbol is None:
            return noise
        excess = self.noise_by_symbol[..., None] - 1
        if self.interference_by_subcarrier is not None:
            excess = excess * self.interference_by_subcarrier[:, None]
        return np.asarray(noise * (1 + excess))

    def steadied_noise(self, noise_variance: Array) -> Array:
        """The same once sync has divided by the channel's change, as it is in `rx_symbols`."""
        noise = self.noise(noise_variance)
        return noise if self.channel_change is None else noise / power(self.channel_change)

    def restored(self, values: Array) -> Array:
        """`values` with the channel's change put back: symbols as they arrived, or each row's channel."""
        return values if self.channel_change is None else values * self.channel_change

    def steadied(self, values: Array) -> Array:
        """The inverse of `restored`."""
        return values if self.channel_change is None else divided(values, self.channel_change)

    @classmethod
    def joined(cls, parts: Sequence["Variation"], counts: Sequence[int]) -> "Variation":
        """One after the other, for batches of `counts` frames."""
        arrays, ends = {}, np.cumsum(counts)
        for part, count, end in zip(parts, counts, ends, strict=True):
            for name, values in part.arrays.items():
                if name not in arrays:
                    arrays[name] = np.ones((ends[-1], *values.shape[1:]), values.dtype)
                arrays[name][end - count : end] = values
        return cls(**arrays)


class Measured(NamedTuple):
    """What sync found out about some frames."""

    channel: Array
    noise_variance: Array
    variation: Variation


STEADY = Variation()
FACTORS = tuple(field.name for field in fields(Variation))
"""Their names, which are those of their datasets in a capture."""


def divided(values: Array, gains: Array) -> Array:
    """`values / gains` for complex64 arrays of one shape, several times as fast as NumPy, and 0 where a gain is."""
    quotients = np.empty(values.shape, np.complex64)
    values, gains = (np.ascontiguousarray(part, np.complex64).reshape(-1) for part in (values, gains))
    _divide(values, gains, quotients.reshape(-1))
    return quotients


@kernel
def _divide(values: Array, gains: Array, quotients: Array) -> None:
    for index in range(len(values)):
        gain = gains[index]
        scale = np.float32(1) / (gain.real * gain.real + gain.imag * gain.imag + np.float32(TINY))
        quotients[index] = values[index] * complex(gain.real * scale, -gain.imag * scale)
