"""Turns the driver's failures into `DeviceError`."""

import contextlib
from collections.abc import Iterator

import pyopencl

from cl_delegate.driver.shutdown import driver_call
from cl_delegate.driver.startup import claim_driver
from cl_delegate.errors import DeviceError


@contextlib.contextmanager
def driver_errors(action: str) -> Iterator[None]:
    """Guard calls to the driver. `action` completes the message "could not ..."."""
    claim_driver()
    try:
        with driver_call:
            yield
    except pyopencl.Error as error:
        raise DeviceError(f"could not {action}: {error}") from error
    except MemoryError as error:
        raise DeviceError(f"could not {action}: the host has too little memory") from error
