"""Wraps the OpenCL context, which owns memory and programs."""

import numpy as np
import pyopencl
from numpy.typing import DTypeLike

from cl_delegate.cl import _images
from cl_delegate.cl.device import CLDevice
from cl_delegate.errors import InputError


class CLContext:
    """Uses the device's shared context, or borrows `handle` if that is given."""

    def __init__(self, device: CLDevice, handle: pyopencl.Context | None = None) -> None:
        if handle is not None:
            if device.handle not in handle.devices:
                raise InputError(f"that context does not include {device.name}")
            device = CLDevice(device.handle, handle)
        self.device = device
        self.handle = device._ready_context()
        self._formats: dict[int, set[tuple[int, int]]] = {}
        self._probed: dict[tuple[int, int], bool] = {}

    def supports_image_format(
        self, image_type: pyopencl.mem_object_type, dtype: DTypeLike, channels: int = 4
    ) -> bool:
        """Return whether images of a `pyopencl.mem_object_type` can hold such pixels."""
        wanted = _images.format_codes(np.dtype(dtype), channels)
        if wanted is None or not self.device.supports_images:
            return False
        if image_type not in self._formats:
            formats = pyopencl.get_supported_image_formats(
                self.handle, pyopencl.mem_flags.READ_WRITE, image_type
            )
            self._formats[image_type] = {(f.channel_order, f.channel_data_type) for f in formats}
        if wanted not in self._formats[image_type]:
            return False
        # Every device must have RGBA; the narrower formats are optional, and less well tested.
        if channels < 4 and wanted not in self._probed:
            self._probed[wanted] = self.device._copies_pixels(np.dtype(dtype), channels)
        return self._probed.get(wanted, True)
