"""Coded BER, BLER and BMI of several schemes against Eb/N0."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench, with_seed
from hwloop.bench.session import is_simulated, open_bench
from hwloop.channel.link import Link
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError, RunError
from hwloop.executor import Executor
from hwloop.files import require_new
from hwloop.inputs import takes_paths
from hwloop.phy.constellation import qam
from hwloop.phy.detectors import best_receiver
from hwloop.phy.layout import frame_layout
from hwloop.phy.ldpc.code import DECODERS
from hwloop.phy.transmit import require_sendable
from hwloop.results import Progress, Result
from hwloop.scoring.decoding import CODE_LENGTH, nr_code
from hwloop.scoring.receivers import NamedReceiver
from hwloop.studies.ber.counting import CodedPoint, Coding, threshold_db
from hwloop.studies.ber.ideal import IdealTask, measure_until_clean
from hwloop.studies.ber.schemes import (
    COMPENSATED,
    OWN_TABLE,
    QAM,
    STRONGEST,
    Choice,
    Scheme,
    load_schemes,
    modulation,
)
from hwloop.studies.receivers import Choices

if TYPE_CHECKING:
    from hwloop.report.style import Plot

log = logging.getLogger("hwloop")

DEFAULT_RATE = 0.5
MAX_POINTS = 1000


@dataclass(frozen=True)
class BerCurves(Result):
    results: list[CodedPoint]
    """By scheme as asked, then by Eb/N0 as asked."""
    threshold_db: dict[str, float]
    """By scheme, the Eb/N0 at BER 1e-3; NaN where the points do not show it."""
    bits_per_symbol: int
    k: int
    n: int
    simulated: bool
    sync: str
    """`ideal`, or `frames`."""
    seed: int
    capture: Path | None

    def curve(self, scheme: str | Path) -> list[CodedPoint]:
        return sorted((point for point in self.results if point.scheme == str(scheme)), key=lambda point: point.ebn0_db)

    def figure(self) -> "Plot":
        from hwloop.report.coded import coded_figure

        title = f"NR LDPC ({self.n}, {self.k}), {self.bits_per_symbol} bits per symbol"
        sync = "ideal sync" if self.sync == "ideal" else "real frames"
        curves = {scheme: self.curve(scheme) for scheme in self.threshold_db}
        return coded_figure(curves, f"{title}, {sync}", simulated=self.simulated)

    def require_success(self) -> None:
        for point in self.results:
            if point.problem:
                raise RunError(f"The link failed with {point.scheme}. {point.problem}")


@takes_paths(folders=["out"])
def ber_curves(
    bench: BenchLike,
    schemes: Iterable[Choice] | Choice | None = None,
    ebn0_db: Iterable[float] | float | None = None,
    *,
    receivers: Choices = None,
    bits: int | None = None,
    length: int = CODE_LENGTH,
    interleave: bool = True,
    decoder: str = "fast",
    errors: int = 200,
    max_bits: int = 10_000_000,
    through_bench: bool = False,
    out: str | Path | None = None,
    force: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> BerCurves:
    """Measure each scheme under an NR LDPC code of about `length` bits.

    A scheme is one of `schemes.NAMES`, a mapper's file, or points, as an array or in a file. Each of `receivers`,
    which are as for `evaluate`, makes one more scheme, with the bench's constellation.

    A point ends after `errors` failed codewords or `max_bits` message bits. A simulated bench has ideal sync, unless
    `through_bench`. Real frames end after `run.frames` too, and are kept. The folder `out` gets a plot and a CSV.
    """
    bench, executor = with_seed(load_bench(bench)), executor or Executor()
    require_sendable(frame_layout(bench.waveform))
    bench = _coded(bench)
    chosen, bits = load_schemes(_names(schemes, receivers, bench, bits), receivers, bits, bench.waveform)
    for scheme in chosen:  # Refuse now, before any hardware is opened.
        if isinstance(scheme.receiver, NamedReceiver):
            scheme.receiver.require_suits(frame_layout(load_bench(bench, modulation(scheme.table)).waveform))
    coding = _coding(bench, bits, length, interleave, decoder, errors, max_bits)
    if any(scheme.mapper for scheme in chosen) and all(scheme.name != STRONGEST for scheme in chosen):
        log.info(f"For the strongest baseline that needs no training, add --scheme {STRONGEST}.")
    levels = _levels(ebn0_db)
    # Only real frames have the pilots to follow a channel that fades.
    fades = bench.channel is not None and bench.channel.fading is not None
    trained = any(scheme.trained for scheme in chosen)
    framed = through_bench or fades or trained or not is_simulated(bench)
    if out is not None:
        for name in ("ber.pdf", "ber.csv"):
            require_new(Path(out, name), force)
    assert bench.run.seed is not None

    if framed:
        from hwloop.run.capturing import default_capture_path
        from hwloop.studies.ber.framed import measure_framed

        if not executor.is_serial:
            raise InputError("Real frames go through one bench, in turn. Leave out --jobs and --scheduler.")
        capture = default_capture_path("ber") if out is None else Path(out, "ber.h5")
        results = measure_framed(_framed_steps(bench, chosen, levels), coding, capture, force, progress)
    else:
        # Every level that was asked for is measured. Only the default range may end early.
        ranges = [[level] for level in levels] or [_default_levels(bench, bits)]
        link, seed = _link_model(load_bench(bench, modulation(qam(bits)))), bench.run.seed
        tasks = [[IdealTask(link, scheme, coding, db, seed) for db in each] for scheme in chosen for each in ranges]
        results, capture = list(chain(*executor.map(measure_until_clean, tasks, progress))), None

    thresholds = {each.name: threshold_db([point for point in results if point.scheme == each.name]) for each in chosen}
    code, sync = coding.code, "frames" if framed else "ideal"
    curves = BerCurves(results, thresholds, bits, code.k, code.n, is_simulated(bench), sync, bench.run.seed, capture)
    if out is not None and any(point.bits for point in results):
        from hwloop.report.style import save_figure

        save_figure(curves.figure(), out, "ber", force=force)
    return curves


def _names(
    schemes: Iterable[Choice] | Choice | None, receivers: Choices, bench: Bench, bits: int | None
) -> list[Choice]:
    """By default, the bench's own table if it has one, and QAM. SEFDM has `linear` and its strongest receiver."""
    if isinstance(schemes, str | PathLike | np.ndarray) or callable(schemes):
        return [schemes]
    if (names := list(schemes or [])) or receivers:
        return names
    if bench.waveform.alpha < 1:
        square = best_receiver(frame_layout(bench.waveform)) == "tree" if bits is None else bits % 2 == 0
        return ["linear", "tree"] if square else ["linear"]
    return [QAM if bench.waveform.points is None else OWN_TABLE, COMPENSATED]


