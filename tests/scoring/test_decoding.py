from pathlib import Path

import numpy as np
import pytest

import hwloop
from hwloop.phy.layout import frame_layout
from tests import links


def overlap(first, second):
    return first[0] < second[1] and second[0] < first[1]


@pytest.mark.parametrize(
    ("settings", "receiver", "ebn0_db"),
    [({"waveform.modulation": "16qam"}, "linear", 3.4), ({"waveform.alpha": 0.8}, "tree", 2.5)],
)
def test_a_code_chosen_after_recording_does_as_one_that_was_sent(tmp_path, settings, receiver, ebn0_db):
    settings = settings | {"waveform.code_rate": 0.5, "channel.ebn0_db": ebn0_db}
    (late,) = hwloop.evaluate(links.simulate(tmp_path / "raw.h5", 40, 1, settings), receiver, code_rate=0.5).results
    bench = hwloop.load_bench("sim-awgn", settings | {"run.frames": 40, "run.seed": 2})
    (sent,) = hwloop.ber_curves(bench, receivers=receiver, through_bench=True, out=None).results
    assert 0.05 < late.bler < 0.95
    assert overlap(late.coded_ber_ci, sent.ber_ci)
    assert overlap(late.bler_ci, sent.bler_ci)
    assert late.rate_bps == pytest.approx(sent.rate_bps, rel=0.25)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_net_rate_counts_overheads_and_lost_frames(tmp_path):
    lossy = {"radio.faults.overflow": 0.4, "run.retries": 0, "run.frames_per_burst": 2, "channel.ebn0_db": 12.0}
    path = links.simulate(tmp_path / "lossy.h5", 20, 1, lossy)
    (raw,) = hwloop.evaluate(path).results
    (coded,) = hwloop.evaluate(path, code_rate=0.75).results
    waveform = hwloop.load_bench("sim-awgn").waveform
    seconds = 20 * frame_layout(waveform).length / waveform.sample_rate_hz
    assert raw.frames_lost > 0
    assert raw.rate_bps == pytest.approx(raw.bits / 1.07 / seconds)
    assert (raw.coded_ber, raw.information_bits) == (None, None)
    assert (coded.coded_ber, coded.bler, coded.information_bits) == (0, 0, raw.bits // 1500 * 1125)
    assert coded.rate_bps == pytest.approx(coded.information_bits / seconds)


def test_a_receiver_that_knows_nothing_delivers_nothing(tmp_path):
    path = links.simulate(tmp_path / "link.h5", 3, 1, {})

    def shrug(batch):
        return np.zeros((*batch.rx_symbols.shape, 2))

    assert hwloop.evaluate(path, shrug).results[0].rate_bps is None
    (score,) = hwloop.evaluate(path, shrug, code_rate=0.5).results
    assert (score.bler, score.information_bits, score.rate_bps) == (1, 0, 0)
    assert score.coded_ber == pytest.approx(0.5, abs=0.03)


def test_a_format_1_capture_has_coded_results_and_bad_rates_are_refused(cli):
    line = f"evaluate {Path(__file__).parents[2] / 'captures/sample-v1.h5'} --code-length 200 --code-rate"
    assert all(result["blocks"] and result["rate_bps"] for result in cli(f"{line} 1/3 --json")["results"])
    for rate in ("1", "0", "nan", "half"):
        assert "must be" in cli(f"{line} {rate}", 2).stderr


def test_ideal_sync_and_real_frames_agree_on_sefdm_behind_an_echo():
    settings = {"waveform.alpha": 0.8, "channel.taps": [[1.0, 0.0], [0.0, 0.0], [0.0, 0.4]], "run.seed": 1}
    bench = hwloop.load_bench("sim-awgn", settings | {"run.frames": 12})
    ideal, framed = (
        hwloop.ber_curves(bench, None, 6, max_bits=30_000, through_bench=way).results for way in (False, True)
    )
    assert [point.scheme for point in ideal] == ["linear", "tree"]
    for known, estimated in zip(ideal, framed, strict=True):
        assert known.bmi == pytest.approx(estimated.bmi, abs=0.06)
        assert known.sdnr_db == pytest.approx(estimated.sdnr_db, abs=0.4)
