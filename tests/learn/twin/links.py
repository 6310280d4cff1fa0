"""Random linear and mildly nonlinear links, made without hwloop, and what a twin of each must get right."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import signal

from hwloop.learn import fit_twin

EDGE = 100


def gaussian(rng, count):
    return rng.standard_normal(2 * count).view(complex) / 2**0.5


def decibels(error, wanted):
    return 10 * np.log10(np.mean(abs(error) ** 2) / np.var(wanted) + 1e-20)


def pam(rng, count, levels):
    return (2 * rng.integers(levels, size=count) - levels + 1) / ((levels**2 - 1) / 3) ** 0.5


def qam(rng, count, levels):
    return (pam(rng, count, levels) + 1j * pam(rng, count, levels)) / 2**0.5


def shaped(symbols, oversampling):
    pulses = signal.resample_poly(symbols, oversampling, 1)[: len(symbols)]
    return pulses / pulses.std()


def late(values, samples):
    """Delayed by any part of a sample."""
    lags = np.arange(-12, 13)
    return np.convolve(values, np.sinc(lags - samples) * np.kaiser(25, 6), "same")


def pll(rng, count, rms_deg, corner):
    """The phasors of a second-order loop's phase noise, with `corner` in cycles per sample."""
    phase = signal.lfilter(*signal.butter(2, 2 * corner), rng.standard_normal(2 * count))[count:]
    return np.exp(1j * np.radians(rms_deg) * (phase - phase.mean()) / phase.std())


SIGNALS = {
    "on-off": lambda rng, count: pam(rng, count, 2),
    "pam4": lambda rng, count: pam(rng, count, 4),
    "shaped pam4": lambda rng, count: shaped(pam(rng, count, 4), 3),
    "real noise": lambda rng, count: shaped(rng.standard_normal(count), 2),
    "bpsk": lambda rng, count: pam(rng, count, 2) * np.exp(0.7j),
    "qpsk": lambda rng, count: qam(rng, count, 2),
    "8psk": lambda rng, count: np.exp(0.25j * np.pi * rng.integers(8, size=count)),
    "16qam": lambda rng, count: qam(rng, count, 4),
    "64qam": lambda rng, count: qam(rng, count, 8),
    "shaped qpsk": lambda rng, count: shaped(qam(rng, count, 2), 4),
    "shaped 16qam": lambda rng, count: shaped(qam(rng, count, 4), 2),
    "ofdm": lambda rng, count: shaped(gaussian(rng, count), 2),
    "fm": lambda rng, count: np.exp(0.4j * shaped(pam(rng, count, 2), 4).cumsum()),
}
"""Each has an rms of 1."""


@dataclass
class Draw:
    description: str
    sent: np.ndarray
    received: np.ndarray
    probe: np.ndarray
    """Other samples of the same kind."""
    link: Callable
    """Without noise."""
    is_linear: bool
    has_one_amplitude: bool


def draw(seed, most_samples):
    rng = np.random.default_rng(seed)
    name = rng.choice(list(SIGNALS))
    count = int(np.exp(rng.uniform(np.log(600), np.log(most_samples))))
    sent, probe = (SIGNALS[name](rng, length) for length in (count, 4000))
    is_real = np.isrealobj(sent)
    snr_db = rng.uniform(8, 40)
    bias = rng.choice([0, 0, 1.0 if is_real else 0.3])
    cubic = rng.choice([0, rng.uniform(0.01, 0.04)])
    skew = 0 if is_real else rng.choice([0, rng.uniform(-1, 1)])
    order = rng.permutation(["skew", "curve", "filter"])
    taps = gaussian(rng, rng.integers(1, 8)) * 0.3
    taps = taps.real if is_real else taps
    taps *= 0.7 ** np.arange(len(taps))
    taps[0] += 1
    taps /= np.linalg.norm(taps)
    delay = rng.integers(20)
    stages = {
        "skew": lambda x: x.real + 1j * late(x.imag, skew) if skew else x,
        "curve": lambda x: x / (1 + cubic * abs(x) ** 2),
        "filter": lambda x: signal.lfilter(np.pad(taps, (delay, 0)), 1, x),
    }

    def link(values):
        for stage in order:
            values = stages[stage](values)
        return values

    sent = sent + bias
    clean = link(sent)
    noise = rng.standard_normal(count) if is_real else gaussian(rng, count)
    received = clean + noise * clean.std() * 10 ** (-snr_db / 20)
    description = (
        f"seed {seed}: {count} of {name} + {bias:g} at {snr_db:.0f} dB, "
        f"cubic {cubic:.3f}, skew {skew:.2f}, {len(taps)} taps, {' > '.join(order)}"
    )
    return Draw(
        description, sent, received, probe + bias, link, not cubic, name in ("on-off", "bpsk", "qpsk", "8psk", "fm")
    )


def faults(case):
    """What the twin of a `Draw` gets wrong, in words."""
    twin = fit_twin(case.sent, case.received)
    figures = twin.figures
    count = len(case.sent)
    clean = case.link(case.sent)
    noise_db = decibels(case.received - clean, clean)
    mean = case.probe.mean() if np.isrealobj(case.probe) else 0

    def at_drive(respond, drive):
        values = respond(mean + drive * (case.probe - mean))[EDGE:-EDGE]
        return (values - values.mean()) / drive

    def error_db(drive):
        truth = at_drive(case.link, drive)
        return decibels(at_drive(twin.predict, drive) - truth, truth)

    # Sixty weights fitted to this noise leave the first error. Amplitudes that were never sent leave the other.
    fitted_db = noise_db + 10 * np.log10(60 / count)
    guessed_db = decibels(at_drive(case.link, 0.1) - at_drive(case.link, 1), clean)
    weaker = at_drive(case.link, 10 ** ((figures.trough_db if figures.trough_db is not None else -20) / 20))
    compression_db = -20 * np.log10(abs(np.vdot(weaker, at_drive(case.link, 1)) / np.vdot(weaker, weaker)))
    found = {
        "error": (error_db(1), max(fitted_db, guessed_db - 8, -45) + 3),
        "error at half the drive": (error_db(0.5), max(fitted_db, guessed_db, -45) + 6),
        "compression": (abs(figures.compression_db - compression_db), 0.01 if case.is_linear else 1),
        "NMSE": (abs(figures.nmse_db + 10 * np.log10(1 + 10 ** (-noise_db / 10))), 0.3 + 45 / count**0.5),
        "phase noise": (figures.phase_noise_deg, 0),
        "distortion of a linear link": (case.is_linear and figures.distortion_db is not None, 0),
    }
    return [f"{name} is {value:.2f}, over {limit:.2f}" for name, (value, limit) in found.items() if value > limit]
