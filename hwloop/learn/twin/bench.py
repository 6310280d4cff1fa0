"""A twin of a bench: fitted to its frames, and itself an ordinary simulated bench."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from hwloop.arrays import Array, decibels, one_blas_thread, peak_rail, power
from hwloop.bench.config import Bench
from hwloop.bench.loading import bench_from_table
from hwloop.bench.session import Rig, is_simulated, open_bench
from hwloop.channel.link import Link
from hwloop.channel.optics import Led
from hwloop.channel.response import Response
from hwloop.channel.twin import Weights, as_text
from hwloop.errors import InputError, RunError
from hwloop.files import replacing
from hwloop.inputs import takes_paths
from hwloop.learn.twin import search, terms
from hwloop.learn.twin.align import Alignment
from hwloop.learn.twin.excerpts import Source, cut_pieces
from hwloop.learn.twin.figures import Figures, describe, quiet_floor
from hwloop.learn.twin.jitter import noise_part
from hwloop.learn.twin.model import Model
from hwloop.learn.twin.noise import Noise, fit_noise
from hwloop.learn.twin.refine import refine
from hwloop.learn.twin.samples import Samples
from hwloop.phy.identity import Stream
from hwloop.run.burst import Burst

_ORIGIN = "a fitted twin"
_SIM_GAINS_DB = (-30, 60)
_USUAL_RMS = 10 ** (-18 / 20)


@dataclass(frozen=True, eq=False)
class BenchTwin:
    bench: Bench
    figures: Figures

    @cached_property
    def link(self) -> Link:
        """Differentiable on torch tensors."""
        with open_bench(self.bench) as rig:
            assert rig.link is not None
            return rig.link

    @takes_paths(output="path")
    def save(self, path: str | Path, force: bool = False) -> Path:
        """Write the bench file, and its weights beside it. Returns their path."""
        table, weights = self.bench.model_dump(exclude_none=True, exclude_unset=True), weights_path(path)
        twin = table["channel"]["twin"]
        data, twin["weights"] = base64.b64decode(twin.pop("data")), weights.name
        heading = (
            f"# Simulated: a twin, fitted to recordings (held-out NMSE {self.figures.nmse_db:.1f} dB, "
            f"noise floor {self.figures.noise_floor_db:.1f} dB).\n# Keep its weights file beside it. "
            "Every key is described in docs/config.md and docs/twin.md.\n\n"
        )
        with replacing(path, force) as bench_file, replacing(weights, force) as weights_file:
            weights_file.write_bytes(data)
            bench_file.write_text(heading + tomli_w.dumps(table), "utf-8")
        return weights


def weights_path(bench_path: str | Path) -> Path:
    return Path(bench_path).with_name(f"{Path(bench_path).stem}.weights.safetensors")


def fit_bursts(
    rig: Rig, stream: Stream, bursts: Sequence[Burst], payloads: Sequence[Array | None] | None = None
) -> BenchTwin:
    """Fit a twin to what `send_frames` yielded. `payloads` holds each burst's `payload`, where one was given."""
    pairs = zip(bursts, [None] * len(bursts) if payloads is None else payloads, strict=True)
    sources = [Source.of_burst(rig, stream, burst, payload) for burst, payload in pairs if burst.frames.ok.any()]
    if not sources:
        raise RunError("No frame arrived whole, so there is nothing to fit a twin to. Try `hwloop check`.")
    return fit_sources(sources, is_simulated(rig.bench))


def fit_sources(sources: list[Source], simulated: bool) -> BenchTwin:
    """The twin takes its waveform and its settings from the first source."""
    first, rate_hz = sources[0], sources[0].waveform.sample_rate_hz
    alignment = Alignment(cut_pieces(sources))
    with one_blas_thread():
        model, samples = _align_and_grow(alignment, echo_reach=min(256, max(48, first.waveform.prefix + 16)))
        model, error = terms.finish(model, samples)

    part = noise_part(error, alignment.absorbed, alignment.unfollowed)
    residual = model.residual(samples) * np.float32(part**0.5)
    test = alignment.test
    error = float(power(residual[test]).mean()) if len(test) else error * part
    before_mixer = samples.rerotated(model.without_rx_image(residual, samples))
    noise = fit_noise(before_mixer[alignment.usable], samples.sent, resampled=True)
    floor = alignment.noise_floor(residual) or quiet_floor(samples, residual)
    figures = replace(
        describe(model, samples, noise, alignment.jitter, error, floor, rate_hz),
        cfo_hz=alignment.cfo * rate_hz,
        clock_ppm=alignment.clock_ppm,
        linewidth_hz=alignment.walk * rate_hz / (2 * np.pi),
        gain_drift_db=float(np.std([decibels(track.gain**2) for track in alignment.tracks])),
    )
    table = _device_tables(first)
    table["channel"] = _channel_table(first, table["radio"], alignment, model, noise, figures)
    # A simulated bench that sets its noise by Eb/N0 changes it with the constellation, and so must its twin.
    by_ebn0 = first.setting("channel", "ebn0_db") is not None and first.setting("channel", "ebn0_at") != "mapper"
    if simulated and by_ebn0:
        table["channel"]["ebn0_db"] = _ebn0_db(BenchTwin(bench_from_table(table, _ORIGIN), figures).link, alignment)
    return BenchTwin(bench_from_table(table, _ORIGIN), figures)


