"""A function generator: tones, and records that it plays in a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from hwloop.arrays import Array
from hwloop.bench.devices import Context, DeviceConfig, ReadBack
from hwloop.errors import RunError
from hwloop_drivers.visa.commands import GeneratorCommands
from hwloop_drivers.visa.config import VisaConfig
from hwloop_drivers.visa.port import NoAnswer
from hwloop_drivers.visa.scpi import Scpi
from hwloop_drivers.visa.tables import GENERATORS, Table

_LOAD = (
    'must be the impedance that the output drives: 50, another number of ohms up to 10000, or "high-z". Set for 50, '
    "a generator puts twice the voltage on a high impedance"
)


def _check_load(value: Any) -> Any:
    high = isinstance(value, str) and value.lower().replace("-", "").replace(" ", "") in ("highz", "hiz", "inf")
    if not high and not (type(value) in (int, float) and 1 <= value <= 10_000):
        raise ValueError(_LOAD)
    return value


class GeneratorConfig(VisaConfig):
    fixed_keys: ClassVar[tuple[str, ...]] = (*VisaConfig.fixed_keys, "load", "load_set_by_hand")
    wiring_keys: ClassVar[tuple[str, ...]] = ("load",)
    stand_ins: ClassVar[dict[str, object]] = {"load": 50}
    tables: ClassVar[dict[str, Table]] = GENERATORS

    load: Annotated[float | str, BeforeValidator(_check_load)] = Field(description=_LOAD)
    load_set_by_hand: bool | None = None
    """For a model that can neither take its load over VISA nor report it."""
    commands: GeneratorCommands | None = None

    @property
    def table(self) -> GeneratorCommands:
        return self.commands or GeneratorCommands.model_validate(GENERATORS[self.driver])


class Generator:
    """Settings change only while the output is off, and are read back before it comes on."""

    def __init__(self, config: GeneratorConfig, context: Context) -> None:
        self._config = config
        self._context = context
        self._commands = config.table
        self._scpi = Scpi(config, self._commands)
        self._set_signal: Callable[[], ReadBack] = dict
        self._set_up_in = 0
        """The session in which the present signal was set and read back."""

    @property
    def identity(self) -> str:
        return self._scpi.identity

    def play_tone(self, frequency_hz: float, vpp: float) -> ReadBack:
        commands, scpi = self._commands, self._scpi

        def set_tone() -> ReadBack:
            scpi.run(commands.set_tone, frequency=frequency_hz, vpp=vpp)
            given_hz = scpi.confirm(commands.get_frequency, "the frequency", frequency_hz, 1e-4 * frequency_hz)
            return {"frequency_hz": given_hz, **self._confirm_level(vpp, 0.0)}

        self._set_signal = set_tone
        read_back = scpi.transact(self._set_up)
        self.start()
        return read_back

    def load_record(self, volts: Array, rate_hz: float) -> ReadBack:
        """Make ready to loop `volts`, which must not all be equal."""
        commands, scpi = self._commands, self._scpi
        # Spanning all the codes makes the amplitude the record's own peak-to-peak, however the instrument counts it.
        vpp = float(np.ptp(volts))
        offset_v = float(volts.max() + volts.min()) / 2
        script, data = _encoded((volts - offset_v) / (vpp / 2), commands)

        def set_record() -> ReadBack:
            scpi.upload(script, data)
            if commands.get_points:
                scpi.confirm(commands.get_points, "the record's points", len(volts), 0)
            repeat_hz = rate_hz / len(volts)
            scpi.run(commands.set_record, rate=rate_hz, frequency=repeat_hz, vpp=vpp, offset=round(offset_v, 6))
            given_hz = scpi.number(commands.get_rate or commands.get_frequency, twice=True)
            tx_rate_hz = given_hz if commands.get_rate else given_hz * len(volts)
            return {"tx_rate_hz": tx_rate_hz, **self._confirm_level(vpp, offset_v)}

        self._set_signal = set_record
        return scpi.transact(self._set_up)

    def start(self) -> None:
        scpi = self._scpi

        def switch_on() -> None:
            if self._set_up_in != scpi.session:
                self._set_up()
            self._context.require_open()
            scpi.run(self._commands.output_on)
            if not scpi.is_on(self._commands.get_output):
                raise RunError(f"{scpi.name} did not switch its output on. Check its overload protection.")

        scpi.transact(switch_on)

    def stop(self) -> None:
        self._scpi.switch_off(self._commands.output_off, self._commands.get_output)

    def close(self) -> None:
        self._scpi.close()

    def _set_up(self) -> ReadBack:
        """The unit and the load come before the signal, since each rescales its amplitude and its offset."""
        commands, scpi = self._commands, self._scpi
        self._set_up_in = 0
        scpi.require_off(commands.output_off, commands.get_output)
        scpi.set_modes()
        self._set_load()
        scpi.run(commands.setup)
        read_back = self._set_signal()
        scpi.confirm_modes()
        scpi.prove()
        self._set_up_in = scpi.session
        return read_back

    def _set_load(self) -> None:
        """A model that does not know the command will still do, if it shows that its front panel has the right load."""
        commands, scpi, load = self._commands, self._scpi, self._config.load
        if self._config.load_set_by_hand:
            return
        value = commands.high_z if isinstance(load, str) else load
        if not commands.get_load:
            scpi.run(commands.set_load, value=value)
        elif not scpi.offer(commands.set_load, value=value):
            with suppress(NoAnswer):
                scpi.text(commands.get_load)
                return
            raise NoAnswer(
                f"{scpi.name} can neither set nor report its load. Set it to {load} on the front panel, and add "
                "load_set_by_hand = true beside load in the bench file."
            )

    def _confirm_level(self, vpp: float, offset_v: float) -> ReadBack:
        commands, scpi, load = self._commands, self._scpi, self._config.load
        get_load = () if self._config.load_set_by_hand else commands.get_load
        if get_load and not isinstance(load, str):
            scpi.confirm(get_load, "the load", load, 0.5)
        elif get_load and not self._is_high(reply := scpi.text(get_load, twice=True)):
            raise RunError(f"{scpi.name} was set for a high impedance, but gives its load as {reply}.")
        tolerance_v = 0.001 + 0.005 * vpp
        return {
            "load": load,
            "vpp": scpi.confirm(commands.get_vpp, "the amplitude in Vpp", vpp, tolerance_v),
            "offset_v": scpi.confirm(commands.get_offset, "the offset in V", offset_v, tolerance_v),
        }

    @staticmethod
    def _is_high(reply: str) -> bool:
        """Instruments answer with a word, or with a huge number."""
        try:
            return not float(reply) <= 10_000
        except ValueError:
            return True


def _encoded(record: Array, commands: GeneratorCommands) -> tuple[tuple[str, ...], bytes]:
    """The entry that uploads `record`, which spans -1 to 1, and the bytes that follow it."""
    if commands.upload_floats and len(record) > (commands.most_codes or 0):
        return commands.upload_floats, _block(np.clip(record, -1, 1).astype("<f4"))
    codes = np.rint(np.interp(record, (-1, 1), (commands.lowest_code, commands.highest_code)))
    if commands.encoding == "text":
        return commands.upload, ",".join(map(str, codes.astype(int).tolist())).encode()
    return commands.upload, _block(codes.astype(commands.encoding))


def _block(values: Array) -> bytes:
    size = str(values.nbytes)
    return f"#{len(size)}{size}".encode() + values.tobytes()


class ScpiAc(Generator):
    Config: ClassVar[type[DeviceConfig]] = GeneratorConfig
    simulated: ClassVar[bool] = False
