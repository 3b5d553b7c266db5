"""Rounds the float32 operands of large products to half once, instead of in every tile."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import numpy as np

from cl_delegate.graph import Graph, Node
from cl_delegate.graph.editing import GraphEditor
from cl_delegate.ops.movement import reshaping

# The copy costs a stage and a pass over the operand. It pays only if the product takes far longer,
# and if several tiles read each element.
_LEAST_MULTIPLICATIONS, _LEAST_USES = 1 << 31, 512


def round_operands(graph: Graph, unrounded: Collection[Node]) -> None:
    wide = set(graph.inputs)
    with GraphEditor(graph) as editor:
        for node in graph.nodes:
            if node.op in reshaping.NAMES and node.input(0) in wide:
                wide.add(node.output)
            if node in unrounded or (count := _multiplications(node)) < _LEAST_MULTIPLICATIONS:
                continue
            copies = {
                value: node.derive("COPY", [value], value.intermediate("half"))
                for value in node.operands[:2]
                if (value in wide or value.keep_float) and count >= _LEAST_USES * value.size
            }
            if copies:
                inputs = [copies[v].output if v in copies else v for v in node.inputs]
                rounded = dataclasses.replace(node, inputs=inputs)
                editor.replace(node, [*copies.values(), rounded])


def _multiplications(node: Node) -> int:
    """Count the multiplications of a float32 product. Other nodes have none."""
    if node.op not in ("CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"):
        return 0
    if node.input(0).dtype != np.float32 or node.output.dtype != np.float32:
        return 0
    if node.op == "BATCH_MATMUL":
        return node.output.size * node.input(0).shape[-2 if node.options.adj_x else -1]
    return node.output.rows * node.input(1).size if node.input(0).channels % 8 == 0 else 0
