import numpy as np
import pytest
import torch
from scipy import signal

from hwloop.errors import InputError
from hwloop.learn import fit_twin
from tests.learn.twin.links import gaussian


def oversampled(rng, count):
    sent = signal.lfilter(signal.firwin(63, 0.5), 1, gaussian(rng, count + 63))[63:]
    return sent / sent.std()


def saleh(sent):
    load = abs(sent) ** 2
    return sent / (1 + 0.15 * load) * np.exp(0.5j * load / (1 + load))


def radio(sent):
    """Both images, a filter on each side of an amplifier, and DC."""
    inner = signal.lfilter([0.9, 0.3j], 1, sent + 0.1j * sent.conj())
    arriving = signal.lfilter([1, 0, -0.3, 0.1j], 1, saleh(inner))
    return arriving + 0.05 * arriving.conj() + 0.2


def nmse_db(predicted, truth):
    return 10 * np.log10(np.mean(abs(predicted - truth) ** 2) / np.mean(abs(truth) ** 2))


@pytest.mark.slow
def test_a_real_amplifier_is_fitted_to_minus_35_db_and_stays_bounded(shared_data):
    sent, received, probe, truth = (
        np.loadtxt(shared_data / "amplifier" / f"{name}.csv", delimiter=",", skiprows=1) @ [1, 1j]
        for name in ("train_input", "train_output", "test_input", "test_output")
    )
    twin = fit_twin(sent, received, sample_rate_hz=800e6)
    assert nmse_db(twin.predict(probe), truth) < -35.5
    assert twin.figures.nmse_db == pytest.approx(nmse_db(twin.predict(probe), truth), abs=0.5)
    assert twin.figures.bandwidth_hz == pytest.approx(200e6, rel=0.05)
    for drive in (2, 10, 1e6):
        assert abs(twin.predict(drive * probe)).max() < 2 * abs(received).max()
    assert nmse_db(fit_twin(sent[:500], received[:500]).predict(probe), truth) < -32


def test_the_prediction_is_far_cleaner_than_the_recording_and_names_the_images(rng):
    sent, probe = oversampled(rng, 12000), oversampled(rng, 3000)
    twin = fit_twin(sent, radio(sent) + 0.02 * gaussian(rng, len(sent)))
    assert nmse_db(twin.predict(probe), radio(probe)) < -50
    noise_db = 10 * np.log10(0.02**2 / radio(sent).var())
    assert twin.figures.nmse_db == pytest.approx(noise_db, abs=0.3)
    assert twin.figures.noise_floor_db == pytest.approx(noise_db, abs=0.5)
    assert twin.figures.tx_irr_db == pytest.approx(20, abs=0.3)
    assert twin.figures.rx_irr_db == pytest.approx(26, abs=0.5)
    assert twin.figures.dc_dbc == pytest.approx(10 * np.log10(0.2**2 / radio(sent).var()), abs=0.2)


def test_a_noisy_linear_link_gets_a_small_linear_model(rng):
    sent = gaussian(rng, 1000)
    twin = fit_twin(sent, signal.lfilter([1, 0, 0.5j], 1, sent) + 0.3 * gaussian(rng, len(sent)))
    assert twin.figures.weights <= 4
    assert twin.figures.distortion_db is None
    assert twin.predict([10, 0, 0]) == pytest.approx([10, 0, 5j], abs=0.4)


@pytest.mark.parametrize("count", [64, 128, 1024, 2048])
@pytest.mark.parametrize("levels", [2, 4], ids=["qpsk", "16qam"])
def test_bare_symbols_have_few_amplitudes_and_come_in_powers_of_two(rng, levels, count):
    sent = (2 * rng.integers(levels, size=(count, 2)) - levels + 1) @ [1, 1j] / levels
    twin = fit_twin(sent, saleh(sent) + 0.003 * gaussian(rng, count))
    assert nmse_db(twin.predict(sent[::-1]), saleh(sent[::-1])) < -45


@pytest.mark.parametrize("cut", [0, 100], ids=["from rest", "cut from a stream"])
def test_the_ends_of_a_prediction_follow_those_of_the_recording(rng, cut):
    def pair(count):
        sent = signal.lfilter(signal.firwin(63, 0.25), 1, 2 * gaussian(rng, count + 63))[63:] * 1j ** np.arange(count)
        return sent[cut:], signal.lfilter([0.5, 0.7j, -0.4], 1, saleh(sent))[cut:]

    sent, received = pair(3000)
    twin = fit_twin(sent, received + 0.003 * gaussian(rng, len(sent)))
    probes, truths = np.array([pair(cut + 100) for _ in range(20)]).swapaxes(0, 1)
    assert nmse_db(twin.predict(probes), truths) < -34
    assert twin.predict(torch.tensor(probes)).numpy() == pytest.approx(twin.predict(probes), abs=1e-4)


def test_compression_is_that_of_the_closed_form(rng):
    sent = 0.1 * gaussian(rng, 20000)
    figures = fit_twin(sent, sent * (1 - 3 * abs(sent) ** 2) + 1e-4 * gaussian(rng, len(sent))).figures
    # Bussgang: for a Gaussian of power P, x (1 - c |x|^2) has the gain 1 - 2cP and distortion of power 2 c^2 P^3.
    assert figures.compression_db == pytest.approx(-20 * np.log10(1 - 0.06), abs=0.03)
    assert figures.distortion_db == pytest.approx(10 * np.log10(2 * 0.03**2 / 0.94**2), abs=0.5)


