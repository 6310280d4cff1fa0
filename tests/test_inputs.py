"""No command writes over one of its inputs, and every command reads a path as a shell user means it."""

import inspect
import os
import shutil
from pathlib import Path

import pytest
import typer

import hwloop
from hwloop.bench.shipped import shipped_path
from hwloop.cli import app
from hwloop.inputs import takes_paths
from hwloop.learn.checkpoint import Checkpoint
from hwloop.modelfile import ModelFile, read_model

V1 = Path(__file__).with_name("samples") / "v1"
TWIN = "radio.toml", "radio.weights.safetensors"
TABLE = "table.toml", "mapper.safetensors"
PAIR = "rx.sigmf-meta", "rx.sigmf-data"
CRASHED = "crashed.h5.partial", "crashed.h5.journal"
CAPTURE = "x.h5", "x.h5.partial", "x.h5.journal", "x.h5.lock"
MODEL = "x.safetensors", "x.safetensors.partial"
CASES = [
    # The command, the files that it reads, and the files that it writes.
    ("init sim-awgn --out x.toml", [shipped_path("sim-awgn")], ["x.toml"]),
    ("capture radio.toml --out x.h5", TWIN, CAPTURE),
    ("capture table --out x.h5", TABLE, ["x.h5"]),
    ("capture sim-awgn --sweep waveform.modulation=qpsk,mapper.safetensors --out x.h5", TABLE[1:], ["x.h5"]),
    ("generate radio.toml --out x.csv", TWIN, ["x.csv", "x.bench.toml"]),
    ("generate table.toml --frames 1 --out x.sigmf-meta", TABLE, ["x.sigmf-meta", "x.sigmf-data", "x.bench.toml"]),
    ("import rx.sigmf-data --bench table.toml --out x.h5", PAIR + TABLE, CAPTURE),
    ("import crashed.h5 --out x.h5", CRASHED, ["x.h5"]),
    ("export link.h5 --out x.sigmf-meta", ["link.h5"], ["x.sigmf-meta", "x.sigmf-data"]),
    ("export crashed.h5 --out x.npz", CRASHED, ["x.npz"]),
    ("export mapper.safetensors --out x.csv", TABLE[1:], ["x.csv"]),
    ("train receiver link.h5 --out x.safetensors", ["link.h5"], MODEL),
    ("train receiver crashed.h5 --seed 1 --seed 2 --out x.safetensors", CRASHED, ["x-seed2.safetensors.partial"]),
    ("train mapper table.toml --out x.safetensors", TABLE, MODEL),
    ("ber table.toml --out .", TABLE, ["ber.pdf", "ber.csv"]),
    ("ber sim-thz --scheme mapper.safetensors --through-bench --out .", TABLE[1:], ["ber.csv", "ber.h5"]),
    ("twin link.h5 --out x.toml", ["link.h5"], ["x.toml", "x.weights.safetensors"]),
    ("report link.h5 --receiver mlp.safetensors --out x.html", ["link.h5", "mlp.safetensors"], ["x.html"]),
    ("report link.h5 --figures .", ["link.h5"], ["spectrum.csv"]),
    ("reproduce evm-loss --quick --bench table.toml --out .", TABLE, ["table.csv"]),
]


@pytest.fixture
def inputs(cli):
    for name in *TWIN, "mapper.safetensors", "mlp.safetensors", "link.h5":
        shutil.copy(V1 / name, name)
    hwloop.export("link.h5", PAIR[0])
    shutil.copy("link.h5", CRASHED[0])
    Path(CRASHED[1]).touch()
    Path(TABLE[0]).write_text('[waveform]\nmodulation = "mapper.safetensors"\n[radio]\ndriver = "sim"\n')


@pytest.fixture
def home(cli, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")))  # Kept warm.
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(folder))
    return folder


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def commands(group=None, name=""):
    for own, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{own} ")
        else:
            yield name + own, command


@pytest.mark.parametrize(("line", "reads", "writes"), CASES, ids=[case[0] for case in CASES])
def test_no_output_replaces_an_input_even_with_force(cli, inputs, line, reads, writes):
    for number, (read, written) in enumerate((read, written) for read in reads for written in writes):
        is_symbolic = os.name == "posix" and number % 2 == 0
        try:
            (os.symlink if is_symbolic else os.link)(read, written)
        except OSError:
            pytest.skip("links cannot be made here")
        before = contents()
        assert "is an input" in cli(f"{line} --force", status=2).stderr
        assert contents() == before
        Path(written).unlink()


def test_every_command_that_writes_has_a_case():
    writers = [name for name, command in commands() if {"out", "force"} & {each.name for each in command.params}]
    assert len(writers) >= 11
    assert [name for name in writers if not any(line.startswith(f"{name} ") for line, _, _ in CASES)] == []


def test_every_public_function_that_writes_guards_its_inputs():
    public = [getattr(package, name) for package in (hwloop, hwloop.learn) for name in package.__all__]
    writers = [each for each in public if inspect.isfunction(each) and "force" in inspect.signature(each).parameters]
    assert len(writers) >= 11
    assert [each.__name__ for each in writers if not hasattr(each, "takes_paths")] == []


