"""Merges dense layers that read the same input, such as an attention's queries, keys and values.

Each layer's result becomes a slice of the merged result, and later a strided view of it.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from cl_delegate.graph import Graph, Node, Value
from cl_delegate.graph.editing import GraphEditor, UseLists
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.movement import reshaping


def merge_sibling_layers(graph: Graph, unrounded: Collection[Node]) -> None:
    with GraphEditor(graph) as editor:
        families = collections.defaultdict(list)
        for node in graph.nodes:
            if (
                _is_plain_layer(node)
                and node not in unrounded
                and _needs_no_epilogue(node.output, editor)
            ):
                result = node.output
                families[node.input(0), result.shape[:-1], result.keep_float, result.limits].append(
                    node
                )
        for layers in families.values():
            if len(layers) > 1:
                editor.replace(layers[0], _merged(layers))
                for layer in layers[1:]:
                    editor.replace(layer, [])


def _is_plain_layer(node: Node) -> bool:
    """Return whether the node is a dense layer of float32 constants, in whole pairs of slices."""
    if node.op != "FULLY_CONNECTED" or node.output.channels % 8:
        return False
    are_floats = all(value.dtype == np.float32 for value in (*node.operands, node.output))
    return are_floats and all(value.data is not None for value in node.operands[1:])


def _needs_no_epilogue(value: Value, uses: UseLists) -> bool:
    """Return whether only moves and products read the value. Nothing would fuse into its layer."""
    readers = list(uses.readers(value))
    return uses.is_private(value, readers) and all(
        _needs_no_epilogue(node.output, uses)
        if node.op in reshaping.NAMES
        else node.op == "BATCH_MATMUL" or REGISTRY[node.op].selection is not None
        for node in readers
    )


def _merged(layers: Sequence[Node]) -> list[Node]:
    first = layers[0]
    weights = np.concatenate([layer.constant(1) for layer in layers])
    biases = [
        layer.constant(2).ravel() if layer.optional(2) else np.zeros(layer.output.channels, "f4")
        for layer in layers
    ]
    leading = first.output.shape[:-1]
    name, shape = f"{first.output.name}/merged", (*leading, len(weights))
    result = dataclasses.replace(first.output, name=name, shape=shape)
    inputs = [first.inputs[0], Value.constant(weights), Value.constant(np.concatenate(biases))]
    nodes, start = [dataclasses.replace(first, inputs=inputs, outputs=[result])], 0
    for layer in layers:
        bounds = [*(0 for _ in leading), start], layer.output.shape
        operands = [Value.constant(np.array(numbers, np.int32)) for numbers in bounds]
        nodes.append(layer.derive("SLICE", [result, *operands], layer.output))
        start += layer.output.channels
    return nodes
