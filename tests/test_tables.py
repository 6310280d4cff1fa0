"""What a notebook shows, and what pandas gets."""

from html.parser import HTMLParser

import pytest

import hwloop
from hwloop.bench.off import Output, Shutdown

NOTE = "<script>alert(1)</script> [bold]&"


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    bench = hwloop.load_bench("sim-awgn", {"run.frames": 2, "run.seed": 1})
    sweep = {"channel.ebn0_db": [2, 30], "notes.who": [NOTE, "me"]}
    return hwloop.run_capture(bench, tmp_path_factory.mktemp("tables") / "a.h5", sweep=sweep)


def html_rows(thing):
    rows, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: rows.append([]) if tag == "tr" else None
    parser.handle_data = lambda text: rows[-1].append(text) if rows and text.strip() else None
    parser.feed(thing._repr_html_())
    return rows


def test_a_result_shows_a_row_for_each_point_with_the_settings_that_differ(summary):
    headings, *rows = html_rows(summary)
    assert headings[:2] == ["channel.ebn0_db", "notes.who"]
    assert [row[:2] for row in rows] == [["2", NOTE], ["2", "me"], ["30", NOTE], ["30", "me"]]
    assert float(rows[0][headings.index("ber")]) == pytest.approx(summary.points[0].ber, rel=1e-3)
    title, heading, _, *lines = repr(summary).splitlines()
    assert (title, heading.split(), len(lines)) == ("Summary (simulated)", headings, 4)
    assert NOTE in lines[0]


def test_pandas_gets_every_field_and_setting(summary):
    frame = hwloop.evaluate(summary.path, ["linear"], points="all").to_pandas()
    assert frame["bit_errors"].tolist() == [point.bit_errors for point in summary.points]
    assert frame["channel.ebn0_db"].tolist() == [2, 2, 30, 30]
    assert set(frame["waveform.subcarriers"]) == {64}


def test_a_bench_shows_what_is_not_a_default():
    bench = hwloop.load_bench("sim-vlc", {"drive.vpp": 3})
    shown = dict(row for row in html_rows(bench) if row)
    assert shown["drive.vpp"] == "3"
    assert "run.retries" not in shown
    assert str(bench).startswith("Bench sim-vlc (shipped)\nwaveform ")
    assert bench.to_pandas().set_index("key")["value"]["run.retries"] == 3


def test_a_long_table_is_shortened_and_its_rows_are_not():
    outputs = [Output("bias", "sim", True, str(number)) for number in range(1000)]
    result = Shutdown(outputs)
    assert len(repr(result).splitlines()) < 50
    assert repr(result).endswith("999")
    assert len(result.to_pandas()) == 1000


def test_a_capture_shows_its_points_even_when_it_is_closed(summary):
    with hwloop.open_capture(summary.path) as capture:
        pass
    headings, first, *_ = html_rows(capture)
    assert dict(zip(headings, first, strict=True))["frames_sent"] == "2"
    assert repr(capture).startswith(f"Capture {summary.path}, simulated\n")
    assert capture.to_pandas()["notes.who"].tolist() == [NOTE, "me"] * 2
