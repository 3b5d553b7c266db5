"""The pass that replaces operators without a kernel by their decompositions."""

import dataclasses
from collections.abc import Iterator

from cl_delegate.graph import Graph, Node
from cl_delegate.graph.editing import replace_each
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.elementwise.expressions import ACTIVATIONS
from cl_delegate.ops.quantized import compact_weights, rules


def decompose(graph: Graph) -> None:
    """Decompose all nodes, lowering quantized ones first so that later steps see no scales."""
    for replacement in (rules.lower, _decomposed, compact_weights.gather_before_expanding):
        replace_each(graph, replacement)


def _decomposed(node: Node) -> Iterator[Node]:
    """Yield the node's decomposition, with any fused activation as an elementwise node."""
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
