"""Every waveform that loads loses no frame and comes within 0.3 dB of theory. benchmarks/waveforms.py draws more."""

import numpy as np
import pytest
from scipy import signal

import hwloop
from hwloop.phy import detectors
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Receiver
from hwloop.phy.transmit import build_frames
from hwloop.phy.waveform import Waveform
from tests import outside
from tests.waveform_range import draw_settings, link, load, measure

STREAM = Stream(5)
CLOUD = np.random.default_rng(0).standard_normal((128, 2)).tolist()
LEVELS = [(float(level), 0.0) for level in range(16)]


@pytest.mark.parametrize("seed", range(24))
def test_a_drawn_waveform_is_refused_or_received(seed):
    if (waveform := load(draw_settings(seed, quick=True))) is not None:
        outcome = measure(waveform, seed, offsets=bool(seed % 2))
        assert outcome.passed, (waveform, outcome)


@pytest.mark.parametrize(
    "settings",
    [
        {"if_hz": 0.5e6, "oversampling": 2},
        {"if_hz": 0.5e6, "oversampling": 4, "modulation": "256qam"},
        {"if_hz": 0.5039e6, "oversampling": 4, "modulation": "256qam"},
        {"if_hz": 0.99e6, "oversampling": 3, "subcarriers": 16, "modulation": "64qam"},
        {"if_hz": 0.625e6, "oversampling": 3, "kind": "single-carrier", "modulation": "256qam"},
        {"prefix_samples": 128},
        {"prefix_samples": 255, "if_hz": 1e6, "oversampling": 4},
        {"prefix_samples": 0, "subcarriers": 8, "if_hz": 1e6, "oversampling": 8, "modulation": "256qam"},
        {"prefix_samples": 0, "subcarriers": 14, "alpha": 0.7, "oversampling": 1, "modulation": "64qam"},
        {"if_hz": 1.75e6, "oversampling": 4, "subcarriers": 8, "alpha": 0.5, "modulation": "256qam"},
        {"if_hz": 0.25e6, "oversampling": 4, "subcarriers": 38, "alpha": 0.5, "modulation": "table", "points": CLOUD},
        {"symbols_per_frame": 1, "subcarriers": 512, "modulation": "table", "points": LEVELS},
    ],
    ids=str,
)
def test_the_ends_of_the_range(settings):
    outcome = measure(Waveform(**settings), 1, offsets=True)
    assert outcome.passed, outcome


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.6}, {"if_hz": 0.5e6, "modulation": "bpsk"}], ids=str)
def test_pilots_far_from_a_short_head_are_reached_with_the_right_carrier(settings):
    # The head predicts the first pilots' phase only to about a radian, and a wrong turn ruins the whole payload.
    waveform = Waveform(subcarriers=192, pilot_spacing=64, symbols_per_frame=64, **settings)
    for seed in range(12):
        outcome = measure(waveform, seed, offsets=False)
        assert outcome.passed, outcome


def test_a_band_that_ends_exactly_at_a_limit_is_not_refused(rng):
    for bandwidth_hz, alpha in zip(10 ** rng.uniform(0, 12, 50), rng.uniform(0.5, 1, 50), strict=True):
        for middle in alpha / 2, 2 - alpha / 2:
            settings = {"bandwidth_hz": float(bandwidth_hz), "alpha": float(alpha), "oversampling": 4}
            waveform = Waveform(if_hz=float(middle * bandwidth_hz), **settings)
            assert waveform.least_rate_hz <= waveform.sample_rate_hz
    with pytest.raises(ValueError, match="between 0 Hz and half the sample rate"):
        Waveform(if_hz=0.499e6, oversampling=4)


@pytest.mark.parametrize(("subcarriers", "alpha", "modulation"), [(16, 0.8, "qpsk"), (64, 0.9, "16qam")])
def test_real_sefdm_from_0_hz_is_detected_without_a_floor(subcarriers, alpha, modulation, rng):
    # The best linear canceller of the image leaves a BER of 1e-2 here.
    waveform = Waveform(subcarriers=subcarriers, alpha=alpha, modulation=modulation, oversampling=4, if_hz=alpha * 5e5)
    layout = frame_layout(waveform)
    sent = build_frames(layout, STREAM, np.arange(4)).ravel() / waveform.rms
    frames = Receiver(layout, STREAM).receive_all([link(sent, waveform, 10**-2.8, rng, offsets=True)])
    decided = detectors.decide(layout, frames.symbols, frames.channel, frames.noise_variance)
    assert (decided == layout.labels(STREAM, np.arange(4))).all()


