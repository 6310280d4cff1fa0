"""Time every feature, beside the peers, and print the tables of docs/figures.md. See benchmarks/README.md."""

import argparse
import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.speed import coding, commands, instruments, link, sefdm, training
from benchmarks.speed.session import ROOT, Session, print_targets

TARGETS = [link.receive, link.capture, sefdm.detect, coding.decode, coding.loop, training.epoch, commands.start]
"""The sections that have targets."""
SURVEYS = [link.waveforms, sefdm.sizes, commands.formats, commands.features, commands.learning, instruments.scpi]
SECTIONS = {section.__name__: [section] for section in TARGETS + SURVEYS} | {"targets": TARGETS}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; else all")
    parser.add_argument("--scale", type=float, default=1.0, help="of the large inputs; 0.05 only tries the scripts")
    parser.add_argument("--only", default="", help="only the rows with this in their name, where there is no target")
    peers = ROOT / ".cache" / "peers" / "bin" / "python"
    for name, default in ("gnuradio", "/usr/bin/python3"), ("sionna", peers), ("hermespy", peers):
        parser.add_argument(f"--{name}", type=Path, default=default, metavar="PYTHON", help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")

    logging.getLogger("hwloop").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    start, targets = time.perf_counter(), []
    for section in [each for name in options.sections for each in SECTIONS[name]] or TARGETS + SURVEYS:
        with ExitStack() as stack, threadpool_limits(1):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            section(Session(options, folder, stack, targets))
    print_targets(targets)
    scaled = (
        "" if options.scale == 1 else f" With inputs scaled by {options.scale:g}, its figures are not to be quoted."
    )
    print(f"\nThe run took {(time.perf_counter() - start) / 60:.1f} minutes.{scaled}")


if __name__ == "__main__":
    main()
