"""Operators that only unpack constants or report shapes."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.definition import (
    ANY_TYPE,
    Expression,
    Operator,
    refuse_if,
    require,
    same_shape,
)


@dataclasses.dataclass(frozen=True)
class ShapeOptions:
    out_type: str = "INT32"  # The output tensor's type says the same.


def dequantized(value: Value) -> NDArray[np.float32]:
    assert value.data is not None
    if value.dtype.kind == "f":
        return value.data.astype(np.float32)
    quantization = value.quantization
    require(quantization, f"its {value.dtype} constant has no scale")
    assert quantization is not None
    along_axis = [1] * len(value.shape)
    if len(quantization.scales) > 1:
        along_axis[quantization.axis] = -1
    scales = np.array(quantization.scales, np.float32).reshape(along_axis)
    zero_points = np.array(quantization.zero_points, np.int64).reshape(along_axis)
    return np.asarray((value.data - zero_points).astype(np.float32) * scales)


def expand_weights(node: Node, position: int) -> None:
    """Dynamic-range and half weights become float, where the result is float."""
    weights = node.optional(position)
    if weights is None or weights.data is None or not node.outputs:
        return
    compact = weights.quantization is not None or weights.dtype == np.float16
    if compact and node.output.dtype == np.float32:
        node.inputs[position] = Value.constant(dequantized(weights), weights.name)


def _infer_dequantize(node: Node) -> list[Shape]:
    source = node.input(0)
    refuse_if(source.data is None and source.dtype != np.float16, "its input is not a constant")
    return same_shape(node)


def _infer_densify(node: Node) -> list[Shape]:
    require(node.input(0).data is not None, "its input is not a constant")
    return same_shape(node)


def _shape_of(node: Node) -> NDArray[Any]:
    return np.array(node.input(0).shape, node.output.dtype)


OPERATORS = (
    Operator(
        name="DEQUANTIZE",
        infer=_infer_dequantize,
        converts=True,
        evaluate=lambda node: dequantized(node.input(0)),
        expression=lambda node: Expression("{0}"),
        limits="from float16, or from a quantized constant",
    ),
    Operator(
        name="DENSIFY",
        infer=_infer_densify,
        types=(*ANY_TYPE, "float16"),
        evaluate=lambda node: node.constant(0),  # The reader has expanded it.
    ),
    Operator(
        name="SHAPE",
        infer=lambda node: [(len(node.input(0).shape),)],
        options=ShapeOptions,
        types=("int32", "int64"),
        converts=True,
        evaluate=_shape_of,
        reads_data=False,
    ),
)
