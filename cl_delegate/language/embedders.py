"""Finds the graph that embeds a step's tokens, where the embedder is a model of its own."""

from __future__ import annotations

import dataclasses

from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import Graph, Network, Node
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping

_TREAT_ROWS_APART = {"EMBEDDING_LOOKUP", "FULLY_CONNECTED", "DEQUANTIZE"}


def embedder_for(network: Network, length: int) -> Graph:
    """Return a graph from `length` tokens to their embeddings."""
    numbers = [signature.graph for signature in network.signatures.values()] or [0]
    graphs = [network.graphs[number] for number in numbers]
    by_length = {g.inputs[0].size: g for g in graphs if len(g.inputs) == len(g.outputs) == 1}
    if length in by_length:
        return by_length[length]
    if 1 not in by_length:
        raise ModelError(f"its embedder takes neither one token nor {length}")
    return _for_many_tokens(by_length[1], length)


def _for_many_tokens(graph: Graph, length: int) -> Graph:
    """Lengthen the first axis of every computed tensor, which is 1 for a single token."""
    (token,) = graph.inputs
    computed = {token}
    for node in graph.nodes:
        if not computed.isdisjoint(node.operands):
            computed.update(node.outputs)
            if not _treats_rows_apart(node) or any(
                len(value.shape) != len(node.output.shape)
                for value in computed.intersection(node.operands)
                if node.op in REGISTRY and REGISTRY[node.op].expression
            ):
                raise UnsupportedError(f"the embedder takes one token, and {node.label} no more")

    def lengthened(node: Node) -> Node:
        if node.op not in reshaping.NAMES or node.output not in computed:
            return node
        options = reshaping.ReshapeOptions((length, *node.output.shape[1:]))
        return dataclasses.replace(node, op="RESHAPE", inputs=node.inputs[:1], options=options)

    tokens = dataclasses.replace(token, shape=(length, *token.shape[1:]))
    longer = Graph(list(map(lengthened, graph.nodes)), graph.inputs, graph.outputs)
    return longer.substituting({token: tokens})


def _treats_rows_apart(node: Node) -> bool:
    is_elementwise = node.op in REGISTRY and REGISTRY[node.op].expression is not None
    is_known = is_elementwise or node.op in reshaping.NAMES or node.op in _TREAT_ROWS_APART
    return is_known and node.output.shape[:1] in ((), (1,))
