"""One point of a BER curve on a simulated link, with ideal sync."""

from dataclasses import dataclass, replace

import numpy as np

from hwloop.arrays import Array, one_blas_thread
from hwloop.capture.batches import FrameBatch
from hwloop.channel.link import Link
from hwloop.channel.symbols import SymbolLink
from hwloop.phy.constellation import qam
from hwloop.phy.layout import frame_layout
from hwloop.phy.variation import Variation
from hwloop.phy.waveform import Waveform
from hwloop.scoring.decoding import frame_seconds
from hwloop.studies.ber.counting import CodedPoint, Coding, Tally
from hwloop.studies.ber.precompensation import SOUNDING_VALUES, image_weight, precompensated
from hwloop.studies.ber.schemes import Scheme

_BLOCK_BITS = 2**19
_PILOTS, _LEAST_PILOT_ROWS = 4096, 256
"""So many that a fit to them costs under 0.04 dB."""
_COLOURED = 1.5
"""Carriers whose noise and distortion differ by less than this factor may do so by chance."""


@dataclass(frozen=True)
class IdealTask:
    link: Link
    scheme: Scheme
    coding: Coding
    ebn0_db: float
    seed: int


def measure_until_clean(tasks: list[IdealTask]) -> list[CodedPoint]:
    """In turn, up to the first point with no errors. Each one after it would take as long, and show no more."""
    points = []
    for task in tasks:
        points.append(_measure(task))
        if not points[-1].bit_errors:
            break
    return points


def _measure(task: IdealTask) -> CodedPoint:
    """Bits and noise depend on the seed and Eb/N0 alone, so all schemes meet the same ones, in any process."""
    waveform, coding, link = task.link.waveform, task.coding, SymbolLink(task.link)
    carriers, esn0_db = waveform.carriers, waveform.esn0_db(task.ebn0_db)
    rng = np.random.Generator(np.random.SFC64([task.seed, round(1e6 * task.ebn0_db) % 2**32]))
    points, tally = task.scheme.points(link, waveform, esn0_db), Tally(coding)
    # Counting at the mapper is the I/Q paper's way, where the receiver does not even scale out the mixers' gain.
    known = link.balanced if task.link.channel.ebn0_at == "mapper" else link
    gains, variances = known.gains, known.noise_variance(esn0_db) + known.distortion
    weight = _image_weight(link, waveform, esn0_db, task.seed) if task.scheme.precompensates else 0
    with one_blas_thread():
        while count := min(tally.wanted, max(1, _BLOCK_BITS // coding.code.n)):
            rows = -(-count * coding.symbols // carriers)
            messages, words, labels = tally.draw(count, rows * carriers, rng)
            pilots = rng.choice(qam(2), (1, max(_PILOTS // carriers, _LEAST_PILOT_ROWS), carriers))
            sent = [points.take(labels).reshape(1, rows, carriers), pilots]
            sent_payload, sent_pilots = precompensated(weight, *sent) if weight else sent
            outputs = link.with_pilots(sent_payload, sent_pilots, rng, esn0_db)
            llrs = task.scheme.receiver(_batch(waveform, *outputs, pilots, gains, variances).sending(points)).llrs
            tally.add(messages, words, llrs.reshape(-1)[: words.size].reshape(words.shape))
    point = tally.point(task.scheme.name, task.ebn0_db, esn0_db, link.sdnr_db(esn0_db))
    frames = point.blocks * coding.symbols / (waveform.symbols * carriers)
    return replace(point, rate_bps=tally.delivered / (frames * frame_seconds(waveform)))


def _batch(
    waveform: Waveform, outputs: Array, pilot_outputs: Array, pilots: Array, gains: Array, variances: Array
) -> FrameBatch:
    """One long frame. `gains` and `variances` `(carriers,)` take any I/Q image for noise."""
    layout = frame_layout(waveform)
    # A frame's known rows open with a preamble that repeats, and receivers pass over the repeats.
    repeats = ((0, 0), (layout.preamble_rows - layout.group_rows, 0), (0, 0))
    noise = variances.mean(dtype=np.float32, keepdims=True)
    colour = (variances / noise)[None].astype(np.float32) if variances.max() > _COLOURED * variances.min() else None
    received, sent = (np.pad(rows, repeats, "wrap") for rows in (pilot_outputs, pilots))
    return FrameBatch(layout, outputs, gains[None], noise, received, sent, Variation(noise_by_subcarrier=colour))


def _image_weight(link: SymbolLink, waveform: Waveform, esn0_db: float, seed: int) -> complex:
    """Measured through the link, as it would be on hardware."""
    rng = np.random.default_rng(seed)
    known = rng.choice(qam(2), (1, max(SOUNDING_VALUES // waveform.carriers, _LEAST_PILOT_ROWS), waveform.carriers))
    return image_weight(waveform, link(known, rng, esn0_db), known)
