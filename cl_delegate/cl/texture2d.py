"""Allocates two-dimensional RGBA images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cl_delegate import dtypes
from cl_delegate.cl import _images
from cl_delegate.cl.command_queue import CLCommandQueue
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.gpu_object import (
    AccessType,
    GPUObject,
    GPUObjectDescriptor,
    GPUResources,
    GPUResourcesWithValue,
)
from cl_delegate.errors import DeviceError, InputError

_TYPES = ("float32", "float16")


class Texture2DDescriptor(GPUObjectDescriptor):
    """Describes an RGBA image. Its selectors are `Read(x, y)` and `Write(value, x, y)`."""

    def __init__(
        self, dtype: DTypeLike, width: int = 1, height: int = 1, *, data: ArrayLike | None = None
    ) -> None:
        if width < 1 or height < 1:
            raise InputError(f"a texture cannot be {width} by {height} pixels")
        self.dtype = dtypes.element_type(dtype, _TYPES, "a texture")
        self.width = width
        self.height = height
        self.data = None if data is None else self._pixels(data)

    def get_gpu_resources(self, access: AccessType = AccessType.READ) -> GPUResources:
        return GPUResources(images={"tex2d": "image2d_t"})

    def perform_selector(self, selector: str, arguments: Sequence[str]) -> str:
        if selector == "Read":
            dtypes.require_arguments(selector, arguments, ["x", "y"])
            return "read_imagef($tex2d, zero_border, (int2)({}, {}))".format(*arguments)
        if selector == "Write":
            dtypes.require_arguments(selector, arguments, ["value", "x", "y"])
            return "write_imagef($tex2d, (int2)({1}, {2}), {0})".format(*arguments)
        raise InputError(f"a texture has no selector {selector}")

    def _pixels(self, data: ArrayLike) -> NDArray[Any]:
        array = dtypes.host_array(data, self.dtype, "this texture")
        shape = (self.height, self.width, 4)
        dtypes.require_size(array, self.height * self.width * 4 * array.itemsize, "this texture")
        if array.ndim == 3 and array.shape != shape:
            raise InputError(f"this texture has the shape {shape}, not {array.shape}")
        return array


class Texture2D(GPUObject):
    """Allocates an RGBA image in float32 or float16, empty or filled from `data`."""

    def __init__(
        self,
        context: CLContext,
        width: int,
        height: int,
        dtype: DTypeLike = "float32",
        *,
        data: ArrayLike | None = None,
    ) -> None:
        self._descriptor = Texture2DDescriptor(dtype, width, height)
        self.width, self.height, self.dtype = width, height, self._descriptor.dtype
        kind = pyopencl.mem_object_type.IMAGE2D
        if not context.supports_image_format(kind, self.dtype):
            raise DeviceError(f"{context.device.name} has no RGBA {self.dtype} images")
        for size, name in ((width, "image2d_max_width"), (height, "image2d_max_height")):
            if size > (limit := getattr(context.device.limits, name)):
                raise DeviceError(f"{size} pixels exceed the device's {name}, {limit}")
        pixels = None if data is None else self._descriptor._pixels(data)
        self._image: pyopencl.Image | None = _images.create_image(
            context.handle, kind, (width, height, 1), self.dtype, pixels=pixels
        )

    @classmethod
    def from_data(cls, context: CLContext, data: ArrayLike) -> Texture2D:
        """Create a texture from an array of the shape (height, width, 4)."""
        array = dtypes.host_array(data, None, "a texture")
        if array.ndim != 3 or array.shape[2] != 4:
            raise InputError(f"a texture has the shape (height, width, 4), not {array.shape}")
        return cls(context, array.shape[1], array.shape[0], array.dtype, data=array)

    @classmethod
    def from_descriptor(cls, context: CLContext, descriptor: Texture2DDescriptor) -> Texture2D:
        return cls(
            context, descriptor.width, descriptor.height, descriptor.dtype, data=descriptor.data
        )

    @property
    def handle(self) -> pyopencl.Image:
        self._require_alive()
        assert self._image is not None
        return self._image

    def write_data(self, queue: CLCommandQueue, data: ArrayLike) -> None:
        queue.write_image(self.handle, (self.width, self.height, 1), self._descriptor._pixels(data))

    def read_data(self, queue: CLCommandQueue, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Fill `out`, or a new array of the shape (height, width, 4)."""
        out = dtypes.destination(out, (self.height, self.width, 4), self.dtype, "this texture")
        queue.read_image(self.handle, (self.width, self.height, 1), out)
        return out

    def get_gpu_resources(
        self, descriptor: GPUObjectDescriptor, access: AccessType = AccessType.READ
    ) -> GPUResourcesWithValue:
        if not isinstance(descriptor, Texture2DDescriptor):
            self._refuse_descriptor(descriptor)
        if descriptor.dtype != self.dtype:
            self._refuse_descriptor(descriptor, f"it holds {self.dtype}, not {descriptor.dtype}")
        return GPUResourcesWithValue(images={"tex2d": self.handle})

    def _drop_memory(self) -> None:
        self._image = None
