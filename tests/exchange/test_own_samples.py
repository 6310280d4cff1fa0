"""What `--send` and `--sent` make of a file."""

import numpy as np
import pytest
from scipy import io

import hwloop
from hwloop.formats import matlab
from tests.outside import channel
from tests.phy.test_pairs import band_noise


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_an_exported_pair_gives_what_was_sent(cli, rng, suffix):
    sent = band_noise(rng, 2000)
    np.save("sent.npy", sent)
    cli("capture sim-radio --send sent.npy --rate 5e5 --frames 1 --sweep radio.tx_gain_db=-6,0 -o pairs.h5")
    cli(f"export pairs.h5 --points 1 --out one.{suffix}")
    cli(f"export pairs.h5 --out both.{suffix}")
    for name in "one", "both":
        read = hwloop.read_samples(f"{name}.{suffix}")
        assert np.array_equal(read.samples, sent)
        assert read.rate_hz == 5e5
    assert len(hwloop.read_samples(f"one.{suffix}", channel="rx_samples").samples) > 2000


def test_a_recording_that_stands_in_for_sent_samples_is_named(cli, rng, caplog):
    sent = band_noise(rng, 2000)
    np.save("recording.npy", channel(sent, rng))
    hwloop.import_recording("recording.npy", "pairs.h5", sent=sent, rate_hz=1e6)
    cli("export pairs.h5 --out pairs.sigmf-meta")
    assert len(hwloop.read_samples("pairs.sigmf-meta").samples) == 2400
    assert "as received" in caplog.text


@pytest.mark.parametrize("dtype", ["bool", "u1", "u2", "i1", "i2", "i4", "i8"])
def test_bits_and_symbols_are_read_as_given(tmp_path, rng, caplog, monkeypatch, dtype):
    given = rng.choice([-3, -1, 1, 3] if dtype[0] == "i" else [0, 1], 100).astype(dtype)
    np.save(tmp_path / "given.npy", given)
    io.savemat(tmp_path / "given.mat", {"x": given, "t": np.arange(100) / 1e6})
    monkeypatch.setattr(matlab, "LARGEST_V5_BYTES", 0)
    matlab.write_matlab(tmp_path / "hdf5.mat", lambda: [("x", given)])
    for name in "given.npy", "given.mat", "hdf5.mat":
        assert np.array_equal(hwloop.read_samples(tmp_path / name).samples, given)
    assert not caplog.text


def test_converter_codes_are_scaled_with_a_notice(tmp_path, rng, caplog):
    rails = rng.choice([-1, 1], 200).astype("<i2")
    rails.tofile(tmp_path / "symbols.ci16")
    assert np.array_equal(hwloop.read_samples(tmp_path / "symbols.ci16").samples, rails[::2] + 1j * rails[1::2])
    assert not caplog.text
    np.savez(tmp_path / "codes.npz", x=rails * 2**14, mask=rails > 0)
    assert np.array_equal(hwloop.read_samples(tmp_path / "codes.npz").samples, rails / 2)
    assert "16-bit converter codes" in caplog.text
    np.save(tmp_path / "bits.npy", (rails > 0).astype("u4"))
    with pytest.raises(hwloop.InputError, match="uint32"):
        hwloop.read_samples(tmp_path / "bits.npy")
