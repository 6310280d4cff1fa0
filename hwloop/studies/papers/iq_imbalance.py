"""'Training Terahertz Wireless Systems to Battle I/Q Imbalance', figures 3 and 4.

The paper leaves much of its link unstated. Each case is run under the reading that fits its baseline, and again at
equal radiated power beside classical baselines that compensate and shape.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench
from hwloop.bench.shipped import shipped_path
from hwloop.errors import InputError
from hwloop.executor import Executor
from hwloop.report.papers import Panel, coded_panels_figure
from hwloop.results import Progress
from hwloop.studies.ber import CodedPoint, ber_curves
from hwloop.studies.ber.counting import threshold_db
from hwloop.studies.papers.run import Finding, Reproduction, Run, quietly, show_ber

log = logging.getLogger("hwloop")


class Case(NamedTuple):
    bits: int
    irr_db: int

    def __str__(self) -> str:
        return f"m = {self.bits}, IRR {self.irr_db} dB"


BASELINE, COMPENSATED = "QAM, unaware", "QAM, compensated"
SHAPED = "Shaped, pre-compensated"
CONVENTIONAL, RL, BEST = "Paper's networks, conventional", "Paper's networks, RL", "hwloop's mapper"
AS_PAPER, FAIR = "The paper's reading", "Equal radiated power"

QUOTED: dict[Case, dict[str, dict[float, float]]] = {
    Case(6, 20): {BASELINE: {5: 0.2067}, CONVENTIONAL: {5: 0.0208}, RL: {5: 0.018}},
    Case(6, 15): {BASELINE: {5: 0.18}, CONVENTIONAL: {5: 0.14}, RL: {5: 0.14}},
    Case(4, 15): {BASELINE: {2: 0.19, 4: 0.0931, 7: 1.04e-4}, CONVENTIONAL: {2: 0.0136}, RL: {2: 0.0152}},
    Case(2, 15): {},
}
"""Every BER in the paper's text, by Eb/N0."""

_FIGURES = {"3": (Case(6, 20), Case(6, 15)), "4": (Case(2, 15), Case(4, 15), Case(6, 15))}
_SCHEMES = {AS_PAPER: (RL, CONVENTIONAL, BEST, BASELINE), FAIR: (BEST, BASELINE, COMPENSATED, SHAPED)}
_CLASSICAL = {BASELINE: "qam", COMPENSATED: "qam-compensated", SHAPED: "shaped-precompensated"}
_TRAINING = {CONVENTIONAL: ("conventional", "paper"), RL: ("rl", "paper"), BEST: ("conventional", "default")}
_QUICK_STEPS = {CONVENTIONAL: {2: 250, 4: 700, 6: 1400}, RL: {2: 150, 4: 450, 6: 900}, BEST: {2: 50, 4: 100, 6: 150}}
_EBN0_DB = {2: (-2.0, 1.0, 4.0), 4: (0.0, 3.0, 8.0), 6: (2.0, 5.0, 11.0)}
"""By bits per symbol: where a curve starts, the link's own level in training, and where a curve ends."""
_QUOTED_WORDS, _CURVE_BITS = {True: 2000, False: 10_000}, {True: 500_000, False: 7_500_000}
"""By `quick`: the codewords behind a figure in the table, and the most bits behind any other point."""
_AGREES = 0.15
_CODED = {"waveform.code_rate": 0.5}


@dataclass(frozen=True)
class _Task:
    reading: str
    case: Case
    scheme: str

    @property
    def model_name(self) -> str:
        link = "paper-link" if self.reading == AS_PAPER else "fair-link"
        return "-".join([link, f"m{self.case.bits}", f"irr{self.case.irr_db}", *_TRAINING[self.scheme]])


Curves = dict[_Task, list[CodedPoint]]


def papers_bench(irr_db: float, seed: int) -> Bench:
    """Amplitude mismatch alone, with a Q branch that is the stronger, and whose extra power is not counted."""
    image = 10 ** (-irr_db / 20)
    ratios = {f"channel.{end}_amplitude_ratio": (1 + image) / (1 - image) for end in ("tx", "rx")}
    return load_bench(shipped_path("sim-thz"), _CODED | ratios | {"channel.ebn0_at": "mapper", "run.seed": seed})


