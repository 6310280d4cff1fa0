"""Frames whose heads were spoiled are found from one whose head was not, however far away it is."""

import numpy as np
import pytest
from scipy import signal

from hwloop.phy import detectors
from hwloop.phy.sync import Receiver
from tests.moving import LEAD, STREAM, MovingLink


@pytest.mark.parametrize("waveform", [{}, {"kind": "single-carrier"}])
@pytest.mark.parametrize(("count", "spared"), [(90, 89), (240, 40)], ids=["one block", "several blocks"])
def test_one_legible_head_places_every_frame(count, spared, waveform):
    link = MovingLink(count, 14, spared, **waveform)
    layout = link.layout
    frame, place = np.divmod(link.times - LEAD, layout.length)
    link.variance[(place < layout.row_times[layout.head_rows] - 60) & (frame != spared)] += 200
    samples = signal.resample_poly(link.samples(1e-3), 20_000, 20_001).astype(np.complex64)
    frames = Receiver(layout, STREAM).receive_all([samples])
    assert frames.number[frames.ok].tolist() == list(range(count))
    assert frames.start == pytest.approx((LEAD + np.arange(count) * layout.length) * 20_000 / 20_001, abs=1.5)
    decided = detectors.decide(layout, frames.symbols, *frames.measured)
    assert np.mean((decided != layout.labels(STREAM, frames.number))[:, 8:]) < 1e-3
