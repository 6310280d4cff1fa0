"""The limits that hold whatever the driver. They are checked when a bench is loaded, before any device is opened."""

import math
from collections.abc import Mapping
from typing import Any

from hwloop.bench.config import ROLES, Bench
from hwloop.bench.keys import flatten
from hwloop.bench.problems import show
from hwloop.bench.registry import device_class
from hwloop.errors import InputError

_ROUNDING = 1e-9


def check_limits(bench: Bench) -> None:
    """Refuse a bench that could exceed its `[limits]` with any samples."""
    limits, radio = bench.limits, bench.radio
    if radio is not None and limits.max_tx_gain_db is not None and radio.tx_gain_db > limits.max_tx_gain_db:
        raise InputError(
            f"radio.tx_gain_db = {radio.tx_gain_db:g}: must be at most limits.max_tx_gain_db, "
            f"{limits.max_tx_gain_db:g}."
        )
    if bench.bias is None and bench.drive is None and bench.ac is None:
        return
    needed = {"[bias]": bench.bias, "[drive]": bench.drive, "limits.max_current_a": limits.max_current_a}
    if bench.bias is None or bench.drive is None or limits.max_current_a is None:
        missing = " and ".join(name for name, value in needed.items() if value is None)
        raise InputError(f"A bench with an LED must state {missing}. Take the limits from the LED's data sheet.")
    _check_full_scale(bench)

    bias_a, peak_a = bench.bias.current_a, _peak_a(bench)
    both = f"bias.current_a = {bias_a:g} with drive.vpp = {bench.drive.vpp:g}"
    both += f" and radio.tx_gain_db = {radio.tx_gain_db:g}" if radio and radio.tx_gain_db > 0 else ""
    if error_a := bench.bias.setting_error_a(bias_a):
        both += f", from a supply that may be {error_a:.3g} A out,"
    if bias_a + error_a + peak_a > limits.max_current_a * (1 + _ROUNDING):
        raise InputError(
            f"{both} peaks at {bias_a + error_a + peak_a:g} A: it must stay within limits.max_current_a, "
            f"{limits.max_current_a:g}. Lower the bias or the drive."
        )
    reverse_v = (peak_a - max(bias_a - error_a, 0)) / bench.drive.amps_per_volt
    if reverse_v > limits.max_reverse_v + _ROUNDING:
        raise InputError(
            f"{both} puts {reverse_v:g} V of reverse bias on the LED: it must stay within limits.max_reverse_v, "
            f"{limits.max_reverse_v:g}. Raise the bias or lower the drive."
        )


def ceiling_a(bench: Bench) -> float:
    """The highest bias that may be set with no drive. Only switching off can meet a bench that states none."""
    if (limit_a := bench.limits.max_current_a) is None or bench.bias is None:
        return math.inf
    return limit_a - bench.bias.setting_error_a(limit_a)


def describe_limits(bench: Bench) -> str:
    """How near a bench that keeps its limits comes to them."""
    limits, parts = bench.limits, []
    if bench.bias is not None and bench.drive is not None:
        bias_a, peak_a = bench.bias.current_a, _peak_a(bench)
        error_a = bench.bias.setting_error_a(bias_a)
        parts.append(f"the LED peaks at {bias_a + error_a + peak_a:.3g} A of {limits.max_current_a:g}")
        reverse_v = max(0, peak_a - max(bias_a - error_a, 0)) / bench.drive.amps_per_volt
        parts.append(f"reverse bias is {reverse_v:.3g} V of {limits.max_reverse_v:g}")
    if bench.radio is not None and limits.max_tx_gain_db is not None:
        parts.append(f"transmit gain is {bench.radio.tx_gain_db:g} dB of {limits.max_tx_gain_db:g}")
    return ", ".join(parts) or "none is stated, and there is no LED"


def _peak_a(bench: Bench) -> float:
    """What full scale adds to the bias. An amplifier is trusted to add its gain, but not to take any away."""
    assert bench.drive is not None
    gain_db = min(max(bench.radio.tx_gain_db, 0), 600) if bench.radio is not None else 0
    return float(bench.drive.peak_a * 10 ** (gain_db / 20))


def _check_full_scale(bench: Bench) -> None:
    radio, drive = bench.radio, bench.drive
    if radio is None or drive is None:
        return
    if radio.sets_drive:
        if radio.full_scale_vpp is not None:
            raise InputError(f"radio.full_scale_vpp has no use with {radio.driver}, which sets drive.vpp itself.")
    elif radio.full_scale_vpp is None:
        raise InputError(
            "radio.full_scale_vpp is missing: a radio that drives an LED must state the peak-to-peak voltage that "
            "full-scale samples put on the LED's input."
        )
    elif drive.vpp > radio.full_scale_vpp:
        raise InputError(f"drive.vpp = {drive.vpp:g}: must be at most radio.full_scale_vpp, {radio.full_scale_vpp:g}.")
    elif not bench.waveform.is_real:
        raise InputError("waveform.if_hz = 0: must be above 0, since an LED takes a real signal.")


def check_overrides(stated: Mapping[str, Any], bench: Bench) -> None:
    """Refuse overrides that loosened the limits, or changed the wiring that they rest on.

    `stated` holds the dotted keys before the overrides. A value that it leaves open may be given by one.
    """
    now = flatten(bench.table())

    def refuse(key: str, rule: str, old: object) -> InputError:
        given = f"{key} = {show(now[key])}" if key in now else f"Without {key}"
        return InputError(f"{given}: --set and --sweep cannot {rule}, which is {show(old)}. Edit the bench file.")

    for key in (f"limits.{name}" for name in type(bench.limits).model_fields):
        old = stated.get(key, 0.0 if key == "limits.max_reverse_v" else None)
        if isinstance(old, int | float) and (key not in now or now[key] > old):
            raise refuse(key, "raise or remove this limit", old)

    for key in (f"{role}.{name}" for role, config in bench.devices.items() for name in config.wiring_keys):
        if key in stated and key in now and now[key] != stated[key]:
            raise refuse(key, "change the wiring that the limits rest on", stated[key])

    # In a simulation this key is the physics. On hardware it is only a claim, and a lower one hides current.
    key = "drive.amps_per_volt"
    drives = [device_class(role, config.driver) for role, config in bench.devices.items() if role != "bias"]
    hardware = not all(drive.simulated for drive in drives)
    if hardware and isinstance(old := stated.get(key), int | float) and now.get(key, 0) < old:
        raise refuse(key, "lower the figure that the limits rest on", old)


def check_same_rig(first: Bench, other: Bench) -> None:
    """Refuse a setting that the devices opened for `first` cannot be brought to."""
    before, after = flatten(first.table()), flatten(other.table())
    for role in ROLES:
        config = first.devices.get(role)
        fixed = (*config.address_keys, *config.fixed_keys) if config else ()
        for name in ("driver", *fixed):
            if before.get(key := f"{role}.{name}") != after.get(key):
                driver = f" with the {config.driver} driver" if config and name != "driver" else ""
                raise InputError(f"{key} cannot change during a run{driver}. Record each value in a run of its own.")
