"""How long the outputs stay on after each kind of death, at the default ramp and at the longest.

python -m benchmarks.deaths
"""

import os
import signal
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.drivers import deaths
from tests.drivers.emulators.lab import Lab


@contextmanager
def bench(**settings):
    with tempfile.TemporaryDirectory() as folder, closing(Lab()) as lab:
        deaths.write_bench(lab, Path(folder), **settings)
        yield lab, Path(folder)


def after_signal(number, script="run()", **settings):
    with bench(**settings) as (lab, folder), deaths.lit(lab, folder, script) as run:
        return deaths.seconds_until_off(lab, lambda: os.killpg(run.pid, number))


def timings():
    for number in deaths.fatal_signals():
        yield number.name, after_signal(number)
    for way, script in deaths.WAYS_TO_ABANDON.items():
        yield way, after_signal(signal.SIGINT if "Ctrl-C" in way else 0, script)
    with bench() as (lab, folder), deaths.lit_by_a_kernel(lab, folder) as kernel:
        yield "a kernel's restart", deaths.seconds_until_off(lab, kernel.restart_kernel)
    for number in (signal.SIGKILL, signal.SIGSTOP):
        yield f"{number.name}, with a ramp of 5 s", after_signal(number, bias__ramp_a_per_s=0.018)


def main():
    for name, seconds in timings():
        print(f"{seconds:4.1f} s  {name}", flush=True)
        assert seconds < deaths.ALLOWED_S


if __name__ == "__main__":
    main()
