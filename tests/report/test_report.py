import base64
import csv
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal, special

import hwloop
from hwloop import report
from hwloop.modelfile import ModelFile
from hwloop.phy.constellation import qam
from hwloop.report import traces
from hwloop.report.findings import Findings
from tests import outside

SHORT = {"waveform.symbols_per_frame": 12, "run.frames": 8, "run.seed": 1}
NOTE = '=HYPERLINK("x")<script>alert(1)</script> $\\frac$ \a 李'


def capture(folder, name, sweep=None, bench="sim-awgn", **settings):
    overrides = SHORT | {key.replace("__", "."): value for key, value in settings.items()}
    hwloop.run_capture(hwloop.load_bench(bench, overrides), folder / name, sweep=sweep)
    return folder / name


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


@pytest.fixture(scope="module")
def swept(folder):
    return capture(folder, "swept.h5", {"channel.ebn0_db": [-25, 2, 5, 14]})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_page_stands_alone_and_its_figures_hold_the_numbers_of_evaluate(cli, swept):
    made = cli(f"report '{swept}' --out r.html --figures out --json")
    expected = [
        "ber",
        "evm",
        "constellations",
        "evm-by-subcarrier",
        "evm-over-time",
        "spectrum",
        "channel",
        "lost-frames",
    ]
    assert (made["figures"], made["x"]) == (expected, "channel.ebn0_db")
    page = Page("r.html")
    links = [value for _, given in page.tags for name, value in given.items() if name in ("src", "href")]
    assert len(links) == len(expected)
    assert all(link.startswith("data:image/svg+xml") for link in links)
    for text in "Simulated", "8 of 8 frames lost", "waveform.subcarriers", hwloop.__version__, np.__version__:
        assert text in page.text
    for name in expected:
        drawing = Path(f"out/{name}.pdf").read_bytes()
        assert drawing.startswith(b"%PDF")
        assert b"/Type3" not in drawing
        assert table(f"out/{name}.csv")

    dead, *rows = table("out/ber.csv")
    assert (dead["ber"], dead["frames_lost"]) == ("", "8")
    for row, score in zip(rows, cli(f"evaluate '{swept}' --json")["results"][1:], strict=True):
        assert [float(row[key]) for key in ("ber", "ber_low", "ber_high")] == [score["ber"], *score["ber_ci"]]
        assert float(row["theory_ber"]) == pytest.approx(outside.qpsk_ber(float(row["channel.ebn0_db"])), rel=1e-4)
    assert "--force" in cli(f"report '{swept}' --out r.html", 2).stderr


def test_zero_errors_is_drawn_as_a_bound_and_lost_frames_are_counted(swept):
    figure = report.ber_figure(hwloop.collect_findings(swept))
    assert isinstance(figure, Figure)
    assert figure.get_suptitle() == "Simulated · 8 of 32 frames lost"
    (bound,) = [line for line in figure.axes[0].lines if line.get_marker() == "v" and len(line.get_xdata())]
    assert bound.get_xydata().tolist() == [[14, pytest.approx(3.69 / (8 * 12 * 128), rel=0.01)]]
    assert not mpl.rcParams["axes.grid"]


def test_users_text_stays_text(cli, folder):
    paths = [capture(folder, f"a&b{n}.h5", notes__who=f"{NOTE}{n}", run__frames=2) for n in (1, 2)]
    cli(f"report '{paths[0]}' '{paths[1]}' --x who --out r.html --figures out")
    page = Page("r.html")
    assert f"{NOTE}1" in page.text
    assert "script" not in dict(page.tags)
    for source in (given["src"] for tag, given in page.tags if tag == "img"):
        assert ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).tag.endswith("svg")
    assert table("out/ber.csv")[0]["notes.who"] == f"'{NOTE}1"


def test_a_note_across_files_gives_one_curve(folder):
    paths = [
        capture(folder, f"d{metres}.h5", notes__distance_m=metres, channel__ebn0_db=8 - 2 * metres, run__seed=metres)
        for metres in (3, 1, 2)
    ]
    findings = hwloop.collect_findings(paths, x="notes.distance_m")
    (axes,) = report.evm_figure(findings).axes
    (line,) = axes.lines
    assert axes.get_xlabel() == "Distance (m)"
    np.testing.assert_allclose(line.get_xydata(), [[1, -9], [2, -7], [3, -5]], atol=0.3)
    with pytest.raises(hwloop.InputError, match=re.escape("Did you mean notes.distance_m?")):
        hwloop.collect_findings(paths, x="notes.distanse")


