"""The aligner, against a channel that shares no code with it."""

import numpy as np
import pytest
from scipy import signal

from hwloop.phy.pairs import figures
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.placement import Phase
from hwloop.phy.pairs.unmarked import Unmarked
from tests.outside import channel


def band_noise(rng, length, width=0.5, centre=0.0):
    cycles = np.fft.fftfreq(length)
    spectrum = rng.standard_normal(2 * length).view(complex) * (np.abs(cycles - centre) < width / 2)
    samples = np.fft.ifft(spectrum)
    return (0.2 * samples / samples.std()).astype(np.complex64)


def waveform(kind, rng, length=20_000):
    time = np.arange(length)
    samples = {
        "noise": lambda: band_noise(rng, length),
        "narrow": lambda: band_noise(rng, length, 0.02, 0.1),
        "tone": lambda: 0.2 * np.exp(2j * np.pi * 0.11 * time),
        "two tones": lambda: 0.28 * np.cos(2 * np.pi * 0.03 * time),
        "chirp": lambda: 0.2 * np.exp(2j * np.pi * 0.3 * (time**2 / length - time)),
        "periodic": lambda: np.resize(band_noise(rng, 200), length),
    }[kind]()
    return samples.astype(np.complex64)


def error_db(sent, received, noise):
    """What the best gain leaves, over the noise."""
    (gain,), (error,), *_ = np.linalg.lstsq(sent[:, None].astype(complex), received.astype(complex))
    return 10 * np.log10(error / len(sent) / abs(gain) ** 2 / noise)


@pytest.mark.parametrize("kind", ["noise", "narrow", "tone", "two tones", "chirp", "periodic"])
@pytest.mark.parametrize("snr_db", [5, 35])
def test_marked_samples_align_to_the_noise_whatever_they_are(rng, kind, snr_db):
    sent, noise = waveform(kind, rng), 0.04 * 10 ** (-snr_db / 10)
    marked = Marked(sent, is_real=False)
    recording = channel(marked.burst(2), rng, noise=noise, delay=321.4, gain=0.3j, cfo=2 / 128, ppm=40)
    repeats = marked.find(recording, 2, 1.0, Phase(is_real=False))
    assert len(repeats) == 2
    for placement, received in repeats:
        assert abs(error_db(sent, received, noise)) < 0.3
        assert placement.cfo == pytest.approx(2 / 128, abs=1e-6)
        assert np.vdot(sent, received) / np.vdot(sent, sent) == pytest.approx(0.3, abs=0.01)
        assert snr_db < 30 or placement.clock == pytest.approx(40e-6, abs=2e-6)


@pytest.mark.parametrize("length", [3000, 100_000])
def test_a_high_tone_under_a_far_clock(rng, length):
    sent = (0.2 * np.exp(2j * np.pi * 0.3 * np.arange(length))).astype(np.complex64)
    marked = Marked(sent, is_real=False)
    recording = channel(marked.burst(2), rng, noise=4e-5, cfo=-0.25, ppm=-900, tail=1000)
    errors = [error_db(sent, received, 4e-5) for _, received in marked.find(recording, 2, 1.0, Phase(is_real=False))]
    assert errors == pytest.approx([0, 0], abs=0.4)


def test_a_marker_peaks_no_higher_than_the_samples(rng):
    pulse = np.zeros(500, np.complex64)
    pulse[100] = 0.5
    for sent in pulse, waveform("tone", rng), np.full(1, 0.1, np.complex64):
        for is_real in False, True:
            marker = Marked(sent, is_real=is_real).marker
            assert 0.2 * np.abs(sent).max() < np.abs(marker).max() <= np.abs(sent).max()
            assert marker.imag.any() != is_real


def test_distortion_is_not_taken_for_an_offset(rng):
    """An amplifier turns a ramp's phase steadily, just as a carrier offset would."""
    sent = np.linspace(0.01, 0.9, 30_000).astype(np.complex64)
    marked = Marked(sent, is_real=False)
    burst = marked.burst(1)
    recording = channel(burst * np.exp(1j * np.abs(burst)), rng, noise=1e-6, delay=50.5, cfo=0.003, ppm=-25)
    ((_, received),) = marked.find(recording, 1, 1.0, Phase(is_real=False))
    assert np.angle(received[25_000] / received[5_000]) == pytest.approx(sent[25_000].real - sent[5_000].real, abs=0.02)


