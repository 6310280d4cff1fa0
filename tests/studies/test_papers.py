"""`hwloop reproduce`, with next to no training, and the I/Q paper's baseline in full."""

import csv

import pytest

from hwloop.studies.ber import ber_curves
from hwloop.studies.papers import evm_loss, iq_imbalance
from hwloop.studies.papers.iq_imbalance import BASELINE, QUOTED, Case, papers_bench


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("case", "ebn0_db"), [(Case(6, 20), 5), (Case(4, 15), 2), (Case(4, 15), 4)])
def test_the_iq_papers_baseline_comes_out_under_its_reading(case, ebn0_db):
    options = {"bits": case.bits, "interleave": False, "decoder": "exact", "errors": 1000, "max_bits": 750_000}
    bench = papers_bench(case.irr_db, seed=1)
    (point,) = ber_curves(bench, "qam", ebn0_db, **options).results
    assert point.ber == pytest.approx(QUOTED[case][BASELINE][ebn0_db], rel=0.15)


@pytest.mark.slow
def test_evm_loss_runs_on_a_bench_of_ones_own_and_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(evm_loss._FRAMES, True, 10)
    monkeypatch.setattr(evm_loss, "_PAPER_FRAMES", 3)
    monkeypatch.setattr(evm_loss, "_QUICK_EPOCHS", dict.fromkeys(evm_loss._QUICK_EPOCHS, 1))
    line = "reproduce evm-loss --quick --jobs 1 --bench sim-awgn --set channel.ebn0_db=14 --out paper"
    found = cli(f"{line} --json")
    assert found["simulated"]
    assert "Es/N0 17 dB" in found["setting"]
    assert [row["quantity"] for row in rows(tmp_path / "paper/table.csv")] == [
        row["quantity"] for row in found["table"]
    ]

    figure = rows(tmp_path / "paper/fig7.csv")
    rates = {row["receiver"]: float(row["ber"]) for row in figure}
    assert len(figure) == 64 * len(rates) == 64 * 6
    assert rates["Tree search"] < 0.01 < rates["Linear"] < rates["Concatenated, EVM loss"]
    assert all((tmp_path / f"paper/fig{number}.pdf").read_bytes().startswith(b"%PDF") for number in range(4, 8))

    assert "--force" in cli(line, 2).stderr
    trained = {path: path.stat().st_mtime_ns for path in (tmp_path / "paper/models").iterdir()}
    assert "quick run" in cli(f"{line} --resume").stdout
    assert trained == {path: path.stat().st_mtime_ns for path in trained}


@pytest.mark.slow
def test_iq_imbalance_sets_each_quoted_figure_beside_ours(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(iq_imbalance, "_QUICK_STEPS", {name: {2: 2, 4: 2, 6: 2} for name in iq_imbalance._TRAINING})
    monkeypatch.setattr(iq_imbalance, "_EBN0_DB", {2: (1.0, 1.0, 1.0), 4: (2.0, 3.0, 2.0), 6: (5.0, 5.0, 5.0)})
    monkeypatch.setitem(iq_imbalance._QUOTED_WORDS, True, 30)
    monkeypatch.setitem(iq_imbalance._CURVE_BITS, True, 20_000)
    (tmp_path / "sim-thz.toml").write_text("A copy that was edited must not be used.")
    found = cli("reproduce iq-imbalance --quick --jobs 1 --out paper --json")
    table = found["table"]
    assert "no independent check" in found["setting"]
    assert (table[0]["paper"], table[0]["reason"]) == ("0.2067", "")
    assert table[0]["value"] == pytest.approx(0.2067, rel=0.15)
    assert "quick run" in table[1]["reason"]
    drawn = rows(tmp_path / "paper/fig4.csv")
    assert {row["case"] for row in drawn} == {f"m = {bits}, IRR 15 dB" for bits in (2, 4, 6)}
    assert sum("paper gives" in row["scheme"] for row in drawn) == 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("ofdm", "evm-loss or iq-imbalance"),
        ("iq-imbalance --bench sim-thz", "train mapper"),
        ("evm-loss --set drive.vpp=3", "--bench"),
        ("evm-loss --resume --force", "Choose one"),
    ],
)
def test_bad_options_are_named(cli, options, cause):
    assert cause in cli(f"reproduce {options} --out paper", 2).stderr
