"""Reading a capture: finished, being written, or left by a crash. No driver is needed."""

import json
import tomllib
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hwloop.arrays import Array
from hwloop.bench.keys import flatten
from hwloop.bench.problems import validated
from hwloop.capture.column import Column, reporting_damage
from hwloop.capture.opening import NothingSaved as NothingSaved
from hwloop.capture.opening import find_capture, open_last_commit
from hwloop.capture.schema import ALIGNED, FORMAT, FORMAT_VERSION, REPEAT, SENT, point_name, text_checksum
from hwloop.errors import InputError
from hwloop.phy.identity import Stream
from hwloop.phy.layout import Layout, frame_layout
from hwloop.phy.transmit import transmit_frames
from hwloop.phy.variation import FACTORS, Variation
from hwloop.phy.waveform import Waveform
from hwloop.tables import Row, Tabular


class Point:
    """One sweep point. Its datasets are attributes with the names that they have in the file."""

    rx_samples: Column
    rx_symbols: Column
    rx_pilots: Column
    channel: Column
    error_power: Column
    signal_power: Column
    bursts: Array
    frame_number: Array
    frame_start: Array
    frame_ok: Array
    cfo_hz: Array
    clock_ppm: Array
    noise_variance: Array
    bit_errors: Array
    constellation: Array
    rx_aligned: Column
    pair_number: Array
    pair_start: Array

    def __init__(self, file: Any, path: Path, index: int, name: str | None = None) -> None:
        self._file, self._path, self.index, self.name = file, path, index, name or point_name(index)
        with reporting_damage(path, self.name):
            group = file[self.name]
            self.attributes: dict[str, Any] = {name: _native(value) for name, value in group.attrs.items()}
            _check_text(self.attributes)
            self.datasets: tuple[str, ...] = tuple(group)
            self.sample_rate_hz: float = self.attributes["sample_rate_hz"]
            self.status: str = self.attributes["status"]

    def column(self, name: str) -> Column:
        """Any dataset, unread."""
        if name not in self.datasets:
            self._refuse_pairs()
            reason = "what was sent is unknown" if "rx_symbols" in self.datasets else "it holds samples only"
            raise InputError(f"Point {self.index} of {self._path} has no {name}: {reason}.")
        return self._column(f"{self.name}/{name}")

    def _column(self, name: str) -> Column:
        if not self._file:
            raise InputError(f"{self._path} is closed. Read its arrays inside the `with` block.")
        with reporting_damage(self._path, name.rpartition("/")[2]):
            return Column(self._file[name], self._path)

    @property
    def has_pairs(self) -> bool:
        """Whether the user's own samples were sent, and not hwloop's frames."""
        return ALIGNED in self.datasets

    def _refuse_pairs(self) -> None:
        if self.has_pairs:
            raise InputError(
                f"{self._path} holds pairs of your own samples, and this needs hwloop's frames. Read the pairs with "
                "`point.pairs()` or `hwloop export`, or record again without --send."
            )

    @property
    def sent(self) -> Array:
        """The user's own samples, complex64 `(samples,)`."""
        if not self.has_pairs:
            raise InputError(
                f"Point {self.index} of {self._path} holds no pairs. They come from `hwloop capture --send` and "
                "`hwloop import --sent`."
            )
        samples: Array = self._column(f"{SENT}/samples")[:]
        return samples

    def pairs(self, repeats: slice | Array = slice(None)) -> tuple[Array, Array]:
        """What was sent and what came back, each `(repeats, samples)` at the sent rate.

        Delay, clock and carrier offsets are removed; gain and distortion are not. The arrays are complex64, or
        float32 on a link that carries a real signal. `repeats` reads only some rows.
        """
        sent = self.sent
        received = np.atleast_2d(self.rx_aligned[repeats])
        if self.attributes["is_real"]:
            sent = sent.real
            received = np.ascontiguousarray(received.real)
        return np.tile(sent, (len(received), 1)), received

    def __getattr__(self, name: str) -> Any:
        if name not in Point.__annotations__:
            raise AttributeError(f"A point has no {name!r}")
        return self.column(name) if Point.__annotations__[name] is Column else self.column(name)[:]

    @property
    def tx_labels(self) -> Column | None:
        """None where what was sent is unknown."""
        return self.column("tx_labels") if "tx_labels" in self.datasets else None

    def variation(self, frames: slice | Array = slice(None)) -> Variation:
        """How the channel and the noise vary within those frames. A factor that is 1 in all of them is None."""
        factors = {name: self.column(name)[frames] for name in FACTORS if name in self.datasets}
        return Variation(**{name: values for name, values in factors.items() if (values != 1).any()})

    @property
    def table(self) -> dict[str, Any]:
        """The bench as it was asked for at this point, as nested TOML values."""
        return tomllib.loads(self.attributes["bench"])

    @property
    def settings(self) -> dict[str, Any]:
        """The same, by dotted key, without a twin's weights."""
        return {key: value for key, value in flatten(self.table).items() if key != "channel.twin.data"}

    @property
    def read_back(self) -> dict[str, dict[str, Any]]:
        """By role: each device's identity, and the settings that it reported."""
        reported: dict[str, dict[str, Any]] = json.loads(self.attributes["read_back"])
        return reported

    @cached_property
    def waveform(self) -> Waveform:
        self._refuse_pairs()
        if "waveform" not in self.table:
            raise InputError(f"{self._path} holds samples only. Import it with --bench to find its frames.")
        return validated(Waveform, self.table["waveform"], ["waveform"])

    @property
    def layout(self) -> Layout:
        return frame_layout(self.waveform)

    @property
    def stream(self) -> Stream | None:
        """With a frame's number, the identity of its payload. None for other equipment's frames."""
        return Stream(self.attributes["seed"], self.attributes["point"]) if "seed" in self.attributes else None

    def given_labels(self, frame_numbers: Array) -> Array | None:
        """Those frames' labels if the payload was the caller's own, and None if their identities give it."""
        if not self.attributes.get("given_payload"):
            return None
        stored = self.frame_number
        if len(missing := np.setdiff1d(frame_numbers, stored)):
            raise InputError(f"Frame {missing[0]} is not in {self._path}, so its coded payload is unknown.")
        order = np.argsort(stored)
        labels: Array = self.column("tx_labels")[order[np.searchsorted(stored, frame_numbers, sorter=order)]]
        return labels

    def tx_samples(self, frame_numbers: Array) -> Array:
        """The samples `(frames, samples)` that the DAC was given for those frames, at the waveform's rate."""
        self._refuse_pairs()
        if (stream := self.stream) is None:
            raise InputError(f"What was sent in {self._path} is unknown.")
        numbers = np.atleast_1d(frame_numbers)
        labels = self.given_labels(numbers)
        payload = None if labels is None else self.constellation.take(labels)
        return transmit_frames(self.layout, stream, numbers, payload).samples


