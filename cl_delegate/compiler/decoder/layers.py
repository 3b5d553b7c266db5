"""Fuses the dense layers of one token with their norm, their gate and each other.

A step of a chain costs more than a small matrix does, so each rewrite here removes a step.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from cl_delegate.compiler.decoder.matching import Matcher
from cl_delegate.compiler.elimination import remove_dead_nodes
from cl_delegate.compiler.fusion.groups import is_expression
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.graph.editing import GraphEditor
from cl_delegate.ops import REGISTRY
from cl_delegate.ops.language import cached_attention as attention
from cl_delegate.ops.language.matrix_vector import MATRIX_VECTOR, MatrixVectorOptions


def fuse_layers(graph: Graph) -> None:
    rewrites: list[tuple[str, Callable[[GraphEditor, Node], None]]] = [
        ("MUL", _fuse_gate),
        (attention.CACHED_ATTENTION, _merge_projections),
        (MATRIX_VECTOR, _absorb_input),
    ]
    for op, rewrite in rewrites:
        with GraphEditor(graph) as editor:
            for node in [node for node in graph.nodes if node.op == op]:
                rewrite(editor, node)
        remove_dead_nodes(graph)


def _absorb_input(editor: GraphEditor, layer: Node) -> None:
    """Compute the norm before a layer, or the merge of an attention's parts, as the layer reads."""
    matcher, options = Matcher(editor), layer.options
    source, depth = layer.input(0), options.matrices[0].depth
    earliest = matcher.before_reshapes(source)
    if (normalized := matcher.rms_norm(earliest)) and normalized[0].channels == depth:
        source, options = normalized[0], dataclasses.replace(options, norm=normalized[1])
    elif (merge := matcher.node(earliest, attention.MERGE_ATTENTION)) and (
        depth // merge.options.heads % options.matrices[0].unit == 0
    ):
        source, options = (
            merge.input(0),
            dataclasses.replace(options, splits=merge.options.splits),
        )
    # One token's vectors are too small for half to save any time.
    source.keep_float = layer.output.keep_float = True
    # An elementwise reader, such as a residual addition, fuses only with a result of its shape.
    readers = list(editor.readers(layer.output))
    if len(readers) == 1 and is_expression(readers[0]) and editor.is_private(layer.output, readers):
        result = readers[0].output
        if (result.size, result.channels) == (layer.output.size, layer.output.channels):
            layer.output.shape = result.shape
    editor.replace(layer, [dataclasses.replace(layer, inputs=[source], options=options)])


def _fuse_gate(editor: GraphEditor, product: Node) -> None:
    """Fuse activation(x A) * (x B), where A and B are two matrices or the halves of one."""
    matcher = Matcher(editor)
    for activated, second in matcher.operand_pairs(product.output, "MUL"):
        if (found := _activation(matcher, activated)) is None:
            continue
        first, gate = found
        whole = matcher.half(first, 0)
        parts = (
            [whole] if whole is not None and whole is matcher.half(second, 1) else [first, second]
        )
        layers = _siblings(matcher, parts)
        if not layers or any(layer.options.bias is not None for layer in layers):
            continue
        if first.size == second.size == product.output.size == product.output.channels:
            options = MatrixVectorOptions(sum((n.options.matrices for n in layers), ()), gate=gate)
            editor.replace(
                product,
                [layers[0].derive(MATRIX_VECTOR, layers[0].inputs[:], product.output, options)],
            )
            return


def _activation(matcher: Matcher, value: Value) -> tuple[Value, str] | None:
    """Match SiLU or GELU, and return its input and its OpenCL C."""

    def code(node: Node) -> str:
        expression = REGISTRY[node.op].expression
        assert expression is not None
        return expression(node).template

    if gelu := matcher.node(value, "GELU"):
        return gelu.input(0), code(gelu)
    for source, share in matcher.operand_pairs(value, "MUL"):
        if (logistic := matcher.node(share, "LOGISTIC")) and logistic.input(0) is source:
            return source, f"{{0}} * ({code(logistic)})"
    return None


def _siblings(matcher: Matcher, results: list[Value]) -> list[Node]:
    """Return the layers with those results, if they are plain and share their input and format."""
    layers = [n for value in results if (n := matcher.node(value, MATRIX_VECTOR))]
    if len(set(layers)) < len(results) or any(layer.options.gate for layer in layers):
        return []
    kinds = {(n.input(0), *m.format.values()) for n in layers for m in n.options.matrices}
    return layers if len(kinds) == 1 and all(len(n.options.matrices) == 1 for n in layers) else []


def _merge_projections(editor: GraphEditor, node: Node) -> None:
    """Compute the query, the key and the value that an attention reads as one vector."""
    if node.options.appended is None:
        return
    positions = attention.QUERY, attention.NEW_KEY, attention.NEW_VALUE
    parts = list(map(node.input, positions))
    layers = _siblings(Matcher(editor), parts)
    if not layers or not all(editor.is_private(part, [node]) for part in parts):
        return
    bias = None
    if any(layer.options.bias is not None for layer in layers):
        biases = (
            np.zeros(n.output.size, "f4") if n.options.bias is None else n.options.bias
            for n in layers
        )
        bias = np.concatenate(list(biases))
    options = MatrixVectorOptions(sum((layer.options.matrices for layer in layers), ()), bias)
    merged = parts[0].intermediate("with keys and values", (1, options.channels))
    inputs, sources, offset = node.inputs[:], [], 0
    for position, heads in zip(
        positions, (node.options.query, *node.options.appended), strict=True
    ):
        sources.append(dataclasses.replace(heads, offset=offset + heads.offset))
        offset, inputs[position] = offset + node.input(position).slices, merged
    reading = dataclasses.replace(node.options, query=sources[0], appended=tuple(sources[1:]))
    layer = layers[0].derive(MATRIX_VECTOR, layers[0].inputs[:], merged, options)
    editor.replace(node, [layer, dataclasses.replace(node, inputs=inputs, options=reading)])
