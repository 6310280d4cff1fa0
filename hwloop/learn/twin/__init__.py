"""Fitting a simulated link to recordings. It needs no torch; the link that it makes runs on torch too.

`search` chooses the size of a `model` and of its `curve`, `refine` fits its weights, and `terms` corrects it, on
aligned `samples`. `noise`, `jitter`, `compression`, `images` and `figures` describe the result. `arrays` and `steady`
do that for two arrays. For a bench, `pieces` cuts frames out of recordings, `align` and `carrier` lay them over what
was sent, `bench` fits them and makes a bench file, and `captures` is the command.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
