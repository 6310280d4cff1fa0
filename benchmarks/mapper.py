"""Learned mappers beside QAM, all simulated: `python -m benchmarks.mapper [coded] [seeds] [vlc] [twin] [paper]`."""

import numpy as np

import hwloop
from benchmarks.timing import heading, row, run_studies, timed
from hwloop.learn import train_mapper
from hwloop.studies.ber import ber_curves

THRESHOLDS = "Eb/N0 in dB for coded BER 1e-3 (and CPU time to train)."
CLASSICAL = "qam", "qam-compensated", "qam-precompensated", "shaped", "shaped-precompensated"
LOWEST_DB = {2: 1.0, 4: 3.0, 6: 5.2}
AMPLIFIER = {"channel.amplifier.saturation_dbfs": -9, "channel.amplifier.am_pm_deg": 10}
ECHOES = {"channel.taps": [[1, 0], [0, 0], [0.25, 0.1], [0, 0], [-0.05, 0.1]]}


def imbalanced(irr_db, seed=1, **changes):
    settings = {"channel.tx_irr_db": irr_db, "channel.rx_irr_db": irr_db, "run.seed": seed}
    return hwloop.load_bench("sim-thz", {"waveform.code_rate": 0.5} | settings | changes)


def trained(bench, folder, **options):
    run = timed(train_mapper, bench, folder / "mapper.safetensors", force=True, **options)
    return run.result, run.cpu_s


def threshold_db(irr_db, bits, scheme):
    """Eb/N0 at coded BER 1e-3, walking up the curve until it is crossed."""
    bench, levels, rates = imbalanced(irr_db), [], []
    for level in np.arange(LOWEST_DB[bits], 12, 0.2).tolist():
        (point,) = ber_curves(bench, [scheme], [level], bits=bits, errors=200, max_bits=3_000_000).results
        levels.append(level)
        rates.append(np.log10(max(point.ber, 1e-7)))
        if point.ber < 1e-3:
            return f"{np.interp(-3, rates[:-3:-1], levels[:-3:-1]):.2f}"
    return "never"


def learned_cell(irr_db, bits, folder, seed=1, **options):
    result, seconds = trained(imbalanced(irr_db, seed), folder, bits=bits, **options)
    return f"{threshold_db(irr_db, bits, result.path)} ({seconds:.0f} s)"


def captured(bench, modulation, receiver, folder, frames=300):
    """On other payloads and noise than training met."""
    bench = hwloop.load_bench(bench, {"waveform.modulation": modulation, "run.seed": 99, "run.frames": frames})
    hwloop.run_capture(bench, folder / "capture.h5", force=True)
    return hwloop.evaluate(folder / "capture.h5", [receiver]).results[0]


def coded(folder):
    heading(THRESHOLDS, "m, IRR", *(f"`{name}`" for name in (*CLASSICAL, "conventional", "rl")))
    for bits, irr_db in ((6, 15), (6, 20), (4, 15), (2, 15)):
        classical = (threshold_db(irr_db, bits, scheme) for scheme in CLASSICAL)
        learned = (learned_cell(irr_db, bits, folder, method=method) for method in ("conventional", "rl"))
        row(f"{bits}, {irr_db}", *classical, *learned)


def seeds(folder):
    heading(THRESHOLDS, "Seed (m 6, IRR 15)", "conventional", "rl")
    for seed in (2, 3):
        row(seed, *(learned_cell(15, 6, folder, seed, method=method) for method in ("conventional", "rl")))


def paper(folder):
    heading(THRESHOLDS, "Paper's preset (m 6, IRR 15)", "Eb/N0")
    for method in ("conventional", "rl"):
        row(method, learned_cell(15, 6, folder, method=method, preset="paper"))


def vlc(folder):
    heading("BMI (and uncoded BER).", "Vpp, m", "SDNR dB", "QAM, linear", "Learned, linear", "Learned, its demapper")
    for vpp, bits in ((8, 6), (8, 8), (12, 6)):
        bench = hwloop.load_bench("sim-vlc", {"drive.vpp": vpp, "run.seed": 1})
        result, _ = trained(bench, folder, bits=bits, method="rl")
        pairs = (f"{2**bits}qam", "linear"), (result.path, "linear"), (result.path, result.path)
        scores = (captured(bench, *pair, folder) for pair in pairs)
        row(f"{vpp}, {bits}", f"{result.sdnr_db:.1f}", *(f"{score.bmi:.3f} ({score.ber:.1e})" for score in scores))


def twin(folder):
    links = {
        "imbalance": {},
        "+ amplifier": AMPLIFIER,
        "+ amplifier, phase noise": AMPLIFIER | {"channel.linewidth_hz": 500},
        "+ amplifier, echoes": AMPLIFIER | ECHOES,
    }

    def cell(changes, **options):
        bench = imbalanced(15, **changes, **{"channel.ebn0_db": 5})
        result, seconds = trained(bench, folder, bits=6, **options)
        bmi = captured(bench, result.path, result.path, folder).bmi
        return f"{bmi:.3f} ({result.round_trips}, {result.channel_uses:,}, {seconds:.0f} s)"

    heading("BMI (round trips, channel uses, CPU time).", "Link", "conventional", "twin", "rl")
    for name, changes in links.items():
        row(name, *(cell(changes, method=method) for method in ("conventional", "twin", "rl")))
    for steps in (25, 50, 100):
        row(f"imbalance, rl for {steps} steps", "", "", cell({}, method="rl", steps=steps))


if __name__ == "__main__":
    run_studies(coded, seeds, vlc, twin, paper)
