"""A twin finds what a link has, and invents nothing."""

import numpy as np
import pytest
import torch
from scipy import signal
from scipy.io import loadmat

from hwloop.learn import fit_twin
from tests.learn.twin import links
from tests.learn.twin.links import decibels, gaussian, late, pam, qam, shaped


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("taps_i", "taps_q"), [([1, 0.25, 0], [-0.2, 1.2, 0.5]), ([1, 0, 0], [0, 1, 0])], ids=["unlike", "skewed"]
)
def test_different_filters_on_i_and_q_are_a_linear_link(seed, taps_i, taps_q):
    def link(sent):
        return np.convolve(sent.real, taps_i, "same") + 1j * np.convolve(sent.imag, taps_q, "same")

    rng = np.random.default_rng(seed)
    sent = qam(rng, 6000, 4)
    noise = 0.085 * gaussian(rng, len(sent))
    twin = fit_twin(sent, link(sent) + noise)
    figures = twin.figures
    assert (figures.compression_db, figures.distortion_db, figures.phase_noise_deg) == (0, None, 0)
    assert [figures.nmse_db, figures.noise_floor_db] == pytest.approx(
        [decibels(noise, link(sent) + noise)] * 2, abs=0.5
    )
    for drive in (0.7, 10):
        assert decibels(twin.predict(drive * sent) - link(drive * sent), link(drive * sent)) < -45
    if taps_q == [0, 1, 0]:
        assert figures.skew_s == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("end", ["transmitter", "receiver"])
def test_a_skew_is_measured_on_either_side_of_an_amplifier(rng, end):
    def skewed(values):
        return values.real + 1j * late(values.imag, -0.3)

    def amplified(values):
        return values / (1 + 0.05 * abs(values) ** 2) * np.exp(1j)

    def link(sent):
        return amplified(skewed(sent)) if end == "transmitter" else skewed(amplified(sent))

    sent, probe = (shaped(gaussian(rng, count), 2) for count in (5000, 2000))
    twin = fit_twin(sent, link(sent) + 0.02 * gaussian(rng, len(sent)), sample_rate_hz=1e9)
    assert twin.figures.skew_s == pytest.approx(-0.3e-9, abs=0.01e-9)
    # The image of a skew is tan(pi f skew) of the signal, and f is spread evenly to 1/4.
    assert twin.figures.tx_irr_db == pytest.approx(-10 * np.log10((np.pi * 0.3 / 4) ** 2 / 3), abs=0.7)
    assert decibels((twin.predict(probe) - link(probe))[50:-50], link(probe)) < -45
    assert twin.predict(torch.tensor(probe)).numpy() == pytest.approx(twin.predict(probe), abs=1e-4)


@pytest.mark.parametrize("bias", [0, 1, 30, 1 + 1j], ids=["-1 and 1", "0 and 2", "far from 0", "complex"])
def test_the_dc_of_a_sent_signal_is_neither_snr_nor_bandwidth(rng, bias):
    bits = pam(rng, 10000, 2)
    noise = gaussian(rng, len(bits)) if np.iscomplexobj(bias) else rng.standard_normal(len(bits))
    figures = fit_twin(bits + bias, signal.lfilter([0.5, 0.3, 0.2], 1, bits) + 0.05 * noise).figures
    assert figures.snr_db == pytest.approx(10 * np.log10(0.38 / 0.05**2), abs=0.2)
    assert figures.passband_hz[1] == pytest.approx(0.164, abs=0.005)
    assert figures.distortion_db is None
    assert figures.weights < 10


@pytest.mark.parametrize(
    ("pole", "bias", "cut"),
    [(0.995, 0, 0), (0.998, 0, 0), (0.9997, 0, 0), (0.999, 0, 5000), (0.999, 1, 0)],
    ids=["200 samples", "500 samples", "3,300 samples", "cut from a stream", "a bias is switched on"],
)
def test_slow_ac_coupling_is_not_noise(rng, pole, bias, cut):
    def link(sent):
        return signal.lfilter([1, -1], [1, -pole], sent)

    sent = pam(rng, 20000, 4) + bias
    received = link(sent) + 10 ** (-45 / 20) * rng.standard_normal(len(sent))
    twin = fit_twin(sent[cut:], received[cut:])
    assert twin.figures.snr_db == pytest.approx(45, abs=0.5)
    assert (twin.figures.distortion_db, twin.figures.gain_drift_db) == (None, 0)
    probe = pam(rng, 20000, 4) + bias
    assert decibels((twin.predict(probe) - link(probe))[10000:], link(probe)) < -45


def test_nor_is_a_carrier(rng):
    data = gaussian(rng, 20000)
    sent = data + 2 * np.exp(0.7j * np.arange(len(data)))
    figures = fit_twin(sent, sent + 0.1 * gaussian(rng, len(data))).figures
    assert figures.snr_db == pytest.approx(10 * np.log10(5 / 0.1**2), abs=0.3)
    assert figures.bandwidth_hz > 0.99


@pytest.mark.parametrize("delay", [-190, 190])
def test_what_was_sent_outside_a_late_recording_is_not_noise(rng, delay):
    stream = gaussian(rng, 4000)
    received = np.roll(stream, delay) + 0.01 * gaussian(rng, len(stream))
    assert fit_twin(stream[500:3500], received[500:3500]).figures.snr_db == pytest.approx(40, abs=0.3)


def test_swapped_or_far_skewed_rails_keep_their_bandwidth(rng):
    sent = qam(rng, 3000, 4)
    noise = 0.05 * gaussian(rng, len(sent))
    swapped = fit_twin(sent, sent.imag + 1j * sent.real + noise).figures
    skewed = fit_twin(sent, sent.real + 1j * np.roll(sent.imag, 40) + noise).figures
    assert swapped.tx_irr_db < -40
    assert skewed.skew_s == pytest.approx(40, abs=0.01)
    assert min(swapped.bandwidth_hz, skewed.bandwidth_hz) > 0.99


