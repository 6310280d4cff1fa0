"""How fast pairs are aligned, and how near to the noise. The link is simulated: 2 spacings off, and 40 ppm."""

import time
from collections.abc import Callable

import numpy as np
from scipy import signal

from hwloop.arrays import Array, decibels, phasor
from hwloop.phy.pairs.figures import fit_gain
from hwloop.phy.pairs.marked import Marked
from hwloop.phy.pairs.placement import Phase, Repeat
from hwloop.phy.pairs.unmarked import Unmarked
from hwloop.phy.resample import resample

_SAMPLES = 2**21
_NOISE = 1e-3


def _white(rng: np.random.Generator, count: int) -> Array:
    return (rng.standard_normal(2 * count).view(complex) / 2**0.5).astype(np.complex64)


def _link(played: Array, rng: np.random.Generator) -> Array:
    count = len(played) + 1000
    arriving = resample(played, -400.3, 1 + 40e-6, count, 0.95) * phasor(2 / 128 * np.arange(count))
    return arriving + np.float32(_NOISE**0.5) * _white(rng, count)


def _show(name: str, sent: Array, align: Callable[[], list[Repeat]]) -> None:
    align()
    started = time.process_time()
    repeats = align()
    speed = len(repeats) * len(sent) / (time.process_time() - started) / 1e6
    error = np.mean([fit_gain(sent, repeat.received)[1] for repeat in repeats]) / len(sent)
    excess = decibels(error / _NOISE)
    print(f"{name:9} {len(repeats):4} x {len(sent):9,}: {speed:5.1f} M samples per CPU s, {excess:+.2f} dB over noise")


def _measure(length: int, rng: np.random.Generator) -> None:
    sent = signal.resample(_white(rng, length // 2), length).astype(np.complex64)
    marked = Marked(sent, is_real=False)
    count = _SAMPLES // length
    burst = _link(marked.burst(count), rng)
    loop = _link(np.tile(sent, count), rng)
    _show("markers", sent, lambda: marked.find(burst, count, 1.0, Phase(is_real=False)))
    _show("none", sent, lambda: list(Unmarked(sent, loop, 1.0, is_real=False).repeats()))


if __name__ == "__main__":
    for samples in 2**12, 2**14, 2**16, 2**20:
        _measure(samples, np.random.default_rng(0))
