"""Removes nodes that repeat an earlier one, as each layer's own cosines of the positions do."""

from collections.abc import Hashable

from cl_delegate.graph import Graph, Node, Value
from cl_delegate.graph.editing import GraphEditor
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

_MOVEMENTS = {*reshaping.NAMES, "CONCATENATION", "SLICE"}
# Larger constants count as equal only if they are the same tensor.
_MAX_COMPARED_ELEMENTS = 1024


def remove_duplicates(graph: Graph) -> None:
    firsts: dict[Hashable, Value] = {}
    outputs = set(graph.outputs)
    with GraphEditor(graph) as editor:
        for node in graph.nodes:
            is_pure = node.op in _MOVEMENTS or REGISTRY[node.op].expression is not None
            if not is_pure or node.op == "COPY" or node.output in outputs:
                continue
            if (first := firsts.setdefault(_key(node), node.output)) is not node.output:
                first.keep_float |= node.output.keep_float
                editor.replace_value(node.output, first)
                editor.replace(node, [])


def _key(node: Node) -> Hashable:
    def identity(value: Value) -> Hashable:
        if value.data is None or value.size > _MAX_COMPARED_ELEMENTS:
            return value
        return value.shape, value.dtype, value.data.tobytes()

    result = node.output
    operands = tuple(map(identity, node.operands))
    return node.op, node.options, operands, result.shape, result.dtype, result.limits
