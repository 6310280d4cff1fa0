"""`hwloop ber`, against an independent prototype's thresholds and through real frames."""

import csv

import numpy as np
import pytest

from hwloop import Executor, load_bench, open_capture
from hwloop.phy.constellation import to_bits
from hwloop.phy.ldpc import NrLdpc
from hwloop.studies.ber import ber_curves
from hwloop.studies.ber.counting import Coding, Tally


def thz(irr_db, **keys):
    return load_bench("sim-thz", {"channel.tx_irr_db": irr_db, "channel.rx_irr_db": irr_db, "run.seed": 1} | keys)


@pytest.mark.parametrize(
    ("bits", "irr_db", "scheme", "expected"),
    [(6, 20, "qam", 8.67), (6, 15, "qam-compensated", 6.59), (4, 15, "qam-compensated", 3.97), (2, None, "qam", 1.53)],
)
def test_thresholds_are_the_prototypes(bits, irr_db, scheme, expected):
    curves = ber_curves(thz(irr_db), scheme, [expected - 0.15, expected + 0.15], bits=bits, max_bits=2_000_000)
    assert curves.threshold_db[scheme] == pytest.approx(expected, abs=0.1)


def test_ofdm_compensation_undoes_the_mirror_carrier():
    bench = thz(15, **{"waveform.kind": "multicarrier", "channel.phase_deg": 10})
    unaware, compensated = ber_curves(bench, ebn0_db=7.5, max_bits=200_000).results
    assert unaware.bler == 1
    assert compensated.ber == 0 < compensated.ber_ci[1]


def test_intervals_cover_errors_that_come_in_bursts(rng):
    code = NrLdpc(100, 200)
    points = []
    for _ in range(200):
        tally = Tally(Coding(code, 1, 100, 10**6, "fast"))
        messages, words, _ = tally.draw(200, 200 * 200, rng)
        tally.add(messages, words, 2 * (2.0 * words - 1 + 0.8 * rng.standard_normal(words.shape)) / 0.64)
        points.append(tally.point("qam", 0, 0, 0))
    for rate in ("ber", "bler"):
        truth = np.mean([point[rate] for point in points])
        low, high = np.transpose([point[f"{rate}_ci"] for point in points])
        assert np.mean((low <= truth) & (truth <= high)) >= 0.93
        assert np.median(high) < 2.5 * truth


def test_processes_give_the_same_numbers():
    options = {"ebn0_db": [6, 6.3], "max_bits": 100_000}
    assert ber_curves(thz(20), executor=Executor(2), **options).results == ber_curves(thz(20), **options).results


def test_only_the_default_range_ends_at_its_first_point_with_no_errors():
    options = {"schemes": "qam", "bits": 2, "max_bits": 50_000}
    *failing, clean = ber_curves(thz(30), **options).results
    assert len(failing) >= 2
    assert all(point.bit_errors for point in failing)
    assert not clean.bit_errors
    assert len(ber_curves(thz(30), ebn0_db=[8, 9], **options).results) == 2


def test_the_command_stops_on_errors_and_writes_its_files(cli, tmp_path):
    schemes = "--scheme QAM --scheme qam --scheme qam-compensated"
    line = f"ber sim-thz --bits 4 {schemes} --ebn0 0,9 --max-bits 600000 --out curves"
    results = (found := cli(f"{line} --json"))["results"]
    assert [(each["scheme"], each["ebn0_db"]) for each in results[::3]] == [("qam", 0), ("qam-compensated", 9)]
    assert results[0]["esn0_db"] == pytest.approx(3.01, abs=0.001)
    assert results[0]["bits"] < results[1]["bits"] == 600_000
    assert found["threshold_db"] == {"qam": None, "qam-compensated": None}
    assert results[0]["bmi"] < 2 < results[1]["bmi"]
    with (tmp_path / "curves/ber.csv").open() as file:
        assert [float(row["ber"]) for row in csv.DictReader(file)] == [each["ber"] for each in results]
    assert (tmp_path / "curves/ber.pdf").read_bytes().startswith(b"%PDF")
    assert "--force" in cli(line, 2).stderr


@pytest.mark.parametrize("bits", [1, 3, 5, 7, 8])
def test_any_bits_per_symbol_work_on_a_real_if(cli, bits):
    result = cli(f"ber sim-vlc --bits {bits} --ebn0 15 --max-bits 10000 --seed 1")
    assert result.stdout.count("no errors") == 2
    assert "ideal sync" in result.stdout
    assert "code_rate" in result.stderr


