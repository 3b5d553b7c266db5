"""Calls the OpenCL loader directly, for what pyopencl does not wrap."""

from __future__ import annotations

import ctypes
import functools
import sys

import pyopencl

from cl_delegate.driver import process
from cl_delegate.driver.shutdown import driver_call

_SUB_GROUP_SIZES_INTEL = 0x4108


@functools.cache
def library() -> ctypes.CDLL | None:
    if sys.platform == "win32":  # A library does not pass on the symbols of those that it links.
        return ctypes.WinDLL("OpenCL.dll")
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
