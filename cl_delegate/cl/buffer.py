"""Allocates linear device memory, and makes views of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cl_delegate import dtypes
from cl_delegate.cl.command_queue import CLCommandQueue
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.gpu_object import (
    AccessType,
    BufferResource,
    GPUObject,
    GPUObjectDescriptor,
    GPUResources,
    GPUResourcesWithValue,
)
from cl_delegate.driver import lifetime
from cl_delegate.driver.calls import driver_errors
from cl_delegate.errors import DeviceError, InputError

# The parts of an allocation start at multiples of a cache line, which suits every vector type.
ALIGNMENT = 128
_KERNEL_ACCESS = pyopencl.mem_flags.READ_ONLY | pyopencl.mem_flags.WRITE_ONLY


class BufferDescriptor(GPUObjectDescriptor):
    """Describes a buffer of scalars (`element_size` 1) or four-vectors (4), with optional data.

    Its selectors are `Read(index)`, `Write(value, index)` and `GetPtr()`.
    """

    def __init__(
        self, dtype: DTypeLike, element_size: int = 4, *, data: ArrayLike | None = None
    ) -> None:
        if element_size not in (1, 4):
            raise InputError(f"element_size is 1 or 4, not {element_size}")
        self.dtype = dtypes.element_type(dtype, dtypes.ALL_TYPES, "a buffer")
        self.element_size = element_size
        self.data = None if data is None else dtypes.host_array(data, self.dtype, "this buffer")

    def get_gpu_resources(self, access: AccessType = AccessType.READ) -> GPUResources:
        return GPUResources(buffers={"buffer": dtypes.stored_type(self.dtype)})

    def perform_selector(self, selector: str, arguments: Sequence[str]) -> str:
        accessor = f"{self.element_size}_{dtypes.stored_type(self.dtype)}"
        if selector == "Read":
            dtypes.require_arguments(selector, arguments, ["index"])
            return f"load{accessor}($buffer, {arguments[0]})"
        if selector == "Write":
            dtypes.require_arguments(selector, arguments, ["value", "index"])
            return f"store{accessor}({arguments[0]}, $buffer, {arguments[1]})"
        if selector == "GetPtr":
            dtypes.require_arguments(selector, arguments, [])
            return "$buffer"
        raise InputError(f"a buffer has no selector {selector}")


class Buffer(GPUObject):
    """Allocates a buffer. With a `dtype`, it refuses reads and writes of other element types."""

    _handle: pyopencl.Buffer | None

    def __init__(
        self, context: CLContext, size_in_bytes: int, dtype: DTypeLike | None = None
    ) -> None:
        self._adopt(context, allocate(context, size_in_bytes), 0, size_in_bytes, dtype)
        self._owns_memory = True

    @classmethod
    def from_data(cls, context: CLContext, data: ArrayLike) -> Buffer:
        array = dtypes.host_array(data, None, "a buffer")
        handle = allocate(context, array.nbytes, array)
        buffer = cls.borrow(context, handle, array.dtype, size_in_bytes=array.nbytes)
        buffer._owns_memory = True
        return buffer

    @classmethod
    def from_descriptor(cls, context: CLContext, descriptor: BufferDescriptor) -> Buffer:
        if descriptor.data is None:
            raise InputError("the descriptor holds no data, so it gives the buffer no size")
        return cls.from_data(context, descriptor.data)

    @classmethod
    def borrow(
        cls,
        context: CLContext,
        handle: pyopencl.Buffer,
        dtype: DTypeLike | None = None,
        *,
        offset: int = 0,
        size_in_bytes: int | None = None,
    ) -> Buffer:
        """Return a view of a caller's pyopencl buffer, or of a part of it. `offset` is in bytes."""
        require_memory(context, handle, pyopencl.mem_object_type.BUFFER)
        size = handle.size - offset if size_in_bytes is None else size_in_bytes
        _require_range(offset, size, handle.size)
        if offset % 16:
            raise InputError(f"an offset must be a multiple of 16 bytes, not {offset}")
        buffer = cls.__new__(cls)
        buffer._adopt(context, handle, offset, size, dtype)
        return buffer

    def sub_buffer(self, offset: int, size_in_bytes: int) -> Buffer:
        """Return a view of a part of this buffer, with a memory handle of its own."""
        base = self._resource()
        _require_range(offset, size_in_bytes, self.size_in_bytes)
        start = base.offset + offset
        _require_sub_buffer_alignment(self.context, start)
        return Buffer.borrow(
            self.context, base.handle, self.dtype, offset=start, size_in_bytes=size_in_bytes
        )

    @property
    def owns_memory(self) -> bool:
        return self._owns_memory

    @property
    def handle(self) -> pyopencl.Buffer:
        """The memory object, whose first byte is this buffer's."""
        base, offset = self._resource()
        if self._handle is None:
            is_part = self.size_in_bytes and (offset or self.size_in_bytes < base.size)
            self._handle = self._new_sub_buffer(base, offset) if is_part else base
        return self._handle

    def write_data(self, queue: CLCommandQueue, data: ArrayLike) -> None:
        base, offset = self._resource()
        array = dtypes.host_array(data, self.dtype, "this buffer")
        dtypes.require_size(array, self.size_in_bytes, "this buffer")
        queue.write_buffer(base, array, offset)

    def read_data(self, queue: CLCommandQueue, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Fill `out`, or a new flat array (of bytes, if the buffer has no dtype)."""
        base, offset = self._resource()
        dtype = self.dtype
        if dtype is None:
            wanted = np.uint8 if out is None else out.dtype
            dtype = dtypes.element_type(wanted, dtypes.ALL_TYPES, "a buffer")
        out = dtypes.destination(out, [self.size_in_bytes // dtype.itemsize], dtype, "this buffer")
        dtypes.require_size(out, self.size_in_bytes, "this buffer")
        queue.read_buffer(base, out, offset)
        return out

    def get_gpu_resources(
        self, descriptor: GPUObjectDescriptor, access: AccessType = AccessType.READ
    ) -> GPUResourcesWithValue:
        if not isinstance(descriptor, BufferDescriptor):
            self._refuse_descriptor(descriptor)
        if self.dtype is not None and self.dtype != descriptor.dtype:
            self._refuse_descriptor(descriptor, f"it holds {self.dtype}, not {descriptor.dtype}")
        return GPUResourcesWithValue(buffers={"buffer": self._resource()})

    def _adopt(
        self,
        context: CLContext,
        base: pyopencl.Buffer,
        offset: int,
        size_in_bytes: int,
        dtype: DTypeLike | None,
    ) -> None:
        self.context = context
        self.size_in_bytes = size_in_bytes
        self.dtype = (
            None if dtype is None else dtypes.element_type(dtype, dtypes.ALL_TYPES, "a buffer")
        )
        if self.dtype is not None and size_in_bytes % self.dtype.itemsize:
            raise InputError(f"{size_in_bytes} bytes are no whole number of {self.dtype} elements")
        self._base: BufferResource | None = BufferResource(base, offset)
        self._handle = None
        self._owns_memory = False

    def _new_sub_buffer(self, base: pyopencl.Buffer, offset: int) -> pyopencl.Buffer:
        _require_sub_buffer_alignment(self.context, offset)
        with driver_errors("create a sub-buffer"):
            root, start = root_of(base, offset)
            handle = root.get_sub_region(start, self.size_in_bytes, base.flags & _KERNEL_ACCESS)
        lifetime.depend_on(handle, base)
        return handle

    def _resource(self) -> BufferResource:
        self._require_alive()
        assert self._base is not None
        return self._base

    def _drop_memory(self) -> None:
        self._base = self._handle = None


def align(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def root_of(handle: pyopencl.Buffer, offset: int) -> BufferResource:
    """Find an offset in the whole allocation, since OpenCL cannot divide a sub-buffer again."""
    parent = lifetime.parent_of(handle)
    if parent is None:
        return BufferResource(handle, offset)
    return BufferResource(parent, handle.offset + offset)


def allocate(
    context: CLContext, size_in_bytes: int, data: NDArray[Any] | None = None
) -> pyopencl.Buffer:
    if size_in_bytes < 0:
        raise InputError(f"a buffer cannot have {size_in_bytes} bytes")
    limit = context.device.limits.max_allocation_size
    if size_in_bytes > limit:
        raise DeviceError(f"{size_in_bytes} bytes exceed the device's max_allocation_size, {limit}")
    flags = pyopencl.mem_flags
    with driver_errors(f"allocate {size_in_bytes} bytes"):
        lifetime.release_finished()
        if data is None or not size_in_bytes:
            # OpenCL has no empty buffer.
            return pyopencl.Buffer(
                context.handle, context.device._allocation_flags, size_in_bytes or 16
            )
        return pyopencl.Buffer(context.handle, flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=data)


def require_memory(context: CLContext, handle: Any, kind: pyopencl.mem_object_type) -> None:
    if not isinstance(handle, pyopencl.MemoryObjectHolder) or handle.type != kind:
        wanted = next(name for name, code in vars(pyopencl.mem_object_type).items() if code == kind)
        raise InputError(f"expected a pyopencl memory object of type {wanted}, not {handle!r}")
    if handle.context != context.handle:
        raise InputError("that memory belongs to another OpenCL context")


def _require_range(offset: int, size: int, available: int) -> None:
    if offset < 0 or size < 0 or offset + size > available:
        raise InputError(f"{size} bytes at offset {offset} do not fit a buffer of {available}")


def _require_sub_buffer_alignment(context: CLContext, offset: int) -> None:
    alignment = context.device.limits.sub_buffer_alignment
    if offset % alignment:
        raise InputError(f"offset {offset} breaks the device's sub_buffer_alignment, {alignment}")
