"""Which of the classical receivers a score should stand beside."""

import numpy as np

from hwloop.arrays import decibels, one_blas_thread
from hwloop.capture.batches import FrameBatch
from hwloop.capture.splits import FrameSet
from hwloop.phy import detectors, varying_image, widely_linear
from hwloop.phy.constellation import is_square_qam
from hwloop.phy.layout import frame_layout
from hwloop.scoring.receivers import WIDELY_LINEAR

_IMAGE_SHOWS_DB = 0.15
"""By how much fitting an I/Q image must lower the pilots' error. Without an image, chance gives about 0.02 dB."""
_FRAMES_TRIED, _POINTS_TRIED = 16, 64


def baselines(frames: FrameSet) -> list[str]:
    """`linear`, then `tree` if it suits all the waveforms and helps any, then `widely-linear` if an image shows."""
    layouts = [frame_layout(waveform) for waveform in {source.waveform for source in frames.sources}]
    useful = any(detectors.best_receiver(layout) == "tree" for layout in layouts)
    possible = all(is_square_qam(layout.constellation) for layout in layouts)
    wanted = {"linear": True, "tree": useful and possible, WIDELY_LINEAR: shows_image(frames)}
    return [name for name, is_wanted in wanted.items() if is_wanted]


def shows_image(frames: FrameSet) -> bool:
    """Whether I/Q imbalance shows in the pilots of any point's first frames. A long sweep is sampled."""
    sources = [source for source in frames.sources if len(source.rows) and not source.waveform.is_real]
    places = np.unique(np.linspace(0, len(sources) - 1, min(len(sources), _POINTS_TRIED)).astype(int))
    sample = FrameSet(tuple(sources[place].only(slice(_FRAMES_TRIED)) for place in places))
    with one_blas_thread():
        return any(_image_db(batch) > _IMAGE_SHOWS_DB for batch, _ in sample.batches() if batch.rx_pilots is not None)


def _image_db(batch: FrameBatch) -> float:
    modem, pilots = batch.layout.modem, batch.fresh_pilots
    if batch.variation.channel_change is not None:
        return -float(decibels(varying_image.fit_images(batch.layout, *pilots, batch.measured)[2]).mean())
    without, fitted = (widely_linear.Imbalance.fitted(modem, *pilots, image=image) for image in (False, True))
    return float(decibels(without.noise / fitted.noise).mean())