def test_bandwidth_is_the_filters(rng):
    sent = gaussian(rng, 20000)
    figures = fit_twin(sent, signal.lfilter(*signal.butter(3, 0.3), sent), sample_rate_hz=2e6).figures
    assert figures.passband_hz == pytest.approx((-300e3, 300e3), abs=10e3)


@pytest.mark.parametrize(
    ("system", "limit_db"),
    [
        (lambda x: x - 0.03 * np.roll(x, 1) * abs(np.roll(x, 4)) ** 2 + 0.02j * x * abs(np.roll(x, -2)), -45),
        (lambda x: np.clip(x.real, -1.2, 1.2) + 1j * np.clip(x.imag, -1.2, 1.2), -33),
        (lambda x: np.roll(saleh(x), 37), -45),
        (lambda x: saleh(x) * (1 - 0.1 * signal.lfilter([0.02], [1, -0.98], abs(x) ** 2)), -42),
    ],
    ids=["cross terms", "each rail clips", "late", "slow heating"],
)
@pytest.mark.slow
def test_other_kinds_of_memory_and_distortion(rng, system, limit_db):
    sent, probe = oversampled(rng, 5000), oversampled(rng, 3000)
    twin = fit_twin(sent, system(sent) + 0.01 * gaussian(rng, len(sent)))
    assert nmse_db(twin.predict(probe)[300:-50], system(probe)[300:-50]) < limit_db


def test_an_analogue_curve_on_a_real_signal_does_not_alias(rng):
    def tone_burst(count):
        return (signal.resample_poly(oversampled(rng, count // 2), 2, 1) * 1j ** np.arange(count)).real

    def led(sent):
        return signal.resample_poly(np.tanh(signal.resample_poly(sent, 4, 1) + 0.3), 1, 4)

    sent, probe = tone_burst(8000), tone_burst(2000)
    twin = fit_twin(sent, led(sent) + 1e-3 * rng.standard_normal(len(sent)))
    assert nmse_db(twin.predict(probe)[50:-50], led(probe)[50:-50]) < -42
    assert twin.predict(probe + 0j) == pytest.approx(twin.predict(probe))
    with pytest.raises(InputError, match="Q = 0"):
        twin.predict(1j * probe)


def test_simulated_noise_has_the_recorded_level_colour_and_impropriety(rng):
    def noise(count):
        coloured = signal.lfilter([0.1], [1, -0.7], gaussian(rng, count))
        return coloured + 0.3j * coloured.conj()

    def moments(values):
        return [np.mean(abs(values) ** 2), np.mean(values[1:] * values[:-1].conj()), np.mean(values**2)]

    sent = gaussian(rng, 20000)
    twin = fit_twin(sent, sent + noise(len(sent)))
    assert twin.figures.coloured_noise
    assert nmse_db(twin.predict(sent), sent) < -40
    assert moments(twin.simulate(sent, rng) - twin.predict(sent)) == pytest.approx(moments(noise(10**5)), abs=1.2e-3)


def test_scale_does_not_matter_and_a_long_silence_is_passed_over(rng):
    sent = np.concatenate([np.zeros(100_000), oversampled(rng, 40_000)])
    received = saleh(sent) + 0.01 * gaussian(rng, len(sent))
    twin = fit_twin(3e4 * sent, 1e-9 * received)
    assert nmse_db(twin.predict(3e4 * sent), 1e-9 * saleh(sent)) < -50


def test_torch_gives_the_same_values_and_the_right_gradient(rng):
    sent = oversampled(rng, 4000)
    twin = fit_twin(sent, radio(sent) + 0.02 * sent * abs(np.roll(sent, 5)) ** 2)
    start, direction = 0.7 * sent[:600].reshape(2, 300), gaussian(rng, 600).reshape(2, 300)
    start[0, 10] = 0
    tensor = torch.tensor(start, requires_grad=True)
    output = twin.predict(tensor)
    assert output.detach().numpy() == pytest.approx(twin.predict(start), abs=1e-4)
    (output.abs() ** 2).sum().backward()
    above, below = ((abs(twin.predict(start + step * direction)) ** 2).sum() for step in (1e-2, -1e-2))
    assert np.vdot(tensor.grad.numpy(), direction).real == pytest.approx((above - below) / 2e-2, rel=0.03)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: (x, x[:-1]), "999"),
        (lambda x: (x[:20], x[:20]), "at least 64"),
        (lambda x: (x.view(float).reshape(-1, 2), x), "1-D"),
        (lambda x: (x, np.where(np.arange(len(x)) == 7, np.nan, x)), "not finite at sample 7"),
        (lambda x: (x, 0 * x), "no signal"),
        (lambda x: (x, x[::-1]), "does not follow"),
        (lambda x: ([[1, 2], [3]], x), "rows differ in length"),
        (lambda x: (x, x.astype(str)), "received must hold numbers, and holds text"),
        (lambda x: (x, np.where(np.arange(len(x)) == 7, 1e200, x)), r"1e\+200 \(sample 7\)"),
        (lambda x: (1e-200 * x, x), "sent peaks at"),
    ],
)
def test_bad_arrays_are_named(rng, spoil, message):
    with pytest.raises(InputError, match=message):
        fit_twin(*spoil(gaussian(rng, 1000)))


@pytest.mark.parametrize(
    ("sent", "message"), [([[1, 2], [3]], "rows differ"), ("abc", "text"), ([np.nan], "finite"), ([1e200], "Scale it")]
)
def test_bad_arrays_are_not_predicted(rng, sent, message):
    recorded = gaussian(rng, 100)
    with pytest.raises(InputError, match=message):
        fit_twin(recorded, recorded).predict(sent)
