"""Fitting a simulated link to recordings. It needs no torch; the link that it makes runs on torch too.

`search` chooses the size of a `model`, and `refine` fits its weights, on aligned `samples`. `noise` and `figures`
describe the result. `arrays` does that for two arrays. For a bench, `pieces` cuts frames out of recordings, `align` and
`carrier` lay them over what was sent, `bench` fits them and makes a bench file, and `captures` is the command.
"""

from typing import TYPE_CHECKING

from hwloop.lazy import lazy_names

if TYPE_CHECKING:
    from hwloop.learn.twin.arrays import fit_twin as fit_twin
    from hwloop.learn.twin.bench import fit_bursts as fit_bursts
    from hwloop.learn.twin.captures import fit_captures as fit_captures

__getattr__, __dir__ = lazy_names(__name__, {"fit_bursts": "bench", "fit_captures": "captures", "fit_twin": "arrays"})
