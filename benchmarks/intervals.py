"""How often 95% intervals hold the truth, all simulated: `python -m benchmarks.intervals [uncoded] [coded] [bmi]`.

The truth is the mean over all seeds. A width is the median one, over that of an interval that knew the true spread
between seeds (3.92 standard deviations), so 1 is the best possible.
"""

import logging
from contextlib import chdir

import numpy as np

import hwloop
from benchmarks.timing import heading, row, run_studies
from hwloop.bench.shipped import shipped_benches
from hwloop.learn.mapper.round_trips import Courier, Usage

SEEDS = 200
COLUMNS = "Mean", "Covered", "Width", "Median interval over the mean"
NO_OFFSETS = {"channel.cfo_hz": 0, "channel.clock_ppm": 0}
WITH_ERRORS = {
    "sim-awgn": {"channel.ebn0_db": 7},
    "sim-radio": {"waveform.modulation": "64qam"},
    "sim-vlc": {"waveform.modulation": "64qam", "drive.vpp": 6},
}
"""For the benches that make few errors or none as shipped."""
WATERFALL_DB = {"sim-awgn": 1.25, "sim-vlc": 1.25, "sim-radio": 1.5, "sim-thz": 6.2, "sim-fading": 9}


def links():
    """Every shipped simulated bench by name, without and with offsets. An LED has a clock, but no carrier."""
    for name in shipped_benches():
        if name.startswith("sim-"):
            bench = hwloop.load_bench(name)
            carrier_hz = 0 if bench.waveform.is_real else 0.0048 * bench.waveform.bandwidth_hz
            yield name, "no", NO_OFFSETS
            yield name, "yes", {"channel.cfo_hz": carrier_hz, "channel.clock_ppm": 20}


def seeded(name, settings):
    return (hwloop.load_bench(name, settings | {"run.seed": seed}) for seed in range(SEEDS))


def cells(values, intervals, pattern=".2e"):
    truth = np.mean(values)
    low, high = np.transpose(intervals)
    covered = f"{np.mean((low <= truth) & (truth <= high)):.1%}"
    if not np.std(values):
        return format(truth, pattern), covered, "", ""
    width = np.median(high - low) / (3.92 * np.std(values))
    relative = f"{np.median(low) / truth:.3g} to {np.median(high) / truth:.3g}"
    return format(truth, pattern), covered, f"{width:.2f}", relative


def uncoded(folder):
    def measure(name, offsets, settings, changes):
        scores = []
        for bench in seeded(name, settings | changes):
            hwloop.run_capture(bench, folder / "capture.h5", force=True)
            scores += hwloop.evaluate(folder / "capture.h5", "linear").results
        named = ", ".join(f"{key.partition('.')[2]} {value}" for key, value in changes.items())
        row(name, named, offsets, *cells([score.ber for score in scores], [score.ber_ci for score in scores]))

    heading(f"`evaluate`'s BER on 100 frames, over {SEEDS} seeds.", "Bench", "Changes", "Offsets", *COLUMNS)
    for name, offsets, settings in links():
        measure(name, offsets, settings, {})
        if name in WITH_ERRORS:
            measure(name, offsets, settings, WITH_ERRORS[name])
    measure("sim-radio", "no", NO_OFFSETS, WITH_ERRORS["sim-radio"] | {"run.frames_per_burst": 50})


def coded(folder):
    def measure(name, sync, settings, **options):
        points = []
        for bench in seeded(name, settings):
            curves = hwloop.ber_curves(bench, "qam-compensated", WATERFALL_DB[name], **options)
            points += curves.results
            if curves.capture:
                curves.capture.unlink()
        bits, blocks = (
            cells([point[rate] for point in points], [point[f"{rate}_ci"] for point in points])
            for rate in ("ber", "bler")
        )
        row(name, WATERFALL_DB[name], sync, *bits, *blocks[:3])

    heading(f"`ber`'s BER, then its BLER, over {SEEDS} seeds.", "Bench", "Eb/N0 dB", "Sync", *COLUMNS, *COLUMNS[:3])
    for name, offsets, settings in links():
        if offsets == "no" and hwloop.load_bench(name).channel.fading is None:
            measure(name, "ideal", settings, max_bits=300_000)
        sync = "frames, offsets" if offsets == "yes" else "frames"
        with chdir(folder):
            measure(name, sync, settings, through_bench=True)


def bmi(folder):
    heading(f"`train mapper`'s BMI of QAM, over {SEEDS} seeds.", "Bench", "Offsets", *COLUMNS)
    for name, offsets, settings in links():
        checks = []
        for bench in seeded(name, settings | {"waveform.modulation": "64qam", "channel.ebn0_db": 12}):
            with hwloop.open_bench(bench) as rig:
                courier = Courier(rig, bench, Usage())
                checks.append(courier.send(bench.waveform.constellation, courier.frames_for(2**18)).check())
        row(name, offsets, *cells([check.bmi for check in checks], [check.interval for check in checks], ".3f"))


if __name__ == "__main__":
    logging.getLogger("hwloop").setLevel(logging.ERROR)
    run_studies(uncoded, coded, bmi)
