"""Names image formats, and allocates images."""

from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from cl_delegate.driver import lifetime, pocl
from cl_delegate.driver.calls import driver_errors
from cl_delegate.options import TensorStorageType as Storage

_MEMORY = pyopencl.mem_object_type
# Each image storage's memory type, resource name and C type.
IMAGE_KINDS = {
    Storage.IMAGE_BUFFER: (_MEMORY.IMAGE1D_BUFFER, "image_buffer", "image1d_buffer_t"),
    Storage.TEXTURE_2D: (_MEMORY.IMAGE2D, "image2d", "image2d_t"),
    Storage.SINGLE_TEXTURE_2D: (_MEMORY.IMAGE2D, "image2d", "image2d_t"),
    Storage.TEXTURE_3D: (_MEMORY.IMAGE3D, "image3d", "image3d_t"),
    Storage.TEXTURE_ARRAY: (_MEMORY.IMAGE2D_ARRAY, "image2d_array", "image2d_array_t"),
}
_ORDERS = {
    1: pyopencl.channel_order.R,
    2: pyopencl.channel_order.RG,
    3: pyopencl.channel_order.RGB,
    4: pyopencl.channel_order.RGBA,
}
_TYPES = {
    "float32": pyopencl.channel_type.FLOAT,
    "float16": pyopencl.channel_type.HALF_FLOAT,
    "int32": pyopencl.channel_type.SIGNED_INT32,
}


def format_codes(dtype: np.dtype[Any], channels: int) -> tuple[int, int] | None:
    if channels not in _ORDERS or dtype.name not in _TYPES:
        return None
    return _ORDERS[channels], _TYPES[dtype.name]


def create_image(
    context: pyopencl.Context,
    image_type: pyopencl.mem_object_type,
    region: tuple[int, int, int],
    dtype: np.dtype[Any],
    channels: int = 4,
    *,
    pixels: NDArray[Any] | None = None,
    buffer: pyopencl.Buffer | None = None,
) -> pyopencl.Image:
    kinds = pyopencl.mem_object_type
    shape = region[: {kinds.IMAGE1D_BUFFER: 1, kinds.IMAGE2D: 2}.get(image_type, 3)]
    flags: int = pyopencl.mem_flags.READ_WRITE
    if pixels is not None:
        flags |= pyopencl.mem_flags.COPY_HOST_PTR
    elif buffer is None:
        flags = pocl.allocation_flags(context.devices[0])
    action = f"allocate an image of {shape} pixels"
    if buffer is not None and lifetime.parent_of(buffer) is not None:
        action = "lay an image over a sub-buffer (not every driver can; use a whole buffer)"
    image_format = pyopencl.ImageFormat(_ORDERS[channels], _TYPES[dtype.name])
    is_array = image_type == kinds.IMAGE2D_ARRAY
    with driver_errors(action):
        lifetime.release_finished()
        image = pyopencl.create_image(
            context, flags, image_format, shape, hostbuf=pixels, is_array=is_array, buffer=buffer
        )
    if buffer is not None:
        lifetime.depend_on(image, buffer)
    return image