def _align_and_grow(alignment: Alignment, echo_reach: int) -> tuple[Model, Samples]:
    """A better model lays the frames more exactly, and that allows a better model."""
    try:
        samples = alignment.search(search.linear_model(alignment.first_piece(), echo_reach))
        model = search.linear_model(samples, echo_reach)
    except InputError:
        raise InputError(
            "The recorded samples do not follow the frames that their headers name. Check with `hwloop inspect` that "
            "the link works, and that the capture was imported with the bench that made the waveform."
        ) from None
    for _ in range(2):
        samples = alignment.follow(model, samples)
        model, _ = refine(model, samples, 1)
    # Taps chosen under rough timing would stay in the model.
    model = search.linear_model(samples, echo_reach)
    for _ in range(4):
        model = search.grow(model, samples)
        before = samples.train_error(model.residual(samples))
        samples = alignment.follow(model, samples, with_jitter=True)
        if samples.train_error(model.residual(samples)) > 0.95 * before:
            break
    return model, samples


def _device_tables(source: Source) -> dict[str, Any]:
    """Every table but the channel. Settings are copied one by one, so that no address comes along."""
    recorded, waveform = source.table, source.waveform.model_dump(exclude_none=True)
    gains = {key: round(2 * source.setting("radio", key, 0)) / 2 for key in ("tx_gain_db", "rx_gain_db")}
    gains = {key: gain if _SIM_GAINS_DB[0] <= gain <= _SIM_GAINS_DB[1] else 0.0 for key, gain in gains.items()}
    table: dict[str, Any] = {
        "waveform": waveform | ({"modulation": "table"} if "points" in waveform else {}),
        "sync": recorded.get("sync", {}),
        # The converters' noise is part of the fitted noise.
        "radio": {"driver": "sim", **gains, "dac_bits": 24, "adc_bits": 24, "settling_s": 0.0},
        "run": {"padding_s": source.setting("run", "padding_s", 0.0)},
    }
    if (bias_a := source.setting("bias", "current_a")) is not None:
        table["bias"] = {"driver": "sim", "current_a": bias_a, "compliance_v": math.ceil(Led().forward_v(bias_a) + 1)}
        table["drive"] = recorded["drive"]
        table["limits"] = {key: value for key, value in recorded["limits"].items() if key != "max_tx_gain_db"}
    return table


def _channel_table(
    source: Source, radio: dict[str, Any], alignment: Alignment, model: Model, noise: Noise, figures: Figures
) -> dict[str, Any]:
    """What the simulator has a key for goes there, where it can be read and changed."""
    channel = {key: _rounded(figures[key]) for key in ("cfo_hz", "clock_ppm", "linewidth_hz")}
    for end, image in (("tx", model.tx_image), ("rx", model.rx_image)):
        if image:
            channel[f"{end}_irr_db"] = _rounded(max(-decibels(abs(image) ** 2), 0.01))
            channel[f"{end}_image_deg"] = _rounded(np.angle(image, deg=True))
    # The simulator's mixers keep the power, where the fit's keep the wanted signal.
    level = alignment.sent_rms / (1 + abs(model.tx_image) ** 2) ** 0.5
    output = _output_rms(alignment) / 10 ** (radio["rx_gain_db"] / 20)
    arriving = output * (1 + abs(model.rx_image) ** 2) ** 0.5
    response = _upright(model, alignment.sent) if figures.cfo_hz or figures.linewidth_hz else model.response
    twin = {
        "weights": "",
        "sample_rate_hz": source.waveform.sample_rate_hz,
        "level_dbfs": _rounded(decibels(level**2)),
        "noise_dbfs": _rounded(decibels(noise.variance * arriving**2)),
        "tx_gain_db": radio["tx_gain_db"],
        "bias_a": source.setting("bias", "current_a"),
        "peak_a": source.peak_a,
        "data": as_text(Weights(response, model.dc * output, noise.colour, noise.image, model.rx_mirror).to_bytes()),
    }
    if figures.phase_noise_deg:
        twin |= {key: _rounded(figures[key]) for key in ("phase_noise_deg", "phase_noise_corner_hz")}
        twin["phase_noise_poles"] = alignment.jitter.poles
    return channel | {"gain_db": _rounded(decibels((arriving / level) ** 2)), "twin": twin}


def _output_rms(alignment: Alignment) -> float:
    """As recorded, unless that is in other units (volts, counts), which the simulated converter would clip or lose."""
    peak = max(peak_rail(track.piece.received) for track in alignment.tracks)
    # Interpolation overshoots where a converter clipped.
    within = peak <= 1 or any(len(track.piece.clipped) for track in alignment.tracks)
    return alignment.received_rms if within and alignment.received_rms > 1e-3 else _USUAL_RMS


def _upright(model: Model, sent: Array) -> Response:
    """A free carrier's phase was chance. Take it out of the main path, as a simulated channel has it."""
    response = model.response
    if not np.iscomplexobj(response.taps):
        return response
    gain = np.vdot(np.roll(sent, model.size.centre), model.arriving(sent)).item()
    turn = gain.conjugate() / abs(gain)
    return replace(
        response, taps=response.taps * turn, mirror_taps=response.mirror_taps * turn, leak=response.leak * turn
    )


def _ebn0_db(link: Link, alignment: Alignment) -> float:
    """The setting that gives the fitted noise."""
    assert link.channel.twin is not None
    waveform, pieces = link.waveform, [track.piece for track in alignment.tracks]
    sent = np.concatenate([piece.sent for piece in pieces if math.isclose(piece.level, waveform.rms)])
    at_0_db = link.noise_variance(sent, link.propagate(sent), waveform.esn0_db(0)).item()
    return round(min(float(decibels(at_0_db)) - link.channel.twin.noise_dbfs, 200), 4)


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")
