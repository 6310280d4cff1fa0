"""Function generators. Each is a 50-ohm source, and its load setting only rescales what it shows."""

import math
import re
from functools import partial

import numpy as np

from tests.drivers.emulators.server import Instrument, Refused, choice, number, switch


class Generator(Instrument):
    wired_ohm = 50.0
    """What the output really drives."""

    def __init__(self):
        super().__init__()
        # As another user might have left it.
        self.load, self.unit, self.level, self.offset = math.inf, "DBM", 3.0, 3.0
        self.shape, self.frequency, self.record, self.most_vpp = "SQU", 1e3, None, 20.0

    def scramble(self, rng):
        super().scramble(rng)
        self.load, self.unit = rng.choice([50.0, 75.0, math.inf]), rng.choice(["VPP", "VRMS", "DBM"])
        self.level, self.offset = rng.uniform(0.1, 6), rng.uniform(-2, 2)

    def switches(self, *names):
        for name in names:
            self.mode_setting(f"SOURce#:{name}:STATe", "0", "1")

    def basics(self, load, output, words=("0", "1")):
        self.add(load, self._set_load, lambda: f"{min(self.load, 9.9e37):+.6E}")
        self.setting(output, "on", switch, lambda on: words[on])
        self.setting("SOURce#:VOLTage:UNIT", "unit", lambda text: choice(text, "VPP", "VRMS", "DBM"), str)

    def _set_load(self, text):
        load = math.inf if text.upper() == "INF" else number(text, 1, 1e4)
        scale = (1 + 50 / self.load) / (1 + 50 / load)
        self.load, self.level, self.offset = load, self.level * scale, self.offset * scale

    def set_amplitude(self, text):
        digits, unit = re.fullmatch(r"(.*?)(VPP|VRMS|DBM)?", text).groups()
        value, unit = number(digits), unit or self.unit
        rms = math.sqrt(0.05 * 10 ** (value / 10)) if unit == "DBM" else value
        vpp = value if unit == "VPP" else rms * math.sqrt(8)
        if not 0.001 <= vpp <= 20 / (1 + 50 / self.load) - 2 * abs(self.offset):
            raise Refused('-222,"Data out of range"')
        self.level = min(float(f"{vpp:.4g}"), self.most_vpp)

    def amplitude(self):
        rms = self.level / math.sqrt(8)
        return f"{ {'VPP': self.level, 'VRMS': rms, 'DBM': 10 * math.log10(rms**2 / 0.05)}[self.unit]:+.6E}"

    @property
    def delivered(self):
        """The amplitude and the offset at the LED's input."""
        scale = (1 + 50 / self.load) / (1 + 50 / self.wired_ohm)
        # Modulation, or a second signal, may add as much again.
        extra = 2 if any(value not in ("0", "NONE", "") for value in self.modes.values()) else 1
        return extra * self.level * scale, self.offset * scale

    def period(self):
        """One turn of the output in volts, and how long it lasts."""
        vpp, offset = self.delivered
        if self.shape == "SIN":
            return offset + vpp / 2 * np.sin(2 * np.pi * np.arange(16) / 16), 1 / self.frequency
        assert self.shape in ("ARB", "EMEM")
        return offset + vpp / 2 * self.record, self.record_s