def test_real_frames_come_close_to_ideal_sync_and_are_kept_with_their_labels(tmp_path):
    bench = thz(20, **{"run.frames": 12, "channel.ebn0_db": 7.5})
    framed, ideal = ber_curves(bench, through_bench=True, out=tmp_path), ber_curves(bench, max_bits=200_000)
    for real, bound in zip(framed.results, ideal.results, strict=True):
        assert real.ebn0_db == pytest.approx(7.5, abs=0.01)
        assert real.bmi == pytest.approx(bound.bmi, abs=0.1)
        assert (real.frames_sent, real.frames_lost) == (12, 0)
    assert framed.results[0].ber > 0.01 > framed.results[1].ber
    code = NrLdpc(750, 1500, 6)
    with open_capture(framed.capture) as capture:
        point = capture.points[1]
        assert point.settings["notes.scheme"] == "qam-compensated"
        words = to_bits(point.tx_labels.ravel()[:25_000], 6).reshape(-1, 1500)
        error = point.rx_symbols / point.channel[:, None] - point.constellation[point.tx_labels]
    np.testing.assert_array_equal(code.encode(code.decode(8.0 * words - 4)), words)
    assert 10 * np.log10(np.mean(abs(error) ** 2)) == pytest.approx(-framed.results[1].sdnr_db, abs=0.3)


def test_real_frames_count_the_energy_that_their_constellation_radiates(tmp_path):
    """BPSK uses only the I branch, and QPSK also the Q branch, which is 1.5 times as strong."""
    branches = {"channel.tx_amplitude_ratio": 1.5, "channel.tx_phase_error_deg": 0, "run.frames": 1, "run.seed": 1}
    bench = load_bench("sim-thz", branches)
    curves = (ber_curves(bench, "qam", bits=bits, through_bench=True, out=tmp_path, force=True) for bits in (1, 2))
    one, two = (curve.results[0].esn0_db for curve in curves)
    assert two - one == pytest.approx(10 * np.log10((1 + 1.5**2) / 2), abs=0.02)


def test_lost_frames_are_counted_and_not_scored(cli):
    faults = "--set radio.faults.late=0.5 --set run.retries=0 --set run.frames_per_burst=2"
    (result,) = cli(f"ber sim-vlc --through-bench --scheme qam --frames 20 --seed 1 {faults} --json")["results"]
    assert 0 < result["frames_lost"] < result["frames_sent"] == 20
    assert (result["ber"], result["blocks"]) == (0, (20 - result["frames_lost"]) // 2 * 8)


def test_a_dead_link_fails_the_run(cli):
    assert "failed" in cli("ber sim-thz --through-bench --frames 4 --set radio.faults.dead=true", 1).stderr
    assert "No signal" in cli("ber sim-vlc --set channel.optics.incidence_deg=80", 1).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--bits 9", "--bits"),
        ("--bits 0", "--bits"),
        ("--scheme psk", "qam-compensated"),
        ("--ebn0 5,six", "--ebn0"),
        ("--ebn0 nan", "--ebn0"),
        ("--length 10", "--length"),
        ("--errors 0", "--errors"),
        ("--decoder best", "--decoder"),
        ("--set waveform.kind=multicarrier --set waveform.alpha=0.8 --scheme qam-precompensated", "alpha"),
        ("--through-bench --jobs 2", "--jobs"),
        ("--through-bench --frames 1 --set waveform.symbols_per_frame=100", "codeword"),
    ],
)
def test_bad_options_are_named(cli, options, cause):
    assert cause in cli(f"ber sim-thz {options}", 2).stderr


def test_a_learned_scheme_is_measured_both_ways(cli):
    cli("train mapper sim-thz --bits 4 --steps 20 --seed 1 --out m.safetensors")
    line = "ber sim-thz --scheme m.safetensors --scheme qam --ebn0 5 --max-bits 100000 --seed 2 --json"
    for options in ("", "--through-bench"):
        learned, unaware = cli(f"{line} {options}")["results"]
        assert learned["esn0_db"] == pytest.approx(8.01, abs=0.01)
        assert learned["bmi"] > unaware["bmi"] + 0.1
        assert learned["ber"] < 1e-3
    assert "4 bits" in cli("ber sim-thz --scheme m.safetensors --bits 6", 2).stderr
