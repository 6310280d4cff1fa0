"""A channel that moves, as a few fixed shapes over the band whose amounts change from one group of rows to the next.

The shapes are the principal components of a batch of frames' known groups, so a flat channel has one and a rich one
has many. A Kalman smoother follows each amount, at the Doppler spread that makes the measurements likeliest.
"""

import numpy as np
from scipy.linalg import eigh

from hwloop.arrays import TINY, Array, phasor, power
from hwloop.phy.modem import Modem
from hwloop.phy.sync.gains import delay_basis, strongest_delay
from hwloop.phy.sync.groups import KnownGroups
from hwloop.phy.sync.noise import band_shape
from hwloop.phy.sync.phase import group_nodes
from hwloop.phy.sync.smoother import Motion, Smoother

_DOPPLERS = np.array([0, 0.0004, 0.0015, 0.005, 0.012, 0.025, 0.05, 0.08, 0.12, 0.18, 0.27, 0.4, 0.6])
"""Those that are tried, in cycles from one pilot group to the next."""
_WALKS = np.array([1e-5, 1e-4, 1e-3, 1e-2, 0.05, 0.25])
"""The same for a random walk's variance over that time."""
_MOTION_NATS = 3.0
"""By how much a faster motion must be likelier."""
_FASTER = 1.5
"""About the ratio from one of the high Doppler spreads to the next."""
_NODES_TRIED = 256
"""Motions are compared on as many frames as have about this many measurements."""


class MovingChannel:
    """`amounts` is `(frames, nodes, shapes)`, with a node for each group of rows, in order of time."""

    def __init__(self, groups: KnownGroups, noise: Array) -> None:
        """`noise` is that of each known group."""
        self.layout = layout = groups.layout
        self.times, self.known_nodes, self.payload_nodes = group_nodes(layout)
        self._pilot_gap = float(np.diff(groups.times).max())
        self._probes, self._shapes = _shapes(groups, noise)
        self.count = self._shapes.shape[1]
        self.known_amounts = groups.raw_gains @ self._probes
        """Each known group's own."""
        self._measured = np.zeros((len(noise), len(self.times), self.count), np.complex64)
        self._measured[:, self.known_nodes] = self.known_amounts
        self._weights = np.zeros(self._measured.shape[:2])
        self._smoother = Smoother(self.times)
        self.jumps = np.zeros(self._weights.shape, bool)
        """The nodes that a jump comes just before."""

    def follow_known(self, noise: Array) -> None:
        """Choose the motion and find the jumps, given each known group's `noise`. A jump is put just before a group."""
        layout = self.layout
        weights = layout.group_rows * layout.modem.alpha / noise
        # A link distorts every period of the preamble alike, so they count for less than fresh rows do.
        weights[:, : layout.repeats] /= 2
        self._weights[:, self.known_nodes] = weights
        energies = np.einsum("fg,fgs->s", weights, power(self.known_amounts), dtype=np.float64)
        self._powers = np.maximum(energies - weights.size, 0.1 * weights.size) / weights.sum()
        smoother = Smoother(self.times[self.known_nodes])
        series = [self._series(shape, self.known_nodes) for shape in range(self.count)]

        fades = [Motion(doppler / self._pilot_gap) for doppler in _DOPPLERS]
        walks = [Motion(0.0, walk / self._pilot_gap) for walk in _WALKS]
        main = _likeliest(smoother, fades + walks, *series[0])
        jumps = self.jumps[:, self.known_nodes] = _true_jumps(smoother, main, *series[0])
        # A line of sight may stand still while echoes fade. The weaker shapes share one motion.
        faster = [Motion(fade.doppler, main.walk) for fade in fades if fade.doppler >= main.doppler]
        others = _likeliest(smoother, faster, *series[1], jumps) if self.count > 1 else main
        self._motions = [main] + [others] * (self.count - 1)
        self.amounts = self.smoothed(self.jumps)

    def follow_payload(self, errors: Array, weights: Array) -> float:
        """Take in what decisions say is left of the channel, `(frames, payload groups, carriers)`, with each group's
        weight. Returns how far that moved the channel: a mean power, against the noise of one measurement."""
        before, nodes = self.amounts, self.payload_nodes
        self._measured[:, nodes] = before.take(nodes, axis=1) + errors @ self._probes
        self._weights[:, nodes] = weights
        # Phase noise shows best between adjacent rows.
        main = self._motions[0]
        walks = [Motion(main.doppler, walk / self._pilot_gap) for walk in (0, *_WALKS)]
        walk = _likeliest(self._smoother, walks, *self._series(0), self.jumps).walk
        self._motions = [Motion(motion.doppler, walk) for motion in self._motions]
        self.amounts = self.smoothed(self.jumps)
        moves = self.amounts - before
        return float((np.vecdot(moves, moves).real[:, nodes] * weights).mean())

    def smoothed(self, jumps: Array) -> Array:
        """The amounts, if the jumps are those."""
        amounts = np.empty_like(self._measured)
        for shape, motion in enumerate(self._motions):
            amounts[..., shape] = self._smoother.smoothed(motion, *self._series(shape), jumps)
        return np.asarray(amounts * np.sqrt(self._powers).astype(np.float32))

    @property
    def moves(self) -> Array:
        """Whether each frame's channel changes at all."""
        return np.asarray(self.jumps.any(axis=1) | any(any(motion) for motion in self._motions))

    def gains_of(self, amounts: Array, frames: Array | slice = slice(None)) -> Array:
        """Those frames' gains `(frames, count, carriers)` for `amounts` `(frames, count, shapes)`."""
        shapes = self._shapes[frames]
        return np.asarray(amounts * shapes if self.count == 1 else amounts @ shapes)

    def gains(self, rows: Array) -> Array:
        """The channel `(frames, rows, carriers)` on those rows."""
        place = np.interp(self.layout.row_times[rows], self.times, np.arange(len(self.times)))
        if self.layout.group_rows == 1:
            return self.gains_of(self.amounts.take(np.rint(place).astype(int), axis=1))
        left = np.minimum(place.astype(int), len(self.times) - 2)
        part = (place - left).astype(np.float32)
        part = np.where(self.jumps[:, left + 1], np.rint(part), part)[..., None]
        return self.gains_of(self.amounts.take(left, axis=1) + part * np.diff(self.amounts, axis=1).take(left, axis=1))

    def _series(self, shape: int, nodes: Array | slice = slice(None)) -> tuple[Array, Array]:
        """A shape's measurements and their weights, at unit power."""
        level = float(self._powers[shape])
        return self._measured[:, nodes, shape] / level**0.5, self._weights[:, nodes] * level


