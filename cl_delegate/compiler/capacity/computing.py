"""The rules for elementwise operators, reductions and matrix products."""

import dataclasses
import functools

import numpy as np

from cl_delegate.compiler.capacity.layouts import Layout, padded_axes, prove, replaced, whole
from cl_delegate.compiler.capacity.movement import Rule, require_whole
from cl_delegate.compiler.capacity.trace import Trace, scalar_like
from cl_delegate.graph import Node, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.reduce.combining import Combination, integer_limits
from cl_delegate.ops.reduce.reduction import COMBINATIONS


def _elementwise(trace: Trace, node: Node) -> Layout:
    layouts = [trace.layout(value) for value in node.operands]
    if node.op == "SELECT":  # Its condition lines up with the first axis.
        layouts[0] += (whole(1),) * (len(layouts[1]) - len(layouts[0]))
    return trace.broadcast(*layouts)


def _reduction(trace: Trace, node: Node) -> Layout:
    source, layout = node.input(0), trace.layout(node.input(0))
    axes = sorted({axis % len(layout) for axis in node.integers(1) if layout})
    if padded := [axis for axis in axes if layout[axis].is_padded]:
        is_extreme = node.op in ("REDUCE_MAX", "REDUCE_MIN")
        prove(is_extreme or not source.quantization, "its rounding depends on the number of terms")
        if node.op == "MEAN":
            prove(source.dtype == np.float32, "it is a mean of another type than float32")
            terms = trace.flattened(tuple(layout[axis] for axis in padded))
            factor = trace.passed([terms.capacity / terms.size], np.float32)
            scaled = trace.call("MUL", dataclasses.replace(source, keep_float=True), source, factor)
            trace.set_layout(source := scaled, layout)
        if (combination := COMBINATIONS[node.op]) is not Combination.SUM:
            neutral = scalar_like(source, combination.neutral(source.dtype))
            node.inputs[0] = trace.filled(source, padded, neutral)
        else:
            node.inputs[0] = trace.zeroed(source)
    if node.options.keep_dims:
        return tuple(whole(1) if i in axes else axis for i, axis in enumerate(layout))
    return tuple(axis for i, axis in enumerate(layout) if i not in axes)


def _losing(trace: Trace, node: Node, axis: int) -> None:
    """Fill the padding with what a search takes last. Of equal elements, it takes the first."""
    source = node.input(0)
    if trace.layout(source)[axis].is_padded:
        prove(len(trace.layout(source)[axis].factors) == 1, "padding would count in its indices")
        is_float = source.dtype.kind == "f"
        worst = np.nan if is_float else integer_limits(source.dtype)[node.op == "ARG_MIN"]
        node.inputs[0] = trace.filled(source, [axis], scalar_like(source, worst))


def _arg_extreme(trace: Trace, node: Node) -> Layout:
    layout = trace.layout(node.input(0))
    axis = node.integers(1)[0] % len(layout)
    _losing(trace, node, axis)
    return replaced(layout, axis)


def _top_k(trace: Trace, node: Node) -> list[Layout]:
    *leading, searched = trace.layout(node.input(0))
    kept = trace.prefix(trace.elements(node.input(1))[0])
    trace.require(kept.size <= searched.size)
    _losing(trace, node, len(leading))
    return [(*leading, kept)] * 2


def _softmax(trace: Trace, node: Node) -> Layout:
    source, layout = node.input(0), trace.layout(node.input(0))
    if layout[-1].is_padded:
        beta = node.options.beta if node.op == "SOFTMAX" else 1.0
        prove(source.dtype.kind == "f" and beta != 0, "no score gives a weight of zero")
        lowest = scalar_like(source, -np.inf if beta > 0 else np.inf)
        node.inputs[0] = trace.filled(source, [len(layout) - 1], lowest)
    return layout


def _sum_along(trace: Trace, node: Node) -> Layout:
    """The rule for operators that keep their shape, and to which zeros add nothing."""
    source, layout = node.input(0), trace.layout(node.input(0))
    if layout[node.integers(1)[0] if node.op == "CUMSUM" else -1].is_padded:
        node.inputs[0] = trace.zeroed(source)
    return layout


def _ends_in_zeros(trace: Trace, value: Value) -> bool:
    """Return whether the value is a softmax, whose real rows have zeros in their padding."""
    while (node := trace.producers.get(value)) and node.op in reshaping.NAMES:
        if node.input(0).channels != value.channels:
            return False
        value = node.input(0)
    return node is not None and node.op == "SOFTMAX"


def _batch_matmul(trace: Trace, node: Node) -> Layout:
    left, right = (trace.layout(value) for value in node.operands)
    rows, left_depth = left[:-3:-1] if node.options.adj_x else left[-2:]
    right_depth, columns = right[:-3:-1] if node.options.adj_y else right[-2:]
    if trace.same(left_depth, right_depth).is_padded:
        # Both sides need zeros, since zero times NaN is NaN.
        if node.options.adj_x or not _ends_in_zeros(trace, node.input(0)):
            node.inputs[0] = trace.zeroed(node.input(0))
        node.inputs[1] = trace.zeroed(node.input(1))
    return (*trace.broadcast(left[:-2], right[:-2]), rows, columns)


def _fully_connected(trace: Trace, node: Node) -> Layout:
    layout, (filters, depth) = trace.layout(node.input(0)), trace.layout(node.input(1))
    if not node.options.keep_num_dims:
        layout = trace.reshaped(layout, [trace.flattened(layout).size // depth.size, depth.size])
    if trace.same(layout[-1], depth).is_padded:
        node.inputs[:2] = map(trace.zeroed, node.operands[:2])
    if (bias := node.optional(2)) is not None:
        filters = trace.same(filters, trace.flattened(trace.layout(bias)))
    return (*layout[:-1], filters)


def _on_last_axes(count: int, trace: Trace, node: Node) -> Layout:
    """The rule for an operator that treats each index of its other axes apart."""
    layout = trace.layout(node.input(0))
    require_whole(layout, *range(-count, 0))
    others = (padded_axes(trace.layout(value)) for value in node.operands[1:])
    prove(not any(others), "the size of its parameters varies")
    return (*layout[:-count], *map(whole, node.output.shape[-count:]))


_LAST_AXES = {
    **dict.fromkeys(("LOCAL_RESPONSE_NORMALIZATION", "aeq.hadamard_rotation"), 1),
    "RFFT2D": 2,
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "L2_POOL_2D"), 3),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "Convolution2DTransposeBias"), 3),
    "CONV_3D": 4,
}
_ELEMENTWISE = [
    name
    for name, op in REGISTRY.items()
    if op.expression and not (op.custom or op.internal) and name != "BITCAST"
]
RULES: dict[str, Rule] = {
    **dict.fromkeys((*_ELEMENTWISE, "SELECT", "ADD_N", "BUCKETIZE"), _elementwise),
    **dict.fromkeys(COMBINATIONS, _reduction),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_extreme),
    "TOPK_V2": _top_k,
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), _softmax),
    **dict.fromkeys(("CUMSUM", "L2_NORMALIZATION"), _sum_along),
    "BATCH_MATMUL": _batch_matmul,
    "FULLY_CONNECTED": _fully_connected,
    **{name: functools.partial(_on_last_axes, count) for name, count in _LAST_AXES.items()},
}
