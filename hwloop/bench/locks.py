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
        for address in sorted({address for config in configs for address in config.addresses()}):
            # A bench PC has several users, and each must be able to take the lock.
            lock = FileLock(lock_path(address), timeout=0, mode=0o666)
            try:
                stack.enter_context(lock)
            except Timeout:
                raise RunError(
                    f"The device at {address} is in use by another hwloop run. Wait for that run, or stop it with "
                    "Ctrl-C, which also switches its outputs off."
                ) from None
            except OSError as error:
                raise RunError(
                    f"Cannot lock the device at {address} with {lock.lock_file}: {error.strerror}. Set "
                    "HWLOOP_LOCK_FOLDER to a folder that every user of this bench can write in."
                ) from None
        yield
