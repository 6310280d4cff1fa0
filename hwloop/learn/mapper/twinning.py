"""Training through a twin of the bench: a few round trips in place of hundreds."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from hwloop.learn.mapper.descent import Descent
from hwloop.learn.mapper.gradients import Backpropagation, Gradients
from hwloop.learn.mapper.round_trips import Check, Courier, Usage
from hwloop.learn.twin.bench import fit_bursts
from hwloop.results import Progress

log = logging.getLogger("hwloop")

_PROBE_SYMBOLS, _VERIFY_SYMBOLS = 3072, 9216
"""A verification must expose a twin that misleads, for which a tenth of a bit will do. It is the next probe too."""
_MOST_ROUNDS = 3
_WORTH_A_ROUND = 0.01
"""In bits, as the newest twin sees it."""
_TRIALS = 24


def train_on_twin(
    courier: Courier, begin: Callable[[Gradients], Descent], progress: Progress | None
) -> tuple[Descent, Check, Check]:
    """Probe with QAM, fit, train and verify. Returns the best training, and the bench's checks of it and of QAM.

    Each verification's frames then refit the twin, and training goes on through that for as long as it gains.
    """
    trips = [courier.send(courier.waveform.constellation, courier.frames_for(_PROBE_SYMBOLS))]
    baseline = trips[0].check()

    def twin() -> Gradients:
        bursts, payloads = [trip.burst for trip in trips], [trip.payload for trip in trips]
        return Backpropagation(fit_bursts(courier.rig, courier.stream, bursts, payloads).link, Usage())

    def verify(descent: Descent) -> Check:
        trips.append(courier.send(descent.mapper.table, courier.frames_for(_VERIFY_SYMBOLS)))
        found = trips[-1].check(descent.mapper.demapper)
        log.info(f"Round {len(trips) - 1}: BMI {found.bmi:.3f} on the bench, where QAM has {baseline.bmi:.3f}.")
        return found

    best = begin(twin())
    best.run(progress)
    best.finish()
    verified, steps = verify(best), max(1, best.steps // 2)
    for _ in range(_MOST_ROUNDS - 1):
        further = Descent(deepcopy(best.mapper), twin(), best.levels, steps, best.seed + 1)
        before = _loss(further)
        further.run(progress)
        further.finish()
        if before - _loss(further) < _WORTH_A_ROUND:
            break
        found = verify(further)
        if found.is_worse_than(verified):
            break
        best, verified = further, found
    # A probe of one frame cannot show how frames differ, so it borrows that from the verification.
    margin = max(baseline.margin, verified.margin * (len(trips[1].labels) / len(trips[0].labels)) ** 0.5)
    return best, verified, replace(baseline, margin=margin)


@torch.no_grad()
def _loss(descent: Descent) -> float:
    """Of the link's own table and of the middle of the range, on the same noise at every call."""
    mapper, rng = descent.mapper, np.random.default_rng(0)
    assert descent.levels.esn0_db is not None
    middle = float(np.mean(descent.levels.esn0_db))
    levels = [(mapper(None), None), (mapper(0.0), middle)] * _TRIALS
    return float(np.mean([descent.gradients.measure(mapper.demapper, *level, 0.0, rng)[0] for level in levels]))
