"""The receiver against a channel that shares no code with it."""

import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from hwloop.phy.detectors.linear import equalise
from hwloop.phy.detectors.slicer import nearest_labels
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Receiver, SyncOptions, frontend
from hwloop.phy.transmit import build_frames
from hwloop.phy.waveform import Waveform
from tests import outside

STREAM = Stream(5)
ROUGH = {"delay": 133.4, "ppm": 40, "dc": 0.3 + 0.2j, "gain": 0.01j}
VLC = {"if_hz": 1e6, "oversampling": 4}


class Trial:
    def __init__(self, frames, esn0_db=100, spacings=0.0, waveform=None, **channel):
        self.waveform = waveform = Waveform(**waveform or {})
        self.layout = frame_layout(waveform)
        self.sent = build_frames(self.layout, STREAM, np.arange(frames)).ravel()
        self.cfo = spacings * waveform.alpha / (waveform.subcarriers * waveform.oversampling)
        noise = waveform.rms**2 * waveform.oversampling / 10 ** (esn0_db / 10)
        self.samples = outside.channel(self.sent, np.random.default_rng(1), noise=noise, cfo=self.cfo, **channel)
        if waveform.is_real:
            self.samples = self.samples.real

    def receive(self, samples=None, **options):
        receiver = Receiver(self.layout, STREAM, **options)
        self.all = receiver.receive_all([self.samples if samples is None else samples])
        self.frames = self.all[self.all.ok]
        self.labels = self.layout.labels(STREAM, self.frames.number)
        return self

    @property
    def numbers(self):
        return self.frames.number.tolist()

    @property
    def ber(self):
        frames = self.frames
        estimates, _ = equalise(self.layout.modem, frames.symbols, frames.channel, frames.noise_variance)
        wrong = np.bitwise_count(nearest_labels(estimates, self.waveform.constellation) ^ self.labels)
        return wrong.mean() / self.waveform.bits_per_symbol

    @property
    def residual_db(self):
        """What `C diag(channel) s` leaves, over the channel's power: N0 / Es if sync is perfect."""
        waveform, sent = self.waveform, self.waveform.constellation[self.labels] * self.frames.channel[:, None]
        if waveform.alpha < 1:
            sent = sent @ outside.correlation_matrix(waveform.subcarriers, waveform.alpha, waveform.oversampling).T
        return 10 * np.log10(
            np.mean(np.abs(self.frames.symbols - sent) ** 2) / np.mean(np.abs(self.frames.channel) ** 2)
        )


@pytest.mark.parametrize(
    ("waveform", "frames"),
    [
        ({}, 60),
        ({"subcarriers": 8}, 400),
        ({"subcarriers": 100}, 36),
        ({"subcarriers": 1024}, 4),
        ({"symbols_per_frame": 4}, 600),
        ({"symbols_per_frame": 3000}, 1),
        ({"kind": "single-carrier"}, 60),
    ],
)
def test_qpsk_is_within_a_quarter_db_of_theory_at_4_db(waveform, frames):
    trial = Trial(frames, 4 + 10 * np.log10(2), spacings=-2.0, waveform=waveform, **ROUGH).receive()
    assert trial.numbers == list(range(frames))
    assert abs(outside.qpsk_loss_db(trial.ber, 4)) < 0.25


def test_a_real_signal_on_an_if_is_within_a_quarter_db_too():
    trial = Trial(50, 4 + 10 * np.log10(2), waveform=VLC, delay=55.3, ppm=20, dc=0.5).receive()
    assert trial.numbers == list(range(50))
    assert abs(outside.qpsk_loss_db(trial.ber, 4)) < 0.25


@pytest.mark.parametrize("waveform", [{}, {"alpha": 0.5}, {"subcarriers": 16}, {"kind": "single-carrier"}])
def test_frames_survive_0_db(waveform):
    assert Trial(60, 0, spacings=1.3, waveform=waveform, **ROUGH).receive().numbers == list(range(60))


