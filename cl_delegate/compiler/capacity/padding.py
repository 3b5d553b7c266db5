"""The pass that follows the varying axes through a graph, and masks where padding could count."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.capacity import arithmetic, computing, movement, slicing, windows
from cl_delegate.compiler.capacity.layouts import Layout, Size, Unprovable, prove, whole
from cl_delegate.compiler.capacity.trace import Trace
from cl_delegate.compiler.passes.constant_budget import ConstantBudget
from cl_delegate.compiler.passes.specialization import expanded, infer_outputs
from cl_delegate.graph import Graph, Node, Shape, Value
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

_RULES = movement.RULES | slicing.RULES | computing.RULES | windows.RULES
# The static inputs that may depend on the lengths. Rules read all others at the capacity.
_MAY_VARY = {
    **dict.fromkeys(("RESHAPE", "BROADCAST_TO", "TILE", "ONE_HOT", "TOPK_V2"), (1,)),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), (1,)),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), (1, 2)),
    **dict.fromkeys(("FILL", "TRANSPOSE_CONV"), (0,)),
    "RANGE": (0, 1),
}
# What it costs to compute and store one element, in arithmetic operations.
_WORK_PER_ELEMENT = 16

# The axes that share one length, each as the position of an input and the number of its axis.
Variable = tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Padding:
    """The tables that a run needs, each with an entry for every point."""

    valid: NDArray[np.bool_]
    work: NDArray[np.float64]  # The arithmetic operations that an exact plan would do.
    numbers: list[NDArray[Any]]  # The inputs that the padded graph has after the model's own.
    inputs: list[Layout]
    outputs: list[Layout]
    tensors: list[Layout]  # Of the model's tensors. Equal layouts are one object.


def pad_graph(
    graph: Graph, shapes: Sequence[Shape], variables: Sequence[Variable]
) -> tuple[Graph, Padding]:
    """Return a graph at `shapes` that is also right where the `variables` are smaller.

    Raise Unprovable if padding might change a result, and ModelError if `shapes` do not work.
    """
    capacities = tuple(shapes[position][axis] for (position, axis), *_ in variables)
    trace = Trace(capacities, ConstantBudget(graph))
    lengths = {
        place: axis for v, axis in zip(variables, trace.variables, strict=True) for place in v
    }
    copies: dict[Value, Value] = {}
    for position, (value, shape) in enumerate(zip(graph.inputs, shapes, strict=True)):
        copy = copies[value] = dataclasses.replace(value, shape=shape, data=None)
        layout = (lengths.get((position, i)) or whole(size) for i, size in enumerate(shape))
        trace.set_layout(copy, tuple(layout))

    def copy_of(value: Value) -> Value:
        is_known = value in copies or value.data is not None
        return copies.get(value, value) if is_known else value.as_empty_constant()

    work = np.zeros(trace.valid.shape)
    with np.errstate(all="ignore"):  # At points that are not valid, sizes are nonsense.
        for original in expanded(graph.nodes):
            node = trace.origin = dataclasses.replace(
                original,
                inputs=[value and copy_of(value) for value in original.inputs],
                outputs=[dataclasses.replace(value, data=None) for value in original.outputs],
            )
            copies.update(zip(original.outputs, node.outputs, strict=True))
            try:
                _follow(trace, node)
            except Unprovable as error:
                raise Unprovable(f"{original.label}: {error}") from None
            work += _work_of(trace, node)
        outputs = [_as_data(trace, copy_of(value)) for value in graph.outputs]
        numbers = trace.finish()
    inputs = [copies[value] for value in graph.inputs]
    distinct: dict[Any, Layout] = {}
    layouts = (trace.layout(copies.get(value, value)) for value in graph.tensors)
    return Graph(trace.nodes, [*inputs, *numbers], outputs), Padding(
        valid=trace.valid,
        work=work,
        numbers=list(numbers.values()),
        inputs=list(map(trace.layout, inputs)),
        outputs=list(map(trace.layout, outputs)),
        tensors=[distinct.setdefault(tuple(axis.key for axis in own), own) for own in layouts],
    )


def _follow(trace: Trace, node: Node) -> None:
    """Add the node, with the masks that it needs, and record what varies in its results."""
    if node.op == "RANK" or not any(
        v in trace.layouts or v in trace.numbers for v in node.operands
    ):
        trace.emit(node)
        return
    if node.op == "SHAPE":
        trace.emit(node)
        trace.set_numbers(node.output, [axis.size for axis in trace.layout(node.input(0))])
        return
    infer_outputs(dataclasses.replace(node, inputs=list(node.inputs)))
    if arithmetic.evaluate(trace, node):
        return
    for position, value in enumerate(node.inputs):
        if value is not None and position not in REGISTRY[node.op].static_inputs:
            node.inputs[position] = _as_data(trace, value)
        elif value in trace.layouts or value in trace.numbers:
            may_vary = value in trace.numbers and position in _MAY_VARY.get(node.op, ())
            prove(may_vary, f"its input {position} depends on a length")
    if not any(value in trace.layouts or value in trace.numbers for value in node.operands):
        trace.emit(node)
        return
    prove(node.op in _RULES, "there is no rule for padding in this operator")
    prove(all(value.size for value in node.outputs), "its result is empty")
    found = _RULES[node.op](trace, node)
    trace.emit(node)
    for value, layout in zip(
        node.outputs, found if isinstance(found, list) else [found], strict=True
    ):
        trace.set_layout(value, layout)


def _as_data(trace: Trace, value: Value) -> Value:
    """Replace a constant that follows from the lengths by a tensor that each run fills."""
    if value not in trace.numbers:
        return value
    return trace.passed(trace.numbers[value], value.dtype, value.shape)


def _work_of(trace: Trace, node: Node) -> Size:
    if node.op in reshaping.NAMES or node.output.data is not None:
        return 0
    terms: Size = 0
    if node.op == "BATCH_MATMUL":
        terms = trace.layout(node.input(0))[-2 if node.options.adj_x else -1].size
    elif node.op in ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"):
        terms = node.input(1).size / max(1, node.output.channels)
    elements = math.prod(1.0 * axis.size for axis in trace.layout(node.output))
    return elements * (2 * terms + _WORK_PER_ELEMENT)
