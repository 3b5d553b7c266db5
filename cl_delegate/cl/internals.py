"""Gives the package's other layers what they need of `cl` objects beyond the public interface.

These are functions, because a method without an underscore would become public.
"""

from __future__ import annotations

import os
from pathlib import Path

import pyopencl

from cl_delegate.cl.arguments import Arguments, Parameter
from cl_delegate.cl.buffer import Buffer
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.device import CLDevice
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.gpu_object import BufferResource
from cl_delegate.cl.tensor import Tensor
from cl_delegate.cl.tensor_descriptor import TensorDescriptor
from cl_delegate.driver.quirks import Quirks


def driver_quirks(device: CLDevice) -> Quirks:
    return device._quirks


def driver_identity(device: CLDevice) -> tuple[str, ...]:
    """Return what must be equal for two drivers to share built programs."""
    return device._driver_identity


def failed_features(device: CLDevice) -> frozenset[str]:
    """Return the features that failed when `cl-delegate doctor` last examined the device."""
    return device._failed_features


def has_fault(device: CLDevice, feature: str, *forms: str) -> bool:
    """Return whether `cl-delegate doctor` saw the feature fail, or one of those forms of it."""
    return device._fault_in(feature, *forms)


def accepts_register_limit(device: CLDevice) -> bool:
    """Return whether the driver takes NVIDIA's build option -cl-nv-maxrregcount."""
    return device._accepts_register_limit


def sub_group_sizes(device: CLDevice) -> tuple[int, ...]:
    """Return the sizes in rising order, or none if the driver does not tell them."""
    return device._sub_group_sizes


def has_warp_groups(device: CLDevice) -> bool:
    """Return whether the device has passed the probe of Hopper's warp-group products."""
    return device._has_warp_groups


def context_of(device: CLDevice) -> CLContext:
    """Return the context in which the device's probes run."""
    return CLContext(device, device._ready_context())


def with_cache_folder(
    environment: Environment, folder: str | os.PathLike[str] | None
) -> Environment:
    """Return an environment with the same device and queue that keeps its caches in `folder`."""
    return environment._caching_in(folder)


def cache_folder_of(environment: Environment) -> Path | None:
    """Return the folder that was given to `with_cache_folder`, or None for the default."""
    return environment._cache_folder


def resource_of(buffer: Buffer) -> BufferResource:
    """Return a buffer's allocation and its offset in that, without creating a sub-buffer."""
    return buffer._resource()


def buffer_of(tensor: Tensor) -> Buffer:
    """Return the buffer under a tensor with BUFFER or IMAGE_BUFFER storage."""
    assert tensor._buffer is not None
    return tensor._buffer


def over_handle(tensor: Tensor, handle: pyopencl.Buffer) -> Tensor:
    """Return a dense tensor like this one in a buffer of its size, without checking them again."""
    other, buffer = Tensor.__new__(Tensor), Buffer.__new__(Buffer)
    vars(buffer).update(vars(buffer_of(tensor)), _base=BufferResource(handle, 0), _handle=handle)
    vars(other).update(vars(tensor), _buffer=buffer)
    return other


def size_arguments(descriptor: TensorDescriptor) -> dict[str, int]:
    """Return the sizes and strides that a tensor passes to kernels, by name."""
    return descriptor._sizes()


def used_parameters(arguments: Arguments, code: str) -> list[Parameter]:
    """Return the parameters that expanded code mentions, with the values that are set now."""
    return arguments._parameters(code)