def repeat(run: Run, given: BenchLike | None, executor: Executor, progress: Progress | None) -> Reproduction:
    if given is not None:
        raise InputError(
            "--bench is for evm-loss. The I/Q paper is a simulation; to try its method on your bench, use "
            "`hwloop train mapper BENCH --method rl`, then `hwloop ber BENCH`."
        )
    tasks = [_Task(reading, case, name) for reading, names in _SCHEMES.items() for name in names for case in QUOTED]
    models = [run.model(task.model_name) for task in tasks if task.scheme in _TRAINING]
    run.require_room([f"fig{number}" for number in _FIGURES], models)
    log.info(f"Training {len(models)} mappers, and measuring {len(tasks)} curves.")
    curves = dict(zip(tasks, executor.map(partial(_measure, run), tasks, progress), strict=True))

    def panel(reading: str, case: Case) -> Panel:
        drawn = {name: _until_no_errors(curves[_Task(reading, case, name)]) for name in _SCHEMES[reading]}
        return Panel(str(case), drawn, QUOTED[case] if reading == AS_PAPER else {})

    figures = {
        f"fig{number}": coded_panels_figure(
            {reading: [panel(reading, case) for case in cases] for reading in _SCHEMES},
            (BASELINE, COMPENSATED, BEST, CONVENTIONAL, RL, SHAPED),
        )
        for number, cases in _FIGURES.items()
    }
    setting = (
        "sim-thz with NR LDPC (1500, 750) and ideal sync; each mapper trains once. The paper's reading has amplitude "
        "mismatch only and no bit interleaver, does not count the power that the mismatch adds, and decodes QAM by "
        "sum-product. It was chosen because it fits the paper's QAM figures, so their agreement is no independent "
        "check. A threshold is the Eb/N0 at BER 1e-3."
    )
    table = [*_quoted_rates(curves, run.quick), *_claims(curves), *_at_equal_power(curves)]
    return run.finish(figures, table, setting, simulated=True)


def _measure(run: Run, task: _Task) -> list[CodedPoint]:
    """Train if the scheme learns, then follow its curve down until the errors run out."""
    (bits, irr_db), as_paper = task.case, task.reading == AS_PAPER
    level, own_db, last = _EBN0_DB[bits]
    fair = {"channel.tx_irr_db": irr_db, "channel.rx_irr_db": irr_db, "run.seed": run.seed}
    bench = papers_bench(irr_db, run.seed) if as_paper else load_bench(shipped_path("sim-thz"), _CODED | fair)
    bench = load_bench(bench, {"channel.ebn0_db": own_db})
    scheme = _CLASSICAL.get(task.scheme) or _train(run, task, bench)

    # The fast decoder forgives the overconfident LLRs of the paper's baseline, which a plain one would not.
    decoder = "exact" if as_paper and task.scheme == BASELINE else "fast"
    measure = partial(ber_curves, bench, scheme, bits=bits, interleave=not as_paper, decoder=decoder)
    quoted = {db for name, rates in QUOTED[task.case].items() if task.scheme in (name, BEST) for db in rates}
    words = _QUOTED_WORDS[run.quick]
    points = measure(quoted, errors=words, max_bits=750 * words).results if as_paper and quoted else []
    while level <= last:
        point = next((each for each in points if each.ebn0_db == level), None)
        if point is None:
            points.append(point := measure(level, max_bits=_CURVE_BITS[run.quick]).results[0])
        if point.ber < 2e-5:
            break
        level += _step_db(point.ber, bits, run.quick)
    return sorted(points, key=lambda point: point.ebn0_db)


@quietly()
def _train(run: Run, task: _Task, bench: Bench) -> str:
    from hwloop.learn.mapper import train_mapper

    (method, preset), bits, path = _TRAINING[task.scheme], task.case.bits, run.model(task.model_name)
    steps = _QUICK_STEPS[task.scheme][bits] if run.quick else None
    train_mapper(bench, path, bits=bits, method=method, preset=preset, steps=steps, resume=run.resume, force=run.force)
    return str(path)


def _step_db(ber: float, bits: int, quick: bool) -> float:
    """Coarse above the waterfall, and fine on it."""
    if ber > (0.2 if bits == 2 else 0.13):
        return 1.0
    return 0.5 if quick or ber > 0.06 else 0.25


def _until_no_errors(curve: list[CodedPoint]) -> list[CodedPoint]:
    last = next((index for index, point in enumerate(curve) if not point.bit_errors), len(curve))
    return curve[: last + 1]


def _figure(case: Case) -> str:
    return ", ".join(number for number, cases in _FIGURES.items() if case in cases)


