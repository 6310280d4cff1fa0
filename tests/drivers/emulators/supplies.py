"""Bias sources, each with the simulated LED across its terminals."""

from functools import cache, partial

from scipy.optimize import brentq

from hwloop.channel.optics import Led
from tests.drivers.emulators.server import Instrument, Refused, choice, number, switch

LED = Led()
WRONG_MODE_A = 0.8
"""What the LED takes from a source that comes on in another mode, or plays an old list."""


@cache
def amps_at(volts):
    return brentq(lambda amps: LED.forward_v(amps) - volts, 0, 100) if volts > LED.forward_v(0) else 0.0


class Supply(Instrument):
    least_a = 0.0

    def __init__(self):
        super().__init__()
        # As another user might have left it: a large current, and a voltage limit that protects nothing.
        self.level, self.limit_v, self.mode = 1.0, 21.0, "VOLT"
        self.open_circuit, self.share = False, 1.0
        self.error_a = self.misreading_a = 0.0
        self.swept_a = 0.0
        """The most that a reading has ever pushed through the LED."""

    def scramble(self, rng):
        super().scramble(rng)
        self.level, self.limit_v = rng.uniform(0.002, 1), rng.uniform(2.5, 21)
        if self.mode not in ("CURR", "CC") and rng.random() < 0.5:
            self.mode = {"VOLT": "CURR", "PWM": "CC"}[self.mode]

    @property
    def limited(self):
        return self.on and self.level > 0 and (self.open_circuit or self.level > amps_at(self.limit_v))

    @property
    def is_constant(self):
        return self.mode in ("CURR", "CC")

    @property
    def amps(self):
        if not self.on or self.open_circuit:
            return 0.0
        if not self.is_constant:
            return WRONG_MODE_A
        return amps_at(self.limit_v) if self.limited else max(0.0, self.level * self.share + self.error_a)

    @property
    def volts(self):
        return self.limit_v if self.limited else LED.forward_v(self.amps)

    def basics(self, current, limit, output, words=("0", "1")):
        self.setting(current, "level", partial(number, low=self.least_a, high=1.05))
        if limit:
            self.setting(limit, "limit_v", partial(number, low=0.02, high=30))
        self.setting(output, "on", switch, lambda on: words[on])


class Keithley2400(Supply):
    identity = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,1234567,C30"

    def __init__(self):
        super().__init__()
        self.elements, self.ohms, self.all_functions = ["CURR"], "AUTO", False
        self.basics("SOURce:CURRent[:LEVel]", "SENSe:VOLTage:PROTection", "OUTPut[:STATe]")
        self.setting("SOURce:FUNCtion", "mode", lambda text: choice(text, "CURR", "VOLT"), str)
        self.setting("SOURce:CURRent:RANGe:AUTO", "auto_range", switch)
        self.setting("SENSe:RESistance:MODE", "ohms", lambda text: choice(text, "MAN", "AUTO"), str)
        self.setting("FORMat:ELEMents", "elements", lambda text: text.split(","), ",".join)
        self.add("SENSe:FUNCtion:ALL", self._measure_all)
        self.add("READ", get=self._read)
        self.mode_setting("SOURce:CURRent:MODE", "FIX", "SWE", "LIST")
        self.mode_setting("TRIGger:COUNt", "1", "25")
        self.mode_setting("ARM:COUNt", "1", "3")
        self.mode_setting("TRIGger:SOURce", "IMM", "TLIN")
        self.mode_setting("ARM:SOURce", "IMM", "BUS")
        self.mode_setting("SOURce:CLEar:AUTO", "0", "1")
        self.mode_setting("FORMat:DATA", "ASC", "SRE")

    def meddle(self, rng):
        self._scramble_modes(rng)

    def _measure_all(self, _):
        if self.ohms == "AUTO":
            raise Refused('-221,"Settings conflict"')
        self.all_functions = True

    def _read(self):
        if not self.on:
            raise Refused('+803,"Not permitted with OUTPUT off"')
        values = {"VOLT": self.volts if self.all_functions else 9.91e37, "CURR": self.amps, "RES": 9.91e37}
        modes = self.modes
        if (modes["TRIGger:SOURce"], modes["ARM:SOURce"]) != ("IMM", "IMM"):
            return None
        if modes["SOURce:CURRent:MODE"] != "FIX":
            self.swept_a = WRONG_MODE_A
        self.on = modes["SOURce:CLEar:AUTO"] == "0"
        if modes["FORMat:DATA"] != "ASC":
            return b"#0\x3d\xb8\x51\xec"
        count = int(modes["TRIGger:COUNt"]) * int(modes["ARM:COUNt"])
        return ",".join(f"{values.get(name, 21508):+.6E}" for name in self.elements * count)


