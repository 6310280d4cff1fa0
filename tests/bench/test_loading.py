import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import hwloop
from hwloop.bench.keys import flatten, parse_assignments

KEYS = sorted({*hwloop.load_bench("sim-vlc").table(), *flatten(hwloop.load_bench("sim-vlc").table())})
KEYS += sorted({*flatten(hwloop.load_bench("sim-radio").table()), "run.seed", "run.frames", "waveform.points", "sweep"})
SCALARS = st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=8) | st.dates()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("waveform.alpha=1.2", ["waveform.alpha = 1.2", "0.5 to 1"]),
        ("waveform.alpha=nan", ["waveform.alpha = nan", "0.5 to 1"]),
        ("waveform.alpha=0,8", ["waveform.alpha = '0,8'", "a number"]),
        ("waveform.subcarriers=2048", ["waveform.subcarriers = 2048", "8 to 1024"]),
        ("waveform.subcarriers=64.5", ["waveform.subcarriers = 64.5", "whole number"]),
        ("waveform.oversampling=true", ["waveform.oversampling = true", "whole number"]),
        ("waveform.modulation=8psk", ["waveform.modulation = '8psk'", "qpsk, 16qam"]),
        ("waveform.kind=cdma", ["waveform.kind = 'cdma'", "single-carrier"]),
        ("waveform.symbols_per_frame=1e9", ["waveform.symbols_per_frame = 1000000000", "from 1 to 13107"]),
        ("waveform.if_hz=1e5", ["waveform.if_hz = 100000", "500000 to 1.5e+06"]),
        ("waveform.alpah=0.8", ["waveform.alpah = 0.8", "Did you mean waveform.alpha?"]),
        ("alpha=0.8", ["alpha = 0.8", "Did you mean waveform.alpha?"]),
        ("wavform.alpha=0.8", ["wavform.alpha = 0.8", "Did you mean waveform.alpha?"]),
        ("bias.current=0.1", ["bias.current = 0.1", "Did you mean bias.current_a?"]),
        ("bias.current_a=-1", ["bias.current_a = -1", "at least 0"]),
        ("radio.driver=hackrf", ["radio.driver = 'hackrf'", "sim"]),
        ("channel.tx_irr_db=20", ["channel.tx_irr_db = 20", "complex baseband"]),
        ("run.frames=0", ["run.frames = 0", "from 1 to 16777216"]),
        ("run.seed=-1", ["run.seed = -1", "from 0 to"]),
        ("waveform=3", ["waveform = 3", "table"]),
        ("waveform.alpha", ["KEY=VALUE"]),
    ],
)
def test_a_bad_setting_names_key_value_and_what_is_allowed_and_writes_nothing(cli, setting, words):
    message = cli(f"capture sim-vlc --set {setting} --out new/run.h5", status=2).stderr
    assert all(word in message for word in words), message
    assert not list(Path().iterdir())


@given(
    st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2), st.sampled_from(["sim-vlc", "sim-radio"])
)
def test_any_override_gives_a_message_or_a_bench_that_survives_being_saved(tmp_path_factory, overrides, name):
    try:
        bench = hwloop.load_bench(name, overrides)
    except hwloop.InputError as error:
        assert len(str(error)) > 20  # noqa: PT017
        return
    path = tmp_path_factory.getbasetemp() / "resolved.toml"
    path.write_text(bench.to_toml(), "utf-8")
    assert hwloop.load_bench(path).to_toml() == bench.to_toml()


@given(st.text(max_size=30))
def test_set_splits_at_the_first_equals_and_never_reads_more_than_one_value(text):
    (key,) = parse_assignments([f"notes.remark={text}"])
    assert key == "notes.remark"


def test_set_reads_a_toml_value_else_text():
    given = ["a=0.8", "b=true", "c=type=b200,serial=31", 'd="5"', "e=[1, 2]", "f=3 # of 5", "g=1\nh=2"]
    expected = [0.8, True, "type=b200,serial=31", "5", [1, 2], "3 # of 5", "1\nh=2"]
    assert list(parse_assignments(given).values()) == expected


