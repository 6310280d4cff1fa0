"""The tree search on a known flat channel."""

from functools import partial

import numpy as np

from benchmarks.speed.session import rate
from benchmarks.timing import heading, race, row, timed
from hwloop.phy import detectors
from hwloop.phy.constellation import to_bits
from hwloop.phy.layout import frame_layout
from hwloop.phy.waveform import Waveform
from tests.links import matched_filter_outputs

LINKS = [(0.8, 8.3), (0.7, 8.6), (0.6, 10.3)]
"""Alpha, and an Eb/N0 at which BER is near 1e-4."""
SIZES = [
    (16, 0.8, "qpsk", 8.5),
    (256, 0.7, "qpsk", 8.6),
    (1024, 0.7, "qpsk", 8.6),
    (1024, 0.8, "qpsk", 18.0),
    (64, 0.8, "16qam", 13.0),
    (64, 0.8, "256qam", 25.0),
    (64, 0.6, "qpsk", 0.0),
]
SYMBOLS = 48
UNIT = "symbols/s"


class FlatLink:
    def __init__(self, carriers, alpha, modulation, ebn0_db, frames):
        waveform, rng = Waveform(subcarriers=carriers, alpha=alpha, modulation=modulation), np.random.default_rng(0)
        self.layout, self.noise = frame_layout(waveform), 10 ** (-waveform.esn0_db(ebn0_db) / 10)
        self.labels = rng.integers(0, len(self.layout.constellation), (frames, SYMBOLS, carriers), np.uint8)
        self.gains = np.ones((frames, carriers), np.complex64)
        self.received = matched_filter_outputs(
            self.layout.constellation[self.labels], self.gains, alpha, self.noise, rng
        )

    def tree(self):
        noise = np.full(len(self.gains), self.noise, np.float32)
        return timed(lambda: detectors.detect("tree", self.layout, self.received, self.gains, noise).labels)

    def k_best(self, peer, frames):
        return peer.run("k_best", self.layout.modem.correlation, self.received[:frames], self.noise)

    def bits(self, labels):
        return to_bits(labels, self.layout.waveform.bits_per_symbol)


def symbol_rate(run):
    return len(run.result) * SYMBOLS / run.cpu_s


def detect(session):
    peer, frames = session.peer("sionna"), session.scaled(64)
    caption = f"SEFDM, 64 subcarriers, QPSK: symbols per CPU second, and bit errors in the same {frames} frames."
    heading(caption, "alpha, Eb/N0", "`tree`", "K-best, 64 paths", "Ratio", "Errors, `tree`", "Errors, K-best")
    for alpha, ebn0_db in LINKS:
        link = FlatLink(64, alpha, "qpsk", ebn0_db, 16 * frames)
        sent, theirs = link.bits(link.labels[:frames]), link.k_best(peer, frames).result
        own_run, peer_run = race(link.tree, partial(link.k_best, peer, session.scaled(16)), warm_up=False)
        own_errors, peer_errors = (int((bits != sent).sum()) for bits in (link.bits(own_run.result[:frames]), theirs))
        own, other = symbol_rate(own_run), symbol_rate(peer_run)
        row(f"{alpha}, {ebn0_db} dB", rate(own), rate(other), f"{own / other:.0f}", own_errors, peer_errors)
        work = f"SEFDM detection at BER near 1e-4, alpha {alpha}"
        session.faster(work, own, f"{peer.name} K-best", other, UNIT, 200, own_errors <= peer_errors)
    own = symbol_rate(*race(FlatLink(64, 0.6, "qpsk", 18.0, 16 * frames).tree))
    session.target("The same at Eb/N0 18 dB", f"{rate(own)} {UNIT}", "", rate(own), "1 M", own >= 1e6)


def sizes(session):
    heading("`tree` on a known channel.", "Subcarriers", "alpha", "Modulation", "Eb/N0, dB", "BER", "Symbols per CPU s")
    for size in SIZES:
        link = FlatLink(*size, frames=session.scaled(2**14 / size[0]))
        (run,) = race(link.tree, rounds=3, warm_up=False)
        row(*size, f"{(link.bits(run.result) != link.bits(link.labels)).mean():.1e}", rate(symbol_rate(run)))
