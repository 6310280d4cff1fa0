"""A user's own function as a receiver."""

import re
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp

from hwloop.arrays import TINY, Array, power
from hwloop.capture.batches import FrameBatch
from hwloop.errors import InputError
from hwloop.inputs import reading
from hwloop.phy.detectors.detection import Detection
from hwloop.phy.layout import Layout
from hwloop.phy.llrs import MOST_LLR
from hwloop.phy.waveform import Waveform
from hwloop.scoring.receivers import CLASSICAL, Classical, Decided, NamedReceiver
from hwloop.scoring.user_files import UserFile

Function = Callable[[FrameBatch], Any]

_IN_FILE = re.compile(r"(?P<file>.+\.py)(?::(?P<name>[^:/\\]*))?", re.IGNORECASE)
_SCALES = 2.0 ** np.arange(-4, 10.5, 0.5)
"""What the variance of a function's estimates may be, against that of one-tap equalisation."""
_SURE_NATS = 10.0
"""By how much another scale must be likelier than 1."""
_DISTANCES = 2**14


class OwnFunction(NamedReceiver):
    """Checks what the function returns, and completes it to a `Detection`."""

    needs_samples = True
    file: UserFile | None = None

    def __init__(self, function: Function, name: str) -> None:
        self.function = function
        self.name = name

    def __call__(self, batch: FrameBatch) -> Detection:
        try:
            with self.file.importing() if self.file else nullcontext():
                returned = self.function(batch.copy())
        except (Exception, SystemExit) as error:
            raise InputError(f"The receiver {self.name} raised {_described(error)} {_expected(batch)}") from error
        values = self._checked(returned.llrs if isinstance(returned, Detection) else returned, batch)
        if np.iscomplexobj(values):
            return Detection.from_estimates(values, _variances(values, batch), batch.constellation)
        llrs = np.nan_to_num(values.astype(np.float32), posinf=MOST_LLR, neginf=-MOST_LLR)
        return Decided.from_llrs(llrs, batch.constellation)

    def require_suits(self, layout: Layout) -> None:
        """Only a call can tell."""

    def decides(self, waveform: Waveform) -> bool:
        return False

    def _checked(self, returned: Any, batch: FrameBatch) -> Array:
        if hasattr(returned, "is_floating_point"):  # A torch tensor, told without importing torch.
            if returned.is_floating_point():  # NumPy lacks some of torch's precisions.
                returned = returned.float()
            returned = (returned.cfloat() if returned.is_complex() else returned).numpy(force=True)
        shape = batch.rx_symbols.shape
        wanted = {"c": shape, "f": (*shape, batch.layout.waveform.bits_per_symbol)}
        if not isinstance(returned, np.ndarray):
            problem = "None" if returned is None else f"a {type(returned).__name__}"
        elif returned.shape != wanted.get(returned.dtype.kind):
            problem = f"{returned.dtype} {returned.shape}"
        elif np.isnan(returned).any() or (returned.dtype.kind == "c" and np.isinf(returned).any()):
            problem = "values that are not finite"
        else:
            return returned
        raise InputError(f"The receiver {self.name} returned {problem}. {_expected(batch)}")


def own_receiver(function: Function, name: str | None = None) -> NamedReceiver:
    """By default it has the function's name. What is a receiver already stays what it is."""
    if isinstance(function, NamedReceiver):
        receiver = copy(function)
        receiver.name = name or function.name
        return receiver
    name = name or getattr(function, "__name__", type(function).__name__)
    if hasattr(function, "state_dict") and not isinstance(function, type):
        raise InputError(
            f"The receiver {name} is a torch module, which takes tensors and not a batch. After `train_receiver`, use "
            "hwloop.load_receiver(MODEL, module), so that the frames that it was trained on are left out. Otherwise "
            "give a function that calls it."
        )
    return OwnFunction(function, name)


