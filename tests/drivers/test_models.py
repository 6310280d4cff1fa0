"""What is particular to each model of instrument, and to each kind of cable."""

import math
import os
import struct
import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from pyvisa_py.protocols.usbtmc import USBTMC

from hwloop import InputError, RunError, open_bench
from hwloop.bench.devices import BurstKey
from hwloop_drivers.visa.port import Port
from tests.drivers.emulators.generators import TektronixAfg1022
from tests.drivers.emulators.lab import assert_ramped_off


@pytest.mark.parametrize("mode", ["SWE", "LIST"])
@pytest.mark.parametrize("found_on", [False, True])
def test_a_2400_left_in_a_sweep_does_not_replay_it(lab, mode, found_on):
    supply = lab.add_supply("keithley2400")
    supply.modes |= {"SOURce:CURRent:MODE": mode, "TRIGger:COUNt": "25", "ARM:COUNt": "3"}
    supply.on, supply.mode, supply.level = found_on, "CURR", 0.05
    with open_bench(lab.bench()) as rig:
        assert rig.measure_bias().current_a == pytest.approx(0.09)
    assert supply.swept_a == 0
    assert (supply.modes["TRIGger:COUNt"], supply.modes["ARM:COUNt"]) == ("1", "1")


def test_an_e36300_is_never_asked_for_less_than_it_can_give(lab):
    supply = lab.add_supply("keysight-e36300")
    with open_bench(lab.bench()):
        pass
    assert not supply.refused
    assert_ramped_off(supply)
    assert lab.bench(bias__current_a=0.001).bias.least_current_a == 0.001
    with pytest.raises(InputError, match=r"bias\.current_a = 0\.001: must be at least 0\.002"):
        lab.bench(bias__current_a=0.001, bias__channel=1)


def test_a_dp800_is_held_to_its_data_sheet_and_the_limits_allow_for_it(lab):
    supply = lab.add_supply("rigol-dp800")
    supply.error_a, supply.misreading_a = 0.01, 0.005
    with open_bench(lab.bench()) as rig:
        assert rig.measure_bias().current_a == pytest.approx(0.105)
        supply.error_a = 0.012
        with pytest.raises(RunError, match="departed"):
            rig.measure_bias()
    with pytest.raises(InputError, match=r"may be 0\.0102 A out, peaks at 0\.15018 A"):
        lab.bench(limits__max_current_a=0.15)


def test_a_33500_takes_a_long_record_as_a_binary_block(lab, rng):
    lab.add_awg_and_scope()
    samples = rng.uniform(-0.2, 0.5, 70_000)
    lab.scope.probe = np.zeros_like
    with open_bench(lab.bench("awg-scope-vlc", radio__awg__points=70_000, radio__scope__points=400_000)) as rig:
        rig.exchange(samples, BurstKey(1))
    np.testing.assert_allclose(lab.awg.period()[0], samples, atol=2e-4)


@pytest.mark.parametrize(("channels_on", "points"), [(1, 120_000), (2, 600_000), (4, 300_000)])
def test_a_ds1000z_shares_its_memory_among_the_channels_that_are_on(lab, channels_on, points):
    lab.add_awg_and_scope(scope="rigol-ds1000z")
    lab.scope.channels_on, lab.scope.probe = channels_on, np.zeros_like
    with open_bench(lab.bench("awg-scope-vlc")) as rig:
        assert rig.read_back["radio"]["scope"]["points"] == lab.scope.depth == points
        assert not rig.exchange(np.zeros(60_000), BurstKey(1))[0].faults
    with pytest.raises(RunError, match="memory depth of 100000 points"):  # noqa: SIM117
        with open_bench(lab.bench("awg-scope-vlc", radio__scope__points=100_000)):
            pass


def play(lab, **settings):
    with open_bench(lab.bench(ac__timeout_s=0.3, **settings)) as rig, rig.tone(1e5, 1.5):
        return lab.generators[0].delivered


