"""The receivers, on simulated links: `python -m benchmarks.receivers [classical] [clean] [distortion] [paper]`.

Every model is scored on a later capture with other payloads.
"""

from functools import partial
from pathlib import Path

import torch

import hwloop
from benchmarks.timing import heading, row, run_studies, timed
from hwloop.learn import train_receiver
from tests import links

CELLS = "BER (errors), and EVM unless the receiver decides."
LATER = {"channel.delay_samples": 7.7, "channel.gain_db": -17.0, "channel.phase_deg": 77.0}
AMPLIFIER = {"channel.amplifier.saturation_dbfs": -18.0, "channel.tx_irr_db": 18.0, "channel.rx_irr_db": 18.0}
SIMULATED = {
    "overdriven sim-vlc": ("sim-vlc", 0.8, "16qam", {"drive.vpp": 12.0}),
    "overdriven sim-vlc, OFDM": ("sim-vlc", 1.0, "256qam", {"drive.vpp": 10.0}),
    "overdriven sim-vlc, single carrier": (
        "sim-vlc",
        1.0,
        "64qam",
        {"drive.vpp": 10.0, "waveform.kind": "single-carrier"},
    ),
    "sim-radio, saturated, IRR 18 dB": ("sim-radio", 0.8, "qpsk", AMPLIFIER),
    "the same with no carrier offset": (
        "sim-radio",
        0.7,
        "qpsk",
        AMPLIFIER | {"channel.amplifier.saturation_dbfs": -15.0, "channel.cfo_hz": 0.0},
    ),
}
OUTSIDE = {
    "I/Q imbalance and a tube": ("sim-awgn", 0.8, "qpsk", partial(links.tube, drive=0.8), 18),
    "limiter": ("sim-awgn", 0.6, "qpsk", partial(links.limiter, drive=1.05), 18),
    "limiter, OFDM": ("sim-awgn", 1.0, "16qam", partial(links.limiter, drive=0.9), 22),
    "limiter, 16-QAM": ("sim-awgn", 0.6, "16qam", partial(links.limiter, drive=0.5), 45),
    "I and Q clipped hard": ("sim-awgn", 0.6, "16qam", partial(links.clip_rails, drive=0.55), 45),
    "amplifier between filters": ("sim-awgn", 0.7, "qpsk", partial(links.amplifier_between_filters, drive=1.6), 20),
    "LED with memory": ("sim-vlc", 0.8, "qpsk", partial(links.led, drive=1.9), 18),
    "LED with memory, OFDM": ("sim-vlc", 1.0, "16qam", partial(links.led, drive=0.8), 25),
}


def trained(path, model, loss="evm"):
    out = path.with_name(f"{model}-{loss}.safetensors")
    return out, timed(train_receiver, path, out, model=model, loss=loss, force=True).cpu_s


def cell(score):
    ber = f"{score.ber:.2e}" if score.bit_errors else f"< {score.ber_ci[1]:.1e}"
    return f"{ber} ({score.bit_errors})" + ("" if score.decides else f" {score.evm_db:.1f} dB")


def classical(folder):
    receivers = ["linear", "id", "tree"]
    heading(f"SEFDM through sync, with carrier and clock offset: {CELLS}", "alpha", "Eb/N0", *receivers)
    for alpha, ebn0_db in [(0.8, 8.3), (0.7, 8.6), (0.6, 10.3)]:
        settings = links.OFFSETS | {"waveform.alpha": alpha, "channel.ebn0_db": ebn0_db}
        path = links.simulate(folder / "link.h5", 1500, 1, settings)
        row(alpha, ebn0_db, *map(cell, hwloop.evaluate(path, receivers).results))


def clean(folder):
    names = "hybrid", "mlp", "split-mlp"
    heading(f"A clean link, with 528 symbols in all for training: {CELLS}", "alpha", "Eb/N0", "linear", "tree", *names)
    for alpha, ebn0_db, frames in [(0.8, 8.3, 500), (0.6, 10.3, 500), (0.8, 12.0, 2000), (0.6, 12.0, 2000)]:
        settings = links.OFFSETS | {"waveform.alpha": alpha, "channel.ebn0_db": ebn0_db}
        path = links.simulate(folder / "train.h5", 11, 1, settings)
        models = [trained(path, model)[0] for model in names]
        later = links.simulate(folder / "later.h5", frames, 2, settings | LATER)
        row(alpha, ebn0_db, *map(cell, hwloop.evaluate(later, ["linear", "tree", *models]).results))


def distortion(folder):
    columns = "Link", "alpha", "Modulation", "tree", "widely-linear", "hybrid, 11 frames", "416 frames", "Training, s"
    heading(f"Distortion: {CELLS}", *columns)
    for name, (bench, alpha, modulation, *rest) in (SIMULATED | OUTSIDE).items():
        settings = {"waveform.alpha": alpha, "waveform.modulation": modulation}

        def capture(path, frames, later, bench=bench, settings=settings, rest=rest, name=name):
            if name in OUTSIDE:
                return links.record(path, frames, 1 + later, settings, *rest, bench, later)
            moved = LATER | {"channel.gain_db": -4.0} if bench == "sim-vlc" else LATER
            return links.simulate(path, frames, 1 + later, settings | rest[0] | (moved if later else {}), bench)

        later = capture(folder / "later.h5", 300, True)
        scores = hwloop.evaluate(later, ["tree", "widely-linear"]).results
        for frames in (11, 416):
            model, seconds = trained(capture(folder / "train.h5", frames, False), "hybrid")
            scores += hwloop.evaluate(later, model).results
        row(name, alpha, modulation, *map(cell, scores), f"{seconds:.0f}")


def paper(folder):
    heading(f"OFDM turned by 30 degrees, Eb/N0 12 dB, 30,000 symbols: {CELLS}", "Receiver", "Score")
    settings = {"channel.phase_deg": 30.0, "channel.ebn0_db": 12.0}
    path = links.simulate(folder / "train.h5", 625, 1, settings)
    models = [trained(path, model, loss)[0] for model in ("mlp", "split-mlp") for loss in ("evm", "mse")]
    later = links.simulate(folder / "later.h5", 200, 2, settings | LATER)
    for score in hwloop.evaluate(later, ["linear", *models]).results:
        row(Path(score.receiver).stem, cell(score))


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_studies(classical, clean, distortion, paper)