class Keysight33500(Generator):
    identity = "Agilent Technologies,33522B,MY52800001,5.02-1.19-2.00-58-00"

    def __init__(self):
        super().__init__()
        self.memory, self.rate, self.order = {}, 40e3, "NORM"
        self.basics("OUTPut#:LOAD", "OUTPut#")
        self.setting("SOURce#:FUNCtion", "shape", lambda text: choice(text, "SIN", "ARB"), str)
        self.setting("SOURce#:FREQuency", "frequency", partial(number, low=1e-6, high=30e6))
        self.add("SOURce#:VOLTage", self.set_amplitude, self.amplitude)
        self.setting("SOURce#:VOLTage:OFFSet", "offset")
        self.switches("BURSt", "SWEep", "AM", "FM", "PM", "SUM")
        self.mode_setting("SOURce#:COMBine:FEED", "NONE", "CH2")
        self.setting("FORMat:BORDer", "order", lambda text: choice(text, "NORM", "SWAP"), str)
        self.add("SOURce#:DATA:ARBitrary", self._store_floats)
        self.add("SOURce#:DATA:VOLatile:CLEar", lambda _: self.memory.clear())
        self.add("SOURce#:DATA:ARBitrary:DAC", self._store)
        self.add("SOURce#:FUNCtion:ARBitrary", self._select)
        self.setting("SOURce#:FUNCtion:ARBitrary:FILTer", "filter", lambda text: choice(text, "NORM", "STEP", "OFF"))
        self.setting("SOURce#:FUNCtion:ARBitrary:SRATe", "rate", partial(number, low=1e-6, high=250e6))

    def _store(self, text):
        name, *codes = text.split(",")
        codes = np.array(codes, int)
        if name in self.memory:
            raise Refused('+786,"Specified arb waveform already exists"')
        if not 8 <= len(codes) <= 65536 or np.abs(codes).max() > 32767:
            raise Refused('-222,"Data out of range"')
        self.memory[name] = codes / 32767

    def _store_floats(self, arguments):
        name, data = arguments
        values = np.frombuffer(data, "<f4" if self.order == "SWAP" else ">f4")
        if not (8 <= len(values) <= 2**24 and np.abs(values).max() <= 1):
            raise Refused('-222,"Data out of range"')
        self.memory[name.rstrip(",")] = values.astype(float)

    def _select(self, name):
        self.record = self.memory[choice(name, *self.memory)]

    @property
    def record_s(self):
        return len(self.record) / self.rate


class TektronixAfg(Generator):
    identity = "TEKTRONIX,AFG3022C,C010001,SCPI:99.0 FV:1.0.9"
    channel = 2

    def __init__(self):
        super().__init__()
        self.most_points, self.record = 65536, np.zeros(2)
        self.basics("OUTPut#:IMPedance", "OUTPut#:STATe")
        self.setting("SOURce#:FUNCtion:SHAPe", "shape", lambda text: choice(text, "SIN", "EMEM"), str)
        self.setting("SOURce#:FREQuency:FIXed", "frequency", partial(number, low=1e-6, high=25e6))
        self.add("SOURce#:VOLTage:AMPLitude", self.set_amplitude, self.amplitude)
        self.setting("SOURce#:VOLTage:OFFSet", "offset", lambda text: number(text.removesuffix("V")))
        self.switches("BURSt", "AM", "FM", "PM")
        self.mode_setting("SOURce#:COMBine:FEED", "", "NOIS", "EXT")
        self.add("DATA:DATA", self._store)
        self.add("DATA:POINts", get=lambda: str(len(self.record)))

    def _store(self, arguments):
        name, data = arguments
        choice(name, "EMEM,")
        codes = np.frombuffer(data, ">u2")[: self.most_points]
        if codes.max() > 16382:
            raise Refused('-222,"Data out of range"')
        self.record = codes / 8191 - 1

    @property
    def record_s(self):
        return 1 / self.frequency


class TektronixAfg1022(TektronixAfg):
    """Its load is set on the front panel alone, and it lacks most of its bigger sibling's modes."""

    identity = "TEKTRONIX,AFG1022,1731975,SCPI:99.0 FV:V1.2.3"

    def __init__(self, reports_load=False):
        super().__init__()
        self.most_points = 8192
        self._headers = [
            (pattern, None, get if reports_load else None) if "IMP" in pattern.pattern else (pattern, put, get)
            for pattern, put, get in self._headers
            if not any(word in pattern.pattern for word in ("UNIT", "COMB"))
        ]
        self.unit = "VPP"


class RigolDg1000z(Generator):
    identity = "Rigol Technologies,DG1062Z,DG1ZA000000001,03.01.12"

    def __init__(self):
        super().__init__()
        self.basics("OUTPut#:IMPedance", "OUTPut#[:STATe]", ("OFF", "ON"))
        self.switches("BURSt", "SWEep", "MOD", "SUM", "HARMonic")
        self.add("SOURce#:APPLy:SINusoid", self._apply)
        self.add("SOURce#:APPLy", get=lambda: f'"{self.shape},{self.frequency:E},{self.amplitude()},{self.offset:E},0"')

    def _apply(self, text):
        frequency, amplitude, offset, _ = text.split(",")
        self.shape, self.frequency, self.offset = "SIN", number(frequency, 1e-6, 60e6), number(offset)
        self.set_amplitude(amplitude)


GENERATORS = {"keysight-33500": Keysight33500, "tektronix-afg": TektronixAfg, "rigol-dg1000z": RigolDg1000z}
