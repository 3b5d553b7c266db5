"""Turns the driver's failures into `DeviceError`."""

from types import TracebackType

import pyopencl

from cl_delegate.driver.shutdown import driver_call
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import DeviceError


class driver_errors:  # A class, since a generator would cost each run some microseconds.
    """Guards calls to the driver. `action` completes the message "could not ..."."""

    __slots__ = ("_action",)

    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        claim_driver()
        driver_call.__enter__()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        driver_call.__exit__()
        if isinstance(error, pyopencl.Error):
            raise DeviceError(f"could not {self._action}: {error}") from error
        if isinstance(error, MemoryError):
            raise DeviceError(
                f"could not {self._action}: the host has too little memory"
            ) from error