@pytest.mark.parametrize("out", ["my.toml", "./my.toml", "sub/../my.toml", "my.toml.partial"])
def test_another_spelling_is_the_same_file(cli, out):
    before = hwloop.init_bench("sim-awgn", "my.toml").read_bytes()
    assert "is an input" in cli(f"capture my --force --out {out}", status=2).stderr
    assert contents() == {Path("my.toml"): before}


def test_generate_leaves_the_bench_file_that_it_was_given(cli):
    before = hwloop.init_bench("sim-awgn", "my.bench.toml").read_bytes()
    assert "is an input" in cli("generate my.bench.toml --out my.csv --force", status=2).stderr
    assert contents() == {Path("my.bench.toml"): before}
    cli("generate my.bench.toml --frames 1 --out tx.csv")
    cli("generate tx.bench.toml --out tx.npy")  # The bench file that it would write is there already.


def test_a_bench_that_was_loaded_earlier_still_guards_its_files(inputs, monkeypatch):
    bench = hwloop.load_bench(hwloop.load_bench(TWIN[0]), {"run.frames": 1})
    before = contents()
    Path("sub").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("sub")
        for name in TWIN:
            with pytest.raises(hwloop.InputError, match="is an input"):
                hwloop.run_capture(bench, f"../{name}", force=True)
            with pytest.raises(hwloop.InputError, match="is an input"):
                hwloop.generate(bench, f"../{name}", dtype="cf32", force=True)
    assert contents() == before


def test_what_one_call_reads_another_may_replace(cli):
    bench = hwloop.load_bench("sim-awgn", {"run.frames": 1})
    hwloop.run_capture(bench, "run.h5")
    hwloop.export("run.h5", "run.csv")
    assert hwloop.run_capture(bench, "run.h5", force=True).complete


def test_a_progress_function_may_read_the_checkpoint(cli):
    @takes_paths()
    def train(out: Path, progress):
        checkpoint = Checkpoint(out, resume=False, force=False)
        for _ in range(2):
            checkpoint.save(ModelFile("mlp", {}))
            progress(checkpoint.path)

    kinds = []
    train(Path("rx"), lambda path: kinds.append(read_model(path).kind))
    assert kinds == ["checkpoint"] * 2


def test_a_tilde_is_the_home_folder_on_the_command_line(cli, home):
    for name in *TWIN, "mapper.safetensors", "mlp.safetensors", "link.h5":
        shutil.copy(V1 / name, home)
    for line in [
        "init sim-awgn --out=~/my.toml",
        "capture ~/my.toml --frames 1 --set waveform.modulation=~/mapper.safetensors --out=~/run.h5",
        "capture ~/radio --frames 1 --set channel.twin.weights=~/radio.weights.safetensors --out=~/twin.h5",
        "inspect ~/run.h5",
        "export ~/run.h5 --out=~/run.sigmf",
        "import ~/run.sigmf --out=~/again.h5",
        "generate ~/my.toml --frames 1 --out=~/tx.cf32",
        "evaluate ~/link.h5 --receiver=~/mlp.safetensors",
        "ber sim-thz --scheme=~/mapper.safetensors --ebn0 0 --errors 1 --out=~/ber/",
        "off ~/my.toml",
    ]:
        cli(line)
    assert list(Path().iterdir()) == []
    assert {"run.h5", "twin.h5", "again.h5", "tx.bench.toml", "ber"} <= {path.name for path in home.iterdir()}


def test_a_tilde_is_the_home_folder_in_python(home):
    for name in "mapper.safetensors", "mlp.safetensors", "link.h5":
        shutil.copy(V1 / name, home)
    assert hwloop.init_bench("sim-awgn", "~/my.toml") == home / "my.toml"
    hwloop.run_capture(hwloop.load_bench("~/my.toml", {"run.frames": 1}), Path("~/run.h5"))
    assert hwloop.inspect_capture("~/run.h5").complete
    hwloop.export("~/run.h5", "~/run.npz")
    hwloop.import_recording("~/run.npz", "~/again.h5")
    assert len(hwloop.evaluate(iter(["~/link.h5"]), [Path("~/mlp.safetensors"), "linear"]).results) == 2
    assert len(hwloop.learn.CaptureDataset("~/link.h5"))
    assert hwloop.learn.load_mapper("~/mapper.safetensors").bits == 4
    assert list(Path().iterdir()) == []
    assert hwloop.init_bench("sim-awgn", "~no such user.toml").read_bytes()


@pytest.mark.parametrize("line", sorted({line.partition(" --out")[0] for line, _, _ in CASES if "--out x" in line}))
def test_a_name_that_ends_in_a_slash_is_not_taken_for_a_file(cli, line):
    assert "new/ names a folder" in cli(f"{line} --out new/", status=2).stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("name", ["new.h5/", "new.h5/."])
def test_nor_is_it_in_python(cli, name):
    for write in hwloop.init_bench, hwloop.run_capture, hwloop.generate, hwloop.import_recording, hwloop.export:
        with pytest.raises(hwloop.InputError, match="names a folder"):
            write("sim-awgn", name)
    assert list(Path().iterdir()) == []