def led_link(tmp_path, **settings):
    overrides = {f"waveform.{key}": value for key, value in settings.items()} | {"run.frames": 30, "run.seed": 1}
    (point,) = hwloop.run_capture(hwloop.load_bench("sim-vlc", overrides), tmp_path / "run.h5", force=True).points
    assert (point.frames_found, point.problem) == (30, None)
    return point


@pytest.mark.parametrize(
    "settings",
    [
        {"oversampling": 3},
        {"if_hz": 0.5e6},
        {"if_hz": 0.6e6, "subcarriers": 16, "modulation": "64qam"},
        {"if_hz": 0.5e6, "subcarriers": 8},
        {"prefix_samples": 256},
    ],
    ids=str,
)
def test_an_led_loses_only_what_its_bias_tee_takes_from_each_subcarrier(tmp_path, settings):
    point = led_link(tmp_path, **settings)
    count = settings.get("subcarriers", 64)
    frequencies = settings.get("if_hz", 1e6) + 1e6 * (np.arange(count) - (count - 1) / 2) / count
    # The drive and the receiver are each coupled through a pole at 20 kHz. Noise and distortion are the mid-band's.
    theory_db = np.median(point.evm_db_by_subcarrier[count // 2 :]) + 20 * np.log10(1 + (20e3 / frequencies) ** 2)
    assert np.median(point.evm_db_by_subcarrier) < -27
    assert np.mean(point.evm_db_by_subcarrier - theory_db) < 0.3
    assert np.max(point.evm_db_by_subcarrier - theory_db) < 2
    assert point.ber < 2e-4


def recorded_at(waveform, stream, ratio, offset_hz):
    """Six frames of unit power, off centre in a recording `ratio` times as fast as the waveform."""
    sent = build_frames(frame_layout(waveform), stream, np.arange(6)).ravel() / waveform.rms
    wide = signal.resample_poly(np.pad(sent, 300), ratio, 1, window=("kaiser", 8.0))
    return wide * np.exp(2j * np.pi * offset_hz / (ratio * waveform.sample_rate_hz) * np.arange(len(wide)))


@pytest.mark.parametrize(
    ("oversampling", "ratio", "offset_hz"), [(2, 4, 1e6), (2, 4, -3.45e6), (2, 4, 0.3e6), (8, 1, 2e6), (2, 25, 17.3e6)]
)
def test_a_signal_is_found_anywhere_in_a_wider_recording(tmp_path, rng, oversampling, ratio, offset_hz):
    settings = {"waveform.oversampling": oversampling, "waveform.modulation": "16qam", "run.frames": 6, "run.seed": 5}
    bench = hwloop.load_bench("sim-awgn", settings)
    wide = recorded_at(bench.waveform, STREAM, ratio, offset_hz)
    noise = oversampling * ratio / 10**2.2
    outside.channel(wide, rng, noise=noise, gain=0.05, dc=0.5).tofile(tmp_path / "rx.cf32")
    summary = hwloop.import_recording(
        tmp_path / "rx.cf32", tmp_path / "rx.h5", bench, rate_hz=1e6 * oversampling * ratio
    )
    (point,) = summary.points
    assert (point.frames_found, point.bit_errors, point.problem) == (6, 0, None)
    assert point.cfo_hz == pytest.approx(offset_hz, abs=5)
    assert point.evm_db == pytest.approx(-22, abs=0.3)


@pytest.mark.parametrize("offset_hz", [1e6, 2e6, -2.6e6])
def test_the_signal_is_preferred_to_the_images_that_upsampling_leaves(offset_hz, rng):
    layout = frame_layout(Waveform())
    sent = outside.channel(build_frames(layout, STREAM, np.arange(2)).ravel(), rng, noise=1e-4)
    wide = signal.resample_poly(sent, 4, 1) * np.exp(2j * np.pi * offset_hz / 8e6 * np.arange(4 * len(sent)))
    frames = Receiver(layout, STREAM, 8e6).receive_all([wide])
    assert frames.cfo_hz == pytest.approx([offset_hz] * 2, abs=5)


def test_a_stronger_transmitter_elsewhere_in_the_band_is_passed_over(rng):
    waveform = Waveform()
    wanted = recorded_at(waveform, STREAM, 5, -2.7e6)
    others = 5 * recorded_at(waveform, Stream(6), 5, 0) + 3 * recorded_at(waveform, Stream(7), 5, 3e6)
    # The wanted frames begin in the third block.
    samples = outside.channel(np.concatenate([np.tile(others, 8), wanted + others]), rng, noise=1.0)
    frames = Receiver(frame_layout(waveform), STREAM, 10e6).receive_all(np.array_split(samples, 7))
    assert frames.number[frames.ok].tolist() == list(range(6))
