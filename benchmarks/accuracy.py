"""Lost frames, and QPSK's distance from theory, through a channel that shares no code with hwloop.

python -m benchmarks.accuracy
"""

import tempfile
from pathlib import Path

import numpy as np

import hwloop
from benchmarks.timing import heading, row
from tests import outside

CASES = [
    ({}, 4, 1000),
    ({}, 8, 3000),
    ({"subcarriers": 8}, 4, 3000),
    ({"subcarriers": 1024}, 4, 40),
    ({"symbols_per_frame": 2000}, 4, 20),
    ({"kind": "single-carrier"}, 4, 500),
    ({}, -3.01, 2000),
]


def through_outside_channel(bench, ebn0_db, folder, rng):
    made = hwloop.generate(bench, folder / "tx.cf32", force=True)
    sent, waveform = np.fromfile(made.path, np.complex64), bench.waveform
    noise = waveform.rms**2 * waveform.oversampling / (2 * 10 ** (ebn0_db / 10))
    cfo = 2 / (waveform.subcarriers * waveform.oversampling)
    with (folder / "rx.cf32").open("wb") as file:
        for piece in np.array_split(sent.reshape(made.frames, -1), 10):
            offsets = {"delay": 100 + 900 * rng.random(), "cfo": cfo, "ppm": 40, "dc": 0.2}
            outside.channel(piece.ravel(), rng, noise=noise, gain=0.03j, **offsets).tofile(file)
    return hwloop.import_recording(folder / "rx.cf32", folder / "rx.h5", made.bench_path, force=True)


def show(label, ebn0_db, summary):
    (point,) = summary.points
    loss = outside.qpsk_loss_db(point.ber, ebn0_db)
    row(label, f"{ebn0_db:.0f}", f"{point.frames_lost} of {point.frames_sent:,}", f"{point.ber:.3e}", f"{loss:.2f}")


def main():
    heading("QPSK through sync.", "Link", "Eb/N0, dB", "Frames lost", "BER", "From theory, dB")
    with tempfile.TemporaryDirectory() as name:
        for waveform, ebn0_db, frames in CASES:
            overrides = {f"waveform.{key}": value for key, value in waveform.items()}
            bench = hwloop.load_bench("sim-awgn", overrides | {"run.frames": frames, "run.seed": 1})
            label = ", ".join(["Outside channel", *(f"{key} = {value}" for key, value in waveform.items())])
            show(label, ebn0_db, through_outside_channel(bench, ebn0_db, Path(name), np.random.default_rng(1)))
        for ebn0_db in (4, 8):
            bench = hwloop.load_bench("sim-awgn", {"channel.ebn0_db": ebn0_db, "run.frames": 3000, "run.seed": 1})
            show("`sim-awgn`", ebn0_db, hwloop.run_capture(bench, Path(name) / "run.h5", force=True))


if __name__ == "__main__":
    main()
