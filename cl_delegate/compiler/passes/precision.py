"""The pass that decides which tensors stay in float32 in half precision."""

from __future__ import annotations

from collections.abc import Collection

from cl_delegate.compiler.passes import value_ranges
from cl_delegate.errors import InputError, one_of
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.movement import reshaping
from cl_delegate.ops.stateful import control
from cl_delegate.options import Options

# Each operator's input that must not be rounded to half: it supplies raw bits or coordinates, or
# its underflow would cause an unbounded error.
_SENSITIVE_INPUT = {"LOG": 0, "SQRT": 0, "RSQRT": 0, "POW": 0, "BITCAST": 0}
_SENSITIVE_INPUT |= {"DIV": 1, "FLOOR_DIV": 1, "FLOOR_MOD": 1, "Resampler": 1}
_SENSITIVE_INPUT |= {"TransformTensorBilinear": 1, "TransformLandmarks": 1}


def require_named_nodes(main: Graph, options: Options) -> None:
    """Validate `float32_nodes`. Pass the whole main graph, since the compiler may see only part."""
    if absent := set(options.float32_nodes) - {node.index for node in main.nodes}:
        raise InputError(
            f"float32_nodes names {one_of(sorted(absent))}, which the model lacks; "
            f"it has {len(main.nodes)} nodes"
        )
    for node in main.nodes:
        if node.index in options.float32_nodes and not can_be_named(node):
            raise InputError(
                f"float32_nodes names {node.label}, which only calls other subgraphs; "
                "precision='f32' keeps those in float32"
            )


def can_be_named(node: Node) -> bool:
    return node.op == control.COMPOSITE or node.op not in control.NAMES


def keep_in_float(
    graph: Graph, named: Collection[int], known: dict[Value, value_ranges.Range]
) -> set[Node]:
    """Set `keep_float` on the tensors of a decomposed graph that may not fit half.

    `known` holds the ranges from before decomposition, since a whole operator gives a better bound
    than its steps. Return the nodes whose weights and operands must not be rounded either.
    """
    ranges = value_ranges.estimate_ranges(graph, known)
    # A node with an integer result must be exact, even if it is decomposed into float steps.
    results = {(node.subgraph, node.index): node.output for node in graph.nodes if node.index >= 0}
    whole = {origin for origin, value in results.items() if value.dtype.kind != "f"}
    whole.update((0, index) for index in named)
    sensitive = _sensitive_values(graph) | _possible_masks(graph)
    layer_inputs = _read_only_by_layers(graph, whole)
    unrounded = set()
    for node in graph.nodes:
        is_kept = (node.subgraph, node.index) in whole
        for value in node.outputs:
            is_inside_norm = ranges[value].normalized and value not in layer_inputs
            at_risk = not ranges[value].fits_half or is_inside_norm or value in sensitive
            value.keep_float |= at_risk or is_kept
        if not value_ranges.is_layer(node) or node.output.dtype.kind != "f":
            continue
        inputs_fit = all(ranges[value].fits_half for value in node.operands if value.data is None)
        if is_kept or not inputs_fit or not value_ranges.weights_fit_half(node, ranges):
            unrounded.add(node)
    return unrounded


def _sensitive_values(graph: Graph) -> set[Value]:
    """Find the inputs that must not be rounded, and their ancestors back to the previous layer.

    That includes the input of a normalization in any form. A network that normalizes a tensor works
    at any scale of it, so training has not kept that scale within half's range.
    """
    found = set()
    for node in reversed(graph.nodes):
        if (position := _SENSITIVE_INPUT.get(value_ranges.plain_name(node))) is not None:
            found.add(node.input(position))
        if not _sets_the_scale(node) and not found.isdisjoint(node.outputs):
            found.update(node.operands)
    return found


def _possible_masks(graph: Graph) -> set[Value]:
    """Find the values on a path from a graph input to a softmax that crosses no layer.

    Callers mask with numbers such as -1e9. In half, a row of those would be all minus infinity.
    """
    from_inputs = set(graph.inputs)
    for node in graph.nodes:
        if not _sets_the_scale(node) and not from_inputs.isdisjoint(node.operands):
            from_inputs.update(node.outputs)
    to_softmax: set[Value] = set()
    for node in reversed(graph.nodes):
        passes_on = not _sets_the_scale(node) and not to_softmax.isdisjoint(node.outputs)
        if passes_on or node.op in ("SOFTMAX", "LOG_SOFTMAX"):
            to_softmax.update(node.operands)
    return from_inputs & to_softmax


def _read_only_by_layers(graph: Graph, in_float: Collection[tuple[int, int]]) -> set[Value]:
    """Find the values that go, perhaps through reshapes, only to layers that work in half."""
    by_layers, by_others = set[Value](), set[Value]()
    for node in reversed(graph.nodes):
        is_half_layer = value_ranges.is_layer(node) and (node.subgraph, node.index) not in in_float
        passes_on = node.op in reshaping.NAMES and node.output not in by_others
        is_read = passes_on and node.output in by_layers
        (by_layers if is_half_layer or is_read else by_others).update(node.operands)
    return by_layers - by_others


def _sets_the_scale(node: Node) -> bool:
    return value_ranges.is_layer(node) or value_ranges.is_bounded(node)
