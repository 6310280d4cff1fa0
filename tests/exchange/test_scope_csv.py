"""One signal, written as each maker's scope writes it and as people save it."""

from pathlib import Path

import numpy as np
import pytest

STEP_S = 4e-9
VOLTS = np.random.default_rng(3).integers(-400, 400, 120) / 250


def rows(pattern, volts=VOLTS):
    """`{t}` is the time, `{v}` the signal, `{w}` another channel."""
    fields = ({"n": n, "t": (n - 50) * STEP_S, "v": v, "w": 1 - v / 2} for n, v in enumerate(volts))
    return "".join(pattern.format(**row, us=row["t"] * 1e6, mv=row["v"] * 1e3) + "\n" for row in fields)


def beside(settings, table):
    lines = table.splitlines()
    return "".join(f"{left},{right}\n" for left, right in zip(settings + [",,"] * len(lines), lines, strict=False))


TEK_SETTINGS = [
    "Record Length,1.200000e+02,",
    "Sample Interval,4.000000e-09,",
    "Trigger Point,50,",
    ",,",
    "Source,CH3,",
]
DIALECTS = {
    "rigol-increment": ("X,CH1,Start,Increment,\nSequence,Volt,-2e-7,4.000000e-09\n" + rows("{n},{v:.3e},"), ""),
    "rigol-ds1000b": (",CH1,CH2\nSecond,Volt,Volt\n" + rows("{t:.5e},{w},{v}, "), "--channel CH2"),
    "rigol-dho": ("Time(s),CH1V,CH2V\n" + rows("{t:+e},{v:+e},{w:+e}"), "--channel CH1"),
    "rigol-tinc": ("CH1V,t0 =-2e-07, tInc = 4e-09,\n" + rows("{v:e},,"), ""),
    "keysight-infiniivision": (
        "x-axis,1,2\nsecond,Volt,Volt\n-204.0E-09,,\n" + rows("{t:+E},{w},{v:+E}"),
        "--channel 2",
    ),
    "keysight-infiniium": (
        "Revision:,0\nType:,interpolation\nPoints:,120\nXInc:,4.0E-09\nXOrg:,-2E-07\nYUnits:,Volt\nData:\n"
        + rows("{t:E},{v:E}"),
        "",
    ),
    "keysight-y-only": ("Points:,120\nXInc:,4.0E-09\nYInc:,1e-3\nData:,\n" + rows(",{v:E}"), ""),
    "tektronix-tds": (beside(TEK_SETTINGS, rows("{t:17.12f},{v:10.5f},")), "--channel CH3"),
    "tektronix-mso": (
        "Model,MSO54\nChannel,CH1,CH2\nSample Interval,4e-09,4e-09\nRecord Length,120,120\n"
        ",,\nLabel,,\nTIME,CH1,CH2\n" + rows("{t:.4e},{w},{v}"),
        "--channel ch2",
    ),
    "lecroy": (
        "LECROYWR625Zi,61392,Waveform\nSegments,1,SegmentSize,120\nSegment,TrigTime,TimeSinceSegment1\n"
        "#1,07-Mar-2021 07:39:21,0      \nTime,Ampl\n" + rows("{t:.7e},{v}"),
        "",
    ),
    "lecroy-spaces": ("LECROYWR104 52137 Waveform\nSegments 1 SegmentSize 120\nTime Ampl\n" + rows("{t:.7e} {v}"), ""),
    "siglent": (
        "Record Length,Analog:120\nSample Rate,250000000.0\nVertical Scale,CH1: 0.05\nHorizontal Scale, 0.000010000\n"
        "Second,Volt\n" + rows("{t:.11f},{v:.5f}"),
        "",
    ),
    "siglent-source": ("Source,CH1,CH4\nSecond,Volt,Volt\n" + rows("{t:.11f},{w},{v}"), "--channel CH4"),
    "rohde-schwarz-rtb": ("in s,C1 in V,C2 in V\n" + rows("{t:.4E},{v:.4E},{w:.4E}"), "--channel C1"),
    "picoscope": ("Time,Channel A,Channel B\n(us),(V),(mV)\n\n" + rows("{us:.8f},{w},{mv:.4f}"), "--channel B"),
    "picoscope-german": ("Zeit;Kanal A\n(µs);(mV)\n\n" + rows("{us:.8f};{mv:.4f}").replace(".", ","), ""),
    "index-and-time": ("nr,time,ch1\n" + rows("{n},{t},{v}"), ""),
    "labview": (
        "LabVIEW Measurement\t\nDelta_X\t4E-9\n***End_of_Header***\t\nX_Value\tVoltage\tComment\n" + rows("\t{v}"),
        "",
    ),
    "waveforms": ("#Digilent WaveForms\n#Sample rate: 2.5e+08Hz\n\nChannel 1 (V)\n" + rows("{v}"), ""),
    "pandas": (",time_us,signal\n" + rows("{n},{us},{v}"), ""),
    "tektronix-labels": ("Label,LED,PD\nTIME,CH1,CH2\n" + rows("{t:e},{w},{v}"), "--channel CH2"),
    "tektronix-by-label": ("Label,LED,PD\nTIME,CH1,CH2\n" + rows("{t:e},{w},{v}"), "--channel pd"),
    "tektronix-blocks": (
        "Channel,CH1,,Channel,CH2,,Channel,CH3,,Channel,CH4\n\nTIME,CH1,CH2,CH3,CH4\n" + rows("{t:e},{w},{v},{w},{w}"),
        "--channel CH2",
    ),
    "tektronix-two-rates": ("TIME,CH1,,TIME,REF1\n" + rows("{us:e},{w},,{t:e},{v}"), "--channel REF1"),
    "keysight-numbers": ("x-axis,2,3\n" + rows("{t:e},{v},{w}"), "--channel 2"),
    "keysight-time-tags": ("Time Tags (Channel 1),Channel 1,Channel 3\n" + rows("{t:E},{w},{v}"), "--channel 3"),
    "keysight-names-on-top": (
        ",Channel 2,Channel 3\nPoints:,120,120\nData:,,\n" + rows("{t:E},{v},{w}"),
        "--channel 2",
    ),
    "rigol-index-as-seconds": ("X,CH2,Start,Increment,\nSecond,Volt,-2e-7,4e-09,\n" + rows("{n},{v},"), ""),
    "yokogawa": (
        '"TraceName","CH1","CH3"\n"HResolution",4E-09,4E-09\n"HUnit","s","s"\n\n' + rows(",{w},{v}"),
        "--channel CH3",
    ),
    "gw-instek": (
        "Source,CH2,Source,CH3,\nWaveform Data,,Waveform Data,,\n" + rows("{t:e},{v},{t:e},{w},"),
        "--channel CH2",
    ),
    "picoscope-probe": ("Time,Channel A,Channel B\n(us),(mV),(bar)\n" + rows("{us},{mv},{w}"), "--channel A"),
    "labview-waveform": ("delta t\t4E-9\n\ntime\tY[0]\n" + rows("01/02/2020  10:00:00.0\t{v}"), ""),
    "savetxt": ("# t ch1 ch2\n" + rows("{t:e} {v} {w}"), "--channel ch1"),
    "units-between-spaces": ("Time (us) CH1 (mV)\n" + rows("{us} {mv}"), ""),
    "spelt-as-in-the-header": ("t,PD (mV),LED (V)\n" + rows("{t:e},{mv},{w}"), "--channel 'PD (mV)'"),
    "not-picoamperes": ("t,V_pa,V_in\n" + rows("{t:e},{v},{w}"), "--channel V_pa"),
    "one-column": (rows("{v}"), "--rate 250e6"),
}
CLEAN = "Time (s),CH1 (V),CH2 (V)\n" + rows("{t:.4e},{v},{w}")
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "".join(
        '"' + line.replace(",", '","').replace(".", ",") + '"\n' for line in CLEAN.splitlines()
    ),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "LED test, 3 March\n2024\n,,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n", 40) + ",,\n",
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "footer": CLEAN + "\nMean,0.1,0.9\n",
    "notes": CLEAN.replace("(V)\n", "(V),Note\n").replace("\n0.0000e+00", ",trigger next\n0.0000e+00"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "full-width characters": CLEAN.replace("(", "\uff08").replace(")", "\uff09").replace("4", "\uff14"),
    "a row of units": CLEAN.replace("\n", "\ns,-,-\n", 1),
    "no last newline": CLEAN.rstrip(),
}


