"""An oscilloscope as a receiver. It needs no trigger, since the record that it watches repeats."""

import math
import time
from contextlib import suppress
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from hwloop.arrays import Array
from hwloop.errors import RunError
from hwloop_drivers.visa.commands import ScopeCommands
from hwloop_drivers.visa.config import VisaConfig
from hwloop_drivers.visa.scpi import Scpi
from hwloop_drivers.visa.tables import SCOPES, Table

_VOLT_DIVISIONS = 8
_POLL_S = 0.05


class ScopeConfig(VisaConfig):
    tables: ClassVar[dict[str, Table]] = SCOPES

    range_vpp: float = Field(1.6, gt=0, le=1000)
    """The height of the screen, which is full scale, at a receive gain of 0 dB."""
    points: int | None = Field(None, ge=100, le=2**25)
    commands: ScopeCommands | None = None


class _Preamble(NamedTuple):
    format: float
    type: float
    points: float
    averages: float
    x_increment: float
    x_origin: float
    x_reference: float
    y_increment: float
    y_origin: float
    y_reference: float


class Scope:
    def __init__(self, config: ScopeConfig) -> None:
        self._config = config
        self._commands = config.commands or ScopeCommands.model_validate(SCOPES[config.driver])
        self._scpi = Scpi(config, self._commands)
        self.range_vpp = self.rate_hz = math.nan
        self.points = 0
        self._volts_per_division = self._seconds_per_division = math.nan
        self._wanted_points = 0
        self._set_up_in = 0
        """The session in which its settings were last sent."""

    @property
    def identity(self) -> str:
        return self._scpi.identity

    @property
    def _screen_s(self) -> float:
        return self._seconds_per_division * self._commands.time_divisions

    def configure(self, range_vpp: float, seconds: float, points: int | None) -> None:
        """Take the nearest range that the scope has, and record at least that long. Only a trial tells the rate."""
        least = seconds / self._commands.time_divisions
        decade = 10.0 ** math.floor(math.log10(least))
        self._seconds_per_division = next(step * decade for step in (1, 2, 5, 10) if step * decade >= least)
        self._volts_per_division = float(f"{range_vpp / _VOLT_DIVISIONS:.3g}")
        self._wanted_points = points or self._commands.points
        self._set_up_in = 0
        self.acquire()
        preamble = self._scpi.transact(self._preamble)
        self.rate_hz = 1 / preamble.x_increment
        if not self._commands.set_piece:
            self.points = int(preamble.points)

    def _set_up(self) -> None:
        commands, scpi = self._commands, self._scpi
        scpi.set_modes()
        scpi.run(commands.setup)
        scpi.confirm_modes()
        scpi.run(commands.set_volts_per_division, value=self._volts_per_division)
        range_vpp = _VOLT_DIVISIONS * scpi.number(commands.get_volts_per_division, twice=True)
        points = self._set_timebase()
        scpi.prove()
        self.range_vpp = range_vpp
        if commands.set_piece or not self.points:
            self.points = points
        self._set_up_in = scpi.session

    def _set_timebase(self) -> int:
        """Returns the points that the scope took."""
        commands, scpi = self._commands, self._scpi
        for factor in commands.points_factors or [1]:
            points = round(self._wanted_points * factor)
            scpi.send(commands.set_timebase, seconds_per_division=self._seconds_per_division, points=points)
            scpi.text(("*OPC?",), 2 * self._screen_s)
            if not commands.get_points:
                scpi.check()
                return points
            errors = scpi.errors()
            depth = scpi.text(commands.get_points, twice=True)
            with suppress(ValueError):  # It may say AUTO.
                if float(depth) == points and not errors:
                    return points
        raise RunError(
            f"{scpi.name} does not take a memory depth of {self._wanted_points} points, and keeps {depth}"
            f"{''.join(f' ({error})' for error in errors)}. Set radio.scope.points to a depth from its Acquire menu."
        )

    def acquire(self) -> None:
        self._scpi.transact(self._acquire)

    def _acquire(self) -> None:
        commands, scpi = self._commands, self._scpi
        if self._set_up_in != scpi.session:
            self._set_up()
        scpi.send(commands.acquire)
        if commands.force_trigger:
            # Asked at once, a scope that is still arming reports the last acquisition's state.
            scpi.text(("*OPC?",))
            time.sleep(_POLL_S + self._screen_s)
        deadline = time.monotonic() + 2 * self._screen_s + 2 * self._config.timeout_s
        while (state := scpi.text(commands.get_state, 2 * self._screen_s).lstrip("+")) != commands.done_reply:
            if time.monotonic() > deadline:
                raise RunError(f"{scpi.name} did not finish its acquisition, and says {state}. Check its trigger.")
            scpi.send(commands.force_trigger)
            time.sleep(_POLL_S)

    def read(self, seconds: float) -> tuple[Array, bool]:
        """The first `seconds` of the acquisition, where 1 is the screen's edge, and whether they are whole."""
        return self._scpi.transact(lambda: self._read(seconds))

    def _read(self, seconds: float) -> tuple[Array, bool]:
        commands, scpi, preamble = self._commands, self._scpi, self._preamble()
        if abs(preamble.x_increment * self.rate_hz - 1) > 1e-5:
            raise RunError(
                f"{scpi.name} went from {self.rate_hz:g} to {1 / preamble.x_increment:g} samples/s during the run. "
                "Leave its timebase and its other channels alone while it records."
            )
        wanted = min(math.ceil(seconds * self.rate_hz), self.points)
        pieces = []
        for first in range(0, wanted, commands.piece_points if commands.set_piece else wanted):
            scpi.send(commands.set_piece, first=first + 1, last=min(first + commands.piece_points, wanted))
            pieces.append(scpi.block(commands.get_data, commands.encoding, self.points))
        scpi.check()
        codes = np.concatenate(pieces)[:wanted]
        gaps = codes == (-math.inf if commands.gap_code is None else commands.gap_code)
        steps = codes.astype(np.float32) - np.float32(preamble.y_reference)
        if commands.origin_in == "codes":
            volts = (steps - preamble.y_origin) * preamble.y_increment
        else:
            volts = steps * preamble.y_increment + preamble.y_origin
        samples = np.where(gaps, 0, np.clip(volts / (self.range_vpp / 2), -1, 1))
        return samples, len(codes) == wanted and not gaps.any()

    def _preamble(self) -> _Preamble:
        reply = self._scpi.text(self._commands.get_preamble, twice=True)
        try:
            preamble = _Preamble(*map(float, reply.split(",")))
        except (TypeError, ValueError):
            preamble = None
        if preamble is None or not preamble.x_increment > 0:
            raise RunError(f"{self._scpi.name} gave the preamble {reply!r}, which is not that of a recorded waveform.")
        return preamble

    def close(self) -> None:
        self._scpi.close()
