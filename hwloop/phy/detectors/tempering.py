"""Making the tree search's LLRs honest at the error rates where codes work.

Its list of paths then overflows, so a bit's best rival is often missing and its lead is too large. The linear
receiver's LLRs lose nothing to a search, and a blend of the two tells more than either. The constants were fitted for
BMI and for the error rate that the LLRs predict, on 70 random links in white noise: QPSK to 64-QAM, alpha from 0.6 to
0.96, 20 to 256 carriers, and raw BERs from 1 to 17%.
"""

import numpy as np

from hwloop.arrays import TINY, Array

_DOUBTFUL_LLR = 2.0
_WEIGHT_PER_DOUBT = 4.0
_LONG_SYMBOL = 64
"""With fewer carriers the search misses fewer rivals."""
_LEAST_WEIGHT = 0.15
"""A smaller one gains too little to pay for a second receiver."""
_MOST_WEIGHT = 0.7
_LINEAR_SCALE = 0.92


def linear_weights(llrs: Array, snr: Array) -> Array:
    """For each symbol `(frames, symbols)` of the search's `llrs`, the part of the linear receiver's in the blend.

    `snr` is `(frames, symbols)`, or `(frames, 1)` if it is steady. One symbol has too few bits to count their doubt
    on, so those of a frame are pooled whose SNR is alike: a jammed symbol says nothing of a clean one.
    """
    doubtful = np.array([(np.abs(frame) < _DOUBTFUL_LLR).reshape(len(frame), -1).sum(axis=1) for frame in llrs])
    octaves = np.rint(np.log2((snr + TINY) / (np.median(snr, axis=1, keepdims=True) + TINY)))
    keys = np.arange(len(llrs))[:, None] * 1024 + np.broadcast_to(octaves, doubtful.shape)
    pools = np.unique(keys, return_inverse=True)[1].reshape(doubtful.shape)
    shares = np.bincount(pools.ravel(), doubtful.ravel()) / np.bincount(pools.ravel()) / llrs[0, 0].size
    carriers, bits = llrs.shape[2:]
    difficulty = bits / 2 * min(carriers / _LONG_SYMBOL, 1)
    weights = np.minimum(_WEIGHT_PER_DOUBT * difficulty**0.7 * shares**0.8, _MOST_WEIGHT)
    return np.where(weights < _LEAST_WEIGHT, 0, weights).astype(np.float32)[pools]


def blended(llrs: Array, linear: Array, weights: Array) -> Array:
    """The search's decisions stand: a bit that the blend would turn is only left in doubt."""
    weights = weights[..., None, None]
    blend = (1 - weights) * llrs + _LINEAR_SCALE * weights * linear
    return np.where(blend * llrs > 0, blend, 1e-3 * llrs)
