"""Quantized and half weights in float models, kept compact if the kernel can decode them."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import normalize_axis, refuse_if
from cl_delegate.ops.matmul.weight_formats import pack_bits
from cl_delegate.ops.quantized import blockwise, conversion, products, scales

_BLOCKWISE_PRODUCTS = ("FULLY_CONNECTED", "BATCH_MATMUL")


def expand_weights(node: Node, position: int) -> None:
    """Dequantize a float node's constant input in place, unless its kernels can decode it."""
    weights = node.optional(position)
    if weights is None or weights.data is None or not node.outputs:
        return
    # LiteRT dequantizes weights for float32 results, and in these two other cases.
    is_half_table = node.op == "EMBEDDING_LOOKUP" and node.output.dtype == np.float16
    is_half_table = is_half_table and weights.dtype.kind in "iu"
    has_blocks = node.op in _BLOCKWISE_PRODUCTS and weights.blocks is not None
    if node.output.dtype != np.float32 and not is_half_table and not has_blocks:
        return
    stored = weights.compact or as_litert_reads(weights)
    if products.takes_compact_weights(node, stored):
        node.inputs[position] = stored
    elif weights.quantization or weights.blocks or weights.dtype.name in ("float16", "bfloat16"):
        with np.errstate(over="ignore"):
            real = scales.dequantized(stored).astype("f2" if is_half_table else "f4", copy=False)
        expanded = Value.constant(real, weights.name)
        node.inputs[position], expanded.compact = expanded, stored


def as_litert_reads(weights: Value) -> Value:
    """Reinterpret uint8 weights without a zero point as int8, which early converters meant."""
    is_recent = weights.packed_bits or weights.blocks
    if weights.dtype != np.uint8 or is_recent or scales.zero_point_of(weights):
        return weights
    data = None if weights.data is None else weights.data.view(np.int8)
    return dataclasses.replace(weights, dtype=np.dtype(np.int8), data=data)


def has_computed_weights(node: Node) -> bool:
    """Return whether a float node's weights (input 1) are quantized and computed at run time."""
    weights = node.optional(1)
    is_computed = weights is not None and weights.data is None and scales.is_quantized(weights)
    return is_computed and node.output.dtype == np.float32


def dequantize_weights_first(node: Node) -> list[Node]:
    weights = node.input(1)
    scales.require_valid_scales(weights)
    scales.require_scale_for_each_channel(weights, weights.shape)
    middle, real = conversion.with_real_values(node, [weights])
    signed = as_litert_reads(weights)
    casts = [] if signed is weights else [node.derive("CAST", [weights], signed)]
    return [*casts, conversion.dequantize_node(node, signed, real[weights]), middle]


def multiplies_blocks_in_other_type(node: Node) -> bool:
    """Return whether expanded blockwise weights meet activations that are not float32."""
    stored = node.input(1).compact if node.op in _BLOCKWISE_PRODUCTS else None
    return stored is not None and stored.blocks is not None and node.output.dtype != np.float32


def multiply_blocks_in_float(node: Node) -> list[Node]:
    """Lower the node to float32, with conversions for its half or quantized tensors."""
    source, result, bias = node.input(0), node.output, node.optional(2)
    refuse_if(source.dtype != result.dtype, f"it mixes {source.dtype} and {result.dtype}")
    refuse_if(result.dtype.name not in ("float16", "int8"), f"it has no kernel for {result.dtype}")
    if result.dtype == np.int8:
        scales.require_one_scale(source)
        scales.require_one_scale(result)
    narrow = [source, result]
    if bias is not None and bias.dtype != np.float32:
        refuse_if(bias.dtype.name not in ("float16", "int32"), f"its bias is {bias.dtype}")
        if bias.dtype == np.int32:
            scales.require_valid_scales(bias)
            scales.require_scale_for_each_channel(bias, bias.shape)
        narrow.append(bias)
    return conversion.through_float(node, narrow)


