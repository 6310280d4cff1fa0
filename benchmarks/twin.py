"""How well twins fit and predict: `python -m benchmarks.twin [amplifier [FOLDER]] [fibre] [links] [evm] [receiver]`.

FOLDER is another of OpenDPD's data sets.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import hwloop
from benchmarks.timing import heading, row, run_studies, timed
from hwloop.learn import fit_captures, fit_twin, train_receiver
from tests.learn.twin.links import decibels, draw, faults

DATA = Path(__file__).parents[2] / "shared" / "data"
AMPLIFIER = DATA / "amplifier"
DRAWS = 500
ALPHA, MODULATION = "waveform.alpha", "waveform.modulation"
SATURATED = {"radio.tx_gain_db": 9, "channel.tx_irr_db": 20, "channel.rx_irr_db": 20}

PREDICTIONS = [
    ("sim-vlc", {"drive.vpp": 8}, [{ALPHA: 0.7}, {MODULATION: "16qam"}, {"drive.vpp": 6}]),
    ("sim-vlc", {"drive.vpp": 12, ALPHA: 0.6}, [{ALPHA: 1.0}, {ALPHA: 1.0, MODULATION: "64qam"}]),
    ("sim-radio", {}, [{ALPHA: 0.7}, {MODULATION: "16qam"}]),
    ("sim-radio", SATURATED, [{ALPHA: 0.7}, {MODULATION: "16qam"}]),
    ("sim-thz", {}, [{MODULATION: "qpsk"}, {MODULATION: "16qam"}]),
]
RECEIVERS = [
    ("sim-vlc", {"drive.vpp": 10, MODULATION: "256qam"}),
    ("sim-vlc", {"drive.vpp": 20, ALPHA: 0.6, "channel.optics.distance_m": 6}),
    ("sim-radio", SATURATED | {ALPHA: 0.6, "channel.ebn0_db": 11}),
    ("sim-thz", {}),
    ("sim-thz", {"waveform.kind": "multicarrier", "channel.ebn0_db": 18}),
]
"""Hard enough to leave errors to count."""


def record(bench, settings, path, frames, seed):
    bench = hwloop.load_bench(bench, settings | {"run.frames": frames, "run.seed": seed})
    return hwloop.run_capture(bench, path, force=True).points[0]


def named(settings):
    return " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items()) or "as shipped"


def memory_polynomial(sent):
    """41 linear and 5 conjugate taps, DC, and orders 2 to 7 on 9 taps: a size picked by hand for this amplifier."""
    columns = [np.roll(sent, lag) for lag in range(-20, 21)] + [np.roll(sent.conj(), lag) for lag in range(-2, 3)]
    columns += [np.roll(sent * abs(sent) ** order, lag) for order in range(1, 7) for lag in range(-4, 5)]
    return np.column_stack([*columns, np.ones(len(sent))])


def amplifier(folder):
    names = ("train_input", "train_output", "test_input", "test_output")
    data = next((Path(word) for word in sys.argv[1:] if Path(word).is_dir()), AMPLIFIER)
    sent, received, probe, truth = (np.loadtxt(data / f"{n}.csv", delimiter=",", skiprows=1) @ [1, 1j] for n in names)

    def nmse_db(predicted):
        return 10 * np.log10(np.mean(abs(predicted - truth) ** 2) / np.mean(abs(truth) ** 2))

    columns = "Samples", "Twin", "Weights", "CPU s", "Peak at 10 times the drive", "Memory polynomial"
    heading(f"NMSE in dB on the test set of {data.name}.", *columns)
    for count in (500, 3000, len(sent)):
        fit = timed(fit_twin, sent[:count], received[:count])
        twin, weights = fit.result, np.linalg.lstsq(memory_polynomial(sent)[:count], received[:count])[0]
        ours, theirs = nmse_db(twin.predict(probe)), nmse_db(memory_polynomial(probe) @ weights)
        peak = abs(twin.predict(10 * probe)).max() / abs(received).max()
        row(count, f"{ours:.2f}", twin.figures.weights, f"{fit.cpu_s:.1f}", f"{peak:.2f}", f"{theirs:.2f}")


def least_squares(sent, received, probe):
    """The best linear prediction: 81 taps on each of I and Q, and DC."""

    def columns(values):
        rails = [values.real, values.imag] if np.iscomplexobj(values) else [values]
        return np.column_stack(
            [np.ones(len(values)), *(np.roll(rail, lag) for rail in rails for lag in range(-20, 61))]
        )

    return columns(probe) @ np.linalg.lstsq(columns(sent), received)[0]


def fibre(folder):
    received, sent = loadmat(DATA / "radio-over-fibre" / "10km_16QAM_28_3.mat")["dataToSave"].T
    bits = np.loadtxt(DATA / "fibre-ook" / "sent.csv", delimiter=",").ravel()
    light = np.fromfile(DATA / "fibre-ook" / "received.bin", np.int8)[174_838:][: len(bits)]
    names = "compression_db", "snr_db", "skew_s", "phase_noise_deg", "weights"
    heading("Fitted to the first half. NMSE in dB on the second.", "Pair", "Twin", "Linear filter", *names, "CPU s")
    for name, pair in {"radio-over-fibre": (sent, received), "fibre-ook": (bits, light)}.items():
        (known, probe), (answer, truth) = (np.split(values, 2) for values in pair)
        fit = timed(fit_twin, known, answer)
        predictions = fit.result.predict(probe), least_squares(known, answer, probe)
        errors = (f"{decibels((each - truth)[100:-100], truth):.2f}" for each in predictions)
        row(name, *errors, *(f"{fit.result.figures[key]:.3g}" for key in names), f"{fit.cpu_s:.1f}")


def links(folder):
    heading(f"Of {DRAWS} random links, those whose twin misses a limit.", "Link", "Faults")
    for seed in range(DRAWS):
        case = draw(seed, most_samples=30_000)
        if found := faults(case):
            row(case.description, "; ".join(found))


def evm(folder):
    heading("In dB.", "Recorded", "NMSE; floor", "CPU s", "Then sent", "EVM on the bench", "On the twin")
    for bench, settings, others in PREDICTIONS:
        record(bench, settings, folder / "recorded.h5", 100, 1)
        fit = timed(fit_captures, folder / "recorded.h5", folder / "twin.toml", force=True)
        figures = fit.result.figures
        fitted = (
            f"{bench} {named(settings)}",
            f"{figures.nmse_db:.1f}; {figures.noise_floor_db:.1f}",
            f"{fit.cpu_s:.1f}",
        )
        for other in [{}, *others]:
            true = record(bench, settings | other, folder / "other.h5", 100, 2).evm_db
            predicted = record(folder / "twin.toml", other, folder / "other.h5", 100, 3).evm_db
            row(*fitted, named(other) if other else "as recorded", f"{true:.2f}", f"{predicted:.2f}")


def scored(score):
    """A receiver that decides has no EVM to quote."""
    errors = f"{score.ber:.2e} ({score.bit_errors})"
    return errors if score.quotable_evm_db is None else f"{errors} {score.quotable_evm_db:.1f} dB"


def receiver(folder):
    heading("BER (errors) and EVM.", "Bench", "Best classical", "hybrid, trained on the bench", "On the twin")
    for bench, settings in RECEIVERS:
        record(bench, settings, folder / "bench.h5", 60, 1)
        fit_captures(folder / "bench.h5", folder / "twin.toml", force=True)
        record(folder / "twin.toml", {}, folder / "twin.h5", 60, 2)
        classical = record(bench, settings, folder / "test.h5", 100, 3).receiver
        models = [folder / f"{name}.model" for name in ("bench", "twin")]
        for model in models:
            train_receiver(model.with_suffix(".h5"), model, model="hybrid", device="cpu", force=True)
        results = hwloop.evaluate(folder / "test.h5", [classical, *models]).results
        row(f"{bench} {named(settings)}", *map(scored, results))


if __name__ == "__main__":
    run_studies(amplifier, fibre, links, evm, receiver)
