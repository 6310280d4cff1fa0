import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import hwloop
from hwloop.bench.devices import Clock
from hwloop.bench.sweep import with_sweep
from hwloop.capture.selection import select_points
from hwloop.scoring.summary import best_point
from hwloop_drivers.sim.radio import SimRadio
from tests import outside


def test_a_grid_runs_last_key_fastest_and_each_point_has_its_own_payload(cli):
    sweeps = "--sweep waveform.modulation=qpsk,BPSK --sweep channel.ebn0_db=2:4:1"
    summary = cli(f"capture sim-awgn --frames 12 --seed 1 {sweeps} --out s.h5 --json")
    settings = [(p["settings"]["waveform.modulation"], p["settings"]["channel.ebn0_db"]) for p in summary["points"]]
    assert settings == [(name, level) for name in ("qpsk", "bpsk") for level in (2, 3, 4)]
    for (_, level), point in zip(settings, summary["points"], strict=True):
        assert point["frames_sent"] == 12
        assert point["ber"] == pytest.approx(outside.qpsk_ber(level), rel=0.15)
    with h5py.File("s.h5") as file:
        assert list(file["points"]) == [f"000{index}" for index in range(6)]
        labels = [file[f"{name}/tx_labels"][:] for name in ("points/0000", "points/0001", "repeat")]
    assert np.mean(labels[0] == labels[1]) < 0.3
    assert np.mean(labels[0] == labels[2]) < 0.3
    assert not summary["drift"]["significant"]
    assert len(cli("inspect s.h5").stdout.splitlines()) == 1 + 2 + 6 + 1

    with hwloop.open_capture("s.h5") as capture:
        assert [p.index for p in select_points(capture, "4, 1")] == [4, 1]
        assert [p.index for p in select_points(capture, where={"channel.ebn0_db": 3})] == [1, 4]
        for choice, words in [
            ({"points": "6"}, "0 to 5"),
            ({"pool": False}, "`points`"),
            ({"where": {"alpha": 1}}, "no setting"),
        ]:
            with pytest.raises(hwloop.InputError, match=words):
                select_points(capture, **choice)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.5:1:0.1", [0.5, 0.6, 0.7, 0.8, 0.9, 1]),
        ("3:-3:-3", [3, 0, -3]),
        ("1e6:2.5e6:1e6", [1e6, 2e6]),
        (" 1, 2.5 ,3", [1, 2.5, 3]),
        ("a, 2", ["a", 2]),
        ("[[1, 0]], [[1, 0], [0, 1]]", [[[1, 0]], [[1, 0], [0, 1]]]),
        (np.arange(2), [0, 1]),
    ],
)
def test_lists_and_inclusive_ranges(text, values):
    assert with_sweep(hwloop.load_bench("sim-awgn"), {"notes.x": text}).sweep == {"notes.x": values}


def test_a_sweep_in_the_toml_yields_to_set_and_adds_to_sweep(cli):
    text = hwloop.init_bench("sim-awgn").read_text()
    Path("sim-awgn.toml").write_text(f'{text}\n[sweep]\nwaveform.subcarriers = [16, 32]\n"channel.ebn0_db" = "6:8:2"\n')
    summary = cli("capture sim-awgn --frames 1 --set channel.ebn0_db=9 --sweep run.seed=5,6 --json")
    keys = "waveform.subcarriers", "run.seed", "channel.ebn0_db"
    assert [[p["settings"][key] for key in keys] for p in summary["points"]] == [
        [n, s, 9] for n in (16, 32) for s in (5, 6)
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--sweep waveform.alpha=1,0.8,0.4", "point 2 of the sweep (waveform.alpha = 0.4)"),
        ("--sweep bias.current_a=0.1:0.9:0.2", "limits.max_current_a"),
        ("--sweep limits.max_current_a=0.5,5", "cannot raise"),
        ("--sweep drive.vpp=1,2 --set channel.ebn0_db=10", "holds the SNR fixed"),
        ("--sweep waveform.alpah=1,0.8", "Did you mean waveform.alpha?"),
        ("--sweep drive.vpp=1:2:0", "step that is not 0"),
        ("--sweep drive.vpp=2:1:1", "steps away"),
        ("--sweep drive.vpp=1:2", "START:STOP:STEP"),
        ("--sweep drive.vpp=1,,2", "empty value"),
        ("--sweep drive.vpp=1,2 --sweep drive.vpp=3", "swept twice"),
        ("--sweep drive.vpp=1,2 --set drive.vpp=3", "both --set and --sweep"),
        ("--sweep drive.vpp=0:1:1e-30", "at most 10,000"),
        ("--sweep notes.a=1:1000:1 --sweep notes.b=1:1000:1", "1000 x 1000 = 1,000,000 points"),
        ("--frames 1000000000", "from 1 to 16777216"),
        ("--frames 16000000 --sweep drive.vpp=1,2", "at most 4 TB"),
        ("--sweep waveform.bandwidth_hz=1e6,0.9e6 --set radio.master_clock_hz=200e6", "the radio gives"),
        ("--sweep radio.tx_gain_db=0,1.3 --set limits.max_tx_gain_db=1.3", "rounded radio.tx_gain_db to 1.5"),
        ("--resume --force", "Choose one"),
    ],
)
def test_the_whole_grid_is_refused_before_any_burst(cli, monkeypatch, options, words):
    monkeypatch.delattr(SimRadio, "exchange")
    assert words in cli(f"capture sim-vlc {options} --out s.h5", status=2).stderr
    assert not list(Path().iterdir())


