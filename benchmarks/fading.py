"""Sync on links that fade, step or meet interference, beside a receiver that knows the channel and the noise.

python -m benchmarks.fading [tdl] [steps] [speed]

The fading is Sionna's. Both receivers are scored on the same samples, and on the frames that hwloop keeps.
"""

from functools import partial

from benchmarks.timing import heading, race, row, run_studies, timed
from hwloop.phy import detectors
from hwloop.phy.sync import Receiver
from tests.moving import STREAM, MovingLink, Tally

DRAWS, FRAMES = 10, 50
FADES = [
    *((model, spread_ns, doppler_hz, 21, {}) for model in "AC" for spread_ns in (30, 300) for doppler_hz in (10, 100)),
    ("A", 1000, 100, 21, {}),
    ("C", 1000, 100, 21, {}),
    ("A", 100, 100, 10, {}),
    ("C", 300, 100, 33, {}),
    ("C", 300, 100, 30, {"modulation": "64qam"}),
    ("C", 300, 100, 24, {"alpha": 0.8}),
    ("A", 30, 100, 21, {"kind": "single-carrier"}),
    ("C", 300, 200, 21, {}),
    ("C", 300, 400, 21, {}),
    ("C", 300, 400, 21, {"pilot_spacing": 4}),
]
TROUBLES = {
    "None": lambda link: link,
    "A step of 3 dB in each frame": lambda link: link.step(3, 1),
    "A step of 6 dB in each frame": lambda link: link.step(6, 1),
    "The same in the signal alone, with 50 degrees": lambda link: link.step(-6, 1, degrees=50, noise_too=False),
    "Two steps of 6 dB for each frame": lambda link: link.step(6, 0.5),
    "Noise 10 dB under the signal, 5% of the time": lambda link: link.interfere(-10, 500, 1),
    "Noise as strong as the signal, 10% of the time": lambda link: link.interfere(0, 1000, 1),
    "Noise 20 dB over the signal, 10% of the time": lambda link: link.interfere(20, 1000, 1),
}
COLUMNS = "Frames scored", "BER", "Known channel", "Ratio", "BMI, of the known channel's"


def figures(trouble, esn0_db, waveform):
    links = (trouble(MovingLink(FRAMES, esn0_db, seed, **waveform)) for seed in range(DRAWS))
    tally = sum((link.score() for link in links), Tally())
    rates = (f"{errors / tally.bits:.2e}" for errors in (tally.errors, tally.known_errors))
    return f"{tally.scored / tally.frames:.1%}", *rates, f"{tally.ber_ratio:.2f}", f"{tally.bmi_ratio:.1%}"


def described(waveform):
    return ", ".join(f"{key} {value}" for key, value in waveform.items()) or "default"


def tdl(folder):
    caption = f"Simulated: {DRAWS} draws of Sionna's channel, each of {FRAMES} frames at 1 MHz."
    heading(caption, "Model", "Delay spread, ns", "Doppler, Hz", "Es/N0, dB", "Waveform", *COLUMNS)
    for model, spread_ns, doppler_hz, esn0_db, waveform in FADES:
        fade = partial(MovingLink.fade, model=model, spread_s=spread_ns * 1e-9, doppler_hz=doppler_hz)
        row(f"TDL-{model}", spread_ns, doppler_hz, esn0_db, described(waveform), *figures(fade, esn0_db, waveform))


def steps(folder):
    heading(f"Simulated: {DRAWS * FRAMES} frames of 64-QAM OFDM at Es/N0 23 dB.", "Trouble", *COLUMNS)
    for name, trouble in TROUBLES.items():
        row(name, *figures(trouble, 23, {"modulation": "64qam"}))


def speed(folder):
    def receive(link, samples):
        for frames in Receiver(link.layout, STREAM).receive([samples]):
            detectors.decide(link.layout, frames.symbols, *frames.measured)
        return len(samples)

    troubles = {
        "Steady": lambda link: link,
        "TDL-A, 30 ns": lambda link: link.fade("A", 30e-9, 100),
        "TDL-C, 300 ns": lambda link: link.fade("C", 300e-9, 100),
        "TDL-C, 1000 ns": lambda link: link.fade("C", 1000e-9, 100),
        "Steps": lambda link: link.step(6, 1),
        "Interference": lambda link: link.interfere(0, 1000, 1),
    }
    heading("Million samples per CPU second from sync to bits, at Es/N0 21 dB and 100 Hz.", "Waveform", *troubles)
    for waveform in {}, {"kind": "single-carrier"}, {"alpha": 0.8}:
        links = [trouble(MovingLink(220, 21, **waveform)) for trouble in troubles.values()]
        works = [partial(timed, receive, link, link.samples(1e-3)) for link in links]
        row(described(waveform), *(f"{run.result / run.cpu_s / 1e6:.1f}" for run in race(*works, rounds=5)))


if __name__ == "__main__":
    run_studies(tdl, steps, speed)