@pytest.mark.parametrize("ppm", [-100, 40])
def test_offsets_timing_and_noise_are_measured(ppm):
    trial = Trial(12, 20, spacings=1.7, **ROUGH | {"ppm": ppm}).receive()
    frames = trial.frames
    assert frames.cfo_hz == pytest.approx(trial.cfo * 2e6, abs=3)
    assert frames.clock_ppm == pytest.approx(ppm, abs=4)
    assert frames.start == pytest.approx((133.4 + trial.layout.length * np.arange(12)) / (1 + ppm * 1e-6), abs=0.6)
    assert np.abs(frames.channel).mean(axis=1) == pytest.approx(0.01 * trial.waveform.rms, rel=0.01)
    assert frames.noise_variance.mean() == pytest.approx((0.01 * trial.waveform.rms) ** 2 / 100, rel=0.05)


@pytest.mark.parametrize(
    ("waveform", "floor_db"),
    [
        ({"modulation": "256qam"}, -60),
        ({"subcarriers": 1024}, -60),
        ({"alpha": 0.6}, -48),
        ({"kind": "single-carrier"}, -55),
        (VLC | {"alpha": 0.6}, -48),
    ],
)
def test_sync_leaves_no_floor_that_a_real_link_would_show(waveform, floor_db):
    trial = Trial(3, spacings=0 if "if_hz" in waveform else 0.7, waveform=waveform, **ROUGH | {"gain": 1}).receive()
    assert trial.numbers == [0, 1, 2]
    assert trial.residual_db < floor_db


@pytest.mark.parametrize("alpha", [1.0, 0.8])
@pytest.mark.parametrize("taps", [{0: 0.5, 3: 1j, 10: -0.3}, {0: 0.4, 26: 1j}, {0: 1, 13: -0.6, 27: 0.3j}])
def test_multipath_inside_the_prefix_costs_next_to_nothing(taps, alpha):
    response = np.zeros(28, complex)
    response[list(taps)] = list(taps.values())
    response /= np.linalg.norm(response)
    trial = Trial(10, 25, spacings=0.4, waveform={"alpha": alpha}, taps=response, **ROUGH).receive()
    assert trial.numbers == list(range(10))
    assert trial.residual_db < -24.3
    expected = np.abs(np.exp(-2j * np.pi * np.outer(trial.layout.modem.frequencies, np.arange(28))) @ response)
    assert np.abs(trial.frames.channel).mean(axis=0) / (0.01 * trial.waveform.rms) == pytest.approx(expected, abs=0.03)


def test_single_carrier_echoes_are_removed():
    trial = Trial(
        6, 25, waveform={"kind": "single-carrier", "modulation": "16qam"}, taps=[1, 0, 0.4j, 0, -0.2]
    ).receive()
    assert trial.numbers == list(range(6))
    assert trial.residual_db < -22
    assert trial.ber == 0


@pytest.mark.parametrize("waveform", [{"modulation": "16qam"}, {"kind": "single-carrier", "modulation": "16qam"}])
def test_phase_noise_is_tracked_between_the_pilots(waveform, rng):
    trial = Trial(20, 22, waveform=waveform)
    walk = np.cumsum(rng.standard_normal(len(trial.samples))) * np.radians(3) / 160**0.5
    # Pilots alone would leave 4.4 degrees rms, which is as strong as this noise.
    assert trial.receive(trial.samples * np.exp(1j * walk)).residual_db < -21.5


def test_a_fast_walk_does_not_slip_a_quarter_turn_between_pilots(rng):
    trial = Trial(100, 22)
    walk = np.cumsum(rng.standard_normal(len(trial.samples))) * np.radians(10) / 160**0.5
    assert trial.receive(trial.samples * np.exp(1j * walk)).numbers == list(range(100))
    assert trial.ber == 0


