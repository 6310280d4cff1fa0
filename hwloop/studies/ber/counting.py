"""Counting errors codeword by codeword, and what the counts say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import gammaincinv

from hwloop.arrays import Array
from hwloop.capture.intervals import ber_interval, variance_of_total
from hwloop.phy.constellation import to_labels
from hwloop.phy.demap import bit_information
from hwloop.phy.ldpc import NrLdpc
from hwloop.results import Result

THRESHOLD_BER = 1e-3
_TAIL = 0.025
_USUAL_FAILURE = 0.05
"""About the part of its bits that a codeword loses when the decoder gives up."""
_LEAST_BURSTS = 8
"""Fewer cannot show how far a link differs from one burst to the next."""


@dataclass(frozen=True)
class CodedPoint(Result):
    """One scheme at one SNR. The intervals hold with 95% confidence, and the rates are NaN if nothing arrived."""

    scheme: str
    ebn0_db: float
    esn0_db: float
    sdnr_db: float
    ber: float
    ber_ci: tuple[float, float]
    bler: float
    bler_ci: tuple[float, float]
    bmi: float
    bit_errors: int
    bits: int
    block_errors: int
    blocks: int
    frames_sent: int | None = None
    frames_lost: int | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Coding:
    """The code, and when a point has been measured well enough."""

    code: NrLdpc
    bits_per_symbol: int
    errors: int
    """Failed codewords."""
    max_bits: int
    decoder: str

    @property
    def symbols(self) -> int:
        """In a codeword."""
        return self.code.n // self.bits_per_symbol


class Tally:
    """Unless the link is `steady`, neighbouring codewords may fail together, and each `add` is taken as one burst."""

    def __init__(self, coding: Coding, *, steady: bool = True) -> None:
        self._coding = coding
        self._steady = steady
        self._wrong_by_burst: list[Array] = []
        self._sureness_by_burst: list[Array] = []
        self.blocks = self._failed = self._wrong = self._squares = self._worst = 0
        self._information = 0.0

    @property
    def wanted(self) -> int:
        """The most codewords still to send."""
        coding = self._coding
        if self._failed >= coding.errors and (self._steady or len(self._wrong_by_burst) >= _LEAST_BURSTS):
            return 0
        return max(0, -(-coding.max_bits // coding.code.k) - self.blocks)

    def draw(self, count: int, cells: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """`count` messages, their codewords, and `cells` labels: the codewords', then random ones."""
        code, bits = self._coding.code, self._coding.bits_per_symbol
        messages = np.unpackbits(rng.integers(0, 256, (count, -(-code.k // 8)), np.uint8), axis=1, count=code.k)
        words = code.encode(messages)
        filling = rng.integers(0, 2**bits, cells - count * self._coding.symbols, np.uint8)
        return messages, words, np.concatenate([to_labels(words.reshape(-1, bits)), filling])

    def add(self, messages: Array, words: Array, llrs: Array) -> None:
        """Decode `llrs` `(codewords, n)`, and only then look at what was sent."""
        wrong = (self._coding.code.decode(llrs, decoder=self._coding.decoder) ^ messages).sum(axis=1, dtype=np.int64)
        self.blocks += len(wrong)
        self._failed += int(np.count_nonzero(wrong))
        self._wrong += int(wrong.sum())
        self._squares += int(wrong @ wrong)
        self._worst = int(wrong.max(initial=self._worst))
        self._information += bit_information(llrs, words)
        if not self._steady and len(wrong):
            self._wrong_by_burst.append(wrong)
            self._sureness_by_burst.append(np.abs(llrs).mean(axis=1))

    def point(self, scheme: str, ebn0_db: float, esn0_db: float, sdnr_db: float) -> CodedPoint:
        blocks, bits = self.blocks or math.nan, self.blocks * self._coding.code.k
        return CodedPoint(
            scheme,
            ebn0_db,
            esn0_db,
            sdnr_db,
            ber=self._wrong / (bits or math.nan),
            ber_ci=self._bit_interval() if bits else (math.nan, math.nan),
            bler=self._failed / blocks,
            bler_ci=self._block_interval() if bits else (math.nan, math.nan),
            bmi=self._information / blocks / self._coding.symbols,
            bit_errors=self._wrong,
            bits=bits,
            block_errors=self._failed,
            blocks=self.blocks,
        )

    def _variance_over_time(self, most: int) -> float:
        """Of the count of wrong bits, up to `most` in each codeword, as the link's changes make it."""
        if self._steady:
            return 0.0
        counts = np.minimum(np.concatenate(self._wrong_by_burst), most)
        bursts = np.repeat(np.arange(len(self._wrong_by_burst)), list(map(len, self._wrong_by_burst)))
        return variance_of_total(counts, bursts, [np.concatenate(self._sureness_by_burst)])

    def _block_interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, for fewer codewords if they fail together."""
        return ber_interval(np.array([self._failed]), self.blocks, self._variance_over_time(1))

    def _bit_interval(self) -> tuple[float, float]:
        """Wrong bits come a codeword at a time, so a binomial interval would be many times too narrow.

        This is the gamma interval for a weighted count (Fay and Feuer, 1997), whose top allows for one more failure.
        """
        k = self._coding.code.k
        variance = max(self._squares - self._wrong**2 / self.blocks, self._variance_over_time(k))
        another = max(self._worst, _USUAL_FAILURE * k, variance / max(self._wrong, 1))

        def quantile(mean: float, spread: float, tail: float) -> float:
            return float(gammaincinv(mean**2 / spread, tail)) * spread / mean / (self.blocks * k)

        low = quantile(self._wrong, variance, _TAIL) if variance > 0 else 0.0
        return low, min(1.0, quantile(self._wrong + another, variance + another**2, 1 - _TAIL))


def threshold_db(curve: Sequence[CodedPoint], ber: float = THRESHOLD_BER) -> float:
    """The Eb/N0 where a curve last falls through `ber`, by a straight line on a log axis. NaN if it never does.

    It needs a point on each side, at most 1 dB apart. One with no errors counts at its upper bound.
    """
    ordered = sorted((point for point in curve if point.bits), key=lambda point: point.ebn0_db)
    for left, right in reversed(list(pairwise(ordered))):
        gap_db, below = right.ebn0_db - left.ebn0_db, right.ber or right.ber_ci[1]
        if left.ber >= ber > below and gap_db < 1.01:
            return left.ebn0_db + gap_db * math.log(left.ber / ber) / math.log(left.ber / below)
    return math.nan
