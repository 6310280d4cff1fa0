"""NR LDPC decoding and the coded BER loop, in message bits."""

from functools import partial

import numpy as np

import hwloop
from benchmarks.timing import heading, race, row, timed
from hwloop.phy.ldpc import NrLdpc

CODES = [(750, 1500, 1.5), (100, 200, 2.5), (200, 1000, 1.1), (2000, 2400, 3.3), (4224, 8448, 1.1)]
"""k, n, and an Eb/N0 where BPSK's BER is near 1e-3."""
LOOP_EBN0_DB = 6.1
UNIT = "bit/s"


def noisy_llrs(code, count, ebn0_db):
    """The same bits and noise at every Eb/N0."""
    rng = np.random.default_rng(0)
    bits, variance = rng.integers(0, 2, (count, code.k), np.uint8), code.n / code.k / 2 / 10 ** (ebn0_db / 10)
    received = 2.0 * code.encode(bits) - 1 + variance**0.5 * rng.standard_normal((count, code.n))
    return bits, (2 * received / variance).astype(np.float32)


def gap_db(code, count, ebn0_db, ber):
    """The Eb/N0 that hwloop needs beyond `ebn0_db` to reach `ber`."""
    shifts = np.linspace(0.2, -0.2, 11)
    trials = (noisy_llrs(code, count, ebn0_db + shift) for shift in shifts)
    rates = [(code.decode(llrs) != bits).mean() for bits, llrs in trials]
    return np.interp(ber, np.maximum.accumulate(rates), shifts)


def decode(session):
    peer = session.peer("sionna")
    caption = (
        "LDPC decoding, in Mbit per CPU second. The gap is the Eb/N0 that hwloop needs beyond the peer for the peer's "
        "BER, on the same bits and noise; below 0 is better."
    )
    heading(caption, "Code (n, k)", "hwloop", peer.name, "Ratio", "Peer's BER", "Gap, dB")
    for k, n, ebn0_db in CODES:
        code, count = NrLdpc(k, n), session.scaled(2_000_000 / n)
        bits, llrs = noisy_llrs(code, count, ebn0_db)
        ber = (peer.run("decode", k, llrs).result != bits).mean()
        gap, batch = gap_db(code, count, ebn0_db, ber), llrs[: 50_000 // k]
        runs = race(partial(timed, code.decode, llrs), partial(peer.run, "decode", k, batch), warm_up=False)
        own, other = (run.result.size / run.cpu_s for run in runs)
        row(f"({n}, {k})", f"{own / 1e6:.1f}", f"{other / 1e6:.3f}", f"{own / other:.0f}", f"{ber:.0e}", f"{gap:+.2f}")
        if (k, n, ebn0_db) == CODES[0]:
            work = f"LDPC decoding within 0.1 dB (it is {gap:+.2f})"
            session.faster(work, own, peer.name, other, UNIT, 100, gap <= 0.1)


def loop(session):
    peer = session.peer("sionna")

    def curve(scheme, irr_db):
        bench = hwloop.load_bench("sim-thz", {"channel.tx_irr_db": irr_db, "channel.rx_irr_db": irr_db, "run.seed": 1})
        limits = {"errors": 10**9, "max_bits": session.scaled(10_000_000)}
        return timed(lambda: hwloop.ber_curves(bench, scheme, LOOP_EBN0_DB, bits=6, **limits).results[0].bits)

    theirs = partial(peer.run, "coded_link", LOOP_EBN0_DB, session.scaled(6))
    *ours, other = race(partial(curve, "qam", None), partial(curve, "qam-compensated", 20), theirs)
    for work, own in zip(["Coded BER loop, 64-QAM", "The same with I/Q imbalance, compensated"], ours, strict=True):
        session.faster(work, own.result / own.cpu_s, peer.name, other.result / other.cpu_s, UNIT, 40)