def test_a_run_that_would_not_fit_the_disk_is_refused_and_the_estimate_is_close(cli, monkeypatch):
    line = "capture sim-vlc --frames 30 --sweep drive.vpp=1,2 --out s.h5"
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda folder: type("Usage", (), {"free": 10**7}))
        assert "has 10.0 MB of free space" in cli(line, status=2).stderr
    estimate = float(cli(line).stderr.split("about ")[1].split()[0])
    assert Path("s.h5").stat().st_size == pytest.approx(1e6 * estimate, rel=0.05)


def test_the_led_warms_up_and_settles_on_the_benchs_clock(cli, monkeypatch):
    events, sleep, exchange = [0.0], Clock.sleep, SimRadio.exchange

    def counting(self, seconds):
        events[-1] += seconds
        sleep(self, seconds)

    monkeypatch.setattr(Clock, "sleep", counting)
    monkeypatch.setattr(SimRadio, "exchange", lambda *arguments: events.append(0.0) or exchange(*arguments))
    started = time.monotonic()
    cli("capture sim-vlc --frames 1 --sweep drive.vpp=1,2 --set run.warm_up_s=600 --set run.settle_s=7.5")
    assert events[:3] == pytest.approx([600.45, 7.5, 7.5], abs=0.1)
    assert time.monotonic() - started < 300


def test_drift_is_reported(cli, monkeypatch):
    exchange = SimRadio.exchange

    def fading(self, samples, key):
        reception = exchange(self, samples, key)
        return replace(reception, samples=reception.samples * np.float32(10 ** (-0.5 * key.point / 20)))

    monkeypatch.setattr(SimRadio, "exchange", fading)
    drift = cli("capture sim-vlc --frames 3 --seed 1 --sweep notes.x=1,2 --out s.h5 --json")["drift"]
    assert (drift["significant"], drift["gain_db"]) == (True, pytest.approx(-1, abs=0.02))
    assert "Drift: point 0" in cli("inspect s.h5").stdout


def test_a_dead_point_is_recorded_and_the_sweep_goes_on(cli):
    line = "capture sim-vlc --frames 2 --sweep bias.current_a=0.09,0,0.1 --set drive.vpp=0.19 --out s.h5"
    summary = cli(f"{line} --json", status=1)
    assert [(p["status"], p["frames_found"]) for p in summary["points"]] == [("done", 2), ("dead", 0), ("done", 2)]
    assert "1 of 3 points failed, first point 1. No signal" in cli(f"{line} --resume", status=1).stderr


def test_the_best_operating_point_has_the_lowest_evm_among_those_that_keep_their_frames(cli):
    cli("capture sim-vlc --frames 3 --seed 1 --sweep drive.vpp=0.5,4,12 --out s.h5")
    summary = hwloop.inspect_capture("s.h5")
    assert summary.best_point == summary["best_point"] == 1
    assert "Best operating point: 1 (drive.vpp = 4.0)" in cli("inspect s.h5").stdout
    first, best, last = summary.points
    assert best_point([first, replace(best, frames_sent=100, frames_lost=1), last]) == 1
    assert best_point([first, replace(best, frames_sent=100, frames_lost=2), last]) != 1


def test_hdf5_does_not_keep_the_metadata_of_every_point_in_memory(cli):
    cli("capture sim-awgn --frames 1 --set waveform.symbols_per_frame=1 --sweep channel.ebn0_db=10:99:1 --out s.h5")
    with hwloop.open_capture("s.h5") as capture:
        capture.verify()
        _, _, cached_bytes, _ = capture.points[0].rx_samples.dataset.file.id.get_mdc_size()
    assert cached_bytes <= 2**19


def test_some_points_are_inspected_or_synchronised_again_alone(cli):
    whole = hwloop.run_capture(
        hwloop.load_bench("sim-vlc", {"run.frames": 2}), "s.h5", sweep={"drive.vpp": [0.2, 0.5, 1.0]}
    )
    assert hwloop.inspect_capture("s.h5", "all") == whole
    some = hwloop.inspect_capture("s.h5", "2,0")
    assert (some.points, some.best_point, some.drift) == ([whole.points[2], whole.points[0]], 2, None)
    assert [point.point for point in hwloop.inspect_capture("s.h5", where={"drive.vpp": 0.5}).points] == [1]

    again = hwloop.import_recording("s.h5", "again.h5", points=[1, 2])
    assert again.points == [replace(point, point=index) for index, point in enumerate(whole.points[1:])]
    assert again.repeat is None
    Path("raw.cf32").write_bytes(bytes(80))
    with pytest.raises(hwloop.InputError, match="not a capture"):
        hwloop.import_recording("raw.cf32", "raw.h5", rate_hz=1e6, points=0)
