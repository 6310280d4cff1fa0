"""Coded SEFDM beside OFDM, and the LLRs of `tree`, all simulated: `python -m benchmarks.coded [sefdm] [llrs]`."""

import logging

import numpy as np

import hwloop
from benchmarks.timing import heading, row, run_studies
from hwloop.phy import detectors
from hwloop.phy.constellation import to_bits
from hwloop.phy.layout import frame_layout
from hwloop.phy.llrs import bit_information
from hwloop.phy.waveform import Waveform
from tests.links import matched_filter_outputs

LINKS = [
    ("qpsk", 1.0, 5 / 8, "linear", 1.5),
    ("qpsk", 0.8, 1 / 2, "tree", 2.0),
    ("qpsk", 0.8, 1 / 2, "linear", 2.0),
    ("qpsk", 1.0, 5 / 6, "linear", 2.75),
    ("16qam", 1.0, 5 / 12, "linear", 2.5),
    ("qpsk", 0.8, 2 / 3, "tree", 3.0),
    ("qpsk", 0.8, 2 / 3, "linear", 4.0),
    ("16qam", 1.0, 5 / 6, "linear", 6.0),
    ("16qam", 0.8, 2 / 3, "tree", 9.0),
]
"""Modulation, alpha, code rate, receiver, and an Eb/N0 below the waterfall."""


def sefdm(folder):
    heading("Eb/N0 for a coded BER of 1e-3", "bit/s/Hz", "Modulation", "Alpha", "Code rate", "Receiver", "Eb/N0 dB")
    for modulation, alpha, rate, receiver, lowest in LINKS:
        waveform = {"waveform.modulation": modulation, "waveform.alpha": alpha, "waveform.code_rate": rate}
        bench = hwloop.load_bench("sim-awgn", waveform | {"run.seed": 1})
        levels = lowest + np.arange(10) / 4
        curves = hwloop.ber_curves(bench, None, levels, receivers=receiver, errors=100, max_bits=1_000_000)
        efficiency = bench.waveform.bits_per_symbol * rate / alpha
        row(
            f"{efficiency:.2f}",
            modulation,
            f"{alpha:g}",
            f"{rate:.3f}",
            receiver,
            f"{curves.threshold_db[receiver]:.2f}",
        )


def llrs(folder, links=60):
    """On random links whose raw BER is from 2 to 15%, and which the blend's constants were not fitted to."""
    rng = np.random.default_rng(2)
    found = []
    while len(found) < links:
        bits = int(rng.choice([2, 4, 6]))
        modulation = {2: "qpsk", 4: "16qam", 6: "64qam"}[bits]
        alpha = float(rng.uniform(0.5 + bits / 20, 0.96))
        carriers = int(rng.choice([16, 24, 40, 64, 128, 256]))
        layout = frame_layout(Waveform(subcarriers=carriers, alpha=alpha, modulation=modulation))
        noise = 10 ** (-rng.uniform(2 * bits - 5, 2 * bits + 4) / 10) / bits
        labels = rng.integers(0, 2**bits, (1024 // carriers, 48, carriers), np.uint8)
        gains = np.ones((len(labels), carriers), np.complex64)
        received = matched_filter_outputs(layout.constellation[labels], gains, alpha, noise, rng)
        arguments = layout, received, gains, np.full(len(labels), noise, np.float32)
        tree, linear = (detectors.detect(name, *arguments).llrs for name in ("tree", "linear"))
        sent = to_bits(labels, bits)
        if 0.02 < (ber := np.mean((tree > 0) != sent)) < 0.15:
            predicted = np.mean(1 / (1 + np.exp(np.abs(tree))))
            found.append((predicted / ber, (bit_information(tree, sent) - bit_information(linear, sent)) / sent.size))
    heading(f"The LLRs of `tree` on {links} links", "", "Least", "5%", "Median", "95%", "Most")
    for name, values in zip(
        ("BER that they predict, over the true one", "BMI per bit, above `linear`'s"), np.transpose(found), strict=True
    ):
        row(name, *(f"{value:.3f}" for value in np.quantile(values, [0, 0.05, 0.5, 0.95, 1])))


if __name__ == "__main__":
    logging.getLogger("hwloop").setLevel(logging.WARNING)
    run_studies(sefdm, llrs)
