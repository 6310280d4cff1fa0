"""Learned constellations and demappers, trained through a link model, a twin or the bench itself.

`model` and `demapper` are the networks, and `starts` the first constellations. `descent` is the training loop, with its
`gradients`. `trips` sends frames through the bench, `twinning` trains through a twin of it, and `training` is the
command.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
