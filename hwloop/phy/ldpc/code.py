"""Encoding and decoding whole arrays of codewords."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.phy.ldpc import kernels
from hwloop.phy.ldpc.exact import sum_product
from hwloop.phy.ldpc.graph import lift

DECODERS = {"fast": 12, "exact": 20}
"""Each with its rounds. Layered rounds go nearly twice as far as flooding ones, so 12 do the work of the usual 20."""
MAX_RATE = 0.95
_MAX_BITS = 2**17
_VECTOR = 640
"""The decoder takes enough codewords side by side to make its vectors this long."""
_CHUNK_BITS = 2**18


class NrLdpc:
    """One block of the 5G NR LDPC code (3GPP TS 38.212): `k` message bits in `n` sent ones, with no CRC.

    With `bits_per_symbol`, codewords go through the standard's bit interleaver.

    >>> code = NrLdpc(750, 1500, bits_per_symbol=6)
    >>> bits = np.random.default_rng(0).integers(0, 2, (10, 750))
    >>> bool((code.decode(4.0 * code.encode(bits) - 2) == bits).all())
    True
    """

    def __init__(self, k: int, n: int, bits_per_symbol: int | None = None) -> None:
        if not all(isinstance(number, Integral) for number in (k, n, bits_per_symbol or 1)):
            raise InputError(f"k = {k!r}, n = {n!r}, bits_per_symbol = {bits_per_symbol!r}: must be whole numbers.")
        if not 12 <= k <= 8448:
            raise InputError(f"An NR LDPC code holds from 12 to 8448 message bits, and not k = {k}.")
        if not k / MAX_RATE <= n <= _MAX_BITS:
            least = int(np.ceil(k / MAX_RATE))
            raise InputError(f"n = {n}: must be from {least} to {_MAX_BITS} for k = {k}; the top rate is {MAX_RATE}.")
        if bits_per_symbol is not None and (bits_per_symbol < 1 or n % bits_per_symbol):
            raise InputError(f"n = {n} is not a whole number of symbols with bits_per_symbol = {bits_per_symbol}.")
        self.k, self.n, self.bits_per_symbol = int(k), int(n), bits_per_symbol
        self.graph = graph = lift(self.k, self.n)
        self._sent = graph.sent.reshape(bits_per_symbol or 1, -1).T.ravel()
        self._edges = graph.row_starts, graph.columns, graph.shifts, graph.message_columns, graph.lifting
        self._repeats = len(np.unique(graph.sent)) < n

    def encode(self, bits: ArrayLike) -> Array:
        """Bits `(..., k)` to uint8 `(..., n)`."""
        given = _last_axis(bits, "bits", self.k)
        if not ((given == 0) | (given == 1)).all():
            raise InputError("The bits to encode must all be 0 or 1.")
        messages = np.ascontiguousarray(given.reshape(-1, self.k), np.uint8)
        words = np.zeros((len(messages), (self.graph.columns.max() + 1) * self.graph.lifting), np.uint8)
        kernels.encode(messages, *self._edges, words)
        return words.take(self._sent, axis=1).reshape(*given.shape[:-1], self.n)

    def decode(self, llr: ArrayLike, rounds: int | None = None, decoder: str = "fast") -> Array:
        """LLRs `(..., n)`, in nats and above 0 for bit 1, to uint8 `(..., k)`. It stops once every check holds."""
        given = _last_axis(llr, "LLRs", self.n)
        if decoder not in DECODERS:
            raise InputError(f"The decoder {decoder!r} is not one of {', '.join(DECODERS)}.")
        rounds = DECODERS[decoder] if rounds is None else rounds
        if rounds < 1:
            raise InputError(f"rounds = {rounds}: must be at least 1.")
        llrs, lifting = given.reshape(-1, self.n), self.graph.lifting
        bits = np.empty((len(llrs), self.k), np.uint8)
        lanes = 1 << (-(-_VECTOR // lifting) - 1).bit_length()
        step = lanes * max(1, _CHUNK_BITS // (lanes * self.n))
        for first in range(0, len(llrs), step):
            steps, places = self._quantise(llrs[first : first + step])
            decoded = bits[first : first + step]
            if decoder == "fast":
                kernels.decode(steps, places, *self._edges, min(lanes, len(steps)), rounds, decoded)
            else:
                decoded[:] = sum_product(self.graph, steps / kernels.STEPS_PER_NAT, places, self.k, rounds)
        return bits.reshape(*given.shape[:-1], self.k)

    def _quantise(self, llrs: Array) -> tuple[Array, Array]:
        """As the kernel takes them, with their places in the whole codeword. A repeated bit's LLRs are added."""
        most, places = kernels.MOST_STEPS / kernels.STEPS_PER_NAT, self._sent
        if np.isnan(llrs.min()):
            raise InputError("The LLRs to decode hold NaN. Check the noise variance that they were made with.")
        values = np.clip(llrs, -most, most).astype(np.float32, order="C", copy=False)
        if self._repeats:
            order = np.argsort(places, kind="stable")
            places, starts = np.unique(places[order], return_index=True)
            values = np.add.reduceat(values.take(order, axis=1), starts, axis=1).clip(-most, most)
        values *= -kernels.STEPS_PER_NAT
        return np.rint(values, out=values).astype(np.int16), places


def _last_axis(values: ArrayLike, name: str, length: int) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The {name} must be of shape (codewords, {length}), and their rows differ.") from None
    if array.shape[-1:] != (length,) or array.dtype.kind not in "biuf":
        raise InputError(
            f"The {name} must be real, of shape (codewords, {length}), and are {array.dtype} {array.shape}."
        )
    return array