def gather_before_expanding(node: Node) -> list[Node]:
    """Rewrite a GATHER from a dequantized table to gather first and dequantize afterwards."""
    table = node.input(0).compact if node.op == "GATHER" else None
    if (
        table is None
        or node.input(0).data is None
        or table.dtype.name not in ("float16", *scales.QUANTIZED_TYPES)
    ):
        return [node]
    assert table.data is not None
    builder = Decomposition(node, -math.inf)
    if table.dtype == np.float16:
        return builder.finish([builder.cast(_gather(node, builder, table.data), np.float32)])
    real = _gather_blocks if table.blocks else _gather_quantized
    return builder.finish([builder.cast(real(node, builder, table), node.output.dtype)])


def _gather_blocks(node: Node, builder: Decomposition, table: Value) -> Value:
    """Gather from a blockwise table. Gather the scales too, so that a bad index gives zero."""
    blocks, split = table.blocks, _axis(node) + 1
    assert blocks is not None
    leading, grids = table.shape[:split], []
    for grid in blockwise.grids_of(blocks):
        spread = blockwise.expand_grid(grid, blocks.shape, leading)
        grids.append(
            _gather(node, builder, np.broadcast_to(spread, leading + grid.shape[split:]).copy())
        )
    trailing = blocks.shape[split:]
    block_shape = (1,) * (len(node.output.shape) - len(trailing)) + trailing
    entries = _gather_entries(node, builder, table)
    return blockwise.dequantize_on_device(builder, entries, grids, block_shape)


def _gather_quantized(node: Node, builder: Decomposition, table: Value) -> Value:
    assert table.data is not None
    all_scales, zero_points = scales.broadcast_scales(table)
    scale, zero_point = (
        _broadcast_to_output(node, builder, numbers) for numbers in (all_scales, zero_points)
    )
    if zero_points.any():
        # An index out of range gathers zero bits, which the XOR turns into the zero point.
        flipped = _gather(node, builder, table.data ^ zero_points.astype(table.dtype))
        entries = builder("BITWISE_XOR", flipped, zero_point)
    else:
        entries = _gather_entries(node, builder, table)
    return builder("DEQUANTIZE", entries, scale, zero_point)


def _gather_entries(node: Node, builder: Decomposition, table: Value) -> Value:
    """Gather the stored integers, keeping signed ones of up to four bits packed in the table."""
    assert table.data is not None
    fits_nibbles = table.dtype == np.int8 and table.stored_bits <= 4
    if not fits_nibbles or _axis(node) == table.data.ndim - 1 or table.channels % 2:
        return _gather(node, builder, table.data)
    pairs = _gather(node, builder, pack_bits(table.data, 4))
    entries = builder("NIBBLE", builder.reshape(pairs, pairs.size, 1), [0, 4], dtype=np.int8)
    return builder.reshape(entries, *node.output.shape)


def _axis(node: Node) -> int:
    return normalize_axis(node.options.axis, len(node.input(0).shape))


def _gather(node: Node, builder: Decomposition, table: NDArray[Any]) -> Value:
    return builder("GATHER", Value.constant(table), node.input(1), **vars(node.options))


def _broadcast_to_output(node: Node, builder: Decomposition, numbers: NDArray[Any]) -> Value:
    """Make a table's scales or zero points into a tensor that broadcasts to the output."""
    shape, axis = node.input(0).shape, _axis(node)
    own = (1,) * (len(shape) - numbers.ndim) + numbers.shape
    if own[axis] == 1:
        picks = (1,) * (len(node.output.shape) - len(shape) + 1)
        return Value.constant(numbers.reshape(own[:axis] + picks + own[axis + 1 :]))
    batch = len(shape) + len(node.input(1).shape) - 1 - len(node.output.shape)
    return _gather(node, builder, np.broadcast_to(numbers, shape[:batch] + own[batch:]).copy())
