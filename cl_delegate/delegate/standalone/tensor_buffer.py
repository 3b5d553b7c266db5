"""A replacement for LiteRT 2's TensorBuffer, whose data lives on the device."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cl_delegate.cl import Environment
from cl_delegate.delegate.standalone.litert_errors import also, raising
from cl_delegate.errors import InputError, UnsupportedError
from cl_delegate.graph import Shape
from cl_delegate.runtime.eager.functions import reshape
from cl_delegate.runtime.tensor import Tensor, environment_of, tensor


class TensorBuffer:
    """Holds an input or an output of a `CompiledModel`, which creates it.

    A run gives an output buffer new memory on the device, and another model reads it there.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any], environment: Environment | None) -> None:
        self._shape, self._dtype, self._environment = shape, dtype, environment
        # None stands for zeros. An array is the caller's, from `create_from_host_memory`.
        self._content: Tensor | NDArray[Any] | None = None
        self._is_destroyed = False

    @classmethod
    def create_from_host_memory(cls, data_array: NDArray[Any]) -> TensorBuffer:
        """Return a buffer over an array. Each run reads the array anew, or writes to it."""
        if not isinstance(data_array, np.ndarray) or not data_array.flags.c_contiguous:
            raise also(ValueError, InputError("data_array must be a C-contiguous NumPy array"))
        buffer = cls((data_array.size,), data_array.dtype, None)
        buffer._content = data_array.reshape(-1)
        return buffer

    def write(self, data_array: NDArray[Any] | Tensor) -> None:
        """Copy an array of any shape to the buffer's start. A `Tensor` that fills it is shared."""
        if not isinstance(data_array, np.ndarray | Tensor):
            raise also(ValueError, InputError("data_array must be a NumPy array or a Tensor"))
        self._require_room(math.prod(data_array.shape), data_array.dtype)
        is_whole = data_array.dtype == self._dtype and math.prod(data_array.shape) == self._size
        if not is_whole:
            part = np.ascontiguousarray(data_array).reshape(-1).view(np.uint8)
            data_array = self._flat_copy()
            data_array.view(np.uint8)[: part.size] = part
        try:
            self._store(data_array)
        except InputError as error:
            raise also(RuntimeError, error) from None

    def read(self, num_elements: int, output_dtype: DTypeLike) -> NDArray[Any]:
        """Wait for the data, and return its first elements as a new flat array."""
        dtype = np.dtype(output_dtype)
        self._require_room(num_elements, dtype)
        return self._flat_copy().view(dtype)[:num_elements]

    def get_tensor_details(self) -> dict[str, Any]:
        self._require_room(0, self._dtype)
        return {"dtype": self._dtype.name, "shape": list(self._shape)}

    def destroy(self) -> None:
        self._content, self._is_destroyed = None, True

    @property
    def capsule(self) -> NoReturn:
        """LiteRT's pointer to a buffer of its own, which this one does not have."""
        raise UnsupportedError(
            "LiteRT's own CompiledModel cannot use a TensorBuffer of cl-delegate. Copy the data "
            "with read() and write()."
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a TensorBuffer cannot become an array without a copy")
        return np.asarray(self.read(self._size, self._dtype).reshape(self._shape), dtype)

    @property
    def _size(self) -> int:
        return math.prod(self._shape)

    def _require_room(self, count: int, dtype: np.dtype[Any]) -> None:
        if self._is_destroyed:
            raise also(RuntimeError, InputError("this TensorBuffer has been destroyed"))
        if dtype not in (self._dtype, np.uint8):  # The latter stands for the raw bytes.
            raise also(ValueError, InputError(f"the buffer holds {self._dtype}, not {dtype}"))
        room = self._size * self._dtype.itemsize // dtype.itemsize
        if not 0 <= count <= room:
            raise also(RuntimeError, InputError(f"the buffer holds {room} elements, not {count}"))

    def _flat_copy(self) -> NDArray[Any]:
        if self._content is None:
            return np.zeros(self._size, self._dtype)
        if isinstance(self._content, np.ndarray):
            return self._content.copy()
        with raising(RuntimeError):
            return self._content.numpy().reshape(-1)

    def _store(self, data: NDArray[Any] | Tensor) -> None:
        if isinstance(self._content, np.ndarray):
            self._content[...] = np.asarray(data).reshape(-1)
        elif isinstance(data, Tensor):
            self._content = data if data.shape == self._shape else reshape(data, self._shape)
        else:
            self._content = tensor(data.reshape(self._shape), device=self._environment)


def require_fit(buffer: Any, name: str, shape: Shape | None, dtype: np.dtype[Any]) -> None:
    """Raise unless a buffer, ours or LiteRT's, suits a tensor. None stands for any shape."""
    if not hasattr(buffer, "get_tensor_details"):
        raise InputError(f"{name!r} takes a TensorBuffer, not {type(buffer).__name__}")
    details = buffer.get_tensor_details()
    has_size = shape is None or math.prod(details["shape"]) == math.prod(shape)
    if not has_size or details["dtype"] != dtype.name:
        raise InputError(
            f"{name!r} is {dtype} of {'any shape' if shape is None else list(shape)}, and its "
            f"buffer is {details['dtype']} of {details['shape']}. A resize needs new buffers."
        )


def content_of(
    buffer: Any, shape: Shape, dtype: np.dtype[Any], environment: Environment
) -> NDArray[Any] | Tensor:
    """Return a buffer's data as a model's input, without a copy if it is on that model's queue."""
    content = buffer._content if isinstance(buffer, TensorBuffer) else None
    if isinstance(content, np.ndarray):
        return content.reshape(shape)
    if content is not None and environment_of(content).queue is environment.queue:
        return content if content.shape == shape else reshape(content, shape)
    array: NDArray[Any] = buffer.read(math.prod(shape), dtype)
    return array.reshape(shape)


def fill(buffer: Any, result: Tensor) -> None:
    """Make a model's output the content of a buffer, ours or LiteRT's."""
    if isinstance(buffer, TensorBuffer) and not isinstance(buffer._content, np.ndarray):
        buffer._content, buffer._shape = result, result.shape
    else:
        buffer.write(result.numpy())
