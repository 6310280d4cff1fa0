import numpy as np
import pytest

from hwloop.arrays import power
from hwloop.channel.impairments import white_noise
from hwloop.phy.constellation import qam
from hwloop.phy.layout import frame_layout
from hwloop.phy.waveform import Waveform
from hwloop.phy.widely_linear import Imbalance, mirrored

SINGLE, OFDM = (frame_layout(Waveform(kind=kind)).modem for kind in ("single-carrier", "multicarrier"))


def fit_pilots(*arguments, **options):
    return Imbalance.fitted(*arguments, **options).equaliser()


@pytest.mark.parametrize("modem", [SINGLE, OFDM], ids=["single", "ofdm"])
@pytest.mark.parametrize("turn", [0.0, 1.0, 2.5])
def test_what_is_left_depends_on_the_transmitters_image_alone(modem, turn, rng):
    """The receiver's mixer acts on signal and noise alike, so undoing it costs nothing, at any carrier phase."""
    tx_image, rx_image, noise = 0.2 * np.exp(1j), 0.15j, 0.02
    gains = 0.01 * np.exp(1j * turn - 2j * np.pi * 7.3 * modem.frequencies)

    def link(sent):
        arrived = gains * (sent + tx_image * mirrored(sent) + noise**0.5 * white_noise(sent, rng))
        return (arrived + rx_image * mirrored(arrived)).astype(np.complex64)

    shape = 1, 2**15 // modem.carriers, modem.carriers
    pilots, sent = rng.choice(qam(2), shape), rng.choice(qam(6), shape)
    equaliser = fit_pilots(modem, link(pilots), pilots)
    error, scale = equaliser.apply(link(sent)) - sent, noise / (1 - abs(tx_image) ** 2) ** 2

    assert power(error).mean() == pytest.approx(scale * (1 + abs(tx_image) ** 2), rel=0.03)
    assert equaliser.variance == pytest.approx(scale * (1 + abs(tx_image) ** 2), rel=0.03)
    assert equaliser.pseudo_variance == pytest.approx(-2 * tx_image * scale, abs=0.03 * noise)
    assert (error * error[..., ::-1]).mean() == pytest.approx(-2 * tx_image * scale, abs=0.03 * noise)


def test_the_mirror_carrier_predicts_some_of_the_noise(rng):
    def link(sent):
        return (sent + 0.3j * mirrored(sent) + 0.1**0.5 * white_noise(sent, rng)).astype(np.complex64)

    pilots, sent = rng.choice(qam(2), (1, 1024, 64)), rng.choice(qam(6), (1, 1024, 64))
    plain, received = fit_pilots(OFDM, link(pilots), pilots), link(sent)
    better = plain.with_mirror_noise()
    before, after = (power(equaliser.apply(received) - sent).mean() for equaliser in (plain, better))
    variance, pseudo = 0.1 * 1.09 / 0.91**2, 0.1 * 0.6 / 0.91**2
    assert before - after == pytest.approx(pseudo**2 / (1 + variance), rel=0.15)
    assert better.variance == pytest.approx(after, rel=0.02)


def test_an_image_that_is_not_fitted_counts_as_noise(rng):
    pilots = rng.choice(qam(2), (1, 8192, 1))
    equaliser = fit_pilots(SINGLE, 3 * pilots + np.complex64(0.3j) * pilots.conj(), pilots, image=False)
    assert equaliser.variance == pytest.approx(0.01, rel=0.01)
    assert not equaliser.other.any()


@pytest.mark.parametrize("modem", [SINGLE, OFDM], ids=["single", "ofdm"])
@pytest.mark.parametrize("gain", [0, 1e-6, 1, 3e4])
def test_no_noise_or_no_signal_gives_finite_values(modem, gain, rng):
    pilots = rng.choice(qam(2), (2, 512 // modem.carriers, modem.carriers))
    equaliser = fit_pilots(modem, gain * pilots, pilots)
    assert np.isfinite(equaliser.variance).all()
    assert equaliser.variance.min() > 0
    np.testing.assert_allclose(equaliser.apply(gain * pilots), pilots * bool(gain), atol=1e-3)
