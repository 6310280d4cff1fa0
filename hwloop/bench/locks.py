"""One run at a time holds a device. The system drops a lock when its process dies, however that happens."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hwloop.bench.devices import DeviceConfig
from hwloop.errors import RunError

LONGEST_TAKEOVER_S = 90.0
"""How long a guardian's try at switching off may take, with instruments that do not answer."""


class Unlockable(RunError):
    """The lock's file cannot be made."""


def lock_path(address: str) -> Path:
    """In a folder that is the same for every user and every shell, which the usual temporary folder is not."""
    common = os.environ.get("PUBLIC", "") if os.name == "nt" else "/tmp"
    common = common if os.access(common, os.W_OK) else tempfile.gettempdir()
    folder = Path(os.environ.get("HWLOOP_LOCK_FOLDER") or common)
    return folder / f"hwloop-{hashlib.sha256(address.encode()).hexdigest()[:32]}.lock"


@contextmanager
def holding(configs: Iterable[DeviceConfig]) -> Iterator[None]:
    """Hold all the hardware that `configs` name, or none of it."""
    with ExitStack() as stack:
        for address in _addresses(configs):
            try:
                stack.enter_context(_locked(address, lock_path(address), 0))
            except Timeout:
                raise RunError(
                    f"The device at {address} is in use by another hwloop run. Wait for that run, or stop it with "
                    "Ctrl-C, which also switches its outputs off."
                ) from None
        yield


@contextmanager
def guarding(configs: Iterable[DeviceConfig], wait_s: float = LONGEST_TAKEOVER_S) -> Iterator[None]:
    """The right to switch outputs off. A guardian has it before its run connects, and keeps it if that dies."""
    with ExitStack() as stack:
        for address in _addresses(configs):
            try:
                stack.enter_context(_locked(address, lock_path(f"guardian of {address}"), wait_s))
            except Timeout:
                raise RunError(
                    f"The device at {address} is still being switched off after an earlier run. Check that it answers."
                ) from None
        yield


def _addresses(configs: Iterable[DeviceConfig]) -> list[str]:
    return sorted({address for config in configs for address in config.addresses()})


@contextmanager
def _locked(address: str, path: Path, wait_s: float) -> Iterator[None]:
    # A bench PC has several users, and each must be able to take the lock.
    lock = FileLock(path, timeout=wait_s, mode=0o666, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise
    except OSError as error:
        raise Unlockable(
            f"Cannot lock the device at {address} with {path}: {error.strerror}. Set HWLOOP_LOCK_FOLDER to a folder "
            "that every user of this bench can write in."
        ) from None
    try:
        yield
    finally:
        lock.release()
