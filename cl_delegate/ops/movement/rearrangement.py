"""Padding, transposing, broadcasting, DEPTH_TO_SPACE and SPACE_TO_DEPTH."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Shape
from cl_delegate.graph.element_order import Selection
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
from cl_delegate.ops.movement.remap import Axis, remap_call, selecting


@dataclasses.dataclass(frozen=True)
class BlockOptions:
    block_size: int = 0


@dataclasses.dataclass(frozen=True)
class MirrorPadOptions:
    mode: str = "REFLECT"


def pad_amounts(node: Node) -> list[tuple[int, int]]:
    numbers = node.integers(1)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def pads_with_zeros(node: Node) -> bool:
    if node.op not in ("PAD", "PADV2"):
        return False
    fill = node.optional(2)
    return fill is None or (fill.data is not None and not fill.data.any())


def _infer_pad(node: Node) -> list[Shape]:
    shape, fill = node.input(0).shape, node.optional(2)
    require(node.input(1).shape == (len(shape), 2), f"its paddings do not match the shape {shape}")
    require(min(node.integers(1), default=0) >= 0, "a padding is negative")
    require(fill is None or fill.size == 1, "its fill value is not a scalar")
    if node.op == "MIRROR_PAD":
        for size, pair in zip(shape, pad_amounts(node), strict=True):
            most = max(0, size - (node.options.mode == "REFLECT"))
            require(max(pair) <= most, f"an axis of {size} cannot be mirrored by {max(pair)}")
    return [tuple(size + sum(pair) for size, pair in zip(shape, pad_amounts(node), strict=True))]


def _pad(node: Node, target: Target) -> KernelCall:
    source = node.input(0)
    parts = zip(source.shape, row_major_steps(source.shape), pad_amounts(node), strict=True)
    axes = [Axis(size + sum(pair), step, pair[0], size) for size, step, pair in parts]
    mirror = node.options.mode if node.op == "MIRROR_PAD" else None
    return remap_call(source, node.output, axes, target, fill=node.optional(2), mirror=mirror)


def _padded_constant(node: Node) -> NDArray[Any]:
    data, amounts = node.constant(0), pad_amounts(node)
    if node.op == "MIRROR_PAD":
        return np.pad(data, amounts, node.options.mode.lower()) if amounts else data
    fill = 0 if node.optional(2) is None else node.constant(2).reshape(())
    result = np.full(node.output.shape, fill, data.dtype)
    places = zip(amounts, data.shape, strict=True)
    result[tuple(slice(before, before + size) for (before, _), size in places)] = data
    return result


def _permutation(node: Node) -> list[int]:
    rank = len(node.input(0).shape)
    order = [normalize_axis(axis, rank) for axis in node.integers(1)]
    require(sorted(order) == list(range(rank)), f"{order} is no permutation of {rank} axes")
    return order


def _permuted(shape: Shape, order: list[int]) -> Selection:
    steps = row_major_steps(shape)
    return Selection(0, tuple((shape[axis], steps[axis]) for axis in order))


def _infer_broadcast(node: Node) -> list[Shape]:
    shape, wanted = node.input(0).shape, tuple(node.integers(1))
    fits = all(a in (1, b) for a, b in zip(reversed(shape), reversed(wanted), strict=False))
    fits = fits and len(shape) <= len(wanted) and min(wanted, default=0) >= 0
    require(fits, f"{shape} does not broadcast to {wanted}")
    return [wanted]


def _broadcast(node: Node) -> Selection:
    wanted = node.output.shape
    shape = (1,) * (len(wanted) - len(node.input(0).shape)) + node.input(0).shape
    parts = zip(wanted, shape, row_major_steps(shape), strict=True)
    return Selection(0, tuple((size, step if size == own else 0) for size, own, step in parts))


def _blocks(node: Node) -> Shape:
    """Return the input's shape split into six axes, of which the operator swaps the middle two."""
    require_rank(node.input(0), 4, "input")
    (batch, height, width, channels), block = node.input(0).shape, node.options.block_size
    require(block > 0, f"its block size is {block}")
    if node.op == "DEPTH_TO_SPACE":
        require(channels % block**2 == 0, f"{channels} channels do not fill blocks of {block}")
        return batch, height, width, block, block, channels // block**2
    require(height % block == width % block == 0, f"{block} does not divide {height} and {width}")
    return batch, height // block, block, width // block, block, channels


def _infer_block_move(node: Node) -> list[Shape]:
    batch, height, third, fourth, block, channels = _blocks(node)
    if node.op == "DEPTH_TO_SPACE":
        return [(batch, height * block, third * block, channels)]
    return [(batch, height, fourth, block * block * channels)]


def _transposed_constant(node: Node) -> NDArray[Any]:
    return node.constant(0).transpose(_permutation(node)).copy()


OPERATORS = (
    *(
        Operator(
            name=name,
            infer=_infer_pad,
            inputs=2 if name == "MIRROR_PAD" else range(2, 4),
            options=MirrorPadOptions if name == "MIRROR_PAD" else None,
            types=EVERY_TYPE,
            static_inputs=[1],
            evaluate=_padded_constant,
            variants=only_variant("remap", _pad),
        )
        for name in ("PAD", "PADV2", "MIRROR_PAD")
    ),
    Operator(
        name="TRANSPOSE",
        infer=lambda node: [tuple(node.input(0).shape[axis] for axis in _permutation(node))],
        inputs=2,
        types=EVERY_TYPE,
        static_inputs=[1],
        evaluate=_transposed_constant,
        **selecting(lambda node: _permuted(node.input(0).shape, _permutation(node))),
    ),
    Operator(
        name="BROADCAST_TO",
        infer=_infer_broadcast,
        inputs=2,
        types=EVERY_TYPE,
        static_inputs=[1],
        evaluate=lambda node: np.broadcast_to(node.constant(0), node.output.shape).copy(),
        **selecting(_broadcast),
    ),
    *(
        Operator(
            name=name,
            infer=_infer_block_move,
            options=BlockOptions,
            types=EVERY_TYPE,
            **selecting(lambda node: _permuted(_blocks(node), [0, 1, 3, 2, 4, 5])),
        )
        for name in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
    ),
)