def _coded(bench: Bench) -> Bench:
    if bench.sweep:
        raise InputError("This bench has a [sweep] table, and a BER curve is of one setting. Leave the table out.")
    if bench.waveform.code_rate < 1:
        return bench
    log.info(f"waveform.code_rate = 1 leaves no room for parity, so this run sets it to {DEFAULT_RATE}.")
    return load_bench(bench, {"waveform.code_rate": DEFAULT_RATE})


def _coding(bench: Bench, bits: int, length: int, interleave: bool, decoder: str, errors: int, max_bits: int) -> Coding:
    for flag, value in {"--length": length, "--errors": errors, "--max-bits": max_bits}.items():
        if value < 1:
            raise InputError(f"{flag} {value}: must be at least 1.")
    if decoder not in DECODERS:
        raise InputError(f"--decoder {decoder}: must be {' or '.join(DECODERS)}.")
    try:
        code = nr_code(bits, bench.waveform.code_rate, length, interleave=interleave)
    except InputError as error:
        raise InputError(f"Check --length and waveform.code_rate. {error}") from None
    return Coding(code, bits, errors, int(max_bits), decoder)


def _levels(given: Iterable[Any] | float | None) -> list[float]:
    if given is None:
        return []
    levels = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for level in levels:
        if isinstance(level, bool) or not isinstance(level, int | float | np.number) or not -60 <= level <= 200:
            raise InputError(f"--ebn0 {level}: must be a number of dB from -60 to 200. Write A,B,C or START:STOP:STEP.")
    if len(levels) > MAX_POINTS:
        raise InputError(f"--ebn0 has {len(levels)} values, and may have at most {MAX_POINTS}.")
    return [float(level) for level in levels]


def _default_levels(bench: Bench, bits: int) -> list[float]:
    """`channel.ebn0_db` if it is set, else 6 dB up from just above Shannon's limit."""
    if bench.channel is not None and bench.channel.ebn0_db is not None:
        return [bench.channel.ebn0_db]
    efficiency = bits * bench.waveform.code_rate
    start = math.ceil(20 * math.log10((2**efficiency - 1) / efficiency)) / 2
    return [start + step / 2 for step in range(13)]


def _link_model(bench: Bench) -> Link:
    """A real bias source is on for no longer than it takes to read it."""
    with open_bench(bench) as rig:
        link = rig.link
    assert link is not None
    SymbolLink(link).require_signal()
    return link


def _framed_steps(bench: Bench, schemes: list[Scheme], levels: list[float]) -> list[tuple[Scheme, Bench]]:
    """Each scheme with the bench that sends it: at each Eb/N0, or at the link's own."""
    if levels and not is_simulated(bench):
        raise InputError("A real bench has the SNR that it has: leave out --ebn0, and change a gain with --set.")
    waveform = bench.waveform
    for scheme in schemes:
        if scheme.precompensates and waveform.carriers > 1 and not waveform.is_real:
            raise InputError(
                f"--scheme {scheme.name} in OFDM mixes each subcarrier with its mirror, and real frames send only a "
                f"table of points. Use {COMPENSATED} or shaped, a single carrier, or a simulated bench with ideal sync."
            )
    noises = [{"channel.ebn0_db": level} for level in levels] or [{}]
    return [
        (scheme, load_bench(bench, modulation(scheme.table) | noise | {"notes.scheme": scheme.name}))
        for scheme in schemes
        for noise in noises
    ]
