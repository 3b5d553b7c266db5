"""QUANTIZE and DEQUANTIZE, and the float fallback for operators without an integer kernel."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.dtypes import is_float
from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import Expression, Operator, refuse_if
from cl_delegate.ops.quantized import blockwise, scales
from cl_delegate.ops.quantized.formulas import INCLUDE, centered, integers, requantize

_INTEGERS = (*scales.QUANTIZED_TYPES, "int32")


def _infer_quantize(node: Node) -> list[Shape]:
    source, result = node.input(0), node.output
    if len(node.inputs) > 1:  # The node is already lowered, and has its scales as operands.
        return [source.shape]
    if source.dtype == np.float32:
        refuse_if(result.dtype == np.int32, "it quantizes floats to int32")
        scales.require_valid_scales(result)
        scales.require_scale_for_each_channel(result, source.shape)
    else:
        refuse_if(source.dtype.name not in _INTEGERS, f"it has no kernel for {source.dtype}")
        scales.require_one_scale(source)
        scales.require_one_scale(result)
    return [source.shape]


def _infer_dequantize(node: Node) -> list[Shape]:
    source = node.input(0)
    if len(node.inputs) > 1:  # The node is already lowered, and has its scales as operands.
        return [source.shape]
    if source.blocks is not None:
        blockwise.require_valid_blocks(source)
    elif source.dtype != np.float16 and not (source.dtype.kind == "f" and source.data is not None):
        known = source.data is not None or source.dtype.name in scales.QUANTIZED_TYPES
        refuse_if(not known, f"it has no kernel for {source.dtype}")
        scales.require_valid_scales(source)
        scales.require_scale_for_each_channel(source, source.shape)
    return [source.shape]


def quantize_operands(result: Value) -> list[NDArray[Any]]:
    """Return the constant operands of a lowered QUANTIZE that produces `result`.

    Dividend and divisor are both multiplied by a power of two, so the division cannot underflow.
    """
    scale, zero_point = scales.broadcast_scales(result)
    gain = np.asarray(np.exp2(np.clip(-np.frexp(scale)[1], -120, 120)), np.float32)
    low, high = scales.limits_of(result)
    return [gain, scale * gain, 1 / (scale * gain), *integers(zero_point, low, high)]


def _quantize_node(origin: Node, source: Value, result: Value) -> Node:
    numbers = map(Value.constant, quantize_operands(result))
    return origin.derive("QUANTIZE", [source, *numbers], result)


def _quantize(node: Node) -> Expression:
    return Expression("clamp(round_quotient({0} * {1}, {2}, {3}) + {4}, {5}, {6})", include=INCLUDE)


def dequantize_node(origin: Node, source: Value, result: Value) -> Node:
    numbers = map(Value.constant, scales.broadcast_scales(source))
    return origin.derive("DEQUANTIZE", [source, *numbers], result)


def _dequantize(node: Node) -> Expression:
    if len(node.inputs) == 1:
        return Expression("{0}")
    return Expression("rounded_product(convert_float4({0} - {2}), {1})", include=INCLUDE)


def _dequantized_constant(node: Node) -> NDArray[np.float32]:
    node.output.compact = node.input(0)
    return scales.dequantized(node.input(0))


def lower_quantize(node: Node) -> list[Node]:
    source = node.input(0)
    if source.dtype == np.float32:
        return [_quantize_node(node, source, node.output)]
    builder = Decomposition(node, -math.inf)
    steps = centered(builder, source, scales.zero_point_of(source))
    factor = scales.scale_of(source) / scales.scale_of(node.output)
    return builder.finish([requantize(node, builder, steps, factor)])


def lower_dequantize(node: Node) -> list[Node]:
    source = node.input(0)
    if source.blocks is None:
        return [dequantize_node(node, source, node.output)]
    builder = Decomposition(node, -math.inf)
    grids = [Value.constant(grid) for grid in blockwise.grids_of(source.blocks)]
    return builder.finish(
        [blockwise.dequantize_on_device(builder, source, grids, source.blocks.shape)]
    )


def real_valued(value: Value) -> Value:
    """Create the dequantized counterpart of a tensor, stored in float32 at every precision."""
    return Value(f"{value.name}/real", value.shape, np.dtype(np.float32), keep_float=True)


def with_real_values(node: Node, values: Iterable[Value]) -> tuple[Node, dict[Value, Value]]:
    """Return a copy of the node with float tensors for `values`, and the mapping to those."""
    real = {value: real_valued(value) for value in values}
    inputs = [value and real.get(value, value) for value in node.inputs]
    outputs = [real.get(value, value) for value in node.outputs]
    return dataclasses.replace(node, inputs=inputs, outputs=outputs), real


def through_float(node: Node, values: Iterable[Value] | None = None) -> list[Node]:
    """Lower the node to float32, with conversions for `values` (by default, all quantized ones)."""

    def cast(source: Value, result: Value) -> Node:
        return node.derive("CAST", [source], result)

    if values is None:
        values = filter(scales.is_quantized, node.operands + node.outputs)
    middle, real = with_real_values(node, values)
    before, after = [], []
    for value, floats in real.items():
        is_cast = is_float(value.dtype)
        if value in node.outputs:
            after.append(cast(floats, value) if is_cast else _quantize_node(node, floats, value))
        elif value.data is None:
            before.append(cast(value, floats) if is_cast else dequantize_node(node, value, floats))
        else:
            floats.data = scales.dequantized(value)
    return [*before, middle, *after]


OPERATORS = (
    Operator(
        name="QUANTIZE",
        infer=_infer_quantize,
        types=_INTEGERS,
        converts=True,
        expression=_quantize,
        limits="from float32, or between scales; it saturates, and a NaN gives the zero point",
    ),
    Operator(
        name="DEQUANTIZE",
        infer=_infer_dequantize,
        converts=True,
        evaluate=_dequantized_constant,
        expression=_dequantize,
        limits="from float16, int8, uint8 or int16, or from any quantized constant",
    ),
)
