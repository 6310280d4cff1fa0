"""What hwloop itself spends on SCPI, against emulators on loopback. A real instrument adds its own time."""

import time
from contextlib import closing

import numpy as np

import hwloop
from benchmarks.timing import heading, row
from hwloop.phy.identity import Stream
from hwloop.run.burst import send_frames
from tests.drivers.emulators.lab import Lab

PAIRS = ("keysight-33500", "keysight-infiniivision"), ("tektronix-afg", "rigol-ds1000z")


def milliseconds(action, repeats):
    """Of this thread alone, since the emulators run in the others."""
    action()
    start = time.thread_time()
    for _ in range(repeats):
        action()
    return f"{1e3 * (time.thread_time() - start) / repeats:.1f}"


def scpi(session):
    heading("hwloop's own time with emulated instruments.", "Work", "CPU ms")
    for pair in PAIRS:
        with closing(Lab()) as lab:
            lab.add_awg_and_scope(*pair)
            with hwloop.open_bench(lab.bench("awg-scope-vlc")) as rig:
                one_frame = milliseconds(lambda: list(send_frames(rig, Stream(1), np.array([0]))), session.scaled(10))
                row(f"One frame of `awg-scope-vlc`, {' to '.join(pair)}", one_frame)
                if pair == PAIRS[-1]:
                    row("One bias reading, keithley2450", milliseconds(rig.measure_bias, session.scaled(200)))