class Capture(Tabular):
    """An open capture. One that is being written is seen as it was at its last commit."""

    def __init__(self, path: str | Path, *, hold_points: bool = True) -> None:
        """Without `hold_points`, `points` is left empty, and `point` reads one at a time in constant memory."""
        self.path = find_capture(path)
        with ExitStack() as stack:
            file = self._file = open_last_commit(self.path, stack)
            with reporting_damage(self.path, "its header"):
                self.attributes: dict[str, Any] = {name: _native(value) for name, value in file.attrs.items()}
                self._check_format()
                _check_text(self.attributes)
                self.simulated: bool = self.attributes["simulated"]
                self.complete: bool = self.attributes["complete"]
                self.point_count = len(file["points"])
                self.points = [self.point(index) for index in range(self.point_count)] if hold_points else []
                self.repeat = Point(file, self.path, self.point_count, REPEAT) if REPEAT in file else None
                """A sweep's first point, measured again at the end."""
            self._stack = stack.pop_all()

    def _check_format(self) -> None:
        if str(self.attributes.get("format")) != FORMAT:
            raise InputError(f"{self.path} is an HDF5 file, but not an hwloop capture. Try `hwloop import`.")
        if (version := self.attributes["format_version"]) not in range(1, FORMAT_VERSION + 1):
            if not isinstance(version, int) or version < 1:
                raise OSError(f"there has never been a format version {version}")
            raise InputError(
                f"{self.path} has format version {version}, which is newer than this hwloop reads ({FORMAT_VERSION}). "
                "Upgrade hwloop."
            )

    def point(self, index: int) -> Point:
        """A point, read afresh from the file."""
        return Point(self._file, self.path, index)

    @property
    def recorded(self) -> list[Point]:
        """The points, and the repeat if there is one."""
        return self.points if self.repeat is None else [*self.points, self.repeat]

    @property
    def swept(self) -> list[str]:
        """The keys of the sweep, slowest first."""
        return list(tomllib.loads(self.attributes["bench"]).get("sweep", {}))

    def verify(self, points: list[Point] | None = None) -> None:
        """Read every dataset, or those of `points`, so that any corruption is reported."""
        if paired := next((point for point in points or self.recorded if point.has_pairs), None):
            _ = paired.sent
        for point in points or self.recorded:
            for name in point.datasets:
                for _ in point.column(name).batches():
                    pass

    def rows(self) -> list[Row]:
        """Each point's state and settings. `inspect_capture` gives its figures."""
        return [_state(point) | point.settings for point in self.points]

    def _title(self) -> str:
        remarks = {"simulated": self.simulated, "incomplete": not self.complete}
        return ", ".join([f"Capture {self.path}", *(word for word, holds in remarks.items() if holds)])

    def _shown_rows(self) -> list[Row]:
        return [{key: point.settings.get(key) for key in self.swept} | _state(point) for point in self.points]

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_capture(path: str | Path) -> Capture:
    """Use as `with open_capture(path) as capture: capture.points[0].rx_symbols[:10]`."""
    return Capture(path)


def _state(point: Point) -> Row:
    """What is known of it without reading a dataset, so that a closed capture can be shown too."""
    sent = point.attributes.get("frames_sent")
    return {"point": point.index, "status": point.status, "frames_sent": sent, "sample_rate_hz": point.sample_rate_hz}


def _check_text(attributes: dict[str, Any]) -> None:
    if text_checksum(attributes) != attributes["text_crc32"]:
        raise OSError("its settings fail their checksum")


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
