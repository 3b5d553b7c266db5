"""The reader of blockwise quantization, whose scales and zero points are other tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from cl_delegate.dtypes import is_float
from cl_delegate.errors import ModelError, UnsupportedError
from cl_delegate.graph import BlockQuantization, Shape, Value

NO_TENSOR = -1


class BlockFields(NamedTuple):
    """The fields of the schema's BlockwiseQuantization. `scales` and `zero_points` are indices.

    Without a `block_shape`, blocks of `block_size` elements lie along the last axis.
    """

    scales: int
    zero_points: int
    block_size: int
    block_shape: Shape


def attach_blocks(value: Value, fields: BlockFields, tensors: Sequence[Value]) -> None:
    """Set the tensor's `blocks`, or else its `refusal`. Raise ModelError if they do not fit it."""
    if value.refusal:
        return
    try:
        scales = _constant(tensors, fields.scales, "scales")
        zero_points = None
        if _has_zero_points(fields, tensors):
            zero_points = _constant(tensors, fields.zero_points, "zero points")
    except UnsupportedError as error:
        value.refusal = str(error)
        return
    block = fields.block_shape or fields.block_size
    value.blocks, value.quantization = checked_blocks(value, block, scales, zero_points), None


def checked_blocks(
    value: Value, block: int | Shape, scales: NDArray[Any], zero_points: NDArray[Any] | None
) -> BlockQuantization:
    """Describe the tensor's blocks, given as a shape or as a size along the last axis."""
    if value.dtype.kind not in "iu" or value.dtype.itemsize > 2:
        raise ModelError(f"it has blockwise quantization, and the type {value.dtype}")
    if not is_float(scales.dtype):
        raise ModelError(f"the scales of its blocks are {scales.dtype}")
    if zero_points is not None and zero_points.dtype.kind in "bc":
        raise ModelError(f"the zero points of its blocks are {zero_points.dtype}")
    if isinstance(block, int):
        if block < 1 or not value.shape or value.channels % block:
            raise ModelError(f"blocks of {block} do not divide the last axis of {value.shape}")
        # LiteRT reads these in row-major order, whatever shape they declare.
        grid = (*value.shape[:-1], value.channels // block)
        scales = _arranged(scales, grid)
        zero_points = None if zero_points is None else _arranged(zero_points, grid)
        block = (*[1] * (len(grid) - 1), block)
    blocks = BlockQuantization(block, scales, zero_points)
    if not blocks.fits(value.shape):
        shapes = " and ".join(str(a.shape) for a in (scales, zero_points) if a is not None)
        raise ModelError(f"scales and zero points of {shapes} do not fit its blocks of {block}")
    return blocks


def _has_zero_points(fields: BlockFields, tensors: Sequence[Value]) -> bool:
    """Return whether there are zero points.

    With a `block_size`, LiteRT lets the field be omitted, and it then reads as tensor index 0.
    """
    if fields.zero_points != 0 or fields.block_shape:
        return fields.zero_points != NO_TENSOR
    first = tensors[0]
    is_integers = first.data is not None and first.dtype.kind in "iu"
    return is_integers and first.shape == tensors[fields.scales].shape


def _arranged(numbers: NDArray[Any], grid: Shape) -> NDArray[Any]:
    if numbers.size not in (1, math.prod(grid)):
        raise ModelError(f"{numbers.size} scales or zero points do not fit its {grid} blocks")
    return numbers.reshape((1,) * len(grid) if numbers.size == 1 else grid)


def _constant(tensors: Sequence[Value], index: int, role: str) -> NDArray[Any]:
    if not 0 <= index < len(tensors):
        raise ModelError(f"its {role} are tensor {index}, and the graph has {len(tensors)}")
    tensor = tensors[index]
    if tensor.refusal or tensor.data is None:
        raise UnsupportedError(f"has {role} in a tensor that {tensor.refusal or 'is no constant'}")
    return tensor.data
