"""Which frames a user's own module has been trained on, so that no later score counts them as held out."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import nn

from hwloop.modelfile import FramesSeen

_MARK = "_hwloop_frames_seen"
"""An attribute of each layer. It follows the layer into a copy, a pickle or a larger network."""
_BY_WEIGHTS: dict[bytes, FramesSeen] = {}
"""For weights that move to another module without their layer, as `load_state_dict` moves them."""


def joined(*parts: FramesSeen) -> FramesSeen:
    return FramesSeen(np.unique(np.concatenate([part.runs for part in parts]), axis=0))


@contextmanager
def remembering(module: nn.Module | None, frames: FramesSeen) -> Iterator[FramesSeen]:
    """Around training on `frames`. Gives those and all that `module` saw before, and notes them however it ends."""
    layers = [] if module is None else [layer for layer in module.modules() if _own_weights(layer)]
    marked = [FramesSeen(np.array(getattr(layer, _MARK, []), np.int64)) for layer in layers]
    digests = [_digest(layer) for layer in layers]
    known = [_BY_WEIGHTS.get(digest, FramesSeen()) for digest in digests]
    seen = joined(frames, *marked, *known)
    try:
        yield seen
    finally:
        for layer, before in zip(layers, digests, strict=True):
            # A layer that has not changed has learned nothing, and fresh ones may start with the very same weights.
            if (after := _digest(layer)) != before:
                setattr(layer, _MARK, seen.runs.tolist())
                _BY_WEIGHTS[after] = seen


def _own_weights(layer: nn.Module) -> list[nn.Parameter]:
    return [
        weights for weights in layer.parameters(recurse=False) if not isinstance(weights, nn.UninitializedParameter)
    ]


def _digest(layer: nn.Module) -> bytes:
    digest = hashlib.sha256()
    for weights in _own_weights(layer):
        digest.update(weights.detach().cpu().resolve_conj().numpy().tobytes())
    return digest.digest()
