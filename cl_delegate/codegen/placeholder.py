"""Lets source be generated for memory that a plan names and nobody has allocated."""

from __future__ import annotations

from typing import Any

from cl_delegate import cl
from cl_delegate.cl.internals import size_arguments
from cl_delegate.plan.format import MemoryRef


class Placeholder(cl.GPUObject):
    """Stands for a tensor or a buffer, and hands out references in place of memory objects."""

    def __init__(self, buffer: MemoryRef, offset: int = 0, image: MemoryRef | None = None) -> None:
        self.resource = cl.BufferResource(_as_handle(buffer), offset)
        self._image = _as_handle(image)

    def get_gpu_resources(
        self, descriptor: cl.GPUObjectDescriptor, access: cl.AccessType = cl.AccessType.READ
    ) -> cl.GPUResourcesWithValue:
        declared = descriptor.get_gpu_resources(access)
        return cl.GPUResourcesWithValue(
            ints=size_arguments(descriptor) if isinstance(descriptor, cl.TensorDescriptor) else {},
            buffers=dict.fromkeys(declared.buffers, self.resource),
            images=dict.fromkeys(declared.images, self._image),
        )

    def _drop_memory(self) -> None:
        pass


def _as_handle(reference: MemoryRef | None) -> Any:
    """Pass a reference off as a memory object. Source generation only compares and forwards it."""
    return reference
