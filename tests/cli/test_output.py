import pytest


@pytest.mark.parametrize("alpha", [1, 0.8])
def test_no_errors_has_the_same_bound_in_every_command(cli, alpha):
    captured = cli(f"capture sim-vlc --frames 3 --seed 1 --set waveform.alpha={alpha} --out a.h5").stdout
    score = cli("evaluate a.h5 --json")["results"][-1]
    assert score["bit_errors"] == 0
    bound = f"< {score['ber_ci'][1]:.1e}"
    assert bound in captured
    assert bound in cli("evaluate a.h5").stdout


def test_a_receiver_that_decides_is_shown_with_no_evm(cli):
    cli("capture sim-awgn --frames 2 --out a.h5")
    assert "has no EVM" not in cli("evaluate a.h5").stdout
    assert "A receiver that decides has no EVM" in cli("evaluate a.h5 --receiver tree").stdout


def test_help_cuts_no_summary_short(cli):
    assert "...\n" not in cli("-h").stdout.partition("Commands:")[2]


def test_init_prints_json_and_unpadded_lines(cli):
    assert cli("init sim-awgn --json") == {"path": "sim-awgn.toml"}
    assert "sim-vlc" in cli("init --json")["benches"]
    assert " \n" not in cli("init").stdout


def test_a_sweeps_table_shows_faults_that_a_retry_made_good(cli):
    line = "capture sim-awgn --frames 4 --seed 1 --set run.frames_per_burst=1 --set run.retries=20"
    rows = cli(f"{line} --sweep radio.faults.overflow=0,0.7").stdout.splitlines()[3:5]
    assert ["overflow in" in row for row in rows] == [False, True]


def test_an_option_that_would_do_nothing_is_refused(cli):
    assert "Name the bench" in cli("init --out mine.toml", 2).stderr
    assert "--figures DIR" in cli("report a.h5 --format png", 2).stderr


def test_inspect_and_import_choose_points(cli):
    cli("capture sim-vlc --frames 2 --seed 1 --sweep drive.vpp=1,2,4,12 --out s.h5")
    rows = cli("inspect s.h5 --points 2,3").stdout.splitlines()
    assert [row.split()[:2] for row in rows[3:5]] == [["2", "4.0"], ["3", "12.0"]]
    assert rows[-1].startswith("Best operating point: 2 (drive.vpp = 4.0)")
    one = cli("inspect s.h5 --where drive.vpp=2").stdout
    assert "1 (drive.vpp = 2.0)" in one
    assert "by subcarrier" in one
    (kept,) = cli("import s.h5 --where drive.vpp=4 --out t.h5 --json")["points"]
    assert kept["settings"]["drive.vpp"] == 4
