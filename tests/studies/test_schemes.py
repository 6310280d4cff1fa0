"""The classical baselines of `hwloop ber`, and a user's own table of points."""

import numpy as np
import pytest
from scipy import io

from hwloop import InputError, load_bench
from hwloop.bench.loading import sending
from hwloop.exchange.points import read_points
from hwloop.phy.constellation import qam, to_bits
from hwloop.phy.llrs import bit_information, exact_llrs
from hwloop.studies.ber import ber_curves
from hwloop.studies.ber.shaping import shaped_points
from tests.studies.test_ber import thz

TABLE = np.array([1 + 0.5j, -0.25 + 1j, 0.5 - 1j, -1 - 0.75j])


@pytest.mark.parametrize(("bits", "least_gain"), [(3, 0.1), (4, 0.03), (6, 0.16)])
def test_shaping_gains_on_qam_and_stays_below_capacity(rng, bits, least_gain):
    labels = np.arange(2**17) % 2**bits
    snr = 10**0.2 * (2 ** (bits / 2) - 1)
    noise = rng.standard_normal(2 * len(labels)).view(complex) / np.sqrt(2 * snr)
    square, shaped = (
        bit_information(exact_llrs(points[labels] + noise, 1 / snr, points), to_bits(labels, bits)) / len(labels)
        for points in (qam(bits), shaped_points(bits, 0.5))
    )
    assert np.mean(abs(shaped_points(bits, 0.5)) ** 2) == pytest.approx(1)
    assert square + least_gain < shaped < np.log2(1 + snr)


def test_shaping_with_precompensation_reaches_the_learned_mappers_threshold():
    curves = ber_curves(thz(15), "shaped-precompensated", [5.55, 5.85], max_bits=2_000_000)
    assert curves.threshold_db["shaped-precompensated"] == pytest.approx(5.7, abs=0.1)


@pytest.mark.parametrize(
    ("settings", "through_bench"),
    [({}, False), ({"waveform.kind": "multicarrier", "channel.phase_deg": 70}, False), ({}, True)],
)
def test_precompensation_gives_back_all_that_the_transmitters_image_costs(tmp_path, settings, through_bench):
    options = {"ebn0_db": 6, "max_bits": 150_000, "errors": 1000, "through_bench": through_bench}
    options |= {"out": tmp_path, "force": True} if through_bench else {}
    (balanced,) = ber_curves(thz(None, **settings), "qam-compensated", **options).results
    late, early = ber_curves(thz(12, **settings), ["qam-compensated", "qam-precompensated"], **options).results
    assert late.bmi < balanced.bmi - 0.15
    assert early.bmi == pytest.approx(balanced.bmi, abs=0.1 if through_bench else 0.02)


def test_a_table_of_qam_scores_as_qam_does(cli):
    np.savetxt("points.csv", 7 * qam(4).view(np.float32).reshape(-1, 2), delimiter=",")
    line = "ber sim-thz --scheme points.csv --scheme qam-compensated --ebn0 3 --max-bits 50000 --seed 1"
    own, named = cli(f"{line} --json")["results"]
    assert own["bit_errors"] == pytest.approx(named["bit_errors"], rel=0.01)
    assert own["bmi"] == pytest.approx(named["bmi"], abs=1e-4)
    options = {"ebn0_db": 3, "max_bits": 50_000}
    assert ber_curves(thz(20), [qam(4)], **options).results[0].bmi == pytest.approx(named["bmi"], abs=1e-4)
    assert "4 bits" in cli(f"{line} --bits 6", 2).stderr
    results = ber_curves(load_bench(thz(20), sending(qam(4)[::-1])), **options).results
    assert [result.scheme for result in results] == ["table", "qam-compensated"]
    assert results[0].bmi == pytest.approx(named["bmi"], abs=0.03)


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5\n-0.25,1\n0.5,-1\n-1,-0.75",
        "# My points\nQ;I\r\n0,5;1\r\n1;-0,25\r\n\r\n-1;0,5\r\n-0,75;-1\r\n",
        "bits,re,im\n11,-1,-0.75\n00,1,0.5\n10,0.5,-1\n01,-0.25,1\n",
        "# 4 points, made in 2 s\n# Q,I,note\n0.5,1,a\n1,-0.25,b\n-1,0.5,\n-0.75,-1,d\n",
        "2 -0.25 1\n1 1 0.5\n3 0.5 -1\n4 -1 -0.75\n",
        "1+0.5i\n-0.25+1i\n0.5 - 1i\n-1-0.75i\n",
        " (1.0e+00+5.0e-01j)\n (-2.5e-01+1j)\n (0.5-1j)\n (-1-0.75j)\n",
    ],
)
def test_points_are_read_as_people_write_them(tmp_path, text):
    (tmp_path / "points.txt").write_bytes(text.encode())
    np.testing.assert_allclose(read_points(tmp_path / "points.txt"), TABLE / np.mean(abs(TABLE) ** 2) ** 0.5, 1e-6)


@pytest.mark.parametrize("size", [2, 4, 64])
@pytest.mark.parametrize("as_pairs", [False, True])
def test_points_are_read_from_numpy_and_matlab(tmp_path, rng, size, as_pairs):
    pairs = rng.standard_normal((size, 2))
    points = pairs @ [1, 1j]
    np.save(tmp_path / "points.npy", pairs if as_pairs else points)
    io.savemat(tmp_path / "points.mat", {"points": pairs if as_pairs else points})
    for name in "points.npy", "points.mat":
        np.testing.assert_allclose(read_points(tmp_path / name), points / np.mean(abs(points) ** 2) ** 0.5, 1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,0\n0,1\n-1,0", "3 points"),
        ("1,0\n1,0", "same point"),
        ("1,0\nnan,1", "finite"),
        ("1,0\n0,x\n-1,0\n0,1", "Line 2"),
        ("radius,angle\n1,0\n1,180", "radius, angle"),
        ("1,1,0.5\n-1,-1,0.5", "labels"),
        ("I,Q\n(1),0\n1,0\n0,1\n0,(1)", "Line 2"),
        ("label,I,Q\n0,1,\n1,-1,", "label, I"),
        ("", "no points"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_points(tmp_path / "points.csv")


def test_real_ofdm_frames_cannot_be_precompensated(cli):
    assert "mirror" in cli("ber sim-radio --through-bench --scheme shaped-precompensated", 2).stderr


def test_a_fading_bench_sends_real_frames_and_demaps_each_value_at_its_own_snr(cli):
    curves = cli("ber sim-fading --ebn0 10 --frames 20 --seed 1 --json")
    scores = cli(f"evaluate {curves['capture']} --receiver linear --json")["results"]
    assert curves["sync"] == "frames"
    for point, score in zip(curves["results"], scores, strict=True):
        assert point["bmi"] == pytest.approx(score["bmi"], abs=0.03)
