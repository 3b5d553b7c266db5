"""Turns the driver's failures into `DeviceError`."""

import contextlib
from collections.abc import Iterator

import pyopencl

from cl_delegate.cl._process import claim_driver
from cl_delegate.errors import DeviceError


@contextlib.contextmanager
def driver_errors(action: str) -> Iterator[None]:
    claim_driver()
    try:
        yield
    except pyopencl.Error as error:
        raise DeviceError(f"could not {action}: {error}") from error
