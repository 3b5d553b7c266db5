"""Tells which of a graph's intermediate values can be made its outputs."""

from cl_delegate.graph import Graph, Value

POOL_WITH_INDICES = "MaxPoolingWithArgmax2D"


def observable_values(graph: Graph, with_constants: bool = False) -> list[Value]:
    """Return the nodes' outputs, except those in a format private to LiteRT.

    Those that depend only on constants are left out too, unless `with_constants` is set.
    """
    constant: set[Value] = set()
    found = []
    for node in graph.nodes:
        if node.op == "VAR_HANDLE":
            continue
        if node.operands and all(v.data is not None or v in constant for v in node.operands):
            constant.update(node.outputs)
        results = node.outputs[:1] if node.op == POOL_WITH_INDICES else node.outputs
        found += [value for value in results if not value.is_handle and not value.refusal]
    return [value for value in found if with_constants or value not in constant]
