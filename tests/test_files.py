import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hwloop
from hwloop.files import replacing
from hwloop.formats import numpy_files
from hwloop.scratch import clear_abandoned


def refuse(source, target):
    """What Windows does while another program has either file open."""
    raise PermissionError(13, "Access is denied", str(source), 5, str(target))


def test_a_file_that_is_open_elsewhere_is_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "run.h5").write_text("old")
    monkeypatch.setattr(Path, "rename", refuse)
    with pytest.raises(hwloop.InputError, match=r"run\.h5 is protected, or open in another program"):
        hwloop.run_capture("sim-awgn", tmp_path / "run.h5", force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_result_is_kept_if_its_name_cannot_be_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "replace", refuse)
    with (
        pytest.raises(hwloop.RunError, match="holds the result") as raised,
        replacing(tmp_path / "a", False) as scratch,
    ):
        scratch.write_text("result")
    clear_abandoned(tmp_path)
    assert scratch.read_text() == "result"
    assert str(scratch) in str(raised.value)


def test_a_capture_that_cannot_take_its_name_is_finished_by_resuming(tmp_path, monkeypatch):
    bench = hwloop.load_bench("sim-awgn", {"run.frames": 3})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        with pytest.raises(hwloop.RunError, match="`resume=True`"):
            hwloop.run_capture(bench, tmp_path / "run.h5")
    assert hwloop.run_capture(bench, tmp_path / "run.h5", resume=True).points[0].frames_found == 3
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "a").write_text("old")

    def write():
        with replacing(tmp_path / "a", True) as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(hwloop.RunError, match="No space left"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


WRITING = """
import sys
from hwloop.files import replacing

with replacing(sys.argv[1], False) as scratch:
    scratch.write_text("half")
    print(flush=True)
    input()
"""


def test_the_next_write_clears_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    def start(name):
        line = [sys.executable, "-c", WRITING, tmp_path / name]
        return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start("live") as live, start("killed") as killed:
        for process in live, killed:
            process.stdout.readline()
        killed.kill()
        killed.wait()
        assert [path.name[0] for path in tmp_path.iterdir()] == ["h", "h"]  # Neither is hidden.
        hwloop.init_bench("sim-awgn", tmp_path / "my.toml")
        live.communicate(b"\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live", "my.toml"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_an_export_that_is_told_to_stop_leaves_nothing(cli, monkeypatch):
    cli("capture sim-awgn --frames 1 --out run.h5")
    monkeypatch.setattr(numpy_files, "write_npy", lambda *_: signal.raise_signal(signal.SIGTERM))
    cli("export run.h5 --out run.npz", status=130)
    assert [path.name for path in Path().iterdir()] == ["run.h5"]
