"""A crashed capture is known by its contents: under any name it is read and resumed, or else left untouched."""

import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import hwloop
from hwloop.capture import journal, writer
from hwloop.capture.split_files import SplitFile
from tests import crashes

SAMPLES = Path(__file__).parents[1] / "samples" / "v1-crashed.zip"
"""Made by format 1: `night` was killed after 8 frames, `resumed` after 6 in its second run; `other` has seed 2."""
SETTINGS = {
    "run.seed": 1,
    "run.frames": 4,
    "run.frames_per_burst": 2,
    "run.padding_s": 0.0,
    "waveform.symbols_per_frame": 2,
    "waveform.subcarriers": 16,
    "sweep": {"channel.ebn0_db": [20, 25]},
}
PARTIAL, JOURNAL = Path("night.h5.partial"), Path("night.h5.journal")


def record(path, **options):
    return hwloop.run_capture(hwloop.load_bench("sim-awgn", SETTINGS), path, **options)


def samples(path):
    with hwloop.open_capture(path) as capture:
        return np.concatenate([point.rx_samples[:] for point in capture.recorded])


def frames(path):
    return sum(point.frames_found for point in hwloop.inspect_capture(path).points)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def stored(name):
    with zipfile.ZipFile(SAMPLES) as archive:
        return archive.read(name)


@pytest.fixture(scope="module")
def moments(tmp_path_factory):
    """The bytes of a run's file and its journal after each write to the disk."""
    folder, found, write_at = tmp_path_factory.mktemp("moments"), [], journal.write_at

    def watched(*arguments):
        write_at(*arguments)
        found.append([(folder / name).read_bytes() for name in (PARTIAL, JOURNAL)])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "_COMMIT_INTERVAL_S", -1)
        patch.setattr(journal, "write_at", watched)
        record(folder / "night.h5")
    return found


def crash(moment):
    for path, content in zip((PARTIAL, JOURNAL), moment, strict=True):
        path.write_bytes(content)


