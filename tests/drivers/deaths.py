"""Real processes that light an LED and then die. `benchmarks.deaths` times every way."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import pairwise

import tomli_w

ALLOWED_S = 8.0
OPENING = """
import signal, sys, threading, time, hwloop
from contextlib import ExitStack

def light(stack):
    rig = stack.enter_context(hwloop.open_bench(hwloop.load_bench("lit.toml")))
    stack.enter_context(rig.tone(1e5, 1.0))
    return rig

def run(watched=True):
    with ExitStack() as stack:
        rig = light(stack)
        while True:
            time.sleep(0.05)
            if watched:
                rig.measure_bias()
"""
WAYS_TO_ABANDON = {
    "Ctrl-C while a thread runs": "thread = threading.Thread(target=run); thread.start(); thread.join()",
    "Ctrl-C while a thread sleeps": "thread = threading.Thread(target=run, args=[0]); thread.start(); thread.join()",
    "Ctrl-C with a daemon thread": "threading.Thread(target=run, daemon=True).start(); time.sleep(99)",
    "Ctrl-C with a pool": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor() as pool: pool.submit(run).result()"
    ),
    "a thread that ends with the bench open": (
        "stack = ExitStack(); threading.Thread(target=light, args=[stack]).start(); time.sleep(99)"
    ),
}


def write_bench(lab, folder, **settings):
    """With a supply and a generator, and the default ramp."""
    lab.add_supply()
    lab.add_generator()
    del lab.settings["bias.ramp_a_per_s"]
    (folder / "lit.toml").write_text(tomli_w.dumps(lab.bench(**settings).table()))


def wait_until_lit(lab):
    lab.generators[0].wait_for(lambda: lab.generators[0].on)
    time.sleep(0.1)


@contextmanager
def lit(lab, folder, script="run()"):
    """A process in a group of its own, once it is driving the LED. It leaves no core file."""
    start = OPENING
    if os.name == "posix":
        start += "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        start += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        start += "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
    command = [sys.executable, "-c", start + script]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until_lit(lab)
            yield process
        finally:
            process.kill()


@contextmanager
def lit_by_a_kernel(lab, folder):
    """An IPython kernel, in which the run goes on in the background, so that a restart cannot interrupt it."""
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc" if os.name == "posix" else "tcp")
    manager.ip = str(folder / "kernel") if os.name == "posix" else "127.0.0.1"
    manager.connection_file = str(folder / "kernel.json")
    manager.start_kernel(cwd=str(folder), env=os.environ | {"IPYTHONDIR": str(folder)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute(OPENING + "threading.Thread(target=run, daemon=True).start()")
        wait_until_lit(lab)
        yield manager
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def seconds_until_off(lab, death):
    """From the instruments' own logs: the drive stopped first, and the bias came down in small steps."""
    supply, generator = lab.supply, lab.generators[0]
    lit_a, since, died_at = supply.level, len(supply.log), time.monotonic()
    assert supply.on
    assert generator.on
    death()
    supply.wait_for(lambda: not supply.log[-1].on, 30)
    stopped = next(entry.time for entry in generator.log if entry.time > died_at and not entry.on)
    assert stopped < next(entry.time for entry in supply.log[since:] if entry.level < lit_a)
    levels = [lit_a, *(entry.level * entry.on for entry in supply.log[since:])]
    assert all(0 <= before - after <= 0.0041 for before, after in pairwise(levels))
    return next(entry.time for entry in supply.log[since:] if not entry.on) - died_at


def fatal_signals():
    """Those that end or stop Python. It ignores SIGPIPE and SIGXFSZ, and a stop for the terminal needs a terminal."""
    harmless = ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGPIPE", "SIGXFSZ", "SIGTTIN", "SIGTTOU")
    return [number for number in signal.Signals if number.name not in harmless]
