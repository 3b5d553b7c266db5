"""The decoding of sparse constants."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.cl.tensor_descriptor import MAX_RANK
from cl_delegate.errors import ModelError
from cl_delegate.graph import Shape
from cl_delegate.tflite import schema
from cl_delegate.tflite.limits import Budget
from cl_delegate.tflite.table import Table

_INDEX_KINDS = {1: "i", 2: "H", 3: "B"}
_MAX_ELEMENTS = 1 << 28


def read_sparsity(table: Table, expansion: Budget) -> dict[str, Any]:
    """Read a tensor's sparse encoding, in the form of LiteRT's `sparsity_parameters`."""
    slots, levels = schema.Dimension, list[dict[str, Any]]()
    table.require_length(schema.Sparsity.DIMENSIONS, 2 * MAX_RANK, "sparse dimensions")
    for level in table.tables(schema.Sparsity.DIMENSIONS):
        if level.scalar(slots.FORMAT, "b") == 0:
            levels.append({"format": 0, "dense_size": level.scalar(slots.DENSE_SIZE, "i")})
        else:
            segments = _indices(level, slots.SEGMENTS_TYPE, slots.SEGMENTS, expansion)
            indices = _indices(level, slots.INDICES_TYPE, slots.INDICES, expansion)
            levels.append({"format": 1, "array_segments": segments, "array_indices": indices})
    block_map = table.vector(schema.Sparsity.BLOCK_MAP, "i")
    return {
        "traversal_order": table.vector(schema.Sparsity.TRAVERSAL_ORDER, "i"),
        **({"block_map": block_map} if block_map.size else {}),
        "dim_metadata": levels,
    }


def densify(sparsity: dict[str, Any], values: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Expand sparse values to a dense array.

    Walk the format's levels, each dense or compressed, tracking the flat position of each entry.
    The levels are the tensor's axes in traversal order, then one for each axis that has blocks.
    """
    order, levels = sparsity["traversal_order"].tolist(), sparsity["dim_metadata"]
    block_map = [int(axis) for axis in sparsity.get("block_map", ())]
    rank = len(shape)
    _check(len(levels) == rank + len(block_map) and sorted(order) == list(range(len(levels))))
    _check(len(set(block_map)) == len(block_map) and all(0 <= axis < rank for axis in block_map))
    if math.prod(shape) > _MAX_ELEMENTS:
        raise ModelError(f"it exceeds the limit of {_MAX_ELEMENTS:,} elements in a sparse tensor")
    steps = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    extents = list(shape)
    for number, axis in enumerate(block_map):
        block = levels[order.index(rank + number)].get("dense_size", 0)
        _check(block > 0 and shape[axis] % block == 0)
        steps.append(steps[axis])
        extents.append(block)
        steps[axis], extents[axis] = steps[axis] * block, shape[axis] // block

    # Each position needs a stored value or segment, so a file cannot claim more than it holds.
    most = max(len(values), *(len(level.get("array_segments", ())) for level in levels), 1)
    positions = np.zeros(1, np.int64)
    for level, axis in zip(levels, order, strict=True):
        if level["format"] == 0:
            _check(len(positions) * extents[axis] <= most)
            along = np.arange(extents[axis] if len(positions) else 0) * steps[axis]
            positions = (positions[:, None] + along).ravel()
            continue
        segments, indices = (level[f"array_{k}"].astype(np.int64) for k in ("segments", "indices"))
        counts = np.diff(segments)
        _check(len(segments) == len(positions) + 1 and (counts >= 0).all())
        _check(counts.sum() == len(indices) and ((indices >= 0) & (indices < extents[axis])).all())
        positions = np.repeat(positions, counts) + indices * steps[axis]
    _check(len(positions) == len(values))
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[positions] = values
    return dense


def _indices(level: Table, type_slot: int, slot: int, expansion: Budget) -> NDArray[np.int32]:
    vector, kind = level.table(slot), _INDEX_KINDS.get(level.scalar(type_slot, "B"))
    _check(vector is not None and kind is not None)
    assert vector is not None and kind is not None
    stored = vector.data(0, kind)
    expansion.spend(4 * stored.size)
    return stored.astype(np.int32)


def _check(condition: object) -> None:
    if not condition:
        raise ModelError("its sparse indices contradict its shape or its values")
