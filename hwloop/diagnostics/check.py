"""Testing a bench step by step, and saying what to do about each failure."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

from hwloop import __version__
from hwloop.bench.config import Bench
from hwloop.bench.connections import Devices, guarded_devices
from hwloop.bench.loading import BenchLike, load_bench, with_seed
from hwloop.bench.safety import describe_limits
from hwloop.bench.session import Rig, is_simulated, require_radio
from hwloop.diagnostics.probe import LinkReading, Probe
from hwloop.diagnostics.response import Response, measure_response, require_led
from hwloop.errors import HwloopError, RunError
from hwloop.phy.layout import frame_layout
from hwloop.phy.transmit import require_sendable
from hwloop.results import Result

OK, WARNING, FAILED = "ok", "warning", "failed"

_QUIET_DBFS = -50.0
_MOST_CLIPPED = 1e-3
_MOST_PPM = 80.0
_USEFUL_BER = 1e-3


@dataclass(frozen=True)
class Step(Result):
    name: str
    status: str
    """`ok`, `warning` or `failed`."""
    detail: str
    """What was found and, unless that is fine, what to do."""


@dataclass(frozen=True)
class Check(Result):
    bench: str
    simulated: bool
    ok: bool
    steps: list[Step]
    link: LinkReading | None
    response: Response | None

    def require_success(self) -> None:
        if failed := [step for step in self.steps if step.status == FAILED]:
            raise RunError(f"The check failed at: {', '.join(step.name for step in failed)}.")


def check_bench(bench: BenchLike, *, response: bool = False, on_step: Callable[[Step], None] | None = None) -> Check:
    """Software, each device, the limits, then a short burst. Outputs come on only once all before them have passed."""
    bench = with_seed(load_bench(bench))
    require_radio(bench)
    require_sendable(frame_layout(bench.waveform))
    if response:
        require_led(bench)
    checker = _Checker(bench, on_step)
    with guarded_devices(bench) as devices:
        checker.run(devices, response)
    return Check(bench.origin, is_simulated(bench), checker.ok, checker.steps, checker.link, checker.response)


class _Checker:
    def __init__(self, bench: Bench, on_step: Callable[[Step], None] | None) -> None:
        self._bench, self._on_step = bench, on_step
        self.steps: list[Step] = []
        self.link: LinkReading | None = None
        self.response: Response | None = None

    @property
    def ok(self) -> bool:
        return all(step.status != FAILED for step in self.steps)

    def run(self, devices: Devices, response: bool) -> None:
        self._attempt("software", lambda: _software(devices))
        for role in devices.configs:
            # A device whose library is missing would only say the same again.
            if self.steps[0].status == OK or role in devices.lasting:
                self._attempt(role, partial(_identity, devices, role))
        self._add(Step("limits", OK, describe_limits(self._bench)))
        if not self.ok:
            return
        rig = Rig(devices)
        probe = Probe(rig, self._bench.run.seed or 0)
        if self._attempt("settings", lambda: self._apply(rig)) and self._attempt("burst", lambda: self._send(probe)):
            assert self.link is not None
            for step in _judge(self._bench, self.link, probe):
                self._add(step)
            # Tones may get through a link that is too slow for the frames, and show why.
            if response:
                self._attempt("response", lambda: self._measure(rig))

    def _attempt(self, name: str, action: Callable[[], str]) -> bool:
        try:
            step = Step(name, OK, action())
        except HwloopError as error:
            step = Step(name, FAILED, str(error))
        self._add(step)
        return step.status == OK

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        if self._on_step:
            self._on_step(step)

    def _apply(self, rig: Rig) -> str:
        rig.apply(self._bench)
        radio, bias = rig.read_back["radio"], rig.measure_bias()
        parts = [f"sending at {radio['tx_rate_hz'] / 1e6:.6g} MS/s", f"receiving at {rig.rx_rate_hz / 1e6:.6g} MS/s"]
        if not math.isnan(bias.current_a):
            voltage = "" if math.isnan(bias.voltage_v) else f" at {bias.voltage_v:.3g} V"
            parts.append(f"the LED draws {bias.current_a:.4g} A{voltage}")
        return ", ".join(parts)

    def _send(self, probe: Probe) -> str:
        self.link = probe.read()
        faults = ", ".join(dict.fromkeys(self.link.faults))
        if probe.burst.reception.faults:
            can_lead = "late" in faults and hasattr(self._bench.radio, "lead_s")
            lead = " For late bursts, raise radio.lead_s." if can_lead else ""
            raise RunError(
                f"Every attempt had a fault ({faults}). Lower the sample rate, close other programs, and give the "
                f"radio a cable or a USB port of its own.{lead}"
            )
        return f"{self.link.frames_sent} frames sent" + (f", again after a fault ({faults})" if faults else "")

    def _measure(self, rig: Rig) -> str:
        found = self.response = measure_response(rig)
        if found.cutoff_hz is not None:
            return f"the link is 3 dB down at {found.cutoff_hz / 1e6:.3g} MHz"
        top_hz = max(hz for hz, db in zip(found.frequencies_hz, found.gains_db, strict=True) if not math.isnan(db))
        remedy = "the sample rate (waveform.oversampling)" if top_hz == found.frequencies_hz[-1] else "the level"
        return f"the -3 dB point lies above {top_hz / 1e6:.3g} MHz; raise {remedy} to find it"


def _software(devices: Devices) -> str:
    libraries = (config.software() for config in devices.configs.values())
    return ", ".join(dict.fromkeys(filter(None, [f"hwloop {__version__}", *libraries])))


def _identity(devices: Devices, role: str) -> str:
    return devices.connect(role).identity


def _judge(bench: Bench, link: LinkReading, probe: Probe) -> Iterator[Step]:
    def step(name: str, finding: str, bad: bool, remedy: str, status: str = WARNING) -> Step:
        return Step(name, status, f"{finding}. {remedy}") if bad else Step(name, OK, finding)

    waveform, led = bench.waveform, bench.drive is not None
    stronger = "Aim the LED with `hwloop monitor`, or raise drive.vpp" if led else "Raise radio.tx_gain_db a little"
    level = f"{link.level_dbfs:.1f} dBFS rms, {link.peak_dbfs:.1f} dBFS peak"
    yield step("level", level, link.level_dbfs < _QUIET_DBFS, "That is low: raise radio.rx_gain_db.")
    clipped = f"{link.clipped_fraction:.2%} of the samples are at full scale"
    remedy = "Lower radio.rx_gain_db, or attenuate."
    yield step("clipping", clipped, link.clipped_fraction > _MOST_CLIPPED, remedy, FAILED)
    if not link.frames_found:
        why = probe.why_no_frame()
        if why.startswith("No signal") and not led:
            why += " If those are right, raise radio.rx_gain_db and then radio.tx_gain_db, 10 dB at a time."
        yield Step("frames", FAILED, why)
        return
    found = f"{link.frames_found} of {link.frames_sent} found"
    yield step("frames", found, link.frames_found < link.frames_sent, f"{stronger}.")

    # Where square QAM of this order has about that bit error rate.
    bits = waveform.bits_per_symbol
    needed_db = 10 * math.log10(NormalDist().inv_cdf(_USEFUL_BER) ** 2 * ((2**bits - 1) / 3 if bits > 1 else 0.5))
    remedy = f"Uncoded, this modulation needs about {needed_db:.0f} dB. {stronger}. If more makes it worse, lower it."
    # On a sloped channel the strong subcarriers set the SNR, and the weak ones the EVM and the errors.
    too_noisy = min(link.snr_db, -link.evm_db) < needed_db
    yield step("snr", f"{link.snr_db:.1f} dB, EVM {link.evm_db:.1f} dB", too_noisy, remedy)
    offset = f"carrier {link.cfo_hz:+.0f} Hz, clock {link.clock_ppm:+.1f} ppm"
    far = abs(link.cfo_hz) > waveform.occupied_hz / 16 or abs(link.clock_ppm) > _MOST_PPM
    yield step("offset", offset, far, "That is large: tune both ends alike, or share a 10 MHz reference.")