class Keithley2450(Supply):
    identity = "KEITHLEY INSTRUMENTS,MODEL 2450,04096331,1.7.12b"

    def __init__(self):
        super().__init__()
        self.language, self.sense = "SCPI", "CURR"
        self.basics("SOURce:CURRent[:LEVel]", "SOURce:CURRent:VLIMit", "OUTPut[:STATe]")
        self.setting("SOURce:FUNCtion", "mode", lambda text: choice(text, "CURR", "VOLT"), str)
        self.setting("SOURce:CURRent:RANGe:AUTO", "auto_range", switch)
        self.add("SENSe:FUNCtion", self._measure)
        self.add("*LANG", get=lambda: self.language)
        self.add("READ", get=lambda: f"{self.amps if self.sense == 'CURR' else self.volts:.6E}")
        self.add("SOURce:CURRent:VLIMit:TRIPped", get=lambda: str(int(self.limited)))

    def scramble(self, rng):
        super().scramble(rng)
        self.sense = rng.choice(["CURR", "VOLT"] if self.mode == "CURR" else ["CURR", "VOLT", "RES"])

    def _measure(self, text):
        if self.sense == "RES":  # The manual warns that a new measure function may change the source's.
            self.mode = "VOLT"
        self.sense = choice(text, "CURR", "VOLT")


class _ChannelLists(Supply):
    channel = 2
    listed = ("MEAS",)

    def __init__(self):
        super().__init__()
        self.add("MEASure:VOLTage", get=lambda: f"{self.volts:+.8E}")
        self.add("MEASure:CURRent", get=lambda: f"{self.amps:+.8E}")

    def arguments(self, header, text):
        if not header.startswith(self.listed):
            return text
        if not text.endswith(f"(@{self.channel})"):
            raise Refused('-109,"Missing parameter"')
        return text.rpartition(",")[0]


class KeysightB2900(_ChannelLists):
    identity = "Keysight Technologies,B2902A,MY51140001,3.4.2011.5100"

    def __init__(self):
        super().__init__()
        self.basics("SOURce#:CURRent", "SENSe#:VOLTage:PROTection", "OUTPut#[:STATe]")
        self.setting("SOURce#:FUNCtion:MODE", "mode", lambda text: choice(text, "CURR", "VOLT"), str)
        self.mode_setting("SOURce#:CURRent:MODE", "FIX", "SWE", "LIST")
        self.mode_setting("SOURce#:FUNCtion:SHAPe", "DC", "PULS")
        self.mode_setting("SOURce#:CURRent:RANGe:AUTO", "1", "0")
        self.mode_setting("FORMat:DATA", "ASC", "REAL")

    def arguments(self, header, text):
        if header.startswith("MEAS") and self.modes["SOURce#:CURRent:MODE"] != "FIX":
            self.swept_a = WRONG_MODE_A
        return super().arguments(header, text)


class KeysightE36300(_ChannelLists):
    identity = "Keysight Technologies,E36312A,MY59001234,2.1.0-1.0.4-1.12"
    listed = ("MEAS", "VOLT", "CURR", "OUTP")
    least_a = 0.001
    """On its second channel. The first takes 2 mA or more."""

    def __init__(self):
        super().__init__()
        self.mode = "CURR"
        self.basics("CURRent", "VOLTage", "OUTPut[:STATe]")


class RigolDp800(Supply):
    identity = "RIGOL TECHNOLOGIES,DP832,DP8C000000001,00.01.16"
    channel = 2

    def __init__(self):
        super().__init__()
        self.mode, self.selected = "CURR", 1
        tail = "[:LEVel][:IMMediate][:AMPLitude]"
        self.basics(f"[SOURce:]CURRent{tail}", f"[SOURce:]VOLTage{tail}", "OUTPut[:STATe]", ("OFF", "ON"))
        self.setting("INSTrument:NSELect", "selected")
        self.add("MEASure:VOLTage[:DC]", get=lambda: f"{self.volts:.4f}")
        self.add("MEASure:CURRent[:DC]", get=lambda: f"{self.amps + self.misreading_a:.4f}")
        self.mode_setting("TIMEr:STATe", "OFF", "ON")
        self.add("OUTPut:MODE", get=lambda: "CV" if self.limited else "CC")

    @property
    def is_constant(self):
        return self.modes["TIMEr:STATe"] == "OFF"

    def scramble(self, rng):
        super().scramble(rng)
        self.selected = rng.randint(1, 3)
        self.error_a, self.misreading_a = rng.uniform(-0.01, 0.01), rng.uniform(-0.005, 0.005)

    def arguments(self, header, text):
        if self.selected != self.channel and header.startswith((":SOUR", ":OUTP", ":MEAS", ":TIME")):
            raise Refused('-221,"Nothing is wired to that channel"')
        return text


class ThorlabsDc2200(Supply):
    identity = "Thorlabs,DC2200,M00000001,1.0.1"

    def __init__(self):
        super().__init__()
        self.mode, self.limit_a = "PWM", 2.0
        self.basics("SOURce1:CCURent:CURRent", None, "OUTPut1:STATe")
        self.setting("SOURce1:MODE", "mode", lambda text: choice(text, "CC", "PWM"), str)
        self.setting("SOURce1:CURRent:LIMit:AMPLitude", "limit_a")
        self.add("SENSe3:CURRent:DATA", get=lambda: f"{self.amps:.6E}")

    def scramble(self, rng):
        super().scramble(rng)
        self.limit_v = 21.0


SUPPLIES = {
    "keithley2400": Keithley2400,
    "keithley2450": Keithley2450,
    "keysight-b2900": KeysightB2900,
    "keysight-e36300": KeysightE36300,
    "rigol-dp800": RigolDp800,
    "thorlabs-dc2200": ThorlabsDc2200,
}
