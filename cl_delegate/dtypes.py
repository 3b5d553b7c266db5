"""Names element types for numpy and OpenCL C, and checks arrays on the host."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cl_delegate.errors import InputError, one_of

# The type in memory, and the type that a kernel computes in.
_C_TYPES = {
    "float32": ("float", "float"),
    "float16": ("half", "float"),
    "int32": ("int", "int"),
    "int8": ("char", "int"),
    "uint8": ("uchar", "int"),
    "int16": ("short", "int"),
    "uint16": ("ushort", "int"),
    "uint32": ("uint", "uint"),
    "int64": ("long", "long"),
    "uint64": ("ulong", "ulong"),
    "bool": ("uchar", "int"),
    "complex64": ("ulong", "ulong"),  # As its bits, so that every kernel that moves data moves it.
    "float64": ("ulong", "ulong"),  # As its bits too: many GPUs have no double.
    "bfloat16": ("ushort", "int"),  # As its bits.
}
ALL_TYPES = tuple(_C_TYPES)
CARRIED_TYPES = ("float64", "bfloat16")  # Kernels only move and convert these.


def dtype_named(name: str) -> np.dtype[Any]:
    """Return numpy's type of that name. numpy knows bfloat16 only once ml_dtypes is imported."""
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Return whether it is a real floating-point type. numpy does not count bfloat16 as one."""
    return dtype.kind == "f" or dtype.name == "bfloat16"


def without_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Return a bfloat16 array as float32, which is exact, and any other array as it is."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


@functools.cache
def stored_type(dtype: np.dtype[Any]) -> str:
    """Return the OpenCL C type that holds such an element in memory."""
    return _C_TYPES[dtype.name][0]


@functools.cache
def computed_type(dtype: np.dtype[Any]) -> str:
    """Return the OpenCL C type in which kernels compute on such elements."""
    return _C_TYPES[dtype.name][1]


def element_type(dtype: DTypeLike, allowed: Collection[str], owner: str) -> np.dtype[Any]:
    try:
        name = (dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)).name
    except TypeError:
        name = repr(dtype)
    if name not in allowed:
        raise InputError(f"{owner} holds {one_of(allowed)}, not {name}")
    return dtype_named(name)


def host_array(data: ArrayLike, dtype: np.dtype[Any] | None, owner: str) -> NDArray[Any]:
    """Return the data in C order and native byte order. Raise if it has another element type."""
    array = np.asarray(data)
    native = element_type(array.dtype, ALL_TYPES if dtype is None else [dtype.name], owner)
    return np.asarray(array, native, order="C")


def require_size(array: NDArray[Any], size_in_bytes: int, owner: str) -> None:
    if array.nbytes != size_in_bytes:
        raise InputError(f"{owner} holds {size_in_bytes} bytes, and the array {array.nbytes}")


def destination(
    out: NDArray[Any] | None, shape: Sequence[int], dtype: np.dtype[Any], owner: str
) -> NDArray[Any]:
    """Return the array for a read to fill: the caller's `out`, checked, or a new one."""
    if out is None:
        return np.empty(shape, dtype)
    if out.dtype != dtype:
        raise InputError(f"{owner} holds {dtype}, not {out.dtype}")
    if not out.flags.writeable:
        raise InputError("the array to fill is read-only")
    require_size(out, math.prod(shape) * dtype.itemsize, owner)
    return out


def require_arguments(selector: str, arguments: Sequence[str], names: Sequence[str]) -> None:
    if len(arguments) != len(names):
        raise InputError(f"{selector} takes ({one_of(names)}), not ({one_of(arguments)})")
