"""Each command through Python and through the command line, on a small and a large input."""

from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
from nptdms import ChannelObject, TdmsWriter

import hwloop
from benchmarks.timing import command, heading, race, row, timed
from hwloop import learn
from hwloop.phy import detectors
from tests.links import simulate

SMALL_FRAMES = 12
COLUMNS = "Small: Python", "Command", "Large: Python", "Command"
CAPTION = "CPU seconds. The command's time includes its start-up."
SEFDM = {"waveform.alpha": 0.8, "drive.vpp": 8}
"""On `sim-vlc`, so that every receiver has something to do."""


def start(session):
    """As a user sees them: by the wall clock, in an empty folder."""
    for line, limit_s in ("--help", 0.3), ("capture", 2):
        (run,) = race(partial(command, line, session.folder))
        took = f"{run.wall_s:.2f} s"
        session.target(f"`hwloop {line}`, wall time", took, "", took, f"{limit_s} s", run.wall_s <= limit_s)


def compare(session, call, line, sizes, enough_s=2):
    """CPU seconds of `call(size)` and of the command `line`, whose `{0}` is the size, for a small and a large size."""
    with chdir(session.folder):
        call(sizes[0])  # Loads the libraries, and compiles.
        ways = [way for size in sizes for way in (partial(timed, call, size), partial(command, line.format(size), "."))]
        return [run.cpu_s for run in race(*ways, rounds=3, warm_up=False, enough_s=enough_s)]


def show(session, name, inputs, call, line, sizes):
    if session.wants(name):
        row(name, inputs.format(*sizes), *(f"{seconds:.2f}" for seconds in compare(session, call, line, sizes)))


def seeded(name, frames=None, **settings):
    return hwloop.load_bench(name, {"run.seed": 1, "run.frames": frames} | settings)


