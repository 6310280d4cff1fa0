"""Making the tree search's LLRs honest at the error rates where codes work.

Its list of paths then overflows, so a bit's best rival is often missing and its lead is too large. The linear
receiver's LLRs lose nothing to a search, and a blend of the two tells more than either. The constants were fitted for
BMI and for the error rate that the LLRs predict, on 70 random links in white noise: QPSK to 64-QAM, alpha from 0.6 to
0.96, 20 to 256 carriers, and raw BERs from 1 to 17%.
"""

import numpy as np

from hwloop.arrays import Array

_DOUBTFUL_LLR = 2.0
_WEIGHT_PER_DOUBT = 4.0
_LONG_SYMBOL = 64
"""With fewer carriers the search misses fewer rivals."""
_LEAST_WEIGHT = 0.15
"""A smaller one gains too little to pay for a second receiver."""
_MOST_WEIGHT = 0.7
_LINEAR_SCALE = 0.92


def linear_weights(llrs: Array) -> Array:
    """For each frame of the search's `llrs`, the part that the linear receiver's should have in the blend."""
    doubtful = np.array([np.count_nonzero(np.abs(frame) < _DOUBTFUL_LLR) / frame.size for frame in llrs], np.float32)
    carriers, bits = llrs.shape[2:]
    difficulty = bits / 2 * min(carriers / _LONG_SYMBOL, 1)
    weights = np.minimum(_WEIGHT_PER_DOUBT * difficulty**0.7 * doubtful**0.8, _MOST_WEIGHT)
    return np.where(weights < _LEAST_WEIGHT, 0, weights)


def blended(llrs: Array, linear: Array, weights: Array) -> Array:
    """The search's decisions stand: a bit that the blend would turn is only left in doubt."""
    weights = weights[:, None, None, None]
    blend = (1 - weights) * llrs + _LINEAR_SCALE * weights * linear
    return np.where(blend * llrs > 0, blend, 1e-3 * llrs)
