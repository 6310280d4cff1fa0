"""Frame descriptions: all that sync needs to know about a frame, whether it is hwloop's own or 802.11a/g."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hwloop.arrays import Array, power
from hwloop.errors import InputError
from hwloop.phy import header
from hwloop.phy.constellation import qam
from hwloop.phy.identity import Stream, fixed_bytes
from hwloop.phy.modem import Modem, Multicarrier, SingleCarrier
from hwloop.phy.modem_check import modem_fault
from hwloop.phy.waveform import Waveform

GROUP_VALUES = 64
"""Rows are taken in groups of at least this many values, so that sync is as sure with 1 carrier as with 64."""


@dataclass(frozen=True, eq=False)
class Layout:
    """A frame as a grid of rows (symbols) and carriers.

    It opens with `repeats` equal periods of preamble, then the header if it has one. Known rows are those with any
    known value. They may hold payload on their other carriers.
    """

    waveform: Waveform
    modem: Modem
    length: int
    """Samples in a frame."""
    row_times: Array
    """Each row's time origin, in samples from the start of the frame."""
    period: Array
    """The samples of one period of the preamble."""
    period_start: int
    repeats: int
    group_rows: int
    known_rows: Array
    fixed: Array
    """The known values that every frame shares, `(known rows, carriers)`; 0 elsewhere."""
    header_rows: int
    payload_rows: Array
    payload_carriers: slice | Array

    @property
    def preamble_rows(self) -> int:
        return self.repeats * self.group_rows

    @property
    def head_rows(self) -> int:
        """Rows of preamble and header: the first known rows, all adjacent."""
        return self.preamble_rows + self.header_rows

    @property
    def has_shipped_modem(self) -> bool:
        """The models that torch differentiates are written for hwloop's own modems, and would misread another."""
        return type(self.modem) in (Multicarrier, SingleCarrier)

    @cached_property
    def header_code(self) -> header.HeaderCode:
        return header.HeaderCode(self.header_rows * self.modem.carriers)

    @cached_property
    def constellation(self) -> Array:
        return self.waveform.constellation

    def known_values(self, stream: Stream, numbers: Array) -> tuple[Array, Array]:
        """The header messages `(frames,)` and the known rows `(frames, known rows, carriers)` of hwloop's frames."""
        count, carriers = len(numbers), self.modem.carriers
        pilot_rows = len(self.known_rows) - self.head_rows
        checksums, pilots = stream.pilots(numbers, pilot_rows * carriers)
        messages = header.message(numbers, checksums)
        parts = [
            np.broadcast_to(self.fixed[: self.preamble_rows], (count, self.preamble_rows, carriers)),
            self.header_code.encode(messages).reshape(count, self.header_rows, carriers),
            pilots.reshape(count, pilot_rows, carriers),
        ]
        return messages, np.concatenate(parts, axis=1)

    def labels(self, stream: Stream, numbers: Array) -> Array:
        """What those frames carry, uint8 `(frames, symbols, carriers)`."""
        shape = self.waveform.symbols, self.waveform.carriers
        return stream.labels(numbers, shape[0] * shape[1], self.waveform.bits_per_symbol).reshape(len(numbers), *shape)


@lru_cache(maxsize=16)
def frame_layout(waveform: Waveform) -> Layout:
    layout = waveform.build_layout()
    if not layout.has_shipped_modem and (fault := modem_fault(layout.modem)):
        raise InputError(f"waveform.kind = {waveform.kind!r} has a modem that sync cannot follow: {fault}.")
    carriers = np.arange(layout.modem.carriers)
    if layout.header_rows and not np.array_equal(carriers[layout.payload_carriers], np.arange(waveform.carriers)):
        raise InputError(
            f"waveform.kind = {waveform.kind!r} has {waveform.carriers} payload values to a symbol, which must take "
            f"all {len(carriers)} carriers of its modem, in order."
        )
    return layout


def hwloop_frame(waveform: Waveform, modem: Modem) -> Layout:
    """Preamble, header, then payload with a group of pilots after every `pilot_spacing` groups and at the end."""
    group = -(-GROUP_VALUES // modem.carriers)
    header_groups = -(-header.MIN_VALUES // (group * modem.carriers))
    repeats = header_groups + 1
    head = (repeats + header_groups) * group

    symbols, run = np.arange(waveform.symbols), waveform.pilot_spacing * group
    payload_rows = head + symbols + symbols // run * group
    rows = int(payload_rows[-1]) + 1 + group
    known_rows = np.delete(np.arange(rows), payload_rows)

    margin = modem.lead - modem.prefix
    values, period = _preamble(modem, group, margin)
    fixed = np.zeros((len(known_rows), modem.carriers), np.complex64)
    fixed[: repeats * group] = np.tile(values, (repeats, 1))
    return Layout(
        waveform,
        modem,
        length=rows * modem.row_samples + 2 * margin,
        row_times=modem.lead + modem.row_samples * np.arange(rows),
        period=period,
        period_start=margin,
        repeats=repeats,
        group_rows=group,
        known_rows=known_rows,
        fixed=fixed,
        header_rows=header_groups * group,
        payload_rows=payload_rows,
        payload_carriers=slice(None),
    )


def _preamble(modem: Modem, rows: int, margin: int) -> tuple[Array, Array]:
    """One period's values and samples: of 32 QPSK draws, the one with the flattest spectrum, at the payload's power.

    Its peaks are left as they fall, so that a saturating link treats it as it treats the payload.
    """
    draws = qam(2).take(fixed_bytes(2, 32 * rows * modem.carriers) & 3).reshape(32, rows, modem.carriers)
    length = rows * modem.row_samples
    periods = modem.modulate(np.tile(draws, (1, 3, 1)))[:, margin + length : margin + 2 * length]
    spectra = power(np.fft.fft(periods))
    best = int(np.argmin((spectra**2).sum(axis=1) / spectra.sum(axis=1) ** 2))
    scale = min(1.0, float(power(periods[best]).mean()) ** -0.5)
    return draws[best] * scale, periods[best] * scale