def test_a_file_as_windows_and_people_save_it_is_the_same_bench(tmp_path):
    clean = hwloop.init_bench("sim-vlc", tmp_path / "clean.toml").read_text()
    typed = clean.replace('"qpsk"', '"QPSK"').replace("[waveform]", "\n\n[Waveform]").replace("= 64", "= 64.0")
    (tmp_path / "typed.toml").write_bytes(typed.replace('"sim"', '"Sim"').replace("\n", "\r\n").encode("utf-8-sig"))
    assert hwloop.load_bench(tmp_path / "typed.toml").table() == hwloop.load_bench(tmp_path / "clean.toml").table()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[waveform]\nalpha = 0,8\n", "line 2"),
        ("[waveform]\r\nalpha =\N{NO-BREAK SPACE}1".encode(), r"That line is 'alpha =\xa01'"),
        (b"[waveform]\nalpha = [", "end of document"),
        (b"[waveform]\nalpha = '0.8'", "from 0.5 to 1, without quotes"),
        ("[waveform]".encode("utf-16"), "UTF-8"),
        (b"[bias]\n", "bias.driver"),
    ],
)
def test_an_unreadable_file_says_why(cli, content, words):
    Path("mine.toml").write_bytes(content)
    assert words in cli("capture mine", status=2).stderr


def test_what_every_device_lacks_is_said_at_once(cli):
    message = cli("check usrp-vlc", status=2).stderr
    assert all(f"{key} is missing" in message for key in ("radio.args", "bias.resource", "bias.current_a"))


def test_python_overrides_take_numpy_numbers_and_any_table_of_points():
    points = np.array([[2, 0], [0, 2], [-2, 0], [0, -2]])
    overrides = {"waveform.subcarriers": np.int64(16), "waveform.modulation": "table", "waveform.points": points}
    bench = hwloop.load_bench("sim-awgn", overrides)
    assert (bench.waveform.subcarriers, bench.waveform.constellation.tolist()) == (16, [1, 1j, -1, -1j])
    assert hwloop.load_bench(bench, {"waveform.modulation": "16qam"}).waveform.bits_per_symbol == 4


def test_defaults_that_follow_other_keys_are_stored_and_still_follow_them():
    bench = hwloop.load_bench("sim-awgn")
    stored = tomllib.loads(bench.to_toml())["waveform"]
    assert (stored["prefix_samples"], stored["symbols_per_frame"]) == (32, 48)
    assert hwloop.load_bench(bench, {"waveform.subcarriers": 1024}).waveform.prefix_samples == 256


def test_init_lists_copies_and_does_not_overwrite(cli):
    assert all(name in cli("init").stdout for name in ("sim-vlc", "sim-radio", "sim-awgn", "wifi-legacy"))
    cli("init Sim-AWGN")
    Path("sim-awgn.toml").write_text(Path("sim-awgn.toml").read_text().replace("= 64", "= 32"))
    assert "--force" in cli("init sim-awgn", status=2).stderr
    assert "sim-radio" in cli("init nothing", status=2).stderr
    result = cli("capture sim-awgn --frames 1")
    assert "Bench: sim-awgn.toml" in result.stderr
    assert "32 subcarriers" in result.stdout


def test_with_no_bench_it_is_sim_vlc_unless_the_folder_has_one(cli):
    Path("pyproject.toml").write_text(tomli_w.dumps({"project": {"name": "paper"}}))
    assert "Bench: sim-vlc (shipped)" in cli("capture --frames 1").stderr
    cli("init sim-radio --out lab.toml")
    assert "lab.toml" in cli("capture --frames 1", status=2).stderr


def test_sim_vlc_is_the_papers_link():
    settings = flatten(tomllib.loads(hwloop.load_bench("sim-vlc").to_toml()))
    keys = "bias.current_a", "drive.vpp", "waveform.bandwidth_hz", "waveform.subcarriers"
    assert [settings[key] for key in keys] == [0.09, 2, 1e6, 64]
