"""Counting errors codeword by codeword, and what the counts say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hwloop.arrays import Array
from hwloop.phy.constellation import to_labels
from hwloop.phy.ldpc import NrLdpc
from hwloop.phy.llrs import bit_information
from hwloop.results import Result
from hwloop.scoring.decoding import Blocks, random_messages

THRESHOLD_BER = 1e-3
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
    rate_bps: float = math.nan
    """Net: the message bits of the codewords that decoded, over the time on the air of the frames that held them."""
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
        self._by_burst: list[Blocks] = []
        self.blocks = 0
        self._failed = 0
        self._information = 0.0

    @property
    def wanted(self) -> int:
        """The most codewords still to send."""
        coding = self._coding
        if self._failed >= coding.errors and (self._steady or len(self._by_burst) >= _LEAST_BURSTS):
            return 0
        return max(0, -(-coding.max_bits // coding.code.k) - self.blocks)

    @property
    def delivered(self) -> int:
        """The message bits in the codewords that decoded."""
        return (self.blocks - self._failed) * self._coding.code.k

    def draw(self, count: int, cells: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """`count` messages, their codewords, and `cells` labels: the codewords', then random ones."""
        code, bits = self._coding.code, self._coding.bits_per_symbol
        messages = random_messages(code, count, rng)
        words = code.encode(messages)
        filling = rng.integers(0, 2**bits, cells - count * self._coding.symbols, np.uint8)
        return messages, words, np.concatenate([to_labels(words.reshape(-1, bits)), filling])

    def add(self, messages: Array, words: Array, llrs: Array) -> None:
        """`llrs` and `words` are `(codewords, n)`."""
        if not len(messages):
            return
        burst = np.full(len(messages), len(self._by_burst))
        self._by_burst.append(Blocks.decoded(self._coding.code, messages, llrs, burst, self._coding.decoder))
        self.blocks += len(messages)
        self._failed += self._by_burst[-1].failed
        self._information += bit_information(llrs, words)

    def point(self, scheme: str, ebn0_db: float, esn0_db: float, sdnr_db: float) -> CodedPoint:
        k = self._coding.code.k
        decoded = Blocks.joined(self._by_burst)
        wrong = int(decoded.wrong.sum())
        blocks = self.blocks or math.nan
        return CodedPoint(
            scheme,
            ebn0_db,
            esn0_db,
            sdnr_db,
            ber=wrong / (blocks * k),
            ber_ci=decoded.bit_interval(k, steady=self._steady) if decoded else (math.nan, math.nan),
            bler=self._failed / blocks,
            bler_ci=decoded.block_interval(steady=self._steady) if decoded else (math.nan, math.nan),
            bmi=self._information / blocks / self._coding.symbols,
            bit_errors=wrong,
            bits=self.blocks * k,
            block_errors=self._failed,
            blocks=self.blocks,
        )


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
