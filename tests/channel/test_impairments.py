import numpy as np
import pytest
import torch
from scipy import constants, signal, stats

import hwloop
from hwloop.channel import impairments as impair
from hwloop.channel.link import Link
from hwloop.channel.optics import Optics

TIMES = np.arange(4096)


def link(name, **overrides):
    bench = hwloop.load_bench(name, {key.replace("__", "."): value for key, value in overrides.items()})
    led = (bench.bias.current_a, bench.drive.peak_a) if bench.bias else ()
    return Link(bench.channel, bench.waveform, *led)


def tone(cycles, amplitude=0.1):
    return (amplitude * np.exp(2j * np.pi * cycles * TIMES / len(TIMES))).astype(np.complex64)


def line(samples, cycles):
    return np.fft.fft(samples)[cycles] / len(samples)


@pytest.mark.parametrize("end", ["tx", "rx"])
def test_the_image_lies_irr_below_the_tone_on_the_mirror_frequency(end, rng):
    received = link("sim-awgn", channel__ebn0_db=None, **{f"channel__{end}_irr_db": 17})(tone(100), rng)
    assert 20 * np.log10(abs(line(received, 100) / line(received, -100))) == pytest.approx(17, abs=0.01)


def test_a_positive_carrier_offset_moves_the_spectrum_up_and_a_fast_clock_stretches_it(rng):
    offset = link("sim-awgn", channel__ebn0_db=None, channel__cfo_hz=2e6 * 7 / 4096)(tone(100), rng)
    assert np.abs(np.fft.fft(offset)).argmax() == 107
    fast = link("sim-awgn", channel__ebn0_db=None, channel__clock_ppm=500)(tone(800), rng)[100:-100]
    assert np.angle(np.vdot(fast[:-1], fast[1:])) / (2 * np.pi * 800 / 4096) == pytest.approx(1.0005, abs=1e-6)


def test_phase_noise_has_the_variance_of_its_linewidth(rng):
    phases = 2 * np.pi * impair.phase_walk((4000, 200), 1e-4, rng)
    assert phases[:, -1].var() == pytest.approx(2 * np.pi * 1e-4 * 200, rel=0.06)


def test_the_amplifier_follows_rapp():
    amplitudes = np.array([1e-3, 0.5, 500], np.complex64)
    output = impair.saturate(amplitudes, 0.5, 2, am_pm_deg=10)
    assert np.abs(output) == pytest.approx([1e-3, 0.5 / 2**0.25, 0.5], rel=1e-4)
    assert np.degrees(np.angle(output)) == pytest.approx([0, 5, 10], abs=1e-3)


def test_multipath_is_a_convolution(rng):
    samples, taps = rng.standard_normal(50) + 0j, [1, 0, 0.3j, -0.1]
    np.testing.assert_allclose(impair.multipath(samples, taps), signal.lfilter(taps, 1, samples))


def test_turning_a_real_signal_turns_its_positive_frequencies():
    turned = impair.rotate(tone(300).real, np.array([30 / 360]))
    np.testing.assert_allclose(turned, (tone(300) * np.exp(1j * np.pi / 6)).real, atol=1e-6)


def test_the_optical_path_is_lambertian():
    # A half angle of 60 degrees is order 1, whose gain is A cos(emission) cos(incidence) / (pi d^2).
    optics = Optics(half_angle_deg=60.0, distance_m=2.0, emission_deg=20.0, incidence_deg=40.0, lens_gain=1.0)
    assert optics.collected(1e-4) == pytest.approx(1e-4 * np.cos(np.radians([20, 40])).prod() / (4 * np.pi))
    assert Optics(emission_deg=30.0).collected(1e-4) == pytest.approx(Optics().collected(1e-4) / 2)
    assert Optics(incidence_deg=61.0).collected(1e-4) == 0


def test_the_led_is_3_db_down_at_its_bandwidth_and_dark_below_its_threshold():
    drive = tone(1024, 0.01).real  # 1 MHz
    wide, narrow = (link("sim-vlc", channel__led__bandwidth_hz=hz).propagate(drive) for hz in (1e12, 1e6))
    assert line(narrow, 1024) / line(wide, 1024) == pytest.approx(1 / (1 + 1j), abs=1e-3)
    assert not link("sim-vlc", bias__current_a=0.004).propagate(drive).any()


def test_the_photodiode_has_shot_and_thermal_noise(rng):
    dark = link("sim-vlc", bias__current_a=0, channel__optics__ambient_w=1e-4)
    density = 2 * constants.e * 0.4 * 1e-4 + 4 * constants.k * 300 / 10e3
    assert dark(np.zeros(200_000, np.float32), rng).var() == pytest.approx(density * 2e6 * 1e6**2, rel=0.02)


@pytest.mark.parametrize("name", ["sim-radio", "sim-vlc"])
def test_torch_runs_the_same_link_and_differentiates_it(name):
    model = link(name, channel__phase_deg=30)
    sent = (tone(900, 0.3) + tone(1100, 0.3)).real if name == "sim-vlc" else tone(90, 0.3) + tone(-200, 0.3)
    tensor = torch.tensor(sent, requires_grad=True)
    received = model(tensor, np.random.default_rng(3), offsets=False)
    np.testing.assert_allclose(received.detach(), model(sent, np.random.default_rng(3), offsets=False), atol=1e-5)
    received.abs().square().sum().backward()
    assert 0 < tensor.grad.abs().sum() < np.inf


@pytest.mark.parametrize("kind", [np.float32, np.complex64])
def test_white_noise_is_gaussian_white_and_proper(rng, kind):
    noise = impair.white_noise(np.empty((3, 333_333), kind), rng)
    assert noise.shape == (3, 333_333)
    rails = noise.reshape(-1).view(np.float32) * (2**0.5 if kind is np.complex64 else 1)
    assert stats.kstest(rails, "norm").pvalue > 1e-3
    beyond = 2 * stats.norm.sf(3.5)
    assert stats.binomtest(int((np.abs(rails) > 3.5).sum()), len(rails), beyond).pvalue > 1e-3
    for lag in (1, 2, 3):
        for values in (rails, rails**2):
            assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 4 / len(rails) ** 0.5
