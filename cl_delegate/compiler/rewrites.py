"""Passes that leave a specialized graph with fewer and simpler nodes. They change it in place."""

import dataclasses
import itertools
from collections.abc import Iterator

from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops import REGISTRY, reshaping
from cl_delegate.ops.elementwise import ACTIVATIONS
from cl_delegate.ops.quantized import compact_weights, rules
from cl_delegate.ops.rearrangement import pad_amounts

# These change nothing when their result has their first input's shape.
_IDLE_AT_SAME_SHAPE = reshaping.NAMES | {
    "PAD",
    "PADV2",
    "SLICE",
    "BROADCAST_TO",
    "CONCATENATION",
    "DEPTH_TO_SPACE",
    "SPACE_TO_DEPTH",
    "RESIZE_BILINEAR",
    "SUM",
    "MEAN",
}
_NEUTRAL_OPERAND = {"ADD": 0, "SUB": 0, "MUL": 1, "DIV": 1}


def simplify(graph: Graph) -> None:
    """Quantized nodes go first: every later pass sees stored integers, and no scales."""
    for replace in (rules.lower, _decomposed, compact_weights.gather_before_expanding):
        graph.nodes = [part for node in graph.nodes for part in replace(node)]
    _remove_no_ops(graph)
    _fold_padding(graph)
    _reshape_layers(graph)
    _remove_dead_nodes(graph)


def _decomposed(node: Node) -> Iterator[Node]:
    """A fused activation becomes a node too, so that kernels know only linked code."""
    activation = getattr(node.options, "fused_activation_function", "NONE")
    if activation != "NONE":
        raw = node.output.intermediate("raw")
        options = dataclasses.replace(node.options, fused_activation_function="NONE")
        yield from _decomposed(
            dataclasses.replace(node, outputs=[raw, *node.outputs[1:]], options=options)
        )
        yield node.derive(ACTIVATIONS[activation], [raw], node.output)
        return
    decompose = REGISTRY[node.op].decompose
    if decompose is None or (parts := decompose(node)) is None:
        yield node
        return
    for part in parts:
        yield from _decomposed(part)


def _is_no_op(node: Node) -> bool:
    if (node.input(0).shape, node.input(0).dtype) != (node.output.shape, node.output.dtype):
        return False
    if node.op in _NEUTRAL_OPERAND:
        operand = node.input(1).data
        return operand is not None and bool((operand == _NEUTRAL_OPERAND[node.op]).all())
    if node.op == "TRANSPOSE":
        return node.integers(1) == list(range(len(node.output.shape)))
    return node.op in _IDLE_AT_SAME_SHAPE


def _remove_no_ops(graph: Graph) -> None:
    replaced: dict[Value, Value] = {}
    kept = []
    for node in graph.nodes:
        node.inputs = [value and replaced.get(value, value) for value in node.inputs]
        if _is_no_op(node):
            replaced[node.output] = node.input(0)
        else:
            kept.append(node)
    graph.nodes = kept
    graph.outputs = [replaced.get(value, value) for value in graph.outputs]


def _pads_with(node: Node, number: int) -> bool:
    if node.op not in ("PAD", "PADV2"):
        return False
    fill = node.optional(2)
    return number == 0 if fill is None else fill.data is not None and fill.data.item() == number


def _fold_padding(graph: Graph) -> None:
    producers = graph.producers()
    for node in graph.nodes:
        if node.op not in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"):
            continue
        pad = producers.get(node.input(0))
        zero = getattr(node.options, "input_zero_point", 0)
        if pad is None or not _pads_with(pad, zero) or not pad.input(0).size:
            continue
        batch, height, width, channels = pad_amounts(pad)
        if batch == channels == (0, 0):
            node.inputs[0] = pad.input(0)
            node.options = dataclasses.replace(node.options, extra_padding=(height, width))


def _reshape_layers(graph: Graph) -> None:
    """A fully connected layer writes rows, so it can give them the shape of a reshape after it.

    What follows the reshape, such as a bias and an activation, can then join its kernel.
    """
    producers, consumers, absorbed = graph.producers(), graph.consumers(), set()

    def only_producer(value: Value) -> Node | None:
        is_private = len(consumers[value]) == 1 and value not in graph.outputs
        return producers.get(value) if is_private else None

    for reshape in graph.nodes:
        result = reshape.output
        if reshape.op not in reshaping.NAMES or reshape.input(0).channels != result.channels:
            continue
        path = [reshape]
        while (node := only_producer(path[-1].input(0))) and _treats_rows_alike(node):
            path.append(node)
        if node is None or node.op != "FULLY_CONNECTED" or not result.shape:
            continue
        for writer, reader in itertools.pairwise([node, *path[:0:-1]]):
            reader.inputs[0] = dataclasses.replace(writer.output, shape=result.shape)
            writer.outputs = [reader.input(0)]
        [*path, node][1].outputs = [result]
        absorbed.add(reshape)
    graph.nodes = [node for node in graph.nodes if node not in absorbed]


def _treats_rows_alike(node: Node) -> bool:
    """An elementwise operator whose other operands are one constant row."""
    same = node.input(0).shape == node.output.shape
    others = all(value.data is not None and len(value.shape) <= 1 for value in node.operands[1:])
    return REGISTRY[node.op].expression is not None and same and others


def _remove_dead_nodes(graph: Graph) -> None:
    """An empty result needs no node either."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if any(value in needed and value.size for value in node.outputs):
            needed.update(node.operands)
            kept.append(node)
    graph.nodes = kept[::-1]


def isolate_boundary(graph: Graph, convert: bool) -> None:
    """Gives every output memory of its own. With `convert`, no operator touches the boundary.

    Inputs and outputs are dense, so a forced storage needs a copy at each.
    """
    if convert:
        consumers = graph.consumers()
        inner = {v: v.intermediate("stored") for v in graph.inputs if v.size and consumers[v]}
        for node in graph.nodes:
            node.inputs = [value and inner.get(value, value) for value in node.inputs]
        graph.nodes[:0] = [Node("COPY", [value], [copy]) for value, copy in inner.items()]
    producers, seen = graph.producers(), set()
    for position, value in enumerate(graph.outputs):
        if convert or value in seen or value not in producers:
            graph.outputs[position] = value.intermediate("output")
            if value.size:
                graph.nodes.append(Node("COPY", [value], [graph.outputs[position]]))
        seen.add(value)
