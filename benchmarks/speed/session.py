"""What a section works with: a scratch folder, the peers, and the table of targets."""

import os
import pickle
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import heading, row

ROOT = Path(__file__).parents[2]
MODULES = {"gnuradio": "gnuradio_ofdm", "hermespy": "hermespy_loop", "sionna": "sionna_link"}


class Peer:
    """A module of benchmarks/peers, in a process that waits between its turns."""

    def __init__(self, process):
        self._process = process
        self.name = pickle.load(process.stdout)

    def run(self, function, *arguments):
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


@dataclass(frozen=True)
class Session:
    options: Namespace
    folder: Path
    stack: ExitStack
    targets: list

    def scaled(self, count, least=1):
        return max(least, round(count * self.options.scale))

    def wants(self, name):
        return self.options.only.lower() in name.lower()

    def peer(self, name):
        python = getattr(self.options, name).absolute()
        words = [python, "-m", "benchmarks.peers.serve", MODULES[name]]
        # Idle worker threads spin, which would count against the peer.
        environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
        try:
            process = subprocess.Popen(words, cwd=ROOT, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            return Peer(self.stack.enter_context(process))
        except (FileNotFoundError, EOFError):
            sys.exit(f"{python} cannot run {name}. Install it as benchmarks/README.md says, or give --{name} PYTHON.")

    def target(self, work, ours, beside, measured, goal, met):
        self.targets.append((work, ours, beside, measured, goal, "yes" if met else "**no**"))

    def faster(self, work, ours, peer, theirs, unit, times, as_accurate=True):
        """The target that our rate is `times` the peer's."""
        ratio = ours / theirs
        beside, met = f"{peer}, {rate(theirs)} {unit}", ratio >= times and as_accurate
        self.target(work, f"{rate(ours)} {unit}", beside, f"{ratio:.1f} times", f"{times} times", met)


def rate(value):
    """To three digits."""
    return f"{value / 1e6:.3g} M" if value >= 1e5 else f"{float(f'{value:.3g}'):,.0f}"


def print_targets(targets):
    if targets:
        caption = (
            "Rates are per CPU second: the best of several turns, taken alternately with the peer after a warm-up."
        )
        heading(caption, "Work", "hwloop", "Beside", "Measured", "Target", "Met")
    for cells in targets:
        row(*cells)
