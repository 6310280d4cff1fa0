"""Reading the user's own samples from any file that `import` reads."""

import logging
import re
from pathlib import Path

import numpy as np

from hwloop.arrays import Array
from hwloop.errors import InputError
from hwloop.exchange.sources import open_source
from hwloop.inputs import takes_paths
from hwloop.phy.pairs.sent import Sent, require_few_enough

log = logging.getLogger("hwloop")

_LARGEST_SYMBOL = 15
"""That of 16-PAM and 256-QAM. No waveform uses so little of a converter's range."""


@takes_paths()
def read_samples(
    path: str | Path,
    *,
    dtype: str | None = None,
    channel: str | None = None,
    rate_hz: float | None = None,
) -> Sent:
    """A file's `samples` and their `rate_hz`, to give as `send` or `sent`. The rate is None if nothing states it.

    `dtype` and `channel` are as for `import_recording`. Two columns without names are I and Q.
    A capture of pairs, or its export, gives what was sent. Integers up to 15 are bits or symbols, and are kept. Larger
    ones are a converter's codes, and are scaled so that their type's range is full scale.
    """
    path = Path(path)
    with open_source(path, dtype, channel, complex_link=True) as source:
        if source.earlier and source.earlier[0].has_pairs:
            point = source.earlier[0]
            return Sent.of(point.sent, rate_hz or point.attributes["sent_rate_hz"], path.name)
        recordings = [source.sent] if source.sent and channel is None else source.recordings
        if len(recordings) != 1:
            raise InputError(f"{path} holds {len(recordings)} recordings, and one is wanted. Export one point.")
        (recording,) = recordings
        if source.origin and channel is None and not source.sent:
            log.warning(f"{path} holds no samples of your own, so those that it holds as received are used.")
        if recording.rate_doubt and rate_hz is None:
            raise InputError(f"The sample rate of {path} is ambiguous: {recording.rate_doubt}. Give the rate in Hz.")
        require_few_enough(recording.length, path.name)
        samples = np.concatenate([np.empty(0, np.complex64), *recording.chunks()])
    if recording is not source.sent:
        samples = _as_meant(samples, source.dtype, path)
    return Sent.of(samples, recording.rate_hz if rate_hz is None else rate_hz, path.name)


def _as_meant(samples: Array, dtype: str, path: Path) -> Array:
    """The readers take all integers for a converter's codes. This gives bits and symbols their own values back."""
    if not (stored := re.fullmatch(r"([rc])([iu])(8|16|32)(?:_[lb]e)?", dtype)) or not samples.size:
        return samples
    form, sign, bits = stored.groups()
    half = 2 ** (int(bits) - 1)
    zero = half if sign == "u" else 0
    rails = samples.view(np.float32) if form == "c" else samples.real
    numbers: Array = rails.astype(float) * half + zero
    if (numbers != numbers.round()).any():  # The file gave its own scale.
        return samples
    if np.abs(numbers).max() > _LARGEST_SYMBOL:
        log.warning(
            f"The integers of {path} are taken as {bits}-bit converter codes, where {zero:,} is 0 and "
            f"{zero + half:,} is full scale. For another scale, save them as floats."
        )
        return samples
    if zero and bits == "32":  # Beside such a zero, single precision has lost them.
        raise InputError(f"{path} holds small numbers as uint32, which cannot be sent. Save them as floats or uint8.")
    return numbers.view(complex) if form == "c" else numbers