def save(text, encoding="utf-8"):
    Path("scope.CSV").write_bytes(text.encode(encoding))
    return "scope.CSV"


def check(result, volts=VOLTS):
    np.testing.assert_allclose(result[0], volts, rtol=1e-6)
    assert result[1] == 250e6


@pytest.mark.parametrize("name", DIALECTS)
def test_dialect(imported, name):
    text, options = DIALECTS[name]
    check(imported(save(text), options))


@pytest.mark.parametrize("name", SAVED)
def test_as_people_save_it(imported, name):
    check(imported(save(SAVED[name]), "--channel CH1"))


@pytest.mark.parametrize(
    "header", ["Time us,y", "timeUs,y", "time_microseconds,y", "Time,y\nus,counts", "Horizontal Units,us\nTIME,CH1"]
)
def test_the_unit_of_time(imported, header):
    check(imported(save(f"{header}\n" + rows("{us},{v}"))))


def test_whole_numbers_before_a_trailing_comma(imported):
    check(imported(save("Sampling Period,4e-09,\nWaveform Data,\n" + rows("{mv:.0f},"))), VOLTS * 1000)


def test_rounded_times_that_agree_with_the_stated_rate(imported):
    lines = [f"{round(4 * n / 3.5) * 3.5e-9:e},{v}\n" for n, v in enumerate(VOLTS)]
    check(imported(save("Sample Interval,4e-9\nTIME,CH1\n" + "".join(lines))))


