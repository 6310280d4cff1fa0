"""Links for testing receivers. The distortions share no code with the simulator, and take samples of unit power."""

import numpy as np
from scipy import signal

import hwloop
from tests.outside import channel, tone_matrix

OFFSETS = {"channel.cfo_hz": 3100.0, "channel.clock_ppm": 20.0}


def matched_filter_outputs(points, gains, alpha, noise_variance, rng):
    """`C diag(gains) points + noise` by way of the time domain, for `points` `(frames, symbols, carriers)`."""
    tones = tone_matrix(points.shape[-1], alpha, 2)
    samples = (points * gains[:, None]) @ tones.T
    samples += np.sqrt(noise_variance) * rng.standard_normal((*samples.shape[:-1], 2 * len(tones))).view(complex)
    return (samples @ tones.conj() / 2).astype(np.complex64)


def simulate(path, frames, seed, settings, bench="sim-awgn", **options):
    bench = hwloop.load_bench(bench, settings | {"run.frames": frames, "run.seed": seed})
    hwloop.run_capture(bench, path, force=True, **options)
    return path


def record(path, frames, seed, settings, distort, snr_db, bench="sim-awgn", later=False):
    """Generate, distort, add offsets and noise, import. A `later` recording has another delay, gain and phase."""
    bench, raw = (
        hwloop.load_bench(bench, settings | {"run.frames": frames, "run.seed": seed}),
        path.with_suffix(".cf32"),
    )
    hwloop.generate(bench, raw, force=True)
    samples, waveform = distort(np.fromfile(raw, np.complex64) / bench.waveform.rms), bench.waveform
    delay, gain = (57.8, 0.11 * np.exp(-0.7j)) if later else (100.3, 0.05 * np.exp(2j))
    carrier = {"gain": abs(gain)} if waveform.is_real else {"gain": gain, "cfo": 1e-3}
    noise = waveform.oversampling * 10 ** (-snr_db / 10)
    received = channel(
        samples / samples.std(), np.random.default_rng(seed), noise=noise, delay=delay, ppm=10, **carrier
    )
    (received.real if waveform.is_real else received).astype(np.complex64).tofile(raw)
    hwloop.import_recording(raw, path, bench, force=True)
    return path


def tube(samples, drive):
    """I/Q imbalance (IRR 18 dB), then Saleh's travelling-wave tube."""
    mixed = samples + 0.12 * np.exp(1j) * samples.conj()
    load = (drive * abs(mixed)) ** 2
    return mixed / (1 + load) * np.exp(1j * load / (1 + load))


def limiter(samples, drive):
    return samples / np.maximum(1, drive * abs(samples))


def clip_rails(samples, drive):
    """I and Q each clipped hard, as a converter does."""
    return np.clip(drive * samples.real, -1, 1) + 1j * np.clip(drive * samples.imag, -1, 1)


def amplifier_between_filters(samples, drive):
    inner = signal.lfilter([1, 0.3 - 0.2j, 0.1j], [1], samples)
    envelope = drive * abs(inner) + 1e-9
    return signal.lfilter([1, -0.2, 0.1 + 0.1j], [1], inner * np.tanh(envelope) / envelope)


def led(samples, drive):
    """Dark below a threshold and saturating above it, with a pole on each side."""
    current = drive * signal.lfilter([0.75], [1, -0.25], samples.real)
    light = signal.lfilter([0.8], [1, -0.2], np.tanh(0.7 * np.maximum(current + 0.8, 0)))
    return light - light.mean()
