"""What is fitted: an I/Q image at each end, DC, and between them filters around a gain curve."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline

from hwloop.arrays import Array, power
from hwloop.channel import impairments as impair
from hwloop.channel.response import HEADROOM, Kind, Response
from hwloop.learn.twin.samples import Samples

TAIL_TIMES = (8, 16, 32, 64, 128)
"""Time constants, in samples."""
_CURVE_ENTRIES = 257
_LAST_SLOPE_FROM = 0.8
"""Beyond the peak, the curve goes on at the slope that it has from this part of the peak up."""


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


@dataclass(frozen=True, eq=False)
class Model:
    """`y = q + rx_image conj(q) + dc`, where `q = response(x + tx_image conj(x))`, turned by the carrier's phase."""

    size: Size
    response: Response
    tx_image: complex = 0.0
    rx_image: complex = 0.0
    dc: complex = 0.0

    @property
    def is_linear(self) -> bool:
        kinds, _, orders = self.response.terms.T
        return not (self.size.curve_pieces or orders.any() or Kind.SQUARE in kinds)

    @property
    def weights(self) -> int:
        """How many were fitted, a complex one counted once."""
        size = self.size
        taps = size.phases * (len(size.delays) + size.tails * len(TAIL_TIMES)) + 2 * size.front_reach
        curve = size.curve_pieces + 1 if size.curve_pieces else 0
        return int(taps + curve + size.tx_image + size.rx_image + 1 + np.count_nonzero(self.response.term_taps))

    def radiated(self, sent: Array) -> Array:
        return impair.iq_imbalance(sent, 1, self.tx_image) if self.tx_image else sent

    def arriving(self, sent: Array) -> Array:
        arriving: Array = self.response(self.radiated(sent))
        return arriving

    def residual(self, samples: Samples) -> Array:
        arriving = self.arriving(samples.sent)
        if self.rx_image:
            arriving = arriving + self.rx_image * samples.rx_mirror(arriving)
        dc = self.dc if samples.derotation is None else self.dc * samples.derotation
        residual: Array = samples.received - arriving - dc
        return residual

    def without_rx_image(self, values: Array, samples: Samples) -> Array:
        """What the receiver's imbalance would have turned into `values`."""
        if not self.rx_image:
            return values
        undone: Array = (values - self.rx_image * samples.rx_mirror(values)) / (1 - abs(self.rx_image) ** 2)
        return undone

    def resized(self, size: Size) -> "Model":
        """The same model, with room for the weights that `size` frees."""
        response = self.response
        taps = np.pad(response.taps, ((0, size.phases - len(response.taps)), (0, 0)))
        front = np.pad(response.front, size.front_reach - len(response.front) // 2)
        curve = np.ones(_CURVE_ENTRIES, taps.dtype) if size.curve_pieces and not len(response.curve) else response.curve
        return replace(self, size=size, response=replace(response, taps=taps, front=front, curve=curve))

    def spanning(self, sent: Array) -> "Model":
        """The same model, with its curve's table laid out for the largest amplitude that `sent` gives it."""
        response = self.response
        inner = impair.convolve(self.radiated(sent), response.front, -self.size.front_reach)
        peak = float(power(inner).max()) ** 0.5
        curve = _stretched(response.curve, peak / response.peak) if len(response.curve) else response.curve
        return replace(self, response=replace(response, peak=peak, curve=curve))


def curve_levels(is_real: bool) -> Array:
    """Of the entries of a gain curve's table, in peaks."""
    return np.linspace(-HEADROOM if is_real else 0, HEADROOM, _CURVE_ENTRIES)


def curve_shapes(pieces: int, seen: Array, is_real: bool) -> Array:
    """The tables `(shapes, entries)` that a fit may add to the curve: for 1 piece a parabola, else splines.

    Knots follow the levels `seen`, so that the rare large ones do not get a piece to themselves.
    """
    levels = np.clip(curve_levels(is_real), -1, 1)
    if pieces == 1:
        return np.stack([levels**order for order in ((0, 1, 2) if is_real else (0, 2))]).astype(np.float32)
    steps = np.linspace(0, 1, pieces + 1)[1:-1]
    rare = min(0.2, 30 / len(seen))
    low, high = np.quantile(seen, [rare if is_real else 0, 1 - rare])
    inner = 0.7 * (low + (high - low) * steps) + 0.3 * np.quantile(seen, steps)
    knots = np.concatenate([[levels[0]] * 3, np.clip(inner, levels[0] + 1e-6, 1 - 1e-6), [1.0] * 3])
    shapes: Array = BSpline.design_matrix(levels, knots, 2).toarray().T.astype(np.float32)
    return shapes


def _stretched(curve: Array, stretch: float) -> Array:
    """The same curve for a peak `stretch` times as large. Beyond that peak its output never falls or steepens."""
    is_real = not np.iscomplexobj(curve)
    levels = curve_levels(is_real)
    curve = np.interp(levels * stretch, levels, curve).astype(curve.dtype)
    for side in (1, -1) if is_real else (1,):
        at_peak, before = np.interp([side, side * _LAST_SLOPE_FROM], levels, curve)
        rise = 1 - _LAST_SLOPE_FROM * abs(before) / max(abs(at_peak), 1e-12)
        slope = np.clip(rise / (1 - _LAST_SLOPE_FROM), 0, 1)
        beyond = side * levels > 1
        drive = side * levels[beyond]
        curve[beyond] = at_peak * (1 + slope * (drive - 1)) / drive
    return curve
