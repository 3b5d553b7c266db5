"""Queries about a convolution node, for the convolution kernels and the fusions."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cl_delegate.graph import Node
from cl_delegate.ops.element_types import FLOATS
from cl_delegate.ops.image.window import WindowAxis, slide
from cl_delegate.ops.matmul.weights import filter_rows, padded

# A depthwise convolution and the pointwise one after it.
SEPARABLE = "SEPARABLE_CONV_2D"
# A pointwise convolution and the depthwise one after it: the start of an inverted residual block.
EXPANDED = "EXPANDED_DEPTHWISE_CONV_2D"
# Kernels unroll a depthwise window.
MAX_DEPTHWISE_TAPS = 49


@dataclasses.dataclass(frozen=True)
class Separable:
    """The options of SEPARABLE and EXPANDED."""

    depthwise: Node
    pointwise: Node


def parts_of(node: Node) -> list[Node]:
    """Return the two nodes that a fused pair replaces, in order, or else the node itself."""
    if node.op == SEPARABLE:
        return [node.options.depthwise, node.options.pointwise]
    return [node.options.pointwise, node.options.depthwise] if node.op == EXPANDED else [node]


def multiplying_part(node: Node) -> Node:
    pointwise: Node = node.options.pointwise if node.op in (SEPARABLE, EXPANDED) else node
    return pointwise


def window_of(node: Node) -> tuple[WindowAxis, WindowAxis]:
    if node.op == "FULLY_CONNECTED":
        return slide(1, 1, 1, "VALID"), slide(node.input(0).rows, 1, 1, "VALID")
    size, kernel, options = node.input(0).shape, node.input(1).shape, node.options
    padding, (extra_y, extra_x) = options.padding, options.extra_padding
    return (
        slide(size[1], kernel[1], options.stride_h, padding, options.dilation_h_factor, extra_y),
        slide(size[2], kernel[2], options.stride_w, padding, options.dilation_w_factor, extra_x),
    )


def groups_of(node: Node) -> int:
    return node.input(0).channels // node.input(1).channels


def has_constant_weights(node: Node) -> bool:
    """Return whether weights and bias are constant, with float or int8 weights."""
    known = all(value.data is not None for value in node.inputs[1:] if value is not None)
    return known and node.input(1).dtype.name in (*FLOATS, "int8")


def has_whole_slice_groups(node: Node) -> bool:
    """Return whether there is one group of channels, or each group is a whole number of slices."""
    groups, weights = groups_of(node), node.input(1)
    return groups == 1 or (weights.channels % 4 == 0 and weights.shape[0] % (4 * groups) == 0)


def has_unit_window(node: Node) -> bool:
    """Return whether each output pixel reads the input pixel at the same place, and no other."""
    return all(
        a.kernel == 1 and a.pad == 0 and a.steps == a.size and (a.stride == 1 or a.size == 1)
        for a in window_of(node)
    )


def is_pointwise(node: Node) -> bool:
    """Return whether the node is a 1x1 convolution or a dense layer, with constant weights."""
    if node.op not in ("CONV_2D", "FULLY_CONNECTED"):
        return False
    return has_constant_weights(node) and has_whole_slice_groups(node) and has_unit_window(node)


def is_plain_depthwise(node: Node) -> bool:
    return (
        node.op == "DEPTHWISE_CONV_2D"
        and has_constant_weights(node)
        and node.output.channels == node.input(0).channels
        and node.input(1).rows <= MAX_DEPTHWISE_TAPS
        and node.output.dtype != np.int64
    )


def depthwise_weights(node: Node) -> NDArray[Any]:
    """Return the filter minus its zero point. It is small, so it is never rounded to half."""
    weights = node.constant(1)
    if weights.dtype.kind != "f":
        weights = weights.astype(np.int16) - node.options.weights_zero_point
    return padded(weights, 4 * node.output.slices)


def bias_of(node: Node, slices: int) -> NDArray[Any]:
    """Return the bias, minus what the input's zero point adds to each sum."""
    bias = np.zeros(4 * slices, np.float32 if node.output.dtype.kind == "f" else node.output.dtype)
    if node.optional(2) is not None:
        bias[: node.output.channels] = node.constant(2).reshape(-1)
    if node.options.input_zero_point:
        filters = filter_rows(node)
        sums = filters.sum(1, np.int64) - node.options.weights_zero_point * filters.shape[1]
        bias[: node.output.channels] -= node.options.input_zero_point * sums
    return bias
