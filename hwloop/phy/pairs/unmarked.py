"""Finding sent samples in a recording that was made elsewhere, and so has no markers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise

import numpy as np
from scipy import fft

from hwloop.arrays import Array, one_blas_thread
from hwloop.phy.pairs.correlation import Piece
from hwloop.phy.pairs.figures import fit_gain, spectrum
from hwloop.phy.pairs.following import Follower
from hwloop.phy.pairs.lines import NEAR
from hwloop.phy.pairs.placement import Phase, Placement, Recorded, Repeat

LEAST_SAMPLES = 32
_PIECE_BLOCKS = 4
_LONGEST_PIECE = 2**17
_SEARCH = 2**15
_LONGEST_HOP = 2**18
_OVERHANG = 1.0
"""By how many samples a repeat may reach beyond the recording's ends and be whole."""
_SAME_PLACE = 0.25
_STRETCHES = 32
_SHORTEST_STRETCH = 64


class Unmarked:
    """Complex64 `sent`, and a `recording` at `ratio` times its rate. Memory does not grow with the recording."""

    def __init__(self, sent: Array, recording: Recorded, ratio: float, *, is_real: bool) -> None:
        self.sent = sent
        self._recording = recording
        self._ratio = ratio
        self._phase = Phase(is_real)
        self._follower = Follower(sent, self._phase)
        self._sightings: list[tuple[Placement, slice]] = []
        """Where pieces were seen whose repeats the recording's ends cut."""
        self.lost = 0
        """How many repeats `repeats` has seen and left out, other than those that the recording's ends cut."""

    def repeats(self) -> Iterator[Repeat]:
        """Each whole repeat, whether they are back to back or apart."""
        most_lost = 0
        for piece in self._pieces():
            self.lost = 0
            found = (Repeat(place, place.read(self._recording, len(self.sent))) for place in self._placements(piece))
            if not (first_two := list(islice(found, 2))):
                most_lost = max(most_lost, self.lost)
                continue
            usual = np.max([_strengths(self.sent, repeat.received) for repeat in first_two], axis=0)
            yield from self._uncut(chain(first_two, found), usual)
            return
        self.lost = most_lost

    def _uncut(self, found: Iterator[Repeat], usual: Array) -> Iterator[Repeat]:
        """A weak end that adjoins another repeat is a fade, which is a result. Elsewhere the source may be off."""
        middle = self._follower.middle
        follows = False
        for repeat, later in pairwise(chain(found, [None])):
            assert repeat is not None
            due = repeat.placement.at(middle + len(self.sent))
            is_followed = later is not None and abs(later.placement.at(middle) - due) < NEAR * self._ratio
            free_ends = [end for end, adjoins in ((0, follows), (-1, is_followed)) if not adjoins]
            if free_ends and _is_cut_short(_strengths(self.sent, repeat.received), usual, free_ends):
                self.lost += 1
            else:
                yield self._phase.turn(repeat, self.sent)
            follows = is_followed

    def part(self) -> tuple[Array, Repeat] | None:
        """Where `repeats` found none: the most of the sent samples that the recording holds, and what came of them.

        A looped waveform's end and its start make a whole repeat, if the recording is long enough.
        """
        length = len(self.sent)
        for seen, piece in [*self._sightings, *self._sight_recording()]:
            first = math.ceil(-seen.start / seen.step)
            # The clock is not known yet, so the ends are only roughly so.
            count = math.floor(len(self._recording) / seen.step)
            looped = np.arange(first, first + min(count, length))
            if piece.stop > looped[-1] + 1:
                looped += piece.stop - looped[-1] - 1
            for taken in looped, np.arange(max(first, 0), min(first + count, length)):
                if len(taken) < LEAST_SAMPLES:
                    continue
                sent = self.sent[taken % length]
                with one_blas_thread():
                    follower = Follower(sent, self._phase)
                    placement = follower.widen(self._recording, seen.moved(int(taken[0])), piece.start - int(taken[0]))
                if placement is None:
                    continue
                repeat = self._phase.turn(Repeat(placement, placement.read(self._recording, len(sent))), sent)
                if not _holds_both_turns(sent, repeat.received, -int(taken[0]) % length):
                    continue
                if len(sent) == length:
                    return self.sent, repeat._replace(received=np.roll(repeat.received, taken[0]))
                places = placement.start + placement.step * np.arange(len(sent))
                inside = (places >= -_OVERHANG) & (places <= len(self._recording) - 1 + _OVERHANG)
                return sent[inside], Repeat(placement.moved(int(inside.argmax())), repeat.received[inside])
        return None

    def _sight_recording(self) -> Iterator[tuple[Placement, slice]]:
        """A short recording may hold none of the pieces, so here a piece of it is sought in what was sent."""
        count = int(len(self._recording) / self._ratio)
        size = min(_PIECE_BLOCKS * self._follower.block, count // 2)
        if count < len(self.sent) and size >= LEAST_SAMPLES:
            middle = Placement(float(round((count - size) / 2 * self._ratio)), self._ratio)
            piece = middle.read(self._recording, size)
            if match := Piece(piece, is_real=self._phase.is_real, period=len(self.sent)).find(self.sent):
                self._phase.note_polarity(match.gain)
                seen = replace(middle.moved(-match.position), cfo=-match.cfo / self._ratio)
                yield seen, slice(match.position, match.position + size)

    def _pieces(self) -> Iterator[slice]:
        """The parts to look for, in turn. One may be smeared by the clock, or lie outside a short recording."""
        length = len(self.sent)
        if length <= _LONGEST_PIECE:  # Only its ends tell where a periodic signal starts.
            yield slice(0, length)
        size = min(_PIECE_BLOCKS * self._follower.block, length // 2)
        if size >= LEAST_SAMPLES:
            places = np.quantile(self._follower.firsts, [0.5, 0, 1, 0.25, 0.75], method="nearest")
            for first in dict.fromkeys(np.minimum(places, length - size).tolist()):
                yield slice(first, first + size)

    def _placements(self, piece: slice) -> Iterator[Placement]:
        length = len(self.sent)
        cursor = 0.0
        counted = -math.inf
        broken: list[Placement] = []
        wanted = Piece(self.sent[piece], is_real=self._phase.is_real, period=length)
        while (rough := self._search(wanted, piece.start, cursor)) is not None:
            cursor = rough.at(piece.start + max(1, (piece.stop - piece.start) // 2))
            placement = None
            if self._fits(rough, _OVERHANG + length / 500):
                with one_blas_thread():
                    placement = self._follower.widen(self._recording, rough, (piece.start + piece.stop) // 2)
            if placement is None or not self._fits(placement, _OVERHANG):
                if not self._fits(rough, -length / 500) and len(self._sightings) < 16:
                    self._sightings.append((rough, piece))
                if placement is None and self._fits(rough, _OVERHANG):
                    broken.append(rough)
                continue
            self._count_lost(broken + self._beside(placement, -1), counted, placement.start)
            for last in self._run(placement):
                yield last
            counted = last.start
            broken = self._beside(last, 1)
            # If its end was dropped, the next one starts early.
            is_ended = self._follower.holds_end(self._recording, last, -1, 1 / 8)
            early = min(length // 4, 16) if is_ended else length // 4
            cursor = last.at(piece.start + length - early)
        self._count_lost(broken, counted, math.inf)

    def _beside(self, placement: Placement, side: int) -> list[Placement]:
        """The repeat just before, for a `side` of -1, or just after, for 1, if at least its nearer end is there."""
        due = placement.moved(side * len(self.sent))
        is_there = self._fits(due, _OVERHANG) and self._follower.holds_end(self._recording, due, min(side, 0))
        return [due] if is_there else []

    def _count_lost(self, broken: list[Placement], earlier: float, later: float) -> None:
        """`broken` were seen between the whole repeats that start at `earlier` and `later`, some more than once."""
        apart = 0.75 * len(self.sent) * self._ratio
        for start in sorted(placement.start for placement in broken):
            if earlier + apart <= start <= later - apart / 3:
                self.lost += 1
                earlier = start

    def _run(self, first: Placement) -> Iterator[Placement]:
        """That repeat, and those that follow it with little or no gap.

        Repeats that have no gap measure the clock over a longer time than any one does.
        """
        length = len(self.sent)
        middle = self._follower.middle
        placement = self._next(first)
        if placement is not None and (step := self._follower.loop_step(self._recording, first, placement)):
            first = first.with_step(step, middle)
            first = (self._follower.check(self._recording, first) or first).with_step(step, middle)
            placement = self._next(first)
        yield first
        earlier = first
        count = 1
        while placement is not None:
            spacing = (placement.at(middle) - first.at(middle)) / count
            misses = [abs(spacing - length * known.step) for known in (placement, earlier)]
            if misses[0] > 1e-6 and min(misses) < _SAME_PLACE:
                placement = placement.with_step(spacing / length, middle)
            yield placement
            earlier = placement
            count += 1
            placement = self._next(placement)

    def _next(self, placement: Placement) -> Placement | None:
        following = self._follower.check(self._recording, placement.moved(len(self.sent)))
        return following if following is not None and self._fits(following, _OVERHANG) else None

    def _fits(self, placement: Placement, overhang: float) -> bool:
        slack = overhang * placement.step
        return placement.start >= -slack and placement.at(len(self.sent) - 1) <= len(self._recording) - 1 + slack

    def _search(self, wanted: Piece, first: int, cursor: float) -> Placement | None:
        """Where the sent samples lie, by the first copy from `cursor` on of their piece that starts at `first`."""
        hop = max(_SEARCH, len(wanted))
        window = Placement(float(math.floor(cursor)), self._ratio)
        while (left := round((len(self._recording) - window.start) / self._ratio)) >= len(wanted):
            # The windows overlap by more than a piece, so that one near an edge is still seen at its peak.
            count = min(hop + 2 * len(wanted), left)
            for cfo in self._tunings(window, count):
                samples = replace(window, cfo=cfo).read(self._recording, count)
                match = wanted.find(samples)
                if match is not None and (match.position < hop + len(wanted) // 2 or count == left):
                    self._phase.note_polarity(match.gain)
                    return replace(window.moved(match.position - first), cfo=cfo + match.cfo / self._ratio)
            window = window.moved(hop)
            hop = max(_SEARCH, min(4 * len(wanted), _LONGEST_HOP))  # A long wait is searched with less overlap.
        return None

    def _tunings(self, window: Placement, count: int) -> Iterator[float]:
        """A faster recording can hold the signal far from 0 Hz, where reading it at the sent rate would miss it."""
        yield 0.0
        if self._ratio > 1.1 and not self._phase.is_real:
            samples = self._recording[int(window.start) : int(window.at(count))]
            recorded = spectrum(samples)
            sent = spectrum(self.sent)
            cycles = fft.fftshift(fft.fftfreq(len(recorded)))
            shape = np.interp(cycles * self._ratio, fft.fftshift(fft.fftfreq(len(sent))), sent, left=0, right=0)
            likeness = fft.ifft(fft.fft(recorded) * fft.fft(shape).conj()).real
            likeliest = float(fft.fftfreq(len(recorded))[likeness.argmax()])
            yield likeliest
            if not samples.imag.any():  # A real recording of a carrier holds the signal, and its mirror image.
                other_side = fft.fftfreq(len(recorded)) * likeliest < 0
                yield float(fft.fftfreq(len(recorded))[np.argmax(likeness * other_side)])


def _strengths(sent: Array, received: Array) -> Array:
    """How strongly each stretch of a repeat follows what was sent."""
    count = int(np.clip(len(sent) // _SHORTEST_STRETCH, 1, _STRETCHES))
    sent, received = (signal[len(signal) % count :].reshape(count, -1) for signal in (sent, received))
    means = sent.mean(axis=1).conj() * received.sum(axis=1)
    strengths: Array = np.abs(np.vecdot(sent, received) - means)
    return strengths


def _is_cut_short(strengths: Array, usual: Array, ends: list[int]) -> bool:
    """Whether the source was off at one of a repeat's `ends`, to judge by the `usual` strengths of one."""
    strong = usual > usual.mean() / 2
    ratios = strengths[strong] / usual[strong]
    return bool(len(ratios) and ratios[ends].min() < np.median(ratios) / 4)


def _holds_both_turns(sent: Array, received: Array, seam: int) -> bool:
    """Whether the samples on each side of the place where a loop would start again follow what was sent."""
    sent = sent - sent.mean()
    received = received - received.mean()
    gain, _ = fit_gain(sent, received)
    sides = zip(np.split(gain * sent, [seam]), np.split(received, [seam]), strict=True)
    return all(np.vdot(due, came).real >= np.vdot(due, due).real / 2 for due, came in sides)
