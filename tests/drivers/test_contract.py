"""The contract, for the simulator and the VISA drivers. With `--bench FILE`, for that bench alone."""

import pytest

from hwloop import load_bench
from tests.drivers.contract import Contract

SIMULATED = {
    "sim-radio": {},
    "sim-vlc": {"ac.driver": "sim"},
    "sim-vlc, by hand": {"bias.driver": "manual", "bias.ramp_a_per_s": 10.0},
}
# Between them these have every supply, generator and scope.
ON_THE_SIMULATED_RADIO = [
    ("keithley2400", "keysight-33500"),
    ("keysight-b2900", "tektronix-afg"),
    ("keysight-e36300", "rigol-dg1000z"),
    ("thorlabs-dc2200", None),
]
SCPI_ALONE = [
    ("keysight-33500", "keysight-infiniivision", "keithley2450"),
    ("tektronix-afg", "rigol-ds1000z", "rigol-dp800"),
]


def pytest_generate_tests(metafunc):
    own = metafunc.config.getoption("--bench")
    cases = [own] if own else [*SIMULATED, *ON_THE_SIMULATED_RADIO, *SCPI_ALONE]
    metafunc.parametrize(
        "case", cases, ids=lambda case: case if isinstance(case, str) else "+".join(filter(None, case))
    )


class TestContract(Contract):
    @pytest.fixture
    def bench(self, case, lab, pytestconfig):
        if pytestconfig.getoption("--bench"):
            yield load_bench(case)
        elif case in SIMULATED:
            yield load_bench(case.partition(",")[0], SIMULATED[case])
        elif case in SCPI_ALONE:
            lab.vxi11 = True  # test_awg_scope.py has these on plain sockets
            lab.add_awg_and_scope(*case)
            yield lab.bench("awg-scope-vlc", waveform__symbols_per_frame=12, radio__awg__points=16384)
        else:
            lab.add_supply(case[0])
            if case[1]:
                lab.add_generator(case[1])
            yield lab.bench()
        for instrument in lab.instruments:
            assert not instrument.refused
            assert not instrument.on
