"""Learned constellations and demappers, trained through a link model, a twin or the bench itself.

`model` and `demapper` are the networks, and `starts` the first constellations. `descent` is the training loop, with its
`optimisers` and its `gradients`. `trips` sends frames through the bench, `twinning` trains through a twin of it, and
`training` is the command.
"""

from typing import TYPE_CHECKING

from hwloop.lazy import lazy_names

if TYPE_CHECKING:
    from hwloop.learn.mapper.model import load_mapper as load_mapper
    from hwloop.learn.mapper.training import train_mapper as train_mapper

__getattr__, __dir__ = lazy_names(__name__, {"load_mapper": "model", "train_mapper": "training"})
