"""From whatever names a receiver to the receiver itself."""

from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike
from typing import Any

from hwloop.errors import InputError
from hwloop.inputs import user_path
from hwloop.modelfile import read_model
from hwloop.scoring.functions import Function, OwnFunction, untrained_receiver
from hwloop.scoring.receivers import CLASSICAL, NamedReceiver

Choice = str | PathLike[str] | Function | tuple[str | PathLike[str], Any]
"""A classical receiver's name, a model's path, a function, `FILE.py:NAME`, or a path with its `torch.nn.Module`."""
Choices = Iterable[Choice] | str | PathLike[str] | Function | None


def load_receiver(receiver: Choice, module: Any = None) -> NamedReceiver:
    """Any receiver as a function from a batch of frames to soft `symbols`, `labels` and `llrs`.

    `receiver` is `linear`, `id`, `tree`, `widely-linear`, a model's path, `FILE.py:NAME` or a function. The weights of
    your own network need their `module`.
    """
    if isinstance(receiver, tuple):
        return load_receiver(*receiver)
    if untrained := untrained_receiver(receiver):
        return untrained
    name = str(receiver)
    if not user_path(name).is_file():
        nearest = get_close_matches(name.lower(), CLASSICAL, 1)
        raise InputError(
            f"The receiver {name} must be {', '.join(CLASSICAL)}, FILE.py:NAME or a file that `hwloop train` wrote, "
            "and there is no such file." + "".join(f" Did you mean {close}?" for close in nearest)
        )
    model = read_model(name)  # Torch takes seconds to load, so a wrong file is refused first.
    from hwloop.learn.receivers.models import TrainedReceiver

    return TrainedReceiver(model, name, module)


def load_receivers(choices: Choices) -> list[NamedReceiver]:
    """In order. Functions that share a name, as lambdas do, have their place in the list added to it."""
    listed = [choices] if isinstance(choices, str | PathLike) or callable(choices) else list(choices or [])
    receivers = [load_receiver(choice) for choice in listed]
    names = [receiver.name for receiver in receivers]
    for place, receiver in enumerate(receivers, 1):
        if isinstance(receiver, OwnFunction) and names.count(receiver.name) > 1:
            receiver.name = f"{receiver.name} {place}"
    return receivers
