"""3D convolutions, lowered to the tuned 2D kernels.

The input planes under the filter's depth are stacked as channels, and the output's depth is merged
into the batch.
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


def _planes_as_channels(builder: Decomposition, source: Value, planes: Value) -> Value:
    """Stack planes as channels. `planes` is [output depth][tap], and a bad index gives zeros."""
    (batch, _, height, width, channels), (depth, taps) = source.shape, planes.shape
    picked = builder("GATHER", source, planes, axis=1)
    if taps > 1:
        picked = builder("TRANSPOSE", picked, [0, 1, 3, 4, 2, 5])
    return builder.reshape(picked, batch * depth, height, width, taps * channels)


def _flat_filter(builder: Decomposition, weights: Value, filter_axis: int) -> Value:
    moved = builder("TRANSPOSE", weights, [filter_axis, 1, 2, 0, 7 - filter_axis])
    return builder.reshape(moved, *moved.shape[:3], moved.shape[3] * moved.shape[4])


def _tap_offsets(builder: Decomposition, window: WindowAxis) -> Value:
    return builder("SUB", builder("MUL", builder.count(window.kernel), window.dilation), window.pad)


def _plane_options(node: Node, *names: str) -> dict[str, Any]:
    return {
        name: getattr(node.options, name) for name in ("padding", "stride_w", "stride_h", *names)
    }


def _convolution(node: Node, builder: Decomposition) -> Value:
    source = node.input(0)
    window = _depth_window(node, source, sum(source.shape[1:2]), 3)
    starts = builder("MUL", builder.count(window.steps, 1), window.stride)
    planes = _planes_as_channels(
        builder, source, builder("ADD", starts, _tap_offsets(builder, window))
    )
    options = _plane_options(node, "dilation_w_factor", "dilation_h_factor")
    flat = builder(
        "CONV_2D", planes, _flat_filter(builder, node.input(1), 4), node.optional(2), **options
    )
    return builder.reshape(flat, source.shape[0], window.steps, *flat.shape[1:])


def _transposed(node: Node, builder: Decomposition) -> Value:
    shape, source, options = sizes_in(node, 0), node.input(2), node.options
    fault = f"the output shape {shape} does not fit the input {source.shape}"
    require(len(shape) == 5, fault)
    window = _depth_window(node, source, shape[1], 4)
    require((shape[0], window.steps) == source.shape[:2], fault)
    # For each output depth and tap, find where the window starts. It exists only on a stride.
    start = builder("SUB", builder.count(shape[1], 1), _tap_offsets(builder, window))
    on_a_stride = builder("EQUAL", builder("FLOOR_MOD", start, window.stride), 0)
    indices = builder("SELECT_V2", on_a_stride, builder("FLOOR_DIV", start, window.stride), -1)
    dilations = [1, options.dilation_h_factor, options.dilation_w_factor, 1]
    flat = builder(
        "TRANSPOSE_CONV",
        [shape[0] * shape[1], *shape[2:]],
        dilate(builder, _flat_filter(builder, node.input(1), 3), dilations),
        _planes_as_channels(builder, source, indices),
        node.optional(3),
        **_plane_options(node),
    )
    return builder.reshape(flat, *shape)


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
