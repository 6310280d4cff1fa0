"""From a stream of samples to frames of matched-filter outputs, using only what a receiver can know.

`frontend` brings the stream to complex baseband, in blocks. `repetition` proposes preambles in a block, and
`acquire` confirms them. `track` reads the headers (`identify`) and refines timing, carrier and DC on the known rows
(`compare`, `dc`), with `gains` for the channel and `phase` for phase noise. `receiver` strings them together.
"""

from hwloop.phy.sync.receiver import Evidence, Frames, Receiver, SyncOptions

__all__ = ["Evidence", "Frames", "Receiver", "SyncOptions"]
