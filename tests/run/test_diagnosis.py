"""A failed link says which stage failed."""

from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from hwloop.phy.identity import Stream
from hwloop.phy.sync import Evidence
from hwloop.phy.waveform import Waveform
from hwloop.run.diagnose import diagnose
from hwloop.run.spectrum_causes import why_unseen
from tests import outside


@pytest.fixture
def sent(cli):
    cli("generate sim-awgn --frames 8 --seed 3 --out tx.cf32")
    return np.fromfile("tx.cf32", np.complex64)


def failure(cli, samples, options=""):
    np.asarray(samples, np.complex64).tofile("rx.cf32")
    return cli(f"import rx.cf32 --bench tx.bench.toml --out rx.h5 {options}", status=1).stderr


def noise(rng, length, rms):
    return rms / 2**0.5 * rng.standard_normal((length, 2)) @ [1, 1j]


def test_no_signal(cli, sent, rng):
    assert "every sample is zero" in failure(cli, 0 * sent)
    assert "only DC, at 0.25" in failure(cli, 0 * sent + 0.25)
    assert "No signal: the spectrum is flat, like noise, at -40 dBFS" in failure(cli, noise(rng, len(sent), 0.01))
    tone = 0.1 * np.exp(2j * np.pi * 0.125 * np.arange(len(sent)))
    assert "only a tone, at 2.5e+05 Hz" in failure(cli, tone + noise(rng, len(sent), 0.001))
    assert not list(Path().glob("rx.h5*"))


@pytest.mark.parametrize("settings", [{}, {"kind": "single-carrier"}, {"if_hz": 1e6, "oversampling": 4}], ids=str)
def test_chance_peaks_in_a_short_burst_of_noise_are_no_signal(settings, rng):
    waveform = Waveform(symbols_per_frame=1, **settings)
    for length in np.geomspace(256, 40_000, 300).astype(int):
        samples = noise(rng, length, 0.1)
        samples = (samples.real if waveform.is_real else samples).astype(np.complex64)
        assert "the spectrum is flat, like noise" in why_unseen(samples, waveform.sample_rate_hz, waveform, Evidence())


def test_clipping(cli, sent, rng):
    overloaded = 30 * (sent + 2 * np.exp(2j * np.pi * 0.01 * np.arange(len(sent))) + noise(rng, len(sent), 1))
    assert "Clipping: 100% of the samples" in failure(cli, np.clip(overloaded.view(float), -1, 1).view(complex))


def test_a_weak_preamble(cli, sent, rng):
    message = failure(cli, outside.channel(sent, rng, noise=2 * 10**-1.2 * 10**1.2, gain=0.05))
    assert "Weak preamble: the band is -1" in message


@pytest.mark.parametrize("offset_mhz", [1.38, 1.6])
def test_an_offset_out_of_range(cli, sent, rng, offset_mhz):
    # The receiver's filter passes only part of a signal this far off.
    wide = signal.resample_poly(sent, 4, 1) * np.exp(2j * np.pi * offset_mhz / 8 * np.arange(4 * len(sent)))
    message = failure(cli, signal.resample_poly(wide, 1, 4, window=("kaiser", 9)) + noise(rng, len(sent), 0.003))
    assert "Carrier offset out of range" in message


@pytest.mark.parametrize("swap", [np.conj, lambda samples: 1j * samples.conj()])
def test_swapped_i_and_q(cli, sent, rng, swap):
    assert "Swapped I/Q" in failure(cli, swap(outside.channel(sent, rng, noise=0.001, cfo=0.003)))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("waveform.subcarriers=128", "Wrong waveform: the frames appear with waveform.subcarriers = 64"),
        ("waveform.alpha=0.8", "Wrong waveform: the frames appear with waveform.alpha = 1"),
        ("waveform.kind=single-carrier", "Wrong waveform: there is a signal 1"),
        ("waveform.symbols_per_frame=80", "waveform.symbols_per_frame is not 80"),
    ],
)
def test_the_wrong_waveform(cli, sent, rng, setting, words):
    assert words in failure(cli, outside.channel(sent, rng, noise=0.001), f"--set {setting}")