def test_rx_imbalance_is_undone_only_under_a_carrier_offset_and_only_if_asked():
    def residual_db(spacings, **options):
        trial = Trial(20, 35, spacings=spacings)
        return trial.receive(trial.samples + 0.1j * trial.samples.conj(), **options).residual_db

    assert residual_db(1.3) < -34.5
    assert residual_db(1.3, options=SyncOptions(undo_rx_imbalance=False)) == pytest.approx(-20, abs=0.5)
    assert residual_db(0) == pytest.approx(-20, abs=0.5)


def test_carrier_leakage_is_removed():
    trial = Trial(8, 30, spacings=1.3)
    leak = 0.04 * np.exp(2j * np.pi * trial.cfo * np.arange(len(trial.samples)))
    assert trial.receive(trial.samples + leak).residual_db < -29.5


@pytest.mark.parametrize(("up", "down", "waveform"), [(5, 2, {}), (3, 4, {}), (25, 1, VLC)])
def test_a_recording_at_another_rate_is_resampled(up, down, waveform):
    trial = Trial(3, waveform=waveform)
    recorded = signal.resample_poly(trial.samples, up, down, window=("kaiser", 8.0))
    trial.receive(recorded, rate_hz=trial.waveform.sample_rate_hz * up / down)
    assert trial.residual_db < -40
    assert trial.frames.start == pytest.approx((100 + trial.layout.length * np.arange(3)) * up / down, abs=1.01)


@pytest.mark.parametrize("gain", [1e-7, 3e4])
def test_any_gain(gain):
    trial = Trial(3, 20, gain=gain, spacings=0.5).receive()
    assert (trial.numbers, trial.ber) == ([0, 1, 2], 0)


@pytest.mark.parametrize("layout", [Waveform(), Waveform(kind="wifi-legacy", oversampling=1)], ids=["own", "wifi"])
def test_there_is_no_frame_in_dc_a_tone_or_noise(layout, rng):
    times = np.arange(400_000)
    noise, tone = rng.standard_normal((len(times), 2)) @ [1, 1j], np.exp(2j * np.pi * 0.031 * times)
    for samples in (0 * times, 0.3 + 0 * times, tone, noise, 10 + noise, 10 * tone + noise):
        receiver = Receiver(frame_layout(layout), STREAM)
        assert not list(receiver.receive([samples]))


def test_a_frame_is_found_under_dc_20_db_stronger():
    trial = Trial(1, 20, spacings=0.4, dc=10 * Waveform().rms).receive()
    assert trial.numbers == [0]
    assert trial.residual_db < -19.7


def test_a_recording_that_starts_and_ends_in_mid_frame():
    trial = Trial(6, 12, spacings=1, **ROUGH)
    trial.receive(trial.samples[3000:-4000])
    assert trial.numbers == [1, 2, 3, 4]
    assert trial.all.number[~trial.all.ok].tolist() == [5]


@pytest.mark.parametrize("waveform", [{}, {"alpha": 0.6}, {"kind": "single-carrier"}])
@pytest.mark.parametrize("cut", [1, 2, 7, 160, 1000, "frame"])
def test_a_frame_with_a_gap_is_not_ok_and_the_rest_keep_their_labels(cut, waveform):
    esn0_db = 12 if "alpha" in waveform else 7
    trial = Trial(5, esn0_db, spacings=0.3, waveform=waveform, delay=50)
    length = trial.layout.length
    for place in (0.2, 0.55, 0.85):
        first = 50 + int((1 + place) * length)
        trial.receive(np.delete(trial.samples, slice(first, first + (length if cut == "frame" else cut))))
        assert trial.numbers == ([0, 3, 4] if cut == "frame" else [0, 2, 3, 4])
        assert trial.residual_db < 0.3 - esn0_db


@pytest.mark.parametrize("waveform", [{}, VLC])
def test_a_dropout_filled_with_zeros_marks_its_frame(waveform):
    trial = Trial(4, 30, waveform=waveform, dc=0.1)
    first = int(2.15 * trial.layout.length)
    trial.samples[first : first + 200] = 0
    assert trial.receive().numbers == [0, 1, 3]


