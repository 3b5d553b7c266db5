"""The pass that lets fully connected layers and embedding tables read weights as they are stored.

Other layers repack their weights for their tiling. That would give the signatures of a model with
state a copy each, and no packed format has scales for blocks.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.compiler.passes.constant_budget import ConstantBudget
from cl_delegate.compiler.passes.value_ranges import HALF_MAX, TINY_WEIGHTS, max_abs_of
from cl_delegate.graph import Graph, Node, Value
from cl_delegate.ops.language.dense import DENSE, LOOKUP, DenseOptions
from cl_delegate.ops.matmul.row_major import INTEGERS_PER_UNIT, RowMajorWeights
from cl_delegate.ops.matmul.weight_formats import pack_bits
from cl_delegate.ops.quantized.blockwise import expand_grid


def keep_stored_weights(graph: Graph, half: bool, float32_nodes: Collection[int] = ()) -> Graph:
    """Return the graph with such layers: all of them if it has state, and else the blockwise ones.

    The graph has not been checked yet. A node that is unusual in any way stays as it is.
    """
    has_state = any(value.state for value in graph.inputs)
    dequantized = {
        node.output: node
        for node in graph.nodes
        if node.op == "DEQUANTIZE"
        and len(node.operands) == len(node.inputs) == len(node.outputs) == 1
    }
    known: dict[tuple[Value, bool], RowMajorWeights | None] = {}
    budget = functools.cache(lambda: ConstantBudget(graph))

    def converted(node: Node) -> Node:
        if not _is_float_layer(node):
            return node
        stored = (
            dequantized[node.input(1)].input(0) if node.input(1) in dequantized else node.input(1)
        )
        is_wanted = has_state or (stored.blocks and node.op == "FULLY_CONNECTED")
        if not is_wanted or stored in graph.inputs:
            return node
        if (key := (stored, half and node.index not in float32_nodes)) not in known:
            budget().charge_constants(dataclasses.replace(node, inputs=[None, stored]))
            known[key] = row_major(*key)
        weights = known[key]
        return node if weights is None else _with_weights(node, weights)

    nodes = list(map(converted, graph.nodes))
    if not any(known.values()):
        return graph
    read = {value for node in nodes for value in node.operands}.union(graph.outputs)
    unused = {
        node for v, node in dequantized.items() if v not in read and _is_constant(node.input(0))
    }
    return dataclasses.replace(graph, nodes=[node for node in nodes if node not in unused])


def row_major(weights: Value, half: bool) -> RowMajorWeights | None:
    """Describe a constant matrix for the row-major kernels, if they can read it."""
    if weights.refusal or not _is_constant(weights) or len(weights.shape) != 2 or not weights.size:
        return None
    if weights.channels % INTEGERS_PER_UNIT:
        return None
    if weights.dtype.name in ("float32", "float16"):
        assert weights.data is not None
        rounds = half and TINY_WEIGHTS <= max_abs_of(weights.data) <= HALF_MAX
        rows = weights.data.astype(np.float16, copy=False) if rounds else weights.data
        return RowMajorWeights(rows=rows, bits=8 * rows.itemsize, fits_half=rounds)
    if weights.dtype.name not in ("int8", "uint8") or (grids := _grids(weights)) is None:
        return None
    scales, zero_points = grids
    reach = max_abs_of(scales) * (2**weights.stored_bits + max_abs_of(zero_points))
    if not all(np.isfinite(grid).all() for grid in grids):
        return None
    has_zero_points = bool(zero_points.any())
    # Early converters meant int8 where they wrote uint8 without a zero point.
    is_early = not (weights.packed_bits or weights.blocks or has_zero_points)
    return RowMajorWeights(
        rows=_packed_rows(weights),
        bits=weights.stored_bits,
        is_signed=weights.dtype == np.int8 or is_early,
        scales=scales,
        zero_points=np.broadcast_to(zero_points, scales.shape).astype("f4")
        if has_zero_points
        else None,
        fits_half=TINY_WEIGHTS <= reach <= HALF_MAX,
    )


def _is_constant(value: Value) -> bool:
    return value.data is not None or value.packed_data is not None


def _is_float_layer(node: Node) -> bool:
    if (
        node.op not in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
        or node.refusal
        or len(node.outputs) != 1
    ):
        return False
    source, weights, bias = map(node.optional, range(3))
    if source is None or weights is None or node.output.dtype != np.float32:
        return False
    if node.op == "EMBEDDING_LOOKUP":
        return len(node.inputs) == 2 and source.dtype == np.int32 and source.data is None
    has_plain_bias = bias is None or (bias.data is not None and bias.dtype == np.float32)
    is_plain = len(node.inputs) <= 3 and node.options.weights_format == "DEFAULT"
    return is_plain and has_plain_bias and source.dtype == np.float32


def _with_weights(node: Node, weights: RowMajorWeights) -> Node:
    op, options = LOOKUP, DenseOptions(weights)
    if node.op == "FULLY_CONNECTED":
        bias = None if node.optional(2) is None else node.constant(2).reshape(-1)
        if bias is not None and bias.size != weights.channels:
            return node
        own = node.options
        op, options = (
            DENSE,
            DenseOptions(weights, bias, own.keep_num_dims, own.fused_activation_function),
        )
    return dataclasses.replace(
        node, op=op, inputs=node.inputs[:1], options=options, part_of=node.op
    )


def _packed_rows(weights: Value) -> NDArray[np.uint8]:
    if weights.packed_data is not None:
        return weights.packed_data.reshape(weights.shape[0], -1)
    assert weights.data is not None
    return (
        pack_bits(weights.data, weights.packed_bits)
        if weights.packed_bits
        else weights.data.view("u1")
    )


def _grids(weights: Value) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Return the scales as [row][block], and zero points that broadcast to them."""
    rows, depth = weights.shape
    if (blocks := weights.blocks) is not None:
        width = min(blocks.shape[-1], depth)
        if not blocks.fits(weights.shape) or width % INTEGERS_PER_UNIT or depth % width:
            return None
        offsets = np.zeros((1, 1)) if blocks.zero_points is None else blocks.zero_points
        scales, offsets = (
            expand_grid(grid, blocks.shape, (rows,)) for grid in (blocks.scales, offsets)
        )
        if scales.dtype.name not in ("float16", "float32"):
            with np.errstate(over="ignore"):
                scales = scales.astype(np.float32)
        return np.ascontiguousarray(np.broadcast_to(scales, (rows, depth // width))), offsets
    if (quantization := weights.quantization) is None:
        return None
    scales, offsets = np.array(quantization.scales, np.float32), np.array(quantization.zero_points)
    follows_rows = scales.size == 1 or (quantization.axis, scales.size) == (0, rows)
    limits = np.iinfo(weights.dtype)
    is_valid = (
        scales.min() >= 0
        and scales.any()
        and limits.min <= offsets.min() <= offsets.max() <= limits.max
    )
    return (
        (np.broadcast_to(scales, rows).reshape(-1, 1).copy(), offsets[:, None])
        if follows_rows and is_valid
        else None
    )
