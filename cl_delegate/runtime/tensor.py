"""Defines the arrays that live on the device."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import DTypeLike, NDArray

from cl_delegate import cl, dtypes
from cl_delegate.cl.internals import buffer_of
from cl_delegate.cl.storage_choice import describe
from cl_delegate.driver import lifetime
from cl_delegate.driver.calls import driver_errors
from cl_delegate.errors import InputError
from cl_delegate.options import TensorStorageType, parse_storage
from cl_delegate.runtime import faults
from cl_delegate.runtime.cleanup import freeing_on_failure
from cl_delegate.runtime.foreign_arrays import DLPACK_CPU, host_view_of
from cl_delegate.runtime.gpu_data import GpuData
from cl_delegate.runtime.tensor_copies import convert_storage, copy_buffer
from cl_delegate.runtime.tensor_operators import TensorOperators

_environments: weakref.WeakSet[cl.Environment] = weakref.WeakSet()
_host_threshold = 128


def set_host_threshold(elements: int) -> int:
    """Set the size up to which data stays, and is computed, on the host. Return the old one."""
    global _host_threshold
    if isinstance(elements, bool) or not isinstance(elements, int) or elements < 0:
        raise InputError(f"the threshold is a number of elements, not {elements!r}")
    previous, _host_threshold = _host_threshold, elements
    return previous


def is_small(elements: int) -> bool:
    return 0 < _host_threshold >= elements


class Tensor(TensorOperators):
    """Holds an array on the device, from `tensor`, an eager operator or `keep_on_gpu=True`."""

    _is_over_host_array = False

    def __init__(
        self,
        environment: cl.Environment,
        descriptor: cl.TensorDescriptor,
        shape: tuple[int, ...],
        content: cl.Tensor | NDArray[Any],
    ) -> None:
        self._environment, self._descriptor, self._shape = environment, descriptor, shape
        self._content: cl.Tensor | NDArray[Any] | None = content
        _environments.add(environment)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._descriptor.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def storage(self) -> TensorStorageType:
        return self._descriptor.storage

    @freeing_on_failure
    def numpy(self) -> NDArray[Any]:
        """Wait for the data, and return it as a new array."""
        if (array := self._on_host()) is not None:
            return array.copy()
        array = self._stored().read_data(self._environment.queue).reshape(self._shape)
        faults.check_shared_word(self._environment)
        return array

    def data_to_gpu(self) -> GpuData:
        """Return the data as a dense, row-major OpenCL buffer, for kernels of your own."""
        return GpuData(self._dense_buffer(), self._environment.queue.handle)

    def release(self) -> None:
        """Give up the memory now. Work that is already queued can still read it."""
        self._content = None
        lifetime.release_finished()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **keywords: Any) -> Any:
        """Export a copy on the host, since other libraries cannot use our OpenCL context."""
        if copy is False:
            raise BufferError("a Tensor is exported through the host, which needs a copy")
        given = {name: value for name, value in keywords.items() if value is not None}
        return self.numpy().__dlpack__(**given)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __float__(self) -> float:
        return float(self._only_element())

    def __int__(self) -> int:
        return int(self._only_element())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self._shape))

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, on {self._environment.device.name})"

    def _only_element(self) -> Any:
        if self.size != 1:
            raise TypeError(f"a Tensor of the shape {self.shape} is not one number")
        return self.numpy().item()

    def _on_host(self) -> NDArray[Any] | None:
        return self._content if isinstance(self._content, np.ndarray) else None

    def _stored(self) -> cl.Tensor:
        content = self._content
        if content is None:
            raise InputError("this Tensor has been released")
        if isinstance(content, cl.Tensor):
            return content
        stored = cl.Tensor(self._environment.context, self._descriptor)
        stored.write_data(self._environment.queue, content.reshape(self._descriptor.shape))
        self._content = stored
        return stored

    def _dense_buffer(self) -> cl.Buffer:
        """Return the data in row-major order, converted on the device if it is sliced."""
        stored, context = self._stored(), self._environment.context
        if not self._descriptor.is_dense:
            sliced, stored = (
                stored,
                cl.Tensor(context, describe(self.shape, self.dtype, None, context)),
            )
            convert_storage(self._environment, sliced, stored)
        return buffer_of(stored)


def environment_of(item: Tensor) -> cl.Environment:
    return item._environment


def host_data_of(item: Tensor) -> NDArray[Any] | None:
    """Return a small Tensor's data if it is still on the host, or else None."""
    return item._on_host()


