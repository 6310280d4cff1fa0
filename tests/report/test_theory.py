"""The theory curve where the textbook's does not hold as it stands, and what a report leaves out."""

import numpy as np
import pytest

import hwloop
from hwloop import report
from tests import links, outside
from tests.scoring.test_summary import ECHO, SLOW_LED


def ber_rows(path, *receivers):
    return report.ber_figure(hwloop.collect_findings(path, receivers)).rows


@pytest.mark.parametrize(
    ("bench", "settings"),
    [
        ("sim-vlc", SLOW_LED),
        ("sim-vlc", SLOW_LED | {"drive.vpp": 8, "waveform.modulation": "16qam"}),
        ("sim-vlc", SLOW_LED | {"channel.ebn0_db": 12}),
        ("sim-awgn", ECHO | {"channel.ebn0_db": 14}),
        ("sim-fading", {}),
        ("sim-fading", {"channel.fading.doppler_hz": 5, "waveform.modulation": "16qam"}),
    ],
)
def test_theory_follows_a_channel_that_slopes_or_fades(tmp_path, bench, settings):
    (row,) = ber_rows(links.simulate(tmp_path / "link.h5", 40, 1, settings, bench), "linear")
    assert row["bit_errors"] > 300
    assert row["theory_ber"] == pytest.approx(row["ber"], rel=0.15)


def test_sim_thz_meets_the_textbook_at_the_ebn0_that_was_set(tmp_path):
    balanced = {"channel.tx_irr_db": None, "channel.rx_irr_db": None, "waveform.modulation": "qpsk"}
    (row,) = ber_rows(links.simulate(tmp_path / "thz.h5", 20, 1, balanced | {"channel.ebn0_db": 4}, "sim-thz"))
    assert row["theory_ber"] == pytest.approx(outside.qpsk_ber(4), rel=1e-4)
    assert abs(outside.qpsk_loss_db(row["ber"], 4)) < 0.2


def test_an_uncoded_ber_is_drawn_against_the_energy_of_an_uncoded_bit(cli):
    line = "capture sim-awgn --set waveform.code_rate=0.5 --sweep channel.ebn0_db=5,7 --frames 20 --seed 1 --out s.h5"
    assert "3.01 dB below channel.ebn0_db" in cli(line).stdout
    figure = report.ber_figure(hwloop.collect_findings("s.h5"))
    measured, *_ = figure.axes[0].lines
    np.testing.assert_allclose(measured.get_xdata(), [1.99, 3.99], atol=0.001)
    np.testing.assert_allclose(measured.get_ydata(), [outside.qpsk_ber(db) for db in (1.99, 3.99)], rtol=0.1)
    for row in figure.rows:
        assert row["theory_ber"] == pytest.approx(outside.qpsk_ber(row["uncoded_ebn0_db"]), rel=1e-4)


def test_a_receiver_that_decides_is_shown_without_an_evm(cli, tmp_path):
    cli("capture sim-awgn --set waveform.alpha=0.8 --set channel.ebn0_db=30 --frames 2 --seed 1 --out s.h5")
    linear, tree = cli("evaluate s.h5 --json")["results"]
    assert (linear["decides"], tree["decides"]) == (False, True)
    cli("report s.h5 --out r.html")
    for text in cli("evaluate s.h5").stdout, (tmp_path / "r.html").read_text("utf-8").replace("\N{MINUS SIGN}", "-"):
        assert f"{linear['evm_db']:.1f}" in text
        assert f"{tree['evm_db']:.1f}" not in text
    findings = hwloop.collect_findings("s.h5")
    assert ["EVM" in axes.get_title() for axes in report.constellation_figure(findings).axes] == [True, False]
    assert [row["evm_db"] for row in report.ber_figure(findings).rows] == [linear["evm_db"], None]
