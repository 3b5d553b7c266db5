"""Arrays that live on the device."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cl_delegate import cl
from cl_delegate.cl import _types
from cl_delegate.cl._kernel_files import read_kernel_file
from cl_delegate.cl.operation import GPUOperation, launch_alone
from cl_delegate.compiler.storage import describe
from cl_delegate.errors import InputError
from cl_delegate.options import TensorStorageType, parse_storage
from cl_delegate.runtime import faults

_environments: weakref.WeakSet[cl.Environment] = weakref.WeakSet()


class Tensor:
    """An array on the device, from `tensor` or from `Model.run(..., keep_on_gpu=True)`."""

    def __init__(self, environment: cl.Environment, stored: cl.Tensor, shape: tuple[int, ...]):
        self._environment = environment
        self._stored = stored
        self._shape = shape
        _environments.add(environment)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._stored.dtype

    @property
    def storage(self) -> TensorStorageType:
        return self._stored.storage

    def numpy(self) -> NDArray[Any]:
        """Waits for the data, and returns it as a new array."""
        array = self._stored.read_data(self._environment.queue).reshape(self._shape)
        faults.check_shared_word(self._environment)
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, on {self._environment.device.name})"

    def _dense_buffer(self) -> cl.Buffer:
        """The content in row-major order, converted on the device if it is sliced."""
        stored, environment = self._stored, self._environment
        if not stored.descriptor.is_dense:
            stored = cl.Tensor(
                environment.context, describe(self.shape, self.dtype, None, environment.context)
            )
            _copy(environment, self._stored, stored)
        assert stored._buffer is not None
        return stored._buffer


def tensor(
    array: ArrayLike, storage: TensorStorageType | str | None = None, *, device: Any = None
) -> Tensor:
    """Copies an array to the device. It is dense, unless `storage` is given and can hold it."""
    try:
        data = _types.host_array(array, None, "a tensor")
    except ValueError as error:
        raise InputError(f"that is not an array: {error}") from None
    environment = cl.Environment.shared(device)
    wanted = None if storage is None else parse_storage(storage)
    descriptor = describe(data.shape, data.dtype, wanted, environment.context)
    stored = cl.Tensor(environment.context, descriptor)
    stored.write_data(environment.queue, data.reshape(descriptor.shape))
    return Tensor(environment, stored, data.shape)


def synchronize() -> None:
    """Waits until every Tensor has its data."""
    for environment in list(_environments):
        environment.queue.finish()
        faults.check_shared_word(environment)


def _copy(environment: cl.Environment, source: cl.Tensor, destination: cl.Tensor) -> None:
    shape = source.descriptor
    group_size = min(32, environment.device.limits.max_work_group_size)
    operation = GPUOperation(
        source=read_kernel_file("elementwise.cl"),
        tiles=-(-shape.batch * shape.height * shape.width * shape.slices // group_size),
        group_size=group_size,
        links={"dst": "out_value = args.src.ReadRow(out_row, out_slice);"},
    )
    for name, stored, access in (
        ("src", source, cl.AccessType.READ),
        ("dst", destination, cl.AccessType.WRITE),
    ):
        operation.arguments.add_object(name, stored.descriptor, access)
        operation.arguments.set_object(name, stored)
    launch_alone(environment, operation).enqueue(environment.queue)
