"""A lab's package adds a kind of waveform and a receiver. Nothing in hwloop knows of either."""

import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erfc

import hwloop
from hwloop.errors import InputError, RunError
from hwloop.modelfile import ModelFile, read_model, write_model
from hwloop.phy import kinds
from hwloop.phy.layout import frame_layout
from hwloop.phy.modem import Multicarrier
from hwloop.phy.modem_check import modem_fault
from hwloop.phy.waveform import Waveform, waveform_differences

SOURCE = '''
import numpy as np
from pydantic import Field

from hwloop.phy.kinds import MulticarrierWaveform
from hwloop.phy.modem import Multicarrier
from hwloop.section import KeyProblem


class ChirpedModem(Multicarrier):
    """OFDM whose subcarriers are turned by a Zadoff-Chu sequence."""

    def __init__(self, waveform):
        count = waveform.subcarriers
        super().__init__(count, count * waveform.oversampling, waveform.prefix, waveform.oversampling)
        self.chirp = np.exp(1j * np.pi * waveform.root * np.arange(count) ** 2 / count).astype(np.complex64)

    def modulate(self, grid, scale=1.0, out=None):
        return super().modulate(grid * self.chirp, scale, out)

    def demodulate(self, samples, times, mixer, stretch=None):
        return super().demodulate(samples, times, mixer, stretch) * self.chirp.conj()


class Chirped(MulticarrierWaveform):
    kind: str = "chirped"
    root: int = Field(1, ge=1, le=63)

    def check_keys(self):
        if self.alpha != 1:
            raise KeyProblem("alpha", self.alpha, "must be 1 for chirped")

    def build_modem(self):
        return ChirpedModem(self)


def zero_forcing(batch):
    return batch.rx_symbols / batch.channel[:, None]
'''
ENTRY_POINTS = """[hwloop.waveforms]
chirped = chirp_lab:Chirped
multicarrier = chirp_lab:Chirped
misnamed = chirp_lab:Chirped
broken = chirp_lab:Missing
"""
CHIRPED = {"waveform.kind": "chirped", "waveform.root": 5}
SET = "--set waveform.kind=chirped --set waveform.root=5"


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The folder in which the lab's package is installed."""
    site = tmp_path / "site"
    (site / "lab-1.dist-info").mkdir(parents=True)
    (site / "chirp_lab.py").write_text(SOURCE)
    (site / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (site / "lab-1.dist-info/entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(site)
    kinds._installed.cache_clear()
    yield site
    kinds._installed.cache_clear()
    sys.modules.pop("chirp_lab", None)


def test_a_labs_kind_and_receiver_reach_the_closed_form(cli):
    link = "--set channel.ebn0_db=5 --set channel.cfo_hz=3e3 --set channel.delay_samples=3.3"
    waveform = "--set waveform.kind=chirped --sweep waveform.root=5,7"
    cli(f"capture sim-awgn {waveform} {link} --frames 20 --seed 1 --out run.h5")
    line = "evaluate run.h5 --receiver site/chirp_lab.py:zero_forcing --receiver linear --json"
    results = cli(line)["results"]
    assert len(results) == 4
    assert len({result["ber"] for result in results}) == 2
    for result in results:
        assert result["ber"] == pytest.approx(erfc(10**0.25) / 2, rel=0.25)


def test_it_is_generated_as_its_formula_says_and_imported(cli):
    cli(f"generate sim-awgn {SET} --frames 4 --seed 1 --out own.cf32")
    cli("import own.cf32 --bench own.bench.toml --out own.h5")
    assert "chirped, qpsk, 1 MHz" in cli("inspect own.h5").stdout
    with hwloop.open_capture("own.h5") as capture:
        (point,) = capture.points
        layout = point.layout
        sent = layout.constellation[point.tx_labels[0, 0]]
    (score,) = hwloop.evaluate("own.h5", sys.modules["chirp_lab"].zero_forcing).results
    assert (score.bits, score.ber) == (4 * 48 * 64 * 2, 0)

    samples = np.fromfile("own.cf32", np.complex64)
    start = np.flatnonzero(samples)[0] + layout.row_times[layout.payload_rows[0]]
    index = np.arange(64)
    tones = np.exp(2j * np.pi * np.outer(np.arange(128), index - 31.5) / 128)
    symbol = tones @ (sent * np.exp(5j * np.pi * index**2 / 64)) / 8
    np.testing.assert_allclose(samples[start : start + 128], layout.waveform.rms * symbol, atol=1e-4)
    cli("import own.cf32 --bench own.bench.toml --set waveform.kind=multicarrier --out plain.h5", status=1)


def test_a_sweep_over_kinds_is_imported_again_with_its_bench(tmp_path):
    bench = hwloop.load_bench("sim-awgn", CHIRPED | {"run.frames": 2})
    hwloop.run_capture(bench, tmp_path / "run.h5", sweep={"waveform.kind": ["chirped", "multicarrier"]})
    hwloop.import_recording(tmp_path / "run.h5", tmp_path / "again.h5", bench=bench)
    with hwloop.open_capture(tmp_path / "again.h5") as capture:
        assert [point.settings.get("waveform.root") for point in capture.points] == [5, None]


def test_what_models_hwloops_own_modems_refuses_it(cli):
    assert "--through-bench" in cli(f"ber sim-awgn {SET}", status=2).stderr
    cli(f"capture sim-awgn {SET} --frames 10 --out run.h5")
    assert "a modem of its own" in cli("train receiver run.h5 --model hybrid --out rx.safetensors", status=2).stderr


def test_files_of_a_kind_that_is_not_installed_say_so(cli, site):
    cli(f"capture sim-awgn {SET} --frames 2 --out run.h5")
    waveform = hwloop.load_bench("sim-awgn", CHIRPED).waveform
    write_model(ModelFile("mlp", {}, waveform=waveform), "own.safetensors")
    assert read_model("own.safetensors").waveform == waveform
    (site / "lab-1.dist-info/entry_points.txt").unlink()
    kinds._installed.cache_clear()
    message = "waveform.kind = 'chirped'.*install the package"
    for read in (lambda: hwloop.evaluate("run.h5"), lambda: read_model("own.safetensors")):
        with pytest.raises(InputError, match=message):
            read()
    assert "install the package" in cli("inspect run.h5", status=2).stderr


@pytest.mark.parametrize("name", ["chirp_lab", "chirp_lab:chirped", "chirp_lab.chirped", 3, ["chirped"]])
def test_a_kind_is_never_imported_by_its_name(name):
    with pytest.raises(InputError, match="must be one of multicarrier, single-carrier, wifi-legacy, broken, chirped"):
        hwloop.load_bench("sim-awgn", {"waveform.kind": name})
    assert "chirp_lab" not in sys.modules


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"waveform.root": 0}, "waveform.root = 0: must be a whole number from 1 to 63"),
        ({"waveform.alpha": 0.8}, "waveform.alpha = 0.8: must be 1 for chirped"),
        ({"waveform.rot": 3}, "Did you mean waveform.root?"),
        ({"waveform.prefix_samples": 999}, "waveform.prefix_samples = 999: must be from 0 to 128"),
        ({"waveform.kind": "multicarrier"}, "waveform.root = 5: there is no such key"),
    ],
)
def test_its_keys_are_checked_as_hwloops_are(overrides, message):
    with pytest.raises(InputError, match=message):
        hwloop.load_bench("sim-awgn", CHIRPED | overrides)


