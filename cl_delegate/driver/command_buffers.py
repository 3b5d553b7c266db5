"""Records launches once and enqueues them with one call, through cl_khr_command_buffer.

The extension was provisional for years, so a driver's version of it is used only after a test.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

import pyopencl

from cl_delegate.driver import loader, process
from cl_delegate.driver.loader import Command
from cl_delegate.driver.shutdown import driver_call
from cl_delegate.errors import DeviceError

EXTENSION = "cl_khr_command_buffer"

_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "clCreateCommandBufferKHR": (_P, c_uint32, _P, _P, _P),
    "clCommandNDRangeKernelKHR": (
        c_int32,
        _P,
        _P,
        _P,
        _P,
        c_uint32,
        _P,
        _P,
        _P,
        c_uint32,
        _P,
        _P,
        _P,
    ),
    "clFinalizeCommandBufferKHR": (c_int32, _P),
    "clEnqueueCommandBufferKHR": (c_int32, c_uint32, _P, _P, c_uint32, _P, _P),
    "clReleaseCommandBufferKHR": (c_int32, _P),
}


class _Calls(NamedTuple):
    create: Any
    record: Any
    finalize: Any
    enqueue: Any
    release: Any


class CommandBuffer:
    """Holds launches for one queue, with the arguments that their kernels have now."""

    def __init__(self, queue: pyopencl.CommandQueue, commands: Sequence[Command]) -> None:
        """Raise DeviceError if the driver refuses."""
        self._calls = calls = _calls_of(queue.device.platform.int_ptr)
        self._held, status = (queue, commands), c_int32()
        with driver_call:
            self._handle = calls.create(1, byref(c_void_p(queue.int_ptr)), None, byref(status))
            _require(status.value)
            weakref.finalize(self, _release, calls, self._handle).atexit = False
            # Early versions order the commands only by their sync points.
            waits: tuple[int, Any] = 0, None
            for kernel, (items,), (group,) in commands:
                sizes, done = (byref(c_size_t(items)), byref(c_size_t(group))), byref(c_uint32())
                head = self._handle, None, None, kernel.int_ptr, 1, None
                _require(calls.record(*head, *sizes, *waits, done, None))
                waits = 1, done
            _require(calls.finalize(self._handle))

    def enqueue(self) -> bool:
        """Return False if nothing was enqueued, as when its previous run is still pending."""
        return not self._calls.enqueue(0, None, self._handle, 0, None, None)


@functools.cache
def _calls_of(platform: int) -> _Calls:
    if (library := loader.library()) is None:
        raise DeviceError("the OpenCL loader cannot be called directly")
    prototype = ctypes.CFUNCTYPE
    find = prototype(_P, _P, ctypes.c_char_p)(("clGetExtensionFunctionAddressForPlatform", library))
    addresses = {name: find(platform, name.encode()) for name in _SIGNATURES}
    if not all(addresses.values()):
        raise DeviceError(f"the driver lacks a function of {EXTENSION}")
    return _Calls(*(prototype(*_SIGNATURES[name])(found) for name, found in addresses.items()))


def _require(status: int) -> None:
    if status:
        raise DeviceError(f"could not record a command buffer: error {status}")


def _release(calls: _Calls, handle: int) -> None:
    if process.owns_driver():
        with contextlib.suppress(DeviceError), driver_call:
            calls.release(handle)
