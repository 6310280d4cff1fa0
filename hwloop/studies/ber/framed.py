"""Points of a BER curve with real frames through a bench, kept as a capture."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np

from hwloop.arrays import Array, decibels, one_blas_thread, power
from hwloop.bench.config import Bench
from hwloop.bench.loading import load_bench
from hwloop.bench.session import is_simulated
from hwloop.bench.signals import interruptible
from hwloop.capture.batches import FrameBatch, Recording
from hwloop.capture.lifecycle import claim, require_free, write_capture
from hwloop.capture.schema import point_name
from hwloop.channel.symbols import SymbolLink
from hwloop.errors import InputError
from hwloop.files import require_space
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Frames
from hwloop.results import Progress
from hwloop.run.recorder import PointRecorder
from hwloop.run.rows import burst_samples
from hwloop.run.runner import Runner, running
from hwloop.scoring.decoding import frame_seconds
from hwloop.scoring.receivers import noting_models
from hwloop.studies.ber.counting import CodedPoint, Coding, Tally
from hwloop.studies.ber.precompensation import SOUNDING_VALUES, image_weight, precompensated
from hwloop.studies.ber.schemes import Scheme, modulation

log = logging.getLogger("hwloop")

_BYTES_PER_SAMPLE = 13
_SOUNDING_POINT = 2**31
"""A sweep point that no capture has, so these payloads are never scored."""


def measure_framed(
    steps: Sequence[tuple[Scheme, Bench]], coding: Coding, path: Path, force: bool, progress: Progress | None
) -> list[CodedPoint]:
    """Each scheme on its bench, as one point of the capture at `path`, whose labels are the codewords'."""
    first, points = steps[0][1], []
    assert first.run.seed is not None
    with interruptible(), claim(path) as paths:
        require_free(paths, force)
        require_space(path, len(steps) * burst_samples(first) * _BYTES_PER_SAMPLE)
        # The bench closes first: its outputs must not wait for a slow disk.
        with ExitStack() as files, running(first) as runner:
            _require_room(runner, coding)
            writing = write_capture(paths, bench=first.to_toml(), simulated=is_simulated(first), source="ber")
            writer = files.enter_context(writing)
            runner.warm_up(comparing=len(steps) > 1)
            for index, (scheme, bench) in enumerate(steps):
                if index:
                    runner.move_to(bench)
                if scheme.precompensates and not bench.waveform.is_real:
                    runner.rig.apply(load_bench(bench, modulation(_precompensated_table(runner, first.run.seed))))
                stream = Stream(first.run.seed, index)
                recorder = PointRecorder(runner, writer, point_name(index), stream, given_payload=True)
                points.append(_measure(runner, recorder, stream, scheme, coding))
                if progress:
                    progress(index + 1, len(steps))
            writer.complete = not any(point.problem for point in points)
            writer.worth_keeping = any(point.bits for point in points)
    return points


def _require_room(runner: Runner, coding: Coding) -> None:
    waveform = runner.bench.waveform
    frames = min(runner.frames_per_burst, runner.bench.frames)
    if (cells := frames * waveform.symbols * waveform.carriers) < coding.symbols:
        raise InputError(
            f"A codeword takes {coding.symbols} symbols, and a burst holds {cells}. "
            "Raise --frames, run.frames_per_burst or waveform.symbols_per_frame, or lower --length."
        )


def _precompensated_table(runner: Runner, seed: int) -> Array:
    """From one burst of known frames, which is not kept. If none of them arrives, the points stay as they are."""
    waveform = runner.bench.waveform
    stream = Stream(seed, _SOUNDING_POINT)
    count = min(-(-SOUNDING_VALUES // waveform.symbols), runner.frames_per_burst)
    burst = runner.send(stream, np.arange(count))[-1]
    frames = burst.frames[burst.frames.ok]
    if not len(frames.number):
        log.warning("No frame arrived to measure the transmitter's image on, so this point is not pre-compensated.")
        return waveform.constellation
    sent = waveform.constellation.take(frame_layout(waveform).labels(stream, frames.number))
    (table,) = precompensated(image_weight(waveform, frames.symbols, sent), waveform.constellation[:, None])
    return table.ravel()


def _measure(runner: Runner, recorder: PointRecorder, stream: Stream, scheme: Scheme, coding: Coding) -> CodedPoint:
    bench, tally, position = runner.bench, Tally(coding, steady=False), recorder.position
    waveform, rng = bench.waveform, _payload_rng(stream, scheme)
    cells, most = waveform.symbols * waveform.carriers, runner.frames_per_burst
    signal = noise = 0.0
    while not runner.is_dead:
        first = position.frames_sent
        count = min(tally.wanted, min(most, bench.frames - first) * cells // coding.symbols)
        if not count:
            break
        sent = -(-count * coding.symbols // cells)
        messages, words, labels = tally.draw(count, sent * cells, rng)
        burst = recorder.send(sent, labels.reshape(sent, waveform.symbols, -1))
        if not len((frames := burst.frames[burst.frames.ok]).number):
            continue
        # A codeword with any part in a lost frame is left out; the lost frames are reported.
        by_frame = np.full((sent, cells * coding.bits_per_symbol), np.nan, np.float32)
        found = _llrs(scheme, runner, stream, frames, burst.reception.samples)
        by_frame[frames.number - first] = found.reshape(len(frames.number), -1)
        llrs = by_frame.reshape(-1)[: words.size].reshape(words.shape)
        whole = ~np.isnan(llrs).any(axis=1)
        tally.add(messages[whole], words[whole], llrs[whole])
        signal += float(power(frames.channel).mean(axis=1).sum())
        noise += float(frames.noise_variance.sum())
    problem = recorder.finish()
    sdnr_db = float(decibels(signal / noise)) if noise else math.nan
    # Hardware cannot tell its noise from its distortion, so there Es/N0 is the SDNR.
    link = runner.rig.link
    esn0_db = sdnr_db if link is None else SymbolLink(link).esn0_db
    point = tally.point(scheme.name, esn0_db - waveform.esn0_db(0), esn0_db, sdnr_db)
    lost = position.frames_sent - position.intact
    rate_bps = tally.delivered / (position.frames_sent * frame_seconds(waveform))
    return replace(point, rate_bps=rate_bps, frames_sent=position.frames_sent, frames_lost=lost, problem=problem)


def _payload_rng(stream: Stream, scheme: Scheme) -> np.random.Generator:
    """A trained receiver's own weights go into the seed, so it cannot have been trained on these messages."""
    weights = {} if scheme.trained is None else scheme.trained.tensors
    return np.random.default_rng(
        [stream.seed, stream.point, *(crc32(weights[name].tobytes()) for name in sorted(weights))]
    )


def _llrs(scheme: Scheme, runner: Runner, stream: Stream, frames: Frames, samples: Array) -> Array:
    layout = frame_layout(runner.bench.waveform)
    recording = Recording(samples, runner.rig.rx_rate_hz) if scheme.needs_samples else None
    with one_blas_thread(), noting_models() as models:
        llrs = scheme.receiver(FrameBatch.of(layout, stream, frames, recording)).llrs
    for name, model in models.items():
        if model is not scheme.trained and model.seen.holds(stream, frames.number).any():
            raise InputError(
                f"The receiver {scheme.name} calls the model {name}, which was trained on frames of this seed. "
                "Give another --seed."
            )
    return llrs