def test_a_looping_real_source_on_a_faster_inverting_scope(rng):
    sent = band_noise(rng, 5000, 0.2, 0.2).real.astype(np.complex64)
    marked = Marked(sent, is_real=True)
    played = np.tile(np.pad(marked.burst(3), 700), 3)[9000:45_000]
    recording = signal.resample_poly(channel(played, rng, delay=0.3, gain=-2, ppm=300).real, 5, 2, window=("kaiser", 9))
    repeats = marked.find(recording.astype(np.complex64), 3, 2.5, Phase(is_real=True))
    assert len(repeats) == 3
    for _, received in repeats:
        assert np.std(received + 2 * sent) < 0.01 * np.std(sent)


def test_a_repeat_with_a_gap_is_left_out_and_noise_gives_none(rng):
    marked = Marked(waveform("noise", rng, 8000), is_real=False)
    recording = channel(marked.burst(5), rng, noise=1e-4)
    for gap in 3, 500:
        repeats = marked.find(np.delete(recording, slice(14_000, 14_000 + gap)), 5, 1.0, Phase(is_real=False))
        assert len(repeats) == 4
        assert all(error_db(marked.sent, received, 1e-4) < 0.5 for _, received in repeats)
    assert not marked.find(band_noise(rng, 50_000), 5, 1.0, Phase(is_real=False))


