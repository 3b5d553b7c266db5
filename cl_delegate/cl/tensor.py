"""Pairs device memory with a tensor descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import ArrayLike, NDArray

from cl_delegate.cl import _images
from cl_delegate.cl.buffer import Buffer, BufferDescriptor, require_memory, root_of
from cl_delegate.cl.command_queue import CLCommandQueue
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.gpu_object import (
    AccessType,
    GPUObject,
    GPUObjectDescriptor,
    GPUResourcesWithValue,
)
from cl_delegate.cl.tensor_descriptor import Storage, TensorDescriptor
from cl_delegate.cl.texture2d import Texture2D, Texture2DDescriptor
from cl_delegate.errors import DeviceError, InputError


class Tensor(GPUObject):
    """Allocates a tensor, filled with the descriptor's data if it has any.

    With `memory`, a buffer or image of the caller's, the tensor is laid over that instead.
    """

    def __init__(
        self,
        context: CLContext,
        descriptor: TensorDescriptor,
        memory: Buffer | Texture2D | pyopencl.Buffer | pyopencl.Image | None = None,
    ) -> None:
        if obstacle := descriptor.obstacle(context):
            raise DeviceError(f"{context.device.name} cannot hold {descriptor}: {obstacle}")
        self.context = context
        self.descriptor = descriptor
        self.owns_memory = memory is None
        self._buffer: Buffer | None = None
        self._image: pyopencl.Image | None = None
        if memory is None:
            self._allocate()
        elif descriptor.data is not None:
            raise InputError("a tensor over a caller's memory takes no data from its descriptor")
        elif self._is_buffer_backed:
            self._attach_buffer(memory)
        else:
            self._attach_image(memory.handle if isinstance(memory, Texture2D) else memory)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.descriptor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.descriptor.dtype

    @property
    def storage(self) -> Storage:
        return self.descriptor.storage

    @property
    def full_region(self) -> tuple[int, int, int]:
        return self.descriptor.full_region

    @property
    def size_in_bytes(self) -> int:
        return self.descriptor.size_in_bytes

    @property
    def aligned_channels(self) -> int:
        return self.descriptor.aligned_channels

    def shape_mismatch(self, shape: Sequence[int]) -> str | None:
        """Return why data of that shape does not fit, naming the axis, or None if it does."""
        return self.descriptor.shape_mismatch(shape)

    @property
    def handle(self) -> pyopencl.Buffer | pyopencl.Image:
        """The memory object that kernels read."""
        self._require_alive()
        return self._image if self._image is not None else self.handle_for_writing

    @property
    def handle_for_writing(self) -> pyopencl.Buffer | pyopencl.Image:
        """The memory object that kernels write: for IMAGE_BUFFER, the buffer under the image."""
        self._require_alive()
        return self._buffer.handle if self._buffer is not None else self.handle

    def set_buffer_handle(self, buffer: Buffer | pyopencl.Buffer) -> None:
        """Move a tensor that does not own its memory onto another buffer."""
        self._require_alive()
        if self.owns_memory:
            raise InputError("this tensor owns its memory, so it cannot take another buffer")
        if not self._is_buffer_backed:
            raise InputError(f"a {self.storage.name} tensor does not lie in a buffer")
        self._attach_buffer(buffer)

    def write_data(self, queue: CLCommandQueue, data: ArrayLike) -> None:
        """Upload data of the tensor's type. A float16 tensor also takes float32, and rounds it."""
        self._require_alive()
        memory = self.descriptor.pack(data)
        if self._buffer is not None:
            self._buffer.write_data(queue, memory)
        elif self._image is not None:
            queue.write_image(self._image, self.full_region, memory)

    def read_data(self, queue: CLCommandQueue) -> NDArray[Any]:
        self._require_alive()
        memory = np.empty(self.size_in_bytes // self.dtype.itemsize, self.dtype)
        if self._buffer is not None:
            self._buffer.read_data(queue, memory)
        elif self._image is not None:
            queue.read_image(self._image, self.full_region, memory)
        return self.descriptor.unpack(memory)

    def get_gpu_resources(
        self, descriptor: GPUObjectDescriptor, access: AccessType = AccessType.READ
    ) -> GPUResourcesWithValue:
        self._require_alive()
        if isinstance(descriptor, TensorDescriptor):
            return self._tensor_resources(descriptor, access)
        if isinstance(descriptor, BufferDescriptor) and self.storage is Storage.BUFFER:
            assert self._buffer is not None
            return self._buffer.get_gpu_resources(descriptor, access)
        is_alike = isinstance(descriptor, Texture2DDescriptor) and descriptor.dtype == self.dtype
        if is_alike and self.storage is Storage.TEXTURE_2D:
            assert self._image is not None
            return GPUResourcesWithValue(images={"tex2d": self._image})
        self._refuse_descriptor(descriptor, f"it holds {self.dtype} in {self.storage.name}")

    def _tensor_resources(
        self, descriptor: TensorDescriptor, access: AccessType
    ) -> GPUResourcesWithValue:
        own = self.descriptor
        if descriptor._addressing != own._addressing:
            self._refuse_descriptor(descriptor, f"code for {descriptor} cannot address {own}")
        resources = GPUResourcesWithValue(ints=own._sizes())
        if self._buffer is not None and own._uses_buffer(access):
            resources.buffers["buffer"] = self._buffer._resource()
        if self._image is not None and own._uses_image(access):
            resources.images[_images.IMAGE_KINDS[self.storage][1]] = self._image
        return resources

    @property
    def _is_buffer_backed(self) -> bool:
        return self.storage in (Storage.BUFFER, Storage.IMAGE_BUFFER)

    def _allocate(self) -> None:
        data = self.descriptor.data
        pixels = None if data is None else self.descriptor.pack(data)
        if not self._is_buffer_backed:
            self._image = self._create_image(pixels=pixels)
        elif pixels is None:
            self._attach_buffer(Buffer(self.context, self.size_in_bytes))
        else:
            self._attach_buffer(Buffer.from_data(self.context, pixels))

    def _create_image(self, **content: Any) -> pyopencl.Image:
        kind = _images.IMAGE_KINDS[self.storage][0]
        channels = self.descriptor._pixel_channels
        return _images.create_image(
            self.context.handle, kind, self.full_region, self.dtype, channels, **content
        )

    def _attach_buffer(self, memory: Any) -> None:
        whole = memory if isinstance(memory, Buffer) else Buffer.borrow(self.context, memory)
        if whole.size_in_bytes < self.size_in_bytes:
            raise InputError(
                f"the tensor needs {self.size_in_bytes} bytes, and the buffer has "
                f"{whole.size_in_bytes}"
            )
        base, offset = whole._resource()
        if self.descriptor.is_dense and self.dtype.itemsize == 8 and offset % 32:
            raise InputError(f"a {self.dtype} tensor needs an offset that is a multiple of 32")
        buffer = Buffer.borrow(
            self.context, base, self.dtype, offset=offset, size_in_bytes=self.size_in_bytes
        )
        if self.storage is Storage.IMAGE_BUFFER:
            root, start = root_of(base, offset)
            self._image = self._create_image(buffer=buffer.handle if start else root)
        self._buffer = buffer

    def _attach_image(self, image: Any) -> None:
        kind = _images.IMAGE_KINDS[self.storage][0]
        require_memory(self.context, image, kind)
        wanted = _images.format_codes(self.dtype, self.descriptor._pixel_channels)
        if (image.format.channel_order, image.format.channel_data_type) != wanted:
            raise InputError(f"an image with {image.format} cannot hold {self.descriptor}")
        layers = image.array_size if self.storage is Storage.TEXTURE_ARRAY else image.depth
        extent = (image.width, image.height, max(layers, 1))
        if any(have < need for have, need in zip(extent, self.full_region, strict=True)):
            raise InputError(f"the tensor needs {self.full_region} pixels, not {extent}")
        self._image = image

    def _drop_memory(self) -> None:
        self._buffer = self._image = None
