"""Evaluates the arithmetic on shapes at all points, with the operators' own constant folding."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.capacity.layouts import Size
from cl_delegate.compiler.capacity.trace import Trace, integers
from cl_delegate.compiler.passes.specialization import resolve
from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

# Larger tensors are computed on the device, from the numbers that the host passes.
_MAX_ELEMENTS = 32
# The inputs whose elements each of these operators only rearranges.
_REARRANGED = {
    **dict.fromkeys((*reshaping.NAMES, "SLICE", "STRIDED_SLICE", "GATHER", "UNPACK"), slice(1)),
    **dict.fromkeys(("SPLIT_V", "TRANSPOSE", "TILE", "REVERSE_V2", "BROADCAST_TO"), slice(1)),
    **dict.fromkeys(("PAD", "GATHER_ND"), slice(1)),
    **dict.fromkeys(("PACK", "CONCATENATION"), slice(None)),
    "SPLIT": slice(1, 2),
}
_REDUCTIONS = ("SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")


def evaluate(trace: Trace, node: Node) -> bool:
    """Fold a node, whose shapes are inferred, into `trace.numbers`. Return whether that worked."""
    values = (*node.operands, *node.outputs)
    if (
        any(value.data is None or value in trace.layouts for value in node.operands)
        or any(value.size > _MAX_ELEMENTS or value.quantization for value in values)
        or getattr(node.options, "fused_activation_function", "NONE") != "NONE"
    ):
        return False
    operator = REGISTRY[node.op]
    results: list[list[Size]] | None = None
    if node.op in _REARRANGED:
        results = _rearranged(trace, node)
    elif node.op in _REDUCTIONS and node.input(1) not in trace.numbers:
        results = _reduced(trace, node)
    elif node.op == "BROADCAST_ARGS":
        results = _broadcast_shape(trace, node)
    elif operator.expression and operator.evaluate and node.op != "BITCAST":
        results = _elementwise(trace, node)
    if results is None or not resolve(dataclasses.replace(node, inputs=list(node.inputs))):
        return False
    for value, elements in zip(node.outputs, results, strict=True):
        trace.set_numbers(value, elements)
    return True


def _rearranged(trace: Trace, node: Node) -> list[list[Size]] | None:
    """Fold the node on the positions of the elements, in place of the elements."""
    inputs, pool = list(node.inputs), list[Size]([0])  # Pads and bad indices give zero.
    for position in range(len(inputs))[_REARRANGED[node.op]]:
        value = node.input(position)
        inputs[position] = integers(len(pool) + np.arange(value.size).reshape(value.shape))
        pool += trace.elements(value)
    outputs = [Value("", value.shape, np.dtype(np.int32)) for value in node.outputs]
    if any(value in trace.numbers for value in inputs if value):
        return None
    if not resolve(dataclasses.replace(node, inputs=inputs, outputs=outputs)):
        return None
    return [[pool[position] for position in trace.elements(value)] for value in outputs]


def _at_all_points(trace: Trace, value: Value, rank: int) -> Value:
    """Return the value with `rank` axes, and a first axis for the points."""
    points = trace.valid.shape
    table = np.array([np.broadcast_to(size, points) for size in trace.elements(value)], value.dtype)
    return Value.constant(table.T.reshape(*points, *(1,) * (rank - len(value.shape)), *value.shape))


def _columns(trace: Trace, node: Node, inputs: list[Value | None]) -> list[list[Size]]:
    result = dataclasses.replace(node.output, shape=(*trace.valid.shape, *node.output.shape))
    compute = REGISTRY[node.op].evaluate
    assert compute is not None
    table: NDArray[Any] = np.asarray(compute(node.derive(node.op, inputs, result, node.options)))
    table = table.clip(*result.limits) if result.limits else table
    return [list(table.astype(result.dtype).reshape(len(table), math.prod(result.shape[1:])).T)]


def _elementwise(trace: Trace, node: Node) -> list[list[Size]]:
    rank = len(node.output.shape)
    return _columns(trace, node, [_at_all_points(trace, value, rank) for value in node.operands])


def _reduced(trace: Trace, node: Node) -> list[list[Size]]:
    rank = len(node.input(0).shape)
    axes = integers([1 + axis % rank for axis in node.integers(1) if rank])
    return _columns(trace, node, [_at_all_points(trace, node.input(0), rank), axes])


def _broadcast_shape(trace: Trace, node: Node) -> list[list[Size]]:
    shapes = (
        ([1] * node.output.size + trace.elements(v))[-node.output.size :] for v in node.operands
    )
    sizes = []
    for first, second in zip(*shapes, strict=True):
        trace.require((first >= 0) & (second >= 0))
        trace.require((first == second) | (first == 1) | (second == 1))
        sizes.append(np.where(first == 1, second, first))
    return [sizes]
