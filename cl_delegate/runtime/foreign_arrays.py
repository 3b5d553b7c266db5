"""Takes in the arrays of other libraries. No library shares OpenCL memory, so all use the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import InputError

DLPACK_CPU = (1, 0)


def host_view_of(item: Any, role: str) -> NDArray[Any]:
    """Return the data as a numpy array, which shares the item's memory if that is on the host."""
    try:
        array = _converted(item)
    except (BufferError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{role} is not an array that can be read: {error}") from None
    if array.dtype == object and not isinstance(item, np.ndarray | list | tuple | int):
        raise InputError(f"{role} must be an array or a Tensor, not {type(item).__name__}")
    return array


def _converted(item: Any) -> NDArray[Any]:
    if hasattr(item, "__dlpack__") and not isinstance(item, np.ndarray):
        return _from_dlpack(item)
    if hasattr(item, "get_tensor_details") and hasattr(item, "read"):  # LiteRT's TensorBuffer.
        details = item.get_tensor_details()
        elements = item.read(math.prod(details["shape"]), np.dtype(details["dtype"]).type)
        return np.reshape(elements, details["shape"])
    return np.asarray(item)


def _from_dlpack(item: Any) -> NDArray[Any]:
    if hasattr(item, "__array__"):  # Unlike numpy's DLPack, this can give bfloat16.
        try:
            return np.asarray(item)
        except TypeError:  # PyTorch and CuPy refuse to leave their device in this way.
            pass
    if item.__dlpack_device__()[0] == DLPACK_CPU[0]:
        return np.from_dlpack(item)
    try:
        return np.from_dlpack(item, device="cpu")
    except TypeError:
        raise BufferError(
            "it is on another device, and its library or numpy is too old to copy it by DLPack. "
            "Move it to the host first, as with .cpu()."
        ) from None
