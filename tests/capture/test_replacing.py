"""A capture is replaced only by a forced run that has frames, whatever lies beside its name."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from hwloop.capture.journal import JournalledFile

LINE = "capture sim-awgn --frames 4 --seed 1 --set waveform.symbols_per_frame=4 --out night.h5"
OTHER = "capture sim-awgn --frames 2 --seed 2"


@pytest.fixture
def crash(cli, monkeypatch):
    def run(options=""):
        with monkeypatch.context() as patch:
            patch.setattr(JournalledFile, "settle", lambda self: sys.exit(9))
            cli(f"{LINE} {options}", status=9)

    return run


def frames(cli, name):
    return cli(f"inspect {name} --json")["points"][0]["frames_found"]


@pytest.mark.parametrize("arrival", ["the same run, finished", "another capture", "a note"])
def test_resume_does_not_replace_a_file_that_came_after_the_crash(cli, crash, arrival):
    crash()
    if arrival == "the same run, finished":
        cli(f"{LINE} --out finished.h5")
        shutil.copy("finished.h5", "other.h5")
    elif arrival == "another capture":
        cli(f"{OTHER} --out other.h5")
    else:
        Path("other.h5").write_text("precious")
    before = Path("other.h5").rename("night.h5").read_bytes()
    assert "not the file that it was begun over" in cli(f"{LINE} --resume", status=2).stderr
    assert Path("night.h5").read_bytes() == before
    assert frames(cli, "night.h5.partial") == 4


def test_resume_finishes_a_forced_run_over_the_file_that_it_was_to_replace(cli, crash):
    cli(f"{OTHER} --out night.h5")
    crash("--force")
    cli(f"{LINE} --resume")
    assert frames(cli, "night.h5") == 4


def test_an_empty_partial_file_does_not_hide_the_capture_from_resume(cli):
    cli(LINE)
    Path("night.h5.partial").touch()
    assert "begun with other settings" in cli(f"{OTHER} --out night.h5 --resume", status=2).stderr
    assert frames(cli, "night.h5") == 4


@pytest.mark.parametrize(
    "failure", ["import zeros.cf32 --bench sim-awgn --seed 1 --rate 2e6", f"{OTHER} --set radio.faults.dead=true"]
)
@pytest.mark.parametrize("kept", ["night.h5", "night.h5.1.kept"])
def test_a_forced_run_that_fails_keeps_a_crashed_one(cli, crash, failure, kept):
    np.zeros(50_000, np.complex64).tofile("zeros.cf32")
    if kept != "night.h5":
        cli(f"{OTHER} --out night.h5")
    crash("--force")
    cli(f"{failure} --out night.h5 --force", status=1)
    assert frames(cli, kept) == 4


def test_one_that_works_leaves_only_itself(cli, crash):
    cli(f"{OTHER} --out night.h5")
    crash("--force")
    cli(f"{OTHER} --frames 3 --out night.h5 --force")
    assert [path.name for path in Path().iterdir()] == ["night.h5"]
    assert frames(cli, "night.h5") == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_resume_follows_a_link_to_the_final_name(cli, crash):
    crash()
    Path("latest.h5").symlink_to("night.h5")
    cli(f"{LINE} --out latest.h5 --resume")
    assert Path("latest.h5").is_symlink()
    assert cli("inspect night.h5 --json")["complete"]
