"""Scoring receivers against what was sent.

`receivers` is the interface that they all share, `functions` makes one of a user's function, and `decoding` takes any
receiver's LLRs through a code.
"""
