"""The decoding of types, data, scales and options that files and the delegate have in common."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from cl_delegate.cl.tensor_descriptor import MAX_ELEMENTS, MAX_RANK
from cl_delegate.dtypes import dtype_named
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Node, Quantization, Shape, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.tflite import schema
from cl_delegate.tflite.float_limits import set_limits
from cl_delegate.tflite.option_table import CUSTOM_STRUCTS, custom_fields
from cl_delegate.tflite.packing import unpack_bits
from cl_delegate.tflite.stateful_options import CUSTOM_MAPS


def name_of(names: Sequence[str], code: int, what: str) -> str:
    return names[code] if 0 <= code < len(names) else f"{what}_{code}"


def declared_value(name: str, shape: Shape, type_name: str, is_variable: bool) -> Value:
    held_as, bits = schema.PACKED_TYPES.get(type_name, (type_name.lower(), None))
    readable = held_as.upper() in schema.READABLE_TYPES
    dtype = dtype_named(held_as if readable else "object")
    value = Value(name, shape, dtype, packed_bits=bits, is_variable=is_variable)
    value.is_handle = type_name == "RESOURCE"
    if not readable:
        value.refusal = f"has the type {type_name}"
    elif len(shape) > MAX_RANK:
        value.refusal = f"has rank {len(shape)}, above {MAX_RANK}"
    return value


def type_name_of(value: Value) -> str:
    """Return the schema's name for the type in which a file stores the tensor."""
    if value.is_handle:
        return "RESOURCE"
    if value.packed_bits:
        return f"{'UINT' if value.dtype.kind == 'u' else 'INT'}{value.packed_bits}"
    return value.dtype.name.upper()


def refuse_packed_activation(value: Value) -> None:
    if value.packed_bits and value.data is None and value.packed_data is None:
        value.refusal = value.refusal or f"has the type {type_name_of(value)}, and is no constant"


def size_refusal(value: Value, elements_per_index: int = 1) -> str | None:
    limit = MAX_ELEMENTS * elements_per_index
    if math.prod(max(size, 1) for size in value.shape) > limit:
        return f"has the shape {value.shape}, of over {limit} elements"
    return None


def used_bytes(value: Value, stored: NDArray[np.uint8], is_sparse: bool) -> NDArray[np.uint8]:
    """Return a constant's bytes.

    Unless they are sparse, they must fill the shape. As in LiteRT, bytes beyond it are ignored.
    """
    needed = stored.size if is_sparse else -(-value.size * value.stored_bits // 8)
    if stored.size < needed or needed % value.dtype.itemsize:
        raise ModelError(f"{stored.size} bytes are not a {value.dtype} tensor of {value.shape}")
    if value.is_variable:
        raise ModelError("it is a variable, and has constant data")
    return stored[:needed]


def unpack_deferred(value: Value) -> None:
    """Make a matrix that the reader has kept as it is stored fit for any kernel, or refuse it."""
    value.refusal = value.refusal or size_refusal(value)
    if not value.refusal and value.data is None and value.packed_data is not None:
        value.data = elements_of(value, value.packed_data, is_sparse=False).reshape(value.shape)


def elements_of(value: Value, stored: NDArray[np.uint8], is_sparse: bool) -> NDArray[Any]:
    """Return the stored numbers as a vector."""
    stored = used_bytes(value, stored, is_sparse)
    if value.packed_bits:
        numbers = unpack_bits(stored, value.packed_bits, value.dtype)
        return numbers if is_sparse else numbers[: value.size]
    if value.dtype == np.bool_:  # Kernels rely on 0 and 1.
        return np.asarray(stored != 0)
    return np.require(stored.view(value.dtype), requirements="A")


def checked_quantization(
    scales: list[float], zero_points: list[int], axis: int, value: Value
) -> Quantization | None:
    if not scales:
        return None
    # Converters have written the filter's axis on its one-dimensional bias.
    axis, zero_points = axis if len(value.shape) > 1 else 0, zero_points or [0]
    fits_axis = 0 <= axis < len(value.shape) and value.shape[axis] == len(scales)
    if len(zero_points) not in (1, len(scales)) or not (len(scales) == 1 or fits_axis):
        raise ModelError(f"its {len(scales)} scales do not fit its shape {value.shape}")
    repeats = len(scales) // len(zero_points)
    return Quantization(tuple(scales), tuple(zero_points * repeats), axis)


def custom_name(name: str) -> str:
    """Return a custom operator's registry key: a prefixed name, unless the package defines it.

    A user's definition comes first, since it may be older than the package's.
    """
    is_own = name in REGISTRY and REGISTRY[name].custom and ":" not in name
    return name if is_own and CUSTOM_PREFIX + name not in REGISTRY else CUSTOM_PREFIX + name


def is_custom(op: str) -> bool:
    return op.startswith(CUSTOM_PREFIX) or (op in REGISTRY and REGISTRY[op].custom)


def set_custom_options(node: Node, stored: bytes) -> None:
    node.options = stored
    if node.op in CUSTOM_STRUCTS:
        set_options(node, lambda: custom_fields(node.op, stored))
    elif node.op in CUSTOM_MAPS:
        set_options(node, lambda: _map_fields(node.op, stored))


def set_options(node: Node, read_fields: Callable[[], dict[str, Any]]) -> None:
    if node.op in REGISTRY and (option_type := REGISTRY[node.op].options):
        try:
            node.options = option_type(**read_fields())
        except UnsupportedError as error:
            node.refusal = str(error)
    set_limits(node)


def _map_fields(op: str, stored: bytes) -> dict[str, Any]:
    """Read options from a FlexBuffers map. Read only known keys, and never follow nesting."""
    option_type: Any = REGISTRY[op].options
    fields = {}
    try:
        entries = flexbuffers.GetRoot(stored).AsMap
        for field in dataclasses.fields(option_type):
            try:
                entry = entries[field.name]
            except KeyError:
                continue
            if isinstance(field.default, tuple):
                items = entry.AsTypedVector
                fields[field.name] = tuple(items[i].AsInt for i in range(len(items)))
            elif entry.IsNumeric or entry.IsBool:
                kind: Any = type(field.default)
                fields[field.name] = kind(entry.Value)
            else:
                raise TypeError(f"{field.name} is no number")
    except Exception as error:  # The library validates nothing, and fails in many ways.
        raise ModelError(f"the options of a {op} node are damaged: {error!r}") from None
    return fields
