"""Quantized and half constants in a float model. They stay compact where a kernel can."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.conv_problem import nibbles
from cl_delegate.ops.definition import normalize_axis
from cl_delegate.ops.parts import Parts
from cl_delegate.ops.quantized import conversion, products, scales


def expand_weights(node: Node, position: int) -> None:
    """For a float result: makes floats of the constant, unless the node's kernels can read it."""
    weights = node.optional(position)
    if weights is None or weights.data is None or not node.outputs:
        return
    if node.output.dtype != np.float32:
        return
    stored = weights.compact or as_litert_reads(weights)
    if products.takes_compact_weights(node, stored):
        node.inputs[position] = stored
    elif weights.quantization is not None or weights.dtype == np.float16:
        expanded = Value.constant(scales.dequantized(stored), weights.name)
        node.inputs[position], expanded.compact = expanded, stored


def as_litert_reads(weights: Value) -> Value:
    """Early converters wrote signed weights, which have no zero point, with the type uint8."""
    if weights.dtype != np.uint8 or scales.zero_point_of(weights):
        return weights
    data = None if weights.data is None else weights.data.view(np.int8)
    return dataclasses.replace(weights, dtype=np.dtype(np.int8), data=data)


def has_computed_weights(node: Node) -> bool:
    """Whether a float node's input 1 is quantized, and no constant."""
    weights = node.optional(1)
    is_computed = weights is not None and weights.data is None and scales.is_quantized(weights)
    return is_computed and node.output.dtype == np.float32


def dequantize_weights_first(node: Node) -> list[Node]:
    weights = node.input(1)
    scales.require_valid_scales(weights)
    scales.require_scale_for_each_channel(weights, weights.shape)
    middle, real = conversion.with_real_values(node, [weights])
    signed = as_litert_reads(weights)
    casts = [] if signed is weights else [node.derive("CAST", [weights], signed)]
    return [*casts, conversion.dequantize_node(node, signed, real[weights]), middle]


def gather_before_expanding(node: Node) -> list[Node]:
    """A GATHER from a table that was expanded, as one from the stored table."""
    table = node.input(0).compact if node.op == "GATHER" else None
    if (
        table is None
        or node.input(0).data is None
        or table.dtype.name not in ("float16", *scales.QUANTIZED_TYPES)
    ):
        return [node]
    assert table.data is not None
    parts = Parts(node, -math.inf)
    if table.dtype == np.float16:
        return parts.finish([parts.cast(_pick(node, parts, table.data), np.float32)])
    all_scales, zero_points = scales.broadcast_scales(table)
    scale, zero_point = (
        _for_entries(node, parts, numbers) for numbers in (all_scales, zero_points)
    )
    if zero_points.any():
        # An index out of range gives zero bits, which must come to stand for zero.
        flipped = _pick(node, parts, table.data ^ zero_points.astype(table.dtype))
        entries = parts("BITWISE_XOR", flipped, zero_point)
    elif table.is_int4 and _axis(node) < table.data.ndim - 1 and table.channels % 2 == 0:
        pairs = _pick(node, parts, nibbles(table.data))
        entries = parts("NIBBLE", parts.reshape(pairs, pairs.size, 1), [0, 4], dtype=np.int8)
        entries = parts.reshape(entries, *node.output.shape)
    else:
        entries = _pick(node, parts, table.data)
    return parts.finish([parts("DEQUANTIZE", entries, scale, zero_point)])


def _axis(node: Node) -> int:
    return normalize_axis(node.options.axis, len(node.input(0).shape))


def _pick(node: Node, parts: Parts, table: NDArray[Any]) -> Value:
    return parts("GATHER", Value.constant(table), node.input(1), **vars(node.options))


def _for_entries(node: Node, parts: Parts, numbers: NDArray[Any]) -> Value:
    """Scales or zero points that broadcast to the table, as ones that broadcast to the result."""
    shape, axis = node.input(0).shape, _axis(node)
    own = (1,) * (len(shape) - numbers.ndim) + numbers.shape
    if own[axis] == 1:
        picks = (1,) * (len(node.output.shape) - len(shape) + 1)
        return Value.constant(numbers.reshape(own[:axis] + picks + own[axis + 1 :]))
    batch = len(shape) + len(node.input(1).shape) - 1 - len(node.output.shape)
    return _pick(node, parts, np.broadcast_to(numbers, shape[:batch] + own[batch:]).copy())
