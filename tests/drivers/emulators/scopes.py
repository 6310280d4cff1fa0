"""Oscilloscopes. Each has its own clock, and its own way from codes to volts."""

from functools import partial

import numpy as np

from tests.drivers.emulators.server import Instrument, Refused, block, choice, number, switch


class Scope(Instrument):
    def __init__(self):
        super().__init__()
        self.probe = np.zeros_like
        """Volts at the input, at the given times."""
        self.volts_per_division, self.offset, self.seconds_per_division = 5.0, 2.0, 1e-6
        self.sweep, self.source, self.form, self.mode, self.volts = "NORM", "CHAN4", "ASC", "NORM", None
        self.setting("CHANnel#:DISPlay", "shown", switch)
        self.setting("CHANnel#:COUPling", "coupling", lambda text: choice(text, "AC", "DC"))
        self.setting("CHANnel#:OFFSet", "offset")
        self.setting("CHANnel#:SCALe", "volts_per_division", partial(number, low=1e-3, high=10))
        self.setting("ACQuire:TYPE", "type", lambda text: choice(text, "NORM", "AVER"))
        self.setting("TRIGger:SWEep", "sweep", lambda text: choice(text, "AUTO", "NORM"))
        self.setting("WAVeform:SOURce", "source", lambda text: choice(text, f"CHAN{self.channel}"))
        self.setting("WAVeform:FORMat", "form", lambda text: choice(text, "BYTE", "WORD"))
        self.add("WAVeform:PREamble", get=lambda: ",".join(f"{value:+.8E}" for value in self.preamble()))
        self.add("WAVeform:DATA", get=lambda: block(self.data()))

    def record(self, points, seconds):
        self.step = seconds / points
        self.volts = self.probe(self.step * np.arange(points))


class InfiniiVision(Scope):
    identity = "KEYSIGHT TECHNOLOGIES,DSO-X 3024T,MY55000001,07.50.2021102830"

    def __init__(self):
        super().__init__()
        self.points, self.order, self.unsigned, self.gaps = 1000, "MSBF", False, 0
        self.setting("TIMebase:MODE", "timebase", lambda text: choice(text, "MAIN", "ROLL"))
        self.setting("TIMebase:SCALe", "seconds_per_division", partial(number, low=2e-9, high=50))
        self.setting("WAVeform:BYTeorder", "order", lambda text: choice(text, "LSBF", "MSBF"))
        self.setting("WAVeform:UNSigned", "unsigned", switch)
        self.setting("WAVeform:POINts:MODE", "mode", lambda text: choice(text, "RAW", "NORM"))
        self.setting("WAVeform:POINts", "points", partial(number, low=100, high=4e6))
        self.add("DIGitize", self._digitize)

    def _digitize(self, text):
        choice(text, f"CHAN{self.channel}")
        assert self.sweep == "AUTO", "it would wait for a trigger for ever"
        # It gives a whole fraction of its own record, never quite what was asked.
        self.record(int(self.points * 0.961), 10 * self.seconds_per_division)

    def preamble(self):
        increment = 8.2 * self.volts_per_division / 65536
        return 1, 0, len(self.volts), 1, self.step, -0.01, 0, increment, self.offset + 300 * increment, 32768

    def data(self):
        assert (self.form, self.mode, self.unsigned) == ("WORD", "RAW", True)
        *_, increment, origin, reference = self.preamble()
        codes = np.clip(np.rint(((self.volts - origin) / increment + reference) / 256), 1, 255) * 256
        if self.gaps:
            self.gaps, codes[1000:1100] = self.gaps - 1, 0
        return codes.astype("<u2" if self.order == "LSBF" else ">u2").tobytes()


class RigolDs1000z(Scope):
    identity = "RIGOL TECHNOLOGIES,DS1054Z,DS1ZA000000001,00.04.04.SP4"
    channel = 2

    def __init__(self):
        super().__init__()
        self.state, self.depth, self.first, self.last = "STOP", 12000, 1, 1200
        self.setting("TIMebase[:MAIN]:SCALe", "seconds_per_division", self._step)
        self.setting("WAVeform:MODE", "mode", lambda text: choice(text, "RAW", "NORM"))
        self.setting("WAVeform:STARt", "first", lambda text: int(number(text, 1, self.depth)))
        self.setting("WAVeform:STOP", "last", lambda text: int(number(text, 1, self.depth)))
        self.setting("ACQuire:MDEPth", "depth", self._depth, str)
        self.channels_on = 1
        for header, state in (("RUN", "AUTO"), ("STOP", "STOP"), ("SINGle", "WAIT")):
            self.add(header, lambda _, state=state: setattr(self, "state", state))
        self.add("TFORce", self._force)
        self.add("TRIGger:STATus", get=lambda: self.state)

    def _step(self, text):
        choice(f"{number(text):.2e}"[:4], "1.00", "2.00", "5.00")
        return number(text)

    def _depth(self, text):
        if self.state == "STOP":
            raise Refused('-221,"Settings conflict"')
        # The channels share the memory. A depth that is not on the menu changes nothing, and is no error.
        share = {1: 1, 2: 2, 3: 4, 4: 4}[self.channels_on]
        return int(text) if int(text) * share in (12_000, 120_000, 1_200_000, 12_000_000) else self.depth

    def scramble(self, rng):
        super().scramble(rng)
        self.channels_on = rng.randint(1, 4)

    def _force(self, _):
        if self.state == "WAIT":
            self.record(self.depth, 12 * self.seconds_per_division)
            self.state = "STOP"

    def preamble(self):
        # Some firmware gives the screen's 1200 points here whatever the memory holds.
        return 0, 2, 1200, 1, self.step, -0.01, 0, self.volts_per_division / 25, 3, 127

    def data(self):
        assert (self.form, self.mode, self.state) == ("BYTE", "RAW", "STOP")
        if self.last - self.first >= 250_000:
            raise Refused('-222,"Data out of range"')
        *_, increment, origin, reference = self.preamble()
        codes = self.volts[self.first - 1 : self.last] / increment + origin + reference
        return np.clip(np.rint(codes), 0, 255).astype("u1").tobytes()


SCOPES = {"keysight-infiniivision": InfiniiVision, "rigol-ds1000z": RigolDs1000z}
