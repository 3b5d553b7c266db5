"""Dequantization of blockwise-quantized tensors, on the host or on the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import BlockQuantization, Shape, Value
from cl_delegate.ops.decomposition import Decomposition
from cl_delegate.ops.definition import require


def require_valid_blocks(value: Value) -> BlockQuantization:
    """Validate and return the tensor's blocks. Quantizers emit zero and negative scales too."""
    blocks, tensor = value.blocks, f"its tensor {value.name!r}"
    assert blocks is not None
    require(blocks.fits(value.shape), f"the blocks of {tensor} do not fit {value.shape}")
    for grid in grids_of(blocks):
        require(np.isfinite(grid).all(), f"{tensor} has a scale or zero point that is not finite")
    return blocks


def grids_of(blocks: BlockQuantization) -> list[NDArray[np.float32]]:
    """Return the scales as floats, and after them the zero points if there are any."""
    with np.errstate(over="ignore", invalid="ignore"):
        arrays = (blocks.scales, blocks.zero_points)
        return [array.astype(np.float32) for array in arrays if array is not None]


def expand_grid(grid: NDArray[Any], block_shape: Shape, shape: Shape) -> NDArray[Any]:
    """Repeat each block's entry for all its elements, along the first `len(shape)` axes."""
    for axis, (block, size) in enumerate(zip(block_shape, shape, strict=False)):
        if block > 1 and grid.shape[axis] > 1:
            grid = grid.take(np.arange(size) // block, axis)
    return grid


def dequantize_on_host(value: Value) -> NDArray[np.float32]:
    blocks = require_valid_blocks(value)
    assert value.data is not None
    scales, *zero_points = (
        expand_grid(grid, blocks.shape, value.shape) for grid in grids_of(blocks)
    )
    real = value.data.astype(np.float32)
    with np.errstate(over="ignore"):
        if zero_points:
            real -= zero_points[0]
        real *= scales
    return real


def dequantize_on_device(
    builder: Decomposition, stored: Value, grids: list[Value], block_shape: Shape
) -> Value:
    """Add the nodes that dequantize `stored`. `grids` are in the order of `grids_of`."""

    def spread(grid: Value) -> Value:
        for axis, (block, size) in enumerate(zip(block_shape, stored.shape, strict=True)):
            if block > 1 and grid.shape[axis] > 1:
                grid = builder(
                    "GATHER", grid, builder("DIV", builder.count(size), block), axis=axis
                )
        return grid

    scales, *zero_points = map(spread, grids)
    steps = builder.cast(stored, np.float32)
    return builder("MUL", builder("SUB", steps, zero_points[0]) if zero_points else steps, scales)
