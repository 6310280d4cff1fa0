"""From a stream of samples to frames of matched-filter outputs, using only what a receiver can know.

`frontend` cuts the stream into `blocks` at the waveform's rate, and `tuning` says where in a wide recording the band
lies. `repetition` proposes preambles in a block's `baseband`, and `acquire` confirms them. `tails` and `overlap` serve
real signals near 0 Hz. `track` reads the headers (`identify`) and refines timing, carrier and DC on the known rows
(`compare`, `dc`, `placement`), with `gains` for the channel and `phase` for phase noise.

`steadiness` picks out the frames that are not steady, and `recover` adds those whose head the link spoiled. `dc_steps`
cleans their samples. `follow` takes both kinds: `groups` measures each known group alone, `continuity` and `ends` tell
gaps from fades, and `moving` follows the channel, with `smoother`, `decisions` and `jumps`. `noise` serves every frame.
`receiver` strings them all together.
"""

from hwloop.phy.sync.frames import Frames
from hwloop.phy.sync.receiver import Evidence, Receiver, SyncOptions

__all__ = ["Evidence", "Frames", "Receiver", "SyncOptions"]
