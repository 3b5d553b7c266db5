"""The rules for operators that move or generate elements.

A rule takes a node whose output shapes at the capacity are known. It may rewrite the node, and
returns the layout of its result, or a list of layouts for several results.
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from cl_delegate.compiler.capacity.layouts import (
    Axis,
    Layout,
    Size,
    padded_axes,
    prove,
    replaced,
    varies,
    whole,
)
from cl_delegate.compiler.capacity.trace import Trace, integers, zero_of
from cl_delegate.graph import Node, Value
from cl_delegate.ops.movement.reshaping import ReshapeOptions

Rule = Callable[[Trace, Node], Layout | list[Layout]]


def become_reshape(node: Node, source: Value) -> None:
    """Turn the node into a reshape of `source`, which other nodes have computed for it."""
    node.op, node.inputs, node.options = "RESHAPE", [source], ReshapeOptions(node.output.shape)


def require_whole(layout: Layout, *axes: int) -> Layout:
    prove(not any(layout[axis].is_padded for axis in axes), "it works along a varying axis")
    return layout


def _reshape(trace: Trace, node: Node) -> Layout:
    layout, given = trace.layout(node.input(0)), node.optional(1)
    is_given = given is not None and len(given.shape) == 1
    sizes = trace.elements(node.input(1)) if is_given else list(node.options.new_shape)
    for position, size in enumerate(sizes):
        if not varies(size) and size == -1:
            others = functools.reduce(operator.mul, sizes[:position] + sizes[position + 1 :], 1)
            sizes[position] = trace.flattened(layout).size // np.maximum(others, 1)
    return trace.reshaped(layout, sizes)


def _squeeze(trace: Trace, node: Node) -> Layout:
    layout = trace.layout(node.input(0))
    for axis in () if node.options.squeeze_dims else padded_axes(layout):
        trace.require(layout[axis].size > 1)  # It would vanish too.
    return _with_unit_axes(trace, node)


def _with_unit_axes(trace: Trace, node: Node) -> Layout:
    kept = (axis for axis in trace.layout(node.input(0)) if axis.capacity != 1)
    return tuple(whole(1) if size == 1 else next(kept) for size in node.output.shape)


def _transpose(trace: Trace, node: Node) -> Layout:
    layout = trace.layout(node.input(0))
    return tuple(layout[axis] for axis in node.integers(1))


def _shared(trace: Trace, layouts: list[Layout]) -> Layout:
    return tuple(trace.same(*axes) for axes in zip(*layouts, strict=True))


def _pack(trace: Trace, node: Node) -> Layout:
    layout = _shared(trace, [trace.layout(value) for value in node.operands])
    axis = node.options.axis % (len(layout) + 1)
    return (*layout[:axis], whole(len(node.inputs)), *layout[axis:])


def _concatenation(trace: Trace, node: Node) -> Layout:
    axis = node.options.axis % len(node.output.shape)
    layouts = [trace.layout(value) for value in node.operands]
    others = _shared(trace, [replaced(layout, axis, whole(1)) for layout in layouts])
    parts = [layout[axis] for layout in layouts]
    if any(part.is_padded for part in parts[:-1]):  # Close the gaps after those parts.
        joined = trace.call(node.op, node.output, *node.operands, **vars(node.options))
        counts = places = integers(np.arange(node.output.shape[axis]))
        real_end, room_end = 0, 0
        for part in parts[:-1]:
            real_end, room_end = real_end + part.length, room_end + part.capacity
            later = trace.call("ADD", counts, counts, trace.integer(room_end - real_end))
            is_before = trace.call("LESS", bool, counts, trace.integer(real_end))
            places = trace.call("SELECT_V2", counts, is_before, places, later)
        become_reshape(node, trace.call("GATHER", joined, joined, places, axis=axis))
    return replaced(others, axis, trace.prefix(sum(part.length for part in parts)))


def _pieces(trace: Trace, node: Node) -> list[Layout]:
    layout = trace.layout(node.input(1 if node.op == "SPLIT" else 0))
    if node.op == "UNPACK":
        axis = node.options.axis % len(layout)
        return [replaced(require_whole(layout, axis), axis)] * len(node.outputs)
    axis = node.integers(0 if node.op == "SPLIT" else 2)[0] % len(layout)
    require_whole(layout, axis)
    return [replaced(layout, axis, whole(value.shape[axis])) for value in node.outputs]


def _pad(trace: Trace, node: Node) -> Layout:
    source, amounts = node.input(0), trace.elements(node.input(1))
    layout, continued = list(trace.layout(source)), []
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        prove(not varies(before), "its leading padding varies")
        if varies(after) or before or after:
            is_mirrored = node.op == "MIRROR_PAD" and (varies(after) or layout[axis].is_padded)
            prove(not is_mirrored, "it mirrors a varying axis")
            trace.require(after >= 0)
            continued += [axis] if np.any(after) and layout[axis].is_padded else []
            layout[axis] = trace.prefix(before + layout[axis].length + after)
    if continued:  # The input's own padding becomes a part of the result.
        fill = node.optional(2)
        if fill is None:
            node.inputs[0] = trace.zeroed(source)
        else:
            node.inputs[0] = trace.filled(source, continued, trace.call("RESHAPE", fill, fill, []))
    return tuple(layout)


def _tile(trace: Trace, node: Node) -> Layout:
    counts = map(trace.prefix, trace.elements(node.input(1)))
    return tuple(map(trace.flattened, zip(counts, trace.layout(node.input(0)), strict=True)))


def _broadcast_to(trace: Trace, node: Node) -> Layout:
    sizes, own = trace.elements(node.input(1)), trace.layout(node.input(0))
    layout: list[Axis] = []
    for axis, size in zip((whole(1),) * (len(sizes) - len(own)) + own, sizes, strict=True):
        layout.append(trace.prefix(size) if axis.capacity == 1 else axis)
        trace.require(layout[-1].size == size)
    return tuple(layout)


def _fill(trace: Trace, node: Node) -> Layout:
    return tuple(map(trace.prefix, trace.elements(node.input(0))))


def _range(trace: Trace, node: Node) -> Layout:
    start, limit, delta = (trace.elements(value)[0] for value in node.operands)
    if node.output.dtype.kind == "f":
        prove(not varies(start), "it starts at a float that varies")
        count = np.ceil((limit - np.float32(start)) / np.float32(delta))
    else:
        count = -((np.int64(start) - limit) // delta)
    trace.require((limit - start) * delta >= 0)
    if varies(start):
        steps = Value.constant(np.arange(node.output.size, dtype=node.output.dtype) * delta)
        first = trace.passed([start], node.output.dtype)
        become_reshape(node, trace.call("ADD", node.output, steps, first))
    return (trace.prefix(count),)


def _one_hot(trace: Trace, node: Node) -> Layout:
    layout, depth = trace.layout(node.input(0)), trace.prefix(trace.elements(node.input(1))[0])
    axis = node.options.axis % (len(layout) + 1)
    return (*layout[:axis], depth, *layout[axis:])


def _gather(trace: Trace, node: Node) -> Layout:
    """Indices in the padding need no care, since any index out of range gives zero."""
    table, picks = trace.layout(node.input(0)), trace.layout(node.input(1))
    axis, batch = node.options.axis % len(table), node.options.batch_dims
    batch += len(picks) if batch < 0 else 0
    if table[axis].is_padded:  # So must a real index that points into the padding.
        prove(varies(table[axis].length) and not zero_of(node.input(0)).data, "zero bits are not 0")
        node.inputs[0] = trace.zeroed(node.input(0))
    shared = _shared(trace, [table[:batch], picks[:batch]])
    return (*shared, *table[batch:axis], *picks[batch:], *table[axis + 1 :])


def _embedding_lookup(trace: Trace, node: Node) -> Layout:
    return (*trace.layout(node.input(0)), *require_whole(trace.layout(node.input(1)), 0)[1:])


def _reverse(trace: Trace, node: Node) -> Layout:
    source, layout = node.input(0), trace.layout(node.input(0))
    axes = {axis % len(layout) for axis in node.integers(1)}
    if axes.intersection(padded_axes(layout)):
        for axis in axes:
            last: Size = layout[axis].length - 1
            source = trace.shifted(source, axis, last, layout[axis].capacity, -1)
        become_reshape(node, source)
    return layout


RULES: dict[str, Rule] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _with_unit_axes,
    "TRANSPOSE": _transpose,
    "PACK": _pack,
    "CONCATENATION": _concatenation,
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _pieces),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    "TILE": _tile,
    "BROADCAST_TO": _broadcast_to,
    "FILL": _fill,
    "ZEROS_LIKE": lambda trace, node: trace.layout(node.input(0)),
    "RANGE": _range,
    "ONE_HOT": _one_hot,
    "GATHER": _gather,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "REVERSE_V2": _reverse,
}
