"""Building, receiving, importing and capturing frames."""

from dataclasses import replace
from functools import partial

import numpy as np

import hwloop
from benchmarks.speed.session import rate
from benchmarks.timing import heading, race, row, timed
from hwloop.phy import detectors
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.sync import Receiver
from hwloop.phy.transmit import build_frames

BURST_SAMPLES = 2**19
UNIT = "samples/s"
WAVEFORMS = {
    "OFDM, 64 subcarriers, QPSK (`sim-awgn`)": ("sim-awgn", {}),
    "16 subcarriers": ("sim-awgn", {"waveform.subcarriers": 16}),
    "100 subcarriers": ("sim-awgn", {"waveform.subcarriers": 100}),
    "256 subcarriers": ("sim-awgn", {"waveform.subcarriers": 256}),
    "1,024 subcarriers": ("sim-awgn", {"waveform.subcarriers": 1024}),
    "4 symbols per frame": ("sim-awgn", {"waveform.symbols_per_frame": 4}),
    "2,000 symbols per frame": ("sim-awgn", {"waveform.symbols_per_frame": 2000}),
    "BPSK": ("sim-awgn", {"waveform.modulation": "bpsk"}),
    "16-QAM": ("sim-awgn", {"waveform.modulation": "16qam", "channel.ebn0_db": 14}),
    "64-QAM": ("sim-awgn", {"waveform.modulation": "64qam", "channel.ebn0_db": 18}),
    "256-QAM": ("sim-awgn", {"waveform.modulation": "256qam", "channel.ebn0_db": 24}),
    "Single carrier": ("sim-awgn", {"waveform.kind": "single-carrier"}),
    "SEFDM, alpha 0.8, tree search": ("sim-awgn", {"waveform.alpha": 0.8, "channel.ebn0_db": 12}),
    "Real IF (`sim-vlc`)": ("sim-vlc", {}),
    "Multipath and offsets (`sim-radio`)": ("sim-radio", {}),
}


class Link:
    """A bench and a recording of about `samples`. Each work gives a `Run` whose result is its samples."""

    def __init__(self, folder, samples, name="sim-awgn", overrides=None):
        bench = hwloop.load_bench(name, (overrides or {}) | {"run.seed": 1})
        self.layout, self.stream = frame_layout(bench.waveform), Stream(1)
        self.bench = hwloop.load_bench(bench, {"run.frames": max(1, samples // self.layout.length)})
        self.path, self.raw, self.imported = (folder / f"{name}{end}" for end in (".h5", ".cf32", "-imported.h5"))
        self.capture()
        with hwloop.open_capture(self.path) as capture:
            self.samples = capture.points[0].rx_samples[:]
        self.samples.tofile(self.raw)

    def build(self):
        def work():
            frames, step = self.bench.frames, max(1, BURST_SAMPLES // self.layout.length)
            for first in range(0, frames, step):
                build_frames(self.layout, self.stream, np.arange(first, min(first + step, frames)))
            return frames * self.layout.length

        return timed(work)

    def receive(self):
        def work():
            receiver = Receiver(self.layout, self.stream)
            for frames in receiver.receive([self.samples]):
                detectors.decide(self.layout, frames.symbols, frames.channel, frames.noise_variance)
            assert receiver.evidence.intact == self.bench.frames
            return len(self.samples)

        return timed(work)

    def import_(self):
        self.imported.unlink(missing_ok=True)
        return self._counted(timed(hwloop.import_recording, self.raw, self.imported, self.bench))

    def capture(self):
        self.path.unlink(missing_ok=True)
        return self._counted(timed(hwloop.run_capture, self.bench, self.path))

    def inspect(self):
        return self._counted(timed(hwloop.inspect_capture, self.path))

    def _counted(self, run):
        (point,) = run.result.points
        assert point.frames_found == self.bench.frames
        return replace(run, result=point.samples)


def rates(*works, **options):
    return [run.result / run.cpu_s for run in race(*works, **options)]


def receive(session):
    peer, samples, packets = session.peer("gnuradio"), session.scaled(20_000_000), session.scaled(2000)
    # GNU Radio's blocks do not oversample, so each of their samples carries more.
    critical = Link(session.folder, samples // 2, overrides={"waveform.oversampling": 1})
    link = Link(session.folder, samples)
    received, imported, received_once, built, built_once, ofdm_rx, ofdm_tx = rates(
        *(link.receive, link.import_, critical.receive, link.build, critical.build),
        *(partial(peer.run, work, packets) for work in ("receive", "build")),
    )
    receiver, transmitter = f"{peer.name} `ofdm_rx`", f"{peer.name} `ofdm_tx`"
    session.faster("Receive: sync to bits, 64-subcarrier QPSK OFDM", received, receiver, ofdm_rx, UNIT, 18)
    session.faster("The same through `import`, with its HDF5 writing", imported, receiver, ofdm_rx, UNIT, 10)
    session.faster("Receive with no oversampling, as the peer", received_once, receiver, ofdm_rx, UNIT, 2)
    session.faster("Build frames", built, transmitter, ofdm_tx, UNIT, 4)
    session.faster("Build with no oversampling, as the peer", built_once, transmitter, ofdm_tx, UNIT, 2)


def capture(session):
    peer, names = session.peer("hermespy"), ("sim-awgn", "sim-vlc", "sim-radio")
    links = [Link(session.folder, session.scaled(20_000_000), name) for name in names]
    loops = (partial(peer.run, "capture", session.scaled(drops), full) for drops, full in ((60, True), (200, False)))
    plain, *others, loop, bare = rates(*(link.capture for link in links), *loops)
    session.faster("Simulated capture to HDF5, `sim-awgn`", plain, f"{peer.name}'s recording loop", loop, UNIT, 100)
    session.faster("The same", plain, "That loop with no noise, sync or channel estimate", bare, UNIT, 100)
    for name, own in zip(names[1:], others, strict=True):
        work, measured = f"The same, `{name}`", f"{plain / own:.2f} times as long"
        session.target(work, f"{rate(own)} {UNIT}", "`sim-awgn`", measured, "within 3 times", plain <= 3 * own)


def waveforms(session):
    samples = session.scaled(10_000_000)
    caption = f"Million samples per CPU second from Python, on {rate(samples)} samples: the best of three runs."
    heading(caption, "Waveform", "Build", "Receive", "Import", "Capture", "Inspect")
    for name in filter(session.wants, WAVEFORMS):
        link = Link(session.folder, samples, *WAVEFORMS[name])
        measured = rates(link.build, link.receive, link.import_, link.capture, link.inspect, rounds=3, warm_up=False)
        row(name, *(f"{each / 1e6:.1f}" for each in measured))