def write_foreign(stem, suffix):
    """The formats that hwloop reads and does not write."""
    samples = np.fromfile(hwloop.generate(seeded("sim-awgn", int(stem.name)), f"{stem}.cf32", force=True).path, "c8")
    if suffix == ".tdms":
        with TdmsWriter(f"{stem}{suffix}") as writer:
            for part in np.array_split(samples, -(-len(samples) // 10_000)):
                writer.write_segment([ChannelObject("bench", "rx", part, {"wf_increment": 5e-7})])
    else:
        table = np.column_stack([np.arange(len(samples)) * 5e-7, samples.real, samples.imag])
        np.savetxt(f"{stem}{suffix}", table, ["%.7e", "%.3e", "%.3e"], ",", header="Time,I,Q", comments="")


def formats(session):
    frames = session.scaled(1500, 2 * SMALL_FRAMES)
    caption = (
        f"{CAPTION} Small is {SMALL_FRAMES} frames of `sim-awgn`, and large is {frames:,} (a tenth of that for CSV "
        "samples). Import includes sync and writing the HDF5."
    )
    heading(caption, "Work", *COLUMNS, "Large, Python: M samples/s")
    frame_samples = hwloop.generate(seeded("sim-awgn", 1), session.folder / "one.cf32").samples

    def generate(suffix, size):
        hwloop.generate(seeded("sim-awgn", size), session.folder / f"{size}{suffix}", force=True)

    def import_(suffix, size):
        hwloop.import_recording(f"{size}{suffix}", "rx.h5", seeded("sim-awgn"), force=True)

    def export(suffix, size):
        hwloop.export(f"{size}.h5", f"export{suffix}", force=True)

    def prepare(work, suffix, size):
        if work is export and not (path := session.folder / f"{size}.h5").exists():
            simulate(path, size, 1, {})
        elif work is import_ and suffix in (".tdms", "-scope.csv"):
            write_foreign(session.folder / str(size), suffix)
        elif work is import_:
            generate(suffix, size)

    written = [".cf32", ".ci16", ".sigmf-meta", ".npy", ".mat", ".csv"]
    for work, line, suffixes in [
        (generate, "generate sim-awgn --seed 1 --frames {0} --force --out {0}", written),
        (import_, "import --bench sim-awgn --seed 1 --force --out rx.h5 {0}", [*written, "-scope.csv", ".tdms"]),
        (export, "export {0}.h5 --force --out export", [".sigmf-meta", ".sigmf", ".npz", ".mat", ".csv"]),
    ]:
        for suffix in suffixes:
            name = f"`{line.split()[0]}` " + suffix.replace("-scope.csv", ".csv with a time column")
            if not session.wants(name):
                continue
            is_text = suffix.endswith(".csv") and work is not export
            sizes = SMALL_FRAMES, frames // 10 if is_text else frames
            for size in sizes:
                prepare(work, suffix, size)
            seconds = compare(session, partial(work, suffix), line + suffix, sizes)
            holds_samples = (work, suffix) != (export, ".csv")  # That is a table of figures.
            speed = f"{sizes[1] * frame_samples / seconds[2] / 1e6:.1f}" if holds_samples else ""
            row(name, *(f"{each:.2f}" for each in seconds), speed)


def record(session, sizes, settings):
    """Captures of `sim-vlc`, each named by its number of frames, and with payloads of its own."""
    for size in sizes:
        simulate(session.folder / f"{size}.h5", size, size, settings, "sim-vlc")


def show_evaluate(session, receiver, sizes):
    line = f"evaluate {{0}}.h5 --receiver {receiver}"
    name = f"`evaluate` {Path(receiver).stem}"
    show(session, name, "{} and {:,} frames", lambda size: hwloop.evaluate(f"{size}.h5", [receiver]), line, sizes)


def features(session):
    heading(f"{CAPTION} Frames are SEFDM at alpha 0.8 on `sim-vlc` at 8 Vpp.", "Work", "Inputs", *COLUMNS)
    sizes = SMALL_FRAMES, session.scaled(1000, 2 * SMALL_FRAMES)
    settings = " ".join(f"--set {key}={value}" for key, value in SEFDM.items())
    record(session, sizes, SEFDM)
    for line, call in {
        f"capture sim-vlc {settings} --seed 1 --frames {{0}} --force --out run.h5": lambda size: hwloop.run_capture(
            seeded("sim-vlc", size, **SEFDM), "run.h5", force=True
        ),
        "inspect {0}.h5": lambda size: hwloop.inspect_capture(f"{size}.h5"),
        "twin {0}.h5 --force": lambda size: learn.fit_captures(f"{size}.h5", "twin.toml", force=True),
        "report {0}.h5 --force": lambda size: hwloop.write_report(f"{size}.h5", "report.html", force=True),
    }.items():
        show(session, f"`{line.split()[0]}`", "{} and {:,} frames", call, line, sizes)
    for receiver in detectors.CLASSICAL:
        show_evaluate(session, receiver, sizes)

    def check(size):
        assert hwloop.check_bench(seeded("sim-vlc", **{"waveform.subcarriers": size})).ok

    def ber(size):
        hwloop.ber_curves(seeded("sim-thz"), None, [5, 7, 9], errors=10**9, max_bits=size)

    line = "check sim-vlc --set waveform.subcarriers={0}"
    show(session, "`check`", "{} and {:,} subcarriers", check, line, (16, 1024))
    line = "ber sim-thz --seed 1 --ebn0 5,7,9 --errors 1000000000 --max-bits {0}"
    show(session, "`ber`", "6 points of {:,} and {:,} bits", ber, line, (10_000, session.scaled(3_000_000)))


def learning(session):
    epochs, sizes = session.scaled(5), (SMALL_FRAMES, session.scaled(300, 2 * SMALL_FRAMES))
    fresh = [size + 1 for size in sizes]  # `evaluate` leaves out the frames that a model has seen.
    caption = (
        f"{CAPTION} Receivers train for at most {epochs} epochs on `sim-vlc`: the demapper on OFDM, and the others on "
        "SEFDM. Mappers are for `sim-thz`."
    )
    heading(caption, "Work", "Inputs", *COLUMNS)

    def train_receiver(model, size):
        learn.train_receiver(f"{size}.h5", f"{model}.safetensors", model=model, epochs=epochs, force=True)

    def train_mapper(method, size):
        learn.train_mapper(seeded("sim-thz"), "mapper.safetensors", method=method, steps=size, force=True)

    for model in filter(session.wants, ("hybrid", "mlp", "split-mlp", "demapper")):
        record(session, [*sizes, *fresh], SEFDM | ({"waveform.alpha": 1} if model == "demapper" else {}))
        line = f"train receiver {{0}}.h5 --model {model} --epochs {epochs} --force --out {model}.safetensors"
        show(session, f"`train receiver` {model}", "{} and {:,} frames", partial(train_receiver, model), line, sizes)
        show_evaluate(session, f"{model}.safetensors", fresh)
    for method in ("conventional", "rl", "twin"):
        line = f"train mapper sim-thz --seed 1 --method {method} --steps {{0}} --force"
        steps = 10, session.scaled(300, 20)
        show(session, f"`train mapper` {method}", "{} and {:,} steps", partial(train_mapper, method), line, steps)