def untrained_receiver(choice: Function | str | PathLike[str]) -> NamedReceiver | None:
    """For a function, `FILE.py:NAME` or a classical receiver's name. None for what can only be a model's path."""
    if callable(choice):
        return own_receiver(choice)
    if not isinstance(choice, str | PathLike):
        raise InputError(f"The receiver {choice!r} must be a name, a model's path or a function.")
    if isinstance(choice, str) and choice.strip().lower() in CLASSICAL:
        return Classical(choice.strip().lower())
    return receiver_in_file(fspath(choice)) if is_in_file(fspath(choice)) else None


def is_in_file(choice: str) -> bool:
    """Whether `choice` has the form `FILE.py:NAME`, or lacks only the name."""
    return _IN_FILE.fullmatch(choice) is not None


def receiver_in_file(choice: str) -> NamedReceiver:
    """Run `FILE.py` as a module, and take its `NAME`."""
    parts = _IN_FILE.fullmatch(choice)
    assert parts is not None
    path = reading(parts["file"]).resolve()
    if not path.is_file():
        raise InputError(f"The receiver {choice}: there is no file {parts['file']}.")
    file = UserFile(path)
    try:
        names = file.run()
    except (Exception, SystemExit) as error:
        raise InputError(f"The receiver {choice} cannot be loaded: its file raised {_described(error, 2)}") from error
    if not callable(function := names.get(parts["name"])):
        own = [name for name, value in names.items() if getattr(value, "__module__", None) == names["__name__"]]
        raise InputError(
            f"The receiver {choice}: write {parts['file']}:NAME, where NAME is a function in that file. "
            f"It defines {', '.join(own) or 'none'}."
        )
    receiver = own_receiver(function, choice)
    if isinstance(receiver, OwnFunction):
        receiver.file = file
    receiver.origin = f"{path}:{parts['name']}"
    return receiver


def reloaded(origin: str, name: str) -> NamedReceiver:
    """In a worker, which runs the file once for all its tasks."""
    return _loaded_once(origin, name, Path(origin.rpartition(":")[0]).stat().st_mtime_ns)


@lru_cache(maxsize=16)
def _loaded_once(origin: str, name: str, changed_ns: int) -> NamedReceiver:
    receiver = receiver_in_file(origin)
    receiver.name = name
    return receiver


def _described(error: BaseException, depth: int = 1) -> str:
    """With the last line of the user's own file that it passed through, which is `depth` calls down."""
    calls = traceback.extract_tb(error.__traceback__)[depth:]
    own = [call for call in calls if call.filename == calls[0].filename]
    place = f" in line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
    return f"{type(error).__name__}{place}: {str(error).rstrip('.')}."


def _expected(batch: FrameBatch) -> str:
    shape = batch.rx_symbols.shape
    bits = batch.layout.waveform.bits_per_symbol
    absent = " These frames have no rx_samples; in `ber`, add --through-bench." if batch.rx_samples is None else ""
    return (
        f"A receiver takes one batch, and returns real LLRs (frames, symbols, carriers, bits), here {(*shape, bits)}, "
        f"or complex estimates (frames, symbols, carriers), here {shape}.{absent}"
    )


def _variances(estimates: Array, batch: FrameBatch) -> Array:
    """Those of one-tap equalisation, times the scale under which a sample of the estimates is likeliest."""
    points = batch.constellation
    variances = np.maximum(batch.noise / np.maximum(power(batch.channel), TINY)[:, None], TINY)
    chosen = np.unravel_index(
        np.random.default_rng(0).integers(estimates.size, size=max(_DISTANCES // len(points), 512)), estimates.shape
    )
    spread = np.broadcast_to(variances, estimates.shape)[chosen].astype(np.float64)
    distances = power(estimates[chosen].astype(np.complex128) - points[:, None]) / spread
    likelihoods = [logsumexp(distances / -scale, axis=0).sum() - len(spread) * np.log(scale) for scale in _SCALES]
    return np.asarray(variances * float(_SCALES[np.argmax(likelihoods + _SURE_NATS * (_SCALES == 1))]))
