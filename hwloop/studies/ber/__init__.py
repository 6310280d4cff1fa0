"""LDPC-coded error rates.

`schemes` maps labels to points and outputs to LLRs, and `counting` turns errors into rates with intervals. `shaping`
and `precompensation` make the classical baselines. `ideal` measures a point with ideal sync, and `framed` with real
frames through a bench. `curves` plans a run.
"""

from hwloop.studies.ber.counting import CodedPoint
from hwloop.studies.ber.curves import BerCurves, ber_curves

__all__ = ["BerCurves", "CodedPoint", "ber_curves"]