def test_a_biased_signal_still_starts_from_silence(rng):
    bits = rng.integers(2, size=2000)
    twin = fit_twin(bits, signal.lfilter([0.5, 0.3, 0.2], 1, bits) + 1e-3 * rng.standard_normal(len(bits)))
    assert twin.predict([1, 0, 0, 0]) == pytest.approx([0.5, 0.3, 0.2, 0], abs=1e-3)


def test_below_the_smallest_amplitude_sent_the_gain_holds_still(rng):
    def gain(amplitude):
        return 1 / (1 + 0.2 * amplitude**2)

    sent = qam(rng, 4000, 4)
    twin = fit_twin(sent, sent * gain(abs(sent)) + 0.003 * gaussian(rng, len(sent)))
    weakest, strongest = abs(sent).min(), abs(sent).max()
    assert twin.figures.trough_db == pytest.approx(-7, abs=0.2)
    assert twin.figures.peak_compression_db == pytest.approx(20 * np.log10(gain(weakest) / gain(strongest)), abs=0.05)
    amplitudes = np.array([0.1, 0.3, 0.6, 0.8, 1.2])
    gains = [abs(twin.predict(np.full(200, amplitude))[100]) / amplitude for amplitude in amplitudes]
    assert gains == pytest.approx(gain(np.maximum(amplitudes, weakest)), abs=0.01)


def test_one_amplitude_shows_distortion_behind_a_filter_but_no_compression(rng):
    def link(sent):
        return np.tanh(signal.lfilter([0.6, 0.3, -0.2, 0.1], 1, sent) + 0.2)

    sent, probe = pam(rng, 4000, 2), pam(rng, 1000, 2)
    twin = fit_twin(sent, link(sent) + 0.01 * rng.standard_normal(len(sent)))
    assert decibels((twin.predict(probe) - link(probe))[20:-20], link(probe)) < -40
    assert twin.figures.compression_db == pytest.approx(0, abs=0.05)
    past = np.column_stack([np.ones(len(sent)), *(np.roll(sent, lag) for lag in range(4))])
    beyond_linear = link(sent) - past @ np.linalg.lstsq(past, link(sent))[0]
    assert twin.figures.distortion_db == pytest.approx(decibels(beyond_linear[4:], link(sent)), abs=1)


@pytest.mark.parametrize(("rms_deg", "corner", "silence"), [(15, 0.002, 0), (4, 0.01, 20000)])
def test_a_plls_phase_noise_is_measured_and_played_back(rng, rms_deg, corner, silence):
    sent = np.pad(shaped(gaussian(rng, 12000), 2), (0, silence))
    turned = sent * links.pll(rng, len(sent), rms_deg, corner)
    received = turned + 0.03 * gaussian(rng, len(sent))
    twin = fit_twin(sent, received)
    assert twin.figures.phase_noise_deg == pytest.approx(rms_deg, rel=0.1)
    assert twin.figures.distortion_db is None
    assert twin.figures.nmse_db == pytest.approx(decibels(received - sent, received), abs=0.6)
    assert twin.figures.phase_noise_corner_hz == pytest.approx(corner, rel=0.25)
    probe = np.tile(sent[:12000], 8)
    error = (twin.simulate(probe, rng) / probe)[abs(probe) > 1]
    assert np.angle(error, deg=True).std() == pytest.approx(rms_deg, rel=0.15)
    assert abs(error).std() < 0.02


def test_noise_in_a_narrow_band_is_not_phase_noise(rng):
    sent = shaped(qam(rng, 20000, 2), 16)
    assert fit_twin(sent, sent + 0.1 * shaped(gaussian(rng, len(sent)), 32)).figures.phase_noise_deg == 0


@pytest.mark.parametrize("seed", range(16))
def test_random_links(seed):
    case = links.draw(seed, most_samples=5000)
    assert links.faults(case) == [], case.description


@pytest.mark.parametrize("seed", [82, 218], ids=["a curve before a skew, in a narrow band", "a noisy linear skew"])
def test_links_that_invite_the_wrong_model(seed):
    case = links.draw(seed, most_samples=30000)
    assert links.faults(case) == [], case.description


def test_a_real_radio_over_fibre_link_is_skewed_and_nearly_linear(shared_data):
    received, sent = loadmat(shared_data / "radio-over-fibre" / "10km_16QAM_28_3.mat")["dataToSave"].T
    twin = fit_twin(sent[:6000], received[:6000])
    assert 0 <= twin.figures.compression_db < 1
    assert twin.figures.skew_s == pytest.approx(1.1, abs=0.1)
    probe = sent[6000:30000]
    assert decibels(twin.predict(probe) - received[6000:30000], received) < -21
    for drive in (0.1, 0.7):
        assert 0 <= 20 * np.log10(twin.predict(drive * probe).std() / drive / twin.predict(probe).std()) < 1


def test_a_real_on_off_link_has_one_snr_however_its_bits_are_written(shared_data):
    bits = np.loadtxt(shared_data / "fibre-ook" / "sent.csv", delimiter=",").ravel()[:40000]
    received = np.fromfile(shared_data / "fibre-ook" / "received.bin", np.int8)[174_838:][: len(bits)]
    for sent in (bits, 2 * bits - 1):
        twin = fit_twin(sent[:20000], received[:20000])
        assert decibels((twin.predict(sent) - received)[20000:], received) < -21.2
        assert twin.figures.snr_db == pytest.approx(21.6, abs=0.4)
        assert abs(twin.figures.compression_db) < 0.1