def test_a_wrong_reference(cli, sent):
    assert "Wrong reference: 8 headers" in failure(cli, sent, "--seed 4")
    assert "Wrong reference: BER is 0.50" in failure(cli, sent, "--set waveform.modulation=bpsk")


def test_lost_samples_are_named_only_when_frames_are_short(cli, sent, rng):
    frames = outside.channel(sent, rng, noise=0.001, delay=0, tail=0).reshape(8, -1)
    gapped = [np.delete(frame, slice(3000, 3000 + rng.integers(50, 900))) for frame in frames]
    assert "Samples are being lost" in failure(cli, np.concatenate(gapped))
    assert "Samples are being lost" in failure(cli, frames.ravel()[np.arange(frames.size) % 4096 < 4088])
    frames[:, 3000:3400] = 0
    assert "up to 400 samples in a row are zero" in failure(cli, frames.ravel())
    assert "off by +6" in failure(cli, outside.channel(sent, rng, noise=0.001, ppm=-650))
    assert "off by -6" in failure(cli, outside.channel(sent, rng, noise=0.001, ppm=650))


@pytest.mark.parametrize(("foreign", "cause"), [(0, "Pilots do not match"), (3, "Another transmitter")])
def test_frames_of_the_right_length_have_lost_no_samples(sent, rng, foreign, cause):
    # Whatever made sync give up on these frames, a fade or a second transmitter, their headers come on time.
    times = np.arange(len(sent))
    faded = sent * (np.exp(2j * np.pi * 2e-4 * times) + 0.9 * np.exp(-2j * np.pi * 3e-4 * times))
    evidence = Evidence(preambles=8, foreign=foreign, damaged=8)
    message = diagnose(outside.channel(faded, rng, noise=0.001), 2e6, Waveform(), Stream(3), evidence)
    assert message.startswith(cause)
    assert "being lost" not in message


def test_a_low_pass_led_has_no_carrier_to_blame(cli):
    fast = "--set waveform.bandwidth_hz=100e6 --set waveform.if_hz=55e6 --set run.padding_s=1e-6"
    slow = "--set channel.led.bandwidth_hz=2e6 --set channel.optics.distance_m=0.7"
    message = cli(f"capture sim-vlc --frames 4 --seed 1 {fast} {slow}", status=1).stderr
    assert "Narrow link: of a band from 5e+06 to 1.05e+08 Hz, little arrives above" in message
    assert "arrier" not in message


def test_a_real_signal_outside_its_band_has_the_wrong_if(cli, rng):
    cli("generate sim-vlc --frames 2 --seed 3 --set waveform.oversampling=8 --out tx.cf32")
    band = signal.lfilter(*signal.butter(6, [0.6, 0.85], "bandpass"), rng.standard_normal(100_000))
    assert "Wrong IF: the signal is centred at 2.8" in failure(cli, 0.1 * band + noise(rng, len(band), 0.001).real)


def test_a_stranger_elsewhere_in_a_wide_recording_is_no_carrier_offset(cli, sent, rng):
    stranger = signal.resample_poly(noise(rng, 20_000, 0.1), 8, 1) * np.exp(2j * np.pi * np.arange(160_000) / 8)
    message = failure(cli, stranger + noise(rng, 160_000, 0.001), "--rate 8e6")
    assert "no other transmitter covers this one" in message


def test_a_recording_shorter_than_a_frame(cli, sent):
    assert "Too short: 300 samples" in failure(cli, sent[:300])
    assert "Too short: the recording ends 6000 samples into" in failure(cli, np.pad(sent[:6000], (9000, 0)))


def test_a_dead_link_is_an_error_that_keeps_its_evidence(cli):
    summary = cli("capture sim-vlc --frames 5000 --set radio.faults.dead=true --out dead.h5 --json", status=1)
    (point,) = summary["points"]
    assert (point["status"], point["frames_found"], point["ber"], summary["complete"]) == ("dead", 0, None, False)
    assert 0 < point["frames_sent"] < 100
    assert "No signal" in cli("inspect dead.h5").stdout


def test_endless_faults_are_named(cli):
    assert "overflow on all 4 tries" in cli("capture sim-awgn --frames 2 --set radio.faults.overflow=1", 1).stderr
