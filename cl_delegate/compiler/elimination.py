"""The passes that remove no-op nodes and dead nodes."""

from cl_delegate.graph import Graph, Node
from cl_delegate.graph.editing import GraphEditor
from cl_delegate.ops.movement import reshaping

# These operators are no-ops when their output has the shape of their first input.
_NO_OP_AT_SAME_SHAPE = reshaping.NAMES | {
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


def remove_no_ops(graph: Graph) -> None:
    with GraphEditor(graph) as editor:
        for node in filter(_is_no_op, graph.nodes):
            editor.replace_value(node.output, node.input(0))
            editor.replace(node, [])


def remove_dead_nodes(graph: Graph) -> None:
    """Keep only the nodes that an output depends on. An empty result needs no node either."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if any(value in needed and value.size for value in node.outputs):
            needed.update(node.operands)
            kept.append(node)
    graph.nodes = kept[::-1]


def _is_no_op(node: Node) -> bool:
    if (node.input(0).shape, node.input(0).dtype) != (node.output.shape, node.output.dtype):
        return False
    if node.output.limits not in (None, node.input(0).limits):  # It still clamps.
        return False
    if node.op in _NEUTRAL_OPERAND:
        operand = node.input(1).data
        return operand is not None and bool((operand == _NEUTRAL_OPERAND[node.op]).all())
    if node.op == "TRANSPOSE":
        return node.integers(1) == list(range(len(node.output.shape)))
    return node.op in _NO_OP_AT_SAME_SHAPE
