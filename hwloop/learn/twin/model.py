"""What is fitted: an I/Q image at each end, DC, and between them filters around a gain curve."""

from dataclasses import dataclass, field, replace

import numpy as np

from hwloop.arrays import Array, power
from hwloop.channel import impairments as impair
from hwloop.channel.response import Kind, Response
from hwloop.channel.twin import skewed
from hwloop.learn.twin.curve import ENTRIES, extended, level_span
from hwloop.learn.twin.samples import Samples

_TAIL_TIMES = (8, 16, 32, 64, 128)
SLOW_TAIL_TIMES = (256, 512, 1024, 2048, 4096)
"""Time constants, in samples."""
_SLOW_TAIL_SPAN = 6
"""How many of its longest time constant a filter lasts."""


@dataclass(frozen=True)
class Size:
    """Which weights are free."""

    centre: int
    """The delay of the main path."""
    delays: frozenset[int]
    """Of the filter after the curve."""
    tails: bool = False
    """Slow decays after the main path, as AC coupling has."""
    front_reach: int = 0
    """The taps on each side of the filter before the curve."""
    curve_pieces: int = 0
    phases: int = 1
    """2 if the curve acts at twice the sample rate."""
    tx_image: bool = False
    rx_image: bool = False
    mirror_delays: frozenset[int] = frozenset()
    """Of the filter on the conjugate after the curve."""
    front_mirror_reach: int = 0
    """The taps on each side of the filter on the conjugate before the curve."""
    rx_mirror_reach: int = 0
    """The same in the receiver. It differs from `mirror_delays` only if the carrier turns."""
    slow_tails: int = 0
    """How many of `SLOW_TAIL_TIMES` the tails have too."""

    @property
    def tail_times(self) -> tuple[int, ...]:
        return _TAIL_TIMES + SLOW_TAIL_TIMES[: self.slow_tails] if self.tails else ()

    @property
    def weights(self) -> int:
        """A complex one counts once."""
        taps = self.phases * (len(self.delays) + len(self.tail_times)) + 2 * self.front_reach
        mirrors = len(self.mirror_delays) + 2 * (self.front_mirror_reach + self.rx_mirror_reach)
        curve = self.curve_pieces + 1 if self.curve_pieces else 0
        return taps + mirrors + curve + (self.tx_image or self.front_mirror_reach > 0) + self.rx_image + 1


@dataclass(frozen=True, eq=False)
class Model:
    """`y = q + rx_image conj(q) + dc`, where `q` is `response(x + tx_image conj(x))`, turned by the carrier's phase
    and then skewed by `rx_mirror`."""

    size: Size
    response: Response
    tx_image: complex = 0.0
    rx_image: complex = 0.0
    dc: complex = 0.0
    rx_mirror: Array = field(default_factory=lambda: np.empty(0, np.complex64))

    @property
    def is_linear(self) -> bool:
        kinds, _, orders = self.response.terms.T
        return not (self.size.curve_pieces or orders.any() or Kind.SQUARE in kinds)

    @property
    def weights(self) -> int:
        """How many were fitted, a complex one counted once."""
        return int(self.size.weights + np.count_nonzero(self.response.term_taps))

    @property
    def is_skewed(self) -> bool:
        """Whether the image before the receiver changes with frequency."""
        return bool(self.size.mirror_delays or self.size.front_mirror_reach)

    def radiated(self, sent: Array) -> Array:
        return impair.iq_imbalance(sent, 1, self.tx_image) if self.tx_image else sent

    def arriving(self, sent: Array) -> Array:
        arriving: Array = self.response(self.radiated(sent))
        return arriving

    def before_mixer(self, arriving: Array, samples: Samples) -> Array:
        return (
            samples.derotated(skewed(samples.rerotated(arriving), self.rx_mirror)) if len(self.rx_mirror) else arriving
        )

    def expected(self, samples: Samples) -> Array:
        """What is received, without noise and DC."""
        signal = self.before_mixer(self.arriving(samples.sent), samples)
        return signal + self.rx_image * samples.rx_mirror(signal) if self.rx_image else signal

    def residual(self, samples: Samples) -> Array:
        dc = self.dc if samples.derotation is None else self.dc * samples.derotation
        residual: Array = samples.received - self.expected(samples) - dc
        return residual

    def without_rx_image(self, values: Array, samples: Samples) -> Array:
        """What the receiver's imbalance would have turned into `values`."""
        if not self.rx_image:
            return values
        undone: Array = (values - self.rx_image * samples.rx_mirror(values)) / (1 - abs(self.rx_image) ** 2)
        return undone

    def resized(self, size: Size) -> "Model":
        """The same model, with room for the weights that `size` frees, and without the mirrors that it lacks."""
        response = self.response
        taps = np.pad(response.taps, ((0, size.phases - len(response.taps)), (0, 0)))
        curve = np.ones(ENTRIES, taps.dtype) if size.curve_pieces and not len(response.curve) else response.curve
        mirror_taps = np.pad(response.mirror_taps, (0, taps.shape[1] - len(response.mirror_taps)))
        response = replace(
            response,
            taps=taps,
            front=np.pad(response.front, size.front_reach - len(response.front) // 2),
            curve=curve,
            mirror_front=_widened(response.mirror_front, size.front_mirror_reach),
            mirror_taps=mirror_taps if size.mirror_delays else mirror_taps[:0],
        )
        return replace(self, size=size, response=response, rx_mirror=_widened(self.rx_mirror, size.rx_mirror_reach))

    def with_slow_tails(self, count: int) -> "Model":
        """With a filter that is long enough for them. The tails start afresh, since those so far were cut short."""
        size = replace(self.size, tails=True, slow_tails=count)
        response = self.response
        length = size.centre - response.first + _SLOW_TAIL_SPAN * size.tail_times[-1]
        free = np.array(sorted(size.delays)) - response.first
        taps = np.zeros((size.phases, length), response.taps.dtype)
        taps[:, free] = response.taps[:, free]
        return replace(self, response=replace(response, taps=taps)).resized(size)

    def spanning(self, sent: Array) -> "Model":
        """The same model, with its curve's table laid out for the amplitudes that `sent` gives it."""
        response = self.response
        inner = response.before_curve(self.radiated(sent))
        spanned = replace(response, peak=float(power(inner).max()) ** 0.5)
        if len(response.curve):
            span = level_span(spanned.level(inner), not np.iscomplexobj(inner))
            spanned = replace(spanned, curve=extended(response.curve, spanned.peak / response.peak, span))
        return replace(self, response=spanned)


def _widened(mirror: Array, reach: int) -> Array:
    """A centred filter with `reach` taps on each side, or none at all."""
    if not reach:
        return mirror[:0]
    return np.pad(mirror, reach - len(mirror) // 2) if len(mirror) else np.zeros(2 * reach + 1, np.complex64)
