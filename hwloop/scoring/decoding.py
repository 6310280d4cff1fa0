"""Decoding as a step of scoring: any receiver's LLRs through a code, and what the failed blocks say."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import gammaincinv

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.phy.layout import frame_layout
from hwloop.phy.ldpc import NrLdpc
from hwloop.phy.ldpc.code import MAX_RATE
from hwloop.phy.waveform import Waveform
from hwloop.scoring.intervals import ber_interval, variance_of_total

CODE_LENGTH = 1500
HARD_DECISION_LIMIT = 3.8e-3
"""The raw BER that the usual hard-decision code corrects, at this overhead:"""
HARD_DECISION_OVERHEAD = 0.07
_TAIL = 0.025
_USUAL_FAILURE = 0.05
"""About the part of its bits that a codeword loses when the decoder gives up."""


def nr_code(bits: int, rate: float, length: int = CODE_LENGTH, *, interleave: bool = True) -> NrLdpc:
    """The NR LDPC code of about that rate and length, in whole symbols of `bits`."""
    if isinstance(rate, bool) or not isinstance(rate, int | float | np.number) or not 0 < rate <= MAX_RATE:
        raise InputError(f"The code rate {rate!r} must be above 0 and at most {MAX_RATE}.")
    n = bits * round(length / bits)
    try:
        return NrLdpc(min(round(n * rate), int(n * MAX_RATE)), n, bits if interleave else None)
    except InputError as error:
        raise InputError(f"A length of {length} bits at the code rate {rate:g} gives no code. {error}") from None


def random_messages(code: NrLdpc, count: int, rng: np.random.Generator) -> Array:
    return np.unpackbits(rng.integers(0, 256, (count, -(-code.k // 8)), np.uint8), axis=1, count=code.k)


def frame_seconds(waveform: Waveform) -> float:
    """A frame's time on the air, with its preamble, pilots and prefixes."""
    return frame_layout(waveform).length / waveform.sample_rate_hz


@dataclass(frozen=True)
class Blocks:
    """Decoded codewords, in order of time."""

    wrong: Array
    """Each one's wrong message bits."""
    sureness: Array
    """The mean size of its LLRs, which shows a change in the link long before errors do."""
    bursts: Array

    @classmethod
    def decoded(cls, code: NrLdpc, messages: Array, llrs: Array, bursts: Array, decoder: str = "fast") -> "Blocks":
        """Decode `llrs` `(codewords, n)`, and only then look at what was sent."""
        wrong = (code.decode(llrs, decoder=decoder) ^ messages).sum(axis=1, dtype=np.int64)
        return cls(wrong, np.abs(llrs).mean(axis=1), bursts)

    @classmethod
    def joined(cls, parts: Sequence["Blocks"]) -> "Blocks":
        columns = ([np.empty(0, np.int64), *(getattr(part, field.name) for part in parts)] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.wrong)

    @property
    def failed(self) -> int:
        return int(np.count_nonzero(self.wrong))

    def block_interval(self, *, steady: bool = False) -> tuple[float, float]:
        """Clopper and Pearson's for BLER. Unless the link is `steady`, codewords may fail together."""
        return ber_interval(np.array([self.failed]), len(self), 0.0 if steady else self._variance_over_time(1))

    def bit_interval(self, k: int, *, steady: bool = False) -> tuple[float, float]:
        """Wrong bits come a codeword at a time, so a binomial interval would be many times too narrow.

        This is the gamma interval for a weighted count (Fay and Feuer, 1997), whose top allows for one more failure.
        """
        total = int(self.wrong.sum())
        variance = int(self.wrong @ self.wrong) - total**2 / len(self)
        if not steady:
            variance = max(variance, self._variance_over_time(k))
        another = max(int(self.wrong.max()), _USUAL_FAILURE * k, variance / max(total, 1))

        def quantile(mean: float, spread: float, tail: float) -> float:
            return float(gammaincinv(mean**2 / spread, tail)) * spread / mean / (len(self) * k)

        low = quantile(total, variance, _TAIL) if variance > 0 else 0.0
        return low, min(1.0, quantile(total + another, variance + another**2, 1 - _TAIL))

    def _variance_over_time(self, most: int) -> float:
        """Of the count of wrong bits, up to `most` in each codeword, as the link's changes make it."""
        return variance_of_total(np.minimum(self.wrong, most), self.bursts, [self.sureness])


class LateDecoder:
    """Applies a code that was chosen after recording, to one receiver's LLRs as they come.

    The payload is random, so it is a codeword under the scrambler `payload XOR codeword`, which both ends could have
    known. The codewords are random too: a decoder that is in doubt says 0, which would flatter an all-zero one.
    """

    def __init__(self, code: NrLdpc, seed: Sequence[int]) -> None:
        self._code = code
        self._rng = np.random.default_rng(seed)
        self._left: Array = np.empty(0, np.float32)
        self._parts: list[Blocks] = []

    @property
    def blocks(self) -> Blocks:
        return Blocks.joined(self._parts)

    def add(self, llrs: Array, bits: Array, bursts: Array) -> None:
        """The next frames' LLRs, true bits and bursts. A codeword runs on from one frame into the next."""
        code = self._code
        waiting = len(self._left)
        # As they would be had every bit been a 0.
        zeroed = np.concatenate([self._left, (llrs * (1 - 2 * bits.astype(np.int8))).ravel()])
        count = len(zeroed) // code.n
        self._left = zeroed[count * code.n :]
        if not count:
            return
        messages = random_messages(code, count, self._rng)
        descrambled = zeroed[: count * code.n].reshape(count, code.n) * (1 - 2 * code.encode(messages).astype(np.int8))
        last_frames = (code.n * np.arange(1, count + 1) - 1 - waiting) // llrs[0].size
        self._parts.append(Blocks.decoded(code, messages, descrambled, bursts[last_frames]))
