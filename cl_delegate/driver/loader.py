"""Calls the OpenCL loader directly, for what pyopencl does not wrap."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Sequence

import pyopencl

from cl_delegate.driver import process
from cl_delegate.driver.shutdown import driver_call

# A kernel with its arguments set, its work items, and those of one group.
Command = tuple[pyopencl.Kernel, tuple[int], tuple[int]]

_SUB_GROUP_SIZES_INTEL = 0x4108


@functools.cache
def library() -> ctypes.CDLL | None:
    if sys.platform == "win32":  # A library does not pass on the symbols of those that it links.
        with contextlib.suppress(OSError):
            return ctypes.CDLL("OpenCL.dll")
    return process.linked_loader()


def sub_group_sizes(device: pyopencl.Device) -> tuple[int, ...]:
    """Return the sizes in rising order, or none if the driver has no query for them."""
    extensions = device.extensions.split()
    if "cl_intel_required_subgroup_size" in extensions and (loader := library()):
        sizes, handle = (ctypes.c_size_t * 16)(), ctypes.c_void_p(device.int_ptr)
        room = ctypes.c_size_t(ctypes.sizeof(sizes))
        with driver_call:
            loader.clGetDeviceInfo(handle, _SUB_GROUP_SIZES_INTEL, room, sizes, None)
        return tuple(sorted(filter(None, sizes)))  # PoCL lists the extension, and answers nothing.
    try:
        if "cl_amd_device_attribute_query" in extensions:
            return (device.wavefront_width_amd,)
        if "cl_nv_device_attribute_query" in extensions:
            return (device.warp_size_nv,)
    except pyopencl.Error:  # AMD's CPU device lists the extension too.
        pass
    return ()


def launcher(queue: pyopencl.CommandQueue, commands: Sequence[Command]) -> Callable[[], None]:
    """Return a function that enqueues the commands without the events that pyopencl asks for."""
    loader = library()
    assert loader is not None
    # It keeps the GIL, which would otherwise have to be won back after every launch.
    enqueue = ctypes.PYFUNCTYPE(ctypes.c_int32)(("clEnqueueNDRangeKernel", loader))

    def arguments(kernel: pyopencl.Kernel, *sizes: tuple[int]) -> tuple[object, ...]:
        handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
        pointers = (ctypes.byref(ctypes.c_size_t(size)) for (size,) in sizes)
        return *handles, 1, None, *pointers, 0, None, None

    prepared = [(arguments(*command), command) for command in commands]

    def launch_all() -> None:
        for given, command in prepared:
            if enqueue(*given):  # It failed, and pyopencl will say why.
                pyopencl.enqueue_nd_range_kernel(queue, *command)

    return launch_all
