"""Operators that gather elements by index."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.ops.decomposition import (
    Decomposition,
    decomposed_operator,
    require_alike,
    require_indices,
    typed_like,
)
from cl_delegate.ops.definition import (
    KernelCall,
    Operator,
    Target,
    normalize_axis,
    only_variant,
    require,
    require_rank,
    row_major_steps,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.remap import AXES, move_defines, slice_call

_GIVES_ZERO = "an index out of range, or negative, gives zeros"


@dataclasses.dataclass(frozen=True)
class GatherOptions:
    axis: int = 0
    batch_dims: int = 0


@dataclasses.dataclass(frozen=True)
class FlatIndexOptions:
    shape: Shape


@dataclasses.dataclass(frozen=True)
class ReverseSequenceOptions:
    seq_dim: int = 0
    batch_dim: int = 0


def _axes(node: Node) -> tuple[int, int]:
    """Return the number of batch axes, and the axis that is indexed."""
    shape, indices, batch = node.input(0).shape, node.input(1).shape, node.options.batch_dims
    axis = normalize_axis(node.options.axis, len(shape))
    batch += len(indices) if batch < 0 else 0
    fits = 0 <= batch <= min(axis, len(indices)) and shape[:batch] == indices[:batch]
    require(fits, f"{shape} and {indices} share no {node.options.batch_dims} batch axes")
    return batch, axis


def _infer_gather(node: Node) -> list[Shape]:
    require_alike(node.output, node.input(0))
    (batch, axis), shape = _axes(node), node.input(0).shape
    return [shape[:axis] + require_indices(node.input(1)).shape[batch:] + shape[axis + 1 :]]


def _sizes(node: Node) -> dict[str, int]:
    (batch, axis), shape = _axes(node), node.input(0).shape
    return {
        "batch": math.prod(shape[:batch]),
        "outer": math.prod(shape[batch:axis]),
        "extent": shape[axis],
        "inner": math.prod(shape[axis + 1 :]),
        "picks": math.prod(node.input(1).shape[batch:]),
    }


def _gather(node: Node, target: Target) -> KernelCall:
    source, sizes = node.input(0), _sizes(node)
    whole_rows = _axes(node)[1] < len(source.shape) - 1
    sizes["inner"] //= source.channels if whole_rows else 1
    defines = move_defines(whole_rows)
    return slice_call(
        "indexing/gather.cl", node, target, ["src", "indices"], ints=sizes, defines=defines
    )


def _gathered_constant(node: Node) -> NDArray[Any]:
    batch, outer, extent, inner, picks = _sizes(node).values()
    data = node.constant(0).reshape(batch, outer, extent, inner)
    indices = node.constant(1).reshape(batch, picks).astype(np.int64)
    result = np.zeros((batch, outer, picks, inner), data.dtype)
    batches, places = np.nonzero((indices >= 0) & (indices < extent))
    result[batches, :, places] = data[batches, :, indices[batches, places]]
    return result.reshape(node.output.shape)


def flat_indices(builder: Decomposition, indices: Value, shape: Sequence[int]) -> Value:
    """Convert the coordinates along the last axis of `indices` to row-major indices in `shape`.

    An index is out of range if any of its coordinates is.
    """
    if len(shape) == 1:
        return builder.reshape(indices, *indices.shape[:-1])
    return builder("FLAT_INDEX", indices, shape=tuple(shape))


def clamped(builder: Decomposition, indices: Value, low: int, high: int) -> Value:
    """Clamp indices of any integer type to [`low`, `high`], and return them as int32."""
    wide = builder.cast(indices, np.promote_types(indices.dtype, np.int32))
    return builder.cast(builder("MINIMUM", builder("MAXIMUM", wide, low), high), np.int32)


def indexed_axes(indices: Value, shape: Shape) -> int:
    """Count the axes of `shape` that the coordinates along the last axis of `indices` address."""
    fits = require_indices(indices).shape and indices.channels <= len(shape)
    require(fits, f"indices of {indices.shape} do not address a tensor of {shape}")
    return indices.channels


def _flat_index(node: Node, target: Target) -> KernelCall:
    shape = node.options.shape
    ints = {f"size{i}": size for i, size in enumerate((*shape, *[1] * AXES)[:AXES])}
    return slice_call(
        "indexing/flat_index.cl", node, target, ["src"], ints=ints | {"length": len(shape)}
    )


def _flat_constant(node: Node) -> NDArray[Any]:
    coordinates, shape = node.constant(0).astype(np.int64), node.options.shape
    inside = ((coordinates >= 0) & (coordinates < shape)).all(-1)
    return np.where(inside, (coordinates * row_major_steps(shape)).sum(-1), -1)


def _gather_nd(node: Node, builder: Decomposition) -> Value:
    source, indices = node.operands
    count = indexed_axes(indices, source.shape)
    leading, rest = source.shape[:count], source.shape[count:]
    table = builder.reshape(source, math.prod(leading), *rest)
    return builder("GATHER", table, flat_indices(builder, indices, leading))


def _embedding_lookup(node: Node, builder: Decomposition) -> Value:
    require_rank(node.input(0), 1, "indices")
    return builder("GATHER", node.input(1), node.input(0))


def _reverse_sequence(node: Node, builder: Decomposition) -> Value:
    (source, lengths), rank = node.operands, len(node.input(0).shape)
    batch, along = node.options.batch_dim, node.options.seq_dim
    fits = 0 <= batch < rank and 0 <= along < rank and batch != along
    require(fits, f"{batch} and {along} are not two axes of {source.shape}")
    steps, count = source.shape[along], source.shape[batch]
    require(require_indices(lengths).shape == (count,), f"it needs {count} lengths")
    lengths, time = (
        clamped(builder, builder.reshape(lengths, count, 1), 0, steps),
        builder.count(steps),
    )
    backwards = builder("SUB", builder("SUB", lengths, time), 1)
    indices = builder("SELECT_V2", builder("LESS", time, lengths), backwards, time)
    order = [batch, *(axis for axis in range(rank) if axis != batch)]
    batch_first = builder("TRANSPOSE", source, order)
    turned = builder("GATHER", batch_first, indices, axis=order.index(along), batch_dims=1)
    return builder("TRANSPOSE", turned, [order.index(axis) for axis in range(rank)])


OPERATORS = (
    Operator(
        name="GATHER",
        infer=_infer_gather,
        inputs=2,
        options=GatherOptions,
        types=EVERY_TYPE,
        evaluate=_gathered_constant,
        variants=only_variant("gather", _gather),
        limits=_GIVES_ZERO,
        **typed_like(0),
    ),
    Operator(
        name="FLAT_INDEX",
        infer=lambda node: [node.input(0).shape[:-1]],
        options=FlatIndexOptions,
        types=["int32"],
        converts=True,
        evaluate=_flat_constant,
        variants=only_variant("flat_index", _flat_index),
        internal=True,
    ),
    decomposed_operator(
        "GATHER_ND", _gather_nd, inputs=2, types=EVERY_TYPE, limits=_GIVES_ZERO, **typed_like(0)
    ),
    decomposed_operator(
        "EMBEDDING_LOOKUP",
        _embedding_lookup,
        inputs=2,
        types=EVERY_TYPE,
        weights_input=1,
        limits=_GIVES_ZERO,
        **typed_like(1),
    ),
    decomposed_operator(
        "REVERSE_SEQUENCE",
        _reverse_sequence,
        inputs=2,
        options=ReverseSequenceOptions,
        types=EVERY_TYPE,
        limits="a length out of range counts as the nearest in range",
        **typed_like(0),
    ),
)
