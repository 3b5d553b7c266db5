"""Expands a sparse constant."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.errors import ModelError
from cl_delegate.graph import Shape
from cl_delegate.tflite import schema
from cl_delegate.tflite.table import Table

_INDEX_KINDS = {1: "i", 2: "H", 3: "B"}
_MAX_ELEMENTS = 1 << 28


def densify(sparsity: Table, values: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Walks the levels of the format, each dense or compressed, keeping a position per entry.

    The levels are the tensor's axes in traversal order, then one for each axis that has blocks.
    """
    order = sparsity.integers(schema.Sparsity.TRAVERSAL_ORDER)
    block_map = sparsity.integers(schema.Sparsity.BLOCK_MAP)
    levels = sparsity.tables(schema.Sparsity.DIMENSIONS)
    rank = len(shape)
    _check(len(levels) == rank + len(block_map) and sorted(order) == list(range(len(levels))))
    _check(len(set(block_map)) == len(block_map) and all(0 <= axis < rank for axis in block_map))
    _check(np.prod(shape, dtype=float) <= _MAX_ELEMENTS)
    steps = [int(np.prod(shape[axis + 1 :])) for axis in range(rank)]
    extents = list(shape)
    for number, axis in enumerate(block_map):
        block = levels[order.index(rank + number)].scalar(schema.Dimension.DENSE_SIZE, "i")
        _check(block > 0 and shape[axis] % block == 0)
        steps.append(steps[axis])
        extents.append(block)
        steps[axis], extents[axis] = steps[axis] * block, shape[axis] // block

    positions = np.zeros(1, np.int64)
    for level, axis in zip(levels, order, strict=True):
        if level.scalar(schema.Dimension.FORMAT, "b") == 0:
            _check(len(positions) * extents[axis] <= _MAX_ELEMENTS)
            positions = (positions[:, None] + np.arange(extents[axis]) * steps[axis]).ravel()
            continue
        segments = _indices(level, schema.Dimension.SEGMENTS_TYPE, schema.Dimension.SEGMENTS)
        indices = _indices(level, schema.Dimension.INDICES_TYPE, schema.Dimension.INDICES)
        counts = np.diff(segments)
        _check(len(segments) == len(positions) + 1 and (counts >= 0).all())
        _check(counts.sum() == len(indices) and ((indices >= 0) & (indices < extents[axis])).all())
        positions = np.repeat(positions, counts) + indices * steps[axis]
    _check(len(positions) == len(values))
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[positions] = values
    return dense


def _indices(level: Table, type_slot: int, slot: int) -> NDArray[np.int64]:
    vector, kind = level.table(slot), _INDEX_KINDS.get(level.scalar(type_slot, "B"))
    _check(vector is not None and kind is not None)
    assert vector is not None and kind is not None
    return vector.vector(0, kind).astype(np.int64)


def _check(condition: object) -> None:
    if not condition:
        raise ModelError("its sparse indices contradict its shape or its values")
