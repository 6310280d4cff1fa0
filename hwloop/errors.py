"""The errors that users see. Each message is a sentence with the cause and the remedy."""

from hwloop.wording import for_the_caller


class HwloopError(Exception):
    """Base of every error that hwloop raises on purpose."""

    exit_status = 1

    def __str__(self) -> str:
        return for_the_caller(super().__str__())


class InputError(HwloopError, ValueError):
    """A config, an argument or a file is wrong."""

    exit_status = 2


class RunError(HwloopError):
    """The input was fine, but a device, the link or the disk failed."""
