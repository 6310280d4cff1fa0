"""Files that each format's own library wrote."""

import json
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf
from nptdms import ChannelObject, TdmsWriter

from hwloop.formats import raw, recording, variables

CODES = np.random.default_rng(2).integers(-3000, 3000, (500, 2)).astype(np.int16)
SAMPLES = (CODES @ [1, 1j] / 32768).astype(np.complex64)
TIMES = 1e-3 + np.arange(500) / 2e6


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in raw, recording, variables:
        monkeypatch.setattr(module, "CHUNK_SAMPLES", 128)


def check(result, expected=SAMPLES):
    np.testing.assert_array_equal(result[0], expected)
    assert result[1] == 2e6


def records(names, dtype):
    return np.ascontiguousarray(CODES if dtype == "i2" else CODES / 32768, dtype).view(
        [(name, dtype) for name in names]
    )


def write_sigmf(name, stored, datatype, **fields):
    stored.tofile(f"{name}.sigmf-data")
    described = {"core:datatype": datatype, "core:sample_rate": 2e6} | fields
    handle = sigmf.SigMFFile(data_file=f"{name}.sigmf-data", global_info=described)
    handle.add_capture(0)
    handle.tofile(f"{name}.sigmf-meta")
    return handle


def write_tdms(*segments):
    with TdmsWriter("x.tdms") as writer:
        for channels in segments:
            writer.write_segment(channels)
    return "x.tdms"


def test_integers_are_scaled_alike_on_every_path(imported):
    CODES.tofile("x.dat")
    check(imported("x.dat", "--dtype sc16 --rate 2e6"))
    write_sigmf("x", CODES, "ci16_le")
    check(imported("x.sigmf-meta"))
    np.save("x.npy", CODES)
    check(imported("x.npy", "--channel 0,1 --rate 2e6"))
    scipy.io.savemat("x.mat", {"I": CODES[:, 0], "Q": CODES[:, 1], "Fs": 2e6})
    check(imported("x.mat"))
    check(imported(write_tdms([ChannelObject("g", "iq", CODES.reshape(-1), {"dt": 5e-7})]), "--dtype ci16"))


@pytest.mark.parametrize(("stored", "claimed", "suggested"), [(CODES, "cf32", "ci16"), (SAMPLES, "ci16", "cf32")])
def test_the_wrong_dtype_is_refused_and_the_right_one_suggested(refused, stored, claimed, suggested):
    stored.tofile("x.dat")
    assert f"Try --dtype {suggested}" in refused("x.dat", f"--dtype {claimed} --rate 2e6")
    write_sigmf("x", stored, f"{claimed}_le")
    assert f"core:datatype, perhaps to {suggested}_le" in refused("x.sigmf-meta")


def test_all_zeros_are_an_error(refused):
    np.zeros(1000, np.complex64).tofile("x.cf32")
    assert "every sample is zero" in refused("x.cf32", "--rate 1e6", 1)


def test_a_cut_sample_is_left_out_with_a_warning(cli):
    Path("x.cf32").write_bytes(SAMPLES.tobytes()[:-3])
    result = cli("import x.cf32 --rate 2e6")
    assert "499 at 2 MS/s" in result.stdout
    assert "5 bytes into" in result.stderr


@pytest.mark.parametrize(
    ("datatype", "stored"),
    [
        ("cf32_be", SAMPLES.astype(">c8")),
        ("cf64_le", SAMPLES.astype("c16")),
        ("cu16_le", (CODES.astype(int) + 32768).astype("u2")),
    ],
)
def test_sigmf_types(imported, datatype, stored):
    write_sigmf("x", stored, datatype)
    check(imported("x.sigmf-meta"))


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf.gz", ".sigmf.zip"])
def test_sigmf_archive_with_two_channels(imported, suffix):
    write_sigmf("x", np.column_stack([SAMPLES[::-1], SAMPLES]), "cf32_le", **{"core:num_channels": 2}).tofile(
        f"a{suffix}"
    )
    check(imported(f"a{suffix}", "--channel 1"))


def test_a_sigmf_archive_must_hold_one_recording(imported, refused):
    write_sigmf("x", SAMPLES, "cf32_le")

    def pack(*stems):
        with tarfile.open("a.SIGMF", "w") as archive:
            for stem in stems:
                for suffix in ".sigmf-data", ".sigmf-meta":
                    archive.add(f"x{suffix}", f"a/{stem}{suffix}")
        return "a.SIGMF"

    check(imported(pack("._x", "x")))
    assert "a/y.sigmf-meta" in refused(pack("x", "y"))


