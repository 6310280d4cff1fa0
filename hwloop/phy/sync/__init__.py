"""From a stream of samples to frames of matched-filter outputs, using only what a receiver can know.

`frontend` brings the stream to complex baseband, in blocks. `repetition` proposes preambles in a block, and
`acquire` confirms them. `track` reads the headers (`identify`) and refines timing, carrier and DC on the known rows
(`compare`, `dc`), with `gains` for the channel and `phase` for phase noise.

`steadiness` picks out the frames that are not steady, and `recover` adds those whose head the link spoiled. `follow`
takes both: `groups` measures each known group alone, `continuity` tells gaps from fades, and `moving` follows the
channel, with `smoother` and `decisions`. `noise` serves every frame, and `receiver` strings them all together.
"""

from hwloop.phy.sync.frames import Frames
from hwloop.phy.sync.receiver import Evidence, Receiver, SyncOptions

__all__ = ["Evidence", "Frames", "Receiver", "SyncOptions"]