def _quoted_rates(curves: Curves, quick: bool) -> Iterator[Finding]:
    for case, by_scheme in QUOTED.items():
        for scheme, rates in by_scheme.items():
            for db, theirs in rates.items():
                ours, best = (
                    next(point for point in curves[_Task(AS_PAPER, case, name)] if point.ebn0_db == db)
                    for name in (scheme, BEST)
                )
                reason = "" if abs(ours.ber / theirs - 1) <= _AGREES else _why(case, scheme, ours.ber > theirs, quick)
                label = {BASELINE: "QAM", CONVENTIONAL: "conventional", RL: "RL"}[scheme]
                quantity = f"{case}: BER at {db} dB, {label}"
                shown = show_ber(ours.ber, ours.ber_ci), show_ber(best.ber, best.ber_ci)
                yield Finding(_figure(case), quantity, f"{theirs:g}", *shown, reason, ours.ber)


def _why(case: Case, scheme: str, worse: bool, quick: bool) -> str:
    if scheme == BASELINE and case == Case(6, 15):
        return "The paper's 0.18 is below its own 0.2067 for a milder imbalance, so no reading gives both."
    if scheme == BASELINE:
        return "The paper names no decoder or LLR scaling, which move a mismatched receiver's curve by tenths of a dB."
    if case == Case(6, 15) and not worse:
        return (
            "Under this reading a worse IRR brings more uncounted power. The paper too says that a worse IRR lowers "
            "its learned BER, yet its 0.14 is far above its figures for IRR 20 dB."
        )
    if worse and quick:
        return "A quick run stops the paper's networks, which start at random, long before they settle."
    return (
        "The paper gives no learning rates or start, and its networks settle on a different constellation for each. "
        "On the waterfall, 0.3 dB is several times the BER."
    )


def _threshold(curves: Curves, reading: str, case: Case, scheme: str) -> float:
    return threshold_db(curves[_Task(reading, case, scheme)])


def _in_db(value: float) -> str:
    return f"{value:z.2f} dB" if math.isfinite(value) else "not reached"


def _claims(curves: Curves) -> Iterator[Finding]:
    """What the paper says without a number."""
    at, qpsk, mild, severe = partial(_threshold, curves, AS_PAPER), Case(2, 15), Case(6, 20), Case(6, 15)

    gain, best = (at(qpsk, BASELINE) - at(qpsk, name) for name in (CONVENTIONAL, BEST))
    reason = "A learned mapper can move its power to the stronger branch, which this reading does not charge for."
    quantity = f"{qpsk}: threshold gain of conventional over QAM"
    yield Finding("4", quantity, "below 0", _in_db(gain), _in_db(best), reason if gain > 0 else "", gain)

    gain = at(mild, CONVENTIONAL) - at(mild, RL)
    reason = "RL estimates, with noise, the gradient that conventional training has exactly, so it has no edge."
    quantity = f"{mild}: threshold gain of RL over conventional"
    yield Finding("3", quantity, "above 0", _in_db(gain), "", "" if gain > 0 else reason, gain)

    gain, best = (at(mild, name) - at(severe, name) for name in (CONVENTIONAL, BEST))
    fair = _threshold(curves, FAIR, mild, BEST) - _threshold(curves, FAIR, severe, BEST)
    reason = "The paper credits this to diversity. Here it is the uncounted power, which is 0.9 dB more at IRR 15 dB."
    quantity = "m = 6: learned threshold's gain from IRR 20 to 15 dB"
    both = f"{_in_db(best)}; equal power {_in_db(fair)}"
    yield Finding("3", quantity, "above 0", _in_db(gain), both, reason, gain)


def _at_equal_power(curves: Curves) -> Iterator[Finding]:
    for case in QUOTED:
        unaware, compensated, best = (_threshold(curves, FAIR, case, name) for name in (BASELINE, COMPENSATED, BEST))
        ours = f"{_in_db(unaware)}; compensated {_in_db(compensated)}"
        value = unaware if math.isfinite(unaware) else None
        yield Finding(
            _figure(case), f"{case}: QAM's threshold, equal power", "not given", ours, _in_db(best), "", value
        )
        shaped = _threshold(curves, FAIR, case, SHAPED)
        quantity = f"{case}: threshold with classical shaping and pre-compensation"
        value = shaped if math.isfinite(shaped) else None
        yield Finding(_figure(case), quantity, "not given", _in_db(shaped), _in_db(best), "", value)
