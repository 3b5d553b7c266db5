"""Convolutions in three dimensions.

The planes under a filter's depth are laid side by side as channels, and the depth of the result
joins the batch. What remains is a convolution in two dimensions, with its tuned kernels.
"""

import dataclasses
from typing import Any

from cl_delegate.graph import Node, Value
from cl_delegate.ops.decomposition import Decomposition, decomposed_operator, sizes_in
from cl_delegate.ops.definition import require, require_rank
from cl_delegate.ops.image.window import WindowAxis, slide
from cl_delegate.ops.movement.tiling import dilate


@dataclasses.dataclass(frozen=True)
class Conv3dOptions:
    padding: str = "SAME"
    stride_d: int = 0
    stride_w: int = 0
    stride_h: int = 0
    fused_activation_function: str = "NONE"
    dilation_d_factor: int = 1
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1


def _depth_window(node: Node, source: Value, depth: int, channel_axis: int) -> WindowAxis:
    weights, options = node.input(1), node.options
    require_rank(source, 5, "input")
    require_rank(weights, 5, "filter")
    fits = weights.size and weights.shape[channel_axis] == source.channels
    require(fits, f"filter {weights.shape} does not fit the input {source.shape}")
    return slide(
        depth, weights.shape[0], options.stride_d, options.padding, options.dilation_d_factor
    )


def _planes_as_channels(parts: Decomposition, source: Value, planes: Value) -> Value:
    """`planes` has an index for each depth of the result and tap. One out of range gives zeros."""
    (batch, _, height, width, channels), (depth, taps) = source.shape, planes.shape
    picked = parts("GATHER", source, planes, axis=1)
    if taps > 1:
        picked = parts("TRANSPOSE", picked, [0, 1, 3, 4, 2, 5])
    return parts.reshape(picked, batch * depth, height, width, taps * channels)


def _flat_filter(parts: Decomposition, weights: Value, filter_axis: int) -> Value:
    moved = parts("TRANSPOSE", weights, [filter_axis, 1, 2, 0, 7 - filter_axis])
    return parts.reshape(moved, *moved.shape[:3], moved.shape[3] * moved.shape[4])


def _tap_offsets(parts: Decomposition, window: WindowAxis) -> Value:
    return parts("SUB", parts("MUL", parts.count(window.kernel), window.dilation), window.pad)


def _plane_options(node: Node, *names: str) -> dict[str, Any]:
    return {
        name: getattr(node.options, name) for name in ("padding", "stride_w", "stride_h", *names)
    }


def _convolution(node: Node, parts: Decomposition) -> Value:
    source = node.input(0)
    window = _depth_window(node, source, sum(source.shape[1:2]), 3)
    starts = parts("MUL", parts.count(window.steps, 1), window.stride)
    planes = _planes_as_channels(parts, source, parts("ADD", starts, _tap_offsets(parts, window)))
    options = _plane_options(node, "dilation_w_factor", "dilation_h_factor")
    flat = parts(
        "CONV_2D", planes, _flat_filter(parts, node.input(1), 4), node.optional(2), **options
    )
    return parts.reshape(flat, source.shape[0], window.steps, *flat.shape[1:])


def _transposed(node: Node, parts: Decomposition) -> Value:
    shape, source, options = sizes_in(node, 0), node.input(2), node.options
    fault = f"the output shape {shape} does not fit the input {source.shape}"
    require(len(shape) == 5, fault)
    window = _depth_window(node, source, shape[1], 4)
    require((shape[0], window.steps) == source.shape[:2], fault)
    # The tap that reaches a depth of the result from this far begins there, if a stride does.
    start = parts("SUB", parts.count(shape[1], 1), _tap_offsets(parts, window))
    on_a_stride = parts("EQUAL", parts("FLOOR_MOD", start, window.stride), 0)
    indices = parts("SELECT_V2", on_a_stride, parts("FLOOR_DIV", start, window.stride), -1)
    dilations = [1, options.dilation_h_factor, options.dilation_w_factor, 1]
    flat = parts(
        "TRANSPOSE_CONV",
        [shape[0] * shape[1], *shape[2:]],
        dilate(parts, _flat_filter(parts, node.input(1), 3), dilations),
        _planes_as_channels(parts, source, indices),
        node.optional(3),
        **_plane_options(node),
    )
    return parts.reshape(flat, *shape)


OPERATORS = (
    decomposed_operator(
        "CONV_3D", _convolution, folds=False, inputs=range(2, 4), options=Conv3dOptions
    ),
    decomposed_operator(
        "CONV_3D_TRANSPOSE",
        _transposed,
        folds=False,
        inputs=range(3, 5),
        options=Conv3dOptions,
        static_inputs=[0],
    ),
)