@pytest.mark.parametrize("cycles", [0.41, 0.1003])
def test_frames_are_found_under_a_tone_20_db_stronger(cycles):
    trial = Trial(10, 20, spacings=0.7)
    trial.receive(trial.samples + 2.5 * np.exp(2j * np.pi * cycles * np.arange(len(trial.samples))))
    assert (trial.numbers, trial.ber) == (list(range(10)), 0)
    assert trial.residual_db < -19.5


def test_a_foreign_frame_gets_no_number():
    trial = Trial(3, 20)
    for other in (Stream(6), Stream(5, point=1)):
        receiver = Receiver(trial.layout, other)
        assert not list(receiver.receive([trial.samples]))
        assert receiver.evidence.foreign == 3


@settings(max_examples=12)
@given(st.lists(st.integers(0, 140_000), max_size=12), st.sampled_from([{}, VLC]), st.sampled_from([1, 1.5]))
def test_the_frames_are_the_same_however_the_stream_is_cut(cuts, waveform, ratio):
    trial = Trial(24, 10, waveform=waveform | {"symbols_per_frame": 6}, ppm=10)
    samples, rate_hz = signal.resample_poly(trial.samples, int(2 * ratio), 2), trial.waveform.sample_rate_hz * ratio
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frontend, "BLOCK_SAMPLES", 2**14)
        whole = trial.receive(samples, rate_hz=rate_hz).all
        pieces = Receiver(trial.layout, STREAM, rate_hz).receive_all(np.split(samples, sorted(cuts)))
    assert whole.number.tolist() == list(range(24))
    np.testing.assert_equal(asdict(whole), asdict(pieces))


def test_no_frame_is_lost_or_doubled_at_a_block_boundary(monkeypatch):
    monkeypatch.setattr(frontend, "BLOCK_SAMPLES", 2**12)
    trial = Trial(3, 10, waveform={"symbols_per_frame": 1}, delay=0)
    for lead in range(2**12 - 400, 2**12 + 400, 23):
        assert trial.receive(np.concatenate([np.zeros(lead), trial.samples])).all.number.tolist() == [0, 1, 2]


@settings(max_examples=25)
@given(
    subcarriers=st.integers(8, 200),
    alpha=st.floats(0.5, 1),
    oversampling=st.integers(1, 5),
    symbols=st.integers(1, 40),
    modulation=st.sampled_from(["bpsk", "qpsk", "16qam", "64qam", "256qam"]),
    delay=st.integers(0, 2000),
    spacings=st.floats(-2, 2),
)
def test_any_frame_makes_the_round_trip(subcarriers, alpha, oversampling, symbols, modulation, delay, spacings):
    waveform = {"subcarriers": subcarriers, "alpha": alpha, "oversampling": oversampling, "modulation": modulation}
    trial = Trial(2, 30, spacings, waveform | {"symbols_per_frame": symbols}, delay=delay, tail=0).receive()
    assert trial.numbers == [0, 1]
    assert trial.residual_db < -26


def test_memory_does_not_grow_with_the_recording():
    trial = Trial(28, 10, delay=0, tail=0)

    def peak(repeats):
        tracemalloc.start()
        batches = Receiver(trial.layout, STREAM).receive(trial.samples.copy() for _ in range(repeats))
        assert sum(len(frames.number) for frames in batches) == 28 * repeats
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(60) < 1.2 * peak(14)


def test_lmmse_is_the_textbook_filter_without_its_bias(rng):
    modem, noise = frame_layout(Waveform(subcarriers=16, alpha=0.7)).modem, 0.05
    gains, received = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((1, 16), (1, 5, 16)))
    link = outside.correlation_matrix(16, 0.7, 2) * gains
    textbook = np.linalg.inv(gains.conj().T * link + noise * np.eye(16)) * gains.conj()
    bias = np.diag(textbook @ link).real
    estimates, variances = equalise(modem, received, gains, np.array([noise]))
    np.testing.assert_allclose(estimates, received @ textbook.T / bias, rtol=1e-6)
    np.testing.assert_allclose(variances[0], 1 / bias - 1, rtol=1e-6)