def test_sigmf_that_is_not_whole(refused):
    write_sigmf("x", SAMPLES, "cf32_le")
    SAMPLES[::-1].tofile("x.sigmf-data")
    assert "hash" in refused("x.sigmf-meta")
    Path("x.sigmf-data").unlink()
    assert "x.sigmf-data, which is missing" in refused("x.sigmf-meta")


def test_sigmf_with_its_names_in_capitals(imported):
    write_sigmf("x", SAMPLES, "cf32_le")
    for name in ("x.sigmf-meta", "x.sigmf-data"):
        Path(name).rename(name.upper())
    check(imported("X.SIGMF-META"))


def test_sigmf_with_headers_between_its_segments(imported):
    Path("x.bin").write_bytes(b"h" * 8 + SAMPLES[:200].tobytes() + b"h" * 16 + SAMPLES[200:].tobytes())
    described = {"core:datatype": "cf32_le", "core:sample_rate": 2e6, "core:version": "1.2.0", "core:dataset": "x.bin"}
    captures = [{"core:sample_start": start, "core:header_bytes": size} for start, size in [(0, 8), (200, 16)]]
    Path("x.sigmf-meta").write_text(json.dumps({"global": described, "captures": captures, "annotations": []}), "utf-8")
    check(imported("x.sigmf-meta"))


@pytest.mark.parametrize("header", [0, 16])
def test_sigmf_with_a_header_and_a_trailer_in_its_own_data_file(imported, header):
    Path("x.sigmf-data").write_bytes(bytes(header) + SAMPLES.tobytes() + bytes(24))
    described = {"core:datatype": "cf32_le", "core:sample_rate": 2e6, "core:trailing_bytes": 24}
    captures = [{"core:sample_start": 0, "core:header_bytes": header}]
    Path("x.sigmf-meta").write_text(json.dumps({"global": described, "captures": captures, "annotations": []}), "utf-8")
    check(imported("x.sigmf-meta"))


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (SAMPLES.astype(">c16"), ""),
        (SAMPLES[None], ""),
        (np.stack([SAMPLES.real, SAMPLES.imag]), "--channel 0,1"),
        (np.asfortranarray(np.column_stack([-SAMPLES, SAMPLES])), "--channel 1"),
        (np.asfortranarray(np.stack([-SAMPLES, SAMPLES])), "--channel 1"),
        (records("ri", "i2"), ""),
        (SAMPLES.astype("c16").view("f8"), "--dtype cf32"),
    ],
)
def test_npy(imported, array, options):
    np.save("x.npy", array)
    check(imported("x.npy", f"{options} --rate 2e6"))


def test_npz_with_a_time_axis_and_a_pickle(imported):
    np.savez_compressed("x.npz", t=TIMES, rx=SAMPLES, settings={"gain": 3}, gains=[1.0, 2.0])
    check(imported("x.npz"))


def test_arrays_that_are_not_a_signal(refused):
    np.save("x.npy", np.ones((40, 50)))
    assert "40 x 50" in refused("x.npy", "--rate 1e6")
    np.save("x.npy", np.where(np.arange(500) == 300, np.nan, SAMPLES))
    assert "Sample 300" in refused("x.npy", "--rate 1e6")
    np.savez("x.npz", rx=SAMPLES, fs=1e6, dt=1e-9)
    assert "1e+06 Hz by fs, 1e+09 Hz by dt" in refused("x.npz")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ({"rx": SAMPLES, "fs_MHz": 2}, "", SAMPLES),
        ({"fs": 5.0, "run": {"rx": SAMPLES, "tx": -SAMPLES, "SampleRate": 2e6}}, "--channel run.rx", SAMPLES),
        ({"Y": SAMPLES[:, None], "XDelta": 5e-7, "InputCenter": 1e9}, "", SAMPLES),
        (
            {"A": SAMPLES.imag, "B": SAMPLES.real, "Tinterval": np.float32(5e-7), "Length": 500},
            "--channel B",
            SAMPLES.real,
        ),
        ({"trace": np.column_stack([TIMES, SAMPLES.real])}, "", SAMPLES.real),
        (
            {"Channel_1": {"Data": CODES[:, 0], "XInc": 5e-7, "YInc": 0.25, "YOrg": 1.0}, "Frame": {"Model": "DSO"}},
            "--channel 1",
            CODES[:, 0] / 4 + 1,
        ),
        ({"rx": SAMPLES, "t_us": TIMES * 1e6}, "", SAMPLES),
        ({"rx": SAMPLES, "rate": 0.5, "params": {"samp_rate": 2e6}}, "--dtype cf32", SAMPLES),
        ({"out": {"time": TIMES, "signals": {"values": SAMPLES}}}, "", SAMPLES),
    ],
    ids=["flat", "struct", "keysight-vsa", "picoscope", "time-column", "keysight-scope", "us", "params", "simulink"],
)
def test_matlab_v5(imported, content, options, expected):
    scipy.io.savemat("x.mat", content, do_compression=True)
    check(imported("x.mat", options), expected)


