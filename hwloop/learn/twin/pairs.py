"""Pairs of the user's own samples, as what a twin is fitted to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import isclose
from pathlib import Path

import numpy as np

from hwloop.arrays import Array, decibels, peak_rail, power
from hwloop.bench.config import Bench
from hwloop.bench.problems import validated
from hwloop.capture.reader import Point, open_capture
from hwloop.errors import InputError, RunError
from hwloop.learn.twin.excerpts import LEAST_OWN_SAMPLES, Signals, Source
from hwloop.phy.identity import Stream
from hwloop.phy.pairs.figures import fit_gain, occupied_band
from hwloop.phy.waveform import Waveform
from hwloop.run.runner import running

_LEAST_BINS = 16
"""The least product of the samples' length and their bandwidth that says anything of a filter."""
_MOST_OVERSAMPLING = 8


def pair_source(path: Path, point: Point, number: int) -> Source:
    """`number` tells it from the other sources."""
    sent = point.sent
    is_real = point.attributes["is_real"]
    low, high = occupied_band(sent, is_real=is_real)
    if len(sent) < LEAST_OWN_SAMPLES or (high - low) * min(len(sent) / 4, 4096) < _LEAST_BINS:
        raise InputError(
            f"The samples sent in {path} are too few or too narrow in band to show what the link does to others. "
            f"Send {LEAST_OWN_SAMPLES} or more that fill the band, such as noise or OFDM."
        )
    # An import may be in any unit, and a twin takes samples within full scale.
    sent = sent / np.float32(max(1.0, peak_rail(sent)))

    @contextmanager
    def opened() -> Iterator[Signals]:
        with open_capture(path) as capture:
            yield Signals(capture.points[point.index].rx_samples, lambda _: sent)

    found = point.pair_number, point.pair_start, point.cfo_hz, point.clock_ppm
    waveform = _waveform(point, sent, high - low)
    return Source(point.table, waveform, Stream(0, number), point.sample_rate_hz, opened, *found, sent)


def _waveform(point: Point, sent: Array, width: float) -> Waveform:
    """The frames that the twin sends when it is given no samples: the bench's, or else ones like those sent."""
    rate_hz = point.attributes["sent_rate_hz"]
    is_real = point.attributes["is_real"]
    stated = validated(Waveform, point.table.get("waveform", {}), ["waveform"])
    if "waveform" in point.table and stated.is_real == is_real and isclose(stated.sample_rate_hz, rate_hz):
        return stated
    oversampling = int(np.clip(round(1 / width), 4 if is_real else 1, _MOST_OVERSAMPLING))
    table = {
        "oversampling": oversampling,
        "bandwidth_hz": rate_hz / oversampling,
        "if_hz": 0.6 * rate_hz / oversampling if is_real else 0.0,
        "backoff_db": float(np.clip(-decibels(power(sent).mean()), 9, 80).round(1)),
    }
    return validated(Waveform, table, ["waveform"])


def replayed_nmse_db(bench: Bench, sent: Array, repeats: int) -> tuple[float | None, int]:
    """Of that many repeats through `bench`, and how many of them were lost."""
    errors = []
    energy = 0.0
    with running(bench) as runner:
        for _ in range(repeats):
            with suppress(RunError):
                received = runner.rig.send(sent)
                errors.append(fit_gain(sent, received)[1])
                energy += power(received).sum(dtype=float)
    return float(decibels(sum(errors) / energy)) if errors else None, repeats - len(errors)
