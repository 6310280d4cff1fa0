from pathlib import Path

import pytest

import hwloop
from hwloop.files import replacing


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
    assert scratch.read_text() == "result"
    assert str(scratch) in str(raised.value)


def test_a_capture_that_cannot_take_its_name_is_finished_by_resuming(tmp_path, monkeypatch):
    bench = hwloop.load_bench("sim-awgn", {"run.frames": 3})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        with pytest.raises(hwloop.RunError, match="--resume"):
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