def dense_buffer_of(item: Tensor) -> cl.Buffer:
    """Return a buffer with the Tensor's data in row-major order, uploading it if necessary."""
    return item._dense_buffer()


def require_alive(item: Tensor) -> None:
    if item._content is None:
        raise InputError("this Tensor has been released")


def overwrite(destination: Tensor, source: Tensor) -> None:
    """Enqueue a copy between two Tensors of one shape and type, which share no memory."""
    if destination._descriptor.is_dense:
        copy_buffer(destination._environment, source._dense_buffer(), destination._dense_buffer())
    else:
        convert_storage(destination._environment, source._stored(), destination._stored())


def is_dense(item: Tensor) -> bool:
    return item._descriptor.is_dense


def is_over_host_array(item: NDArray[Any] | Tensor) -> bool:
    """Return whether an input is a caller's USE_HOST_PTR buffer, which any array may overlap."""
    return isinstance(item, Tensor) and item._is_over_host_array


@freeing_on_failure
def tensor(
    array: Any,
    storage: TensorStorageType | str | None = None,
    *,
    device: Any = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Copy an array, of numpy or any library with DLPack, to the device, dense or in `storage`.

    A `pyopencl.array.Array`, or a `pyopencl.Buffer` with its `shape` and `dtype`, is used in place.
    """
    is_buffer = isinstance(array, pyopencl.MemoryObjectHolder)
    if (shape is not None, dtype is not None) != (is_buffer, is_buffer):
        raise InputError(
            "a pyopencl.Buffer needs both shape and dtype, and nothing else takes them"
        )
    if is_buffer or is_device_array(array):
        if storage is not None:
            raise InputError("memory that is used in place stays dense; leave out storage")
        if shape is not None and dtype is not None:
            return _over_buffer(cl.Environment.shared(device), array, 0, tuple(shape), dtype)
        return _over_array(array, device)
    try:
        data = dtypes.host_array(host_view_of(_in_32_bits(array), "that"), None, "a tensor")
    except (ValueError, OverflowError) as error:
        raise InputError(f"that is not an array: {error}") from None
    environment = cl.Environment.shared(device)
    wanted = None if storage is None else parse_storage(storage)
    descriptor = describe(data.shape, data.dtype, wanted, environment.context)
    result = Tensor(
        environment, descriptor, data.shape, data.copy() if is_small(data.size) else data
    )
    if not is_small(data.size):
        result._stored()
    return result


def _in_32_bits(item: Any) -> Any:
    """Convert Python's numbers to float32 or int32. Integers that do not fit keep 64 bits."""
    if not isinstance(item, int | float | list | tuple):
        return item
    array = np.asarray(item)
    if array.dtype == np.float64:
        return array.astype(np.float32)
    fits = array.dtype == np.int64 and np.array_equal(array.astype(np.int32), array)
    return array.astype(np.int32) if fits else array


def is_device_array(item: Any) -> bool:
    """Return whether this is a pyopencl array, without the slow import of pyopencl.array."""
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(item, module.Array)


def _over_array(array: Any, device: Any) -> Tensor:
    environment = cl.Environment.shared(array.queue if device is None else device)
    if not array.flags.c_contiguous:
        raise InputError("a pyopencl array must be C-contiguous to be used in place")
    if not array.size:
        return tensor(np.empty(array.shape, array.dtype), device=environment)
    if array.queue != environment.queue.handle:  # Its queue's work is not ordered with ours.
        with driver_errors("wait for a pyopencl array"):
            array.finish()
            if array.queue is not None:
                array.queue.finish()
    return _over_buffer(environment, array.base_data, array.offset, array.shape, array.dtype)


def _over_buffer(
    environment: cl.Environment, handle: Any, offset: int, shape: tuple[int, ...], dtype: DTypeLike
) -> Tensor:
    descriptor = cl.TensorDescriptor(dtype, TensorStorageType.BUFFER, shape, cl.Layout.DENSE)
    whole = cl.Buffer.borrow(environment.context, handle)
    part = whole.sub_buffer(offset, descriptor.size_in_bytes)
    stored = cl.Tensor(environment.context, descriptor, part)
    result = Tensor(environment, descriptor, shape, stored)
    result._is_over_host_array = lifetime.lies_in_host_array(handle)
    return result


def synchronize() -> None:
    """Wait until every Tensor has its data."""
    for environment in list(_environments):
        faults.finish_checked(environment)
