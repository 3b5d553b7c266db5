"""The exceptions that the package raises."""

from collections.abc import Iterable


class Error(Exception):
    """Base class of all errors."""


class ModelError(Error):
    """The model file is missing, damaged or contradicts itself."""


class UnsupportedError(Error):
    """The model is valid, but needs features that are not implemented. `reasons` lists them."""

    def __init__(self, *reasons: str) -> None:
        super().__init__(*reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        if len(self.reasons) == 1:
            return self.reasons[0]
        return "\n  ".join([f"{len(self.reasons)} parts are not supported:", *self.reasons])


class InputError(Error):
    """An argument, an option or an input array is wrong."""


class DeviceError(Error):
    """There is no usable device, a limit of it is exceeded, or its driver failed."""


class ForkError(DeviceError):
    """The process is a fork of one that has used OpenCL."""


def fork_error(consequence: str) -> ForkError:
    return ForkError(
        f"OpenCL does not survive a fork, and this process's parent has used it, {consequence}. "
        "Start workers with the 'spawn' method, and load the model in each."
    )


def printable(text: str) -> str:
    """Escape the control characters in a name that comes from a file."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def one_of(choices: Iterable[object]) -> str:
    return ", ".join(map(str, choices))