def test_what_cannot_be_a_signal_does_not_let_something_else_pass_for_it(refused):
    scipy.io.savemat("x.mat", {"frames": SAMPLES.reshape(20, 25), "pilots": np.ones(25), "fs": 2e6})
    assert '"pilots", "frames"' in refused("x.mat")
    assert "20 x 25" in refused("x.mat", "--channel frames")
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        file["results"] = np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4")
        file["results"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)
    assert "results is an object" in refused("x.mat", "--rate 2e6")


def test_matlab_doubles_that_were_packed_as_integers_keep_their_values(imported):
    scipy.io.savemat("x.mat", {"x": CODES[:, 0], "fs": 2e6})
    stored = bytearray(Path("x.mat").read_bytes())
    assert stored[144] == 10  # the class int16, which becomes double
    stored[144] = 6
    Path("x.mat").write_bytes(stored)
    check(imported("x.mat"), CODES[:, 0])


@pytest.mark.parametrize(
    "stored", [records(("real", "imag"), "f8"), records("ri", "f4"), records(("real", "imag"), "i2")]
)
def test_matlab_v73_and_hdf5_with_either_complex_layout(imported, stored):
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        file["#refs#/a"] = stored.T
        file.create_dataset("cell", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype)
        file["fs"] = [[2e6]]
        file["title"] = np.arange(65, 90, dtype="u2")[:, None]
        file["title"].attrs["MATLAB_class"] = np.bytes_("char")
    check(imported("x.mat"))
    with h5py.File("x.h5", "w") as file:
        file["run/iq"] = stored
        file["run/iq"].attrs["sample_rate"] = 2e6
    check(imported("x.h5"))


def test_tdms_in_many_segments_with_a_time_channel(imported):
    columns = {"Time": TIMES, "I": SAMPLES.real, "Q": SAMPLES.imag}
    segments = [
        [ChannelObject("g", name, values[at : at + 50], {"wf_increment": 1.0}) for name, values in columns.items()]
        for at in range(0, 500, 50)
    ]
    check(imported(write_tdms(*segments)))


def test_tdms_times_in_milliseconds(imported):
    time = ChannelObject("g", "Time", TIMES * 1e3, {"unit_string": "ms"})
    check(imported(write_tdms([time, ChannelObject("g", "rx", SAMPLES)])))
    timing = {"wf_increment": 5e-4, "wf_xunit_string": "ms"}
    path = write_tdms([ChannelObject("g", f"Dev1/ai{n}", n * SAMPLES, timing) for n in (0, 1)])
    check(imported(path, "--channel ai1"))


def test_tdms_with_one_name_in_two_groups(imported, refused):
    path = write_tdms(
        [ChannelObject(group, "rx", sign * SAMPLES, {"wf_increment": 5e-7}) for group, sign in [("a", -1), ("b", 1)]]
    )
    assert '"a/rx", "b/rx"' in refused(path, "--channel rx")
    check(imported(path, "--channel b/rx"))


def test_tdms_says_what_to_install(refused, monkeypatch):
    path = write_tdms([ChannelObject("g", "rx", SAMPLES)])
    monkeypatch.setitem(sys.modules, "nptdms", None)
    assert "pip install nptdms" in refused(path)


@pytest.mark.parametrize("suffix", [".sigmf-meta", ".sigmf", ".npy", ".npz", ".mat", ".h5", ".tdms", ".csv", ".xyz"])
def test_a_file_that_is_something_else(refused, rng, suffix):
    Path(f"x{suffix}").write_bytes(rng.bytes(3000))
    assert f"x{suffix}" in refused(f"x{suffix}", "--rate 1e6")
