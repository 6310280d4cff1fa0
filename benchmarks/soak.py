"""SIGKILL a sweep at random moments, and check each time that no saved frame is lost and that resuming is exact.

python -m benchmarks.soak [KILLS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hwloop
from hwloop.capture.paths import CapturePaths
from tests import crashes


def main(kills):
    rng, files, total = np.random.default_rng(), 0, 5 * crashes.SETTINGS["run.frames"]
    with tempfile.TemporaryDirectory() as name:
        reference, path = Path(name) / "reference.h5", Path(name) / "run.h5"
        crashes.record(reference)
        started = time.perf_counter()
        crashes.kill_at(path, 0, 0)
        start_up_s, held = time.perf_counter() - started, 0
        for kill in range(kills):
            if rng.random() < 0.2:  # Around the opening of the file, before any report.
                with crashes.start(path) as run:
                    time.sleep(start_up_s * rng.uniform(0.6, 1))
                    run.kill()
                    saved = max([0, *map(int, run.stdout.read().split())])
            else:
                saved = crashes.kill_at(path, min(held + rng.integers(120), total - 5), 0.05 * rng.random())
            try:
                held = crashes.check_survivors(path, reference)
            except hwloop.InputError:
                assert not saved
                assert not held
            assert held >= saved, f"kill {kill}: {saved} frames were reported saved, and {held} are there"
            if held == total or kill == kills - 1:
                crashes.record(path)
                crashes.check_same(path, reference)
                assert not CapturePaths(path).partial.exists()
                path.unlink()
                files, held = files + 1, 0
    print(f"{kills} kills lost no saved frame, and all {files} resumed files equal the uninterrupted run.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
