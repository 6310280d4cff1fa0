"""Sync on links that fade, step or meet interference, beside a receiver that knows the channel and the noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import hwloop
from hwloop.capture.batches import FrameBatch
from hwloop.phy import detectors, varying_image
from hwloop.phy.constellation import to_bits
from hwloop.phy.llrs import bit_information
from hwloop.phy.sync import Receiver
from hwloop.phy.sync.smoother import Motion, Smoother, _model
from hwloop.phy.variation import STEADY
from tests.moving import LEAD, STREAM, MovingLink
from tests.outside import tone_matrix


def receive(link, samples=None):
    frames = Receiver(link.layout, STREAM).receive_all([link.samples(1e-3) if samples is None else samples])
    return frames[frames.ok]


def bmi(link, frames, llrs):
    """Per bit sent."""
    bits = to_bits(link.layout.labels(STREAM, frames.number), link.waveform.bits_per_symbol)
    return bit_information(llrs, bits) / bits.size


def detected(link, frames, variation=None, name="linear"):
    inputs = frames.symbols, frames.channel, frames.noise_variance, variation or frames.variation
    return detectors.detect(name, link.layout, *inputs).llrs


@pytest.mark.parametrize(
    ("model", "spread_s", "doppler_hz", "esn0_db", "waveform"),
    [
        ("A", 30e-9, 100, 21, {}),
        ("A", 300e-9, 20, 12, {}),
        ("C", 300e-9, 100, 30, {"modulation": "64qam"}),
        ("C", 1000e-9, 100, 21, {}),
        ("C", 300e-9, 100, 24, {"alpha": 0.8}),
        ("A", 100e-9, 100, 21, {"subcarriers": 16}),
        ("A", 10e-9, 100, 21, {"kind": "single-carrier"}),
    ],
)
def test_sionnas_fading_costs_little_more_than_a_known_channel(model, spread_s, doppler_hz, esn0_db, waveform):
    tally = MovingLink(50, esn0_db, **waveform).fade(model, spread_s, doppler_hz).score()
    assert tally.scored >= 49
    assert tally.known_errors > 200
    assert tally.ber_ratio < 1.2
    assert tally.bmi_ratio > 0.995


@pytest.mark.parametrize("waveform", [{}, {"alpha": 0.8}, {"kind": "single-carrier"}, {"subcarriers": 256}])
@pytest.mark.parametrize(
    "trouble",
    [
        lambda link: link.step(6, 1),
        lambda link: link.step(-6, 1.5, degrees=50, noise_too=False),
        lambda link: link.interfere(-5, 800, 1),
        lambda link: link.interfere(15, 1200, 1.5),
    ],
    ids=["agc", "drive", "weak", "strong"],
)
def test_steps_and_interference_lose_no_frame_and_little_information(trouble, waveform):
    modulation = "qpsk" if "alpha" in waveform else "64qam"
    tally = trouble(MovingLink(16, 25, modulation=modulation, **waveform)).score()
    assert tally.scored == 16
    assert tally.bmi_ratio > 0.97


def test_a_symbol_that_a_step_falls_in_is_mended():
    steady = MovingLink(40, 23, modulation="64qam").score()
    assert MovingLink(40, 23, modulation="64qam").step(3, 1).score().errors < 1.25 * steady.errors


@pytest.mark.parametrize("rows", [slice(0, 4), slice(0, 7), slice(58, 59)], ids=["preamble", "head", "last pilot"])
@pytest.mark.parametrize("gain", [0, 1])
def test_a_frame_whose_head_or_tail_is_blocked_or_jammed_is_scored(rows, gain):
    link = MovingLink(5, 20)
    spoiled = slice(*(LEAD + 2 * link.layout.length + 160 * row for row in (rows.start, rows.stop)))
    link.gain[spoiled] *= gain
    link.variance[spoiled] += 200 * gain
    tally = link.score()
    assert link.found.number.tolist() == [0, 1, 2, 3, 4]
    assert tally.scored == 5
    assert tally.bmi_ratio > 0.97


@pytest.mark.parametrize("filling", ["noise", "another frame"])
def test_no_frame_is_made_up_between_two_that_were_found(filling):
    link = MovingLink(5, 20)
    by_frame = link.clean[LEAD:-LEAD].reshape(5, -1)
    by_frame[2] = 0 if filling == "noise" else np.roll(by_frame[4], 160)
    assert receive(link).number.tolist() == [0, 1, 3, 4]


def test_a_pilot_that_a_stale_buffer_replaced_marks_its_frame():
    link = MovingLink(3, 20)
    first = LEAD + link.layout.length + 160 * 30
    link.clean[first : first + 1000] = link.clean[first - 5000 : first - 4000]
    assert receive(link).number.tolist() == [0, 2]


@pytest.mark.parametrize("cut", [1, 2, 12, 40, 1000, "frame"])
def test_a_gap_is_caught_under_fading(cut):
    link = MovingLink(8, 21).fade("A", 30e-9, 100)
    samples, length = link.samples(1e-3), link.layout.length
    for place in (2.2, 3.55, 4.55, 5.85):
        first = LEAD + int(place * length)
        last = first + (length if cut == "frame" else cut)
        whole = set(range(8)) - {(first - LEAD) // length, (last - LEAD) // length}
        assert set(receive(link, np.delete(samples, slice(first, last))).number) == whole


@pytest.mark.parametrize("fades", [False, True])
@pytest.mark.parametrize(("cut", "period"), [(50, 9000), (16, 8192), (100, 4096), (8, 4096), (30, 14_000)])
def test_gaps_in_most_frames_are_not_taken_for_fading(cut, period, fades):
    link = MovingLink(16, 30)
    link = link.fade("C", 300e-9, 100) if fades else link
    dropped = link.times % period >= period - cut
    frame, place = np.divmod(link.times[dropped] - LEAD, link.layout.length)
    spoiled = set(frame[place > link.layout.row_times[link.layout.head_rows]])
    kept = set(receive(link, link.samples(1e-3)[~dropped]).number)
    assert not kept & spoiled
    assert len(kept) >= len(set(range(16)) - set(frame)) - 1


@pytest.mark.parametrize("cut", [16, 40])
def test_a_gain_step_does_not_hide_a_gap_in_a_lone_frame(cut):
    for seed in range(6):
        link = MovingLink(1, 21, seed).step(6, 1)
        first = LEAD + int((0.2 + 0.13 * seed) * link.layout.length)
        assert not len(receive(link, np.delete(link.samples(1e-3), slice(first, first + cut))).number)


@pytest.mark.parametrize("ebn0_db", [3, 6])
@pytest.mark.parametrize(("burst", "frames", "most_damaged"), [(10, 150, 1), (1, 60, 2)])
def test_short_noisy_bursts_do_not_take_fading_for_gaps(burst, frames, most_damaged, ebn0_db, tmp_path):
    settings = {"run.frames": frames, "run.seed": 3, "run.frames_per_burst": burst, "channel.ebn0_db": ebn0_db}
    point = hwloop.run_capture(hwloop.load_bench("sim-fading", overrides=settings), tmp_path / "run.h5").points[0]
    assert point.frames_damaged <= most_damaged
    # A lone frame is not found if its head is in a deep fade.
    assert point.frames_lost <= (0.02 if burst > 1 else 0.1) * frames


def test_a_lone_frame_whose_strongest_echo_changes_is_scored(tmp_path):
    bench = hwloop.load_bench("sim-fading", overrides={"run.frames": 1, "run.seed": 3})
    assert hwloop.run_capture(bench, tmp_path / "run.h5").points[0].frames_found == 1


@pytest.mark.parametrize("dc_db", [-25, -10, 0, 10])
@pytest.mark.parametrize("waveform", [{}, {"kind": "single-carrier"}, {"subcarriers": 256}])
def test_dc_that_steps_with_the_gain_costs_next_to_nothing(dc_db, waveform):
    link = MovingLink(10, 23, modulation="64qam", **waveform).step(6, 1)
    link.dc = 10 ** (dc_db / 20) * np.exp(1j)
    tally = link.score()
    assert tally.scored == 10
    assert tally.bmi_ratio > 0.985


@pytest.mark.parametrize(("dc", "tee"), [(3, False), (0.3, True)])
def test_a_real_band_at_0_hz_survives_dc_that_steps(dc, tee):
    def information(dc):
        link = MovingLink(12, 26, modulation="16qam", if_hz=0.5e6, oversampling=4).step(6, 1)
        link.dc = dc
        if tee:
            link.clean = signal.lfilter(*signal.butter(1, 20e3, "highpass", fs=4e6), link.clean)
        frames = receive(link, link.samples().real.copy())
        assert len(frames.number) == 12
        return bmi(link, frames, detected(link, frames))

    assert information(dc) > 0.99 * information(0)


def test_fading_and_phase_noise_are_followed_together():
    link = MovingLink(30, 25, modulation="16qam").fade("C", 100e-9, 100)
    link.gain *= np.exp(1j * np.cumsum(link.rng.standard_normal(len(link.times))) * np.radians(2) / 160**0.5)
    tally = link.score()
    assert tally.scored == 30
    assert tally.ber_ratio < 1.3


def test_offsets_are_measured_through_fading():
    link = MovingLink(40, 21).fade("C", 300e-9, 100)
    frames = receive(link, signal.resample_poly(link.samples(1e-3), 20_000, 20_001).astype(np.complex64))
    assert len(frames.number) == 40
    assert frames.cfo_hz.mean() == pytest.approx(2000, abs=20)
    assert frames.clock_ppm == pytest.approx(50, abs=2)
    assert frames.noise_variance.mean() == pytest.approx(0.05**2 / 10**2.1, rel=0.06)


@pytest.mark.parametrize("esn0_db", [0, 10, 40])
@pytest.mark.parametrize("waveform", [{}, {"modulation": "256qam"}, {"alpha": 0.7}, {"kind": "single-carrier"}])
def test_nothing_varies_on_a_steady_link(waveform, esn0_db):
    assert receive(MovingLink(20, esn0_db, **waveform)).variation == STEADY


@pytest.mark.parametrize("fades", [False, True])
def test_noise_is_measured_by_subcarrier(fades):
    link = MovingLink(40, 30, modulation="16qam")
    link = link.fade("A", 100e-9, 60) if fades else link
    taps = 0.2 * signal.firwin(31, 0.04, window="hann") * np.exp(2j * np.pi * 0.12 * np.arange(31))
    link.clean += np.convolve(link.rng.standard_normal(2 * len(link.times)).view(complex), taps, "same")
    frames = receive(link)
    windows = signal.fftconvolve(tone_matrix(64, 1, 2).conj() / 2, taps[::-1, None], axes=0)
    response = 2 * np.sum(np.abs(windows) ** 2, axis=0)
    noise = frames.variation.noise(frames.noise_variance).mean(axis=(0, 1)) / 0.05**2
    assert noise == pytest.approx(1e-3 + response, rel=0.3)
    assert 1 - bmi(link, frames, detected(link, frames)) < 0.7 * (1 - bmi(link, frames, detected(link, frames, STEADY)))


def test_narrow_bursts_leave_the_other_subcarriers_their_weight():
    link = MovingLink(30, 16, modulation="16qam")
    taps = 3 * signal.firwin(63, 0.05) * np.exp(2j * np.pi * 0.1 * np.arange(63))
    noise = np.convolve(link.rng.standard_normal(2 * len(link.times)).view(complex), taps, "same")
    link.clean += noise * (link.times % 7000 < 1400)
    frames = receive(link)
    assert len(frames.number) == 30
    clean = np.abs(link.layout.modem.frequencies - 0.1) > 0.08
    spread = frames.variation.interference_by_subcarrier.mean(axis=0)
    assert spread[clean].mean() < 0.03 * spread.max()
    assert bmi(link, frames, detected(link, frames)) > 0.92


@pytest.mark.parametrize("name", ["linear", "id", "tree"])
def test_every_sefdm_receiver_takes_the_tracked_channel(name):
    tally = MovingLink(16, 20, alpha=0.85).fade("C", 1000e-9, 100).score(name)
    assert tally.ber_ratio < 1.25


@pytest.mark.parametrize("waveform", [{}, {"alpha": 0.9}, {"kind": "single-carrier"}])
@pytest.mark.parametrize("trouble", ["fading", "interference"])
def test_widely_linear_undoes_both_ends_images_on_a_varying_link(trouble, waveform):
    def information(image):
        link = MovingLink(20, 28, modulation="16qam", **waveform)
        link.clean = link.clean + image * link.clean.conj()
        link = link.fade("A", 20e-9, 100) if trouble == "fading" else link.interfere(0, 600, 1)
        samples = link.samples()
        frames = receive(link, samples + np.complex64(1j * image) * samples.conj())
        pilots = FrameBatch.of(link.layout, STREAM, frames).fresh_pilots
        undone = varying_image.detect(link.layout, frames.symbols, *pilots, frames.measured).llrs
        return bmi(link, frames, undone), bmi(link, frames, detected(link, frames, name="tree"))

    (undone, plain), (_, balanced) = information(0.15), information(0)
    assert balanced - undone < 0.35 * (balanced - plain)


@settings(max_examples=20)
@given(
    subcarriers=st.integers(8, 160),
    alpha=st.sampled_from([1, 1, 0.8]),
    oversampling=st.integers(2, 4),
    symbols=st.integers(1, 40),
    pilot_spacing=st.integers(1, 12),
    modulation=st.sampled_from(["bpsk", "qpsk", "16qam"]),
    seed=st.integers(0, 1000),
)
def test_any_frame_follows_a_gain_that_swings(seed, symbols, **waveform):
    link = MovingLink(6, 35, seed, symbols_per_frame=symbols, **waveform)
    link.gain *= 1 + 0.5 * np.exp(
        2j * np.pi * link.times / (200 * link.layout.modem.row_samples * link.layout.group_rows)
    )
    frames = receive(link)
    assert frames.number.tolist() == list(range(6))
    sent = link.waveform.constellation[link.layout.labels(STREAM, frames.number)] * frames.channel[:, None]
    error = frames.symbols - link.layout.modem.correlate(sent)
    assert np.mean(np.abs(error) ** 2) / np.mean(np.abs(sent) ** 2) < 10**-2.7


def test_the_smoother_is_the_gaussian_process_that_it_stands_for(rng):
    times, motion = np.cumsum(rng.integers(1, 4, 30)).astype(float), Motion(0.01)
    measured, weights = rng.standard_normal((1, 60)).view(complex), rng.choice([0, 3, 50], (1, 30)).astype(float)
    model = _model(motion, tuple(range(90)))
    covariance = (model.steps @ model.settled)[np.abs(times - times[:, None]).astype(int), 0, 0]
    seen = weights[0] > 0
    joint = covariance[seen][:, seen] + np.diag(1 / weights[0, seen])
    solved = np.linalg.solve(joint, measured[0, seen])
    smoother, jumps = Smoother(times), np.zeros((1, 30), bool)
    np.testing.assert_allclose(
        smoother.smoothed(motion, measured, weights, jumps)[0], covariance[:, seen] @ solved, 1e-4
    )
    cost = np.vdot(measured[0, seen], solved).real + np.linalg.slogdet(joint * weights[0, seen])[1]
    assert smoother.likelihood(motion, measured, weights, jumps) == pytest.approx(-cost, rel=1e-5)