def test_its_keys_stay_with_it():
    bench = hwloop.load_bench("sim-awgn", CHIRPED)
    assert pickle.loads(pickle.dumps(bench)).waveform == bench.waveform
    other = hwloop.load_bench(bench, {"waveform.root": 7}).waveform
    assert waveform_differences(bench.waveform, other) == "waveform.root is 5, not 7"
    plain = hwloop.load_bench(bench, {"waveform.kind": "multicarrier"}).waveform
    assert plain == hwloop.load_bench("sim-awgn").waveform
    assert type(plain) is kinds.MulticarrierWaveform


@pytest.mark.parametrize(("name", "message"), [("broken", "does not load"), ("misnamed", 'kind: str = "misnamed"')])
def test_a_faulty_package_is_named(name, message):
    with pytest.raises(RunError, match=f"chirp_lab.*{message}"):
        Waveform(kind=name)


@pytest.mark.parametrize(
    "keys", [{}, {"alpha": 0.6}, {"prefix_samples": 0}, {"kind": "single-carrier"}, {"kind": "wifi-legacy"}]
)
def test_the_shipped_modems_pass_the_check_of_a_labs(keys):
    assert modem_fault(frame_layout(Waveform(**keys)).modem) is None


def test_a_layout_that_the_transmitter_would_not_follow_is_refused():
    class Own(kinds.MulticarrierWaveform):
        def build_layout(self):
            return replace(super().build_layout(), payload_carriers=np.arange(64)[::-1])

    with pytest.raises(InputError, match="all 64 carriers of its modem, in order"):
        frame_layout(Own())


def test_a_modem_that_sync_would_misread_is_refused():
    spreading = np.fft.fft(np.eye(64), norm="ortho").astype(np.complex64)

    class OneWay(Multicarrier):
        def modulate(self, grid, scale=1.0, out=None):
            return super().modulate(grid @ spreading, scale, out)

    class Spread(OneWay):
        def demodulate(self, *arguments):
            return super().demodulate(*arguments) @ spreading.conj()

    class Shuffled(Multicarrier):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.frequencies = np.fft.ifftshift(self.frequencies)

    for modem, message in [(OneWay, "give back"), (Spread, "not mix them"), (Shuffled, "equal steps")]:

        class Own(kinds.MulticarrierWaveform):
            def build_modem(self, modem=modem):
                return modem(64, 128, 32, 2)

        with pytest.raises(InputError, match=message):
            frame_layout(Own())
