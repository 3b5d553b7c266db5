"""A 3x3 convolution as Winograd's F(2x2, 3x3): two transforms, and a grouped product between."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node, Value
from cl_delegate.ops.conv.problem import bias_of, groups_of, has_constant_weights, window_of
from cl_delegate.ops.cost.model import Work
from cl_delegate.ops.definition import (
    Candidate,
    KernelCall,
    Operator,
    Target,
    Variant,
    ceil_div,
)
from cl_delegate.ops.image.window import NO_EXTRA_PADDING

VARIANT = "winograd"
# The options of both operators are the original convolution node.
INTO_BLOCKS, FROM_BLOCKS = "WINOGRAD_INPUT", "WINOGRAD_OUTPUT"
_PRODUCTS = 16
_WEIGHT_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# A transformed input is a sum of four. In half it is stored as their mean, which cannot overflow.
_HALF_HEADROOM = 4


class _Terms(NamedTuple):
    launch: float
    unit_traffic: float


def applies(node: Node) -> bool:
    if node.op != "CONV_2D" or not has_constant_weights(node) or groups_of(node) > 1:
        return False
    tensors = node.input(0), node.input(1), node.output
    if not all(v.dtype == np.float32 and v.size and v.channels % 4 == 0 for v in tensors):
        return False
    return all((axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) for axis in window_of(node))


def parts(node: Node, in_half: bool, weights: NDArray[Any] | None = None) -> list[Node]:
    """Return the input transform, the product and the output transform.

    `in_half` lets the transformed tensors be rounded. Without `weights`, the nodes are only good
    for cost estimates.
    """
    source, (batch, height, width, filters) = node.input(0), node.output.shape
    if weights is None:
        shape = _PRODUCTS * filters, 1, 1, source.channels
        weights = np.broadcast_to(np.float32(0.1), shape)  # Inexact in half, like real weights.

    def blocks(name: str, channels: int) -> Value:
        shape = batch, ceil_div(height, 2), ceil_div(width, 2), _PRODUCTS * channels
        return dataclasses.replace(node.output.intermediate(name, shape), keep_float=not in_half)

    spread, products = blocks("blocks", source.channels), blocks("products", filters)
    options = dataclasses.replace(node.options, extra_padding=NO_EXTRA_PADDING)
    return [
        node.derive(INTO_BLOCKS, [source], spread, node),
        node.derive("CONV_2D", [spread, Value.constant(weights)], products, options),
        node.derive(FROM_BLOCKS, [products], node.output, node),
    ]


def transformed_weights(node: Node) -> NDArray[np.float32]:
    filters, *_, channels = (weights := node.constant(1)).shape
    both_axes = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM)
    with np.errstate(all="ignore"):
        products = (both_axes @ weights.reshape(filters, 9, channels)).astype(np.float32)
    return np.ascontiguousarray(products.swapaxes(0, 1)).reshape(-1, 1, 1, channels)


def _blocks_of(node: Node) -> Value:
    return node.output if node.op == INTO_BLOCKS else node.input(0)


def _candidates(node: Node, target: Target) -> Iterator[Candidate]:
    blocks = _blocks_of(node)
    tiles = ceil_div(blocks.size // (4 * _PRODUCTS), target.group_size)
    traffic = (4 if blocks.keep_float else 2) * (node.input(0).size + node.output.size)
    terms = _Terms(1, traffic / max(1, min(tiles, target.compute_units)))
    yield target.candidate(functools.partial(_call, node, tiles), Work("winograd", terms))


def _call(node: Node, tiles: int) -> KernelCall:
    vertical, horizontal = window_of(node.options)
    is_first = node.op == INTO_BLOCKS
    headroom = 1 if _blocks_of(node).keep_float else _HALF_HEADROOM
    return KernelCall(
        file="conv/winograd.cl",
        tiles=tiles,
        reads={"src": node.input(0)},
        writes={"dst": node.output},
        packed={} if is_first else {"bias": bias_of(node.options, node.output.slices)},
        ints={"pad_y": vertical.pad, "pad_x": horizontal.pad},
        defines={"INTO_BLOCKS": is_first, "HEADROOM": headroom},
    )


OPERATORS = tuple(
    Operator(
        name=name,
        infer=lambda node: [node.output.shape],
        variants=[Variant(VARIANT, _candidates)],
        internal=True,
    )
    for name in (INTO_BLOCKS, FROM_BLOCKS)
)