def _likeliest(
    smoother: Smoother, motions: list[Motion], measured: Array, weights: Array, jumps: Array | None = None
) -> Motion:
    """The first of `motions`, unless another is clearly likelier."""
    some = slice(None, None, max(1, min(measured.size // _NODES_TRIED, len(measured) // 6)))
    sample = measured[some].copy(), weights[some].copy(), None if jumps is None else jumps[some].copy()
    likelihoods = [smoother.likelihood(motion, *sample) for motion in motions]
    likelihoods[0] += _MOTION_NATS
    return motions[int(np.argmax(likelihoods))]


def _true_jumps(smoother: Smoother, motion: Motion, measured: Array, weights: Array) -> Array:
    """The jumps under that `motion`, but for those of a frame that is likelier to fade a little faster than most."""
    jumps = smoother.jumps(motion, measured, weights)
    if not motion.doppler:
        return jumps
    faster = Motion(_FASTER * motion.doppler, motion.walk)
    for frame in np.flatnonzero(jumps.any(axis=1)):
        series = measured[frame, None], weights[frame, None]
        with_jumps = smoother.likelihood(motion, *series, jumps[frame, None])
        if smoother.likelihood(faster, *series, np.zeros_like(jumps[:1])) > with_jumps:
            jumps[frame] = False
    return jumps


def _shapes(groups: KnownGroups, noise: Array) -> tuple[Array, Array]:
    """What measures the amounts `(frames, carriers, shapes)`, and the shapes `(frames, shapes, carriers)`.

    They are orthonormal once the noise is made white, and each frame's strongest path is moved to no delay.
    """
    layout, modem = groups.layout, groups.layout.modem
    head = slice(layout.repeats - 1, layout.head_rows // layout.group_rows)
    # The channel hardly moves between adjacent groups, so their difference is noise.
    differences = power(np.diff(groups.raw_gains[:, head], axis=1))
    differences /= (noise[:, head][:, 1:] + noise[:, head][:, :-1])[..., None]
    colour = band_shape(differences.reshape(-1, modem.carriers), least=0.2)
    align = phasor(modem.frequencies * strongest_delay(modem, groups.clearest)[:, None])
    align = align if colour is None else align / np.sqrt(colour)
    fresh = slice(layout.repeats, None)
    scale = np.sqrt(layout.group_rows / noise[:, fresh, None]).astype(np.float32)
    vectors = (groups.raw_gains[:, fresh] * align[:, None] * scale).reshape(-1, modem.carriers)
    components, energies = _principal_components(vectors)
    most = int(0.75 * modem.alpha * groups.values)
    components = _smoothed(modem, components[:, :most], energies[:most], len(vectors))
    return align[..., None] * components.conj(), components.T / align[:, None]


def _smoothed(modem: Modem, components: Array, energies: Array, count: int) -> Array:
    """Few frames leave noise in the `components` of `count` vectors, so each is cut to the span of delays it needs."""
    cell, rows = modem.oversampling, components.T.astype(np.complex64)
    # The noise that each of a component's numbers holds, against its energy.
    noise = (1 + count / energies) / energies
    best, least = rows, 2 * modem.carriers * noise
    for span, centre in (2 * cell, 0), (6 * cell, cell), (16 * cell, 4 * cell), (2 * (modem.prefix + cell), 0):
        basis, shift = delay_basis(modem, span), phasor(modem.frequencies * centre)
        cut = (rows * shift) @ basis @ basis.T * shift.conj()
        cost = power(rows - cut).sum(axis=1, dtype=np.float64) + 2 * basis.shape[1] * noise
        best, least = np.where((cost < least)[:, None], cut, best), np.minimum(cost, least)
    return np.asarray(np.linalg.qr(best.T).Q, np.complex64)


def _principal_components(vectors: Array) -> tuple[Array, Array]:
    """Orthonormal columns for the directions in which `vectors` `(count, size)` stand out of noise of unit variance.

    The strongest comes first, and is always kept. Also returns the energy of `vectors` along each.
    """
    count, size = vectors.shape
    vectors = vectors.astype(np.complex128)
    gram = vectors.T @ vectors.conj() if size <= count else vectors.conj() @ vectors.T
    # Marchenko and Pastur's edge: noise alone gives no eigenvalue above it.
    edge = 1.1 * (np.sqrt(count) + np.sqrt(size)) ** 2
    energies, components = eigh(gram, subset_by_value=(edge, np.inf), check_finite=False)
    if not len(energies):
        energies, components = eigh(gram, subset_by_index=(len(gram) - 1,) * 2, check_finite=False)
    if size > count:
        components = vectors.T @ components
        components /= np.linalg.norm(components, axis=0) + TINY
    return components[:, ::-1], np.maximum(energies[::-1], 1)
