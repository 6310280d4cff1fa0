"""Writing a bench's waveform for other equipment to play."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.config import Bench
from hwloop.bench.loading import BenchLike, load_bench, with_seed
from hwloop.bench.signals import interruptible
from hwloop.errors import InputError
from hwloop.files import replacing, require_new, require_space
from hwloop.formats.numpy_files import write_npy
from hwloop.formats.raw import DTYPES, encode_raw, known_dtype, resolve_dtype
from hwloop.formats.recording import CHUNK_SAMPLES, Batched
from hwloop.inputs import takes_paths
from hwloop.phy.identity import Stream
from hwloop.phy.layout import frame_layout
from hwloop.phy.transmit import require_sendable, transmit_frames
from hwloop.results import Progress, Result

SIGMF_SUFFIXES = ".sigmf-meta", ".sigmf-data", ".sigmf"
_FLOAT_SUFFIXES = ".mat", ".npy", ".csv"
_TEXT_BYTES_PER_RAIL = 11


@dataclass
class Generated(Result):
    path: str
    bench_path: str
    dtype: str
    seed: int
    frames: int
    frame_samples: int
    samples: int
    sample_rate_hz: float
    clipped_fraction: float


@takes_paths(output="path")
def generate(
    bench: BenchLike,
    path: str | Path,
    *,
    dtype: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Generated:
    """Write `run.frames` frames back to back, and beside them the resolved bench that `import_recording` needs.

    The suffix chooses SigMF, .mat, .npy or .csv. Any other gives raw samples, of `dtype` or as the suffix says.
    """
    bench = with_seed(load_bench(bench))
    bench = load_bench(bench, {"run.frames": bench.frames, "sweep": None})
    assert bench.run.seed is not None
    path, waveform, stream = Path(path), bench.waveform, Stream(bench.run.seed)
    layout, dtype = frame_layout(waveform), _dtype(path, dtype, waveform.is_real)
    require_sendable(layout)
    bench_path, samples = path.with_name(f"{path.stem}.bench.toml"), bench.frames * layout.length
    step, clipped = max(1, CHUNK_SAMPLES // layout.length), 0
    rails = encode_raw(np.zeros(1, np.complex64), dtype)
    sample_bytes = len(rails) * _TEXT_BYTES_PER_RAIL if path.suffix.lower() == ".csv" else rails.nbytes
    require_space(path, samples * sample_bytes)

    def chunks() -> Iterator[Array]:
        nonlocal clipped
        for first in range(0, bench.frames, step):
            sent = transmit_frames(layout, stream, np.arange(first, min(first + step, bench.frames)))
            clipped += sent.clipped
            yield sent.samples.reshape(-1)
            if progress:
                progress(min(first + step, bench.frames), bench.frames)

    require_new(path, force)
    with interruptible(), ExitStack() as stack:
        # The same waveform in another format shares its bench file, which may be the one that was given.
        if not (bench_path.is_file() and bench_path.read_text("utf-8", "replace") == bench.to_toml()):
            stack.enter_context(replacing(bench_path, force)).write_text(bench.to_toml(), "utf-8")
        _write(path, chunks(), dtype, bench, force)
    sizes = bench.frames, layout.length, samples
    return Generated(str(path), str(bench_path), dtype, stream.seed, *sizes, waveform.sample_rate_hz, clipped / samples)


def _dtype(path: Path, given: str | None, is_real: bool) -> str:
    suffix = path.suffix.lower()
    if given:
        dtype: str | None = resolve_dtype(given)
    elif suffix in SIGMF_SUFFIXES + _FLOAT_SUFFIXES:
        dtype = "rf32" if is_real else "cf32"
    else:
        dtype = known_dtype(suffix[1:])
    if dtype is None:
        raise InputError(
            f"The name {path.name} does not say how to store samples. End it in .cf32, .sigmf-meta, .mat, .npy or "
            f".csv, or give --dtype for raw samples: {', '.join(DTYPES)}."
        )
    if known_dtype(suffix[1:]) not in (None, dtype):
        raise InputError(f"{path.name} would hold {dtype} samples under another type's name. End it in .{dtype}.")
    if suffix in _FLOAT_SUFFIXES and dtype[1:] != "f32":
        raise InputError(f"A {suffix} file is written with values from -1 to 1, not as {dtype}. Leave --dtype out.")
    if dtype[0] == "r" and not is_real:
        raise InputError(f"{dtype} is real, and would drop Q. Use c{dtype[1:]}, or set waveform.if_hz.")
    return dtype


def _write(path: Path, chunks: Iterator[Array], dtype: str, bench: Bench, force: bool) -> None:
    suffix, waveform, length = path.suffix.lower(), bench.waveform, frame_layout(bench.waveform).length
    if suffix in SIGMF_SUFFIXES:
        from hwloop.formats.sigmf_files import frame_annotation, write_sigmf

        write_sigmf(
            path,
            chunks,
            dtype,
            waveform.sample_rate_hz,
            description=f"To be transmitted: {waveform.describe()}, seed {bench.run.seed}",
            captures=[{"core:sample_start": 0}],
            annotations=[frame_annotation(number * length, length, number) for number in range(bench.frames)],
            force=force,
        )
        return
    kind = np.dtype(np.complex64 if dtype[0] == "c" else np.float32)
    values = Batched((bench.frames * length,), kind, lambda: (encode_raw(chunk, dtype).view(kind) for chunk in chunks))
    with replacing(path, force) as scratch:
        if suffix == ".mat":
            from hwloop.formats.matlab import write_matlab

            write_matlab(scratch, {"tx_samples": values, "sample_rate_hz": waveform.sample_rate_hz}.items)
            return
        with scratch.open("wb") as file:
            if suffix == ".npy":
                write_npy(file, values)
            elif suffix == ".csv":
                # Numbers only, since each generator wants a different header and all take none.
                line = "%.7f,%.7f\n" if dtype[0] == "c" else "%.7f\n"
                for batch in values.batches():
                    file.write((line * len(batch) % tuple(batch.view(np.float32).tolist())).encode())
            else:
                file.writelines(encode_raw(chunk, dtype).data for chunk in chunks)