def test_two_keys_give_a_heat_map(folder):
    sweep = {"waveform.modulation": ["qpsk", "16qam"], "channel.ebn0_db": [2, 4, 6]}
    findings = hwloop.collect_findings(capture(folder, "grid.h5", sweep, run__frames=3))
    evm_db = report.evm_map_figure(findings).axes[0].collections[0].get_array()
    np.testing.assert_allclose(evm_db, -np.add.outer([3.01, 6.02], [2, 4, 6]), atol=0.4)
    ber = report.ber_map_figure(findings).axes[0].collections[0].get_array()
    assert ber.ravel().tolist() == [entry.scores["linear"].ber for entry in findings.entries]


def test_the_channel_figure_shows_the_simulated_echo(folder):
    path = capture(folder, "echo.h5", channel__taps=[[1, 0], [0, 0], [0, 0.5]], channel__ebn0_db=30)
    gain_db = np.array([row["gain_db"] for row in report.channel_figure(hwloop.collect_findings(path)).rows])
    expected = 20 * np.log10(np.abs(1 + 0.5j * np.exp(-2j * np.pi * 2 * (np.arange(64) - 31.5) / 128)))
    np.testing.assert_allclose(gain_db - gain_db.mean(), expected - expected.mean(), atol=0.15)


@pytest.mark.parametrize("is_real", [False, True])
def test_samples_only_give_a_spectrum_that_agrees_with_scipy(cli, rng, is_real):
    samples = signal.lfilter([1, 0.7j], 1, 0.1 * rng.standard_normal(8192))
    np.save("x.npy", samples := samples.real if is_real else samples)
    cli("import x.npy --rate 1e6 --out x.h5")
    assert cli("report x.h5 --out r.html --figures out --format png --json")["figures"] == ["spectrum"]
    assert "Simulated" not in Page("r.html").text
    hertz, density = signal.welch(samples, 1e6, nperseg=512, detrend=False, return_onesided=is_real)
    expected = dict(zip(hertz, 10 * np.log10(density), strict=True))
    for row in table("out/spectrum.csv"):
        assert float(row["density_db_per_hz"]) == pytest.approx(expected[float(row["frequency_hz"])], abs=0.1)


def test_other_equipments_frames_give_a_constellation(cli, shared_data):
    cli(f"import '{shared_data}/wifi-usrp/dot11a_6mbps.dat' --dtype ci16 --bench wifi-legacy --out w.h5")
    rows = report.constellation_figure(hwloop.collect_findings("w.h5")).rows
    assert len(rows) == 20 * 48
    assert max(abs(abs(row["i"]) - 1) for row in rows) < 0.5


def test_the_crosses_lie_over_the_cloud(swept):
    axes = report.constellation_figure(hwloop.collect_findings(swept, points=1)).axes[0]
    top = max(reversed(axes.lines), key=lambda line: line.get_zorder())
    np.testing.assert_allclose(top.get_xydata() @ [1, 1j], qam(2))


def test_a_point_without_frames_is_reported(cli, swept):
    made = cli(f"report '{swept}' --points 0 --out r.html --json")
    assert made["figures"] == ["spectrum", "lost-frames"]


def test_training_curves():
    history = {"epoch": [1, 2, 3], "train_loss": [3, 2, 1], "validation_loss": [3.5, None, 2], "rate": [1, 1, 1]}
    figure = report.training_figure(Findings([], [], [], models={"m": ModelFile("mlp", {}, history=history)}))
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[3, 2, 1], [3.5, 2]]


def test_theory_against_closed_forms():
    esn0 = 10 ** (np.arange(0, 20, 3) / 10)

    def tail(multiple):
        return special.erfc(multiple * np.sqrt(esn0 / 10)) / 2

    np.testing.assert_allclose(traces.awgn_ber(qam(1), esn0), special.erfc(np.sqrt(esn0)) / 2, rtol=1e-4)
    np.testing.assert_allclose(traces.awgn_ber(qam(4), esn0), (3 * tail(1) + 2 * tail(3) - tail(5)) / 4, rtol=1e-4)
    assert np.isnan(traces.awgn_ber(np.exp(0.25j * np.pi * np.arange(8)), esn0)).all()


def test_a_report_never_takes_a_captures_name(cli, swept):
    assert ".html" in cli(f"report '{swept}' --out '{swept}' --force", 2).stderr
