"""Storing a recording beside the samples that were sent, as pairs."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from hwloop.arrays import Array
from hwloop.capture.schema import DEAD, DONE
from hwloop.capture.writer import CaptureWriter
from hwloop.errors import InputError
from hwloop.exchange.storing import PointImport
from hwloop.formats.recording import Recording
from hwloop.phy.pairs.placement import Repeat
from hwloop.phy.pairs.sent import Sent
from hwloop.phy.pairs.unmarked import LEAST_SAMPLES, Unmarked
from hwloop.run import rows
from hwloop.run.pair_rows import begin_pairs, describe_sent, pair_rows, store_sent

log = logging.getLogger("hwloop")

_LOOK_BACK = 2**19
"""Sent samples, beyond two repeats, by which the search may go back."""
_BATCH_SAMPLES = 2**17
_MOST_RATIO = 1000


class _Tape:
    """Slices of a recording that can only be read in order. It keeps `kept` samples, and rewinds for earlier ones."""

    def __init__(self, recording: Recording, kept: int) -> None:
        self._recording = recording
        self._kept = kept
        self._rewind()

    def _rewind(self) -> None:
        self._chunks = self._recording.chunks()
        self._held: list[tuple[int, Array]] = []
        self._end = 0

    def __len__(self) -> int:
        return self._recording.length

    def __getitem__(self, part: slice, /) -> Array:
        start, stop, _ = part.indices(len(self))
        if self._held and start < self._held[0][0]:
            self._rewind()
        while self._end < stop:
            self._held = [(first, chunk) for first, chunk in self._held if first + len(chunk) > start - self._kept]
            self._held.append((self._end, next(self._chunks)))
            self._end += len(self._held[-1][1])
        pieces = [chunk[max(start - first, 0) : max(stop - first, 0)] for first, chunk in self._held]
        return np.concatenate([np.empty(0, np.complex64), *pieces])


def require_findable(sent: Sent, points: list[PointImport]) -> None:
    if len(sent.samples) < LEAST_SAMPLES or (sent.samples == sent.samples[0]).all():
        raise InputError(
            f"The samples of {sent.name} cannot be sought in a recording: it takes {LEAST_SAMPLES} or more, which vary."
        )
    for point in points:
        if not 1 / _MOST_RATIO <= point.rate_hz / (sent.rate_hz or point.rate_hz) <= _MOST_RATIO:
            raise InputError(
                f"The recording's rate, {point.rate_hz:g} Hz, and that of {sent.name}, {sent.rate_hz:g} Hz, are over "
                f"{_MOST_RATIO} times apart. Check --rate and --sent-rate."
            )


def store_pairs(
    writer: CaptureWriter, points: list[PointImport], sent: Sent, advance: Callable[[int], None]
) -> list[str | None]:
    """Returns why each point is dead, if it is. `advance` is told of each batch of samples."""
    problems = []
    for point in points:
        is_real = sent.is_real and not any(chunk.imag.any() for chunk in point.recording.chunks())
        search = _search(point, sent.samples, sent, is_real)
        repeats = search.repeats()
        first = next(repeats, None)
        is_whole = first is not None
        # All the points share what was sent, so only a lone one may keep a part of it.
        if first is None and len(points) == 1 and (part := search.part()):
            kept, first = part
            if len(kept) < len(sent.samples):
                log.warning(
                    f"The recording holds only {len(kept):,} of the {len(sent.samples):,} samples of {sent.name}, "
                    "so the pair is that part."
                )
            sent = replace(sent, samples=kept)
        found = _store_point(writer, point, sent, is_real, chain([first] if first else [], repeats), advance)
        writer.append({}, frames_sent=found + (search.lost if is_whole else 0))
        problems.append(None if first else _why_absent(point, sent, is_real, search.lost))
        writer.append({}, **{"status": DONE} if first else {"status": DEAD, "problem": problems[-1]})
    writer.describe(**describe_sent(sent))
    store_sent(writer, sent)
    return problems


def _search(point: PointImport, samples: Array, sent: Sent, is_real: bool) -> Unmarked:
    ratio = point.rate_hz / (sent.rate_hz or point.rate_hz)
    tape = _Tape(point.recording, int((2 * len(samples) + _LOOK_BACK) * ratio))
    return Unmarked(samples, tape, ratio, is_real=is_real)


def _store_point(
    writer: CaptureWriter,
    point: PointImport,
    sent: Sent,
    is_real: bool,
    repeats: Iterator[Repeat],
    advance: Callable[[int], None],
) -> int:
    """Returns the number of repeats."""
    length = len(sent.samples)
    begin_pairs(
        writer,
        point.name,
        length,
        settings=point.settings,
        rate_hz=point.rate_hz,
        sent_rate_hz=sent.rate_hz or point.rate_hz,
        is_real=is_real,
        samples=point.recording.length,
        read_back=point.earlier.read_back if point.earlier else None,
    )
    found = clipped = 0
    while batch := list(islice(repeats, max(1, _BATCH_SAMPLES // length))):
        writer.append(pair_rows(batch, length, point.rate_hz, found))
        found += len(batch)
    for chunk in point.recording.chunks():
        writer.append({"rx_samples": chunk})
        clipped += rows.clipped_samples(chunk)
        advance(len(chunk))
    writer.append({"bursts": rows.burst_row(0, point.recording.length, rx_clipped=clipped)})
    return found


def _why_absent(point: PointImport, sent: Sent, is_real: bool, broken: int) -> str:
    if broken:
        return (
            f"The samples of {sent.name} do not appear in the recording whole, though parts of them do. The recorder "
            "may have dropped samples, or the files may share only a preamble. Check --sent-rate and --rate too."
        )
    if not sent.is_real and not any(chunk.imag.any() for chunk in point.recording.chunks()):
        cause = "They are complex, and the recording is real. If it has I and Q as two channels, give --channel I,Q."
    elif not sent.is_real and next(_search(point, sent.samples.conj(), sent, is_real).repeats(), None):
        cause = "They do once the spectrum is mirrored, so I and Q are swapped in one of the two."
    else:
        rates = f"{sent.rate_hz or point.rate_hz:.9g} and recorded at {point.rate_hz:.9g} samples/s"
        cause = (
            f"They were taken to be sent at {rates}: check --sent-rate and --rate, and that the files belong together."
        )
    return f"The samples of {sent.name} do not appear in the recording. {cause}"
