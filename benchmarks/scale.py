"""Peak memory and CPU time of the commands on a 200 MB and a 2 GB capture, and on sweeps of many points.

python -m benchmarks.scale [size] [sweep] [export]
"""

import json

from benchmarks.timing import command, heading, row, run_studies

FRAMES = 1050, 10_500
COMMANDS = {
    "capture": "capture sim-vlc --seed 1 --frames {frames} --out run.h5",
    "inspect": "inspect run.h5",
    "evaluate": "evaluate run.h5",
    "train receiver": "train receiver run.h5 --out model.safetensors",
    "twin": "twin run.h5",
    "report": "report run.h5",
    "export .npz": "export run.h5 --out out.npz",
    "export .mat": "export run.h5 --out out.mat",
    "import .mat": "import out.mat --out again.h5",
    "export SigMF": "export run.h5 --out out.sigmf-meta",
    "import SigMF": "import out.sigmf-meta --out again.h5",
}


def size(folder):
    runs = {name: [] for name in COMMANDS}
    for frames in FRAMES:
        for name, line in COMMANDS.items():
            runs[name].append(command(f"{line.format(frames=frames)} --json", folder))
            if name.startswith("import"):  # Otherwise the large files would fill a small disk.
                for path in [*folder.glob("out.*"), folder / "again.h5"]:
                    path.unlink()
        ratio = (folder / "run.h5").stat().st_size / (
            8 * json.loads(runs["capture"][-1].result)["points"][0]["samples"]
        )
        for path in folder.iterdir():
            path.unlink()
    caption = f"`sim-vlc`, whose file is {ratio:.2f} times its samples."
    heading(caption, "Command", "Peak MB at 200 MB", "At 2 GB", "CPU s at 200 MB", "At 2 GB")
    for name, pair in runs.items():
        row(name, *(f"{run.peak_mb:.0f}" for run in pair), *(f"{run.cpu_s:.1f}" for run in pair))


def sweep(folder):
    heading("A sweep of 1,000 points.", "Command", "Peak MB", "CPU s")
    grid = "--sweep bias.current_a=0.05:0.149:0.001 --sweep drive.vpp=1:5.5:0.5"
    for line in (f"capture sim-vlc --frames 2 {grid} --out run.h5", "inspect run.h5"):
        run = command(f"{line} --json", folder)
        assert [point["frames_found"] for point in json.loads(run.result)["points"]] == [2] * 1000
        row(line.split()[0], f"{run.peak_mb:.0f}", f"{run.cpu_s:.1f}")


def export(folder):
    small = "--frames 1 --set waveform.symbols_per_frame=2 --set waveform.subcarriers=16 --set run.padding_s=0"
    counts = 100, 10_000
    for count in counts:
        command(f"capture sim-awgn --seed 1 {small} --sweep notes.n=1:{count}:1 --out {count}.h5", folder)
    heading("Export of a short frame to a point.", "Format", "Peak MB at 100 points", "At 10,000", "Growth", "CPU s")
    for suffix in "mat", "npz", "sigmf-meta", "csv":
        few, many = (command(f"export {count}.h5 --out out.{suffix} --force", folder) for count in counts)
        growth = many.peak_mb / few.peak_mb - 1
        row(f".{suffix}", f"{few.peak_mb:.0f}", f"{many.peak_mb:.0f}", f"{growth:.0%}", f"{many.cpu_s:.0f}")
        assert growth < 0.2


if __name__ == "__main__":
    run_studies(size, sweep, export)