def test_a_micro_sign_in_latin_1(imported):
    check(imported(save("Time (µs),Signal\n" + rows("{us},{v}"), "latin-1")))


def test_a_file_of_many_blocks(imported, refused, rng):
    volts = rng.integers(-400, 400, 70_000) / 250
    lines = ["x-axis,1", "second,Volt", *rows("{t:.9e},{v}", volts).splitlines()]
    lines.insert(60_000, ",")
    check(imported(save("\n".join(lines))), volts)
    lines[65_000] = lines[65_000].partition(",")[0] + ","
    assert "Line 65001" in refused(save("\n".join(lines)))


def test_empty_cells_at_the_start_are_left_out_with_a_warning(cli):
    result = cli(f"import {save(edited(2, ['-2e-07,,1']))} --channel CH1")
    assert "119 at 250 MS/s" in result.stdout
    assert "no value for CH1 in 1 rows" in result.stderr


def test_times_with_too_few_digits(imported, rng):
    volts = rng.integers(-400, 400, 3000) / 250
    check(imported(save("Sample Rate,250 MSa/s\nSecond,Volt\n" + rows("{t:.2e},{v}", volts))), volts)
    assert imported(save(rows("{t:.2e},{v}", volts)))[1] == pytest.approx(250e6, rel=1e-4)


def test_two_channels_as_i_and_q(imported):
    check(imported(save(CLEAN), "--channel CH1,CH2"), VOLTS + 1j * (1 - VOLTS / 2))
    check(imported(save("t,rx_imag,rx_real\n" + rows("{t},{w},{v}"))), VOLTS + 1j * (1 - VOLTS / 2))


def edited(line, text):
    lines = CLEAN.splitlines()
    lines[line - 1 : line] = text
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (CLEAN, "", '--channel with one of "CH1", "CH2"'),
        (CLEAN, "--channel CH3", "no channel 'CH3'"),
        (rows("{v}"), "", "--rate"),
        ("X,CH1\n" + rows("{n},{v}"), "", "--rate"),
        (edited(30, []), "--channel CH1", "steps by 8e-09 s at sample 28"),
        (CLEAN + rows("{t},{v},{w}"), "--channel CH1", "backwards at sample 120"),
        (CLEAN + CLEAN, "--channel CH1", "Line 122"),
        (edited(30, ["-8.8e-08,,1"]), "--channel CH1", "Line 30 of scope.CSV has no value for CH1"),
        (edited(30, ["-8.8e-08,#N/A,1"]), "--channel CH1", "Line 30 of scope.CSV has '#N/A'"),
        (edited(2, ["-2e-07,oops,1"]), "--channel CH1", "Line 2 of scope.CSV has 'oops'"),
        (edited(30, ["-8.8e-08,∞,1"]), "--channel CH1", "out of the scope's range"),
        (edited(30, ["-8.8e-08,9.9e37,1"]), "--channel CH1", "Sample 28"),
        (edited(30, ["-8.8e-08,0,5,1"]), "--channel CH1", "more numbers"),
        (edited(30, ['-8.8e-08,"1,250",1']), "--channel CH1", "decimal mark"),
        ("Time,CH1\n" + rows("{us:.3f},{v:.3f}").replace(".", ","), "", "both its separator and its decimal mark"),
        (rows("{w:.3f}").replace(".", ","), "--rate 1e6", "two numbers or one with a decimal comma"),
        ("Frequency (Hz),Level\n" + rows("{t},{v}"), "", "spectrum"),
        (edited(2, ["#VALUE!,0.5,1"]), "--channel CH1", "Line 2"),
        ("Time (min),CH1\n" + rows("{t},{v}"), "", "unit of 'Time (min)'"),
        (3 * rows("{v}").replace("\n", ","), "", "along a row"),
        ("Time,CH1\n", "", "no rows of numbers"),
        ("t,rx\n" + rows("{t},{v}{w:+}i"), "--rate 1e6", "complex numbers as text"),
        ("Sample Interval,4e-9\n" + edited(30, []), "--channel CH1", "steps by 8e-09 s"),
        ("Horizontal Units,Hz\nTIME,MATH\n" + rows("{t},{v}"), "", "spectrum"),
        ("Time,CH1,CH2\n" + rows("{t},{mv} mV,{w}"), "", "units in its cells"),
    ],
    ids=range(25),
)
def test_what_is_wrong_or_ambiguous_is_named(refused, text, options, expected):
    assert expected in refused(save(text), options)


def test_utf_16_is_named(refused):
    assert "UTF-8" in refused(save(CLEAN, "utf-16"))


def test_column_numbers_are_not_taken_for_a_sample(cli, tmp_path):
    (tmp_path / "frame.csv").write_text("0,1\n" + "0.25,-0.5\n0.75,0.125\n" * 20, "utf-8")
    assert "pandas' column numbers" in cli("import frame.csv --rate 1e6", status=2).stderr
