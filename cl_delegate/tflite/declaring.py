"""Validation of ModelBuilder's arguments, and their conversion to tensors and options."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cl_delegate.dtypes import dtype_named, element_type
from cl_delegate.errors import InputError, ModelError, one_of
from cl_delegate.graph import Node, Quantization, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.definition import CUSTOM_PREFIX
from cl_delegate.tflite import schema
from cl_delegate.tflite.blockwise import checked_blocks
from cl_delegate.tflite.decoding import checked_quantization
from cl_delegate.tflite.option_fields import VECTOR_KINDS, Field
from cl_delegate.tflite.option_table import BUILTIN_ROWS, CUSTOM_STRUCTS
from cl_delegate.tflite.stateful_options import CUSTOM_MAPS

# The schema's defaults for these are zeros, which no model can use.
_USABLE_DEFAULTS: dict[str, Any] = {"stride_w": 1, "stride_h": 1, "stride_d": 1, "beta": 1.0}
_OUTPUT_TYPE_FIELDS = ("out_type", "out_data_type", "output_type")


def handle() -> Value:
    return Value("handle", (), np.dtype(object), is_handle=True)


def set_shape(value: Value, shape: Sequence[int | None]) -> Value:
    value.shape = tuple(1 if size is None else size for size in shape)
    if None in shape:
        value.shape_signature = tuple(-1 if size is None else size for size in shape)
    return value


def quantized(value: Value, quantization: Quantization | None) -> Value:
    if quantization is not None:
        if value.dtype.kind not in "iu":
            raise InputError(f"a quantized tensor holds integers, not {value.dtype}")
        scales = np.array(quantization.scales, np.float32).tolist()  # Round as the file will.
        zero_points = [int(number) for number in quantization.zero_points]
        try:
            value.quantization = checked_quantization(scales, zero_points, quantization.axis, value)
        except ModelError as error:
            raise InputError(f"a quantized tensor is wrong: {error}") from None
    return value


def quantized_in_blocks(
    value: Value, block_shape: Sequence[int], scales: ArrayLike, zero_points: ArrayLike | None
) -> Value:
    """Give the tensor a scale, and perhaps a zero point, for each block."""

    def in_32_bits(numbers: ArrayLike) -> NDArray[Any]:
        array = np.array(numbers)
        narrowed = {"float64": "float32", "int64": "int32"}
        return array.astype(checked_type(narrowed.get(array.dtype.name, array.dtype)))

    offsets = None if zero_points is None else in_32_bits(zero_points)
    try:
        value.blocks = checked_blocks(value, tuple(block_shape), in_32_bits(scales), offsets)
    except ModelError as error:
        raise InputError(f"a quantized tensor is wrong: {error}") from None
    return value


def packed(value: Value, bits: int | None) -> Value:
    """Make the file store each element of a constant in that many bits."""
    if bits is not None:
        assert value.data is not None
        if (value.dtype.name, bits) not in schema.PACKED_TYPES.values():
            raise InputError(
                f"{value.dtype} data cannot be stored in {bits} bits: "
                "int4 and int2 take int8 data, and uint4 takes uint8"
            )
        low = -(2 ** (bits - 1)) if value.dtype.kind == "i" else 0
        high = low + 2**bits - 1
        if ((value.data < low) | (value.data > high)).any():
            kind = "int" if low else "uint"
            raise InputError(f"{kind}{bits} takes {value.dtype} data from {low} to {high}")
        value.packed_bits = bits
    return value


def checked_type(dtype: DTypeLike) -> np.dtype[Any]:
    return element_type(dtype, sorted(map(str.lower, schema.READABLE_TYPES)), "a model")


def options_of(op: str, given: dict[str, Any]) -> Any:
    if op.startswith(CUSTOM_PREFIX) and given.keys() <= {"custom_options"}:
        return bytes(given.get("custom_options", b""))
    option_type = REGISTRY[op].options
    stored = BUILTIN_ROWS[op].fields if op in BUILTIN_ROWS else CUSTOM_STRUCTS.get(op, ())
    if op in CUSTOM_MAPS and option_type:
        stored = [
            Field(field.name, "ints" if isinstance(field.default, tuple) else "i")
            for field in dataclasses.fields(option_type)
        ]
    fields = {field.name: field for field in stored if field.kind != "unused"}
    if unknown := given.keys() - fields.keys():
        raise InputError(
            f"{op} has no option {one_of(unknown)}; it has: {one_of(fields) or 'none'}"
        )
    for name, value in given.items():
        fields[name].encode(value)
    chosen = {name: value for name, value in _USABLE_DEFAULTS.items() if name in fields} | given
    chosen = {
        name: tuple(v) if fields[name].kind in VECTOR_KINDS else v for name, v in chosen.items()
    }
    return option_type(**chosen) if option_type else None


def results_of(
    node: Node, dtype: DTypeLike | None, quantization: Quantization | None
) -> list[Value]:
    """Create the node's output tensors, without shapes.

    `dtype` and `quantization` apply to each output that has the same default type as the first.
    """
    operator, source = REGISTRY[node.op], _data_input(node)
    if operator.result_types:
        usual = list(operator.result_types(node))
    else:
        usual = [_usual_type(node, source)] * getattr(
            node.options, "num_splits", getattr(node.options, "num", 1)
        )
    results = [Value(f"{node.op.lower()}{node.index}:{i}", (), t) for i, t in enumerate(usual)]
    for value in results:
        if value.dtype == usual[0]:
            value.dtype = value.dtype if dtype is None else checked_type(dtype)
            inherits = source is not None and source.dtype == value.dtype and node.op != "CAST"
            chosen = quantization or (source.quantization if source and inherits else None)
            if chosen:  # The check needs a shape that fits the scales, so set one temporarily.
                value.shape = (len(chosen.scales),) * (1 + max(0, chosen.axis))
            quantized(value, chosen).shape = ()
    return results


def _data_input(node: Node) -> Value | None:
    """Return the input from which the outputs take their default type."""
    operator = REGISTRY[node.op]
    others = (*operator.static_inputs, operator.weights_input)
    found = [
        v
        for position, v in enumerate(node.inputs)
        if v and position not in others and not v.is_handle
    ]
    if operator.result_types:
        found = [value for value in found if value.dtype == operator.result_types(node)[0]]
    return next(iter(found), None)


def _usual_type(node: Node, source: Value | None) -> np.dtype[Any]:
    operator = REGISTRY[node.op]
    if source is not None and not operator.converts:
        return source.dtype
    named = (getattr(node.options, field, None) for field in _OUTPUT_TYPE_FIELDS)
    return dtype_named(next(filter(None, named), operator.types[0]).lower())
