"""`hwloop off` switches off all that it can reach, whatever else is wrong."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hwloop.bench.locks import holding
from tests.drivers.emulators.lab import assert_ramped_off

BENCH = """
[waveform]
if_hz = 1e6

[radio]
driver = "awg-scope"

[radio.awg]
driver = "tektronix-afg"
resource = "{awg}"
channel = 2
load = 50
points = 8192

[radio.scope]
driver = "keysight-infiniivision"
resource = "{scope}"

[notes]
who = "me"

[bias]
driver = "keysight-b2900"
resource = "{supply}"
channel = 2
current_a = 0.09
compliance_v = 4.0
ramp_a_per_s = 10

[drive]
vpp = 2.0
amps_per_volt = 0.05

[limits]
max_current_a = 0.15
"""
OWN_TABLE = """
[bias.commands]
set_current = "SOUR{n}:CURR {value}"
get_current = "SOUR{n}:CURR?"
output_off = "OUTP{n} 0"
get_output = "OUTP{n}?"
output_on = 1
set_complience = "VOLT"
"""


@pytest.fixture
def text(lab):
    """A bench file, whose outputs a run has left on."""
    lab.add_awg_and_scope("tektronix-afg", supply="keysight-b2900")
    lab.supply.on, lab.supply.level, lab.supply.mode, lab.awg.on = True, 0.09, "CURR", True
    return BENCH.format(awg=lab.awg.resource, scope=lab.scope.resource, supply=lab.supply.resource)


def assert_all_off(lab):
    assert not lab.awg.on
    assert_ramped_off(lab.supply)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"keysight-infiniivision"', '"keysight-infinivision"'),
        ("[radio.scope]\n", "[radio.scope]\nrange_vp = 1\n"),
        ("[radio.scope]", "[radio.scop]"),
        ("current_a = 0.09", 'current_a = "90mA"'),
        ("current_a = 0.09", "current_a = 90mA"),
        ("current_a = 0.09", "current_a = 0,09"),
        ("compliance_v = 4.0", ""),
        ("load = 50", "load = 50 ohm"),
        ("points = 8192", "points = -1\ntimeout_s = 0"),
        ('who = "me"', "who = me"),
        ('who = "me"', 'who = """me'),
        ('who = "me"', 'who = "me"\nwho = "you"\nwhere = [1,'),
        ('who = "me"', 'who = "5 \N{MICRO SIGN}A"'),
        ("[notes]", "[notes"),
        ("[bias]", "[Bais]"),
        ("channel = 2", "chanel = 2"),
        ("channel = 2", 'channel = "2"'),
        ("channel = 2", "channel 2"),
        ("[bias]", "[supply]"),
        ('"TCPIP', "TCPIP"),
        ("max_current_a = 0.15", "max_current_a = high"),
        ('driver = "awg-scope"', 'driver = "awg-scope"\ntx_gain_db = 3'),
    ],
)
def test_a_mistake_in_the_bench_keeps_nothing_on(lab, cli, text, right, wrong):
    assert right in text
    Path("my.toml").write_bytes(text.replace(right, wrong).encode("cp1252"))
    result = cli("off my.toml --json")
    assert [output["off"] for output in result["outputs"]] == [True, True]
    assert result["mistakes"]
    assert_all_off(lab)


def test_a_generator_under_another_name_is_stopped_before_the_bias(lab, cli, text):
    Path("my.toml").write_text(text[text.index("[bias]") :] + "[awg]" + text.split("[radio.awg]")[1].split("[")[0])
    assert [output["role"] for output in cli("off my.toml --json")["outputs"]] == ["awg", "bias"]
    assert_all_off(lab)


@pytest.mark.parametrize(("driver", "status"), [("sim", 0), ("awg_scope", 1)])
def test_an_awg_is_stopped_whatever_the_radios_driver_has_become(lab, cli, text, driver, status):
    Path("my.toml").write_text(text.replace("awg-scope", driver))
    cli("off my.toml", status)
    assert_all_off(lab)


def test_bad_toml_is_named_once_the_outputs_are_off(cli, text):
    Path("my.toml").write_text(text.replace('"me"', "me"))
    assert "That line is 'who = me'" in cli("off my.toml").stderr


def test_nor_does_a_mistake_in_a_command_that_is_not_needed(lab, cli, text):
    Path("my.toml").write_text(text.replace("keysight-b2900", "scpi") + OWN_TABLE)
    cli("off my.toml")
    assert_all_off(lab)


@pytest.mark.parametrize(("option", "status"), [("bias.current_a.x=1", 0), ("bias.current_a", 2)])
def test_nor_does_a_slip_in_an_option(lab, cli, text, option, status):
    Path("my.toml").write_text(text)
    assert "bias.current_a" in cli(f"off my.toml --set {option}", status).stderr
    assert_all_off(lab)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("channel = 2\ncurrent_a", "channel = 2\nchannel = 1\ncurrent_a"),
        ("channel = 2\ncurrent_a", "channel = two\ncurrent_a"),
        ('"keysight-b2900"', '"b2900"'),
        ('"keysight-b2900"', '"sim"'),
        ("channel = 2\ncurrent_a", "ch = 2\ncurrent_a"),
        ("channel = 2\ncurrent_a", 'output = "CH2"\ncurrent_a'),
    ],
)
def test_an_output_that_cannot_be_told_is_not_guessed_at(lab, cli, text, right, wrong):
    Path("my.toml").write_text(text.replace(right, wrong))
    assert "[bias] may still be on" in cli("off my.toml", 1).stderr
    assert not lab.awg.on
    assert not lab.supply.log


def test_it_says_so_when_it_can_do_nothing(cli):
    Path("my.toml").write_text("[bias]", "utf-16")
    for name in ("my.toml", "missing.toml"):
        assert "Nothing was switched off" in cli(f"off {name}", 2).stderr


def test_a_bias_that_was_left_past_the_limit_is_not_set_there_again(lab, cli, text):
    Path("my.toml").write_text(text)
    lab.supply.level = 1.0
    cli("off my.toml")
    assert max(entry.level for entry in lab.supply.log if "CURR " in entry.command) <= 0.15


def test_an_instrument_that_does_not_answer_is_still_told(lab, cli, text):
    Path("my.toml").write_text(text)
    lab.awg.silent = True
    assert "[radio] may still be on" in cli("off my.toml --set radio.awg.timeout_s=0.2", 1).stderr
    assert_all_off(lab)


def test_a_device_that_another_run_holds_does_not_shield_the_rest(lab, cli, text):
    Path("my.toml").write_text(text)
    with holding([lab.bench("awg-scope-vlc").radio]):
        assert "in use by another" in cli("off my.toml", 1).stdout
    assert (lab.awg.on, lab.supply.on) == (True, False)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("kind", ["a full disk", "a dead pipe"])
def test_it_needs_nowhere_to_print(lab, text, tmp_path, kind):
    (tmp_path / "my.toml").write_text(text)
    reader, writer = os.pipe() if kind == "a dead pipe" else (os.open(os.devnull, 0), os.open("/dev/full", os.O_WRONLY))
    os.close(reader)
    subprocess.run([sys.executable, "-m", "hwloop", "off", "my.toml"], cwd=tmp_path, stdout=writer, stderr=writer)
    os.close(writer)
    assert_all_off(lab)
