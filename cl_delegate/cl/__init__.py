"""Wraps OpenCL in the classes of TFLite GPU's `cl` layer. See docs/cl-layer.md."""

from cl_delegate.cl.arguments import Arguments
from cl_delegate.cl.buffer import Buffer, BufferDescriptor
from cl_delegate.cl.command_queue import CLCommandQueue, ProfilingCommandQueue
from cl_delegate.cl.context import CLContext
from cl_delegate.cl.device import CLDevice, DeviceLimits
from cl_delegate.cl.environment import Environment
from cl_delegate.cl.event import CLEvent
from cl_delegate.cl.gpu_object import (
    AccessType,
    BufferResource,
    GPUObject,
    GPUObjectDescriptor,
    GPUResources,
    GPUResourcesWithValue,
)
from cl_delegate.cl.kernel import CLKernel
from cl_delegate.cl.program import CLProgram
from cl_delegate.cl.program_cache import ProgramCache
from cl_delegate.cl.tensor import Tensor
from cl_delegate.cl.tensor_descriptor import Layout, TensorDescriptor
from cl_delegate.cl.texture2d import Texture2D, Texture2DDescriptor
from cl_delegate.options import TensorStorageType

__all__ = [
    "AccessType",
    "Arguments",
    "Buffer",
    "BufferDescriptor",
    "BufferResource",
    "CLCommandQueue",
    "CLContext",
    "CLDevice",
    "CLEvent",
    "CLKernel",
    "CLProgram",
    "DeviceLimits",
    "Environment",
    "GPUObject",
    "GPUObjectDescriptor",
    "GPUResources",
    "GPUResourcesWithValue",
    "Layout",
    "ProfilingCommandQueue",
    "ProgramCache",
    "Tensor",
    "TensorDescriptor",
    "TensorStorageType",
    "Texture2D",
    "Texture2DDescriptor",
]