@pytest.fixture
def today(cli, moments):
    crash(moments[len(moments) * 2 // 3])


@pytest.fixture
def format_1(cli):
    crash([stored(PARTIAL.name), stored(JOURNAL.name)])


def elsewhere(name):
    Path("far").mkdir()
    return Path("far", name)


def linked(target, link):
    try:
        Path(link).symlink_to(Path(target).absolute())
    except OSError:
        pytest.skip("symbolic links cannot be made here")
    return link


MOVES = {
    "renamed": lambda: PARTIAL.rename("night.h5"),
    "another name": lambda: PARTIAL.rename("saved.dat"),
    "with its journal": lambda: (JOURNAL.rename("saved.h5.journal"), PARTIAL.rename("saved.h5"))[1],
    "journal renamed": lambda: (JOURNAL.rename("x.journal"), "night.h5")[1],
    "copied": lambda: shutil.copy(PARTIAL, "saved.h5"),
    "copied to its name": lambda: shutil.copy(PARTIAL, "night.h5"),
    "hard link": lambda: (os.link(PARTIAL, "saved.h5"), "saved.h5")[1],
    "hard link at its name": lambda: (os.link(PARTIAL, "night.h5"), "night.h5")[1],
    "symbolic link": lambda: linked(PARTIAL, elsewhere("saved.h5")),
    "symbolic link at its name": lambda: linked(PARTIAL, "night.h5"),
    "renamed and linked back": lambda: (linked(PARTIAL.rename("night.h5"), PARTIAL), "night.h5")[1],
}
LOSSES = {
    "no journal": JOURNAL.unlink,
    "empty journal": lambda: JOURNAL.write_bytes(b""),
    "foreign journal": lambda: JOURNAL.write_bytes(stored("other.h5.journal")),
    "journal cut to its start": lambda: os.truncate(JOURNAL, 48),
    "damaged journal": lambda: JOURNAL.write_bytes(JOURNAL.read_bytes().replace(b"HDF", b"HDG", 1)),
}


def check_resumes(name, expected):
    np.testing.assert_array_equal(samples(name), expected)
    assert record(name, resume=True).complete
    with h5py.File(name) as file:
        names = "points/0000", "points/0001", "repeat"
        assert [len(file[name]["frame_ok"]) for name in names] == [4, 4, 4]
    np.testing.assert_array_equal(samples(name)[: len(expected)], expected)


@pytest.mark.parametrize("maker", ["today", "format_1"])
@pytest.mark.parametrize("move", MOVES)
def test_it_opens_and_resumes_under_any_name(request, maker, move):
    request.getfixturevalue(maker)
    expected = samples(PARTIAL)
    assert frames(PARTIAL) >= 6
    check_resumes(MOVES[move](), expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_it_needs_no_journal(today, loss):
    expected = samples(PARTIAL)
    LOSSES[loss]()
    check_resumes(PARTIAL.rename("night.h5"), expected)


def test_wherever_a_run_stops_its_file_alone_has_all_that_was_committed(cli, moments):
    whole, counts = None, []
    for data, _ in reversed(moments):
        Path("saved.h5").write_bytes(data)
        with hwloop.open_capture("saved.h5") as capture:
            counts.append(sum(len(point.rx_symbols) for point in capture.recorded))
            found = np.concatenate([[], *(point.rx_samples[:] for point in capture.recorded)])
        whole = found if whole is None else whole
        np.testing.assert_array_equal(found, whole[: len(found)])
    assert counts == sorted(counts, reverse=True)
    assert set(counts) == set(range(0, 13, 2))


def test_a_first_commit_that_was_cut_short_is_a_run_that_saved_nothing(cli, moments):
    crash([moments[0][0][:-100], b""])
    assert "saved nothing" in cli("inspect night.h5", status=2).stderr
    assert record("night.h5", resume=True).complete


@pytest.mark.parametrize("maker", ["today", "format_1"])
def test_every_command_reads_a_renamed_one(request, cli, maker):
    request.getfixturevalue(maker)
    expected = samples(PARTIAL)
    cli("import night.h5 --out by-its-name.h5")
    PARTIAL.rename("saved.h5")
    cli("import saved.h5 --out whole.h5")
    np.testing.assert_array_equal(samples("whole.h5"), expected)
    cli("export saved.h5 --out saved.npz")
    with np.load("saved.npz") as arrays:
        assert len(arrays["rx_symbols_0"]) == 4
    assert cli("evaluate saved.h5 --json")["results"][0]["bits"] == 4 * 2 * 16 * 2
    assert "--resume" in cli("capture sim-awgn --out saved.h5", status=2).stderr


@pytest.mark.parametrize("name", ["night.h5", PARTIAL.name])
@pytest.mark.parametrize("loss", LOSSES)
def test_format_1_without_its_journal_is_refused_and_left_as_it_is(format_1, cli, loss, name):
    LOSSES[loss]()
    PARTIAL.rename(name)
    before = contents()
    for line in "inspect night.h5", "export night.h5 --out x.csv", "import night.h5 --out x.h5":
        assert "night.h5.journal" in cli(line, status=2).stderr
    with pytest.raises(hwloop.InputError, match=r"night\.h5\.journal"):
        record("night.h5", resume=True)
    assert contents() == before


def test_format_1_finds_its_own_journal_among_others(format_1):
    JOURNAL.rename("z.journal")
    LOSSES["foreign journal"]()
    Path("a.journal").write_bytes(stored(JOURNAL.name)[:100_000])
    assert frames("night.h5") == 8
    check_resumes("night.h5", samples("night.h5"))


def test_format_1_with_a_stale_journal_says_so_and_keeps_the_bytes(format_1, cli):
    os.truncate(JOURNAL, 60_000)
    assert frames("night.h5") < 8
    assert "does not account for" in cli("inspect night.h5").stderr
    assert record("night.h5", resume=True).complete
    assert Path("night.h5.1.kept").read_bytes() == stored(PARTIAL.name)
    Path("found.journal").write_bytes(stored(JOURNAL.name))
    assert frames("night.h5.1.kept") == 8


def test_a_journal_that_outlived_its_run_does_not_take_frames_away(format_1):
    record("night.h5", resume=True)
    expected = samples("night.h5")
    JOURNAL.write_bytes(stored(JOURNAL.name))
    np.testing.assert_array_equal(samples("night.h5"), expected)


def test_format_1_that_crashed_while_it_was_resumed(cli):
    Path("night.h5").write_bytes(stored("resumed.h5.partial"))
    assert "cannot be read without" in cli("inspect night.h5", status=2).stderr
    Path("resumed.h5.journal").write_bytes(stored("resumed.h5.journal"))
    assert frames("night.h5") == 6
    check_resumes("night.h5", samples("night.h5"))


def test_format_1_that_crashed_while_its_halves_were_joined(format_1):
    expected = samples(PARTIAL)
    with SplitFile(PARTIAL, JOURNAL, "r+b") as split:
        split.overlay = {number: split.overlay[number] for number in sorted(split.overlay)[:3]}
        split.join()
    check_resumes("night.h5", expected)


def test_a_new_run_spares_the_journal_of_a_format_1_file_that_was_renamed(format_1):
    PARTIAL.rename("saved.h5")
    record("night.h5")
    assert frames("saved.h5") == 8


@pytest.mark.skipif(os.name != "posix", reason="needs a link to an open file")
def test_a_run_cannot_be_resumed_under_another_name_while_it_is_going(cli, monkeypatch):
    calls = []

    def intrude(saved, total):
        calls.append(saved)
        if len(calls) == 3:
            crashes.wait_for(lambda: frames("night.h5") == 6)
            os.link(PARTIAL, "link.h5")
            with pytest.raises(hwloop.InputError, match="Another hwloop is writing"):
                record("link.h5", resume=True)

    monkeypatch.setattr(writer, "_COMMIT_INTERVAL_S", -1)
    assert record("night.h5", progress=intrude).complete
    assert frames("link.h5") == 8


def test_commands_that_read_an_old_capture_mention_the_crashed_rerun_beside_it(cli, moments):
    record("night.h5")
    crash(moments[len(moments) // 2])
    for line in "inspect", "evaluate", "export --out x.csv", "import --out x.h5", "report":
        assert cli(f"{line} night.h5").stderr.count("night.h5.partial holds a newer, unfinished run") == 1
    assert "newer" not in cli("inspect night.h5.partial").stderr