@pytest.mark.parametrize("seed", range(12))
def test_unmarked_loops_align_under_any_offsets(seed):
    rng = np.random.default_rng(seed)
    is_real, length = seed % 3 == 0, int(10 ** rng.uniform(3, 4.4))
    sent = band_noise(rng, length, rng.uniform(0.05, 0.4), rng.uniform(0, 0.15))
    sent = sent.real.astype(np.complex64) if is_real else sent
    noise, ppm = 0.04 * 10 ** -rng.uniform(0.5, 3.5), rng.uniform(-300, 300)
    cfo, gain = 0 if is_real else rng.uniform(-0.1, 0.1), rng.choice([-1, 1]) * 10 ** rng.uniform(-4, 4)
    played = np.tile(sent, 4)[length // 3 : -length // 2]
    recording = channel(played, rng, noise=noise, delay=rng.uniform(0, 40_000), gain=gain, cfo=cfo, ppm=ppm)
    recording = recording.real.astype(np.complex64) if is_real else recording
    repeats = list(Unmarked(sent, recording, 1.0, is_real=is_real).repeats())
    assert len(repeats) == 2
    for _, received in repeats:
        assert error_db(sent, received, noise / (2 if is_real else 1)) < 0.5
        assert not is_real or np.vdot(sent, received).real * gain > 0


@pytest.mark.parametrize("kind", ["chirp", "periodic", "tone", "narrow"])
def test_unmarked_signals_that_say_little_of_their_timing(rng, kind):
    sent = waveform(kind, rng)
    recording = channel(sent, rng, noise=4e-4, delay=3000.4, cfo=1e-3, ppm=40, tail=3000)
    ((_, received),) = Unmarked(sent, recording, 1.0, is_real=False).repeats()
    assert error_db(sent, received, 4e-4) < 0.5


def test_repeats_apart_far_off_centre_in_a_faster_recording(rng):
    sent = band_noise(rng, 4000)
    played = np.concatenate([np.pad(sent, (gap, 0)) for gap in (500, 30, 9000)])
    fast = channel(signal.resample_poly(played, 8, 1, window=("kaiser", 9)), rng, noise=1e-4, cfo=0.3, ppm=20)
    repeats = list(Unmarked(sent, fast, 8.0, is_real=False).repeats())
    assert [round(placement.start / 8) for placement, _ in repeats] == pytest.approx([512, 4542, 17542], abs=1)
    assert all(error_db(sent, received, 1e-4 / 8) < 0.5 for _, received in repeats)


@pytest.mark.parametrize("carrier", [0.2, 0.31])
def test_complex_samples_in_a_real_recording_of_their_carrier(rng, carrier):
    sent = band_noise(rng, 4000, 0.5, 0.1)
    fast = channel(signal.resample_poly(sent, 8, 1, window=("kaiser", 9)), rng, noise=1e-4, cfo=carrier, ppm=20)
    ((_, received),) = Unmarked(sent, fast.real.astype(np.complex64), 8.0, is_real=False).repeats()
    assert error_db(sent, received, 2 * 1e-4 / 8) < 0.5


@pytest.mark.parametrize("length", [300, 20_000])
def test_one_turn_of_a_loop_is_whole_and_less_is_a_part(rng, length):
    sent = band_noise(rng, length)
    turned = Unmarked(sent, np.roll(sent, length // 3) * np.complex64(0.5j), 1.0, is_real=False)
    assert not list(turned.repeats())
    kept, (_, received) = turned.part()
    assert kept is sent
    assert np.allclose(received, 0.5j * sent, atol=1e-4)

    late = Unmarked(sent, channel(sent, rng, noise=1e-6, delay=length // 4)[:length], 1.0, is_real=False)
    assert not list(late.repeats())
    kept, (_, received) = late.part()
    assert np.array_equal(kept, sent[: length - length // 4])
    assert error_db(kept, received, 1e-6) < 1


def test_neither_silence_nor_a_stopped_source_passes_for_a_loop(rng):
    sent = band_noise(rng, 20_000)
    late = Unmarked(sent, channel(sent, rng, noise=1e-6, delay=1000)[:20_000], 1.0, is_real=False)
    assert not list(late.repeats())
    assert len(late.part()[0]) == 19_000
    stopped = channel(np.tile(sent, 3)[:-1500], rng, noise=1e-4, tail=5000)
    assert len(list(Unmarked(sent, stopped, 1.0, is_real=False).repeats())) == 2


def test_other_samples_with_the_same_preamble_are_not_found(rng):
    ours, theirs = band_noise(rng, 20_000), band_noise(rng, 20_000)
    theirs[:4000] = ours[:4000]
    search = Unmarked(ours, channel(theirs, rng, noise=1e-4), 1.0, is_real=False)
    assert not list(search.repeats())
    assert search.part() is None


def test_figures_against_closed_forms(rng):
    sent = band_noise(rng, 2**16, 0.2)
    band = figures.occupied_band(sent, is_real=False)
    assert band == pytest.approx((-0.099, 0.099), abs=1e-3)
    spilling = sent + 0.1 * band_noise(rng, 2**16, 0.2, 0.22) + 0.01 * band_noise(rng, 2**16, 0.2, -0.22)
    assert figures.aclr_db(figures.spectrum(spilling), band, is_real=False) == pytest.approx(-20, abs=0.2)
    assert figures.aclr_db(figures.spectrum(sent), (-0.25, 0.25), is_real=False) is None
    assert figures.papr_db(waveform("two tones", rng)) == pytest.approx(3.01, abs=0.01)


@pytest.mark.parametrize(
    ("before", "active", "after"), [(0, 2000, 18_000), (2000, 1000, 2000), (9000, 150, 9000), (0, 64, 0)]
)
@pytest.mark.parametrize("floor", [0, 1e-5])
def test_a_short_packet_keeps_its_carrier_offset_whatever_silence_is_around_it(rng, before, active, after, floor):
    sent = np.pad(band_noise(rng, active), (before, after))
    sent += floor * band_noise(rng, len(sent))
    recording = channel(np.tile(sent, 3), rng, noise=4e-5, delay=700.4, cfo=1e-3)
    search = Unmarked(sent, recording, 1.0, is_real=False)
    repeats = list(search.repeats())
    assert (len(repeats), search.lost) == (3, 0)
    for placement, received in repeats:
        assert placement.cfo == pytest.approx(1e-3, rel=0.15)
        assert error_db(sent[before:][:active], received[before:][:active], 4e-5) < 2


@pytest.mark.parametrize("place", [9000, 12_000, 15_300])
@pytest.mark.parametrize("dropped", [1, 5, 500])
def test_a_loop_from_which_samples_were_dropped_is_lost(rng, place, dropped):
    sent = band_noise(rng, 8000, 0.4)
    recording = np.delete(channel(np.tile(sent, 4), rng, noise=4e-5, delay=0.4), slice(place, place + dropped))
    search = Unmarked(sent, recording, 1.0, is_real=False)
    repeats = list(search.repeats())
    assert (len(repeats), search.lost) == (3, 1)
    for placement, received in repeats:
        assert abs(placement.clock) < 1e-6
        assert error_db(sent, received, 4e-5) < 0.5


@pytest.mark.parametrize(("ppm", "gap"), [(40, 0), (0, 0), (0, 1), (-15, 0)])
def test_loops_give_the_clock_under_a_strong_echo(rng, ppm, gap):
    sent = band_noise(rng, 8000, 0.4)
    played = np.tile(np.pad(sent, (0, gap)), 5)
    recording = channel(played, rng, noise=1e-6, delay=700.4, cfo=2e-3, ppm=ppm, taps=[1, *[0] * 59, 0.9j])
    search = Unmarked(sent, recording, 1.0, is_real=False)
    assert [1e6 * placement.clock for placement, _ in search.repeats()] == pytest.approx([ppm] * 5, abs=2)
    assert not search.lost


def test_a_fade_within_a_loop_is_kept(rng):
    sent = band_noise(rng, 8000)
    played = np.tile(sent, 6)
    played[31_000:32_000] *= 0.2
    search = Unmarked(sent, channel(played, rng, noise=4e-6, delay=0.4, ppm=20), 1.0, is_real=False)
    assert [error_db(sent, received, 4e-6) > 20 for _, received in search.repeats()] == [0, 0, 0, 1, 0, 0]
    assert not search.lost
