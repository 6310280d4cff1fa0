"""Whatever ends a run, what it reported as saved is there, and --resume finishes it."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import pytest

import hwloop
from hwloop.capture import journal, writer
from hwloop.capture.journal import JournalledFile
from hwloop_drivers.sim.radio import SimRadio
from tests import crashes

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
LINE = "capture sim-awgn --frames 6 --set run.frames_per_burst=2 --sweep channel.ebn0_db=8,9 --out run.h5"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "run.h5"
    crashes.record(path)
    return path


@posix
def test_sigkill_loses_no_saved_frame_and_resume_gives_the_uninterrupted_file(tmp_path, reference, rng):
    path = tmp_path / "run.h5"
    for after in (10, 60, 150):
        saved = crashes.kill_at(path, after, 0.05 * rng.random())
        assert crashes.check_survivors(path, reference) >= saved >= after
        if after == 60:  # As anyone would.
            path.with_name("run.h5.partial").rename(path)
            path.with_name("run.h5.journal").unlink()
            assert crashes.check_survivors(path, reference) >= saved
    crashes.record(path)
    crashes.check_same(path, reference)
    assert [file.name for file in tmp_path.iterdir()] == ["run.h5"]


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_a_file_that_plain_h5py_opens_and_others_can_watch_but_not_write(cli, name):
    line = "capture sim-awgn --frames 20000 --set waveform.symbols_per_frame=4 --out run.h5"
    with subprocess.Popen([sys.executable, "-m", "hwloop", *line.split()], stderr=subprocess.PIPE, text=True) as run:
        try:
            crashes.wait_for(lambda: hwloop.inspect_capture("run.h5").points[0].frames_found)
            run.send_signal(signal.SIGSTOP)
            watched = cli("inspect run.h5 --json")
            for option in ("", "--force", "--resume"):
                assert "Another hwloop is writing" in cli(f"{line} {option}", status=2).stderr
        finally:
            run.send_signal(getattr(signal, name))
            run.send_signal(signal.SIGCONT)
        message = run.stderr.read()
    assert (run.returncode, watched["complete"]) == (130, False)
    assert "--resume" in message
    assert "Traceback" not in message
    with h5py.File("run.h5") as file:
        numbers = file["points/0000/frame_number"][:]
        assert not file.attrs["complete"]
    assert len(numbers) >= watched["points"][0]["frames_found"]
    assert numbers.tolist() == list(range(len(numbers)))
    assert [path.name for path in Path().iterdir()] == ["run.h5"]


@posix
def test_a_full_disk(tmp_path, reference):
    import resource

    path, limit = tmp_path / "run.h5", reference.stat().st_size // 2
    with crashes.start(path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))) as run:
        output, errors = run.communicate()
    assert "File too large" in errors
    assert crashes.check_survivors(path, reference) >= int(output.split()[-1]) > 0
    crashes.record(path)
    crashes.check_same(path, reference)


def lose_the_device(monkeypatch, at, error):
    exchange = SimRadio.exchange

    def failing(self, samples, key):
        if key[1:3] == at:
            raise error
        return exchange(self, samples, key)

    monkeypatch.setattr(SimRadio, "exchange", failing)


def test_a_lost_device_then_resume_with_the_files_seed_and_only_the_same_settings(cli, monkeypatch):
    with monkeypatch.context() as patch:
        lose_the_device(patch, (1, 4), hwloop.RunError("The radio has gone."))
        assert "The radio has gone. What was recorded is saved in run.h5" in cli(LINE, status=1).stderr
    summary = cli("inspect run.h5 --json")
    assert (summary["complete"], [point["frames_found"] for point in summary["points"]]) == (False, [6, 4])
    seed, before = summary["points"][0]["settings"]["run.seed"], Path("run.h5").read_bytes()
    for change, words in [
        ("--set waveform.backoff_db=9", "waveform.backoff_db was 12 and is now 9"),
        ("--frames 7", "run.frames was 6 and is now 7"),
        (f"--seed {seed + 1}", f"run.seed was {seed} and is now {seed + 1}"),
        ("--sweep notes.x=1,2", "sweep.notes.x was not set"),
    ]:
        assert words in cli(f"{LINE} --resume {change}", status=2).stderr
    assert Path("run.h5").read_bytes() == before
    assert cli(f"{LINE} --resume --set notes.who=me --json")["complete"]
    cli(f"{LINE} --seed {seed} --out whole.h5")
    crashes.check_same("run.h5", "whole.h5")
    before = Path("run.h5").read_bytes()
    assert "nothing to do" in cli(f"{LINE} --resume").stderr
    assert Path("run.h5").read_bytes() == before


def test_resume_retries_a_point_whose_link_died_and_keeps_its_good_frames(cli, monkeypatch):
    line = "capture sim-awgn --seed 1 --frames 100 --set waveform.symbols_per_frame=2 --set run.frames_per_burst=20"
    exchange, keys = SimRadio.exchange, []
    with monkeypatch.context() as patch:
        patch.setattr(
            SimRadio,
            "exchange",
            lambda self, sent, key: exchange(self, sent * (key[1:3] < (0, 40) or key.point > 0), key),
        )
        points = cli(f"{line} --sweep notes.x=1,2 --out run.h5 --json", status=1)["points"]
    assert [(point["status"], point["frames_found"]) for point in points] == [("dead", 40), ("done", 100)]
    cli(f"{line} --sweep notes.x=1,2 --out whole.h5")
    monkeypatch.setattr(
        SimRadio, "exchange", lambda self, sent, key: keys.append(key[1:3]) or exchange(self, sent, key)
    )
    cli(f"{line} --sweep notes.x=1,2 --out run.h5 --resume")
    assert keys == [(0, 40), (0, 60), (0, 80)]
    crashes.check_same("run.h5", "whole.h5")


def test_an_interrupted_force_keeps_the_old_file_until_the_new_one_is_whole(cli, monkeypatch):
    Path("run.h5").write_text("precious")
    with monkeypatch.context() as patch:
        lose_the_device(patch, (0, 2), KeyboardInterrupt())
        assert "saved in run.h5.partial" in cli(f"{LINE} --force", status=130).stderr
    assert Path("run.h5").read_text() == "precious"
    assert cli("inspect run.h5.partial --json")["points"][0]["frames_found"] == 2
    assert cli(f"{LINE} --resume --json")["complete"]
    assert [path.name for path in Path().iterdir()] == ["run.h5"]


def test_running_an_interrupted_command_again_offers_resume(cli, monkeypatch):
    with monkeypatch.context() as patch:
        lose_the_device(patch, (0, 2), KeyboardInterrupt())
        cli(LINE, status=130)
    assert "--resume" in cli(LINE, status=2).stderr
    cli(f"{LINE} --resume")
    assert "--resume" not in cli(LINE, status=2).stderr


def test_a_stalled_disk_does_not_hold_up_the_next_bursts(cli, monkeypatch):
    write_at, exchange, third_burst = journal.write_at, SimRadio.exchange, threading.Event()

    def stalled(*arguments):
        assert threading.current_thread() is threading.main_thread() or third_burst.wait(60)
        write_at(*arguments)

    monkeypatch.setattr(journal, "write_at", stalled)
    monkeypatch.setattr(
        SimRadio,
        "exchange",
        lambda self, sent, key: (key.burst == 4 and third_burst.set()) or exchange(self, sent, key),
    )
    assert cli(f"{LINE} --json")["complete"]


def test_a_failure_inside_a_step_leaves_the_last_commit(cli, monkeypatch):
    monkeypatch.setattr(writer, "_COMMIT_INTERVAL_S", -1)
    resize = h5py.Dataset.resize

    def failing(self, size, axis):
        if self.name == "/points/0000/bursts" and size == 2:
            raise OSError("the disk has gone")
        resize(self, size, axis)

    with monkeypatch.context() as patch:
        patch.setattr(h5py.Dataset, "resize", failing)
        cli(LINE, status=1)
    with hwloop.open_capture("run.h5") as capture:
        assert len(capture.points[0].rx_symbols) == 2
        assert len(capture.points[0].rx_samples) == capture.points[0].bursts["length"].sum()


def test_a_flipped_bit_is_reported_and_never_returned(cli, rng):
    def everything(path):
        with hwloop.open_capture(path) as capture:
            return [
                (point.settings, [point.column(name)[:].tobytes() for name in point.datasets])
                for point in capture.points
            ]

    cli("capture sim-awgn --frames 2 --seed 1 --set waveform.symbols_per_frame=2 --out run.h5")
    good, expected, reported = Path("run.h5").read_bytes(), everything("run.h5"), 0
    for place in rng.integers(len(good), size=150):
        Path("bad.h5").write_bytes(good[:place] + bytes([good[place] ^ 4]) + good[place + 1 :])
        try:
            assert everything("bad.h5") == expected
        except hwloop.InputError:
            reported += 1
    assert reported > 90
    Path("bad.h5").write_bytes(good[:-9000] + bytes(100) + good[-8900:])
    assert "is corrupt in /points/0000/" in cli("inspect bad.h5", status=2).stderr


@pytest.mark.parametrize("text", [b"done", b"linear", b"[sweep]", b"simulated radio"])
def test_corrupt_text_is_reported(cli, text):
    cli(LINE)
    Path("run.h5").write_bytes(Path("run.h5").read_bytes().replace(text, text[:-1] + b"x"))
    assert "fail their checksum" in cli("inspect run.h5", status=2).stderr


def test_importing_a_crashed_run_over_its_own_name_is_refused_and_keeps_it(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(JournalledFile, "settle", lambda self: sys.exit(9))
        cli(LINE, status=9)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would replace itself" in cli("import run.h5.partial --out run.h5 --force", status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert cli("import run.h5.partial --out other.h5 --json")["points"][1]["frames_found"] == 6
    assert "would replace itself" in cli("import other.h5 --out other.h5.partial --force", status=2).stderr


def test_a_truncated_foreign_or_newer_file_says_so(cli):
    cli("capture sim-awgn --frames 1 --out run.h5")
    Path("cut.h5").write_bytes(Path("run.h5").read_bytes()[:50_000])
    Path("text.h5").write_text("I,Q\n")
    with h5py.File("foreign.h5", "w") as file:
        file["x"] = [1]
    with h5py.File("run.h5", "r+") as file:
        file.attrs["format_version"] = 99
    for name, words in [
        ("cut", "is truncated"),
        ("text", "not an HDF5 file"),
        ("foreign", "not an hwloop capture"),
        ("run", "version 99, which is newer"),
    ]:
        before = Path(f"{name}.h5").read_bytes()
        assert words in cli(f"inspect {name}.h5", status=2).stderr
        assert words in cli(f"capture sim-awgn --resume --out {name}.h5", status=2).stderr
        assert Path(f"{name}.h5").read_bytes() == before
    assert "There is no file" in cli("inspect none.h5", status=2).stderr
