"""How every benchmark times its work and prints its tables. The peers use it too, so it needs only Python."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    result: object
    cpu_s: float
    wall_s: float
    peak_mb: float | None = None


def timed(work, *arguments, **options):
    """Call `work`. Its CPU time is that of all the process's threads."""
    cpu, wall = time.process_time(), time.perf_counter()
    result = work(*arguments, **options)
    return Run(result, time.process_time() - cpu, time.perf_counter() - wall)


def command(line, folder):
    """Run `hwloop LINE` in `folder`, start-up included. The result is its stdout.

    Linux counts this process's memory in the peak, so the peak holds only if the caller has loaded little.
    """
    words, start = [sys.executable, "-m", "hwloop", *line.split()], time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        assert status == 0, f"hwloop {line}: {errors.read()}"
    return Run(output, usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1e3)


def race(*contenders, rounds=5, warm_up=True, enough_s=None):
    """The quickest `Run` of each contender. They take turns, so that a busy spell slows them all.

    No new round starts once `enough_s` seconds have passed.
    """
    if warm_up:
        for contender in contenders:
            contender()
    start, history = time.perf_counter(), []
    for _ in range(rounds):
        history.append([contender() for contender in contenders])
        if enough_s and time.perf_counter() - start > enough_s:
            break
    return [min(runs, key=lambda run: run.cpu_s) for runs in zip(*history, strict=True)]


def heading(caption, *columns):
    """Start a Markdown table."""
    print(f"\n{caption}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def run_studies(*studies):
    """Call the studies that the command line names, or all, each with a scratch folder."""
    known = {study.__name__: study for study in studies}
    names = [word for word in sys.argv[1:] if word in known or not Path(word).is_dir()] or known
    if unknown := set(names) - set(known):
        sys.exit(f"There is no study {', '.join(unknown)}. Choose from {', '.join(known)}.")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            known[name](Path(folder))