def test_an_afg1022_that_reports_its_load_plays_only_with_the_right_one(lab):
    generator = lab.add_generator("tektronix-afg", kind=lambda: TektronixAfg1022(reports_load=True))
    with pytest.raises(RunError, match="50 for the load"):
        play(lab)
    assert not any(entry.on for entry in generator.log)
    generator.load = 50.0
    assert play(lab) == (1.5, 0)


def test_an_afg1022_that_hides_its_load_plays_only_on_its_users_word(lab):
    generator = lab.add_generator("tektronix-afg", kind=TektronixAfg1022)
    generator.wired_ohm = math.inf
    with pytest.raises(RunError, match="Set it to high-z on the front panel, and add load_set_by_hand = true"):
        play(lab, ac__load="high-z")
    assert not any(entry.on for entry in generator.log)
    assert play(lab, ac__load="high-z", ac__load_set_by_hand=True) == (1.5, 0)


def test_a_long_write_over_usb_has_no_empty_transfer(lab, monkeypatch):
    """PyVISA-py's own USBTMC code, on an endpoint that notes each transfer's size and its end-of-message flag."""
    transfers = []
    usb = USBTMC.__new__(USBTMC)
    usb._btag = 0
    usb.usb_send_ep = SimpleNamespace(
        wMaxPacketSize=512, write=lambda data: transfers.append(struct.unpack_from("<4xLB", data)) or len(data)
    )
    usb.write(bytes(2000))
    assert (0, 0) in transfers, "PyVISA-py has been mended, so the port need not work around it"
    resource = SimpleNamespace(session=1, write_raw=usb.write, clear=lambda: None)
    library = SimpleNamespace(sessions={1: SimpleNamespace(interface=usb)})
    manager = SimpleNamespace(visalib=library, open_resource=lambda *_, **__: resource)
    monkeypatch.setattr("pyvisa.ResourceManager", lambda _: manager)
    lab.add_generator()
    port = Port(lab.bench(ac__resource="USB0::0x0957::0x2C07::MY1::INSTR").ac)
    port.open("DATA ")
    transfers.clear()
    port.write_long("DATA ", bytes(2000))
    assert transfers == [(2006, 1)]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_serial_instrument_gets_its_baud_rate_and_terminator(lab):
    import termios

    supply, (instrument_end, computer_end), seen = lab.add_supply("keithley2400"), os.openpty(), set()

    def serve():
        unread = b""
        with suppress(OSError):
            while True:
                *messages, unread = (unread + os.read(instrument_end, 4096)).split(b"\r")
                for message in messages:
                    _, _, control, _, speed, *_ = termios.tcgetattr(instrument_end)
                    seen.add((speed, bool(control & termios.CSTOPB)))
                    os.write(instrument_end, (supply._answer(message) or b"").replace(b"\n", b"\r"))

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    keys = {"resource": f"ASRL{os.ttyname(computer_end)}::INSTR", "baud_rate": 19200, "stop_bits": 2}
    with open_bench(lab.bench(bias__terminator="CR", **{f"bias__{key}": value for key, value in keys.items()})) as rig:
        assert rig.measure_bias().current_a == pytest.approx(0.09)
    os.close(computer_end)
    server.join(10)
    os.close(instrument_end)
    assert seen == {(termios.B19200, True)}
    assert_ramped_off(supply)


def test_serial_keys_are_checked(lab):
    lab.add_supply()
    with pytest.raises(InputError, match=r"bias\.baud_rate = 9600: is only for a serial port"):
        lab.bench(bias__baud_rate=9600)
    for given, end in [("CR+LF", "\r\n"), ("\r", "\r"), ("LF", "\n")]:
        assert lab.bench(bias__resource="ASRL3::INSTR", bias__terminator=given).bias.line_end == end
    with pytest.raises(InputError, match="must be 'none', 'xon-xoff'"):
        lab.bench(bias__resource="ASRL3::INSTR", bias__flow_control="hardware")
