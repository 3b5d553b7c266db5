"""TILE, REVERSE_V2, DILATE, SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from cl_delegate.graph import Node, Shape, Value
from cl_delegate.graph.element_order import Selection
from cl_delegate.ops.decomposition import Decomposition, around, decomposed_operator, sizes_in
from cl_delegate.ops.definition import (
    Operator,
    normalize_axis,
    require,
    row_major_steps,
)
from cl_delegate.ops.element_types import EVERY_TYPE
from cl_delegate.ops.movement.remap import AXES, selecting


def _infer_tile(node: Node) -> list[Shape]:
    shape, repeats = node.input(0).shape, sizes_in(node, 1)
    require(len(repeats) == len(shape), f"{repeats} are no multiples for the shape {shape}")
    return [tuple(size * times for size, times in zip(shape, repeats, strict=True))]


def _tile(node: Node) -> Selection:
    shape, loops = node.input(0).shape, []
    for size, step, times in zip(shape, row_major_steps(shape), node.integers(1), strict=True):
        loops += [(times, 0), (size, step)]
    return Selection(0, tuple([loop for loop in loops[:-1] if loop[0] != 1] + loops[-1:]))


def _tile_axis_by_axis(node: Node) -> list[Node] | None:
    """Split a TILE that needs more axes than the kernel has into one TILE per axis."""
    if len(_tile(node).loops) <= AXES:
        return None
    builder, value = Decomposition(node), node.input(0)
    shape = list(value.shape)
    for axis, times in enumerate(node.integers(1)):
        if times != 1:
            value = builder(
                "TILE", builder.reshape(value, *around(tuple(shape), axis)), [1, times, 1]
            )
            shape[axis] *= times
    return builder.finish([builder.reshape(value, *shape)])


def _reverse(node: Node, builder: Decomposition) -> Value:
    rank = len(node.input(0).shape)
    axes = {normalize_axis(axis, rank) for axis in node.integers(1)}
    strides, unused = [-1 if axis in axes else 1 for axis in range(rank)], [0] * rank
    return builder(
        "STRIDED_SLICE", node.input(0), unused, unused, strides, begin_mask=-1, end_mask=-1
    )


def dilate(
    builder: Decomposition, value: Value, factors: Sequence[int], fill: Value | None = None
) -> Value:
    """Insert `factor - 1` copies of `fill`, or zeros, between the elements along each axis."""
    fits = len(factors) == len(value.shape) and min(factors, default=1) >= 1
    require(fits, f"{list(factors)} are no dilations for the shape {value.shape}")
    shape = list(value.shape)
    for axis, factor in enumerate(factors):
        outer, size, inner = around(tuple(shape), axis)
        if factor > 1 and size > 1:
            amounts = [[0, 0], [0, 0], [0, factor - 1], [0, 0]]
            spaced = builder("PADV2", builder.reshape(value, outer, size, 1, inner), amounts, fill)
            shape[axis] = (size - 1) * factor + 1
            value = builder.cut(
                builder.reshape(spaced, outer, size * factor, inner), 1, 0, shape[axis]
            )
    return builder.reshape(value, *shape)


def _dilate(node: Node, builder: Decomposition) -> Value:
    require(node.input(2).size == 1, "its fill value is not a scalar")
    return dilate(builder, node.input(0), node.integers(1), node.input(2))


@dataclasses.dataclass(frozen=True)
class _Blocks:
    """The block sizes and margins for height and width. A rank-3 tensor gets a width of 1."""

    sizes: list[int]
    margins: list[list[int]]
    shape: Shape

    @classmethod
    def of(cls, node: Node) -> "_Blocks":
        shape, sizes, margins = node.input(0).shape, node.integers(1), sizes_in(node, 2)
        fits = len(sizes) in (1, 2) and (len(shape), len(margins)) == (
            len(sizes) + 2,
            2 * len(sizes),
        )
        require(fits and min(sizes) > 0, f"blocks of {sizes} and their margins do not fit {shape}")
        shape = shape if len(shape) == 4 else (*shape[:2], 1, shape[2])
        return cls([*sizes, 1][:2], [margins[:2], margins[2:] or [0, 0]], shape)


def _with_input_rank(node: Node, builder: Decomposition, value: Value, shape: Shape) -> Value:
    return builder.reshape(value, *shape[: len(node.input(0).shape) - 1], shape[3])


def _space_to_batch(node: Node, builder: Decomposition) -> Value:
    blocks = _Blocks.of(node)
    amounts, fill = [[0, 0], *blocks.margins, [0, 0]], node.optional(3)
    padded = builder("PADV2", builder.reshape(node.input(0), *blocks.shape), amounts, fill)
    (batch, height, width, channels), (down, across) = padded.shape, blocks.sizes
    require(
        height % down == width % across == 0, f"{blocks.sizes} do not divide {height} and {width}"
    )
    height, width = height // down, width // across
    split = builder.reshape(padded, batch, height, down, width, across, channels)
    moved = builder("TRANSPOSE", split, [2, 4, 0, 1, 3, 5])
    return _with_input_rank(node, builder, moved, (down * across * batch, height, width, channels))


def _batch_to_space(node: Node, builder: Decomposition) -> Value:
    blocks = _Blocks.of(node)
    (batch, height, width, channels), (down, across) = blocks.shape, blocks.sizes
    require(
        batch % math.prod(blocks.sizes) == 0, f"{blocks.sizes} do not divide a batch of {batch}"
    )
    batch //= down * across
    split = builder.reshape(node.input(0), down, across, batch, height, width, channels)
    moved = builder("TRANSPOSE", split, [2, 3, 0, 4, 1, 5])
    whole = builder.reshape(moved, batch, height * down, width * across, channels)
    kept = [size - sum(pair) for size, pair in zip(whole.shape[1:3], blocks.margins, strict=True)]
    require(min(kept) >= 0, f"it crops {blocks.margins} from {whole.shape}")
    begin = [0, *(before for before, _ in blocks.margins), 0]
    cropped = builder("SLICE", whole, begin, [batch, *kept, channels])
    return _with_input_rank(node, builder, cropped, cropped.shape)


OPERATORS = (
    Operator(
        name="TILE",
        infer=_infer_tile,
        inputs=2,
        types=EVERY_TYPE,
        static_inputs=[1],
        evaluate=lambda node: np.tile(node.constant(0), node.integers(1)),
        decompose=_tile_axis_by_axis,
        **selecting(_tile),
    ),
    decomposed_operator("REVERSE_V2", _reverse, inputs=2, types=EVERY_TYPE, static_inputs=[1]),
    decomposed_operator("DILATE", _dilate, inputs=3, types=EVERY_TYPE, static_inputs=[1]),
    decomposed_operator(
        "SPACE_TO_BATCH_ND",
        _space_to_batch,
        inputs=range(3, 5),  # A quantized node gets its zero point as a fourth input.
        types=EVERY_TYPE,
        static_inputs=[1, 2],
    ),
    decomposed_operator(
        "BATCH_TO_SPACE_ND", _batch_to_space, inputs=3, types=EVERY_TYPE, static_inputs=[1, 2]
    ),
)
