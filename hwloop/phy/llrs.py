"""Soft bits: exact LLRs for any constellation, and the information that LLRs hold."""

import numpy as np

from hwloop.arrays import Array, cache_slices, one_blas_thread
from hwloop.phy.constellation import bits_per_symbol, is_square_qam, to_bits

MOST_LLR = 40.0


def exact_llrs(symbols: Array, variances: Array | float, points: Array) -> Array:
    """Float32 `(..., bits)`, above 0 for bit 1, for equally likely `points` in circular Gaussian noise.

    `variances` broadcasts against `symbols`. The LLRs level off at about `MOST_LLR`.
    """
    bits, flat = bits_per_symbol(points), np.ascontiguousarray(symbols, np.complex64).reshape(-1)
    weights = np.broadcast_to(1 / np.maximum(variances, 1e-20, dtype=np.float32), symbols.shape).reshape(-1)
    rails, llrs = flat.view(np.float32).reshape(-1, 2), np.empty((len(flat), bits), np.float32)
    with one_blas_thread():
        if is_square_qam(points):
            # I carries the even bits and Q the odd ones, each on the same levels.
            levels = points.real[to_bits(np.arange(len(points)), bits)[:, 1::2].sum(axis=1) == 0]
            for rail in range(2):
                _demap(rails[:, rail : rail + 1], weights, levels[:, None], llrs[:, rail::2])
        else:
            _demap(rails, weights, np.stack([points.real, points.imag], axis=1), llrs)
    return llrs.reshape(*symbols.shape, bits)


def _demap(received: Array, weights: Array, points: Array, llrs: Array) -> None:
    """`received` `(symbols, axes)` against `points` `(labels, axes)`, a tile at a time so as to stay in the cache."""
    bits = llrs.shape[1]
    ones = to_bits(np.arange(len(points)), bits).T
    members = np.concatenate([ones, 1 - ones]).astype(np.float32)
    # -|y - x|^2 is 2 x.y - |x|^2, up to a term that all points share.
    terms = np.column_stack([2 * points, -(points**2).sum(axis=1)]).astype(np.float32)
    for part in cache_slices(len(received), len(points)):
        metrics = terms @ np.vstack([received[part].T * weights[part], weights[part]])
        metrics -= metrics.max(axis=0)
        np.maximum(metrics, np.full(metrics.shape[1], -MOST_LLR, np.float32), out=metrics)
        sums = members @ np.exp(metrics, out=metrics)
        llrs[part] = np.log(sums[:bits] / sums[bits:]).T


def bit_information(llrs: Array, bits: Array) -> float:
    """What `llrs` tell of the true `bits`, in bits, summed over all of them. Per symbol, it is the BMI.

    It is `1 - log2(1 + exp(-llr))` for a 1, with the LLRs taken at their word: overconfident ones can make it negative.
    """
    wrong = llrs * (1 - 2 * bits.astype(np.float32))
    nats = np.maximum(wrong, 0) + np.log(1 + np.exp(-np.minimum(np.abs(wrong), MOST_LLR)))
    return float(llrs.size - nats.sum(dtype=np.float64) / np.log(2))
