"""Reading the user's own samples from any file that `import` reads."""

from pathlib import Path

import numpy as np

from hwloop.errors import InputError
from hwloop.exchange.sources import open_source
from hwloop.inputs import takes_paths
from hwloop.phy.pairs.sent import Sent, require_few_enough


@takes_paths()
def read_samples(
    path: str | Path,
    *,
    dtype: str | None = None,
    channel: str | None = None,
    rate_hz: float | None = None,
    complex_link: bool = True,
) -> Sent:
    """A file's `samples` and their `rate_hz`, to give as `send` or `sent`. The rate is None if nothing states it.

    `dtype` and `channel` are as for `import_recording`. On a `complex_link`, two columns without names are I and Q.
    """
    path = Path(path)
    with open_source(path, dtype, channel, complex_link) as source:
        if source.earlier and source.earlier[0].has_pairs:
            point = source.earlier[0]
            return Sent.of(point.sent, rate_hz or point.attributes["sent_rate_hz"], path.name)
        if len(source.recordings) != 1:
            raise InputError(f"{path} holds {len(source.recordings)} recordings, and one is wanted. Export one point.")
        (recording,) = source.recordings
        if recording.rate_doubt and rate_hz is None:
            raise InputError(f"The sample rate of {path} is ambiguous: {recording.rate_doubt}. Give the rate in Hz.")
        require_few_enough(recording.length, path.name)
        samples = np.concatenate([np.empty(0, np.complex64), *recording.chunks()])
    return Sent.of(samples, recording.rate_hz if rate_hz is None else rate_hz, path.name)
